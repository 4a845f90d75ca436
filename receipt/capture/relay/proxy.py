"""The relay's proxy port: plain proxy requests, tunnels, and the Python hook's requests for a connection."""

import socket
from contextlib import suppress
from functools import partial

from receipt.capture.addresses import Destination, parse_url
from receipt.capture.relay.framing import request_line
from receipt.capture.relay.link import Context, Link
from receipt.capture.relay.loop import EVENT_READ, listen, prepare
from receipt.capture.relay.routes import ORIGIN, Route
from receipt.schemas.errors import ReceiptError

NO_TOKEN = (
    b'HTTP/1.1 407 Proxy Authentication Required\r\nProxy-Authenticate: Basic realm="receipt"\r\n'
    b"Content-Length: 0\r\nConnection: close\r\n\r\n"
)
TUNNEL_OPEN = b"HTTP/1.1 200 Connection established\r\n\r\n"
HOOK_WAIT_S = 30


class ProxyLink(Link):
    def __init__(self, context: Context, sock: socket.socket) -> None:
        super().__init__(context, sock, "proxy")
        self.rewrites = True
        self._tunnel = False
        self._origin = b""  # the last request's method and server

    def rewrite(self, head: bytes) -> bytes:
        routes = self.context.routes
        if self._tunnel:
            return super().rewrite(head)
        if not self.route and not routes.admits(head):
            self.client.send(NO_TOKEN)
            self.close()
            return b""
        if self.route and self._origin and head.startswith(self._origin):
            return routes.onward(
                head, self.route
            )  # as the last request: working out a route takes longer than relaying
        method, target = request_line(head)
        self._origin = found[0] if (found := ORIGIN.match(head)) and found[0].endswith(b"/") else b""
        try:
            host, port, tls = parse_url(target if "://" in target else f"http://{target}")
        except ReceiptError:
            host, port, tls = "", 0, True
        if tls or self.client.broken:
            self.close(reset=True)
            return b""
        route = routes.to(host, port)
        if method in ("HOOK", "HOOK-SIX"):
            ours = Destination(host, port).address in routes.own
            self._hand_over(None if ours else route, socket.AF_INET if method == "HOOK" else socket.AF_INET6)
            return b""
        if method == "CONNECT":
            self._tunnel, self.rewrites = True, route.renames_host
        if route != self.route:
            self.open(route)
        return b"" if self._tunnel and not route.via else routes.onward(head, route)

    def reached(self) -> None:
        if self._tunnel and self.route and not self.route.via:
            self.client.send(TUNNEL_OPEN)

    def _hand_over(self, route: Route | None, family: int) -> None:
        """Reach the server first, then name a port that accepts once: the hooked socket carries only its own bytes."""

        def answer(number: int) -> None:
            self.client.send(b"%d\n" % number)
            self.close()

        def dialled(route: Route, server: socket.socket | None, error: int) -> None:
            if not server:
                self.context.notify("refused", route.destination, self.context.loop.now(), "")
                return answer(-error)
            try:
                return answer(_accept_once(self.context, listen(family=family), server, route))
            except OSError:
                server.close()
                return answer(0)

        if route and route.journaled:
            self.context.loop.dial(route.destination, partial(dialled, route))
        else:
            answer(0)


def _accept_once(context: Context, door: socket.socket, server: socket.socket, route: Route) -> int:
    def finish(_events: int = 0) -> None:
        if door.fileno() < 0:
            return
        context.loop.watch(door, 0)
        with door, suppress(OSError):
            Link(context, prepare(door.accept()[0]), "hook").open(route, server)
            return
        server.close()

    context.loop.watch(door, EVENT_READ, finish)
    context.loop.later(HOOK_WAIT_S, finish)
    port: int = door.getsockname()[1]
    return port
