"""A reply holds the text that its request expects, and not another request's."""

from collections.abc import Iterator

from receipt.auditors.case import Case
from receipt.auditors.checks.blame import sharer, split_by_blame
from receipt.auditors.checks.leaks import SHOWN, leaks
from receipt.auditors.findings import Reason, Rule
from receipt.auditors.run.generation import Generation, named
from receipt.auditors.run.run import grouped
from receipt.schemas import KNOWN_ANSWERS
from receipt.schemas.wording import counted, sentence, shortened

MISSED = Rule("expected-text-missing", "fail", "A reply lacks the text that its request expects.")
MISSED_ALONE = Rule(
    "expected-text-unsure", "inconclusive", "A probe's reply lacks its expected text, and has no reference."
)
MISSED_ANYWAY = Rule(
    "expected-text-missing-anyway", "warning", "A reply lacks its expected text, as its reference does."
)


def check(case: Case) -> Iterator[Reason]:
    """Fail a miss that the reference doesn't share, and any leak."""
    if expecting := [generation for generation in case.run.generations if generation.asked.expected]:
        owners = grouped(expecting, lambda generation: generation.asked.expected or "")
        yield from _misses(case, {g.asked.key: g.asked.expected for g in reversed(expecting)}, owners)
        yield from leaks(case, owners)


def _misses(case: Case, wanted: dict[str, str | None], owners: dict[str, list[Generation]]) -> Iterator[Reason]:
    def lacks(generation: Generation) -> bool:
        expected = generation.asked.expected or wanted.get(generation.asked.key)  # a reference may lack the header
        return not generation.answer.holds(expected or "")

    def stands_alone(generation: Generation) -> bool:
        return set(case.pairs.group_of[generation.id].good_references) <= {generation}

    def expects(generation: Generation) -> bool:
        return bool(generation.asked.expected) and generation.labels.workload != KNOWN_ANSWERS

    blamed, excused = (list(filter(expects, found)) for found in split_by_blame(case, lacks))
    # Where there is a reference, the check `responses` judges an empty reply.
    for generation in filter(expects, case.candidates):
        references = set(case.pairs.group_of[generation.id].references)
        if generation.answer.outcome == "empty" and references <= {generation}:
            blamed.append(generation)
    # A suite's author knows what their model can answer. A built-in probe can't know that.
    if unsure := [generation for generation in blamed if generation.asked.from_probe and stands_alone(generation)]:
        cause = (
            f"{sentence(named(unsure))} missed the probe's expected text, and no reference shows whether the model"
            " misses it without the cache too."
        )
        yield MISSED_ALONE.found(cause, "Run the probe with --controls.", unsure)
        blamed = sorted(set(blamed) - set(unsure), key=lambda generation: generation.id)
    for generation in blamed[:SHOWN]:
        cause = f"Exchange {generation.id} lacks its expected text {shortened(generation.asked.expected or '', 60)!r}."
        if mixed := next((others for text, others in owners.items() if generation.answer.holds(text)), []):
            cause += f" It has that of {named(mixed)} instead."
        advice = "Send it again cold, to see whether the model misses it too." if stands_alone(generation) else ""
        yield MISSED.found(cause, advice, [generation, *mixed])
    if rest := blamed[SHOWN:]:
        cause = f"{counted(len(rest), 'more reply', 'more replies')} lack the expected text: {named(rest)}."
        yield MISSED.found(cause, generations=rest)
    if excused:
        cause = f"{sentence(named(excused))} missed the expected text, and so did {sharer(case)}."
        yield MISSED_ANYWAY.found(cause, generations=excused)
