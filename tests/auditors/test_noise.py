"""The noise test, on controls that a user's own script sends with no labels."""

import json

import pytest

from receipt.auditors import Grade
from receipt.auditors.claims.tables import TABLES
from tests.drafts import claim, finding, found, rules
from tests.noisy import NOISE, ROUTES, Experiment, spell

PASS, FAIL, INCONCLUSIVE = [], ["fail:exactness"], ["inconclusive:exactness"]
EXACTNESS_ONLY = "[exactness]\nnoise = false\n"


def objections(audit):
    return {lookalike.objection.name for lookalike in audit.case.run.lookalikes}


def healthy(**options):
    return Experiment(**options).run()


def swapped(steps, position, gap=0.01):
    """The reply up to `position`, where the runner-up wins by `gap` nats."""
    (first, high), (second, _), *rest = steps[position]
    return [*steps[:position], [(second, high), (first, high - gap), *rest]]


def with_tie(experiment, topic, position):
    """Sends a reference whose two likeliest tokens at `position` nearly tie, and returns its steps."""
    steps = experiment.steps(topic, 0)
    steps[position][1] = (steps[position][1][0], steps[position][0][1] - 0.01)
    experiment.send(experiment.prompt(topic), steps)
    return steps


@pytest.mark.parametrize("route", ROUTES)
def test_a_healthy_engine_passes_and_its_controls_count_as_nothing_else(route):
    audit = healthy(route=route).audit()
    counts = audit.counts
    assert found(audit) == PASS
    assert (counts["exact"] + counts["within_noise"], counts["within_noise"] > 0) == (16, True)
    assert [counts[name] for name in ("compared", "generations", "not_compared", "controls", "canaries")] == [
        16,
        32,
        0,
        16,
        16,
    ]
    [pool] = audit.to_json()["noise"]
    assert pool["low"] < 1 < pool["high"] < 1.5 < pool["catches"] < pool["canary_ratio"]
    assert pool["canary_tokens"] == 16


@pytest.mark.parametrize("options", [{"count": 1}, {"moved": 4}, {"moved": 17}])
def test_controls_may_be_short_or_begin_late(options):
    experiment = Experiment(reply_tokens=options.get("moved", 1) + 4).run(range(30), control=options)
    assert (found(audit := experiment.audit()), audit.counts["controls"]) == (PASS, 30)


def test_hits_that_move_more_than_the_controls_fail_although_every_text_is_equal():
    experiment = Experiment()
    for topic in range(16):
        experiment.run([topic], hit=None)
        steps = [[step[0], *((t, v - 6 * NOISE) for t, v in step[1:])] for step in experiment.replies[topic]]
        experiment.hit(topic, steps=steps)
    audit = experiment.audit()
    assert (found(audit), audit.counts["exact"], audit.counts["diverged"]) == (FAIL, 0, 16)
    assert found(experiment.audit(EXACTNESS_ONLY)) == found(experiment.audit("[exactness]\ntolerance = 5\n")) == FAIL


def test_a_policy_can_demand_exactness():
    audit = healthy().audit(EXACTNESS_ONLY)
    assert (found(audit), audit.counts["within_noise"]) == (FAIL, 0)
    assert found(healthy().audit("[exactness]\nevidence = 'logprobs'\n")) == FAIL


def test_without_controls_a_divergence_fails_and_names_the_option():
    audit = Experiment().run(control=None).audit()
    assert (found(audit), "--controls" in finding(audit, "exactness").message, audit.counts["canaries"]) == (
        FAIL,
        True,
        0,
    )


def test_bit_equal_hits_need_no_more_controls_or_canaries():
    assert found(Experiment(noise=0).run(range(2), canary=None).audit()) == PASS


def test_an_engine_that_is_bit_equal_for_most_prompts_passes():
    experiment = Experiment().run(range(6)).run(range(6, 24), hit={"times": 0}, control={"times": 0})
    assert found(experiment.audit()) == PASS


def test_bit_equal_hits_do_not_water_down_a_fault():
    assert found(Experiment().run(range(8), hit={"times": 3}).run(range(8, 40), hit={"times": 0}).audit()) == FAIL


@pytest.mark.parametrize("times", [9, 30])
def test_wild_controls_excuse_nothing(times):
    audit = Experiment().run(hit={"times": times}, control={"times": times}, canary={"times": 4 * times}).audit()
    assert ("controls-wild" in rules(audit), audit.counts["within_noise"]) == (True, 0)


def test_one_wild_control_is_set_aside():
    assert found(Experiment().run(hit={"times": 3}).run([99], hit=None, control={"times": 60}).audit()) == FAIL


def test_repeating_one_control_adds_no_evidence():
    experiment = Experiment().run(control=None)
    for _ in range(20):
        experiment.control(0)
    assert rules(experiment.audit()) == ["controls-lacking"]


def test_a_label_makes_no_control():
    experiment, labels = Experiment().run(control=None), [("X-Receipt-Workload", "_control")]
    for topic in range(16):
        experiment.send(experiment.prompt(topic), experiment.steps(topic, NOISE, [7]), [7], headers=labels)
    assert (found(audit := experiment.audit()), audit.counts["controls"]) == (FAIL, 0)


