import math

import pytest

from receipt.auditors.judge.speed import Speed
from tests.auditors.test_speed import GATE, NOISY, SAMPLED, STEADY, failing, speeds, timed, together
from tests.drafts import PROMPT, Draft, delta, sse, whole
from tests.reported import line, reporting
from tests.sides import Sides

ABOUT = {"speed"}
RISING = [1 + step / 20 for step in range(12)]
SIDES = {"b": {"Mode": "base", "Role": "baseline"}, "n": {"Mode": "new"}}


def gated(base, new):
    return Sides("mode").run(base, new).audit(GATE)


def in_order(order, walls=None):
    """`order` has a letter for each request: b for the baseline, and n for the candidate, which takes `walls`."""
    draft, walls = Draft().server(), iter(walls or [1] * len(order))
    for at, side in enumerate(order):
        prompt = f"{order[:at].count(side)} {PROMPT}"
        draft.ask(prompt=prompt, wall=next(walls) if side == "n" else 1, labels=SIDES[side])
        draft.exchanges[-1]["server"] = 1 + (side == "n")
    return draft.audit(GATE)


def test_what_is_said_of_a_slowdown(reads):
    reads(gated(timed(STEADY), timed(STEADY, factor=2)), "fail")
    reads(in_order("bnnbbnnb", [2] * 4), "fail")
    old, new = Draft(), Draft()
    timed(STEADY)(old)
    timed(STEADY, factor=2)(new)
    reads(new.audit(GATE, baseline=old.write()), "fail")


def test_what_is_said_of_noise(reads):
    reads(gated(timed(STEADY), timed(NOISY)), "inconclusive")
    reads(gated(timed([1] * 12), timed(RISING)), "inconclusive")
    reads(in_order("bn" * 12, RISING), "fail")


def test_a_workload_that_only_the_candidate_has(reads):
    reads(gated(timed(STEADY), together(timed(STEADY), timed([1], "new"))), "pass")


@pytest.mark.parametrize(
    ("order", "in_turns"), [("bnnb", True), ("bbnn", False), ("bbnnnnbb", True), ("bbbnnnnnnbbb", False)]
)
def test_sides_take_turns_if_they_change_places_once_for_every_two_pairs(order, in_turns):
    assert speeds(in_order(order))[0]["interleaved"] == in_turns


def test_sides_that_did_not_take_turns_get_a_percent_more_room():
    low, high = ([speeds(in_order(order))[0][end] for order in ("bnbnbn", "bbbnnn")] for end in ("low", "high"))
    assert (low, high) == (pytest.approx([1, math.exp(-0.01)]), pytest.approx([1, math.exp(0.01)]))


def test_a_ratio_right_at_the_limit_is_within_it():
    assert Speed("w", None, 4, 1.5, 0.0, 0.025, True).result(1.5) == "within"


def test_the_next_trial_is_the_first_that_is_asked_for():
    # With 5 trials the interval's half is 2.776 * 0.1 / sqrt(5) = 0.124, and the room is log(1.2 / 1.05) = 0.134.
    assert Speed("w", None, 4, 1.05, 0.1, 0.025, True).trials_needed(1.2) == 5
    assert Speed("w", None, 4, 1.19, 0.01, 0.025, True).trials_needed(1.2) == 5


@pytest.mark.parametrize(("good", "trials", "result"), [(9, 9, "within"), (8, 8, "unknown")])
def test_a_tenth_of_the_trials_may_fail_and_those_are_not_timed(good, trials, result):
    suite = together(timed([1] * good), failing)
    [speed] = speeds(gated(suite, suite))
    assert (speed["trials"], speed["result"]) == (trials, result)


@pytest.mark.parametrize("longer", [0, 1])
@pytest.mark.parametrize(("trials", "result"), [(8, "within"), (9, "unknown")])
def test_half_of_each_sides_trials_need_a_partner(longer, trials, result):
    suites = [timed([1] * (trials if side == longer else 4)) for side in (0, 1)]
    assert speeds(gated(*suites))[0]["result"] == result


def test_a_time_of_zero_is_not_divided_by():
    old, new = (reporting(*(line(cached_tokens=0, wall_s=each) for each in (*[wall] * 4, 0))) for wall in (1, 2))
    assert speeds(new.audit(baseline=old.write()))[0]["ratio"] == pytest.approx(2)


def test_requests_outside_any_workload_are_not_timed_beside_workloads():
    def suite(draft):
        draft.ask()
        timed(STEADY)(draft)

    assert [speed["workload"] for speed in speeds(Sides("bundle").run(suite, suite).audit())] == ["w"]


def test_replies_without_a_count_are_equal_work_only_at_equal_lengths():
    base, new = (timed(STEADY, reply=whole(text, completion=None), **SAMPLED) for text in ("Long.", "No."))
    assert [speeds(gated(base, other))[0]["result"] for other in (base, new)] == ["within", "unknown"]


def test_where_the_client_dropped_a_stream_is_no_part_of_the_work():
    def suite(text):
        def send(draft):
            for number in range(3):
                draft.mark(workload="w").ask(prompt=f"{number} {PROMPT}")
                draft.ask(sse(delta(content=text), done=False), f"Dropped {number}", ended_by="client")

        return send

    assert speeds(gated(suite("The"), suite("The mill")))[0]["result"] == "within"


def test_requests_at_once_are_other_work_than_requests_in_turn():
    def suite(gap_s):
        def send(draft):
            for number in range(3):
                start = draft.mark(workload="w").tick()
                for place in range(2):
                    draft.ask(prompt=f"{number} {place} {PROMPT}", start=start + place * gap_s)

        return send

    assert speeds(gated(suite(0.2), suite(0.01)))[0]["ratio"] is None
