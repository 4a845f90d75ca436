"""Answers the Python hook's request for a connection.

The answer is a port that accepts one connection (the door). The client's socket then carries only the client's own
bytes, with no proxy handshake in front of them.
"""

import socket
from collections.abc import Callable
from contextlib import suppress

from receipt.capture.addresses import is_loopback
from receipt.capture.relay.link import Context, Link
from receipt.capture.relay.loop import EVENT_READ, Dialled, listen, prepare
from receipt.capture.relay.routes import Route

# How long to wait for the server before answering the hook. A refusal comes sooner than this. A server whose backlog is
# full takes longer, and we can't wait for it, because the hook blocks the client's event loop meanwhile.
LOCAL_PATIENCE_S, REMOTE_PATIENCE_S = 0.005, 0.25
DOOR_OPEN_S = 30


class HandOver:
    """Connects to the server first, so that the hook can report a refusal. The client may still arrive before it."""

    def __init__(self, context: Context, route: Route, way: str, family: int, answer: Callable[[int], None]) -> None:
        self._way = way
        self._context, self._route, self._family, self._answer = context, route, family, answer
        self._answered = False
        self._result: tuple[socket.socket | None, int] | None = None
        self._taker: Dialled | None = None
        loop = context.loop
        loop.dial(route.destination, self._dialled)
        loop.later(LOCAL_PATIENCE_S if is_loopback(route.destination.host) else REMOTE_PATIENCE_S, self._open_door)

    def _dialled(self, server: socket.socket | None, error: int) -> None:
        self._result = server, error
        if self._taker:
            self._taker(server, error)
        elif server:
            self._open_door()
        elif not self._answered:
            self._answered = True
            self._record_refusal()
            self._answer(-error)

    def _record_refusal(self) -> None:
        context, destination = self._context, self._route.destination
        if self._way != "hook" or not context.refusals.is_wrong_family(destination, self._family):
            context.note_refusal(destination)

    def _give_to(self, taker: Dialled) -> None:
        if self._result:  # `taker` isn't stored, because the door's timer would keep its closed link in memory
            taker(*self._result)
        else:
            self._taker = taker

    def _open_door(self) -> None:
        if self._answered:
            return
        self._answered = True
        try:
            self._door = listen(family=self._family)
        except OSError:
            self._give_to(_hang_up)
            self._answer(0)
            return
        self._context.loop.watch(self._door, EVENT_READ, self._shut_door)
        self._context.loop.later(DOOR_OPEN_S, self._shut_door)
        self._answer(self._door.getsockname()[1])

    def _shut_door(self, _events: int = 0) -> None:
        if self._door.fileno() < 0:
            return
        self._context.loop.watch(self._door, 0)
        with self._door, suppress(OSError):
            link = Link(self._context, prepare(self._door.accept()[0]), self._way)
            link.rewrites = self._route.renames_host
            link.open(self._route, self._give_to)
            return
        self._give_to(_hang_up)


def _hang_up(server: socket.socket | None, _error: int) -> None:
    if server:
        server.close()
