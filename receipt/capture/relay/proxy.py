"""The relay's proxy port: plain proxy requests, tunnels, and the questions that the hooks for Python and curl ask."""

import socket
from functools import partial

from receipt.capture.addresses import Destination, is_loopback, parse_url
from receipt.capture.relay.framing import request_line
from receipt.capture.relay.handover import HandOver
from receipt.capture.relay.knock import Knock
from receipt.capture.relay.link import Context, Link
from receipt.capture.relay.routes import ORIGIN, Route
from receipt.schemas.errors import ReceiptError

NO_TOKEN = (
    b'HTTP/1.1 407 Proxy Authentication Required\r\nProxy-Authenticate: Basic realm="receipt"\r\n'
    b"Content-Length: 0\r\nConnection: close\r\n\r\n"
)
TUNNEL_OPEN = b"HTTP/1.1 200 Connection established\r\n\r\n"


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
            # It goes where the last request went. Working out the route again would take longer than relaying it.
            return routes.onward(head, self.route)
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
            self._hand_over(Destination(host, port), route, socket.AF_INET if method == "HOOK" else socket.AF_INET6)
            return b""
        if method == "KNOCK":
            if route.journaled:
                Knock(self.context, route, self, partial(ProxyLink, self.context))
            else:
                self.client.send(b"0\n")
            return b""
        if method == "CONNECT":
            self._tunnel, self.rewrites = True, route.renames_host
        if route != self.route:
            self.open(route)
        return b"" if self._tunnel and not route.via else routes.onward(head, route)

    def reached(self) -> None:
        if self._tunnel and self.route and not self.route.via:
            self.client.send(TUNNEL_OPEN)

    def _hand_over(self, asked: Destination, route: Route, family: int) -> None:
        def answer(number: int) -> None:
            self.client.send(b"%d\n" % number)
            self.close()

        way, _ = self.context.routes.own.get(asked.address, ("hook", ""))
        # Our own ports listen only over IPv4. The hook blocks its client, so it doesn't wait for a far server.
        is_far_and_up = not is_loopback(route.destination.host) and self.context.refusals.is_up(route.destination)
        if route.journaled and (way == "hook" or (family == socket.AF_INET and not is_far_and_up)):
            HandOver(self.context, route, way, family, answer)
        else:
            answer(0)
