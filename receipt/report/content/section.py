"""A part of a report as plain text and tables. Each renderer escapes all of it in its own way."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple


class Quote(NamedTuple):
    """Lines that a program printed, to be shown as they are under a caption."""

    caption: str
    lines: list[str]


class Entry(NamedTuple):
    """One label of the first screen, with its sentences."""

    label: str
    sentences: list[str]


@dataclass
class Section:
    """A title over a table, a list of sentences and some quoted output. An empty section is false."""

    title: str
    lines: list[str] = field(default_factory=list)
    columns: Sequence[str] = ()
    rows: list[Sequence[object]] = field(default_factory=list)
    folded: bool = False  # reference matter, which a reader opens on request
    quotes: list[Quote] = field(default_factory=list)

    def __bool__(self) -> bool:
        return bool(self.lines or self.rows or self.quotes)
