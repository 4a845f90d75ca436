"""The folder that holds a run until it is sealed. It is private and only appended to, so it survives a crash."""

import fcntl
import json
import os
import threading
import time
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from receipt.journal.notes import LogGrowth, Note
from receipt.journal.sink import Sink
from receipt.schemas.errors import ReceiptError

RUN = "run"
NOTES = "notes.jsonl"
TRAFFIC = "traffic.bin"
REPORTED = "generations.jsonl"  # the file $RECEIPT_GENERATIONS
REPORTED_OPENING = b" \t \t"  # JSON ignores it, and it is gone if the suite has overwritten the file
LOG_MERGE_S = 0.01  # writes to one log that are this close together become one event


class RecorderError(ReceiptError):
    """The recorder itself failed."""

    exit_code = 125


def journal_folder(bundle: Path) -> Path:
    bundle = bundle.absolute()
    return bundle.parent / f"{bundle.name}.journal"


def step_output(number: int) -> str:
    """The journal's file for the stdout of a `receipt step --reply`."""
    return f"step-{number}.stdout"


def take_lock(folder: Path, wait_s: float = 0) -> int:
    """Lock the journal. The recorder and its relay share the lock, so it is held as long as either of them lives."""
    lock = os.open(folder, os.O_RDONLY)
    deadline = time.monotonic() + wait_s
    while True:
        with suppress(BlockingIOError):
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return lock
        if time.monotonic() > deadline:
            os.close(lock)
            raise ReceiptError(f"The run in {folder} is still being recorded.", "Wait for it, or stop it with Ctrl-C.")
        time.sleep(0.05)


def read_notes(folder: Path, kinds: Iterable[type[Note]] = ()) -> Iterator[Note]:
    """Those of these kinds, or all of them."""
    openings = tuple(json.dumps({"type": kind.TYPE})[:-1].encode() for kind in kinds) or b""
    with suppress(FileNotFoundError), (folder / NOTES).open("rb") as file:
        for line in (line for line in file if line.startswith(openings)):
            try:
                record = json.loads(line)
            except ValueError:  # a crash or a full disk cut this line short
                continue
            try:
                note = Note.from_json(record)
            except (KeyError, TypeError):  # skipping it could lose evidence, or publish a secret that it names
                cause = f"The journal in {folder.parent} has a note that this version of receipt can't read."
                raise RecorderError(cause, "Seal the run with the version of receipt that recorded it.") from None
            yield note


class Journal(Sink):
    """Writes notes and files. If a write fails, the suite still runs on, and the run is sealed as recovered."""

    def __init__(self, folder: Path) -> None:
        folder.parent.mkdir(parents=True, exist_ok=True)
        folder.mkdir(mode=0o700)
        (folder / ".gitignore").write_text("*\n")
        self.created_ns = (folder / ".gitignore").stat().st_mtime_ns  # by the file system's own clock
        self.lock = take_lock(folder)
        self.folder = folder = folder / RUN
        # A suite may run `git clean -xfd`, which leaves a folder alone only if it looks like another repository.
        for name in ("objects", "refs"):
            (folder / ".git" / name).mkdir(parents=True)
        (folder / ".git/HEAD").write_text("ref: refs/heads/main\n")
        self.traffic = folder / TRAFFIC
        self.origin_ns = time.monotonic_ns()
        self.failure: str | None = None
        self.events = self.event_bytes = 0  # roughly what the notes so far will add to a bundle
        self.file_sizes: Counter[str] = Counter()
        self._growth_noted_s: dict[str, float] = {}
        self._notes = (folder / NOTES).open("ab", buffering=0)
        self._writing = threading.Lock()
        super().__init__()

    def now(self) -> float:
        return (time.monotonic_ns() - self.origin_ns) / 1e9

    def _write_note(self, note: Note) -> None:
        # The newline comes first, so that a line cut short doesn't spoil the next.
        line = b"\n" + json.dumps(note.to_json()).encode()
        with self._writing:
            self._write(self._notes, line)
            if isinstance(note, LogGrowth):
                if note.t_s - self._growth_noted_s.get(note.file, -1) < LOG_MERGE_S:
                    return
                self._growth_noted_s[note.file] = note.t_s
            self.events += 1
            self.event_bytes += len(line)

    def append(self, name: str, data: bytes) -> None:
        path = self.folder / name
        self.file_sizes[name] += len(data)
        try:
            path.parent.mkdir(exist_ok=True)
            with path.open("ab", buffering=0) as file:
                self._write(file, data)
        except OSError as error:
            self.failure = error.strerror

    def _write(self, file: Any, data: bytes) -> None:
        try:
            while data:
                data = data[file.write(data) :]
        except OSError as error:
            self.failure = error.strerror
