"""What an audit reports."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from receipt.schemas import limits
from receipt.schemas.errors import ReceiptError

Level = Literal["rejected", "fail", "inconclusive", "warning"]
Verdict = Literal["pass", "fail", "rejected", "inconclusive"]

WORST_FIRST: tuple[Level, ...] = ("rejected", "fail", "inconclusive", "warning")
EXIT_CODES: dict[Verdict, int] = {"pass": 0, "fail": 1, "rejected": 3, "inconclusive": 4}


@dataclass(frozen=True)
class Finding:
    check: str
    level: Level
    message: str
    exchanges: tuple[int, ...] = ()


class Rejected(ReceiptError):
    """The evidence can't be trusted, so nothing more is read from it."""

    exit_code = EXIT_CODES["rejected"]

    def __init__(self, check: str, cause: str, advice: str = "Ask its author for the bundle as it was sealed.") -> None:
        super().__init__(cause, advice)
        self.finding = Finding(check, "rejected", f"{cause} {advice}")


def past_limit(what: str, limit: str, check: str = "integrity") -> Rejected:
    advice = "An honest run this large must be split into several."
    return Rejected(check, f"{what} is past the limit {limit} of {getattr(limits, limit):,}.", advice)


def verdict_of(findings: Iterable[Finding]) -> Verdict:
    levels = {finding.level for finding in findings}
    return next((level for level in WORST_FIRST if level in levels and level != "warning"), "pass")


def counted(number: int, noun: str, plural: str = "") -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def listed(items: Iterable[object], most: int = 5) -> str:
    texts = [shortened(str(item), 160) for item in items]
    return ", ".join(texts[:most]) + (f" and {len(texts) - most:,} more" if len(texts) > most else "")


def shortened(text: str, most: int) -> str:
    return text if len(text) <= most else text[: most - 1] + "…"
