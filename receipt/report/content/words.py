"""How a report writes numbers and lists."""

from collections.abc import Iterable

from receipt.schemas.wording import counted, shortened

UNKNOWN = "unknown"
TIME_UNITS = (("hour", 3600), ("minute", 60), ("second", 1))
UNITS = {"GiB": 1 << 30, "MiB": 1 << 20, "KiB": 1 << 10}


def percent(share: float | None) -> str:
    return UNKNOWN if share is None else f"{share:.0%}"


def seconds(value: float | None) -> str:
    if value is None:
        return UNKNOWN
    return f"{value:.3f}" if value >= 0.1 else f"{value:.4f}"


def time_unit(span_s: float) -> tuple[str, int]:
    """The largest unit of which a span holds at least three, and its length in seconds."""
    return next((unit for unit in TIME_UNITS if span_s >= 3 * unit[1]), TIME_UNITS[-1])


def duration(span_s: float) -> str:
    unit, unit_s = time_unit(span_s)
    return counted(round(span_s / unit_s), unit)


def size(amount: float | None) -> str:
    if amount is None:
        return UNKNOWN
    for unit, scale in UNITS.items():
        if amount >= scale:
            return f"{amount / scale:,.1f} {unit}"
    return f"{amount:,.0f} B"


def joined(items: Iterable[str], most: int = 5) -> str:
    """The first few items as "a, b and c", with a count of the rest."""
    texts = list(items)
    if len(texts) > most:
        texts[most:] = [f"{len(texts) - most:,} more"]
    if len(texts) < 2:
        return "".join(texts)
    return f"{', '.join(texts[:-1])} and {texts[-1]}"


def quoted(name: str) -> str:
    """A name that the suite chose. The quotes keep a mode called `on` from reading as a word of the sentence."""
    return name if name.startswith("(") else f"'{shortened(name, 80)}'"


def verb(number: int, singular: str, plural: str) -> str:
    return singular if number == 1 else plural
