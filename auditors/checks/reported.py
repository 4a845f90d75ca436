"""Says which replies rest on the suite's own word, and that none of those was lost or unreadable."""

from collections.abc import Iterator

from receipt.auditors.case import Case
from receipt.auditors.findings import Reason, Rule
from receipt.auditors.run.generation import Generation, named
from receipt.schemas.reported import LINE_TARGET
from receipt.schemas.wording import counted, listed, sentence

EXPLAINED = 20  # bad lines that get a finding each
MOST_LISTED = 200

OWN_WORD = Rule(
    "replies-reported", "warning", "The suite reported replies itself, so the recorder did not see them on the wire."
)
BAD_LINE = Rule(
    "reported-line-bad", "inconclusive", "A reported line is bad or was lost, and may have held the reply that differs."
)
NOT_SHOWN_COLD = Rule(
    "step-not-shown-cold",
    "inconclusive",
    "The first run of a step served as a reference, but nothing shows that it was cold.",
)


def check(case: Case) -> Iterator[Reason]:
    """A bad or lost line makes a run inconclusive, because it may have held the reply that differs."""
    reported = [generation for generation in case.run.generations if generation.reported]
    if reported:
        ways = {LINE_TARGET if _line(generation) else "receipt step --reply" for generation in reported}
        yield OWN_WORD.found(
            f"The suite reported {counted(len(reported), 'reply', 'replies')} itself, through"
            f" {' and '.join(sorted(ways))}. The recorder didn't see them on the wire, so their texts and counts are"
            " the suite's own word."
        )
    bad = [generation for generation in reported if generation.answer.outcome == "unparsed" and _line(generation)]
    for g in bad[:EXPLAINED]:
        cause = f"Line {_line(g)} of {LINE_TARGET} is bad: {g.answer.problem}."
        advice = f"It is exchange {g.id} in `receipt show`. Correct the suite and run it again."
        yield BAD_LINE.found(cause, advice, [g])
    if rest := bad[EXPLAINED:]:
        cause = f"More lines of {LINE_TARGET} are bad: {listed(map(_line, rest), MOST_LISTED)}."
        yield BAD_LINE.found(cause, generations=rest)
    for gap in case.run.manifest.unavailable:
        if gap.get("affects") == "generations":
            yield BAD_LINE.found(f"Lines of {LINE_TARGET} may be lost, because {gap['why']}.")
    yield from _stand_in_references(case)


def _line(generation: Generation) -> int | None:
    return generation.reported.line if generation.reported else None


def _stand_in_references(case: Case) -> Iterator[Reason]:
    """The first run of a step can show that a later one differs, but not that it is right."""
    references = {comparison.reference for comparison in case.compared if comparison.reference.reported}
    unproven = [g for g in references if g.labels.role != "reference" and g.cached.tokens is None]
    if unproven and case.policy.required:
        cause = f"{sentence(named(unproven))} served as the reference for later steps of the same name,"
        advice = case.run.engine_of(unproven[0]).report_advice
        yield NOT_SHOWN_COLD.found(f"{cause} but nothing shows that it was cold.", advice, unproven)
