import pytest

from receipt.challenge import challenge
from receipt.challenge.kinds import KINDS
from tests.noisy import Experiment

OF_NOISE = [kind for kind in KINDS if kind.corrupt.__module__.endswith("of_noise")]


@pytest.mark.parametrize(("engine", "applicable"), [({}, 9), ({"route": "text"}, 8), ({"noise": 0}, 1)])
def test_forged_evidence_of_noise_is_refused(monkeypatch, engine, applicable):
    monkeypatch.setattr("receipt.challenge.KINDS", OF_NOISE)
    experiment = Experiment(**engine).run(range(10))
    audit = experiment.audit()
    assert audit.verdict == "pass"
    results = {outcome.kind: outcome.result for outcome in challenge(audit)}
    assert [kind for kind, result in results.items() if result == "survived"] == []
    assert list(results.values()).count("refused") == applicable
