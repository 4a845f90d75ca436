"""Servers on loopback for tests: one that a test scripts byte by byte, and the simulator."""

import json
import socket
import subprocess
import sys
import threading
import time
from contextlib import contextmanager, suppress
from http.client import parse_headers

from tests.drafts import whole
from tests.support import ROOT, free_port

SIMULATOR = ROOT / "examples" / "simulator"
STREAM_HEAD = b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n"


def reply(body, status=200, headers=""):
    body = body if isinstance(body, bytes) else (body if isinstance(body, str) else json.dumps(body)).encode()
    return f"HTTP/1.1 {status} X\r\nContent-Length: {len(body)}\r\n{headers}\r\n".encode() + body


def chunk(text):
    data = text if isinstance(text, bytes) else text.encode()
    return b"%x\r\n%b\r\n" % (len(data), data)


class Request:
    def __init__(self, sock, file, line):
        self.sock, self.send = sock, sock.sendall
        self.method, self.target, _ = line.decode().split()
        self.headers = parse_headers(file)
        if self.headers["Expect"]:
            self.send(b"HTTP/1.1 100 Continue\r\n\r\n")
        self.body = file.read(int(self.headers["Content-Length"] or 0))
        while self.headers["Transfer-Encoding"] and (size := int(file.readline(), 16)):
            self.body += file.read(size + 2)[:-2]
        if self.headers["Transfer-Encoding"]:
            file.readline()

    def close(self):
        self.sock.shutdown(socket.SHUT_RDWR)


class Scripted:
    """Calls `script` with each request. By default it is an engine whose cache hits on a repeated body."""

    def __init__(self, script=None, host="127.0.0.1", wrap=lambda sock: sock, raw=False):
        self._script, self._wrap, self._raw = script or self._engine, wrap, raw
        self._listener = socket.create_server(
            (host, 0), backlog=1024, family=socket.AF_INET6 if ":" in host else socket.AF_INET
        )
        self.port = self._listener.getsockname()[1]
        self.url = f"http://{f'[{host}]' if ':' in host else host}:{self.port}"
        self.requests = []

    def __enter__(self):
        threading.Thread(target=self._accept, daemon=True).start()
        return self

    def __exit__(self, *_):
        with suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    @property
    def posts(self):
        return [request for request in self.requests if request.method == "POST"]

    def _engine(self, request):
        repeats = sum(other.body == request.body for other in self.posts) > 1
        request.send(reply(whole(cached=999 * repeats)) if request.method == "POST" else reply("{}", 404))

    def _accept(self):
        with suppress(OSError):
            while True:
                threading.Thread(target=self._serve, args=self._listener.accept()[:1], daemon=True).start()

    def _serve(self, sock):
        with suppress(OSError, ValueError), sock:
            sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            if self._raw:
                return self._script(sock)
            with self._wrap(sock) as wrapped, wrapped.makefile("rb") as file:
                while line := file.readline():
                    self.requests.append(request := Request(wrapped, file, line))
                    self._script(request)
        return None


def posts_only(script):
    """Keeps the recorder's own scrapes away from a script."""
    return lambda request: script(request) if request.method != "GET" else request.send(reply("{}", 404))


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)


def listens(port):
    with socket.socket() as sock:
        return sock.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def running(command, port, **options):
    with subprocess.Popen(list(map(str, command)), **{"stdout": subprocess.DEVNULL, **options}) as process:
        try:
            wait_until(lambda: process.poll() is not None or listens(port))
            assert process.poll() is None
            yield f"http://127.0.0.1:{port}"
        finally:
            process.terminate()


def simulator(*arguments, **options):
    port = free_port()
    return running([sys.executable, SIMULATOR, "--port", port, *arguments], port, **options)
