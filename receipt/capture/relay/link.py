"""One client connection, joined to its server."""

import itertools
import json
import socket
import ssl
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

from receipt.capture.addresses import Destination
from receipt.capture.relay.ends import End, TlsEnd
from receipt.capture.relay.framing import Piece, RequestFramer, request_line
from receipt.capture.relay.loop import EVENT_READ, EVENT_WRITE, Dialled, Loop
from receipt.capture.relay.refusals import Refusals
from receipt.capture.relay.routes import Route, Routes, named_for
from receipt.journal import frames
from receipt.schemas import dialect_of

REFUSAL_GRACE_S = 0.05  # long enough to hear the request that is being refused
LEGS = itertools.count(1)


@dataclass
class Context:
    loop: Loop
    routes: Routes
    journal: frames.FrameWriter
    notify: Callable[..., None]  # tells the recorder, which pins and scrapes servers
    refusals: Refusals
    tally: frames.Tally = field(default_factory=frames.Tally)

    def note_refusal(self, destination: Destination) -> None:
        """A client was refused before it could send a request."""
        now = self.loop.now()
        self.journal.write(frames.HOOK_REFUSED, 0, now, destination.address.encode())
        self.notify("refused", destination, now, "")


class Link:
    """Forwards each read, then journals it. It never changes or invents a reply from a server that it reached."""

    def __init__(self, context: Context, sock: socket.socket, way: str) -> None:
        self.context = context
        self.way = way
        self.client = End(context.loop, self._on_client, sock)
        self.server = End(context.loop, self._on_server)
        self.framer = RequestFramer()
        self.route: Route | None = None
        self.leg = 0
        self.rewrites = False  # whether each request's head is held until it is whole, so that it can be changed
        self._recording = self._saw_generation = self._server_reset = False
        self._head, self._head_ns = b"", 0
        self._exchange_bytes = 0
        self.settle()

    def open(self, route: Route, dialling: Callable[[Dialled], None] | None = None) -> None:
        """Connect to the route's server. `dialling` supplies a connection that was already begun."""
        loop, destination = self.context.loop, route.destination
        if self.route:
            self._write(frames.CLIENT_CLOSED, loop.now())
            self._write(frames.DONE, loop.now())
        self.server.close()
        self.route, self.leg = route, next(LEGS)
        self._recording = self._saw_generation = False
        self.server = TlsEnd(loop, self._on_server, destination.host) if destination.tls else End(loop, self._on_server)
        self._write(frames.OPEN, loop.now(), json.dumps([self.way, destination.address]).encode())
        dialling = dialling or partial(loop.dial, route.via or destination)
        dialling(partial(self._dialled, self.server))

    def rewrite(self, head: bytes) -> bytes:
        assert self.route
        return named_for(self.route, head)

    def reached(self) -> None:
        """Called once the server has accepted."""

    def close(self, reset: bool = False) -> None:
        if self.client.sock and self.route:
            self._write(frames.DONE, self.context.loop.now())
        self.client.close(reset)
        self.server.close()

    def settle(self) -> None:
        client, server = self.client, self.server
        if client.broken:
            self._client_left(self.context.loop.now())
            self.close()
        elif self._server_reset and not client.unsent:
            self.close(reset=True)
        elif client.ended and (not self.route or (server.ended and not client.unsent)):
            self.close()
        else:
            client.follow(server)
            server.follow(client)

    def _write(self, kind: int, time_ns: int, payload: bytes = b"") -> None:
        self.context.journal.write(kind, self.leg, time_ns, payload)

    def _tell(self, what: str, time_ns: int, detail: int | str = 0) -> None:
        if self.route and self.route.journaled:
            self.context.notify(what, self.route.destination, time_ns, detail)

    def _dialled(self, server: End, sock: socket.socket | None, _error: int) -> None:
        if not sock:
            if server is self.server:
                self._refused()
        elif server.broken:  # the client left or moved on meanwhile
            self._tell("connected", self.context.loop.now(), sock.getsockname()[1])
            sock.close()
        else:
            now = self.context.loop.now()
            server.sock = sock
            server.send()
            self.reached()
            if self.route:
                self.context.refusals.reached(self.route.destination, sock.family)
            self._write(frames.CONNECTED, now)
            self._tell("connected", now, sock.getsockname()[1])
            if self._saw_generation:
                self._tell("generation", now)
            self.settle()

    def _refused(self, reason: str = "") -> None:
        loop = self.context.loop
        self.server.close()
        self.server.ended, self.server.unsent = False, b""  # a clean end would look like an empty reply
        if self.route:
            self.context.refusals.refused(self.route.destination)
        self._write(frames.REFUSED, loop.now())
        self._tell("refused", loop.now(), reason)
        loop.later(REFUSAL_GRACE_S, self._choose_refusal)
        self.settle()

    def _choose_refusal(self) -> None:
        try:
            client_port = self.client.sock.getpeername()[1] if self.client.sock else 0
        except OSError:
            client_port = 0
        if client_port:
            self.context.refusals.choose_reply(self._head, client_port, self._turn_away)
        else:  # the client has left
            self.close(reset=True)

    def _turn_away(self, reply: bytes) -> None:
        if not reply:
            return self.close(reset=True)
        self.client.send(reply)
        self.server.ended = True
        return self.settle()

    def _client_left(self, time_ns: int) -> None:
        if self._recording:
            self._write(frames.CLIENT_CLOSED, time_ns)

    def _on_client(self, events: int) -> None:
        client = self.client
        if events & EVENT_WRITE:
            client.send()
        if events & EVENT_READ:
            try:
                data, arrived = client.receive()
            except OSError:
                data, arrived, client.broken = None, 0, True
            if data:
                self._forward_request(data, arrived)
            elif data is not None:
                client.ended = True
                if self.rewrites:
                    self.server.send(self.framer.held)
                self._client_left(arrived)
        self.settle()

    def _forward_request(self, data: bytes, arrived: int) -> None:
        rewrites = self.rewrites
        if not rewrites:
            self.server.send(data)
        if not self.framer.held:
            self._head_ns = arrived
        onward = b""
        seen: list[tuple[Piece, bytes, int]] = []
        for piece, part in self.framer.feed(data):
            if rewrites and piece is Piece.HEAD:
                self._pass_on(onward, seen)  # the next head may name another server
                onward, seen = b"", []
                part = self.rewrite(part)
                if not part:
                    continue
            elif not self.route:
                return self.close(reset=True)
            if rewrites:
                onward += part
            if piece is Piece.HEAD:
                self._head = part
            seen.append((piece, part, self._head_ns))
            self._head_ns = arrived
        return self._pass_on(onward, seen)

    def _pass_on(self, onward: bytes, seen: list[tuple[Piece, bytes, int]]) -> None:
        if onward:
            self.server.send(onward)
        if not (self.route and self.route.journaled):
            return
        for piece, part, time_ns in seen:
            if piece is Piece.HEAD:
                self._recording, self._exchange_bytes = True, 0
                self.context.tally.requests += 1
                self._write(frames.HEAD, time_ns, part)
                if not self._saw_generation and dialect_of(*request_line(part)):
                    self._saw_generation = True
                    if self.server.sock:  # otherwise the server may yet refuse, and `_dialled` announces it
                        self._tell("generation", time_ns)
            elif piece is Piece.BODY:
                self._write(frames.BODY, time_ns, part)
                self._exchange_bytes += len(part)
            elif piece is Piece.OPAQUE:
                self._recording = False

    def _on_server(self, events: int) -> None:
        client, server = self.client, self.server
        if events & EVENT_WRITE:
            server.send()
        if events & EVENT_READ:
            try:
                data, arrived = server.receive()
            except ssl.SSLCertVerificationError as error:
                return self._refused(f"its certificate is not trusted: {error.verify_message}")
            except OSError:
                data, arrived, self._server_reset = b"", self.context.loop.now(), True
            if data:
                client.send(data)
                # A client that only shut its sending side still listens; one that left answers with a reset.
                if client.ended and client.sock and client.sock.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR):
                    client.broken = True
                if self._recording and not client.broken:
                    context = self.context
                    context.journal.write(frames.REPLY, self.leg, arrived, data)
                    self._exchange_bytes = size = self._exchange_bytes + len(data)
                    if size > context.tally.largest_exchange_bytes and self._saw_generation:
                        context.tally.largest_exchange_bytes = size
                if events == EVENT_READ and not (client.unsent or client.broken or server.unsent):
                    return None  # the path of nearly every streamed event
            elif data is not None:
                server.ended = True
                self._write(frames.SERVER_CLOSED, arrived, b"reset" if self._server_reset else b"")
                if self._server_reset:
                    server.close()
        return self.settle()