@pytest.mark.parametrize(
    ("options", "objection"),
    [({"cached": 5}, "WARM"), ({"cached": None}, "NOT_SHOWN_COLD"), ({"extra_tokens": 4}, "OTHER_TOKENS")],
)
def test_controls_must_be_cold_and_continue_the_reference(options, objection):
    audit = Experiment().run(control=options).audit()
    assert (audit.verdict, audit.counts["within_noise"], objections(audit)) == ("inconclusive", 0, {objection})
    assert rules(audit) == ["controls-lacking", "controls-unusable"]


@pytest.mark.parametrize("server", [{"binary": "d"}, {"model": "e"}, {"command": ["engine", "--coarse"]}])
def test_controls_must_run_where_their_references_did(server):
    experiment = Experiment().run(control=None)
    experiment.draft.server(**server)
    for topic in range(16):
        experiment.control(topic)
    audit = experiment.audit()
    assert (audit.verdict, objections(audit)) == ("inconclusive", {"OTHER_SERVER"})


def test_controls_must_come_from_the_build_of_the_candidates():
    experiment = Experiment().run(hit=None)
    experiment.draft.server(binary="d")
    for topic in range(16):
        experiment.hit(topic)
    audit = experiment.audit()
    assert (audit.verdict, "controls-lacking" in rules(audit)) == ("inconclusive", True)


def test_controls_must_have_prompts_of_a_similar_length():
    audit = Experiment().run(control=None).run(range(20, 36), hit=None, length=240).audit()
    assert rules(audit) == ["controls-lacking"]


@pytest.mark.parametrize(
    ("engine", "options", "rule"),
    [
        ({}, {"topics": range(7)}, "too-few-hits"),
        ({"reply_tokens": 2}, {"topics": range(10)}, "too-few-hits"),
        ({"lead": 9}, {}, "too-few-hits"),
        ({}, {"canary": None}, "canaries-lacking"),
        ({}, {"canary": {"times": 1}}, "canaries-lacking"),
        ({}, {"canary": {"replaced": slice(10, 110)}}, "canaries-lacking"),
        ({}, {"canary": {"replaced": slice(104, 120)}}, "canaries-lacking"),
        ({}, {"canary": {"cached": 52}}, "canaries-lacking"),
    ],
)
def test_too_little_evidence_is_inconclusive(engine, options, rule):
    audit = Experiment(**engine).run(**options).audit()
    assert (found(audit), rule in rules(audit), audit.counts["within_noise"]) == (INCONCLUSIVE, True, 0)


@pytest.mark.parametrize("canary", [None, {"times": 1, "replaced": slice(1000, 1016)}], ids=["none", "still"])
def test_canaries_on_short_prompts_say_nothing_of_long_ones(canary):
    assert rules(healthy().run(range(20, 28), length=2000, canary=canary).audit()) == ["canaries-lacking"]


def test_a_hit_that_moved_but_lists_no_alternatives_is_not_cleared_by_the_others():
    experiment = healthy()
    hit = experiment.hit(0, steps=[[(step[0][0], step[0][1] - 0.8)] for step in experiment.replies[0]])
    audit = experiment.audit()
    assert (found(audit), finding(audit, "exactness").exchanges) == (INCONCLUSIVE, (hit,))


def test_content_may_be_a_list_of_parts():
    experiment = healthy()
    for exchange in experiment.draft.exchanges:
        body = json.loads(exchange["request"]["body"])
        body["messages"][0]["content"] = [{"type": "text", "text": body["messages"][0]["content"]}]
        exchange["request"]["body"] = json.dumps(body)
    audit = experiment.audit()
    assert (found(audit), audit.counts["controls"], audit.counts["canaries"]) == (PASS, 16, 16)


@pytest.mark.parametrize(("moved", "expected"), [((1, 2, 3), PASS), ((1, 1, 1), INCONCLUSIVE)])
def test_one_token_controls_add_up_if_they_reach_different_positions(moved, expected):
    experiment = Experiment().run(control=None)
    for topic in range(16):
        for tokens in moved:
            experiment.control(topic, moved=tokens, count=1)
    assert found(experiment.audit()) == expected


def test_one_bad_reply_does_not_hide_in_a_good_mean():
    experiment = Experiment().run(range(40))
    bad = experiment.hit(3, times=12)
    audit = experiment.audit()
    assert (found(audit), bad in finding(audit, "exactness").exchanges, audit.counts["diverged"]) == (FAIL, True, 1)


def test_nor_does_one_bad_workload():
    experiment = Experiment().run(range(40))
    experiment.run(range(40, 48), hit={"times": 2.6, "headers": [("X-Receipt-Workload", "revisit")]})
    audit = experiment.audit()
    assert (found(audit), {c.candidate.labels.workload for c in audit.case.compared.graded(Grade.DIVERGED)}) == (
        FAIL,
        {"revisit"},
    )


def test_many_small_workloads_raise_no_false_alarm():
    experiment = Experiment(reply_tokens=3).run(range(20))
    for number in range(300):
        experiment.hit(number % 20, headers=[("X-Receipt-Workload", f"w{number}")])
    assert found(experiment.audit()) == PASS


