"""The relay's event loop: sockets, timers, name look-ups, and the clock by which reads are timed."""

import errno
import heapq
import itertools
import select
import socket
import sys
import threading
import time
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

from receipt.capture.addresses import Destination

READ_BYTES = 1 << 16
EVENT_READ, EVENT_WRITE = select.POLLIN, select.POLLOUT  # epoll's are the same
EITHER_EVENT = EVENT_READ | EVENT_WRITE
# The `selectors` module would add about a tenth to the work that we do for each event.
POLLER, UNITS_PER_S = (select.epoll, 1) if hasattr(select, "epoll") else (select.poll, 1000)
KERNEL_STAMPS = sys.platform == "linux"
SO_TIMESTAMPNS = 35  # Linux; the socket module doesn't name it
LATE_NS = 25_000_000

Result = TypeVar("Result")
Handler = Callable[[int], None]
Dialled = Callable[[socket.socket | None, int], None]  # the connected socket, or None and an errno


def prepare(sock: socket.socket) -> socket.socket:
    sock.setblocking(False)
    sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    if KERNEL_STAMPS:
        sock.setsockopt(socket.SOL_SOCKET, SO_TIMESTAMPNS, 1)
    return sock


def listen(port: int = 0, family: int = socket.AF_INET) -> socket.socket:
    host = "::1" if family == socket.AF_INET6 else "127.0.0.1"
    return prepare(socket.create_server((host, port), family=family, backlog=4096))


class Loop:
    def __init__(self, origin_ns: int) -> None:
        self.origin_ns = origin_ns
        self._poller = POLLER()
        self._watched: dict[int, tuple[int, Handler]] = {}
        self._forgotten: set[int] = set()
        self._timers: list[tuple[float, int, Callable[[], None]]] = []
        self._spares: dict[socket.socket, str] = {}  # connections that no client has yet, with their addresses
        self._order = itertools.count()
        self._from_threads: deque[Callable[[], None]] = deque()
        self._wake, self._waker = socket.socketpair()
        self.watch(self._wake, EVENT_READ, self._run_from_threads)
        self.reads = self.late_reads = self.max_lag_ns = 0
        self.notable_lag_ns = 0  # A shorter wait is neither late nor the longest yet.
        self.sync_clocks()

    def now(self) -> int:
        return time.monotonic_ns() - self.origin_ns

    def sync_clocks(self) -> None:
        """The kernel stamps reads with wall-clock time. Measure its offset from our clock, best of three readings."""
        readings = [(self.now(), time.time_ns(), self.now()) for _ in range(3)]
        before, wall, after = min(readings, key=lambda reading: reading[2] - reading[0])
        self.wall_offset_ns = wall - (before + after) // 2

    def note_lag(self, lag_ns: int) -> None:
        """A read waited this long for us."""
        self.late_reads += lag_ns > LATE_NS
        self.max_lag_ns = max(self.max_lag_ns, lag_ns)
        self.notable_lag_ns = min(self.max_lag_ns, LATE_NS)

    def watch(self, file: Any, events: int, handler: Handler | None = None) -> None:
        """Call `handler` for these events from now on; for no events, forget the file."""
        descriptor = file.fileno()
        if events and handler:
            (self._poller.modify if descriptor in self._watched else self._poller.register)(descriptor, events)
            self._watched[descriptor] = events, handler
        elif self._watched.pop(descriptor, None):
            self._poller.unregister(descriptor)
            self._forgotten.add(descriptor)

    def later(self, seconds: float, action: Callable[[], None]) -> None:
        heapq.heappush(self._timers, (time.monotonic() + seconds, next(self._order), action))

    def turn(self, longest_s: float) -> bool:
        """Handle what is ready, and say whether anything was."""
        timers, forgotten, watched = self._timers, self._forgotten, self._watched
        wait_s = timers[0][0] - time.monotonic() if timers else longest_s
        ready = self._poller.poll((0 if wait_s < 0 else wait_s if wait_s < longest_s else longest_s) * UNITS_PER_S)
        forgotten.clear()
        polled_s = time.monotonic()  # timers that fall due later wait for the next turn, so events come first
        for descriptor, events in ready:
            if descriptor not in forgotten:  # its number may already be another socket's
                wanted, handler = watched[descriptor]
                handler(events if events <= EITHER_EVENT else wanted)  # an error shows in the next call
        while timers and timers[0][0] <= polled_s:
            heapq.heappop(timers)[2]()
        return bool(ready)

    def keep_spare(self, destination: Destination, sock: socket.socket, seconds: float) -> None:
        """The next dial gets this connection, so that the server sees no more of them than its clients make."""

        def expire() -> None:
            if self._spares.pop(sock, None):
                sock.close()

        self._spares[sock] = destination.address
        self.later(seconds, expire)

    def dial(self, destination: Destination, done: Dialled) -> None:
        host, port, _ = destination
        if spare := next((sock for sock, address in self._spares.items() if address == destination.address), None):
            del self._spares[spare]
            done(spare, 0)
        elif host == "localhost":
            self._connect([(socket.AF_INET, ("127.0.0.1", port)), (socket.AF_INET6, ("::1", port))], done)
        elif found := _resolve(host, port, socket.AI_NUMERICHOST):
            self._connect(found, done)
        else:  # a slow name server must not stall the streams
            self.in_thread(partial(_resolve, host, port, 0), lambda found: self._connect(found, done))

    def in_thread(self, work: Callable[[], Result], done: Callable[[Result], None]) -> None:
        """Do slow work on another thread, then call `done` with its result on the loop's own."""

        def run() -> None:
            self._from_threads.append(partial(done, work()))
            self._waker.send(b".")

        threading.Thread(target=run, daemon=True).start()

    def _run_from_threads(self, _events: int) -> None:
        self._wake.recv(READ_BYTES)
        while self._from_threads:
            self._from_threads.popleft()()

    def _connect(self, candidates: list[tuple[int, Any]], done: Dialled, first_error: int = 0) -> None:
        if not candidates:
            return done(None, first_error or errno.EHOSTUNREACH)
        (family, address), *rest = candidates
        try:
            sock = prepare(socket.socket(family))
        except OSError as error:
            return self._connect(rest, done, first_error or error.errno or errno.EIO)

        def settle(error: int) -> None:
            self.watch(sock, 0)
            # A server that accepts, answers and resets at once was reached all the same.
            if error in (0, errno.ECONNRESET, errno.EPIPE):
                return done(sock, 0)
            sock.close()
            return self._connect(rest, done, first_error or error)

        status = sock.connect_ex(address)
        if status != errno.EINPROGRESS:
            return settle(status)
        return self.watch(sock, EVENT_WRITE, lambda _: settle(sock.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR)))


def _resolve(host: str, port: int, flags: int) -> list[tuple[int, Any]]:
    try:
        return [(row[0], row[4]) for row in socket.getaddrinfo(host, port, type=socket.SOCK_STREAM, flags=flags)]
    except (OSError, UnicodeError, OverflowError):
        return []
