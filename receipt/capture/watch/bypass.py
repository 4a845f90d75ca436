"""Notices connections to an engine that did not go through the relay.

Polling live connections would miss nearly all short ones, but each leaves a TIME_WAIT row for a minute.
"""

from collections.abc import Iterable

from receipt.capture.addresses import Destination, is_loopback
from receipt.journal import notes
from receipt.journal.sink import Sink
from receipt.pins import system

SCAN_S = 45.0  # as seldom as that minute allows, because one scan can take tens of milliseconds
MOST_KEPT = 50_000  # past this many connections, those that involve no known engine are forgotten


class Bypasses:
    """A connection is known by its client's port."""

    def __init__(self, sink: Sink) -> None:
        self._sink = sink
        self._before = system.connections()
        self._seen: set[system.Connection] = set()
        self._returned: set[system.Connection] = set()
        self.own_ports: set[int] = set()  # the recorder's connections, and those of an engine to itself
        self.engine_ports: set[int] = set()

    def scan(self) -> None:
        if len(self._seen) > MOST_KEPT:
            self._seen = {each for each in self._seen if not self.engine_ports.isdisjoint((each.port, each.far_port))}
        self._seen |= system.connections() or set()

    def new_clients(self, engine: Destination) -> set[int]:
        """Those that have connected to the engine since the last call."""
        self.scan()
        new = {each for each in self._seen - self._returned if engine.port in (each.port, each.far_port)}
        self._returned |= new
        return _clients(new, engine)

    def finish(self, engines: Iterable[Destination]) -> None:
        if self._before is None:
            why = "this system doesn't list connections that have ended"
            self._sink.unavailable("connections that bypassed the recorder", why)
            return
        self.scan()
        for engine in engines:
            if strangers := _clients(self._seen, engine) - _clients(self._before, engine) - self.own_ports:
                self._sink.note(notes.Bypassed(address=engine.address, connections=len(strangers)))


def _clients(connections: set[system.Connection], engine: Destination) -> set[int]:
    """Docker passes a published port's connections on to the same port of the container. Those are no new clients."""
    incoming = {each.far_port for each in connections if each.port == engine.port}
    outgoing = [each for each in connections if each.far_port == engine.port]
    return incoming | {each.port for each in outgoing if not (each.leaves_machine and is_loopback(engine.host))}
