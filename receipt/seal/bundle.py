"""Seals a journal. The bundle appears whole or not at all, and only then is the journal removed."""

import hashlib
import json
import os
import shutil
import tempfile
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

from receipt import __version__
from receipt.journal import notes as kinds
from receipt.journal.folder import RUN, TRAFFIC, RecorderError, journal_folder
from receipt.redact.redactor import Redactor
from receipt.schemas import EVENTS, EXCHANGES, FORMAT, MANIFEST, POLICY
from receipt.seal import advice, refusals
from receipt.seal import notes as journal_notes
from receipt.seal.exchanges import Exchanges
from receipt.seal.notes import Notes, Record, ServerList, details
from receipt.seal.redacting import copy_files, redacted, taught_redactor
from receipt.seal.reported import Reported
from receipt.seal.signing import SigningError, SigningKey, throwaway_key
from receipt.seal.sizes import nears_a_limit
from receipt.seal.traffic import Traffic
from receipt.seal.writer import sign_manifest, write_manifest, write_records


@dataclass
class Sealed:
    exchanges: int
    state: str
    warnings: list[str]
    nears_a_limit: bool
    unattached: list[str]  # result files that the manifest lists but the bundle doesn't hold


def seal(bundle: Path, key: SigningKey) -> Sealed:
    """Turn the journal beside `bundle` into that bundle, and sign it. The caller must hold the journal's lock."""
    root = journal_folder(bundle)
    journal = root / RUN
    if not journal.is_dir():
        raise RecorderError(
            f"The run is lost: something removed {root}.",
            "Record again, and give -o a path that the suite doesn't delete.",
        )
    draft = journal / "draft"
    unsigned = None
    try:
        shutil.rmtree(draft, ignore_errors=True)
        draft.mkdir()
        sealed = _write(journal, draft)
        try:
            sign_manifest(draft, key)
        except SigningError as error:
            unsigned = error
        for path in draft.rglob("*"):
            descriptor = os.open(path, os.O_RDONLY)
            os.fsync(descriptor)
            os.close(descriptor)
        draft.rename(bundle)  # this fails if anything but an empty folder is in the way
    except OSError as error:
        shutil.rmtree(draft, ignore_errors=True)
        cure = f"Move {bundle} away" if bundle.exists() else "Free some disk space"
        what_to_do = f"The run is safe in {root}. {cure}, then run `receipt seal {bundle}`."
        raise RecorderError(f"Can't write the bundle {bundle}: {error.strerror}.", what_to_do) from None
    shutil.rmtree(root)
    if unsigned:
        what_to_do = f"The run is safe in {bundle}. Sign it with `receipt seal {bundle} --key FILE`."
        raise RecorderError(unsigned.cause, what_to_do)
    return sealed


def snapshot(bundle: Path, folder: Path) -> None:
    """Write what has been recorded for `bundle` so far into `folder`, signed by a key that nobody keeps."""
    _write(journal_folder(bundle) / RUN, folder)
    sign_manifest(folder, throwaway_key())


def is_sealed_from(bundle: Path, start: kinds.RunStart) -> bool:
    """Whether the bundle holds this run already, as it does if the recorder died just before removing the journal."""
    try:
        return bool(json.loads((bundle / MANIFEST).read_bytes())["predicate"]["run"]["started_at"] == start.started_at)
    except (OSError, ValueError, KeyError, TypeError):
        return False


