"""Applies replacements to a text without changing what the audit will read from it."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from receipt.schemas.patterns import Pattern

# Where a pattern must go on matching a secret, as in a claim that no key is logged, one of these fills its place.
MASKS = b"xX0"


class Edit(NamedTuple):
    start: int
    end: int
    placeholder: bytes  # empty until one is chosen
    kind: str = "secret"  # what the manifest counts it as
    certain: bool = True  # known to be private, and not only judged so by its look


class Reader(NamedTuple):
    """A pattern through which the audit reads a text. The two differ only if the pattern itself held a secret."""

    written: Pattern
    sealed: Pattern


def distinct(edits: Iterable[Edit]) -> list[Edit]:
    """The edits in order. Overlapping ones become one, and of two in the same place the first counts."""
    merged: list[Edit] = []
    for edit in sorted(edits, key=lambda edit: (edit.start, -edit.end)):
        if merged and edit.start < merged[-1].end:
            merged[-1] = merged[-1]._replace(end=max(merged[-1].end, edit.end))
        else:
            merged.append(edit)
    return merged


def applied(data: bytes, edits: Iterable[Edit], start: int = 0, end: int | None = None) -> bytes:
    """The data from `start` to `end`, edited."""
    parts = []
    for edit in distinct(edits):
        parts += [data[start : edit.start], edit.placeholder]
        start = edit.end
    return b"".join([*parts, data[start:end]])


def harmless(data: bytes, edits: list[Edit], readers: Sequence[Reader]) -> Iterator[Edit]:
    """The edits that leave every reader its matches. What a match captures loses only what is certainly private."""
    line_edits: list[Edit] = []
    start = end = 0
    for edit in sorted(edits, key=lambda edit: edit.start):
        if edit.start >= end:
            yield from _Line(data, start, end, readers).harmless(line_edits)
            line_edits, start = [], data.rfind(b"\n", 0, edit.start) + 1
        line_edits.append(edit)
        if edit.end > end:
            end = data.find(b"\n", edit.end) + 1 or len(data)
    yield from _Line(data, start, end, readers).harmless(line_edits)


class _Line:
    """Tries edits on one line, and keeps those that the readers don't notice."""

    def __init__(self, data: bytes, start: int, end: int, readers: Sequence[Reader]) -> None:
        self._data, self._start, self._end, self._readers = data, start, end, readers
        self._kept: list[Edit] = []

    def harmless(self, edits: list[Edit]) -> list[Edit]:
        matches = self._counts([], sealed=False)
        certain = distinct(edit for edit in edits if edit.certain)
        if self._counts(certain) == matches:
            self._kept = certain
        else:
            for edit in certain:
                self._keep_a_form_of(edit, matches)
        self._keep_unnoticed([edit for edit in edits if not edit.certain], self._reading([]))
        return self._kept

    def _keep_a_form_of(self, edit: Edit, matches: list[int]) -> None:
        """A secret goes in any case. A home folder stays if a pattern asks for it, since the policy is public."""
        forms = [edit]
        if edit.kind == "secret":
            secret = self._data[edit.start : edit.end]
            prefix = secret[: secret[:8].replace(b"-", b"_").rfind(b"_") + 1] if len(secret) > 20 else b""
            forms += [edit._replace(placeholder=prefix.ljust(len(secret), bytes([mask]))) for mask in MASKS]
        for form in forms:
            if self._counts([form]) == matches:
                self._kept.append(form)
                return
        if edit.kind == "secret":
            self._kept.append(edit)

    def _keep_unnoticed(self, edits: list[Edit], reading: list[list[tuple[str | None, ...]]]) -> None:
        if not edits or self._reading(edits) == reading:
            self._kept += edits
        elif half := len(edits) // 2:
            self._keep_unnoticed(edits[:half], reading)
            self._keep_unnoticed(edits[half:], reading)

    def _counts(self, edits: list[Edit], sealed: bool = True) -> list[int]:
        return [len(matches) for matches in self._reading(edits, sealed)]

    def _reading(self, edits: list[Edit], sealed: bool = True) -> list[list[tuple[str | None, ...]]]:
        """What each reader captures with these edits, beside those already kept."""
        line = applied(self._data, [*self._kept, *edits], self._start, self._end)
        text = line.replace(b"\r\n", b"\n").decode(errors="replace")
        reading = []
        for reader in self._readers:
            pattern = reader.sealed if sealed else reader.written
            reading.append([match.groups() for match in pattern.finditer(text) if match[0]])
        return reading
