"""What a run says in public anyway, and the audit depends on. Judging it private would change the verdict."""

import re
from collections.abc import Iterable, Iterator

from receipt.redact.edits import Edit
from receipt.schemas.search import TextSearch

SHORTEST = 3


class Sought:
    """The texts that claims or expectations look for."""

    def __init__(self) -> None:
        self._texts: set[bytes] = set()
        self._answers: dict[bytes, bool] = {}

    def add(self, text: bytes) -> None:
        if len(text) >= SHORTEST:
            self._texts.add(text.lower())  # SQL's LIKE ignores case
            self._answers.clear()

    def touch(self, value: bytes) -> bool:
        """Whether one of them holds the value, or is a whole part of it, as `/home/` is of `/home/ada`."""
        if value not in self._answers:
            low = value.lower()
            self._answers[value] = any(_is_part(low, text) or _is_part(text, low) for text in self._texts)
        return self._answers[value]


def _is_part(part: bytes, whole: bytes) -> bool:
    part = part.strip(b"/. ")
    return bool(part and part in whole and re.search(rb"(?<![a-z\d])%b(?![a-z\d])" % re.escape(part), whole))


class OwnNames:
    """The names of models and pinned files. `mistral-7b.gguf` is one even on a host called `mistral`."""

    def __init__(self) -> None:
        self._names: set[bytes] = set()
        self._search: TextSearch | None = None

    def add(self, name: bytes) -> None:
        if name not in self._names:
            self._names.add(name)
            self._search = None

    def outside(self, text: bytes, edits: Iterable[Edit]) -> Iterator[Edit]:
        """The edits that don't cut into one of the names."""
        self._search = self._search or TextSearch(self._names)
        for edit in edits:
            if edit.certain or not self._covers(self._search, text, edit):
                yield edit

    @staticmethod
    def _covers(search: TextSearch, text: bytes, edit: Edit) -> bool:
        offset = max(0, edit.start - 100)
        for at, name in search.occurrences(text[offset : edit.end + 100]):
            if offset + at <= edit.start and edit.end <= offset + at + len(name):
                return True
        return False
