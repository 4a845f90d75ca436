"""Sorts the journal's notes into the manifest's servers and pins, and the bundle's events."""

import heapq
import os
from array import array
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice
from operator import itemgetter
from pathlib import Path
from typing import Any, TypeVar

from receipt.journal import notes as kinds
from receipt.journal.folder import LOG_MERGE_S, read_notes
from receipt.journal.notes import Note
from receipt.pins.hashing import digest, identity
from receipt.redact.redactor import Redactor
from receipt.schemas.deaths import CRASHES

Record = dict[str, Any]
Kind = TypeVar("Kind", bound=Note)
# These notes become events as they are.
EVENT_KINDS = (kinds.Mark, kinds.WorkerExit, kinds.Cleanup, kinds.HostCheck)
# So do these. They are written all through a run, so they are read again when needed and not held in memory.
SAMPLED_KINDS = (kinds.Scrape, kinds.Sample, kinds.Sensors)


class Growth:
    """When one log grew. A long run has too many such notes to keep an object for each."""

    def __init__(self) -> None:
        self.ends, self._after_s, self._until_s = array("q"), array("d"), array("d")
        self._opened_s = -1.0

    def add(self, note: kinds.LogGrowth) -> None:
        if note.t_s - self._opened_s < LOG_MERGE_S:  # a suite may cause a note for every line
            self.ends[-1], self._until_s[-1] = note.end, max(note.t_s, self._until_s[-1])
        else:
            self._opened_s = note.t_s
            self.ends.append(note.end)
            self._after_s.append(note.after_s)
            self._until_s.append(note.t_s)

    def events(self, file: str) -> Iterator[Record]:
        for end, after_s, until_s in zip(self.ends, self._after_s, self._until_s, strict=True):
            yield {"type": kinds.LogGrowth.TYPE, "t_s": until_s, "file": file, "end": end, "after_s": after_s}


class Notes:
    """All the notes of one journal, by kind."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._samples = folder, 0
        self._by_kind: dict[type[Note], list[Any]] = defaultdict(list)
        self.logs: dict[str, Growth] = defaultdict(Growth)
        self.last_s = 0.0
        for note in read_notes(folder):
            self.last_s = max(self.last_s, note.t_s)
            if isinstance(note, kinds.LogGrowth):
                self.logs[note.file].add(note)
            elif isinstance(note, SAMPLED_KINDS):
                self._samples += 1
            else:
                self._by_kind[type(note)].append(note)
        self.start = self[kinds.RunStart][-1]

    def sampled(self) -> Iterator[Note]:
        """In order of time. One that another thread overtook on its way to the journal takes that thread's time."""
        latest_s = 0.0
        for note in islice(read_notes(self._folder, SAMPLED_KINDS), self._samples):  # a live journal has more by now
            note.t_s = latest_s = max(note.t_s, latest_s)
            yield note

    def __getitem__(self, kind: type[Kind]) -> list[Kind]:
        return self._by_kind[kind]

    def last(self, kind: type[Kind]) -> Kind | None:
        return self[kind][-1] if self[kind] else None


def details(record: Record, *without: str) -> Record:
    """A note's JSON without its type, its time and the named fields."""
    return {key: value for key, value in record.items() if key not in ("type", "t_s", *without)}


class ServerList:
    """The servers whose traffic the bundle keeps, numbered from 1. Other programs that the suite used are left out."""

    def __init__(self, notes: Notes, kept: set[str]) -> None:
        self._by_note: dict[int, Record] = {}
        self.records: list[Record] = []
        self.last_reached_s: dict[int, float] = {}
        for start in sorted(notes[kinds.ServerStart], key=lambda note: note.t_s):
            if start.address in kept:
                self._by_note[start.server] = self._add(start.address, start.t_s)
        for note, server in self._about(notes[kinds.ServerDetail]):
            server |= details(note, "server")
        for note, server in self._about(notes[kinds.ServerExit]):
            server["end_s"] = note["t_s"]
        for note, server in self._about(notes[kinds.ServerWorker]):
            server["workers"].append(details(note, "server"))
        for note, server in self._about(notes[kinds.ServerLog]):
            server["logs"] = list(dict.fromkeys([*server["logs"], note["file"]]))

    def _add(self, address: str, start_s: float) -> Record:
        record = {"id": len(self.records) + 1, "address": address, "pid": None, "start_s": start_s, "end_s": None}
        self.records.append(record | {"logs": [], "workers": []})
        return self.records[-1]

    def _about(self, notes: Iterable[Note]) -> Iterator[tuple[Record, Record]]:
        records = (note.to_json() for note in notes)
        return ((record, self._by_note[record["server"]]) for record in records if record["server"] in self._by_note)

    def renumbered(self, notes: Iterable[Note]) -> Iterator[Record]:
        """The notes as JSON, with the bundle's server numbers. Notes about a server that is left out are dropped."""
        for note in notes:
            record = note.to_json()
            if record.get("server") is None:
                yield record
            elif record["server"] in self._by_note:
                yield record | {"server": self._by_note[record["server"]]["id"]}

    def at(self, address: str, time_s: float) -> int:
        """The number of the server that answered at this address at this time."""
        there = [server for server in self.records if server["address"] == address]
        if not there:  # the recorder died before it could look for the server
            there = [self._add(address, time_s)]
        started = [server for server in there if server["start_s"] <= time_s]
        number: int = (started[-1] if started else there[0])["id"]
        self.last_reached_s[number] = max(time_s, self.last_reached_s.get(number, 0.0))
        return number


