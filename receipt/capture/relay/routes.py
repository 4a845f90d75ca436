"""What the relay was told at its start, and where each request goes."""

import base64
import hmac
import re
from dataclasses import dataclass, field
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

from receipt.capture.addresses import Destination, is_loopback, parse_url

PROXY_USER = "receipt"
PROXY_CREDENTIALS = re.compile(rb"\nproxy-authorization:[ \t]*basic +(\S+)", re.IGNORECASE)
PROXY_HEADERS = re.compile(rb"\n(?i:proxy-(?:authorization|connection)):[^\n]*")
HOST_HEADER = re.compile(rb"^host:[^\r\n]*", re.IGNORECASE | re.MULTILINE)
ORIGIN = re.compile(rb"^(\s*\S+) http://[^/?\s]*/?", re.IGNORECASE)


class Route(NamedTuple):
    destination: Destination
    journaled: bool
    via: Destination | None = None  # the proxy that the user already had
    renames_host: bool = False  # the client named our port, and this server may route by Host


def fixed_route(url: str) -> Route:
    destination = parse_url(url)
    return Route(destination, journaled=True, renames_host=destination.tls or not is_loopback(destination.host))


@dataclass
class Routes:
    token: str
    upstreams: dict[str, str]  # every host:port that an --upstream answers to -> its URL
    user_proxy: str | None
    own: dict[str, tuple[str, str]] = field(default_factory=dict)  # our ports, by address -> their way and upstream

    def to(self, host: str, port: int) -> Route:
        asked = Destination(host, port)
        if own := self.own.get(asked.address):
            return fixed_route(own[1])  # go straight to the upstream, or the request would be recorded twice
        if url := self.upstreams.get(asked.address):
            # The client speaks TLS itself here, if at all.
            return Route(asked if is_loopback(host) else parse_url(url)._replace(tls=False), journaled=True)
        if is_loopback(host):
            return Route(asked, journaled=True)
        return Route(asked, journaled=False, via=parse_url(self.user_proxy) if self.user_proxy else None)

    def admits(self, head: bytes) -> bool:
        offered = PROXY_CREDENTIALS.search(head)
        return bool(offered and hmac.compare_digest(offered[1], basic(PROXY_USER, self.token)))

    def onward(self, head: bytes, route: Route) -> bytes:
        """The request's head as the server, or the user's own proxy, would have received it without the relay."""
        head = named_for(route, PROXY_HEADERS.sub(b"", head))
        if not route.via:
            found = ORIGIN.match(head)  # llama-server answers 404 to the proxy form
            return found[1] + b" /" + head[found.end() :] if found else head
        proxy = urlsplit(self.user_proxy or "")
        if proxy.username is None:
            return head
        credentials = basic(unquote(proxy.username), unquote(proxy.password or ""))
        return head.replace(b"\n", b"\nProxy-Authorization: Basic " + credentials + b"\r\n", 1)


def basic(user: str, password: str) -> bytes:
    return base64.b64encode(f"{user}:{password}".encode())


def named_for(route: Route, head: bytes) -> bytes:
    if not route.renames_host:
        return head
    destination = route.destination
    host = destination.authority.removesuffix(":443" if destination.tls else ":80")
    return HOST_HEADER.sub(b"Host: " + host.encode("idna"), head, count=1)
