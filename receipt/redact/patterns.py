"""Searching large texts quickly, and seeing through the codes that colour them."""

from __future__ import annotations

import re
from bisect import bisect_left, bisect_right
from functools import lru_cache
from itertools import accumulate
from typing import Any

# A terminal's colour code, as it is printed or as JSON and reprs spell it.
COLOUR = re.compile(rb"\x1b(?:\[[\d;:]*[mK]|\(B)")
SPELLED_COLOUR = re.compile(rb"(?:\x1b|\\+(?:u001[bB]|x1[bB]|033))(?:\[[\d;:]*[mK]|\(B)")


@lru_cache(maxsize=None)  # noqa: UP033 (Python 3.8)
def fast_pattern(pattern: bytes) -> Any:
    """Compiles a pattern with an engine that never backtracks, and scans a large log many times faster than `re`."""
    import real

    return real.compile(pattern)


class Stripped:
    """Data without its decoration, such as colours. What is found in `text` can be replaced in the original."""

    def __init__(self, data: bytes, decoration: re.Pattern[bytes] | None = None) -> None:
        self._data = data
        self._decoration = decoration or _colours_in(data)
        self.text = self._decoration.sub(b"", data) if self._decoration else data
        self._places: list[int] | None = None  # of each decoration in `text`
        self._removed = [0]  # the bytes that the decorations before each place took

    def original(self, start: int, end: int) -> tuple[int, int]:
        """Where a stretch of `text` lies in the data."""
        if self._places is None:
            spans = [match.span() for match in self._decoration.finditer(self._data)] if self._decoration else []
            self._removed += accumulate(stop - begin for begin, stop in spans)
            self._places = [begin - before for (begin, _), before in zip(spans, self._removed)]  # noqa: B905 (3.8)
        start += self._removed[bisect_right(self._places, start)]
        return start, end + self._removed[bisect_left(self._places, end)]


def _colours_in(data: bytes) -> re.Pattern[bytes] | None:
    if b"\\" in data and re.search(rb"\\(?:u001[bB]|x1[bB]|033)\[", data):
        return SPELLED_COLOUR
    return COLOUR if b"\x1b" in data else None