def _write(journal: Path, draft: Path) -> Sealed:
    notes, traffic = Notes(journal), Traffic(journal / TRAFFIC)
    files = sorted([*journal.glob("logs/*"), *journal.glob("files/*")])
    policy = b"".join(path.read_bytes() for path in journal.glob(POLICY))
    redactor = taught_redactor(policy, notes, files)
    reported = Reported(journal, notes)
    with tempfile.TemporaryFile(dir=journal) as spool:
        engines = {note.address for note in notes[kinds.EngineAddress]}
        exchanges = Exchanges(chain(traffic, reported), engines, redactor, spool)
        servers = ServerList(notes, exchanges.kept)
        written = write_records(draft / EXCHANGES, exchanges.records(servers.at))
    withheld: list[kinds.Unavailable] = []
    if exchanges.unreadable:
        why = "their content encoding can't be read, so they couldn't be searched for secrets"
        withheld.append(kinds.Unavailable(f"the bodies of {exchanges.unreadable} messages", why))
    names = copy_files(redactor, notes, policy, files, draft, withheld)

    duration_s = max(notes.last_s, traffic.last_ns / 1e9)
    pins = list(journal_notes.pins(notes, servers, redactor))
    refusals.date_exits(servers, traffic)
    events = journal_notes.events(notes, servers, pins, duration_s, refusals.refusal_events(traffic, exchanges.kept))
    events_written = write_records(draft / EVENTS, (redacted(redactor, _renamed(event, names)) for event in events))
    run = _run_record(notes, duration_s)
    machines = {note.node: redacted(redactor, note.environment) for note in notes[kinds.Environment]}
    passed = sum(count for address, count in traffic.connections.items() if address not in exchanges.kept)
    unavailable = [
        *notes[kinds.Unavailable],
        *withheld,
        *refusals.refusals_left_out(traffic.refusals_left_out, exchanges.kept),
    ]
    predicate = {
        "format": FORMAT,
        "recorder": __version__,
        "run": redacted(redactor, run),
        "counts": {"exchanges": written.records, "events": events_written.records},
        "environment": machines.pop(None, {}),
        "nodes": machines,
        "servers": [redacted(redactor, _renamed(server, names)) for server in servers.records],
        "pins": pins,
        "capture": {
            "passed_through": passed,
            "bypassed": _distinct(redactor, servers.renumbered(notes[kinds.Bypassed])),
            **traffic.stats,
        },
        "unavailable": _distinct(redactor, servers.renumbered(unavailable)),
    }
    if results := [_result_record(result, redactor, draft, names) for result in notes[kinds.ResultFile]]:
        predicate["results"] = results
    predicate["redacted"] = dict(+redactor.counts)
    write_manifest(draft, predicate)
    warnings = [f"left out {note.what}: {note.why}." for note in withheld]
    warnings += reported.warnings()
    warnings += advice.warnings(notes, exchanges.generations, list(traffic.unanswered.values()))
    near = nears_a_limit(draft, written, events_written, exchanges.sizes)
    unattached = [result.name for result in notes[kinds.ResultFile] if not result.file]
    return Sealed(written.records, run["state"], warnings, near, unattached)


def _run_record(notes: Notes, duration_s: float) -> Record:
    start, suite_exit, finish = notes.start, notes.last(kinds.SuiteExit), notes.last(kinds.RunFinish)
    run: Record = {"command": start.command, "started_at": start.started_at}
    if start.replay_of:
        run["replay_of"] = start.replay_of
    return run | {
        "duration_s": duration_s,
        "exit_status": suite_exit.exit_status if suite_exit else None,
        "state": finish.state if finish else "recovered",
    }


def _result_record(result: kinds.ResultFile, redactor: Redactor, draft: Path, names: dict[str, str]) -> Record:
    record = _renamed(result.details(), names) | {"name": redactor.text(result.name)}
    if "file" in record:  # beside the redacted copy, the original's hash would let someone test guesses at a secret
        content = (draft / record["file"]).read_bytes()
        record |= {"size": len(content), "sha256": hashlib.sha256(content).hexdigest()}
    return record


def _renamed(record: Record, names: dict[str, str]) -> Record:
    record = dict(record)
    for key in record.keys() & {"file", "log", "observations"}:
        if name := names.get(record.pop(key)):
            record[key] = name
    for key in record.keys() & {"logs", "junit"}:
        record[key] = [names[name] for name in record[key] if name in names]
    return record


def _distinct(redactor: Redactor, notes: Iterable[Record]) -> list[Record]:
    """The same gap on several servers is listed once, unless the audit warns of it and so must name the server."""
    records = (redacted(redactor, details(note) if "affects" in note else details(note, "server")) for note in notes)
    return list({repr(record): record for record in records}.values())
