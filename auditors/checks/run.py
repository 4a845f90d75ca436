"""The run finished, and the suite and its steps exited as they should."""

from collections.abc import Iterator

from receipt.auditors.case import Case
from receipt.auditors.checks.outages import outages
from receipt.auditors.findings import Reason, Rule

UNFINISHED = Rule("run-unfinished", "inconclusive", "The run, or the one given with `--references`, did not finish.")
SUITE_FAILED = Rule("suite-failed", "fail", "The suite exited with a status other than 0.")
STEP_FAILED = Rule("step-failed", "fail", "A step never finished, or exited with a status other than the expected one.")


def check(case: Case) -> Iterator[Reason]:
    """Fail a suite or a step that exited wrongly. A run that didn't finish is inconclusive, whatever its status."""
    suite = case.run.manifest.run
    if not case.run.complete:
        cause = f"The run was {suite.state}, so any part of it may be missing."
        yield UNFINISHED.found(cause, "Run it again to its end.")
        return
    # A server that died or got stuck is the cause of the suite's failure, and has its own finding.
    if suite.exit_status and not any(reason.level == "fail" for reason in outages(case)):
        yield SUITE_FAILED.found(f"The suite exited {suite.exit_status}.", "Its output is in logs/suite.*.log.")
    for step in case.run.steps:
        if not step.as_expected:
            status = step.event["exit_status"]
            ending = "never finished" if status is None else f"exited {status}, not {step.event['expect_exit']}"
            yield STEP_FAILED.found(f"The step {step.name} {ending}.")
    if case.outside and (not case.outside.complete or case.outside.manifest.run.exit_status):
        yield UNFINISHED.found("The run given with --references was interrupted or failed.", "Record it again.")
