"""The speed gate. tests/sweeps/speed.py measures its error rates on a real server."""

import math
import random

import pytest

from receipt import ReceiptError
from receipt.auditors import Policy, parse_policy
from receipt.auditors.judge.ratio import Ratio, Sample, ratio_of
from receipt.auditors.judge.student import exceeded
from tests.drafts import PROMPT, Draft, delta, found, sse, usage, whole
from tests.reported import line, reporting
from tests.sides import Sides

GATE = "[baseline]\nmax_slowdown = 1.5\n"
STEADY = [1.0, 1.01, 0.99, 1.0, 1.005]
NOISY = [1.0, 2.6, 0.8, 2.2, 0.85]
SAMPLED = {"fields": {"temperature": 1}}
LONGER = {"reply": whole(completion=14), **SAMPLED}
SIDES = {"b": {"Mode": "base", "Role": "baseline"}, "n": {"Mode": "new"}}


def timed(times, workload="w", factor=1, label=None, **options):
    def suite(draft):
        for number, wall in enumerate(times):
            labels = {"Workload": label or workload} if workload else {}
            draft.ask(prompt=f"{workload} {number} {PROMPT}", wall=wall * factor, labels=labels, **options)

    return suite


def together(*suites):
    return lambda draft: [suite(draft) for suite in suites]


def streamed(first_s, wall_s=0.6):
    reads = [(first_s, sse(delta(content="The"), done=False)), (wall_s, sse(delta("stop"), usage()))]
    return timed([0] * 6, reply=reads, fields={"stream": True})


