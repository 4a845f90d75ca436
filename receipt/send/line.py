"""Lets another thread, or a timer, hang up on a request that httpx is sending."""

import socket
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any

Callback = Callable[[], object]


class Line:
    """One request's connection, which another thread can hang up."""

    def __init__(self, drop_after_s: float | None, on_sent: Callback | None = None) -> None:
        self.hung_up, self._on_sent = False, on_sent
        self.silent_s: float | None = None  # set if it was hung up because the server was silent
        self._socket: socket.socket | None = None
        self._timer = None if drop_after_s is None else threading.Timer(drop_after_s, self.hang_up)

    def trace(self, event: str, details: dict[str, Any]) -> None:
        """httpx calls this at each step of the request."""
        if event.endswith(("connect_tcp.complete", "start_tls.complete")):
            self._socket = details["return_value"].get_extra_info("socket")
            if self.hung_up:
                self.hang_up()
        elif event.endswith("send_request_body.complete"):
            if self._timer:
                self._timer.start()
            if self._on_sent:
                self._on_sent()

    def hang_up(self) -> None:
        self.hung_up = True
        if self._socket:
            with suppress(OSError):  # it has already closed
                self._socket.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        if self._timer:
            self._timer.cancel()
