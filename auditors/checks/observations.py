"""A step's own verdicts agree with its values and with its exit status."""

from collections.abc import Iterator

from receipt.auditors.case import Case
from receipt.auditors.findings import Reason, Rule
from receipt.auditors.run.steps import Step
from receipt.schemas.wording import listed, shortened

MISREPORTED = Rule("step-misreports", "fail", "A step's own verdicts contradict its values or its exit status.")
UNREADABLE = Rule("step-results-unreadable", "inconclusive", "A step's JUnit or observations file can't be counted.")


def check(case: Case) -> Iterator[Reason]:
    """Fail a step that misreports its results."""
    for step in case.run.steps:
        for contradiction in _contradictions(step, case.run.complete):
            yield MISREPORTED.found(f"The step {step.name} {contradiction}.")
        if step.unreadable:
            cause = f"The results of the step {step.name} can't be counted: {listed(step.unreadable)}."
            yield UNREADABLE.found(cause, "Have the step write a complete file with at least one result.")


def _contradictions(step: Step, run_complete: bool) -> Iterator[str]:
    if false := [row for row in step.observations if row.claimed not in (None, row.passed)]:
        row = false[0]
        values = f"it got {shortened(str(row.actual), 60)} and expected {shortened(str(row.expected), 60)}"
        yield f"misjudges {listed(row.name for row in false)}: {values}, but says that the check {_word(row.claimed)}"
    for name, claimed, passed in step.summaries:
        if claimed != passed:
            yield f"says in {name} that it {_word(claimed)}, but by its own rows it {_word(passed)}"
    status, failed = step.event["exit_status"], step.tally(False)
    judged = status == 0 or (status and run_complete)  # Ctrl-C makes a test runner fail although no test failed
    if failed is not None and judged and not step.unreadable and bool(failed) != bool(status):
        yield f"exited {status} with {failed} of its {len(step.observations)} checks failing"


def _word(passed: bool | None) -> str:
    return "passed" if passed else "failed"
