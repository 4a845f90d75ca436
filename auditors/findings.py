"""What an audit reports."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal, NamedTuple, Protocol

from receipt.schemas import limits
from receipt.schemas.errors import ReceiptError

Level = Literal["rejected", "fail", "inconclusive", "warning"]
Verdict = Literal["pass", "fail", "rejected", "inconclusive"]

WORST_FIRST: tuple[Level, ...] = ("rejected", "fail", "inconclusive", "warning")
EXIT_CODES: dict[Verdict, int] = {"pass": 0, "fail": 1, "rejected": 3, "inconclusive": 4}


@dataclass(frozen=True)
class Finding:
    """One thing that a check found, with the numbers of the exchanges that show it."""

    check: str
    rule: str  # a stable id, which the manual lists
    level: Level
    cause: str
    advice: str = ""
    exchanges: tuple[int, ...] = ()

    @property
    def message(self) -> str:
        """The cause and the advice as one text."""
        return f"{self.cause} {self.advice}".strip()


class Reason(NamedTuple):
    """A finding, before it is given the name of its check."""

    rule: str
    level: Level
    cause: str
    advice: str
    exchanges: tuple[int, ...]

    def under(self, check: str) -> Finding:
        """The finding, as that check reports it."""
        return Finding(check, *self)


class Numbered(Protocol):
    """A generation, as far as a finding needs it."""

    @property
    def id(self) -> int:
        """The number of its exchange."""

    @property
    def foreign(self) -> bool:
        """Whether that number is one of another bundle's."""


def ids(generations: Iterable[Numbered]) -> tuple[int, ...]:
    """The exchange numbers of those that are in the audited bundle, in order."""
    return tuple(sorted({generation.id for generation in generations if not generation.foreign}))


class Rule(NamedTuple):
    """One thing that a check can find. The manual's list of rules is written from these."""

    id: str  # scripts rely on it, so it never changes
    level: Level
    meaning: str

    def found(self, cause: str, advice: str = "", generations: Iterable[Numbered] = ()) -> Reason:
        """This rule applies to a run: why, what to do about it, and the generations that show it."""
        return Reason(self.id, self.level, cause, advice, ids(generations))


BAD_INTEGRITY = Rule("bad-integrity", "rejected", "A file is missing, added, changed, unreadable or past a limit.")
BAD_SIGNATURE = Rule("bad-signature", "rejected", "The signature is invalid, or is not from a `--signer`.")
BAD_SCHEMA = Rule("bad-schema", "rejected", "The records don't fit their schemas, or contradict each other.")
REJECTIONS = {"integrity": BAD_INTEGRITY, "signature": BAD_SIGNATURE, "schema": BAD_SCHEMA}


class Rejected(ReceiptError):
    """The evidence can't be trusted, so nothing more is read from it."""

    exit_code = EXIT_CODES["rejected"]

    def __init__(self, check: str, cause: str, advice: str = "Ask its author for the bundle as it was sealed.") -> None:
        super().__init__(cause, advice)
        self.finding = REJECTIONS[check].found(cause, advice).under(check)


def past_limit(what: str, limit: str, check: str = "integrity") -> Rejected:
    """The rejection for evidence that is larger than one of the limits in schemas/limits.py."""
    advice = "If the run really is this large, split it into several recordings."
    return Rejected(check, f"{what} is past the limit {limit} of {getattr(limits, limit):,}.", advice)
