"""What the recorder does when `mark`, `step`, `serve` or `probe` asks."""

import json
import os
import shutil
import socket
import tempfile
import threading
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import count
from typing import Any

from receipt.capture.addresses import parse_url
from receipt.capture.modules import pin_modules
from receipt.capture.relay.client_routing import Changes, Relay
from receipt.capture.suite.control import Action
from receipt.capture.suite.reported import ReportedFile
from receipt.capture.watch.watcher import Watcher
from receipt.journal import notes
from receipt.journal.folder import Journal, step_output
from receipt.pins import system
from receipt.redact.secrets import secrets_note

MAX_SOCKET_PATH = 100
ACCEPT_AGAIN_S = 0.05


class SuiteRequests:
    """One method for each Action. The suite waits for the answer, so scraping and hashing here slow no request."""

    def __init__(
        self, journal: Journal, watcher: Watcher, relay: Relay, changes: Changes, secret_variables: list[str]
    ) -> None:
        self._journal, self._watcher, self._relay, self._changes = journal, watcher, relay, changes
        self._secret_variables = secret_variables
        self.reported = ReportedFile(journal)
        self._replies = count(1)
        self._beginning = threading.Lock()
        self._serving: dict[int, str] = {}
        self._mode: str | None = None
        self._references: set[str] = set()
        self._trials: dict[str, Iterator[int]] = defaultdict(lambda: count(1))
        self.handlers: dict[Action, Callable[..., dict[str, Any] | None]] = {
            Action.SECRETS: self.secrets,
            Action.MODULES: self.modules,
            Action.MARK: self.mark,
            Action.ROLE: self.role,
            Action.TRIAL: self.trial,
            Action.STEP_BEGIN: self.step_begin,
            Action.STEP_END: self.step_end,
            Action.SERVE_BEGIN: self.serve_begin,
            Action.SERVE_READY: self.serve_ready,
            Action.SERVE_STOPPING: self.serve_stopping,
            Action.SERVE_END: self.serve_end,
        }

    def secrets(self, command: list[str], environment: dict[str, str], cwd: str = "") -> None:
        """The suite may have exported a secret that we have not seen, and what it runs next may print it."""
        self._journal.note(notes.Secrets(**secrets_note(command, environment, self._secret_variables, cwd)))

    def modules(self, files: list[str], started_at: float) -> None:
        """A Python process of the suite is ending, and these are the local modules that it imported."""
        pin_modules(self._journal, self._watcher.hasher, files, started_at)

    def mark(self, **labels: str) -> None:
        if "mode" in labels:
            self._watcher.boundary()
            self._mode = labels["mode"]
            if labels.get("role") == "reference":
                self._references.add(self._mode)
        self.reported.look()
        self._journal.note(notes.Mark(**labels))

    def role(self) -> dict[str, Any]:
        return {"reference": self._mode in self._references}

    def trial(self, workload: str) -> dict[str, Any]:
        """The next trial number of this workload, so that two probes in one run never use the same one."""
        return {"number": next(self._trials[workload])}

    def step_begin(
        self,
        name: str,
        command: list[str],
        expect_exit: int,
        files: list[str],
        environment: dict[str, str],
        reply: bool,
    ) -> dict[str, Any]:
        self.secrets(command, environment)
        self._pin(files, name)
        self.reported.look()
        number = next(self._replies) if reply else None
        log, live = self._live_log(f"step-{name}.log")
        self._journal.note(notes.StepBegin(name=name, command=command, expect_exit=expect_exit, log=log, reply=number))
        return {"log": log, "path": live, "reply": number and str(self._journal.folder / step_output(number))}

    def step_end(
        self,
        name: str,
        log: str,
        exit_status: int | None,
        files: list[str],
        junit: list[str],
        observations: str | None,
        junit_missing: bool,
        wall_s: float | None,
    ) -> None:
        self.reported.look()
        ended_s = self._journal.now()
        results: dict[str, Any] = {"junit": [self._watcher.attach(path) for path in junit]}
        if junit_missing:  # an empty file, which the auditor reports
            results["junit"].append(self._journal.new_file("files", f"step-{name}.xml"))
        if observations is not None:
            results["observations"] = self._journal.new_file("files", f"step-{name}.json")
            self._journal.append(results["observations"], observations.encode(errors="replace"))
        self._journal.note(notes.StepEnd(log=log, exit_status=exit_status, wall_s=wall_s, **results), t_s=ended_s)
        self._pin(files, name)

    def serve_begin(self, url: str, pid: int, labels: dict[str, str]) -> dict[str, Any]:
        with self._beginning:  # a mark labels whatever comes next, so two modes can't be served at once
            self._serving = {other: mode for other, mode in self._serving.items() if system.describe(other)}
            self._serving.pop(pid, None)  # one process serves its blocks in turn
            if clash := set(self._serving.values()) - {labels["mode"]}:
                return {"clash": min(clash)}
            self._serving[pid] = mode = labels["mode"]
        self.mark(**labels)
        self._watcher.starting(parse_url(url))
        return {
            "path": self._live_log(f"serve-{mode}.log")[1],
            "base_urls": self._relay.add_upstream(url),
            "changes": {name: [os.environ.get(name), value] for name, value in self._changes.items()},
        }

    def serve_ready(self, url: str, own_ports: list[int]) -> dict[str, Any]:
        return {"server": self._watcher.ready(parse_url(url), own_ports)}

    def serve_stopping(self, server: int) -> None:
        self._watcher.stopping(server)

    def serve_end(
        self, server: int | None, own_ports: list[int], exit_status: int | None, unasked: bool, **left: Any
    ) -> None:
        self._watcher.stopped(server, own_ports)
        if server:
            self._journal.note(notes.ServerStatus(server=server, exit_status=exit_status, unasked=unasked))
        self._journal.note(notes.Cleanup(server=server, **left))

    def _pin(self, files: list[str], step: str) -> None:
        for path in files:
            self._watcher.hasher.pin("file", path, step=step)
        self._watcher.hasher.settle(weights=False)

    def _live_log(self, label: str) -> tuple[str, str]:
        descriptor, path = tempfile.mkstemp(dir=self._journal.folder)
        os.close(descriptor)
        return self._watcher.follow(path, label), path


def serve_requests(requests: SuiteRequests) -> tuple[str, Callable[[], None]]:
    """Listen on a socket that only this user can reach. Returns its path, and how to stop."""

    def answer(connection: socket.socket) -> None:
        with connection, connection.makefile("rb") as lines, suppress(ConnectionError):
            if line := lines.readline():
                action, arguments = json.loads(line)
                reply = requests.handlers[Action(action)](**arguments)
                connection.sendall(json.dumps(reply or {}).encode() + b"\n")

    def accept() -> None:
        while not stopped.is_set():
            try:
                connection, _ = listener.accept()
            except OSError:  # we are stopping, or for the moment have too many files open
                stopped.wait(ACCEPT_AGAIN_S)
            else:
                threading.Thread(target=answer, args=(connection,), daemon=True).start()

    short = len(tempfile.gettempdir()) < MAX_SOCKET_PATH - len("/receipt-12345678/control")
    folder = tempfile.mkdtemp(prefix="receipt-", dir=None if short else "/tmp")
    path = os.path.join(folder, "control")
    listener, stopped = socket.create_server(path, family=socket.AF_UNIX, backlog=128), threading.Event()
    threading.Thread(target=accept, daemon=True).start()

    def stop() -> None:
        stopped.set()
        with suppress(OSError):
            listener.shutdown(socket.SHUT_RDWR)
        listener.close()
        shutil.rmtree(folder, ignore_errors=True)

    return path, stop
