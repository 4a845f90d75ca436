"""Long runs against the simulator, on a clock that jumps instead of waiting. tests/sweeps/soak.py runs eight hours."""

from itertools import groupby

import pytest

import receipt
from receipt.qualify import soak
from receipt.qualify.scenes import PATTERNS
from receipt.schemas import limits
from tests.qualify.soaked import Soaked

pytestmark = pytest.mark.slow


def yardstick(run):
    return {g.asked.key for g in run.audit.case.run.generations if g.labels.is_yardstick}


def test_one_seed_gives_a_fast_and_a_slow_box_one_yardstick_by_which_they_compare(tmp_path):
    fast, slow = (Soaked(tmp_path / name, 1, request_s) for name, request_s in (("fast", 0.2), ("slow", 1)))
    assert (len(yardstick(fast)), yardstick(fast) == yardstick(slow)) == (8, True)
    assert fast.audit.counts["generations"] > 2 * slow.audit.counts["generations"]
    audit = receipt.audit(slow.path, baseline=fast.path)
    speeds = {speed["workload"]: round(speed["ratio"]) for speed in audit.to_json()["baseline"]["speeds"]}
    assert (audit.verdict, speeds) == ("pass", {"yardstick": 5, "yardstick-cold": 5}), audit.findings


def test_a_soak_lasts_its_time_within_its_allowance_and_fails_when_the_server_slows(tmp_path, monkeypatch):
    for name, value in {"MOST_SCENES": 1000, "MOST_LOAD": 100, "REVIEW_EVERY": 400}.items():
        monkeypatch.setattr(soak, name, value)
    run = Soaked(tmp_path / "bundle", 10, 0.05, slows=(300, 2))
    generations = run.audit.case.run.generations
    rounds = {g.labels.trial for g in generations if g.labels.is_yardstick}
    assert (generations[-1].end_s > 0.95 * 600, len(rounds) > 15) == (True, True)
    # The allowance decides whether a scene begins, and one that has begun is played to its end.
    by_scene = groupby((g for g in generations if g.labels.workload in PATTERNS), lambda g: g.labels.workload)
    scenes = [list(alike) for _, alike in by_scene]
    last = [scene for scene in scenes if scene[0].start_s < 0.95 * 600][-1]
    assert (last[0].id <= 1100, run.audit.counts["exchanges"] < 1.1 * max(1100, last[-1].id)) == (True, True)
    assert 50 < sum(g.labels.workload == "_load" for g in generations) <= 108
    assert run.most_in_memory < run.audit.counts["exchanges"] * 0.8
    [finding] = (finding for finding in run.audit.findings if finding.level != "warning")
    assert (finding.rule, "5 min" in finding.cause) == ("slowed-down", True), finding


def test_a_server_that_logs_a_great_deal_is_sent_less(tmp_path):
    """At this speed it could be sent 6,000 requests, whose log would be three times what a bundle may hold."""
    (log := tmp_path / "server.log").touch()
    run = Soaked(tmp_path / "bundle", 5, 0.05, log=log)
    assert soak.MOST_BYTES / 2 < log.stat().st_size < 0.6 * limits.UNPACKED_BYTES
    assert (run.audit.verdict, run.audit.case.run.generations[-1].end_s > 0.8 * 300) == ("pass", True)
