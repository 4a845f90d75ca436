import math
import random

import pytest

from receipt import ReceiptError
from receipt.auditors import Policy, parse_policy
from receipt.auditors.judge.speed import ERROR_RATE, Speed
from receipt.auditors.judge.student import exceeded
from tests.drafts import PROMPT, Draft, finding, found, whole
from tests.sides import Sides

GATE = "[baseline]\nmax_slowdown = 1.05\n"
STEADY = [1.0, 1.01, 0.99, 1.0, 1.005]
NOISY = [1.0, 1.3, 0.8, 1.2, 0.85]
both_ways = pytest.fixture(params=["mode", "bundle"], name="sides")(lambda request: Sides(request.param))


def timed(times, workload="w", factor=1, **options):
    def suite(draft):
        for number, wall in enumerate(times):
            draft.mark(workload=workload).ask(prompt=f"{workload} {number} {PROMPT}", wall=wall * factor, **options)

    return suite


def together(*suites):
    return lambda draft: [suite(draft) for suite in suites]


def speeds(audit):
    return audit.to_json()["baseline"]["speeds"]


@pytest.mark.parametrize(
    ("new", "verdict", "result"),
    [
        (timed(STEADY[::-1]), "pass", "within"),
        (timed(STEADY, factor=0.5), "pass", "within"),
        (timed(STEADY[::-1], factor=1.2), "fail", "slower"),
        (timed(STEADY[::-1], factor=1.05), "inconclusive", "unknown"),
        (timed(NOISY), "inconclusive", "unknown"),
        (timed([1, 1, 1, 1, 30]), "inconclusive", "unknown"),
    ],
)
def test_the_whole_interval_must_lie_on_one_side_of_the_limit(sides, new, verdict, result):
    audit = sides.run(timed(STEADY), new).audit(GATE)
    assert (audit.verdict, speeds(audit)[0]["result"]) == (verdict, result)
    assert {finding.check for finding in audit.findings} <= {"speed"}


def test_without_a_limit_speed_is_only_reported(sides):
    audit = sides.run(timed(STEADY), timed(STEADY, factor=2.8)).audit()
    assert (audit.verdict, speeds(audit)[0]["ratio"], speeds(audit)[0]["result"]) == ("pass", pytest.approx(2.8), None)


def test_trials_of_different_sizes_are_paired_by_their_work(sides):
    assert sides.run(timed([1, 10, 100]), timed([1, 10, 100], factor=1.01)).audit(GATE).verdict == "pass"


def test_one_slow_workload_is_not_hidden_by_a_fast_one(sides):
    new = together(timed(STEADY, "a", 0.2), timed(STEADY, "b", 1.3))
    audit = sides.run(together(timed(STEADY, "a"), timed(STEADY, "b")), new).audit(GATE)
    assert (found(audit), "workload b" in finding(audit, "speed").message) == (["fail:speed"], True)


def test_intervals_widen_with_the_number_of_workloads():
    def width(names):
        base, new = (together(*(timed(times, name) for name in names)) for times in (STEADY, NOISY))
        first = speeds(Sides("mode").run(base, new).audit())[0]
        return first["high"] / first["low"]

    assert width("abcd") > 1.2 * width("a")


def test_the_trials_that_it_asks_for_settle_it(sides):
    needed = speeds(Sides(sides.way).run(timed([1] * 4), timed([1.04, 0.96] * 2)).audit(GATE))[0]["trials_needed"]
    again = sides.run(timed([1] * needed), timed(([1.04, 0.96] * needed)[:needed])).audit(GATE)
    assert (4 < needed < 12, again.verdict) == (True, "pass")


def test_a_candidate_that_hits_less_is_still_timed(sides):
    def suite(times, cached):
        def send(draft):
            for wall, count in zip(times, cached, strict=True):
                draft.mark(workload="w").ask(wall=wall, cached=count)

        return send

    assert "fail:speed" in found(
        sides.run(suite([5, 1, 1, 1, 1], [0, *[999] * 4]), suite([5] * 5, [0] * 5)).audit(GATE)
    )


def failing(draft):
    draft.mark(workload="w").ask({"error": "boom"}, "Another.", status=500)


SAMPLED = {"fields": {"temperature": 1}}