@pytest.mark.parametrize(("position", "route"), [(2, "chat"), (20, "text"), (20, "stream")])
@pytest.mark.parametrize(("gap", "expected"), [(0.01, PASS), (-0.01, FAIL), (3.0, FAIL)])
def test_a_different_token_must_be_its_own_sides_choice_in_a_near_tie(position, route, gap, expected):
    experiment = Experiment(route, reply_tokens=24).run(range(10))
    experiment.hit(50, steps=swapped(with_tie(experiment, 50, position), position, gap))
    assert found(experiment.audit()) == expected


@pytest.mark.parametrize("position", [None, 5])
def test_text_that_differs_before_its_tokens_do_is_not_excused(position):
    experiment = healthy()
    steps = with_tie(experiment, 50, 5)
    steps = swapped(steps, position) if position else steps
    experiment.hit(50, steps=steps, text=" wrong" + spell(step[0][0] for step in steps[1:]))
    assert found(experiment.audit()) == FAIL


@pytest.mark.parametrize(("rival", "expected"), [(0, PASS), (77, FAIL)])
def test_a_reply_may_end_early_only_where_ending_was_a_near_tie(rival, expected):
    experiment = healthy()
    steps = experiment.steps(50, 0)
    steps[4][1] = (rival, steps[4][0][1] - 0.01)
    experiment.send(experiment.prompt(50), steps)
    experiment.hit(50, steps=steps[:4], finish="stop")
    assert found(experiment.audit()) == expected


def test_a_sampled_reply_is_not_excused():
    assert found(Experiment().run(fields={"temperature": 1, "seed": 5}).audit()) == FAIL


@pytest.mark.parametrize("others", [[], [(7, -9999.0)]], ids=["placeholders", "taken after sampling"])
def test_logprobs_that_are_not_real_prove_nothing(others):
    experiment = Experiment().run(hit=None)
    for topic, steps in experiment.replies.items():
        experiment.hit(topic, steps=[[(step[0][0], 0.0), *others] for step in steps])
    assert rules(experiment.audit()) == ["top-logprobs-missing"]


def in_batches(experiment, send):
    for first in range(0, 16, 4):
        start = experiment.draft.tick(1)
        for topic in range(first, first + 4):
            send(topic, start=start)
    return experiment


def cold_in_batches(experiment, times):
    def send(topic, **options):
        experiment.hit(topic, times, cached=0, **options)

    return in_batches(experiment, send)


def test_concurrent_hits_are_held_to_controls_in_a_batch():
    experiment = Experiment().run(hit=None, control={"times": 0})
    audit = in_batches(experiment, experiment.hit).audit()
    assert rules(audit) == ["controls-lacking"]
    audit = cold_in_batches(experiment, 1).audit()
    assert (found(audit), audit.counts["controls"], audit.counts["compared"]) == (PASS, 32, 16)


@pytest.mark.parametrize(("times", "expected"), [(5, PASS), (25, FAIL)])
def test_a_fault_that_strikes_a_few_controls_of_a_crowd_does_not_excuse_itself(times, expected):
    experiment = Experiment(noise=0.02).run(hit=None, canary={"times": 40})

    def struck(topic, **options):
        experiment.hit(topic, times if topic < 2 else 1, **options)

    in_batches(experiment, struck)
    in_batches(experiment, lambda topic, **options: struck(topic, cached=0, **options))
    assert found(experiment.audit()) == expected


def test_the_noise_of_batching_does_not_excuse_a_hit_that_ran_alone():
    assert found(cold_in_batches(Experiment().run(hit={"times": 3}, canary={"times": 12}), 3).audit()) == FAIL


def test_controls_may_have_a_mode_of_their_own():
    experiment = Experiment()
    for mode, role, send in (
        ("off", "reference", experiment.reference),
        ("on", None, experiment.hit),
        ("controls", None, experiment.control),
        ("canaries", "reference", experiment.canary),
    ):
        experiment.draft.mark(mode, role, workload="all")
        for topic in range(16):
            send(topic)
    audit = experiment.audit()
    assert (found(audit), [timing.mode for timing in audit.case.timings]) == (PASS, ["off", "on"])


@pytest.mark.parametrize(("times", "expected"), [(1, FAIL), (3, PASS)])
def test_a_negative_control_must_move_more_than_the_noise(times, expected):
    experiment = healthy()
    experiment.draft.mark("broken", "negative_control")
    for topic in range(16):
        experiment.hit(topic, times)
    assert found(experiment.audit()) == expected


def test_the_distances_are_a_table_for_claims_and_audits_repeat():
    experiment = healthy()
    query = "SELECT times_noise FROM distances WHERE kind = 'canary'"
    audit = experiment.audit(claim(query, at_least=2))
    assert (found(audit), found(experiment.audit(claim(query, at_most=2)))) == (PASS, ["fail:claims"])
    assert [row["kind"] for row in TABLES["distances"].rows(audit.case)][:3] == ["candidate", "control", "canary"]
    assert audit.to_json()["noise"] == experiment.audit().to_json()["noise"]
