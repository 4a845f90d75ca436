"""Small helpers that keep messages grammatical and short."""

from collections.abc import Iterable


def counted(number: int, noun: str, plural: str = "") -> str:
    """A number with its noun, as in "1 reply" and "2 replies"."""
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def listed(items: Iterable[object], most: int = 5) -> str:
    """The first few items, and how many more there are."""
    texts = [shortened(str(item), 160) for item in items]
    return ", ".join(texts[:most]) + (f" and {len(texts) - most:,} more" if len(texts) > most else "")


def shortened(text: str, most: int) -> str:
    """The text, cut to `most` characters with an ellipsis if it is longer."""
    return text if len(text) <= most else text[: most - 1] + "…"


def sentence(text: str) -> str:
    """The text with a capital first letter, and no other change."""
    return text[:1].upper() + text[1:]


def clock(seconds: float) -> str:
    """A time since the run began, as in "4 min 12 s"."""
    minutes = int(seconds // 60)
    if minutes >= 60:
        return f"{minutes // 60} h {minutes % 60} min"
    return f"{minutes} min {int(seconds % 60)} s" if minutes else f"{int(seconds)} s"
