"""What a check yields: a level, a message that names the cause and what to do, and the exchanges concerned."""

from collections.abc import Iterable
from typing import NamedTuple

from receipt.auditors.findings import Level, Reason
from receipt.auditors.run.generation import Generation, ids


class Rule(NamedTuple):
    """One thing that a check can find. The manual's list of rules is written from these."""

    id: str  # scripts rely on it, so it never changes
    level: Level
    meaning: str

    def found(self, cause: str, advice: str = "", generations: Iterable[Generation] = ()) -> Reason:
        """This rule applies to a run: why, what to do about it, and the generations that show it."""
        return Reason(self.level, cause, ids(generations), self.id, advice)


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
