"""One socket of a relayed connection, plain or TLS."""

import socket
import ssl
import struct
from contextlib import suppress
from functools import cache
from time import monotonic_ns

from receipt.capture.relay.loop import EVENT_READ, EVENT_WRITE, READ_BYTES, Handler, Loop

UNPACK_TIMESPEC = struct.Struct("@ll").unpack


class End:
    """A socket and the bytes that it couldn't send yet. While many wait, the other end stops reading."""

    def __init__(self, loop: Loop, handler: Handler, sock: socket.socket | None = None) -> None:
        self._loop = loop
        self._handler = handler
        self._events = 0
        self._shut = False
        self.sock = sock  # None until connected, and once closed
        self.unsent = b""
        self.ended = False  # nothing more will come from it
        self.broken = False  # nothing more can go to it
        self.readable_since_ns = 0

    @property
    def backlog(self) -> int:
        return len(self.unsent)

    def receive(self) -> tuple[bytes | None, int]:
        """Bytes and their arrival time: empty at the end of the stream, None if there are none yet.

        This runs for every streamed event, so it calls as few functions as it can.
        """
        if self.sock is None:
            return None, 0
        try:
            data, stamps, _, _ = self.sock.recvmsg(READ_BYTES, 64)
        except BlockingIOError:
            return None, 0
        loop = self._loop
        now = monotonic_ns() - loop.origin_ns
        if not stamps:
            return data, now
        seconds, nanoseconds = UNPACK_TIMESPEC(stamps[0][2])
        arrived = seconds * 1_000_000_000 + nanoseconds - loop.wall_offset_ns
        loop.reads += 1
        if now - arrived > loop.notable_lag_ns:  # Time spent waiting for a slow reader doesn't count as our lag.
            loop.note_lag(now - max(arrived, self.readable_since_ns))
        return data, arrived if arrived < now else now

    def send(self, data: bytes = b"") -> None:
        if self.unsent:
            data = self.unsent + data
        if data and self.sock is not None:
            try:
                sent = self.sock.send(data)
                data = b"" if sent == len(data) else data[sent:]
            except BlockingIOError:
                pass
            except OSError:
                self.broken = True
        self.unsent = b"" if self.broken else data

    def follow(self, other: "End") -> None:
        """Choose the events to wait for, and pass on the other end's close once all its bytes have been sent."""
        if not self.sock:
            return
        if other.ended and not self.backlog and not self._shut:
            self._shut = True
            with suppress(OSError):
                self.sock.shutdown(socket.SHUT_WR)
        events = EVENT_WRITE if self.unsent else 0
        if not self.ended and other.backlog < READ_BYTES:
            events |= EVENT_READ
        if events != self._events:
            if events & ~self._events & EVENT_READ:
                self.readable_since_ns = self._loop.now()
            self._events = events
            self._loop.watch(self.sock, events, self._handler)

    def close(self, reset: bool = False) -> None:
        self.ended = self.broken = True
        if sock := self.sock:
            self.sock = None
            self._loop.watch(sock, 0)
            if reset:
                with suppress(OSError):
                    sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            sock.close()


@cache
def trusted() -> ssl.SSLContext:
    return ssl.create_default_context()


class TlsEnd(End):
    """TLS through memory buffers, so that the kernel's arrival time of each read is still available."""

    def __init__(self, loop: Loop, handler: Handler, host: str) -> None:
        super().__init__(loop, handler)
        self._incoming, self._outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        self._tls = trusted().wrap_bio(self._incoming, self._outgoing, server_hostname=host)
        self._plain = b""

    @property
    def backlog(self) -> int:
        return len(self.unsent) + len(self._plain)

    def send(self, data: bytes = b"") -> None:
        self._plain += data
        try:
            self._tls.do_handshake()
            while self._plain:
                self._plain = self._plain[self._tls.write(self._plain) :]
        except ssl.SSLWantReadError:
            pass
        except ssl.SSLError:
            self.broken, self._plain = True, b""
        super().send(self._outgoing.read())

    def receive(self) -> tuple[bytes | None, int]:
        data, arrived = super().receive()
        if not data:
            return data, arrived
        self._incoming.write(data)
        plain = b""
        try:
            while piece := self._tls.read(READ_BYTES):
                plain += piece
        except ssl.SSLWantReadError:
            self.send()
            return plain or None, arrived
        return plain, arrived  # the server's close_notify; its FIN follows
