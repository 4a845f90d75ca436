"""Reads JSON texts that are too long to parse at once.

A reply of 128,000 tokens with the top 20 logprobs of each is over 200 MB of text, and ten times that as Python objects.
So a long text is cut into pieces, and the usual parser reads one piece at a time. The patterns here only find places
to cut. The parser refuses a piece that was cut in a wrong place, because such a piece is not JSON.

msgspec and ijson can also read in pieces, but both refuse the NaN that a faulty engine writes.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any

import msgspec

from receipt.auditors.bundle.text import count_values, engine_json, too_many_values
from receipt.schemas import limits

PIECE_BYTES = 1 << 18
# The long lists of a reply, which a dialect reads item by item. Each is named by its last key, or its last two.
READ_BY_ITEM = {
    *(("logprobs",), ("logprobs", "content"), ("logprobs", "top_logprobs"), ("prompt_logprobs",)),
    *(("completion_probabilities",), ("input_top_logprobs",), ("output_top_logprobs",), ("data",), ("embeddings",)),
}
DEEPEST_ITEM = 6  # A member that is nested more deeply than this is taken apart, as a long one is.
SLOW_STEP_VALUES = 20  # Taking a member apart counts as this many values, so that the limit bounds the time as well.

STRING = rb'"[^"\\]*+(?:\\.[^"\\]*+)*+"'
BRACKETED = b"(?!)"
for _ in range(DEEPEST_ITEM):
    BRACKETED = rb'[\[{](?:[^"\[\]{}]++|%b|%b)*+[\]}]' % (STRING, BRACKETED)
MEMBER = rb'[ \t\r\n]*+(?:[^"\[\]{},]++|%b|%b)++(?=[,\]}])' % (STRING, BRACKETED)
MEMBERS = re.compile(rb"%b(?:,%b)*+" % (MEMBER, MEMBER), re.DOTALL)
KEY = re.compile(rb"[ \t\r\n]*+(%b)[ \t\r\n]*+:" % STRING, re.DOTALL)
OPENING = re.compile(rb'(?:\A\xef\xbb\xbf)?[ \t\r\n]*+(?:([\[{])|%b|[^"\[\]{},]++)' % STRING, re.DOTALL)
PUNCTUATION = re.compile(rb"[ \t\r\n]*+([,\]}]|\Z)")
BODY = re.compile(rb'"body"[ \t\r\n]*+:[ \t\r\n]*+(%b)' % STRING, re.DOTALL)
SAFE_CUT = re.compile(rb"[ ,]")  # neither can be part of an escape or of a longer character


@dataclass(repr=False)
class LongList:
    """A list that stays as text, and is parsed a piece at a time whenever it is walked."""

    data: bytes
    pieces: list[slice | list[Any]]  # where some of its items are in `data`, or items that are already parsed

    def __iter__(self) -> Iterator[Any]:
        for piece in self.pieces:
            yield from engine_json(b"[%b]" % self.data[piece]) if isinstance(piece, slice) else piece

    def whole(self) -> list[Any]:
        """All its items at once, which the limit on values applies to."""
        if sum(count_values(self.data[p]) for p in self.pieces if isinstance(p, slice)) > limits.RECORD_VALUES:
            raise too_many_values()
        return list(self)


def reply_json(data: bytes) -> Any:
    """Parse a reply or one of its events. In a long one, each list in READ_BY_ITEM is a LongList. Raises ValueError."""
    if len(data) <= limits.RECORD_VALUES:  # a value takes at least one byte
        return engine_json(data)
    return parse_in_pieces(data)


def parse_in_pieces(data: bytes) -> Any:
    """What `reply_json` does with a long text."""
    cutter = _Cutter(data)
    value = cutter.value(())
    if cutter.punctuation():
        raise ValueError("there is more text after its end")
    return value


class _Cutter:
    """Walks the few lists and objects that are longer than a piece."""

    def __init__(self, data: bytes) -> None:
        self._data, self._at, self._held_values = data, 0, 0

    def value(self, keys: tuple[str | None, ...]) -> Any:
        """The next value. `keys` lead to it, with None for each list on the way."""
        self._hold(SLOW_STEP_VALUES)
        if len(keys) > limits.NESTING:
            raise ValueError("it is nested too deeply")
        opening = self._expect(OPENING)
        if not opening[1]:
            return engine_json(opening[0])
        closing = b"]" if opening[1] == b"[" else b"}"
        if (next_mark := PUNCTUATION.match(self._data, self._at)) and next_mark[1] == closing:
            self._at = next_mark.end()
            return engine_json(opening[1] + closing)
        return self._list(keys) if closing == b"]" else self._object(keys)

    def punctuation(self) -> bytes:
        """The comma or the bracket that comes next. It is empty at the end of the text."""
        return self._expect(PUNCTUATION)[1]

    def _list(self, keys: tuple[str | None, ...]) -> list[Any] | LongList:
        pieces: list[slice | list[Any]] = [piece or [self.value((*keys, None))] for piece in self._pieces(b"]")]
        items = LongList(self._data, pieces)
        if keys[-1:] in READ_BY_ITEM or keys[-2:] in READ_BY_ITEM:
            return items
        self._hold(sum(count_values(self._data[piece]) for piece in pieces if isinstance(piece, slice)))
        return list(items)

    def _object(self, keys: tuple[str | None, ...]) -> dict[str, Any]:
        fields: dict[str, Any] = {}
        for piece in self._pieces(b"}"):
            if piece:
                self._hold(count_values(self._data[piece]))
                fields |= engine_json(b"{%b}" % self._data[piece])
            else:
                key = engine_json(self._expect(KEY)[1])
                fields[key] = self.value((*keys, key))
        return fields

    def _pieces(self, closing: bytes) -> Iterator[slice | None]:
        """Each row of whole members that fits into a piece. None stands for a member that the caller must read."""
        mark = b","
        while mark == b",":
            if members := MEMBERS.match(self._data, self._at, self._at + PIECE_BYTES):
                self._at = members.end()
            yield slice(*members.span()) if members else None
            mark = self.punctuation()
        if mark != closing:
            raise ValueError(f"a list or an object is still open at byte {self._at:,}")

    def _expect(self, pattern: re.Pattern[bytes]) -> re.Match[bytes]:
        if not (found := pattern.match(self._data, self._at)):
            raise ValueError(f"it is cut short or malformed at byte {self._at:,}")
        self._at = found.end()
        return found

    def _hold(self, values: int) -> None:
        self._held_values += values
        if self._held_values > limits.RECORD_VALUES:
            raise too_many_values()


def set_bodies_apart(line: bytes) -> tuple[bytes, list[list[bytes]]]:
    """An exchange's line with its two bodies left empty, and the pieces of each body in order. Raises ValueError.

    One emoji makes Python store a whole text at four bytes a character, so a long body must never become a `str`.
    """
    rest, bodies, at = [], [], 0
    for found in islice(BODY.finditer(line), 2):
        start, end = found.span(1)
        rest += [line[at:start], b'""']
        bodies.append(list(_unescaped(line, start + 1, end - 1)))
        at = end
    return b"".join([*rest, line[at:]]), bodies


def _unescaped(line: bytes, start: int, end: int) -> Iterator[bytes]:
    while start < end:
        cut = SAFE_CUT.search(line, start + PIECE_BYTES, end)
        stop = cut.end() if cut else end
        yield msgspec.json.decode(b'"%b"' % line[start:stop]).encode()
        start = stop