def at_once(clients, wall_s):
    """Each client sends its next request when it has its reply."""

    def suite(draft):
        began = draft.tick()
        for number in range(24):
            start = round(began + number // clients * (wall_s + 0.001) + number * 1e-5, 6)
            draft.ask(prompt=f"{number} {PROMPT}", start=start, wall=wall_s)

    return suite


def at_a_set_rate(wall_s):
    def suite(draft):
        began = draft.tick()
        for number in range(24):
            draft.ask(prompt=f"{number} {PROMPT}", start=began + number, wall=wall_s)

    return suite


def failing(draft):
    draft.ask({"error": "boom"}, "Another.", status=500, labels={"Workload": "w"})


def gated(base, new, policy=GATE):
    return Sides("mode").run(base, new).audit(policy)


def in_order(order, walls):
    """`order` has a letter for each request: b for the baseline, and n for the candidate, which takes `walls`."""
    draft, walls = Draft().server(), iter(walls)
    for at, side in enumerate(order):
        prompt = f"{order[:at].count(side)} {PROMPT}"
        draft.ask(prompt=prompt, wall=next(walls) if side == "n" else 1, labels=SIDES[side])
        draft.exchanges[-1]["server"] = 1 + (side == "n")
    return draft.audit(GATE)


def speeds(audit):
    return audit.to_json()["baseline"]["speeds"]


def gate(audit):
    return [finding.rule for finding in audit.findings if finding.check == "speed"]


def jittered(times, seed):
    rng = random.Random(seed)
    return [time + rng.uniform(0, 0.004) for time in times]


SHORT, MIXED = [0.05] * 45, [0.05] * 45 + [0.4] * 5
STALLING = ([0.04] * 19 + [1.2]) * 5
RARELY_STALLING = ([0.5] * 49 + [3]) * 20
SLOWER, UNPROVEN = ["slower"], ["speed-unproven"]
CASES = {
    "equal times": (timed(jittered(MIXED, 1)), timed(jittered(MIXED, 2)), []),
    "the long requests, at the end": (timed(jittered(MIXED, 1)), timed(jittered(SHORT + [2.1] * 5, 2)), SLOWER),
    "the long requests, among the others": (
        timed(jittered(([0.05] * 9 + [0.4]) * 5, 1)),
        timed(jittered(([0.05] * 9 + [2.1]) * 5, 2)),
        SLOWER,
    ),
    "a stall in twenty": (timed([0.04] * 100), timed(STALLING), SLOWER),
    "a stall in twenty, in a short run": (timed([0.04] * 40), timed(STALLING[:40]), UNPROVEN),
    "a stall in fifty, which the total hides": (timed([0.5] * 700), timed(RARELY_STALLING[:700]), SLOWER),
    "a stall in fifty, in a shorter run": (timed([0.5] * 400), timed(RARELY_STALLING[:400]), UNPROVEN),
    "one burst of load": (timed([1] * 60), timed([1] * 20 + [3] * 12 + [1] * 28), UNPROVEN),
    "the long requests left out": (timed(MIXED), timed(SHORT), UNPROVEN),
    "slow unlabelled requests": (
        together(timed(STEADY), timed(STEADY, None)),
        together(timed(STEADY), timed(STEADY, None, factor=5)),
        SLOWER,
    ),
    "one slow unlabelled request": (
        together(timed(STEADY), timed([1], None)),
        together(timed(STEADY), timed([5], None)),
        UNPROVEN,
    ),
    "unlabelled requests left out": (together(timed(STEADY), timed(STEADY, None)), timed(STEADY), UNPROVEN),
    "longer replies, in as much more time": (timed(STEADY, **SAMPLED), timed(STEADY, factor=2, **LONGER), UNPROVEN),
    "longer replies, in far more time": (timed(STEADY, **SAMPLED), timed(STEADY, factor=4, **LONGER), SLOWER),
    "longer replies, in no more time": (timed(STEADY, **SAMPLED), timed(STEADY, **LONGER), []),
    "a smoke test": (together(timed([1], None), timed(STEADY)),) * 2 + (["speed-unknown"],),
    "a lighter load": (at_once(8, 0.8), at_once(2, 0.4), UNPROVEN),
    "a lighter load at the same throughput": (at_once(8, 0.8), at_once(2, 0.2), UNPROVEN),
    "slower in spite of a lighter load": (at_once(8, 0.8), at_once(2, 2), SLOWER),
    "a heavier load": (at_once(2, 0.2), at_once(8, 0.8), UNPROVEN),
    "fewer in flight for being faster": (at_a_set_rate(6), at_a_set_rate(2), []),
    "more in flight for being slower": (at_a_set_rate(2), at_a_set_rate(6), SLOWER),
    "a late first token": (streamed(0.15), streamed(0.555), SLOWER),
    "an early first token": (streamed(0.555), streamed(0.15), []),
    "a first token that nobody waits for": (streamed(0.001), streamed(0.004), []),
    "very different sizes": (timed([0.1, 30, 1, 8]), timed([0.1, 30, 1, 8], factor=2.5), SLOWER),
    "a slow workload beside a fast one": (
        together(timed(STEADY, "a"), timed(STEADY, "b")),
        together(timed(STEADY, "a", 0.1), timed(STEADY, "b", 1.7)),
        SLOWER,
    ),
    "right at the limit": (timed(STEADY), timed(STEADY[::-1], factor=1.5), UNPROVEN),
    "noise": (timed(STEADY), timed(NOISY), UNPROVEN),
    "one outlier": (timed(STEADY), timed([1, 1, 1, 1, 300]), UNPROVEN),
    "too few trials": (timed([1, 1]), timed([9, 9]), UNPROVEN),
    "no workload in common": (timed(STEADY, "a"), timed(STEADY, "b"), UNPROVEN),
    "only what is not timed": (together(timed(STEADY, "_a"), timed(STEADY, "untimed")),) * 2 + (UNPROVEN,),
    "a workload left out": (together(timed(STEADY), timed(STEADY, "b")), timed(STEADY), UNPROVEN),
    "a new workload": (timed(STEADY), together(timed(STEADY), timed([1], "b")), ["speed-unknown"]),
    "one failure in ten": (together(timed([1] * 9), failing),) * 2 + ([],),
    "more failures": (timed([1] * 8), together(timed([1] * 8), failing), UNPROVEN),
    "a warmed cache": (timed(STEADY), together(timed(STEADY, label="_warm-up"), timed(STEADY)), UNPROVEN),
    "shorter replies with no count": (
        timed(STEADY, reply=whole("Quite long.", completion=None), **SAMPLED),
        timed(STEADY, reply=whole("No.", completion=None), **SAMPLED),
        UNPROVEN,
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_the_gate(name):
    base, new, expected = CASES[name]
    audit = gated(base, new)
    assert gate(audit) == expected
    if expected == SLOWER:
        assert any("times as long (" in speed["words"] for speed in speeds(audit))
        assert "too few trials" not in [timing.change for timing in audit.case.timings]


def test_shorter_replies_are_never_worded_as_a_gain():
    quarter = timed(STEADY, factor=0.25, reply=whole(completion=2), **SAMPLED)
    audit = gated(timed(STEADY, reply=whole(completion=8), **SAMPLED), quarter)
    [speed], timing = speeds(audit), audit.case.timings[1]
    assert (gate(audit), speed["ratio"], timing.change) == (UNPROVEN, None, None)
    assert speed["words"] == timing.speed.words == "not comparable, because it had shorter replies"


def test_slightly_shorter_replies_explain_as_much_of_a_gain():
    base, new = (timed([n] * 5, reply=whole(completion=n), **SAMPLED) for n in (100, 93))
    assert gated(base, new).case.timings[1].change == "no change"


def test_a_candidate_that_hits_less_is_slower():
    def suite(times, cached):
        return lambda draft: [draft.ask(wall=wall, cached=count) for wall, count in zip(times, cached, strict=True)]

    assert gate(gated(suite([5, *[1] * 4], [0, *[999] * 4]), suite([5] * 5, [0] * 5))) == SLOWER


def test_a_stream_that_the_client_dropped_is_neither_timed_nor_a_failure():
    def suite(wall):
        dropped = timed([wall] * 5, reply=sse(delta(content="The"), done=False), ended_by="client", **SAMPLED)
        return together(timed(STEADY), dropped)

    assert gate(gated(suite(1), suite(9))) == []


class TestWithNoPolicy:
    @pytest.mark.parametrize(
        ("new", "verdict", "rules"),
        [
            (timed(STEADY, factor=1.2), "fail", SLOWER),
            (timed(STEADY, factor=1.05), "pass", []),
            (timed(NOISY), "pass", ["speed-unknown"]),
        ],
    )
    def test_only_a_sure_slowdown_counts_against_a_run(self, new, verdict, rules):
        audit = gated(timed(STEADY), new, policy=None)
        assert (audit.verdict, gate(audit), audit.to_json()["baseline"]["max_slowdown"]) == (verdict, rules, 1.1)

    @pytest.mark.parametrize(("cpus", "verdict"), [("aa", "fail"), ("ab", "pass"), ("", "pass")])
    def test_another_bundle_is_gated_only_on_the_same_machine(self, cpus, verdict):
        sides = Sides("bundle").run(timed(STEADY), timed(STEADY, factor=3))
        for draft, cpu in zip((sides.old, sides.new), cpus, strict=False):
            draft.predicate["environment"] = {"cpu": cpu, "cores": 2}
        audit = sides.audit()
        assert (audit.verdict, speeds(audit)[0]["ratio"]) == (verdict, pytest.approx(3))
        assert sides.audit(GATE).verdict == "fail"

    @pytest.mark.parametrize(("load", "verdict"), [(3, "fail"), (7, "pass")])
    def test_a_machine_that_had_more_to_run_than_cores_explains_as_much(self, load, verdict):
        sides = Sides("bundle").run(timed(STEADY), timed(STEADY, factor=3))
        for draft in (sides.old, sides.new):
            draft.predicate["environment"] = {"cpu": "a", "cores": 2}
        sides.new.event("sample", server=None, load=load)
        assert sides.audit().verdict == verdict

    def test_a_cold_mode_is_not_timed_against_a_baseline_that_has_none(self):
        sides = Sides("bundle")
        timed(STEADY, factor=9)(sides.new.server().off())
        assert [speed["mode"] for speed in speeds(sides.run(timed(STEADY), timed(STEADY)).audit())] == ["new"]


def test_the_trials_that_it_asks_for_settle_it():
    walls = [1.0, 1.7, 0.9, 1.3]
    needed = speeds(in_order("bn" * 4, walls))[0]["trials_needed"]
    assert (4 < needed < 50, gate(in_order("bn" * needed, walls * needed))) == (True, [])


@pytest.mark.parametrize(("order", "in_turns"), [("bbnnnnbb", False), ("bnnbbnnb", True), ("bbbbnnnn", False)])
def test_sides_take_turns_if_there_are_three_rounds(order, in_turns):
    assert speeds(in_order(order, [1] * 4))[0]["interleaved"] == in_turns


def test_a_machine_that_drifts_between_two_blocks_is_not_taken_for_a_slowdown():
    rising = [1.2 + step / 10 for step in range(20)]
    assert (gate(in_order("b" * 20 + "n" * 20, rising)), gate(in_order("bn" * 20, rising))) == (UNPROVEN, SLOWER)


def test_other_weights_are_not_timed():
    audit = Sides("mode").run(timed(STEADY), timed(STEADY, factor=3), models="cd").audit(GATE)
    assert (audit.verdict, speeds(audit)) == ("inconclusive", [])


def test_a_time_of_zero_is_not_divided_by():
    old, new = (reporting(*(line(cached_tokens=0, wall_s=each) for each in (*[wall] * 4, 0))) for wall in (1, 2))
    assert speeds(new.audit(baseline=old.write()))[0]["ratio"] == pytest.approx(2)


def test_a_limit_needs_a_baseline():
    assert found(Draft().pair().audit(GATE)) == ["inconclusive:speed"]


def test_the_policy_refuses_a_share_and_names_a_loosened_limit():
    with pytest.raises(ReceiptError, match="line 2: baseline max_slowdown"):
        parse_policy(b"[baseline]\nmax_slowdown = 0.05", "receipt.toml")
    strict = Policy(max_slowdown=1.05)
    assert [len(list(Policy(max_slowdown=limit).loosened(strict))) for limit in (None, 2, 1.05, 1.01)] == [1, 1, 0, 0]
    assert [len(list(Policy(max_slowdown=limit).loosened(Policy()))) for limit in (1.1, 1.2)] == [0, 1]


@pytest.mark.parametrize(
    ("ratio", "words"),
    [
        (Ratio(0.5, 0.4545, 0.5556), "2.0 times as fast (1.8 to 2.2)"),
        (Ratio(0.5, 0.49, 0.51), "2.00 times as fast (1.96 to 2.04)"),
        (Ratio(15.37, 12.2, 19.1), "15 times as long (12 to 19)"),
        (Ratio(2.4, 1.3, 4.4), "2.4 times as long (1.3 to 4.4)"),
        (Ratio(1.01, 0.97, 1.05), "no clear difference (0.97 to 1.05 times as long)"),
        (Ratio(3), "too few trials to tell"),
    ],
)
def test_a_ratio_has_no_more_digits_than_its_interval_supports(ratio, words):
    assert ratio.words == words


def test_intervals_widen_with_the_number_of_workloads():
    samples = [Sample(time, 1) for time in NOISY]
    assert ratio_of(samples, workloads=4).high > 1.2 * ratio_of(samples).high


@pytest.mark.parametrize(("tail", "degrees", "value"), [(0.025, 1, 12.706), (0.0005, 2, 31.599), (0.025, 9, 2.262)])
def test_students_t_agrees_with_its_tables(tail, degrees, value):
    assert exceeded(tail, degrees) == pytest.approx(value, abs=1e-3)


def test_the_luck_of_a_start_is_not_averaged_out_by_its_many_requests():
    rng, missed = random.Random(0), 0
    for _ in range(1000):
        lucks = [math.exp(rng.gauss(0, 0.2)) for _ in range(4)]
        samples = [Sample(luck, 1, number) for number, luck in enumerate(lucks) for _ in range(10)]
        missed += ratio_of(samples).surely_above(1)
    assert 5 < missed < 40
