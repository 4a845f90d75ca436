"""What the tests of pins share."""

import hashlib
import subprocess
from contextlib import contextmanager
from pathlib import Path

from receipt.journal import notes
from receipt.journal.folder import Journal, read_notes
from receipt.pins import system
from receipt.pins.hashing import Hasher
from receipt.pins.process import ProcessPins
from receipt.pins.python_sources import SourceFiles
from tests import support
from tests.recordings import curl

ENGINE = Path(__file__).with_name("stand_in_engine.py")
ASK_TWICE = curl("$RECEIPT_BASE_URL") * 2
WAIT = "print('up', flush=True); input()"


def sha256(content):
    data = content.encode() if isinstance(content, str) else Path(content).read_bytes()
    return hashlib.sha256(data).hexdigest()


def write_files(folder, files):
    """Returns their names. A file that begins with #! can be run."""
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
        (folder / name).chmod(0o755 if text.startswith("#!") else 0o644)
    return list(files)


def served(folder, server, client=ASK_TWICE, port=None):
    """A suite's line that runs a block of the server, which is given its --port."""
    port = port or support.free_port()
    write_files(folder, {"client.sh": f"#!/bin/sh -e\n{client}"})
    return f"receipt serve --mode on --url http://127.0.0.1:{port} --server '{server} --port {port}' -- ./client.sh\n"


def warnings(run):
    return [found.message for found in run.audit.findings if found.check == "pins"]


@contextmanager
def waiting(command, **options):
    """A process that runs WAIT, or does the same."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(list(map(str, command)), **pipes, **options) as process:
        assert process.stdout.readline() == b"up\n"
        try:
            yield process
        finally:
            process.kill()


class Pinned:
    """The pins of a running process, taken without a recording."""

    def __init__(self, folder, pid, sources=None):
        journal = Journal(folder / f"journal-{pid}")
        hasher = Hasher(journal)
        pins = ProcessPins(journal, hasher, sources or SourceFiles(), server=1)
        pins.inspect(system.describe(pid))
        pins.pin_sources()
        hasher.settle(weights=True)
        system.note_failures(journal)
        written = list(read_notes(journal.folder))
        self._hashes = {note.identity: note.sha256 for note in written if isinstance(note, notes.Hash)}
        self.pins = [note for note in written if isinstance(note, notes.Pin)]
        self.unavailable = [note.what for note in written if isinstance(note, notes.Unavailable)]

    def of(self, kind):
        """Each pin's hash by name, or its value if it has none."""
        pins = [pin for pin in self.pins if pin.kind == kind]
        return {pin.name: pin.sha256 or self._hashes.get(pin.identity) or pin.value for pin in pins}
