"""A server that `shrink` starts itself, so that it can have a fresh one whenever it needs."""

import os
from contextlib import ExitStack, suppress

from receipt.capture.suite.serving import DEFAULT_READY_PATH, LOG_VARIABLE, Block, ServerError
from receipt.send.factory import MODE

START_S = 1800.0


class OwnServer:
    def __init__(self, url: str, command: str) -> None:
        self._url, self._command = url, command
        self._running = ExitStack()
        self._log: str | None = None

    def restart(self) -> None:
        self.stop()
        block = Block(self._url, {"mode": MODE}, DEFAULT_READY_PATH, START_S)
        self._log = self._running.enter_context(block.serving(self._command))[LOG_VARIABLE]

    def stop(self) -> None:
        with suppress(ServerError):  # It had died, which the trial has noticed too.
            self._running.close()
        if self._log:
            os.unlink(self._log)
        self._log = None
