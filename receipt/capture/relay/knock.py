"""Answers `hook/curl.sh`, which asks whether a server is there before it runs curl.

If it is, curl uses the usual proxy port, and gets the connection that we have just made. If it is not, curl is sent to
a proxy port of its own, which refuses it too. That port opens as soon as the server's does, for a curl that retries.
"""

import socket
from collections.abc import Callable
from contextlib import suppress

from receipt.capture.relay.link import Context, Link
from receipt.capture.relay.loop import EVENT_READ, listen, prepare
from receipt.capture.relay.routes import Route

LOOK_AGAIN_S = 0.05
PATIENCE_S = 0.25  # a refusal comes sooner than this
SPARE_S = 0.5  # how long a connection waits for curl; a server with one thread serves nobody else meanwhile


class Knock:
    def __init__(self, context: Context, route: Route, asker: Link, welcome: Callable[[socket.socket], object]) -> None:
        """`asker` stays open for as long as curl runs. `welcome` takes a connection to a proxy port."""
        self._context, self._destination, self._asker, self._welcome = context, route.destination, asker, welcome
        self._answered, self._port = False, 0
        self._door: socket.socket | None = None
        self._look()
        context.loop.later(PATIENCE_S, self._answer)

    def _answer(self) -> None:
        if not self._answered:
            self._answered = True
            self._asker.client.send(b"%d\n" % self._port)

    def _look(self) -> None:
        loop = self._context.loop
        if self._asker.client.sock and not self._door:
            loop.dial(self._destination, self._dialled)
        elif self._asker.client.sock:
            loop.later(LOOK_AGAIN_S, self._look)
        elif self._door:
            loop.watch(self._door, 0)
            self._door.close()

    def _dialled(self, server: socket.socket | None, _error: int) -> None:
        context, now = self._context, self._context.loop.now()
        if server:
            context.notify("connected", self._destination, now, server.getsockname()[1])
            context.loop.keep_spare(self._destination, server, SPARE_S)
            if self._port:
                self._open_door()
        elif not self._answered:
            context.note_refusal(self._destination)
            with suppress(OSError), listen() as unused:
                self._port = unused.getsockname()[1]
        self._answer()
        if self._port and (self._door or not server):
            context.loop.later(LOOK_AGAIN_S, self._look)

    def _open_door(self) -> None:
        with suppress(OSError):
            self._door = listen(self._port)
            self._context.loop.watch(self._door, EVENT_READ, self._let_in)

    def _let_in(self, _events: int) -> None:
        assert self._door
        with suppress(OSError):
            self._welcome(prepare(self._door.accept()[0]))
