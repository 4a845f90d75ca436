"""Keeps a client's traffic in memory and has the auditor judge it, without the cost of a recorded run.

The planner asks it what evidence is short, and `receipt shrink` asks it for a verdict hundreds of times. What is handed
over is always recorded in the usual way.
"""

import base64
import json
import tempfile
import time
import zlib
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from typing import Any, cast

import httpx

from receipt import __version__
from receipt.auditors import Audit, audit_bundle
from receipt.schemas import EVENTS, EXCHANGES, FORMAT, POLICY
from receipt.seal.signing import throwaway_key
from receipt.seal.writer import SCRATCH, sign_manifest, write_manifest, write_records
from receipt.send.operations import Label, Request
from receipt.send.target import tls_context

ADDRESS = "in-memory:1"
KEPT_HEADERS = ("x-receipt-", "content-", "server")


def _message(headers: httpx.Headers, body: bytes) -> dict[str, Any]:
    kept = [[name, value] for name, value in headers.items() if name.startswith(KEPT_HEADERS)]
    try:
        return {"headers": kept, "body": body.decode()}
    except UnicodeDecodeError:
        return {"headers": kept, "body": base64.b64encode(body).decode(), "base64": True}


class Taped(httpx.SyncByteStream):
    """One exchange. It passes the reply's bytes on, and notes them with their times."""

    def __init__(self, request: httpx.Request) -> None:
        self.start_s = time.monotonic()
        self.response: httpx.Response | None = None
        self._request: httpx.Request | None = request
        self._reads: list[tuple[float, bytes]] = []
        self._end_s, self._packed = 0.0, b""
        self.size = 0  # of its record in a bundle, before compression

    def __iter__(self) -> Iterator[bytes]:
        assert self.response
        try:
            for data in cast(httpx.SyncByteStream, self.response.stream):
                self._reads.append((time.monotonic(), data))
                yield data
        except httpx.HTTPError as error:
            self.fail(error)
            raise
        self._end("client" if self._hung_up() else "complete")

    def close(self) -> None:
        self._end("client")
        if self.response:
            self.response.close()
        self.response = None

    def fail(self, error: httpx.HTTPError) -> None:
        if self._hung_up() or isinstance(error, httpx.TimeoutException):
            self._end("client")
        else:
            self._end("refused" if isinstance(error, httpx.ConnectError) else "server")

    def _hung_up(self) -> bool:
        return bool(self._request and (line := self._request.extensions.get("line")) and line.hung_up)

    def _end(self, by: str) -> None:
        """A long run has thousands of exchanges, so each is kept compressed."""
        if not (request := self._request):
            return
        self._end_s, reads = time.monotonic(), [(time_s, data) for time_s, data in self._reads if data]
        times_us = [0, *(int((time_s - self.start_s) * 1e6) for time_s, _ in reads)]
        response = self.response and {
            "status": self.response.status_code,
            "read_bytes": [len(data) for _, data in reads],
            "read_us": [later - earlier for earlier, later in pairwise(times_us)],
            **_message(self.response.headers, b"".join(data for _, data in reads)),
        }
        sent = {"method": request.method, "target": request.url.raw_path.decode()}
        record = {"ended_by": by, "request": sent | _message(request.headers, request.content), "response": response}
        line = json.dumps(record).encode()
        self.size, self._packed = len(line), zlib.compress(line, level=1)
        self._request, self._reads = None, []

    def record(self, number: int, origin_s: float) -> dict[str, Any]:
        self._end("client")
        times = {"start_s": self.start_s - origin_s, "end_s": self._end_s - origin_s}
        packed = json.loads(zlib.decompress(self._packed))
        return {"id": number, "address": ADDRESS, "server": 1, "way": "proxy", **times, **packed}


class InMemoryRun(httpx.BaseTransport):
    """A transport for a Target. Remove exchanges from `taped` to leave them out of the next audit."""

    def __init__(self, inner: httpx.BaseTransport | None = None) -> None:
        self._inner = inner or httpx.HTTPTransport(
            verify=tls_context(), limits=httpx.Limits(max_connections=None, max_keepalive_connections=0)
        )
        self._origin_s, self._key = time.monotonic(), throwaway_key()
        self.taped: list[Taped] = []

    def handle_request(self, request: httpx.Request) -> httpx.Response:
        self.taped.append(exchange := Taped(request))
        try:
            response = exchange.response = self._inner.handle_request(request)
        except httpx.HTTPError as error:
            exchange.fail(error)
            raise
        return httpx.Response(response.status_code, headers=response.headers, stream=exchange)

    def audit(self, policy: str = "") -> Audit:
        """The verdict on the taped exchanges. Its case can't read their bodies again."""
        with tempfile.TemporaryDirectory(prefix="receipt-") as folder:
            return audit_bundle(self.write(Path(folder), policy))

    def request_of(self, exchange: int, base_path: str) -> Request:
        """The request that has this number in the last audit, without its labels."""
        sent = self.taped[exchange - 1].record(exchange, 0)["request"]
        return Request(json.loads(sent["body"]), Label("", 0), sent["target"].removeprefix(base_path))

    def write(self, folder: Path, policy: str = "") -> Path:
        """Write the taped exchanges as a bundle that has no pins and is signed by a key that nobody keeps."""
        self.taped.sort(key=lambda exchange: exchange.start_s)
        records = (exchange.record(number, self._origin_s) for number, exchange in enumerate(self.taped, start=1))
        events = [{"type": "server_start", "t_s": 0, "server": 1}]
        counts = {
            "exchanges": write_records(folder / EXCHANGES, records, SCRATCH).records,
            "events": write_records(folder / EVENTS, events, SCRATCH).records,
        }
        (folder / POLICY).write_text(policy, encoding="utf-8")
        run = {"command": ["in-memory"], "started_at": "1970-01-01T00:00:00Z", "exit_status": 0, "state": "complete"}
        server = {"id": 1, "address": ADDRESS, "pid": None, "start_s": 0, "end_s": None, "engine": None}
        predicate = {
            "format": FORMAT,
            "recorder": __version__,
            "run": run | {"duration_s": time.monotonic() - self._origin_s},
            "counts": counts,
            "servers": [server | {"command": [], "logs": []}],
            "pins": [],
            "unavailable": [],
        }
        write_manifest(folder, predicate | {name: {} for name in ("capture", "redacted", "environment")})
        sign_manifest(folder, self._key)
        return folder
