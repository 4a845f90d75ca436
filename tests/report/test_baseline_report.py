"""How a comparison with a baseline is worded, and how it is challenged."""

import pytest

from receipt.auditors import checks
from receipt.challenge import challenge
from receipt.report.content.first_screen import first_screen
from tests.drafts import finding, whole
from tests.report.commands import run
from tests.sides import Sides

GATE = "[baseline]\nmax_slowdown = 1.05\n"
both_ways = pytest.fixture(params=["mode", "bundle"], name="sides")(lambda request: Sides(request.param))


def headline(audit):
    screen = first_screen(audit, with_conditions=False)
    return " ".join([screen.headline, *(sentence for entry in screen.entries for sentence in entry.sentences)])


def warm_trials(text="The mill.", wall=1.0):
    def suite(draft):
        for _ in range(3):
            draft.mark(workload="w").ask(whole(text, cached=999), wall=wall)
        draft.event("sample", server=len(draft.servers), swap_bytes=0)

    return lambda draft: (draft.ask(whole(text, cached=999), labels={"Workload": "_warm-up"}), suite(draft))


def test_a_baseline_alone_never_claims_that_the_cache_is_exact(sides):
    said = headline(sides.run(warm_trials(), warm_trials()).audit(GATE))
    assert said.startswith("The candidate's replies match the baseline's, and it takes at most 1.05 times")
    assert "doesn't show that the cache is exact" in said


def test_an_inherited_divergence_is_in_the_headline(sides):
    said = headline(sides.run(warm_trials(), warm_trials(), reference=lambda draft: draft.ask()).audit())
    assert ("passes as inherited" in said, "did not change the output" in said) == (True, False)


def test_a_failure_names_both_causes(sides):
    said = headline(audit := sides.run(warm_trials(), warm_trials("The barn.", wall=2)).audit(GATE))
    assert (
        said.startswith("The output is not the baseline's: 3 of 3"),
        finding(audit, "speed").cause[:60] in said,
    ) == (True, True)


@pytest.mark.parametrize("form", ["md", "html"])
def test_the_report_names_the_baseline_and_its_ratio(form):
    sides = Sides("bundle").run(warm_trials(), warm_trials(wall=2))
    old = sides.old.write()
    text = run("report", sides.new.write(policy=GATE), "--baseline", old, "--format", form).stdout
    assert [part for part in ("2.00 times as long", "SLOWER", f"--baseline {old.name}") if part not in text] == []


def test_every_corruption_is_refused_and_survives_without_its_check(sides, monkeypatch):
    audit = sides.run(warm_trials(), warm_trials()).audit(GATE)
    outcomes = challenge(audit)
    ours = [outcome for outcome in outcomes if outcome.check in ("baseline", "speed")]
    assert [outcome for outcome in outcomes if outcome.result == "survived"] == []
    assert [outcome.verdict for outcome in ours] == ["fail", "fail", "inconclusive", "inconclusive", "fail"]
    for check in ("baseline", "speed"):
        monkeypatch.setitem(checks.CHECKS, check, lambda case: [])
    assert {outcome.kind for outcome in challenge(audit) if outcome.result == "survived"} == {o.kind for o in ours}
