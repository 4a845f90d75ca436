"""How the votes of a fleet are counted. tests/report/test_matrix.py does the same with whole bundles."""

import hashlib
from itertools import permutations
from typing import NamedTuple

import pytest

from receipt.auditors import Finding
from receipt.auditors.peers import Vote, judge_peers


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
