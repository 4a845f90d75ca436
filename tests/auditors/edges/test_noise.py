import pytest

from receipt.auditors.judge.ranks import ratio_of
from tests.auditors.edges.ruled import NOISE, Ruled, shifted, workload
from tests.auditors.test_noise import swapped, with_tie
from tests.auditors.test_reported import as_reported
from tests.drafts import rules, scored, whole
from tests.reported import reporting

ABOUT = {"exactness", "baseline"}
BEYOND, DOUBT, LACKING = ["beyond-noise"], ["noise-in-doubt"], ["controls-lacking"]


def test_the_interval_is_the_rank_sum_tests():
    # For 8 and 8 values, Wilcoxon's exact test at 2.5% leaves out 13 of the 64 ratios on each side.
    values, others = [1.5**step for step in range(8)], [1.1**step for step in range(8)]
    ratios = sorted(value / other for value in values for other in others)
    assert ratio_of(values, others, 0.025) == ((ratios[31] + ratios[32]) / 2, ratios[13], ratios[-14])
    assert ratio_of(values[:2], others, 0.005)[1:] == (0, float("inf"))


def test_a_large_sample_is_represented_by_its_quantiles():
    ratio = ratio_of([2 + step / 1000 for step in range(2001)], [1.0] * 900, 0.005)
    assert (ratio.estimate, 2.9 < ratio.low < 3 < ratio.high < 3.1) == (pytest.approx(3, abs=0.01), True)


@pytest.mark.parametrize(("batched", "nats"), [(3, NOISE), (4, 2 * NOISE)])
def test_it_takes_four_batched_controls_to_outweigh_those_that_ran_alone(batched, nats):
    experiment = Ruled().more()
    experiment.together(experiment.hit, range(batched), 2, cached=0).together(experiment.hit, range(2), 1)
    noise = experiment.audit().case.noise
    assert noise.noise.scale(noise.distances.pairs[-1]).nats == pytest.approx(nats, rel=1e-4)


@pytest.mark.parametrize(("long_ones", "expected"), [(0, BEYOND), (4, [])])
def test_hits_may_move_as_far_as_controls_that_computed_a_long_stretch_apart(long_ones, expected):
    experiment = Ruled(reply_tokens=40).more(hit=2, canary=8)
    for topic in range(long_ones):
        experiment.control(topic, 2, moved=32)
    assert rules(experiment.audit()) == expected


def with_move(experiment, nats, positions, topic=0, rank=None, **options):
    """One more hit, in which all listed tokens, or the one of that rank, are less likely at these positions."""
    steps = list(experiment.replies[topic])
    for at in positions:
        steps[at] = [(token, value - nats * (rank in (None, row))) for row, (token, value) in enumerate(steps[at])]
    experiment.hit(topic, steps=steps, **options)
    return experiment


def every_hit(nats, positions, reply_tokens=24):
    experiment = Ruled(reply_tokens=reply_tokens).more(12, hit=None)
    for topic in range(12):
        with_move(experiment, nats, positions, topic)
    return experiment


def exact_engine(hit, own_length=None, count=8):
    """Its controls stand still. Those of `own_length` are as `receipt` sends them."""
    experiment = Ruled().more(count, hit, control=0)
    if own_length:
        experiment.own_control(0, 0, own_length)
    return experiment


def with_spike_in_a_control(experiment, nats):
    steps = experiment.replies[1][1:]
    experiment.send(experiment.prompt(1), [steps[0], *shifted(steps[1:2], nats)], [experiment.replies[1][0][0][0]])
    return experiment


def few():
    return Ruled().more()


def calm():
    """Its controls cover 510 positions."""
    return Ruled(reply_tokens=17).more(34, canary=[4, None, None, None])


