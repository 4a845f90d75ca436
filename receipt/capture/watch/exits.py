"""Notes how each server and each of its workers ended, whoever started them."""

from receipt.journal import notes
from receipt.journal.sink import Sink
from receipt.pins import system

LAST_WAIT_S = 1.0  # a process closes its port a moment before it has ended


class Exits:
    def __init__(self, sink: Sink) -> None:
        self._sink = sink
        self._watched: dict[system.ExitWatch, tuple[int, bool]] = {}

    def watch(self, server: int, pid: int, is_worker: bool = False) -> None:
        self._watched[system.ExitWatch(pid)] = server, is_worker

    def collect(self) -> None:
        for process in system.ended(self._watched):
            self._note(process)

    def finish(self, stopped: set[int]) -> None:
        """`stopped` holds the servers that no longer listen."""
        for process, (server, is_worker) in list(self._watched.items()):
            if server in stopped and not is_worker:
                system.ended([process], LAST_WAIT_S)
            self._note(process)

    def _note(self, process: system.ExitWatch) -> None:
        server, is_worker = self._watched.pop(process)
        status = process.finish()
        if is_worker and status:
            self._sink.note(notes.WorkerExit(server=server, pid=process.pid, exit_status=status))
        elif not is_worker and status is not None:
            self._sink.note(notes.ServerStatus(server=server, exit_status=status))