@pytest.mark.parametrize(
    ("base", "new", "said"),
    [
        (timed([1, 1]), timed([1, 1]), "too few trials"),
        (timed([1, 1]), timed([9, 9]), "Run about 8 trials"),
        (timed(STEADY, "a"), timed(STEADY, "b"), "no workload in common"),
        (timed(STEADY, "_a"), timed(STEADY, "_a"), "no workload in common"),
        (together(timed(STEADY), timed(STEADY, "b")), timed(STEADY), "never ran the baseline's workload b"),
        (timed(STEADY), timed(STEADY, fields={"max_tokens": 1}), "unequal work"),
        (timed(STEADY, **SAMPLED), timed(STEADY, reply=whole(completion=2), **SAMPLED), "unequal work"),
        (timed(STEADY), together(timed(STEADY), failing), "a request failed"),
    ],
)
def test_the_gate_never_passes_on_nothing(sides, base, new, said):
    gate = finding(sides.run(base, new).audit(GATE), "speed")
    assert (gate.level, said in gate.message) == ("inconclusive", True), gate


def test_a_side_that_was_warmed_beforehand_did_other_work(sides):
    def warmed(draft):
        timed(STEADY, labels={"Workload": "_warm-up"})(draft)
        timed(STEADY)(draft)

    assert "unequal work" in finding(sides.run(timed(STEADY), warmed).audit(GATE), "speed").message


def test_other_weights_are_not_timed(sides):
    audit = sides.run(timed(STEADY), timed(STEADY, factor=3), models="cd").audit(GATE)
    assert (audit.verdict, speeds(audit)) == ("inconclusive", [])


def test_a_limit_needs_a_baseline():
    assert found(Draft().pair().audit(GATE)) == ["inconclusive:speed"]


def test_only_sides_that_take_turns_count_as_interleaved():
    draft = Draft().server()
    for wall in STEADY:
        for labels in ({"Mode": "base", "Role": "baseline"}, {"Mode": "new"}):
            draft.ask(wall=wall, cached=999, labels=labels)
    in_blocks = Sides("mode").run(timed(STEADY), timed(STEADY))
    assert [speeds(run.audit())[0]["interleaved"] for run in (draft, in_blocks)] == [True, False]


def test_a_machine_that_drifts_between_two_blocks_is_not_taken_for_a_slowdown(sides):
    rising = [1 + step / 20 for step in range(12)]
    shuffled = [rising[at] for at in (5, 11, 0, 7, 2, 9, 4, 10, 1, 6, 3, 8)]
    assert Sides(sides.way).run(timed([1] * 12), timed(shuffled)).audit(GATE).verdict == "fail"
    gate = finding(sides.run(timed([1] * 12), timed(rising)).audit(GATE), "speed")
    assert (gate.level, "in turns" in gate.message) == ("inconclusive", True)


def test_the_policy_refuses_a_share_and_names_a_loosened_limit():
    with pytest.raises(ReceiptError, match="line 2: baseline max_slowdown"):
        parse_policy(b"[baseline]\nmax_slowdown = 0.05", "receipt.toml")
    strict = Policy(max_slowdown=1.05)
    assert [len(list(Policy(max_slowdown=limit).loosened(strict))) for limit in (None, 2, 1.05, 1.01)] == [1, 1, 0, 0]


@pytest.mark.parametrize(("tail", "degrees", "value"), [(0.025, 1, 12.706), (0.0005, 2, 31.599), (0.025, 9, 2.262)])
def test_students_t_agrees_with_its_tables(tail, degrees, value):
    assert exceeded(tail, degrees) == pytest.approx(value, abs=1e-3)


def test_a_candidate_right_at_the_limit_fails_as_rarely_as_stated():
    rng, failures = random.Random(0), 0
    for _ in range(2000):
        logarithms = [rng.gauss(math.log(1.05), 0.1) for _ in range(4)]
        mean = sum(logarithms) / 4
        spread = math.sqrt(sum((value - mean) ** 2 for value in logarithms) / 3)
        failures += Speed("w", None, 4, math.exp(mean), spread, ERROR_RATE / 2, True).result(1.05) == "slower"
    assert 0.015 < failures / 2000 < 0.035
