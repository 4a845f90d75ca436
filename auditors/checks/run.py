"""The run finished, and the suite and its steps exited as they should."""

from collections.abc import Iterator

from receipt.auditors.case import Case
from receipt.auditors.findings import Finding


def check(case: Case) -> Iterator[Finding]:
    run = case.run.predicate["run"]
    if not case.run.complete:
        yield Finding(
            "run", "inconclusive", f"The run was {run['state']}, so it may be missing anything. Run it to its end."
        )
        return
    if run["exit_status"]:
        yield Finding("run", "fail", f"The suite exited {run['exit_status']}. Its output is in logs/suite.*.log.")
    for step in case.steps:
        if not step.as_expected:
            status = step.event["exit_status"]
            ending = "never finished" if status is None else f"exited {status}, not {step.event['expect_exit']}"
            yield Finding("run", "fail", f"The step {step.name} {ending}.")
    if case.outside:
        theirs = case.outside.predicate["run"]
        if not case.outside.complete or theirs["exit_status"]:
            yield Finding("run", "inconclusive", "The run given with --references didn't finish well. Record it again.")
