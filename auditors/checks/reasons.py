"""What a check yields: a level, a message that names the cause and what to do, and the exchanges concerned."""

from collections.abc import Iterable

from receipt.auditors.findings import Reason, Rule, ids
from receipt.auditors.run.generation import Generation


def fail(message: str, generations: Iterable[Generation] = ()) -> Reason:
    """The evidence shows a fault or a false claim."""
    return Reason("fail", message, ids(generations))


def inconclusive(message: str, generations: Iterable[Generation] = ()) -> Reason:
    """Nothing is false, but something isn't proven."""
    return Reason("inconclusive", message, ids(generations))


def warning(message: str, generations: Iterable[Generation] = ()) -> Reason:
    """A reviewer should know this, but it doesn't change the verdict."""
    return Reason("warning", message, ids(generations))


__all__ = ["Reason", "Rule", "fail", "inconclusive", "warning"]
