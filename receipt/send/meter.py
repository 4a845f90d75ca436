"""Works out a request's cached count, for engines whose replies leave it out.

vLLM at its default flags has counters. They are fetched between requests, and through the recorder, so that the auditor
can work out the same counts from the bundle. An old mlx-lm counts only the prompt tokens that it computed.
"""

import json
import threading
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

import httpx

from receipt.auditors.for_senders import series
from receipt.send.operations import Answer
from receipt.send.target import Target

LAG_WAITS_S = (0.0, 0.05, 0.2, 0.5)  # an engine may update its counters just after it has answered


class Meter:
    def __init__(self, target: Target) -> None:
        self._target = target
        self._lock = threading.Lock()
        self._wanted = self._broken = False
        self._flying = self._begun = 0
        self._reading: Counter[str] | None = None  # None if a request has ended since, or may still be running
        self.lengths: dict[int, int] = {}  # the most tokens that were counted for each prompt, by its hash

    @contextmanager
    def around(self, answer: Answer) -> Iterator[None]:
        """Wraps the sending of one request, and fills in its cached count if it had the server to itself."""
        with self._lock:
            if not self._flying:
                self._begun, self._reading = 0, self._reading or self._read()
            self._flying, self._begun = self._flying + 1, self._begun + 1
        try:
            yield
        finally:
            with self._lock:
                self._flying -= 1
                self._wanted |= answer.complete and answer.cached_tokens is None
                if not self._flying:
                    self._finish(answer)
                if answer.cached_tokens is None and self._target.engine.may_count_only_computed:
                    self._take_shortfall(answer)

    def _take_shortfall(self, answer: Answer) -> None:
        """A prompt's first sending looks cold by this count, even if it shared its opening with another."""
        body, counted = answer.request.body, answer.prompt_tokens
        if counted and not body.get("stream"):
            prompt = hash(json.dumps([body.get(name) for name in ("prompt", "messages", "tools")]))
            length = self.lengths[prompt] = max(counted, self.lengths.get(prompt, 0))
            answer.reply.prompt_tokens, answer.reply.cached_tokens = length, length - counted

    def _finish(self, answer: Answer) -> None:
        before, self._reading = self._reading, None
        if not answer.complete or answer.cached_tokens is not None:
            return
        if not before or self._begun > 1:
            self._reading = self._read()
            return
        for wait_s in LAG_WAITS_S:
            time.sleep(wait_s)
            after = self._reading = self._read()
            if not after or after["prompt"] != before["prompt"]:
                break
        if after and after["prompt"] - before["prompt"] == answer.prompt_tokens:  # or else others used the server too
            answer.reply.cached_tokens = after["cached"] - before["cached"]

    def _read(self) -> Counter[str] | None:
        engine = self._target.engine
        counters = engine.counters
        if self._broken or not (self._wanted and engine.metrics_route and counters.prompt and counters.cached):
            return None
        kinds = {counters.prompt: "prompt", counters.cached: "cached", counters.cached_elsewhere: "cached"}
        try:
            reply = self._target.http.get(engine.metrics_route)
        except httpx.HTTPError:
            return None
        totals = Counter(prompt=0, cached=0)
        for row in series(reply.text, tuple(filter(None, kinds))):
            if row.name in kinds and abs(row.value) < 2**53:
                totals[kinds[row.name]] += round(row.value)
        self._broken = not reply.is_success
        return None if self._broken else totals
