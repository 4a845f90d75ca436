import math

import pytest

from receipt.auditors.judge.noise import deviation, t_quantile
from tests.auditors.edges.ruled import NOISE, Ruled, shifted, workload
from tests.auditors.test_noise import swapped, with_tie
from tests.auditors.test_reported import as_reported
from tests.drafts import scored, whole
from tests.reported import reporting
from tests.sides import Sides

ABOUT = {"exactness", "baseline"}
VARIED = [0.5, 1.5]


def in_mode(name):
    experiment = Ruled()
    experiment.draft.mark(name)
    return experiment


def measured(audit):
    return audit.case.noise.noise.scale(audit.case.noise.distances.pairs[-1])


class TestArithmetic:
    def test_the_scale_is_the_mean_and_spread_of_the_controls(self):
        scale = measured(Ruled().more(control=VARIED).audit())
        assert (scale.nats, scale.spread) == pytest.approx((NOISE, 0.5 * math.sqrt(8 / 7)))

    def test_the_interval_is_students_for_the_logarithm_of_the_ratio(self):
        # Both spreads are at their least, 0.1, over 8 prompts each. Student's t is 3.499 for 7 degrees at 0.5%.
        [pool] = Ruled().more(hit=1.2).audit().case.noise.pools
        factor = math.exp(3.499 * math.sqrt(2 * 0.1**2 / 8))
        assert (pool.ratio, pool.low, pool.high) == pytest.approx((1.2, 1.2 / factor, 1.2 * factor), rel=1e-3)

    def test_the_deviation_is_the_samples(self):
        assert (deviation([1, 2, 3]), deviation([5])) == (1, 0)

    def test_the_quantile_has_at_least_three_degrees(self):
        assert t_quantile(0.005, 1) == t_quantile(0.005, 3) > t_quantile(0.005, 4)

    @pytest.mark.parametrize(("moving", "nats"), [(3, (3 * NOISE + 5 * 0.001) / 8), (4, NOISE)])
    def test_controls_that_stood_still_count_until_four_have_moved(self, moving, nats):
        assert measured(Ruled().more(control=[1] * moving + [0] * (8 - moving)).audit()).nats == pytest.approx(nats)

    @pytest.mark.parametrize(("length", "controlled"), [(215, True), (240, False)])
    def test_a_control_serves_prompts_up_to_nearly_twice_as_long(self, length, controlled):
        assert bool(measured(Ruled().more().more(1, 1, None, None, length).audit())) == controlled

    @pytest.mark.parametrize(("batched", "nats"), [(3, NOISE), (4, 2 * NOISE)])
    def test_it_takes_four_batched_controls_to_outweigh_those_that_ran_alone(self, batched, nats):
        experiment = Ruled().more()
        experiment.together(experiment.hit, range(batched), 2, cached=0).together(experiment.hit, range(2), 1)
        assert measured(experiment.audit()).nats == pytest.approx(nats)


def one_more(experiment, times, **options):
    experiment.hit(0, times, **options)
    return experiment


def short_reply(experiment, times):
    experiment.send(experiment.prompt(99), steps := experiment.steps(99, 0, count=1))
    experiment.hit(99, steps=shifted(steps, times * experiment.noise))
    return experiment


def too_far(experiment):
    return [finding.exchanges[-1] for finding in experiment.audit().findings if "at most" in finding.message]


# With controls of 0.5 and 1.5 times the noise, the logarithms have a deviation of 0.587. Student's t for 7 degrees,
# at 0.5% shared by 9 replies, is 5.3, so the limit is exp(5.3 * 0.587 * sqrt(1 + 1/8)) = 27 times the noise.
@pytest.mark.parametrize(
    ("experiment", "last", "within", "beyond"),
    [
        (lambda: Ruled().more(), one_more, 4.9, 5.1),
        (lambda: Ruled(0.01).more(control=VARIED), one_more, 26, 29),
        (lambda: Ruled(0.01).more(control=[0.85, 1.18]), short_reply, 6.4, 7),
        (lambda: Ruled().more(control=VARIED), one_more, 9.9, 10.1),
        (lambda: Ruled().more(3), one_more, 9.9, 10.1),
        (lambda: Ruled().more(4), one_more, 4.9, 5.1),
        (lambda: Ruled(0.3).more(3), one_more, 4.9, 5.1),
    ],
    ids=["steady", "varied", "one position", "one nat at most", "three controls", "four", "three large ones"],
)
def test_the_limit_for_one_reply(experiment, last, within, beyond):
    assert [len(too_far(last(experiment(), times))) for times in (within, beyond)] == [0, 1]


def with_workload(count, times, experiment=None):
    return (experiment or Ruled()).more(24).more(count, times, **workload("w"))


