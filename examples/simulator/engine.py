"""Slots, prefill, decoding, and the parsing of thoughts and tool calls."""

import json
import re
import threading
import time
from argparse import Namespace
from collections import Counter
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import islice
from typing import NamedTuple

from cache import CACHES, log, shared
from faults import Fault
from kv import NAN, Sequence
from model import Step, generate
from tokenizer import END, END_THINK, THINK

POOL_BUFFERS = 3


class Piece(NamedTuple):
    step: Step
    channel: str  # content, reasoning or call; the text of a call is JSON with its name and arguments
    text: str


@dataclass
class Slot:
    busy: bool = False
    prompt: list[str] = field(default_factory=list)
    leftover: list[str] = field(default_factory=list)


@dataclass
class Job:
    prompt: list[str]
    limit: int
    cached: int = 0
    steps: list[Step] = field(default_factory=list)
    finish: str | None = None


class Engine:
    def __init__(self, settings: Namespace) -> None:
        self.settings = settings
        self.cache = CACHES[settings.cache](settings)
        self.totals: Counter[str] = Counter(prompt_tokens=0, cached_tokens=0, generation_tokens=0, requests=0)
        self.lock = threading.Condition()
        self._slots = [Slot() for _ in range(settings.slots)]

    @contextmanager
    def _slot(self, job: Job) -> Iterator[Slot]:
        def best() -> Slot:  # a resent prompt waits for the slot that had it
            return max(self._slots, key=lambda slot: (slot.prompt == job.prompt, not slot.busy))

        with self.lock:
            self.lock.wait_for(lambda: not best().busy)
            slot = best()
            if Fault.SESSION_LEAK in self.settings.fault:
                slot.leftover = slot.prompt[shared(slot.prompt, job.prompt) :]
            slot.busy, slot.prompt = True, job.prompt
        try:
            yield slot
        finally:
            stale = job.finish is None and Fault.STALE_AFTER_CANCEL in self.settings.fault
            with self.lock:
                slot.busy, slot.leftover = False, [step.token for step in job.steps] if stale else []
                self.totals.update(
                    prompt_tokens=len(job.prompt), cached_tokens=job.cached, generation_tokens=len(job.steps)
                )
                self.lock.notify_all()
            counts = f"prompt={len(job.prompt)} cached={job.cached} tokens={len(job.steps)}"
            log(f"done {counts} finish={job.finish}" if job.finish else f"ended reason=client-left {counts}")

    def _prefill(self, job: Job, slot: Slot) -> Sequence:
        with self.lock:  # one prefill at a time, as on one accelerator
            sequence = self.cache.resume(job.prompt) or Sequence(self.settings.fault)
            job.cached, sequence.residue = len(sequence.tokens), slot.leftover
            for token in job.prompt[job.cached :]:
                sequence.append(token)
            time.sleep((len(job.prompt) - job.cached) * self.settings.prefill_us / 1e6)
            self.cache.prefilled(sequence, job.cached)
            self.totals["requests"] += 1
            if Fault.TOKEN_ZERO in self.settings.fault and self.totals["requests"] % POOL_BUFFERS == 0:
                sequence.keys[-1] = NAN  # one scratch buffer of the pool is never cleared
        return sequence

    def run(self, job: Job) -> Generator[Piece, None, None]:
        """One piece a token. Closing the iterator cancels the job."""
        with self._slot(job) as slot:
            sequence = self._prefill(job, slot)
            parser = Parser(job.prompt[-1] == THINK, Fault.TOOLS_UNPARSED in self.settings.fault)
            for step in islice(generate(sequence), job.limit):
                time.sleep(self.settings.decode_ms / 1000)
                job.steps.append(step)
                yield Piece(step, *parser.feed(step.token))
                if step.token == END:
                    break
            job.finish = "length" if job.steps[-1].token != END else "tool_calls" if parser.called else "stop"
            with self.lock:
                self.cache.finished(sequence)


class Parser:
    """Sorts tokens into reasoning, content and tool calls."""

    def __init__(self, thinking: bool, only_at_start: bool) -> None:
        self._thinking, self._only_at_start = thinking, only_at_start
        self._call: str | None = None
        self._spoke = self.called = False

    def feed(self, token: str) -> tuple[str, str]:
        if token in (END, END_THINK):
            self._thinking = False
        elif self._thinking:
            return "reasoning", token
        elif token == "<tool_call>" and not (self._only_at_start and self._spoke):
            self._call = ""
        elif self._call is None:
            self._spoke = True
            return "content", token
        elif token == "</tool_call>":
            markup, self._call, self.called = self._call, None, True
            return "call", _as_json(markup)
        else:
            self._call += token
        return "content", ""


def _as_json(markup: str) -> str:
    if named := re.match(r"<function=(\w+)>", markup):  # of a repeated parameter, the last counts
        return json.dumps(
            {"name": named[1], "arguments": dict(re.findall(r"<parameter=(\w+)>(.*?)</parameter>", markup))}
        )
    return markup
