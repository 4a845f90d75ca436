"""Stops a server that we started, with all that it started, even if we are killed first."""

import os
import secrets
import signal
import subprocess
import sys
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import BinaryIO

from receipt.capture.watch.leftovers import marked_processes
from receipt.pins import system

MARK_VARIABLE = "STARTED_BY_RECEIPT"  # by this we find a daemon, which has left both its parent and its session
STOP_S = 20.0  # from SIGTERM to SIGKILL
ORPHAN_STOP_S = 3.0  # the same once we have been killed, when nothing waits for the server's last words
POLL_S = 0.01
# The guard is a shell that waits on a pipe from us. If the pipe closes without a second line, we were killed.
GUARD = 'read session || exit; read stopped || exec "$@" "$session"'


class ServerProcess:
    """A shell command in a session of its own, so that Ctrl-C spares it and we can find all that it starts."""

    def __init__(self, command: str, environment: Mapping[str, str], log: BinaryIO) -> None:
        self._mark = secrets.token_hex(4)
        quiet = subprocess.DEVNULL
        self._guard = subprocess.Popen(
            ["/bin/sh", "-c", GUARD, "receipt-guard", sys.executable, "-P", "-m", __name__, self._mark],
            stdin=subprocess.PIPE,
            stdout=quiet,
            stderr=quiet,
            bufsize=0,
            start_new_session=True,
        )
        self._shell = subprocess.Popen(
            ["/bin/sh", "-c", command],
            env={**environment, MARK_VARIABLE: self._mark},
            stdin=quiet,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
        assert self._guard.stdin
        self._guard.stdin.write(b"%d\n" % self._shell.pid)

    def returncode(self) -> int | None:
        """None while it runs. A command that exits 0 and leaves a process in its session has started a daemon."""
        code = self._shell.poll()
        return None if code == 0 and _in_session(self._shell.pid) else code

    def stop(self) -> tuple[int | None, set[int]]:
        """The command's return code, and the processes that survived even SIGKILL."""
        survivors = stop_family(self._shell.pid, self._mark, STOP_S)
        self._guard.communicate(b"\n")
        return None if survivors else self._shell.wait(), survivors


def stop_family(session: int, mark: str, patience_s: float) -> set[int]:
    """Returns the survivors."""
    family = {*_in_session(session), *marked_processes(MARK_VARIABLE, mark)}
    family |= {descendant for pid in family for descendant in system.descendants(pid)}
    for stop in (signal.SIGTERM, signal.SIGKILL):
        for pid in sorted(family, key=lambda pid: pid != session):  # the shell first, or it would log each death
            with suppress(OSError):
                os.kill(pid, stop)
                os.kill(pid, signal.SIGCONT)  # a stopped process would not act on SIGTERM
        deadline = time.monotonic() + patience_s
        while (family := (family | _in_session(session)) & set(system.parents())) and time.monotonic() < deadline:
            time.sleep(POLL_S)
    return family


def _in_session(session: int) -> set[int]:
    members = set()
    for pid in system.parents():
        with suppress(OSError):
            if os.getsid(pid) == session:
                members.add(pid)
    return members


if __name__ == "__main__":
    stop_family(int(sys.argv[2]), sys.argv[1], ORPHAN_STOP_S)