def sharing_part(times):
    experiment = Ruled().more(24)
    for topic in range(30, 36):
        experiment.hit(topic, times)
        experiment.reference(topic)
    return experiment


def crowded(times, batched):
    experiment = Ruled().more(24).more(6, None)
    if batched:
        experiment.together(experiment.hit, range(6), 1.1, cached=0)
    return experiment.together(experiment.hit, range(24, 30), times)


def two_modes():
    experiment = in_mode("a").more()
    experiment.draft.mark("b")
    return experiment.more(hit=2)


def partly_crowded():
    experiment = Ruled().more(hit=3)
    return experiment.together(experiment.hit, range(2), 3)


def tie_only():
    experiment = Ruled(0).more(2, 0, 0, None)
    steps = experiment.steps(50, 0)
    steps[2][1] = steps[2][1][0], steps[2][0][1] - 1e-5
    experiment.send(experiment.prompt(50), steps)
    experiment.hit(50, steps=swapped(steps, 2, 1e-5))
    return experiment


RUNS = {
    "every hit far out": (lambda: Ruled().more(hit=3), "fail"),
    "every hit far out, with no canaries": (lambda: in_mode("on").more(hit=3, canary=None), "fail"),
    "the second of two modes": (two_modes, "fail"),
    "one workload": (lambda: with_workload(6, 2.5), "fail"),
    "one workload of a mode": (lambda: with_workload(6, 2.5, in_mode("on")), "fail"),
    "all but one workload": (lambda: Ruled().more(24, **workload("w")).more(6, 2.5), "fail"),
    "one length": (lambda: Ruled().more(24).more(6, 2.5, length=256), "fail"),
    "hits on a part of their prompt": (lambda: sharing_part(2.5), "fail"),
    "hits in a crowd": (lambda: crowded(2.5, batched=False), "fail"),
    "hits in a crowd, with batched controls": (lambda: crowded(2.5, batched=True), "fail"),
    "all hits, of which some in a crowd": (partly_crowded, "fail"),
    "warm-ups": (lambda: Ruled().more().more(6, 2.5, **workload("_w")), "fail"),
    "replies with little cached": (lambda: Ruled().more().more(6, 2.5, cached=3), "fail"),
    "two prompts in a doubtful workload": (lambda: with_workload(2, 1.7), "pass"),
    "two prompts in a workload that is surely over": (lambda: with_workload(2, 3), "fail"),
    "three prompts in a doubtful workload": (lambda: with_workload(3, 1.7), "inconclusive"),
    "a workload that is only just over": (lambda: with_workload(3, 1.501), "inconclusive"),
    "hits that vary more than the controls": (lambda: Ruled().more(hit=[1.2, 2.2]), "inconclusive"),
    "hits that vary so much that they may not have moved further": (lambda: Ruled().more(hit=[1, 2.4]), "pass"),
    "hits far out beside three controls": (lambda: Ruled().more(3, hit=4), "inconclusive"),
    "hits far out beside four controls": (lambda: Ruled().more(4, hit=4), "fail"),
    "hits far out beside one wild control in four": (lambda: Ruled().more(hit=3, control=[1, 1, 1, 9]), "inconclusive"),
    "wild controls and still hits": (lambda: Ruled().more(hit=0, control=9), "pass"),
    "wild controls and one moved hit": (lambda: Ruled().more(hit=[0, 1], control=9), "inconclusive"),
    "one reply far out": (lambda: one_more(Ruled().more(24), 6), "fail"),
    "one reply far out, on an exact engine": (lambda: one_more(Ruled().more(hit=0, control=0), 1), "fail"),
    "one reply far out, with no control like it": (lambda: Ruled().more().more(1, 11, None, None, 999), "fail"),
    "a flipped tie that moved no further than rounding": (tie_only, "inconclusive"),
}


@pytest.mark.parametrize("name", RUNS)
def test_a_run_with(reads, name):
    build, verdict = RUNS[name]
    reads(build().audit(), verdict)


def test_a_short_hit_has_a_wider_interval(reads):
    reads(short_reply(Ruled().more(), 1).audit(), "pass")


def test_against_a_baseline_only_our_own_exchange_is_named(reads):
    old, new = Ruled().more(), one_more(Ruled().more(), 0)
    for experiment, times in ((old, 0), (new, 8)):
        experiment.hit(50, times)
    reads(new.draft.audit(baseline=old.draft.write()), "fail")


def test_a_tie_that_the_test_cannot_clear_is_unsettled_against_a_baseline(reads):
    sides = Sides("bundle")
    old, new = Ruled().more(2), Ruled().more(2)
    new.hit(50, steps=swapped(with_tie(Ruled(), 50, 2), 2), cached=0)
    with_tie(old, 50, 2)
    sides.old, sides.new = old.draft, new.draft
    reads(sides.audit(), "inconclusive")


