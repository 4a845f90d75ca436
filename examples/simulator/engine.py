"""Slots, prefill and decoding."""

import threading
import time
from argparse import Namespace
from collections import Counter
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import count, islice
from typing import NamedTuple

from cache import CACHES, TOKENS_PER_MIB, log, shared
from channels import Parser
from faults import Fault
from job import Job
from kv import BLOCK, NAN, Sequence
from logits import prompt_logprob
from model import Step, generate
from tokenizer import END, THINK

POOL_BUFFERS = 3
BATCH_TOKENS = 512
QUEUE_ROWS = 8
FIRST_LATE_TOKEN = 8
UNSET_LOGPROB = -19.0


class Piece(NamedTuple):
    step: Step
    channel: str  # content, reasoning or call; the text of a call is JSON with its name and arguments
    text: str


@dataclass
class Slot:
    busy: bool = False
    prompt: list[str] = field(default_factory=list)
    leftover: list[str] = field(default_factory=list)
    sequence: Sequence | None = None


def _pause(seconds: float) -> None:
    if seconds:
        time.sleep(seconds)


class Engine:
    def __init__(self, settings: Namespace) -> None:
        self.settings = settings
        self.totals: Counter[str] = Counter(prompt_tokens=0, cached_tokens=0, generation_tokens=0, requests=0)
        self._faults = settings.fault
        self._cache = CACHES[settings.cache](settings)
        self._hits = count(1)
        self._lock = threading.Condition()
        self._slots = [Slot() for _ in range(settings.slots)]
        self._in_flight: list[Job] = []  # running or waiting for a slot

    def flush(self) -> None:
        with self._lock:
            self._cache.flush()
            for slot in self._slots:
                if slot.sequence and Fault.FLUSH_FREES_RUNNING in self._faults:
                    slot.sequence.spoil(0, len(slot.prompt))

    @contextmanager
    def _slot(self, job: Job) -> Iterator[Slot]:
        def best() -> Slot:  # a resent prompt waits for the slot that had it
            return max(self._slots, key=lambda slot: (slot.prompt == job.prompt, not slot.busy))

        self._in_flight.append(job)
        with self._lock:
            self._lock.wait_for(lambda: not best().busy)
            slot = best()
            crowded = Fault.CROWDED_QUEUE in self._faults and len(self._in_flight) > QUEUE_ROWS
            if crowded or Fault.SESSION_LEAK in self._faults:
                slot.leftover = slot.prompt[shared(slot.prompt, job.prompt) :]
            slot.busy, slot.prompt = True, job.prompt
        try:
            yield slot
        finally:
            stale = job.finish is None and Fault.STALE_AFTER_CANCEL in self._faults
            with self._lock:
                slot.busy, slot.sequence = False, None
                slot.leftover = [step.token for step in job.steps] if stale else []
                self._in_flight.remove(job)
                self.totals.update(
                    prompt_tokens=len(job.prompt), cached_tokens=job.cached, generation_tokens=len(job.steps)
                )
                self._lock.notify_all()
            counts = f"prompt={len(job.prompt)} cached={job.cached} tokens={len(job.steps)}"
            log(f"done {counts} finish={job.finish}" if job.finish else f"ended reason=client-left {counts}")

    def _batch(self) -> int:
        return sum(slot.busy for slot in self._slots)

    def _restore(self, job: Job) -> Sequence:
        """The part of the prompt that the cache holds, which may be none of it."""
        sequence = self._cache.resume(job) if job.reads_cache else None
        if sequence is None:
            return Sequence(self.settings, job.scope, job.weights)
        middle = len(sequence.keys) // 2
        if Fault.STALE_TOKEN in self._faults:
            sequence.spoil(middle, 1)
        if Fault.STALE_BLOCK in self._faults:
            sequence.spoil(middle - BLOCK // 2, BLOCK)
        if Fault.ROUNDED_CACHE in self._faults:
            sequence.round_keys()
        if Fault.BATCH_EDGE in self._faults and len(job.prompt) % BATCH_TOKENS == 0:
            sequence.spoil(len(sequence.keys) - BLOCK, BLOCK)  # a last batch that is exactly full is taken for empty
        return sequence

    def _store(self, job: Job, sequence: Sequence, abandoned: bool) -> None:
        unwritten = Fault.ONE_TOKEN_UNSAVED in self._faults and job.limit == 1  # its blocks are freed too early
        if unwritten or (abandoned and Fault.HALF_PREFILL_KEPT in self._faults):
            sequence = sequence.copy(len(sequence.keys))
            sequence.spoil((job.cached + len(job.prompt)) // 2, len(job.prompt))
        elif abandoned:
            return
        self._cache.prefilled(sequence, job.cached)

    def _prefill(self, job: Job, slot: Slot) -> Sequence | None:
        """None if the client left before it was done."""
        with self._lock:  # one prefill at a time, as on one accelerator
            sequence = slot.sequence = self._restore(job)
            job.cached, sequence.residue = len(sequence.tokens), slot.leftover
            for token in job.prompt[job.cached :]:
                sequence.append(token)
            sequence.computed_in(len(job.prompt) - job.cached, self._batch())
            if job.scores_prompt:
                job.prompt_logprobs = [UNSET_LOGPROB] * job.cached
                job.prompt_logprobs += map(prompt_logprob, sequence.keys[job.cached :])
            _pause((len(job.prompt) - job.cached) * self.settings.prefill_us / 1e6)
            self._store(job, sequence, abandoned := job.client_left())
            self.totals["requests"] += 1
            if Fault.TOKEN_ZERO in self._faults and self.totals["requests"] % POOL_BUFFERS == 0:
                sequence.keys[-1] = NAN  # one scratch buffer of the pool is never cleared
            wanted = sum(len(other.prompt) for other in self._in_flight)
            if Fault.PREEMPTION_LOSES_BLOCK in self._faults and wanted > self.settings.cache_mib * TOKENS_PER_MIB:
                sequence.spoil(len(job.prompt) - 2 * BLOCK, BLOCK)  # it is swapped out, and comes back without this
        return None if abandoned else sequence

    def _off_tokens(self, job: Job) -> range:
        """The positions of the reply whose logits are wrong."""
        if not job.cached:
            return range(0)
        if Fault.EIGHTH_HIT_OFF in self._faults and next(self._hits) % 8 == 0:
            return range(job.limit)
        if Fault.LATE_TOKENS_OFF in self._faults:
            return range(FIRST_LATE_TOKEN, job.limit)
        return range(1 if Fault.FIRST_TOKEN_OFF in self._faults else 0)

    def run(self, job: Job) -> Generator[Piece, None, None]:
        """One piece a token. Closing the iterator cancels the job."""
        with self._slot(job) as slot:
            if not (sequence := self._prefill(job, slot)):
                raise ConnectionAbortedError
            faults_of_a_hit = self._faults if job.cached else ()
            thinking = job.prompt[-1] == THINK and Fault.THINKING_FORGOTTEN not in faults_of_a_hit
            parser = Parser(thinking, Fault.TOOLS_UNPARSED in self._faults)
            grammar = job.grammar[1:] if Fault.GRAMMAR_NOT_RESET in faults_of_a_hit else job.grammar
            skips_first = job.stream and Fault.STREAM_SKIPS_TOKEN in faults_of_a_hit
            off_tokens = self._off_tokens(job)
            sequence.is_off = 0 in off_tokens
            for step in islice(generate(sequence, grammar), job.limit):
                _pause(self.settings.decode_ms / 1000)
                sequence.computed_in(1, self._batch())
                job.steps.append(step)
                sequence.is_off = len(job.steps) in off_tokens
                piece = Piece(step, *parser.feed(step.token))
                if len(job.steps) > 1 or not skips_first:
                    yield piece
                if step.token == END:
                    break
            if job.steps[-1].token != END:
                job.finish = "length"
            else:
                job.finish = "tool_calls" if parser.called else "stop"
            with self._lock:
                self._cache.finished(sequence)
