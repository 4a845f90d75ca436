"""Where notes and logs are written: the journal itself, or on another machine a pipe that leads back to it."""

from __future__ import annotations

import os
import re
import threading
from abc import ABC, abstractmethod

from receipt.journal.notes import LogGrowth, Note, Unavailable


class Sink(ABC):
    def __init__(self) -> None:
        self._names: set[str] = set()
        self._naming = threading.Lock()

    @abstractmethod
    def now(self) -> float:
        """Seconds since the run began."""

    @abstractmethod
    def _write_note(self, note: Note) -> None: ...

    @abstractmethod
    def append(self, name: str, data: bytes) -> None: ...

    def note(self, note: Note, t_s: float | None = None) -> None:
        """Write a note, stamped with the present time unless another is given."""
        note.t_s = self.now() if t_s is None else t_s
        self._write_note(note)

    def unavailable(self, what: str, why: str, server: int | None = None, affects: str | None = None) -> None:
        self.note(Unavailable(what, why, server, affects))

    def new_file(self, folder: str, label: str) -> str:
        """Create an empty file with an unused name, made of characters that every file system and zip tool accepts."""
        stem, suffix = os.path.splitext(re.sub(r"[^A-Za-z0-9_.-]+", "-", label).strip(".-")[-100:] or "file")
        with self._naming:
            name, copy = f"{folder}/{stem}{suffix}", 1
            while name.lower() in self._names:
                copy += 1
                name = f"{folder}/{stem}.{copy}{suffix}"
            self._names.add(name.lower())
        self.append(name, b"")
        return name


class Discard(Sink):
    """Keeps nothing."""

    def now(self) -> float:
        return 0.0

    def _write_note(self, note: Note) -> None: ...

    def append(self, name: str, data: bytes) -> None: ...


class Stream:
    """A log that grows, with the times between which each part of it was written."""

    def __init__(self, sink: Sink, label: str) -> None:
        self._sink = sink
        self.name = sink.new_file("logs", label)
        self._size = 0

    def write(self, data: bytes, after_s: float) -> None:
        self._sink.append(self.name, data)
        self._size += len(data)
        self._sink.note(LogGrowth(self.name, self._size, after_s))
