"""Looks for any number of exact texts at once, in a time that doesn't grow with their number."""

import re
from collections.abc import Iterable, Iterator

# Up to this many, one search for each text is quicker than a walk through the data in Python.
FEW = 50
HEAD_BYTES = 8


class TextSearch:
    """A set of texts to look for."""

    def __init__(self, texts: Iterable[bytes]) -> None:
        self._texts = set(texts) - {b""}
        if len(self._texts) <= FEW:
            return
        shortest = min(map(len, self._texts))
        self._head = min(shortest, HEAD_BYTES)
        self._lengths: dict[bytes, set[int]] = {}  # of the texts that begin with each head
        for text in self._texts:
            self._lengths.setdefault(text[: self._head], set()).add(len(text))
        # Only a long enough stretch of the texts' own characters can hold one, and `re` finds those quickly.
        alphabet = re.escape(bytes(set(b"".join(self._texts))))
        self._stretch = re.compile(b"[%b]{%d,}" % (alphabet, shortest))

    def held_by(self, data: bytes) -> set[bytes]:
        """The texts that are in the data."""
        if len(self._texts) <= FEW:
            return {text for text in self._texts if text in data}
        held: set[bytes] = set()
        for stretch in set(self._stretch.findall(data)):
            held.update(text for _, text in self._within(stretch))
        return held

    def occurrences(self, data: bytes) -> Iterator[tuple[int, bytes]]:
        """Each place where a text starts, with that text, in no order. Overlapping ones are all given."""
        held = self.held_by(data)
        if len(held) > FEW:
            for stretch in self._stretch.finditer(data):
                for at, text in self._within(stretch[0]):
                    yield stretch.start() + at, text
            return
        for text in held:
            at = -1
            while (at := data.find(text, at + 1)) >= 0:
                yield at, text

    def _within(self, stretch: bytes) -> Iterator[tuple[int, bytes]]:
        for at in range(len(stretch) - self._head + 1):
            for length in self._lengths.get(stretch[at : at + self._head], ()):
                text = stretch[at : at + length]
                if len(text) == length and text in self._texts:
                    yield at, text
