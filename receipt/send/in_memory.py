"""Keeps a client's traffic in memory and has the auditor judge it, without the cost of a recorded run.

`receipt shrink` asks for a verdict hundreds of times. What it finally hands over is recorded in the usual way.
"""

import base64
import tempfile
import time
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from typing import Any, cast

import httpx

from receipt import __version__
from receipt.auditors import Audit, audit_bundle
from receipt.schemas import EVENTS, EXCHANGES, FORMAT, POLICY
from receipt.seal.signing import throwaway_key
from receipt.seal.writer import sign_manifest, write_manifest, write_records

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
        self.request, self.start_s = request, time.monotonic()
        self.response: httpx.Response | None = None
        self._reads: list[tuple[float, bytes]] = []
        self._end_s, self._ended_by = 0.0, ""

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

    def fail(self, error: httpx.HTTPError) -> None:
        self._end("client" if self._hung_up() or isinstance(error, httpx.TimeoutException) else "server")

    def _hung_up(self) -> bool:
        return bool((line := self.request.extensions.get("line")) and line.hung_up)

    def _end(self, by: str) -> None:
        if not self._ended_by:
            self._end_s, self._ended_by = time.monotonic(), by

    def record(self, number: int, origin_s: float) -> dict[str, Any]:
        self._end("client")
        request, reads = self.request, [(time_s, data) for time_s, data in self._reads if data]
        times_us = [0, *(int((time_s - self.start_s) * 1e6) for time_s, _ in reads)]
        response = self.response and {
            "status": self.response.status_code,
            "read_bytes": [len(data) for _, data in reads],
            "read_us": [later - earlier for earlier, later in pairwise(times_us)],
            **_message(self.response.headers, b"".join(data for _, data in reads)),
        }
        return {
            "id": number,
            "address": ADDRESS,
            "server": 1,
            "way": "proxy",
            "start_s": self.start_s - origin_s,
            "end_s": self._end_s - origin_s,
            "ended_by": self._ended_by,
            "request": {"method": request.method, "target": request.url.raw_path.decode()}
            | _message(request.headers, request.content),
            "response": response,
        }


class InMemoryRun(httpx.BaseTransport):
    """A transport for a Target. Remove exchanges from `taped` to leave them out of the next audit."""

    def __init__(self, inner: httpx.BaseTransport | None = None) -> None:
        self._inner = inner or httpx.HTTPTransport(limits=httpx.Limits(max_keepalive_connections=0))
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

    def write(self, folder: Path, policy: str = "") -> Path:
        """Write the taped exchanges as a bundle that has no pins and is signed by a key that nobody keeps."""
        self.taped.sort(key=lambda exchange: exchange.start_s)
        records = (exchange.record(number, self._origin_s) for number, exchange in enumerate(self.taped, start=1))
        counts = {
            "exchanges": write_records(folder / EXCHANGES, records).records,
            "events": write_records(folder / EVENTS, [{"type": "server_start", "t_s": 0, "server": 1}]).records,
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
