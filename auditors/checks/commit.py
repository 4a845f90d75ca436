"""The run was made from a clean checkout of the commit that the reviewer names. Without `--commit` nothing is asked."""

import re
from collections.abc import Iterator

from receipt.auditors.findings import Finding, Rule
from receipt.auditors.run.run import Run
from receipt.schemas.errors import ReceiptError
from receipt.schemas.wording import shortened

OTHER_COMMIT = Rule("other-commit", "fail", "The run was made from another commit than `--commit` names.")
COMMIT_UNPROVEN = Rule("commit-unproven", "inconclusive", "With `--commit`: the run had no checkout, or a dirty one.")


def commit_hash(text: str) -> str:
    """A hash as git prints it. The auditor can't ask git what a branch or a tag stands for."""
    commit = text.strip().lower()
    if not re.fullmatch(r"[0-9a-f]{7,64}", commit):
        raise ReceiptError(
            f"{text!r} is not a commit's hash.", "Give at least 7 of the digits that `git rev-parse HEAD` prints."
        )
    return commit


def check_commit(run: Run, wanted: str) -> Iterator[Finding]:
    """Hold the checkout in which `receipt record` ran against a result of `commit_hash`."""
    pins = {pin.name: pin.value for pin in run.manifest.pins if pin.kind == "source" and not pin.node}
    recorded, state = pins.get("git commit"), pins.get("git state")
    advice = f"Record again in a clean checkout of {wanted[:12]}."
    if not recorded:
        reason = COMMIT_UNPROVEN.found("The run was not recorded in a git checkout.", advice)
    elif not recorded.startswith(wanted):
        cause = f"The run was made from the commit {shortened(recorded, 64)}, not from {wanted}."
        reason = OTHER_COMMIT.found(cause, advice)
    elif state != "clean":
        how = "had uncommitted changes" if state == "dirty" else "is not known to have been clean"
        reason = COMMIT_UNPROVEN.found(f"The checkout of {recorded[:12]} {how}.", "Commit them, and record again.")
    else:
        return
    yield reason.under("commit")
