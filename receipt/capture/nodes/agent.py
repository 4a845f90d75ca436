"""The program that `--node` runs on another machine. It uses only the standard library of Python 3.8.

It writes its notes to stdout, and finishes when stdin closes.
"""

from __future__ import annotations

import base64
import getpass
import json
import os
import re
import select
import socket
import threading
import time
from typing import Any

from receipt.capture.watch.logs import LogFiles
from receipt.journal import notes
from receipt.journal.sink import Sink
from receipt.pins import host, system
from receipt.pins.arguments import INTERPRETER, with_readable_files
from receipt.pins.containers import is_in_container, running_containers
from receipt.pins.hashing import Hasher, files_under
from receipt.pins.process import ProcessPins
from receipt.pins.python_sources import SourceFiles
from receipt.pins.sensors.sampler import Sampler, sources
from receipt.pins.source import pin_machine
from receipt.redact.secrets import secrets_note

TICK_S = 0.1
TICKS_PER_SCAN = 10
# The other ranks of an engine that spans machines may have no server of their own above them.
RANK = r"^(VLLM|sglang)::|^ray::RayWorker|(^|/)(llama-|ggml-)?rpc-server( |$)"


class Pipe(Sink):
    def __init__(self, start_s: float) -> None:
        super().__init__()
        self._origin = time.monotonic() - start_s
        self._writing = threading.Lock()

    def now(self) -> float:
        return time.monotonic() - self._origin

    def _write_note(self, note: notes.Note) -> None:
        with self._writing:
            print(json.dumps(note.to_json()), flush=True)

    def append(self, name: str, data: bytes) -> None:
        self.note(notes.NodeBytes(file=name, data=base64.b64encode(data).decode()))


class Engines:
    """No request passes through a node, so engines and their ranks are found by their command lines."""

    def __init__(self, sink: Sink, settings: dict[str, Any], hasher: Hasher, logs: LogFiles) -> None:
        self._sink, self._logs, self._secret_variables = sink, logs, settings["secret_env"]
        self._signs = re.compile("|".join([*settings["signs"], RANK]))
        self._pins = ProcessPins(sink, hasher, SourceFiles())
        self._seen: set[int] = set()
        self._unreadable: set[int] = set()
        self.pids: set[int] = set()  # of those that ran at the last scan, and their workers

    def _is_engine(self, command: list[str]) -> bool:
        scripted = command and INTERPRETER.match(os.path.basename(command[0]))
        return any(self._signs.search(" ".join(words)) for words in (command, command[1:] if scripted else []))

    def scan(self) -> None:
        engines = [pid for pid in system.parents() if self._is_engine(system.command_of(pid))]
        workers = [worker for pid in engines for worker in system.descendants(pid)]
        self.pids = {*engines, *workers}
        for pid in dict.fromkeys(engines + workers):
            if pid in self._seen and not self._pins.may_have_loaded_more(pid):
                continue
            if process := system.describe(pid):
                self._pins.inspect(process, worker=pid in workers)
                if pid not in self._seen:
                    self._seen.add(pid)
                    self._introduce(process, worker=pid in workers)
            elif pid in engines and any(system.command_of(pid)):
                self._unreadable.add(pid)
        self._pins.pin_sources()

    def _introduce(self, process: system.Process, worker: bool) -> None:
        sink, pid = self._sink, process.pid
        secrets = secrets_note(with_readable_files(process), process.environment, self._secret_variables, process.cwd)
        sink.note(notes.Secrets(**secrets))
        sink.note(notes.Pin(kind="engine", name=f"process {pid}", value=" ".join(process.command)))
        self._logs.adopt(system.outputs_of(pid).files, None, system.process_age_s(pid) > sink.now())
        if not worker and is_in_container(process):
            problems: list[str] = []
            if container := next((each for each in running_containers(problems) if each.holds(pid)), None):
                sink.note(container.image_pin())
            else:
                why = "; ".join(problems) or "neither Docker nor Podman lists its container"
                sink.unavailable("the container's image", why, affects="pins")

    def finish(self) -> None:
        self.scan()
        if self._unreadable - self._seen:
            why = "its process can't be read by this user; log in as the user that runs it, or as root"
            self._sink.unavailable("the engine's binary and weights", why, affects="pins")
        elif not self._seen:
            why = "no engine that receipt knows ran there; check the host's name, or name the files with --pin"
            self._sink.unavailable("the engine's binary and weights", why, affects="pins")


def main(settings: dict[str, Any]) -> None:
    sink = Pipe(settings["start_s"])
    system.allow_many_files()
    sink.note(notes.Identity(home=os.path.expanduser("~"), user=getpass.getuser(), host=socket.gethostname()))
    sink.note(notes.Secrets(**secrets_note((), os.environ, settings["secret_env"])))
    sink.note(notes.Identity(home=os.path.realpath(os.path.expanduser("~"))))
    machine = host.environment(settings["env"])
    sink.note(notes.Environment(environment=machine))
    pin_machine(sink, settings["pin_commands"])
    hasher, logs = Hasher(sink), LogFiles(sink, settings["log"], outside=os.devnull)
    for path in map(os.path.expanduser, settings["pin"]):
        for file in files_under(path):
            hasher.pin("file", file)
    engines, ticks = Engines(sink, settings, hasher, logs), 0
    engines.scan()
    sensors = Sampler(sink, sources(machine["accelerators"]), lambda: engines.pids)
    sensors.start()
    sink.note(notes.NodeReady())
    while not select.select([0], [], [], TICK_S)[0]:
        ticks += 1
        with system.attempt("part of the watch over engines and logs"):
            if ticks % TICKS_PER_SCAN == 0:
                engines.scan()
            logs.poll()
    sensors.finish()
    engines.finish()
    logs.finish()
    hasher.settle(weights=True)
    system.note_failures(sink)
