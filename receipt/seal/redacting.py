"""Applies the redactor to a journal: teaches it the run's secrets, then cleans records and files."""

import re
from array import array
from pathlib import Path

from receipt.capture.addresses import is_loopback
from receipt.journal import notes as kinds
from receipt.redact.archives import Unsearchable, is_packed
from receipt.redact.edits import Reader
from receipt.redact.files import copy_redacted, learn_from_file
from receipt.redact.known import encoded
from receipt.redact.redactor import Redactor
from receipt.redact.secrets import process_secrets, text_secrets
from receipt.schemas import POLICY, is_litter
from receipt.schemas.patterns import compile_pattern
from receipt.seal.notes import Notes, Record
from receipt.seal.policy import readers_of, sealed_policy, teach_policy

# Free text from the machine. Modes, workloads and the names of steps and checks must go on matching the policy.
TEXT_FIELDS = ("address", "what", "why", "error")
# The audit finds a value by the name of its counter, JSON key or XML tag, so no host or user is read into these.
FIELD_NAMES = compile_pattern(r'^(?P<counter>[a-z_]+:\w+|\w+_total)[{ ]|"(?P<key>[a-z_]+)"\s*:|(?P<label>\w+)="')
# A claim finds a test by its name.
JUNIT_NAMES = compile_pattern(r'<(?P<tag>/?\w+)| (?:class)?name="(?P<test>[^"]*)"|(?P<attribute>\w+)="')


def taught_redactor(policy: bytes, notes: Notes, files: list[Path]) -> Redactor:
    redactor = Redactor()
    for identity in notes[kinds.Identity]:
        redactor.learn_identity(**identity.details())
    for engine in notes[kinds.EngineAddress]:
        if not is_loopback(engine.host):
            redactor.learn_identity(host=engine.host)
    redactor.learn_secrets(value for note in notes[kinds.Secrets] for value in note.values)
    for note in notes[kinds.Secrets]:
        for name in note.seen.keys() & notes.start.secret_env:
            redactor.insist_on(note.seen[name])
    survivors = [process for note in notes[kinds.Cleanup] for process in note.survivors]
    texts = [note.value or "" for note in notes[kinds.Pin] if note.kind == "command"]
    for process in survivors:
        redactor.learn_secrets(process_secrets(process["command"], {}, ()))
    for text in texts:
        redactor.learn_secrets(text_secrets(text))
    counters = {}  # they keep their labels from one scrape to the next, so each server's last scrape shows them all
    for scrape in notes.sampled():
        if isinstance(scrape, kinds.Scrape) and scrape.body:
            if scrape.kind == "info":
                texts.append(scrape.body)
            else:
                counters[scrape.server] = scrape.body
    for text in [*texts, *counters.values()]:
        redactor.learn_from(encoded(text))
    for path in files:
        learn_from_file(redactor, path)
    teach_policy(redactor, policy)
    _teach_pins(redactor, notes)
    return redactor


def _teach_pins(redactor: Redactor, notes: Notes) -> None:
    """A hash or a file's name that a pin states needs no hiding in a log."""
    for note in notes[kinds.Hash]:
        redactor.unexplained.explain(encoded(note.sha256))
    for pin in notes[kinds.Pin]:
        for stated in re.findall(r"\b[0-9a-f]{16,}\b", f"{pin.sha256} {pin.value}"):
            redactor.unexplained.explain(encoded(stated))
        if pin.identity and not (file_name := pin.name.rpartition("/")[2]).isalnum():
            redactor.own_names.add(encoded(file_name))


def redacted(redactor: Redactor, record: Record) -> Record:
    clean = dict(record)
    for key, value in record.items():
        if key == "command":
            clean[key] = redactor.command(value)
        elif key == "variables":
            clean[key] = {name: redactor.variable(name, text) for name, text in value.items()}
        elif key in ("survivors", "workers"):
            clean[key] = [redacted(redactor, process) for process in value]
        elif key == "body" and value:
            clean[key] = redactor.log(encoded(value), [Reader(FIELD_NAMES, FIELD_NAMES)]).decode(errors="replace")
        elif key in TEXT_FIELDS:
            clean[key] = redactor.text(value)
        elif key in ("name", "mode", "workload"):
            clean[key] = redactor.label(value)
    return clean


def copy_files(
    redactor: Redactor, notes: Notes, policy: bytes, files: list[Path], draft: Path, withheld: list[kinds.Unavailable]
) -> dict[str, str]:
    """Copies the policy too. Returns each file's name in the bundle: a log may be named after its host."""
    (draft / POLICY).write_bytes(sealed := sealed_policy(redactor, policy))
    observations = {note.observations for note in notes[kinds.StepEnd]}
    junit = {name for note in notes[kinds.StepEnd] for name in note.junit}
    names: dict[str, str] = {}
    for path in files:
        recorded = f"{path.parent.name}/{path.name}"
        growth = notes.logs[recorded]
        name = f"{path.parent.name}/{redactor.text(path.name)}"
        while name in names.values() or is_litter(name):
            name += "_"
        names[recorded] = name
        (draft / name).parent.mkdir(exist_ok=True)
        if recorded in observations and not is_packed(path):
            (draft / name).write_bytes(redactor.evidence(path.read_bytes()))
            continue
        readers = readers_of(name, policy, sealed)
        if recorded in junit:
            readers.append(Reader(JUNIT_NAMES, JUNIT_NAMES))
        try:
            ends = copy_redacted(redactor, path, draft / name, growth.ends, readers)
        except Unsearchable:
            (draft / name).write_bytes(b"")
            ends = [0] * len(growth.ends)
            why = "it is packed in a way that can't be searched for secrets"
            withheld.append(kinds.Unavailable(f"the content of {name}", why))
        growth.ends = array("q", ends)
    for lost in notes.logs.keys() - names.keys():  # the disk was full
        del notes.logs[lost]
    return names