def on_another_build(experiment):
    experiment.draft.server(binary="e")
    return experiment


def certain_after(experiment, open_prompts):
    """Eight prompts with replies of 8 tokens, of which only the first few leave the model a choice."""
    experiment.more(open_prompts)
    experiment.lead = 30
    return experiment.more(8 - open_prompts)


def canaries_in_a_noisier_length():
    return Ruled().more(control=0.5, hit=0.5, canary=None).more(4, None, 2, 4, length=400).more(4, None, 0.5, 0.6)


EVIDENCE = {
    "three controls over the ceiling": (lambda: Ruled().more(3, control=3), "inconclusive"),
    "four controls over the ceiling": (lambda: Ruled().more(4, control=3), "inconclusive"),
    "seven prompts": (lambda: Ruled().more(7), "inconclusive"),
    "just enough open positions": (lambda: Ruled(reply_tokens=4).more(), "pass"),
    "too few open positions": (lambda: Ruled(reply_tokens=3).more(), "inconclusive"),
    "too few open prompts": (lambda: certain_after(Ruled(reply_tokens=8), 7), "inconclusive"),
    "three canaries": (lambda: Ruled().more(3).more(5, canary=None), "inconclusive"),
    "four canaries": (lambda: Ruled().more(4).more(4, canary=None), "pass"),
    "canaries of another build": (lambda: on_another_build(Ruled().more(canary=None)).more(hit=None), "inconclusive"),
    "canaries with no control": (lambda: Ruled().more().more(4, 0, None, 4, length=999), "inconclusive"),
    "canaries a little shorter": (lambda: Ruled().more(canary=None, length=215).more(4, None), "pass"),
    "canaries much shorter": (lambda: Ruled().more(canary=2, length=240).more(9, None, canary=9), "pass"),
    "canaries where the noise is larger": (canaries_in_a_noisier_length, "inconclusive"),
    "canaries that nearly suffice": (lambda: Ruled().more(canary=1.7), "inconclusive"),
    "canaries that more prompts would make sure": (lambda: Ruled().more(canary=1.6), "inconclusive"),
    "canaries that vary": (lambda: Ruled().more(canary=[1.6, 4]), "pass"),
    "a few strong canaries among weak ones": (lambda: Ruled().more(40, canary=[1.4, 1.4, 1.4, 5, 5]), "inconclusive"),
    "weak canaries a little longer than a hit": (
        lambda: Ruled().more(16, length=60).more(1, canary=None).more(1, None, canary=1, length=215),
        "inconclusive",
    ),
    "no canary near one length": (lambda: Ruled().more(length=400).more(2, canary=None), "pass"),
}


@pytest.mark.parametrize("name", EVIDENCE)
def test_evidence_of(reads, name):
    build, verdict = EVIDENCE[name]
    reads(build().audit(), verdict)


def test_what_a_run_would_have_caught():
    # The canaries vary by 0.5 * sqrt(8 / 7) / 4 = 0.134, which is more than the hits' 0.1. 1.645 makes it 19 in 20.
    [pool] = Ruled().more(canary=[3.5, 4.5]).audit().case.noise.pools
    error = math.sqrt((0.1336**2 + 0.1**2) / 8)
    assert pool.catches == pytest.approx(1.5 * math.exp((3.499 + 1.645) * error), rel=2e-3)


@pytest.mark.parametrize(("server", "verdict"), [({}, "pass"), ({"binary": "e"}, "inconclusive")])
def test_controls_may_come_with_the_references_from_another_bundle_of_the_same_build(server, verdict):
    cold, warm = Ruled(), Ruled().more(control=None, canary=None)
    cold.draft.server(**server)
    audit = warm.draft.audit(references=cold.more(hit=None).draft.write())
    assert (audit.verdict, bool(audit.case.noise.distances.controls)) == (verdict, verdict == "pass")


def bare(steps, nats=0.0):
    """The reply without its alternatives."""
    return [step[:1] for step in shifted(steps, nats)]


def with_bare_hit(experiment, nats, **options):
    experiment.hit(0, steps=bare(experiment.replies[0], nats), **options)
    return experiment


def refused_controls(experiment):
    experiment.control(0, moved=2, cached=100)
    return experiment


def only_bare_hits(control):
    experiment = Ruled().more(2, None, control)
    return with_bare_hit(experiment, 0)


def with_other_text(experiment, times):
    experiment.hit(0, times, text=" wrong")
    return experiment


def tie_far_out():
    experiment = Ruled().more(24)
    experiment.hit(50, steps=shifted(swapped(with_tie(experiment, 50, 2), 2), 0.7))
    return experiment


