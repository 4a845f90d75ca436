"""A step's own verdicts agree with its values and with its exit status."""

from collections.abc import Iterator

from receipt.auditors.case import Case
from receipt.auditors.findings import Finding, listed, shortened
from receipt.auditors.steps import Step


def check(case: Case) -> Iterator[Finding]:
    for step in case.steps:
        for contradiction in _contradictions(step, case.run.complete):
            yield Finding("observations", "fail", f"The step {step.name} {contradiction}.")
        if step.unreadable:
            message = (
                f"The results of the step {step.name} can't be counted: {listed(step.unreadable)}."
                " Have it write them whole."
            )
            yield Finding("observations", "inconclusive", message)


def _contradictions(step: Step, run_complete: bool) -> Iterator[str]:
    if false := [row for row in step.observations if row.claimed not in (None, row.passed)]:
        row = false[0]
        values = f"{shortened(str(row.actual), 60)} against {shortened(str(row.expected), 60)} expected"
        yield f"misjudges {listed(row.name for row in false)}: it says {_word(row.claimed)} of {values}"
    for name, claimed, passed in step.summaries:
        if claimed != passed:
            yield f"says in {name} that it {_word(claimed)}, but by its own rows it {_word(passed)}"
    status, failed = step.event["exit_status"], step.tally(False)
    judged = status == 0 or (status and run_complete)  # Ctrl-C makes a test runner fail with no test failing
    if failed is not None and judged and not step.unreadable and bool(failed) != bool(status):
        yield f"exited {status} with {failed} of its {len(step.observations)} checks failing"


def _word(passed: bool | None) -> str:
    return "passed" if passed else "failed"
