"""Finds lines in a bundle's logs, with the times between which each was written."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

from receipt.auditors.bundle.manifest import Record
from receipt.auditors.bundle.reader import Bundle
from receipt.schemas import limits
from receipt.schemas.patterns import Pattern

# An exponent needs a sign or a decimal point before it, because `1234e5` is more likely the start of a hash.
NUMBER = re.compile(r"[-+]?(?:\d{1,3}(?:,\d{3})+|\d+)?(?:\.\d+(?:[eE][-+]?\d+)?|[eE][-+]\d+)?")


class Piece(NamedTuple):
    """Part of a log that was written between two times."""

    text: bytes  # whole lines
    first_line: int
    after_s: float
    until_s: float


class Line(NamedTuple):
    """One match of a pattern in a log, and the times between which it was written."""

    groups: dict[str, Any]
    text: str
    number: int
    after_s: float
    until_s: float


def _typed(text: str | None) -> int | float | str | None:
    if text and len(text) < 25 and NUMBER.fullmatch(text):
        digits = text.replace(",", "")
        try:
            number = int(digits) if digits.lstrip("+-").isdecimal() else float(digits)
        except ValueError:
            return text
        return number if abs(number) < 2**63 else text
    return text


class Logs:
    """The logs of a bundle. `owners` gives the server of each log that belongs to one."""

    def __init__(self, bundle: Bundle, growth: list[Record]) -> None:
        self._bundle = bundle
        self._growth = defaultdict(list)
        for event in growth:
            self._growth[event["file"]].append((int(event["end"]), event["after_s"], event["t_s"]))
        self.names = sorted(name for name in bundle.files if name.startswith("logs/"))
        self.owners = {name: server.id for server in bundle.manifest.servers for name in server.logs}

    def named(self, glob: str) -> list[str]:
        """The logs that match a glob. Attachments match only if it starts with `files/`."""
        names = sorted(self._bundle.files) if glob.startswith("files/") else self.names
        return [name for name in names if fnmatchcase(name, glob) or fnmatchcase(name.partition("/")[2], glob)]

    def pieces(self, name: str) -> Iterator[Piece]:
        """A whole log, cut into whole lines wherever the recorder saw it grow."""
        growth = self._growth[name]
        last_s = growth[-1][2] if growth else 0.0
        spans = iter([*growth, (self._bundle.storage.sizes[name] + 1, last_s, self._bundle.manifest.run.duration_s)])
        end, after_s, until_s = next(spans)
        held, position, line = b"", 0, 1
        for block in self._bundle.blocks(name):
            start = 0
            while start < len(block):
                while position >= end:
                    end, after_s, until_s = next(spans)
                size = min(end - position, len(block) - start, limits.LOG_LINE_BYTES)
                held += block[start : start + size]
                start, position = start + size, position + size
                cut = held.rfind(b"\n") + 1 or (len(held) if len(held) >= limits.LOG_LINE_BYTES else 0)
                if cut:
                    yield Piece(held[:cut], line, after_s, until_s)
                    line, held = line + held.count(b"\n", 0, cut), held[cut:]
        if held:
            yield Piece(held, line, after_s, until_s)

    def search(
        self, name: str, pattern: Pattern, check_time: Callable[[], None] = lambda: None, since_s: float = 0.0
    ) -> Iterator[Line]:
        """Each match of a compiled pattern that was written after a time. Groups that are numbers become numbers."""
        for piece in self.pieces(name):
            check_time()
            if piece.until_s < since_s:
                continue
            text = piece.text.replace(b"\r\n", b"\n").decode(errors="replace")
            number, position = piece.first_line, 0
            for match in pattern.finditer(text):
                if match.end() > match.start():
                    number, position = number + text.count("\n", position, match.start()), match.start()
                    values = dict(zip(pattern.names, map(_typed, match.groups()), strict=True))
                    yield Line(values, text[match.start() : match.end()], number, piece.after_s, piece.until_s)
                check_time()
