"""`receipt serve`: starts a server, runs a client against it, and stops all that the server started."""

import os
import shlex
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any
from urllib.parse import urlsplit

from receipt.capture.addresses import api_root, base_urls, parse_url
from receipt.capture.child import Signals, require_program, shell_status, start
from receipt.capture.suite import control
from receipt.capture.suite.log_excerpt import log_excerpt
from receipt.capture.suite.stopping import ServerProcess
from receipt.capture.watch.leftovers import leftovers
from receipt.capture.watch.scrapes import fetch, is_up
from receipt.schemas.deaths import ending
from receipt.schemas.engines import UNKNOWN, recognise
from receipt.schemas.errors import ReceiptError

LOG_VARIABLE = "RECEIPT_SERVER_LOG"  # tells the client where the server's output goes
POLL_S = 0.05
RECORDER_CHECK_S = 1.0
DEFAULT_READY_PATH = "/v1/models"


class ServerError(ReceiptError):
    """The server didn't come up, or didn't stay up."""

    exit_code = 1


def _environment_before(changes: Mapping[str, Sequence[str | None]]) -> dict[str, str]:
    """Undo the recorder's variables, and keep whatever the suite has set since."""
    environment = dict(os.environ)
    for name, (before, ours) in changes.items():
        now = environment.pop(name, None)
        if now == ours:
            now = before
        elif name in ("PYTHONPATH", "PATH") and now and ours:
            now = os.pathsep.join(entry for entry in now.split(os.pathsep) if entry != ours.split(os.pathsep)[0])
        if now is not None:
            environment[name] = now
    return environment


def _words(command: str) -> list[str]:
    try:
        return shlex.split(command)
    except ValueError:  # it uses quoting that only the shell understands
        return command.split()


class _Stopped(Exception):
    """A signal came while the server was starting."""


class Block:
    """One start of a server, under one mode."""

    def __init__(self, url: str, labels: Mapping[str, str], ready_path: str, timeout_s: float) -> None:
        self._url, self._labels, self._timeout_s = url, labels, timeout_s
        self._destination = parse_url(url)
        self._root, self._ready_path = api_root(urlsplit(url).path), ready_path
        self._engine = UNKNOWN
        self._own_ports: set[int] = set()
        self._recorded = False
        self._signalled: Sequence[int] = ()

    def run(self, server_command: str, client: Sequence[str]) -> int:
        """Run the client against the server, and return the client's exit status."""
        require_program(client)
        control.ask(control.Action.SECRETS, command=client, environment={}, cwd=os.getcwd())
        with Signals() as signals, suppress(_Stopped):
            self._signalled = signals.caught
            with self.serving(server_command) as variables:
                if not self._recorded:
                    os.write(2, f"receipt: nothing is recording; the server's log is {self._log}\n".encode())
                child = start(client, os.environ | variables)
                try:
                    return signals.wait(child, self._while_client_runs)
                finally:
                    child.terminate()
        return 128 + signals.caught[0]

    @contextmanager
    def serving(self, server_command: str) -> Iterator[dict[str, str]]:
        """Start the server, give the variables that lead a client to it, and stop it. Raises ServerError if it dies."""
        block = self._begin(server_command)
        self._log, self._recorded = block["path"], bool(block["changes"])
        with open(self._log, "ab") as log:
            server = ServerProcess(server_command, _environment_before(block["changes"]), log)
        number = None
        try:
            self._wait_until_ready(server)
            ready = control.ask(control.Action.SERVE_READY, url=self._url, own_ports=list(self._own_ports))
            number = ready["server"] if ready else None
            yield block["base_urls"] | {LOG_VARIABLE: self._log}
            if number:
                control.ask(control.Action.SERVE_STOPPING, server=number)
            if self._has_died(server):
                raise self._failure(f"{ending(shell_status(server.returncode() or 0))} while the client ran")
        finally:
            self._stop(server, number)

    def _begin(self, server_command: str) -> dict[str, Any]:
        self._engine = recognise(command=" ".join(_words(server_command)))
        if is_up(self._destination, self._own_ports):
            advice = "Stop that server or choose another port. It has been left alone."
            raise ReceiptError(f"Something already listens on {self._destination.authority}.", advice)
        words = [*_words(server_command), self._url]
        control.ask(control.Action.SECRETS, command=words, environment=dict(os.environ), cwd=os.getcwd())
        block = control.ask(control.Action.SERVE_BEGIN, url=self._url, pid=os.getpid(), labels=self._labels)
        if not block:
            descriptor, path = tempfile.mkstemp(prefix="receipt-serve-", suffix=".log")
            os.close(descriptor)
            return {"path": path, "changes": {}, "base_urls": base_urls(self._url)}
        if "clash" in block:
            advice = "Run blocks one after another, or label each request with X-Receipt-Mode."
            raise ReceiptError(f"A block of the mode {block['clash']} is still running.", advice)
        return block

    def _has_died(self, server: ServerProcess) -> bool:
        # With `engine | tee log` the status is tee's, which is 0 even if the engine crashed.
        code = server.returncode()
        return bool(code) or (code == 0 and not is_up(self._destination, self._own_ports))

    def _require_recorder(self) -> None:
        if self._recorded and control.is_gone():
            raise ServerError("The recorder was killed, so the server is stopped.", "`receipt seal` recovers the run.")

    def _while_client_runs(self, _client: int) -> float:
        self._require_recorder()
        return RECORDER_CHECK_S

    def _is_ready(self) -> bool:
        """An engine that is still loading refuses, or answers 503. A 401 or 404 comes from one that is up."""
        reply = fetch(self._destination, self._root + self._ready_path, self._own_ports)
        if self._engine is UNKNOWN:
            self._engine = recognise(server_header=reply.server_header, reply=reply.body or "")
        if _is_answer(reply.status) and self._engine.ready_route and self._ready_path == DEFAULT_READY_PATH:
            reply = fetch(self._destination, self._root + self._engine.ready_route, self._own_ports)
        return _is_answer(reply.status)

    def _wait_until_ready(self, server: ServerProcess) -> None:
        deadline = time.monotonic() + self._timeout_s
        while not self._signalled and not self._is_ready():
            if (code := server.returncode()) is not None:
                raise self._failure(f"{ending(shell_status(code))} before it was ready")
            if time.monotonic() > deadline:
                raise self._failure(f"didn't answer at {self._url} within {self._timeout_s:g} s (--timeout)")
            self._require_recorder()
            time.sleep(POLL_S)
        if self._signalled:
            raise _Stopped

    def _failure(self, what: str) -> ServerError:
        errors, last = log_excerpt(self._log, self._engine.fault_lines)
        if errors:
            lines = [*errors, "", "The log ends:", *last]
            return ServerError(f"The server {what}. These lines of its log report errors:", "\n".join(lines))
        return ServerError(f"The server {what}. Its log {'ends:' if last else 'is empty.'}", "\n".join(last))

    def _stop(self, server: ServerProcess, number: int | None) -> None:
        unasked = self._has_died(server)
        code, survivors = server.stop()
        left = leftovers(survivors)
        if is_up(self._destination, self._own_ports):
            left["open_ports"] = sorted({*left["open_ports"], self._destination.port})
        ended = {"exit_status": code and shell_status(code), "unasked": unasked}
        control.ask(control.Action.SERVE_END, server=number, own_ports=list(self._own_ports), **ended, **left)


def _is_answer(status: int | None) -> bool:
    return status is not None and (status < 500 or status == 501)
