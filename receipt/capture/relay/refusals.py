"""Shows a client that no hook reaches that its server refused the connection, as faithfully as a relay can.

Such a client is already connected to the relay when the relay learns where it wants to go, so it can't be refused any
more. It normally gets a reset, which most clients treat like a refusal. Two don't: urllib in a Python without the hook,
and a retrying curl that wasn't found through PATH. Their loops that wait for a server would end, so they get a reply
that keeps those going. That reply is never stored as the server's.
"""

import re
import socket
import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import pairwise

from receipt.capture.addresses import Destination, is_loopback
from receipt.capture.relay.framing import request_line
from receipt.capture.relay.loop import Loop

USER_AGENT = re.compile(rb"\nuser-agent:[ \t]*([^\r\n]*)", re.IGNORECASE)
URLLIB, CURL = "Python-urllib/", "curl/"
# urllib raises URLError for a refusal, but not for a reset. Nothing can listen on port 0, and an https address doesn't
# go through http_proxy, so urllib follows this redirect and meets a real refusal.
TO_A_CLOSED_PORT = (
    b"HTTP/1.1 303 See Other\r\nLocation: https://127.0.0.1:0/\r\nContent-Length: 0\r\nConnection: close\r\n\r\n"
)
# `curl --retry-connrefused` tries again after a refusal or after this status, but not after a reset.
TRY_AGAIN = b"HTTP/1.1 503 Service Unavailable\r\nContent-Length: 0\r\nConnection: close\r\n\r\n"
CURL_HEAD_START_S = 0.5  # curl's clock for --retry-max-time started a little before we first saw it


@dataclass
class CurlRetries:
    """How long one curl process will go on trying. Its last try must get a reset, so that curl reports a failure."""

    pid: int
    left: int
    deadline_s: float


class Refusals:
    def __init__(self, loop: Loop) -> None:
        self._loop = loop
        self._families: dict[str, set[int]] = defaultdict(set)
        self._up: set[str] = set()
        self._curls: dict[tuple[int, str], CurlRetries] = {}

    def reached(self, destination: Destination, family: int) -> None:
        self._families[destination.address].add(family)
        self._up.add(destination.address)

    def refused(self, destination: Destination) -> None:
        self._up.discard(destination.address)

    def is_up(self, destination: Destination) -> bool:
        """Whether the last try to connect succeeded."""
        return destination.address in self._up

    def is_wrong_family(self, destination: Destination, family: int) -> bool:
        """Python tries `localhost` over both IPv6 and IPv4. Being refused on the one that the server doesn't use
        says nothing about the server."""
        used = self._families.get(destination.address, {socket.AF_INET})
        return is_loopback(destination.host) and family not in used

    def choose_reply(self, head: bytes, client_port: int, done: Callable[[bytes], None]) -> None:
        """Call `done` with what to send the client, or with nothing if it should be reset."""
        found = USER_AGENT.search(head)
        agent = found[1].decode("latin-1") if found else ""
        if agent.startswith(URLLIB):
            done(TO_A_CLOSED_PORT)
        elif agent.startswith(CURL):
            answer = partial(self._answer_curl, request_line(head)[1], done)
            self._loop.in_thread(partial(_retrying_curl, client_port), answer)
        else:
            done(b"")

    def _answer_curl(self, target: str, done: Callable[[bytes], None], curl: CurlRetries | None) -> None:
        if not curl:
            return done(b"")
        curl = self._curls.setdefault((curl.pid, target), curl)
        curl.left -= 1
        if curl.left >= 0 and time.monotonic() < curl.deadline_s:
            return done(TRY_AGAIN)
        del self._curls[curl.pid, target]
        return done(b"")


def _retrying_curl(client_port: int) -> CurlRetries | None:
    """The retry settings of the curl that is connected from this port, if it was told to retry refusals."""
    import psutil  # only now, to keep the relay small and quick to start

    for pid in reversed(psutil.pids()):
        with suppress(psutil.Error, OSError, SystemError, ValueError):
            process = psutil.Process(pid)
            if process.name() != "curl" or "--retry-connrefused" not in (words := process.cmdline()):
                continue
            if any(held.laddr and held.laddr.port == client_port for held in process.net_connections("tcp")):
                value_after = dict(pairwise(words))
                longest_s = float(value_after.get("--retry-max-time", 0)) or float("inf")
                deadline_s = time.monotonic() + longest_s - CURL_HEAD_START_S
                return CurlRetries(pid, int(value_after.get("--retry", 0)), deadline_s)
    return None
