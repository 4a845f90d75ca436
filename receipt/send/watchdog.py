"""Notices when a server has been silent for too long.

A server is only slow for as long as some request makes progress, or its silence is within the patience: 20 seconds, or
ten times what its own measured speed predicts for everything in flight if that is more.
"""

import math
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from receipt.send.budget import Rate
from receipt.send.operations import Answer, Request, reply_limit

PATIENCE, LEAST_PATIENCE_S = 10, 20.0
POLL_S = 0.2
BYTES_IN_A_TOKEN = 3
UNLIMITED_REPLY_TOKENS = 4096


class Watchdog:
    def __init__(self, give_up: Callable[[float], object], most_s: float = math.inf) -> None:
        """`give_up` is called on a thread of the watchdog's, with the seconds that the silence lasted.

        `most_s` cuts the patience short, for a sender whose silences decide no verdict.
        """
        self._give_up, self._most_s = give_up, most_s
        self._prompt_token, self._reply_token_s = Rate(), math.inf
        self._heard_s = time.monotonic()
        self._waiting: list[Request] = []
        self._lock = threading.Lock()
        self._watching = False

    @property
    def in_flight(self) -> int:
        return len(self._waiting)

    @property
    def knows_the_speed(self) -> bool:
        return self._reply_token_s < math.inf

    def learn(self, answer: Answer) -> None:
        """Take in a request that had the server to itself. Both speeds err on the slow side."""
        if answer.complete:
            prompt_tokens = answer.prompt_tokens or len(answer.request.content) // (2 * BYTES_IN_A_TOKEN)
            computed = max(1, prompt_tokens - (answer.cached_tokens or 0))
            self._prompt_token.add(answer.first_output_s or answer.wall_s, computed)
            self._reply_token_s = min(self._reply_token_s, answer.wall_s / (answer.reply.completion_tokens or 1))

    def hear(self) -> None:
        self._heard_s = time.monotonic()

    @contextmanager
    def watching(self, request: Request) -> Iterator[None]:
        with self._lock:
            if not self._waiting:
                self.hear()
            self._waiting.append(request)
            if not self._watching:
                self._watching = True
                threading.Thread(target=self._watch, daemon=True).start()
        try:
            yield
        finally:
            with self._lock:
                self._waiting.remove(request)

    def _watch(self) -> None:
        while True:
            time.sleep(POLL_S)
            with self._lock:
                if not self._waiting:
                    self._watching = False
                    return
                waiting, heard_s = list(self._waiting), self._heard_s
            silent_s = time.monotonic() - heard_s
            # A server that has yet to answer anything may still be loading its model.
            if not self.knows_the_speed:
                continue
            patience_s = max(LEAST_PATIENCE_S, PATIENCE * sum(map(self._cost_s, waiting)))
            if silent_s > min(patience_s, self._most_s):
                self.hear()
                self._give_up(silent_s)

    def _cost_s(self, request: Request) -> float:
        """The longest that this request should go without a byte in reply."""
        prompt_tokens = len(request.content) / BYTES_IN_A_TOKEN
        reply_tokens = 1 if request.body.get("stream") else reply_limit(request) or UNLIMITED_REPLY_TOKENS
        return self._prompt_token.seconds * prompt_tokens + self._reply_token_s * reply_tokens
