"""A part of a report as plain text and tables. Each renderer escapes all of it in its own way."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

# Advice may quote a reply, so only what looks like a command, an option or a key is code. Cutting may leave one open.
CODE = re.compile(r"`((?:receipt |git |--|[a-z]+_|re(?=`))[^`]*)(?:`|$)")


class Advice(str):
    """The auditor's own words, in which backticks mark a command. In any other text, a backtick is just a character."""

    def parts(self) -> list[tuple[str, bool]]:
        """Each stretch of the text, and whether it is a command."""
        return [(part, index % 2 == 1) for index, part in enumerate(CODE.split(self))]


class Quote(NamedTuple):
    """Lines that a program printed, to be shown as they are under a caption."""

    caption: str
    lines: list[str]


class Entry(NamedTuple):
    """A label with its sentences, the most important first."""

    label: str
    sentences: list[str]


@dataclass
class Section:
    """A title over a table, a list of sentences and some quoted output. An empty section is false."""

    title: str
    lines: list[str] = field(default_factory=list)
    columns: Sequence[str] = ()
    rows: list[Sequence[object]] = field(default_factory=list)
    quotes: list[Quote] = field(default_factory=list)
    graded: int | None = None  # the column that holds a level or a result, which gets a colour

    @classmethod
    def of_columns(cls, title: str, columns: Mapping[str, Sequence[object]], graded: int | None = None) -> "Section":
        return cls(title, [], list(columns), list(zip(*columns.values(), strict=True)), graded=graded)

    def __bool__(self) -> bool:
        return bool(self.lines or self.rows or self.quotes)
