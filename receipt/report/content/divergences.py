"""The first few pairs of replies that differ, cut so that they can be shown side by side."""

from collections.abc import Iterator
from typing import NamedTuple

from receipt.auditors import Case, Grade
from receipt.auditors.for_reports import LOCATED, locate
from receipt.schemas.wording import sentence

CONTEXT_CHARACTERS = 600
EXCUSES = {
    Grade.WITHIN_NOISE: "This difference is within the engine's noise. ",
    Grade.WITHIN_TOLERANCE: "This difference is within the policy's tolerance. ",
    Grade.INHERITED: "The baseline has this difference too. ",
    Grade.FIXED: "Only the baseline differs from the reference. ",
}


class Side(NamedTuple):
    """One of two replies, cut at the place where they start to differ."""

    name: str
    same: str
    rest: str


def side_by_side(case: Case) -> Iterator[tuple[str, list[Side]]]:
    """A caption and both sides of each. Differences that nothing excuses come first."""
    found = []
    for comparison in (*(case.against.compared if case.against else ()), *case.over_time, *case.compared):
        if comparison.differs_in:
            found.append((EXCUSES.get(comparison.grade, ""), comparison.sides))
    found += [("", group.unstable) for group in case.pairs.groups if group.unstable]
    meant = "This is a negative control, which is meant to diverge. "
    found += [(meant, comparison.sides) for comparison in case.negative_controls if comparison.differs_in]
    shown = sorted(found, key=lambda item: bool(item[0]))[:LOCATED]
    runs = [*case.compared.runs, *(case.against.compared.runs if case.against else ())]
    own = set(case.run.generations)
    other_bundle = case.against and not case.against.baseline.is_mode
    for (excuse, both), divergence in zip(shown, locate([both for _, both in shown], runs), strict=True):
        at, start = divergence.position, max(0, divergence.position - CONTEXT_CHARACTERS)
        sides = []
        for generation, text in zip(both, divergence.texts, strict=True):
            whose = " of the baseline" if other_bundle and generation not in own and not generation.foreign else ""
            same = ("…" if start else "") + text[start:at]
            sides.append(Side(sentence(generation.title) + whose, same, text[at : at + CONTEXT_CHARACTERS]))
        yield excuse + divergence.describe("first", "second"), sides
