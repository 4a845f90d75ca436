import pytest

from tests.auditors.edges.ruled import Ruled, shifted
from tests.auditors.test_noise import swapped, with_tie

A, B, C, D, END = 1, 2, 3, 4, 0
SURE = [(7, -0.5), (8, -1.5)]


def distance(reference, hit, route="chat", reference_options=(), **options):
    """The distance between two replies, which are lists of steps."""
    experiment = Ruled(route=route).more(1, None, canary=None)
    experiment.send(experiment.prompt(50), reference, **dict(reference_options))
    experiment.hit(50, steps=hit, **options)
    return next(iter(experiment.audit().case.noise.distances.pairs), None)


@pytest.mark.parametrize(
    ("reference", "hit", "nats"),
    [
        ([(A, -1.0), (B, -2.0), (C, -6.0)], [(A, -1.5), (D, -3.0), (END, -4.0)], 3),
        ([(A, -1.0), (B, -2.0)], [(A, -1.0), (C, -5.0)], 3),
        ([(A, -1.0), (B, -2.0)], [(A, -1.0), (C, -2.0)], 0),
    ],
)
def test_a_token_that_one_side_lacks_counts_as_its_last(reference, hit, nats):
    assert distance([reference], [hit]).largest == nats


@pytest.mark.parametrize("thin", [0, 1])
def test_a_position_counts_only_where_both_sides_list_two_tokens(thin):
    sides = [[SURE, [(A, -0.5), (B, -1.0)][: 1 if side == thin else 2], SURE] for side in (0, 1)]
    assert distance(*sides).positions == 2


@pytest.mark.parametrize(("late", "nats"), [(2, 0.25), (4, 0.5)])
def test_the_last_four_positions_have_a_distance_of_their_own(late, nats):
    found = distance([SURE] * (16 + late), [SURE] * 16 + shifted([SURE] * late, 0.5))
    assert (found.nats, found.late, found.largest) == (0, nats, 0.5)


def test_a_controls_open_positions_are_numbered_as_in_its_reference():
    experiment = Ruled().more(1, None, None, None)
    experiment.control(0, moved=2)
    assert experiment.audit().case.noise.distances.controls[0].open_positions == (2, 3, 4)


def test_controls_are_measured_at_each_depth_that_a_pair_has():
    experiment = Ruled().more(1, None, canary=None)
    experiment.reference(1)
    experiment.control(1)
    experiment.draft.exchanges.pop()
    experiment.send(
        experiment.prompt(1), [step[:5] for step in experiment.replies[1][1:]], [experiment.replies[1][0][0][0]]
    )
    for depth in (10, 3):
        experiment.hit(0, steps=[step[:depth] for step in experiment.replies[0]])
    distances = experiment.audit().case.noise.distances
    assert [[found.setup[-1] for found in part] for part in distances[:2]] == [[10, 3], [3, 3, 10]]


def test_a_reference_that_ran_in_a_crowd_makes_the_pair_concurrent():
    experiment = Ruled().more(1, None, canary=None)
    experiment.reference(1, start=(start := experiment.draft.tick(1)))
    experiment.reference(2, start=start)
    experiment.hit(1)
    assert experiment.audit().case.noise.distances.pairs[0].concurrent


TAKES_A, TAKES_B = [(A, -0.5), (B, -0.75)], [(B, -0.5), (A, -0.625)]
FORBIDDEN = (C, -0.25)  # the likeliest token, which a grammar may forbid


@pytest.mark.parametrize("before", [1, 16])
@pytest.mark.parametrize(
    ("reference", "hit", "swing"),
    [
        (TAKES_A, TAKES_B, 0.25),
        ([(A, -0.5), (C, -1.0), (D, -2.5)], TAKES_B, 2.0),
        ([(A, -0.5), (B, -0.5)], [(B, -0.5), (A, -0.5)], 0),
        ([(A, -0.5), (B, -0.25)], TAKES_B, None),
        ([(A, -0.5), (B, -0.25)], [(B, -0.5), (A, -0.25)], None),
        ([(A, -0.5), (B, -0.25), FORBIDDEN], [*TAKES_B, FORBIDDEN], None),
        ([*TAKES_A, FORBIDDEN], [*TAKES_B, FORBIDDEN], 0.25),
        ([*TAKES_A, FORBIDDEN], TAKES_B, None),
        (TAKES_A[:1], TAKES_B, None),
    ],
)
def test_two_tokens_are_rivals_only_if_each_side_took_the_one_that_it_prefers(before, reference, hit, swing):
    found = distance([SURE] * before + [reference], [SURE] * before + [hit])
    assert found.logprobs_explain == (swing is not None)
    if swing is not None and before == 16:
        assert found.largest == pytest.approx(swing)