def pins(notes: Notes, servers: ServerList, redactor: Redactor) -> Iterator[Record]:
    hashes = {(note.node, note.identity): details(note.to_json(), "identity") for note in notes[kinds.Hash]}
    for note in servers.renumbered(notes[kinds.Pin]):
        pin = details(note, "identity")
        if "identity" in note:
            key = note.get("node"), note["identity"]
            if key not in hashes and not note.get("node"):
                hashes[key] = _hash_late(note)
            pin |= hashes.get(key, {})
            if "sha256" not in pin:
                # It stays a pin, so that this file is never mistaken for another.
                pin["value"] = f"not hashed: {note['identity']}"
                why = "it was changed or removed before it could be hashed"
                affects = "pins" if "server" in note else None
                notes[kinds.Unavailable].append(kinds.Unavailable(f"the hash of {note['name']}", why, affects=affects))
        elif "value" in pin:
            pin["value"] = redactor.text(pin["value"], addresses=pin["kind"] not in ("package", "toolchain"))
        if "step" in pin:
            pin["step"] = redactor.label(pin["step"])
        name = redactor.text(pin["name"], random=True) if pin["kind"] == "command" else redactor.pin_name(pin["name"])
        yield pin | {"name": name}


def _hash_late(note: Record) -> Record:
    """After a crash, a pinned file that has not changed since can still be hashed."""
    with suppress(OSError), open(note["name"], "rb") as file:
        if identity(os.fstat(file.fileno())) == note["identity"]:
            sha256, fresh = digest(file.fileno(), cache=note["kind"] == "model")
            return {"sha256": sha256, "fresh": fresh}
    return {}


def events(
    notes: Notes, servers: ServerList, pinned: list[Record], end_s: float, refusals: Iterable[Record]
) -> Iterator[Record]:
    """All of the bundle's events, in order of time."""
    in_time = itemgetter("t_s")
    occasional = sorted([*_occasional_events(notes, servers, pinned, end_s), *refusals], key=in_time)
    logs = [growth.events(file) for file, growth in notes.logs.items()]
    return heapq.merge(occasional, servers.renumbered(notes.sampled()), *logs, key=in_time)


def _occasional_events(notes: Notes, servers: ServerList, pinned: list[Record], end_s: float) -> Iterator[Record]:
    for kind in EVENT_KINDS:
        yield from servers.renumbered(notes[kind])
    ends = {note.log: note.to_json() for note in notes[kinds.StepEnd]}
    for begin in notes[kinds.StepBegin]:
        end = ends.get(begin.log, {"t_s": end_s, "exit_status": None})
        yield {**begin.to_json(), **end, "type": "step", "start_s": begin.t_s}
    endings: dict[int, Record] = defaultdict(lambda: {"exit_status": None})
    for note in servers.renumbered(notes[kinds.ServerStatus]):
        ending = endings[note["server"]]
        ending |= details(note, "server") | {"exit_status": _telling(ending["exit_status"], note["exit_status"])}
    own = (pin for pin in reversed(pinned) if pin["kind"] == "executable" and "sha256" in pin and not pin.get("worker"))
    executables = {pin.get("server"): {"executable_sha256": pin["sha256"]} for pin in own}
    for server in servers.records:
        number = server["id"]
        yield {"type": "server_start", "t_s": server["start_s"], "server": number, **executables.get(number, {})}
        if server["end_s"] is not None:
            yield {"type": "server_exit", "t_s": server["end_s"], "server": number, **endings[number]}


def _telling(*statuses: int | None) -> int | None:
    """The listener's status and that of the command around it may differ, as `engine | tee log` hides a crash."""
    known = [status for status in statuses if status is not None]
    return max(known, key=lambda status: (status in CRASHES, status != 0), default=None)