# The controls move by 0.1 nats, unless they stand still.
EDGES = {
    "hits just under the limit for a group": (lambda: Ruled().more(hit=1.45), []),
    "and just over it": (lambda: Ruled().more(hit=1.55), BEYOND),
    "over it, but within the controls' spread": (lambda: Ruled().more(hit=[1, 2.2], control=[0.5, 1.5]), []),
    "a workload too small to be sure of": (lambda: Ruled().more(16).more(3, 2.5, **workload("w")), DOUBT),
    "every first token a little off": (lambda: every_hit(0.25, [0]), BEYOND),
    "the last tokens a little off": (lambda: every_hit(0.25, range(20, 24)), BEYOND),
    "one reply just under three times the controls": (lambda: with_move(few(), 0.29, range(5)), []),
    "and one just over": (lambda: with_move(few(), 0.31, range(5)), BEYOND),
    "one position over, with few controls": (lambda: with_move(few(), 0.31, [3]), DOUBT),
    "two of them, which rare ties could explain": (lambda: with_move(few(), 0.31, [2, 3]), DOUBT),
    "one position under, with many controls": (lambda: with_move(calm(), 0.29, [3]), []),
    "and one over": (lambda: with_move(calm(), 0.31, [3]), BEYOND),
    "a large one, with half as many": (lambda: with_move(Ruled(reply_tokens=17).more(14), 1.1, [3]), BEYOND),
    "and with fewer": (lambda: with_move(Ruled(reply_tokens=17).more(13), 1.1, [3]), DOUBT),
    "one over, where a control has a spike": (lambda: with_move(with_spike_in_a_control(calm(), 0.4), 1.9, [3]), DOUBT),
    "one like that spike": (lambda: with_move(with_spike_in_a_control(few(), 0.5), 1.4, [3]), []),
    "one that a huge spike can't hide": (lambda: with_move(with_spike_in_a_control(few(), 2.5), 6.5, [3]), BEYOND),
    "one gross position": (lambda: with_move(few(), 2.1, [3]), BEYOND),
    "one gross position after the sixteenth": (lambda: with_move(Ruled(reply_tokens=24).more(), 2.1, [20]), BEYOND),
    "hits under the floor, however few": (lambda: exact_engine(0.49, count=2), []),
    "over it, where no control could move": (lambda: exact_engine(0.55), LACKING),
    "far over it": (lambda: exact_engine(10), LACKING),
    "grossly over it": (lambda: exact_engine(21), BEYOND),
    "over it, beside a control of another length": (lambda: exact_engine(0.55, 119), LACKING),
    "beside a control of their own length": (lambda: exact_engine(0.55, 120), BEYOND),
    "beside too few controls": (lambda: exact_engine(0.55, 120, count=6), LACKING),
    "one reply like a small real fault": (
        lambda: with_move(exact_engine(0, 120), 0.23, range(5)),
        BEYOND,
    ),
    "hits that move like the one control that did": (lambda: Ruled().more(control=[1] + [0] * 7), []),
}


@pytest.mark.parametrize("name", EDGES)
def test_a_run_with(name):
    build, expected = EDGES[name]
    assert rules(build().audit()) == expected


def test_a_rival_counts_as_much_as_the_chosen_token():
    experiment = few()
    experiment.send(experiment.prompt(50), [[(1, -0.1), (2, -3.0), (3, -8.0)]])
    experiment.hit(50, steps=[[(1, -0.1), (2, -3.0), (3, -3.0)]])
    assert rules(experiment.audit()) == BEYOND


@pytest.mark.parametrize(
    ("rule", "build"),
    [
        ("beyond-noise", lambda: Ruled().more(hit=2)),
        ("beyond-noise", lambda: with_move(few(), 3, [3])),
        ("noise-in-doubt", lambda: with_move(few(), 0.8, [3])),
        ("controls-lacking", lambda: exact_engine(1)),
        ("controls-lacking", lambda: Ruled().more(control=[1, None])),
        ("controls-wild", lambda: Ruled().more(control=7)),
        ("too-few-hits", lambda: Ruled().more(2)),
        ("canaries-lacking", lambda: Ruled().more(canary=None)),
        ("canaries-lacking", lambda: Ruled().more(canary=1)),
        ("controls-unusable", lambda: refused_controls(few())),
        ("top-logprobs-missing", lambda: with_bare_hit(few(), 0.1)),
    ],
)
def test_the_wording(words, rule, build):
    words(build().audit(), rule)


@pytest.mark.parametrize(("times", "expected"), [(2.9, []), (3.1, ["noisier-than-baseline"])])
def test_a_candidate_may_not_be_far_noisier_than_its_baseline(words, times, expected):
    old, new = Ruled().more(canary=12), Ruled().more(control=times, canary=12)
    audit = new.draft.audit(baseline=old.draft.write())
    assert [rule for rule in rules(audit) if "nois" in rule] == expected
    if expected:
        words(audit, expected[0])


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
