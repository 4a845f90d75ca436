"""Gathers pins, logs and sensors from another machine through the user's own ssh. Nothing is installed there."""

import base64
import io
import json
import shlex
import signal
import subprocess
import threading
import zipfile
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

import receipt
from receipt.capture.child import as_arguments, require_program
from receipt.capture.options import Options
from receipt.journal import notes
from receipt.journal.folder import Journal
from receipt.schemas.engines import engines
from receipt.schemas.errors import ReceiptError

AGENT_FILES = (
    "capture/nodes/agent.py",
    "capture/watch/logs.py",
    "capture/watch/rotation.py",
    "capture/watch/tail.py",
    "journal/notes.py",
    "journal/sink.py",
    "redact/*.py",
    "pins/**/*.py",
)
BOOTSTRAP = """
import base64, json, sys, tempfile
settings = json.loads(sys.stdin.readline())
with tempfile.NamedTemporaryFile(suffix=".zip") as code:
    code.write(base64.b64decode(settings["code"]))
    code.flush()
    sys.path.insert(0, code.name)
    sys.path.append(code.name + "/spare")
    from receipt.capture.nodes.agent import main
    main(settings)
"""


def _agent_code() -> str:
    root, buffer = Path(receipt.__file__).parent, io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for package in ("", "capture/", "capture/nodes/", "capture/watch/", "journal/"):
            archive.writestr(f"receipt/{package}__init__.py", "")
        for path in (path for pattern in AGENT_FILES for path in root.glob(pattern)):
            archive.writestr(f"receipt/{path.relative_to(root)}", path.read_bytes())
        if (nvml := find_spec("pynvml")) and nvml.origin:  # for a node that has NVIDIA's driver but not its bindings
            archive.write(nvml.origin, "spare/pynvml.py")
    return base64.b64encode(buffer.getvalue()).decode()


class Node:
    def __init__(self, journal: Journal, options: Options, name: str, destination: str) -> None:
        """`destination` is what follows `ssh`: a host, perhaps after options."""
        self._journal, self._name = journal, name
        self._files: dict[str, str] = {}
        self._offset_s = 0.0
        arguments = ["ssh", "-T", *shlex.split(destination)]
        require_program(arguments)
        user, _, host = arguments[-1].rpartition("@")
        journal.note(notes.Identity(user=user, host=host))
        self._process = subprocess.Popen(
            [*arguments, f"python3 -c {shlex.quote(BOOTSTRAP)}"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            preexec_fn=_ignore_interrupts,
        )
        assert self._process.stdin
        assert self._process.stdout
        settings = {
            "code": _agent_code(),
            "start_s": journal.now(),
            "signs": [engine.signs.command for engine in engines().values() if engine.signs.command],
            "pin_commands": {label: as_arguments(command) for label, command in options.pin_commands.items()},
            **{key: getattr(options, key) for key in ("log", "pin", "env", "secret_env")},
        }
        with suppress(OSError):
            self._process.stdin.write(json.dumps(settings).encode() + b"\n")
            self._process.stdin.flush()
        self._lines = self._process.stdout
        if not self._read():
            self._process.wait()
            advice = f"Check that `ssh {destination} python3 --version` works and says 3.8 or later."
            raise ReceiptError(f"Can't gather pins from --node {destination}.", advice)
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    def _read(self) -> bool:
        """Copy the agent's notes into the journal. Returns True when it says that it is ready, and False if it ends."""
        for line in self._lines:
            if line.startswith(b'{"type"'):  # a login script may print anything
                with suppress(ValueError, KeyError, TypeError):
                    note = notes.Note.from_json(json.loads(line))
                    if isinstance(note, notes.NodeReady):
                        self._offset_s = self._journal.now() - note.t_s
                        return True
                    self._keep(note)
        return False

    def _keep(self, note: notes.Note) -> None:
        match note:
            case notes.NodeBytes():
                return self._journal.append(self._local_name(note.file), base64.b64decode(note.data))
            case notes.LogGrowth():
                note.file = self._local_name(note.file)
                if note.after_s:
                    note.after_s = min(note.after_s + self._offset_s, self._journal.now())
            case notes.Unavailable():
                note.what += f" on {self._name}"
            case notes.Pin() | notes.Hash() | notes.Environment() | notes.Sensors():
                note.node = self._name
        return self._journal.note(note)

    def _local_name(self, file: str) -> str:
        if file not in self._files:
            self._files[file] = self._journal.new_file("logs", f"{self._name}-{Path(file).name}")
        return self._files[file]

    def stop(self) -> None:
        assert self._process.stdin
        with suppress(OSError):
            self._process.stdin.close()
        self._reader.join()
        if status := self._process.wait():
            self._journal.unavailable(f"the last pins and logs of {self._name}", f"ssh exited {status}")


def _ignore_interrupts() -> None:
    """ssh stays on the terminal to ask for a passphrase. It must survive Ctrl-C, or the last logs would be lost."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
