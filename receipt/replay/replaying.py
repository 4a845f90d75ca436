"""Sends a bundle's generations again, in their order and overlap."""

import json
import re
import threading
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from typing import Any

import httpx
from tqdm import tqdm

from receipt.auditors import Exchange, Generation, Run, listed, read_reply, read_request
from receipt.redact.redactor import REMOVED
from receipt.schemas import dialect_of
from receipt.schemas.errors import ReceiptError
from receipt.send.target import Target

# A stranger wrote these paths. They may choose a generation route on the user's server, and nothing else.
SAFE_PATH = re.compile(r"(?:/[A-Za-z0-9_][\w-]*)+/?", re.ASCII)
SAFE_QUERY = re.compile(r"[\w-]+=(?!REDACTED)[\w.-]*", re.ASCII)
SENT_HEADERS = re.compile(r"anthropic-(version|beta)|x-sglext-[\w-]+", re.IGNORECASE)
NOT_OVER_HTTP = "the suite reported them itself, so the bundle has no HTTP request to send"
MOST_AT_ONCE = 1024
TIMEOUT_S = 3600


def selection(run: Run, mode: str | None, cold: bool) -> dict[int, Generation]:
    """The generations to send again, by id. Raises ReceiptError if there is none."""
    chosen = {
        g.id: g
        for g in run.generations
        if mode in (None, g.labels.mode)
        and not g.reported
        and SAFE_PATH.fullmatch(g.asked.path)
        and g.ended_by != "refused"
        and not (cold and g.cancelled)
    }
    if not chosen and any(g.reported for g in run.generations if mode in (None, g.labels.mode)):
        raise ReceiptError(
            f"These generations can't be replayed: {NOT_OVER_HTTP}.",
            "Record the same suite on your own machine, and compare the two runs with `receipt audit --baseline`.",
        )
    if not chosen:
        raise ReceiptError(
            "There is no generation to replay.", f"The bundle's modes are: {listed(run.modes.declared) or 'none'}."
        )
    return chosen


def safe_target(exchange: Exchange, generation: Generation, target: Target) -> str:
    """The recorded route below the target's own address, with only the plain parts of its query."""
    path = generation.asked.path.removeprefix(target.http.base_url.path.rstrip("/"))
    query = "&".join(filter(SAFE_QUERY.fullmatch, exchange.target.partition("?")[2].split("&")))
    return f"{path}?{query}" if query else path


def safe_headers(exchange: Exchange) -> dict[str, str]:
    """The recorded headers that choose what an engine answers. No credential is among them."""
    return {name: " ".join(value.split()) for name, value in exchange.request.headers if SENT_HEADERS.fullmatch(name)}


class Replay:
    """Sends each request byte for byte as it was recorded, unless it must be made cold or name another model."""

    def __init__(self, target: Target, cold: bool, model: str | None) -> None:
        self._target, self._cold, self._model = target, cold, model
        self._flying: list[tuple[float, Future[None]]] = []
        self.warm: list[int] = []
        self.redacted: list[int] = []
        self.sent = self.unverified = self.unanswered = 0

    def run(self, run: Run, chosen: dict[int, Generation]) -> None:
        with ThreadPoolExecutor(MOST_AT_ONCE) as pool:
            for exchange in tqdm(
                run.exchanges(chosen.keys()), "receipt: replaying", len(chosen), leave=False, disable=None
            ):
                generation = chosen[exchange.id]
                if self._lost_a_secret(exchange):
                    self.redacted.append(exchange.id)
                    continue
                cold = self._cold or generation.labels.role == "reference"
                switch = (
                    self._target.cold_switch(generation.asked.path) if cold or generation.history.after_flush else {}
                )
                flush = not switch and (cold or bool(generation.history.after_flush))
                self._wait_for_those_ended_by(float("inf") if self._cold or flush else generation.start_s)
                made_cold = bool(switch) or (flush and self._target.flush(self._model or generation.asked.model))
                started = threading.Event()
                # A reference that this server can't make cold is sent as an ordinary request.
                role = self._cold or (cold and made_cold)
                self.sent += 1
                self._flying.append(
                    (generation.end_s, pool.submit(self._send, exchange, generation, switch, role, started))
                )
                started.wait()
            self._wait_for_those_ended_by(float("inf"))

    def _wait_for_those_ended_by(self, time_s: float) -> None:
        for end_s, future in self._flying:
            if end_s <= time_s:
                future.result()
        self._flying = [entry for entry in self._flying if entry[0] > time_s]

    @staticmethod
    def _lost_a_secret(exchange: Exchange) -> bool:
        return f"{REMOVED}_SECRET_" in exchange.request.text()

    def _changes(self, switch: dict[str, Any]) -> dict[str, Any]:
        return switch | ({"model": self._model} if self._model else {})

    def _request(self, exchange: Exchange, g: Generation, switch: dict[str, Any], reference: bool) -> httpx.Request:
        changes = self._changes(switch)
        body = json.dumps(read_request(exchange).fields | changes) if changes else exchange.request.text()
        kept_mode = g.labels.mode if reference or g.labels.role == "candidate" else None
        labels = {
            "Mode": "cold" if self._cold else kept_mode,
            "Role": "reference" if reference else None,
            "Workload": g.labels.workload,
            "Trace": g.labels.trace,
            "Trial": g.labels.trial,
            "Expect": g.asked.expected,
        }
        headers = {f"X-Receipt-{name}": " ".join(str(value).split()) for name, value in labels.items() if value}
        headers |= safe_headers(exchange) | {"Content-Type": "application/json"}
        hung = g.cancelled and not g.answer.has_output
        return self._target.http.build_request(
            "POST",
            safe_target(exchange, g, self._target),
            content=body.encode(),
            headers={name.encode(): value.encode(errors="replace") for name, value in headers.items()},
            timeout=max(g.wall_s or 0, 0.001) if hung else TIMEOUT_S,
        )

    def _send(
        self, exchange: Exchange, g: Generation, switch: dict[str, Any], reference: bool, started: threading.Event
    ) -> None:
        dialect, received = dialect_of("POST", g.asked.path) or "", bytearray()

        def note_progress(event: str, _details: object) -> None:
            if event.endswith("send_request_body.complete"):
                started.set()

        try:
            request = self._request(exchange, g, switch, reference)
            request.extensions["trace"] = note_progress
            with closing(self._target.http.send(request, stream=True)) as response:
                for data in response.iter_bytes():
                    received += data
                    far_enough = g.cancelled and len(received) >= len(exchange.response.body)
                    if far_enough and read_reply(dialect, bytes(received)).has_output():
                        return
        except httpx.HTTPError:
            self.unanswered += g.answer.outcome != "cancelled"
            return
        finally:
            started.set()
        self.unanswered += not response.is_success
        if reference and response.is_success:
            cached = read_reply(dialect, bytes(received)).cached_tokens
            self.unverified += cached is None
            if cached:
                self.warm.append(g.id)
