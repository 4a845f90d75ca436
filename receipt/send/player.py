"""Sends steps in their order and overlap."""

import math
import threading
import time
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress

from receipt.send.client import Client
from receipt.send.controls import COLD_MODE
from receipt.send.displacement import displace
from receipt.send.operations import Answer, Request
from receipt.send.steps import Step
from receipt.send.target import SendError

MOST_AT_ONCE = 1024

Played = tuple[Step, Answer | None]  # a flush has no answer


class Player:
    def __init__(self, client: Client) -> None:
        self._client, self._target = client, client.target
        self._running: list[tuple[Step, Future[Answer]]] = []
        self._missed_a_flush = False

    def play(self, steps: Iterable[Step]) -> Iterator[Played]:
        """Yields each step with its answer, in their order. Raises ServerLost if the server dies or is stuck."""
        unreported: deque[tuple[Step, Future[Answer] | None]] = deque()
        pool = ThreadPoolExecutor(MOST_AT_ONCE)
        try:
            for step in steps:
                self._wait_for_those_ended_by(step.start_s)
                if self._running:
                    time.sleep(step.delay_s)
                unreported.append((step, self._start(step, pool)))
                while unreported and (unreported[0][1] is None or unreported[0][1].done()):
                    yield _finished(*unreported.popleft())
            while unreported:
                yield _finished(*unreported.popleft())
        finally:
            self._running = []
            pool.shutdown(wait=False)  # after Ctrl-C, nothing waits for the requests in flight

    def _wait_for_those_ended_by(self, time_s: float) -> None:
        for step, future in self._running:
            if step.end_s <= time_s:
                future.result()
        self._running = [(step, future) for step, future in self._running if step.end_s > time_s]

    def _start(self, step: Step, pool: ThreadPoolExecutor) -> Future[Answer] | None:
        if not step.request:
            self._missed_a_flush = True
            with suppress(SendError):  # The recording holds the refusal, and the auditor warns of it.
                self._missed_a_flush = not (self._target.has_whole_flush and self._target.flush())
            return None
        request = self._as_reference(step.request) if step.cold else step.request
        if self._missed_a_flush:  # This request, at least, can start as cold as it did.
            request, self._missed_a_flush = request.changed(**self._target.cold_switch(request.path)), False
        on_its_way = threading.Event()
        future = pool.submit(self._client.send, request, on_sent=on_its_way.set)
        future.add_done_callback(lambda _: on_its_way.set())
        on_its_way.wait()  # so that the server gets them in their order
        self._running.append((step, future))
        return future

    def _as_reference(self, request: Request) -> Request:
        """A request that this server can't make cold is sent as an ordinary one, so that a hit is no failure."""
        target = self._target
        switch = target.cold_switch(request.path)
        if not switch:
            self._wait_for_those_ended_by(math.inf)
            if not (displace(self._client) or (target.has_whole_flush and target.flush(request.body.get("model")))):
                return request.labelled(mode="")
        return request.changed(**switch).labelled(mode=request.label.mode or COLD_MODE, role="reference")


def _finished(step: Step, future: Future[Answer] | None) -> Played:
    return step, future.result() if future else None
