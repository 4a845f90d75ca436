import pytest

from tests.drafts import PROMPT, Draft, whole


def timed(**modes):
    draft = Draft()
    for mode, times in modes.items():
        draft.mark(mode)
        for wall in times:
            draft.mark(workload="w").ask(wall=wall)
    return draft


@pytest.mark.parametrize(
    ("before", "after", "reduction", "verdict"),
    [
        (8.976, 3.834, 57.29, "faster"),
        (10.340, 5.119, 50.49, "faster"),
        (9.861, 2.272, 76.96, "faster"),
        (37.194, 37.237, -0.12, "no change"),
    ],
)
def test_the_published_medians_give_the_published_percentages(before, after, reduction, verdict):
    draft = timed(other=[1], base=[before - 0.001, before, before + 0.002], new=[after - 0.002, after, after + 0.001])
    timing = draft.audit('[timings]\nbaseline = "base"').case.timings[2]
    assert (timing.median_s, timing.reduction_pct, timing.change, timing.trials) == (after, reduction, verdict, 3)


@pytest.mark.parametrize(
    ("base", "new", "change"),
    [
        ([1, 2, 3], [2.7, 0.9, 1.8], "no change"),
        ([100] * 3, [100.9] * 3, "no change"),
        ([100] * 3, [101.5] * 3, "slower"),
        ([100] * 3, [98.5] * 3, "faster"),
        ([2], [1], "too few trials"),
    ],
)
def test_a_difference_within_the_noise_is_no_change(base, new, change):
    assert [timing.change for timing in timed(base=base, new=new).audit().case.timings] == [None, change]


@pytest.mark.parametrize(("prompt", "change"), [(PROMPT.upper(), "faster"), ("Short", None)])
def test_a_mode_that_was_sent_other_requests_is_compared_only_if_they_are_as_long(prompt, change):
    draft = timed(base=[2] * 3).mark("new")
    for _ in range(3):
        draft.mark(workload="w").ask(prompt=prompt, wall=1)
    timing = draft.audit().case.timings[1]
    assert (timing.change, timing.same_requests, "fast" in timing.speed.words) == (change, False, bool(change))


def test_a_trial_runs_from_its_first_request_to_its_last_reply():
    draft = Draft().mark("on", workload="w")
    draft.ask(start=1, wall=5)
    draft.ask(start=2, wall=1)
    draft.mark(workload="w").ask(wall=1)
    draft.ask({"error": "boom"}, status=500)
    case = draft.audit().case
    assert [(trial.trial, trial.wall_s, trial.timed) for trial in case.trials] == [(1, 5, True), (2, 1.11, False)]
    assert [timing.trials for timing in case.timings] == [1]


def test_one_warmed_request_in_a_hundred_shows_in_the_cached_share():
    draft = Draft().mark("cold", workload="w")
    for number in range(100):
        draft.ask(whole(cached=1000 * (number == 41)), f"{number} {PROMPT}")
    case = draft.audit().case
    assert (case.timings[0].cached_share, [hit.id for hit in case.hits]) == (0.01, [42])


def test_blocks_and_labels():
    draft = Draft()
    for mode in ("off", "on", "on", "off"):
        draft.mark(mode, "reference" if not draft.exchanges else None).server().ask()
    draft.server().ask(labels={"Workload": "w", "Trial": 3})
    draft.ask(labels={"Mode": "own", "Role": "negative-control"})
    assert [(row["block"], row["mode"], row["role"], row["workload"], row["trial"]) for row in draft.rows()] == [
        (1, "off", "reference", None, None),
        (2, "on", "candidate", None, None),
        (3, "on", "candidate", None, None),
        (4, "off", "reference", None, None),
        (5, "off", "reference", "w", 3),
        (6, "own", "negative_control", None, None),
    ]


def test_trials_that_hung_are_counted_and_spoil_the_reduction():
    draft = timed(base=[1] * 4, new=[0.1, 0.1])
    draft.mark(workload="w").ask("", status=None, ended_by="client", wall=60)
    timing = draft.audit().case.timings[1]
    assert (timing.trials, timing.untimed, timing.reduction_pct) == (2, 1, None)
