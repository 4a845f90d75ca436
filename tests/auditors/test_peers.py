"""How the votes of a fleet are counted. tests/report/test_matrix.py does the same with whole bundles."""

import hashlib
from itertools import permutations
from typing import NamedTuple

import pytest

from receipt.auditors import Finding
from receipt.auditors.peers import Vote, judge_peers
from tests.drafts import Draft


class Box(NamedTuple):
    recording: str
    says: str = "a"
    takes: float = 1.0
    fault: str = ""  # the check that fails in its own audit


def failure(check):
    return Finding(check, f"some-{check}", "fail", "It broke.")


def judged(boxes):
    """Each box's verdict with what it is odd in, and how many audits that took."""
    audits = []

    def hold(places, peer):
        audits.extend(places)
        return [against(boxes[place], boxes[peer]) for place in places]

    def against(box, peer):
        assert box.recording != peer.recording
        findings = [failure("baseline")] * (box.says != peer.says) + [failure("speed")] * (box.takes > 2 * peer.takes)
        return Vote(box.recording, findings, compared=int(bool(box.says)), ratio=box.takes / peer.takes)

    alone = [Vote(box.recording, [failure(box.fault)] if box.fault else []) for box in boxes]
    fleet = judge_peers([box.recording for box in boxes], alone, hold)
    return [" ".join([standing.verdict, *standing.odd_in]) for standing in fleet.standings], len(audits)


@pytest.mark.parametrize(
    ("traits", "expected"),
    [
        ([{}, {}, {}], ["pass"] * 3),
        ([{}, {}, {"says": "b"}], ["pass", "pass", "fail replies"]),
        ([{}, {}, {"takes": 3}], ["pass", "pass", "fail speed"]),
        ([{}, {}, {"fault": "hardware"}], ["pass", "pass", "fail sensors"]),
        ([{}, {}, {"says": "b"}, {"takes": 3}], ["pass", "pass", "fail replies", "fail speed"]),
        ([{}, {}, {"says": "b"}, {"says": "b"}], ["inconclusive"] * 4),
        ([{}, {}, {"takes": 3}, {"takes": 3}], ["inconclusive"] * 4),
        ([{}, {"says": "b"}, {"says": "c"}], ["inconclusive"] * 3),
        ([{"says": ""}] * 3, ["inconclusive"] * 3),  # nothing was compared
        ([{"fault": "exactness"}] * 3, ["fail"] * 3),  # no box excuses another
    ],
)
def test_the_result_is_the_same_whichever_box_is_tried_first(traits, expected):
    for order in permutations("wxyz"[: len(traits)]):
        assert judged([Box(name, **own) for name, own in zip(order, traits, strict=True)])[0] == expected


def test_one_recording_has_one_vote():
    wrong = Box("x", says="b")
    assert judged([wrong, wrong, wrong, Box("y"), Box("z")])[0] == [*["fail replies"] * 3, "pass", "pass"]
    assert judged([wrong, Box("y"), Box("y")])[0] == ["inconclusive"] * 3


@pytest.mark.parametrize(("broken", "passing"), [(0, 500), (240, 260), (500, 0)])
def test_the_number_of_audits_is_linear(broken, passing):
    names = [hashlib.sha256(str(number).encode()).hexdigest() for number in range(500)]
    verdicts, audits = judged([Box(name, name if number < broken else "a") for number, name in enumerate(names)])
    assert (verdicts.count("pass"), audits <= (11 if broken else 2) * 500) == (passing, True)


@pytest.mark.parametrize(
    ("sensor", "highest", "odd"),
    [
        ("link_width", [16, 16, 8], [2]),
        ("link_width", [16, 16, 8, 8], None),
        ("link_width", [16, 16, 16, 8], [3]),
        ("temperature_c", [60, 62, 85, 90], None),
        ("temperature_c", [60, 62, 70, 75], []),
        ("link_width", [16, 8, None], []),
        ("power_limit_w", [700, 500, 700], [1]),
        ("clock_mhz", [1200, 1980, 1900], [0]),
        ("clock_mhz", [1750, 1980, 1900], []),
        ("temperature_c", [60, 65, 90], [2]),
        ("temperature_c", [30, 65, 75], []),
    ],
)
def test_a_card_whose_highest_reading_is_far_worse_than_its_peers_is_odd(sensor, highest, odd):
    votes = []
    for number, value in enumerate(highest):
        draft = Draft().pair(wall=1 + number)
        draft.predicate["environment"] = {"accelerators": [{"vendor": "NVIDIA", "name": "H100"}]}
        for reading in (value and 1, value):  # first while it is idle
            draft.event("sensors", devices={"gpu0": {sensor: reading}})
        votes.append(Vote.of(draft.audit()))
    fleet = judge_peers("abcd", votes, lambda boxes, _: [votes[box]._replace(compared=1) for box in boxes])
    found = [(standing.verdict, standing.odd_in) for standing in fleet.standings]
    if odd is None:  # an even split
        assert found == [("inconclusive", [])] * len(highest)
    else:
        assert found == [("fail", ["sensors"]) if box in odd else ("pass", []) for box in range(len(highest))]