def with_prompt_gap(experiment):
    for cached, logprob in ((0, -1.0), (999, -1.1)):
        experiment.draft.ask(whole(cached=cached) | {"prompt_logprobs": [None, logprob]})
    return experiment


def with_two_gaps(experiment):
    for cached, logprob in ((0, -1.0), (999, -1.1)):
        experiment.draft.ask(scored(("a", logprob, {}), cached=cached) | {"prompt_logprobs": [None, logprob]})
    return experiment


FINDINGS = {
    "refused controls that nothing needs": (lambda: refused_controls(Ruled().more(1, 0, None, None)), "pass"),
    "refused controls beside too few good ones": (lambda: refused_controls(Ruled().more(2)), "inconclusive"),
    "one hit without alternatives that stood still": (lambda: with_bare_hit(Ruled().more(), 0), "pass"),
    "one that moved by rounding": (lambda: with_bare_hit(Ruled().more(), 0.0005), "pass"),
    "one whose text differs": (lambda: with_bare_hit(Ruled().more(), 0, text=" wrong"), "fail"),
    "one whose prompt logprobs moved": (lambda: with_prompt_gap(Ruled().more()), "pass"),
    "one whose logprobs moved as well": (lambda: with_two_gaps(Ruled().more()), "inconclusive"),
    "only such hits, on an exact engine": (lambda: only_bare_hits(0), "pass"),
    "only such hits, where one control moved": (lambda: only_bare_hits([0, 1]), "inconclusive"),
    "only a hit whose text differs": (lambda: with_bare_hit(Ruled().more(2, None), 0, text=" wrong"), "fail"),
    "other text that also moved too far": (lambda: with_other_text(Ruled().more(24), 7), "fail"),
    "a flipped tie that moved too far": (tie_far_out, "fail"),
}


@pytest.mark.parametrize("name", FINDINGS)
def test_what_is_said_of(reads, name):
    build, verdict = FINDINGS[name]
    reads(build().audit(), verdict)


def test_a_demand_for_bit_equality_is_named(reads):
    reads(Ruled().more(1).audit('[exactness]\nevidence = "logprobs"'), "fail")


def test_a_reported_reply_is_not_told_to_add_controls_that_it_has(reads):
    reads(reporting(*as_reported(with_other_text(Ruled(route="ids").more(), 1))).audit(), "fail")


def test_against_a_baseline_the_baselines_canaries_are_the_ones_to_catch(reads):
    old, new = Ruled().more(canary=1.2), Ruled().more(hit=2)
    reads(new.draft.audit(baseline=old.draft.write()), "fail")


def test_wild_controls_are_reported_where_the_baseline_has_none(reads):
    old, new = Ruled().more(2, 0, None, None), Ruled().more(2, 0, 9)
    reads(new.draft.audit(baseline=old.draft.write()), "pass")


def test_a_reply_with_no_control_like_it_has_no_multiple():
    case = Ruled().more(1).more(1, 1, None, None, 999).audit().case
    assert [case.noise.noise.times_noise(pair) for pair in case.noise.distances.pairs] == [pytest.approx(1), None]


def beside_baseline(base, new):
    """Both sides have controls. `base` and `new` are their hits on one more prompt, as steps."""
    old, own = Ruled().more(), Ruled()
    own.draft.tick()  # so that the two aren't one recording
    own.more()
    for experiment, replies in ((old, base), (own, new)):
        for steps in replies:
            experiment.hit(50, steps=steps)
    return old, own


def against(old, own):
    return own.draft.audit(baseline=old.draft.write())


TAKES_A, TAKES_B = [[(1, -0.5), (2, -0.625)]], [[(2, -0.5), (1, -0.625)]]


def test_against_a_baseline_a_reply_that_differs_and_moved_too_far_gets_both_findings(reads):
    old, own = beside_baseline([TAKES_A, TAKES_B], [[[(3, -0.5), (1, -9.0)]]])
    reads(audit := against(old, own), "fail")
    assert audit.case.against.counts.diverged == 1


def test_controls_settle_which_of_the_baselines_replies_may_become_more_frequent():
    old, own = beside_baseline([TAKES_A, TAKES_B], [TAKES_A, TAKES_A])
    assert against(old, own).verdict == "pass"


@pytest.mark.parametrize(("nats", "inherited"), [(0, 1), (0.05, 0)])
def test_a_measured_divergence_is_inherited_only_with_the_same_logprobs(nats, inherited):
    wrong = [[(3, -0.5), (1, -9.0)]]
    old, own = beside_baseline([wrong], [shifted(wrong, nats)])
    for experiment in (old, own):
        experiment.send(experiment.prompt(50), TAKES_A)
    assert against(old, own).counts["inherited"] == inherited