@pytest.mark.parametrize("ended", [0, 1])
@pytest.mark.parametrize(("finish", "explained"), [("stop", True), ("length", False)])
def test_either_side_may_end_at_a_near_tie_but_only_by_itself(ended, finish, explained):
    sides = [[SURE] + [[(A, -0.5), (END, -0.625)]] * (side != ended) for side in (0, 1)]
    options = [{"finish": finish if side == ended else "length"} for side in (0, 1)]
    assert distance(*sides, reference_options=options[0], **options[1]).logprobs_explain == explained


@pytest.mark.parametrize("hit", [{"extra_tokens": 1}, {"text": " w7 w2 and more"}], ids=["prompt", "unscored text"])
def test_a_tie_explains_nothing_beside_another_difference(hit):
    assert not distance([SURE, TAKES_A], [SURE, TAKES_B], **hit).logprobs_explain


def replace_in_last_reply(experiment, old, new):
    response = experiment.draft.exchanges[-1]["response"]
    response["body"] = response["body"].replace(old, new)
    response["read_bytes"] = [len(response["body"])]


def test_a_late_rival_may_have_the_id_zero():
    experiment = Ruled().more(1, None, canary=None)
    for cached, last in ((0, [(A, -0.125), (B, -3.0)]), (119, TAKES_B)):
        experiment.send(experiment.prompt(50), [SURE] * 16 + [last], cached=cached)
        replace_in_last_reply(experiment, '"id": 2,', '"id": 0,')
    assert experiment.audit().case.noise.distances.pairs[0].largest == pytest.approx(2.5)


def test_the_likeliest_way_to_end_is_the_rival():
    experiment = Ruled().more(1, None, canary=None)
    experiment.send(experiment.prompt(50), [SURE, [(A, -0.5), (END, -0.75), (D, -4.0)]])
    replace_in_last_reply(experiment, '" w4"', '"</s>"')
    experiment.hit(50, steps=[SURE], finish="stop")
    assert experiment.audit().case.noise.distances.pairs[0].largest == pytest.approx(0.125)


def controlled(reference, control, moved):
    experiment = Ruled()
    experiment.send(experiment.prompt(0), reference)
    experiment.send(experiment.prompt(0), control, [7] * moved)
    return experiment.audit().case.noise.distances.controls


@pytest.mark.parametrize(("moved", "positions"), [(8, 16), (9, 15)])
def test_a_control_that_begins_late_is_measured_to_its_end(moved, positions):
    [found] = controlled([SURE] * 24, [SURE] * (23 - moved) + shifted([SURE], 0.5), moved)
    assert (found.positions, found.largest) == (positions, 0.5)


def test_a_control_with_nothing_to_measure_is_left_out():
    assert controlled([SURE] * 3, [[(A, -0.5)], SURE], 1) == []


def test_a_batched_control_has_no_swing():
    experiment = Ruled().more(1, None)
    steps = swapped(with_tie(experiment, 50, 2), 2)
    experiment.send(experiment.prompt(50), steps, start=(start := experiment.draft.tick(1)))
    experiment.reference(51, start=start)
    assert [control.logprobs_explain for control in experiment.audit().case.noise.distances.controls] == [False] * 2


def test_a_control_continues_the_longest_reply_to_its_prompt():
    experiment = Ruled()
    for cached in (0, 119):
        experiment.send(experiment.prompt(0), experiment.steps(0, 0, count=1), cached=cached, fields={"max_tokens": 1})
    assert experiment.more(1).audit().counts["controls"] == 1
