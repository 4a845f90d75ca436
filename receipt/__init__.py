"""Signed, auditable receipts for changes to an LLM inference engine's cache."""

from __future__ import annotations

from receipt.reporting import report_generation
from receipt.schemas.errors import ReceiptError

TYPE_CHECKING = False  # so that `receipt mark` doesn't pay for the auditor's imports
if TYPE_CHECKING:
    from collections.abc import Iterable
    from os import PathLike

    from receipt.auditors import Audit

__all__ = ["ReceiptError", "__version__", "audit", "report_generation"]
__version__ = "0.1.0"


def audit(
    path: str | PathLike[str],
    *,
    signers: Iterable[str | PathLike[str]] = (),
    policy: str | PathLike[str] | None = None,
    references: str | PathLike[str] | None = None,
    baseline: str | PathLike[str] | None = None,
    commit: str | None = None,
) -> Audit:
    """Audit a bundle, as `receipt audit` does.

    A bad bundle is a verdict, not an exception. ReceiptError is for the caller's own mistakes, such as a missing file.
    """
    from pathlib import Path

    from receipt.auditors import audit_bundle, read_policy
    from receipt.share.keys import load_signers

    keys = load_signers([signers] if isinstance(signers, str | Path) else signers)
    own_policy = None if policy is None else read_policy(Path(policy))
    outside, held_against = (None if other is None else Path(other) for other in (references, baseline))
    return audit_bundle(Path(path), keys, own_policy, outside, held_against, commit)
