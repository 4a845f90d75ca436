"""Decides which controls and canaries to send, so that the auditor can measure the engine's own noise.

None is sent while every candidate's logprobs equal its reference's, because there is then no noise to measure.
"""

import math
import time
from collections import Counter, deque
from collections.abc import Sequence
from itertools import cycle, islice
from typing import NamedTuple

from receipt.auditors.for_senders import FLOOR_NATS, LEAST_CANARIES, LEAST_PROMPTS, largest_move
from receipt.send.budget import TimeBudget
from receipt.send.controls import CONTROL_TOKENS, LONG_SHIFT, SHIFT, Controls
from receipt.send.features import lists_rivals, logprobs_differ
from receipt.send.operations import Answer

SIMILAR = 1.4  # A control stands for candidates whose prompts are within this factor of its length.
# Controls of one length. The larger number covers enough positions to show that an engine has no rare, large moves.
ENOUGH_WITHOUT_DEADLINE, ENOUGH = 16, 40
SPARE = 2  # beyond the least that the auditor takes, because a reply may end too soon to count
LEAST_TOGETHER, MOST_TOGETHER = 4, 8  # controls that are sent at once
# A hit that moved this many times as far as any control gets controls of its own, until a fault is plain enough.
SUSPICIOUS, MOST_SUSPECTS = 1.25, 8
# One that moved this many times as far fails only beside controls that cover some 250 positions, and is else a doubt.
STANDS_OUT, TO_SETTLE_A_DOUBT = 3.0, 20
SHARE_OF_TIME = 0.25  # Beyond the least that is needed, controls and canaries are sent only up to this share.


class Shape(NamedTuple):
    """What a control must have in common with a hit."""

    model: object
    length: int


def _shape(answer: Answer) -> Shape:
    return Shape(answer.request.body.get("model"), answer.prompt_tokens or 0)


def _prompt(answer: Answer) -> object:
    return answer.request.body.get("messages") or answer.request.body.get("prompt")


def _similar(length: int, other: int) -> bool:
    return length / SIMILAR <= other <= length * SIMILAR


def _count_like(shape: Shape, sent: Counter[Shape]) -> int:
    return sum(sent[other] for other in sent if other.model == shape.model and _similar(shape.length, other.length))


class Calibration:
    def __init__(self, controls: Controls, budget: TimeBudget, noisy: bool) -> None:
        self._controls, self._budget = controls, budget
        self.needed = noisy
        self._has_deadline = not math.isinf(budget.seconds)
        self._recent: deque[Answer] = deque(maxlen=4 * ENOUGH)  # references
        self._spare: deque[Answer] = deque(maxlen=4 * ENOUGH)  # those of them that have no control yet
        self._compared: dict[Shape, Answer] = {}  # the references of the candidates since the last top-up
        self._suspects: list[tuple[float, Answer]] = []  # those whose candidates moved by enough to matter, and how far
        self._crowded: dict[Shape, int] = {}  # for those whose candidates moved in a crowd, its size
        self._controlled, self._canaried, self._controlled_together = (Counter[Shape]() for _ in range(3))
        self._examined: set[Answer] = set()
        self._reach = 0.0  # the furthest that a control has moved
        self._spent_s = 0.0
        self._extra_shift = SHIFT

    def add_reference(self, reference: Answer) -> None:
        is_new = all(_prompt(reference) != _prompt(other) for other in self._recent)
        if reference.complete and lists_rivals(reference) and is_new:
            self._recent.append(reference)
            self._spare.append(reference)

    def add_comparison(self, candidate: Answer, reference: Answer, in_flight: int) -> None:
        if not lists_rivals(reference):
            return
        self._compared[_shape(reference)] = reference
        if logprobs_differ(candidate, reference):
            self.needed = True
            if in_flight > 1:
                self._crowded[_shape(reference)] = in_flight
        if (move := largest_move(reference.reply, candidate.reply) or 0) > FLOOR_NATS:
            self._suspects.append((move, reference))

    def owed_s(self, tokens: int, in_flight: int = 1) -> float:
        """The time for the controls and the canary that a candidate of this length would make necessary."""
        requests = 0 if any(_similar(tokens, shape.length) for shape in self._controlled) else 3
        if in_flight > 1 and not any(_similar(tokens, shape.length) for shape in self._controlled_together):
            requests += LEAST_TOGETHER
        return requests * self._budget.cost_s(tokens, CONTROL_TOKENS) if self.needed else 0.0

    def top_up(self) -> None:
        """Send what the candidates since the last call need, and then more while there is time."""
        if not self.needed:
            return
        # The longest goes first, so that its canary serves for the others too.
        for shape, reference in sorted(self._compared.items(), key=lambda item: -item[0].length):
            lacks_canary = all(shape.length > SIMILAR * other.length for other in self._canaried)
            if lacks_canary or not _count_like(shape, self._controlled):
                self.measure(reference, with_canary=lacks_canary)
        self._compared.clear()
        while self._crowded:
            self._measure_together(*self._crowded.popitem())
        while self._spare and self._wants_more(self._spare[-1]):
            reference = self._spare.pop()
            enough = ENOUGH if self._has_deadline else ENOUGH_WITHOUT_DEADLINE
            if _count_like(_shape(reference), self._controlled) < enough:
                self.measure(reference, with_canary=2 * self._canaried.total() <= self._controlled.total())
        for move, reference in sorted(self._suspects, key=lambda suspect: -suspect[0]):
            if move > SUSPICIOUS * self._reach and len(self._examined) < MOST_SUSPECTS:
                self.examine(reference)
        is_doubt = any(move > STANDS_OUT * max(self._reach, FLOOR_NATS) for move, _ in self._suspects)
        if is_doubt and (lacking := TO_SETTLE_A_DOUBT - self._controlled.total()) > 0:
            self.measure_more(lacking)
        self._suspects.clear()

    def examine(self, reference: Answer) -> None:
        """For a hit that moved further than the controls: try to make a control of its very length move as far."""
        if reference not in self._examined and self._has_time(reference, 4):
            self._examined.add(reference)
            if not self._controlled[_shape(reference)]:
                self.measure(reference)
            self.measure(reference, shift=LONG_SHIFT)

    def measure_more(self, number: int, references: Sequence[Answer] = (), with_canaries: bool = False) -> None:
        """So many more controls, for these references or the latest. Each has a shift that makes it a new one."""
        self._extra_shift += 1
        chosen = references or self._recent
        for place, reference in enumerate(islice(cycle(reversed(chosen)), number)):
            self._extra_shift += place > 0 and place % len(chosen) == 0
            if self._has_time(reference, 3):
                self.measure(reference, with_canaries, self._extra_shift)

    def measure(self, reference: Answer, with_canary: bool = False, shift: int = SHIFT) -> None:
        start_s = time.monotonic()
        if reference in self._spare:
            self._spare.remove(reference)
        if control := self._controls.control(reference, shift):
            self._controlled[_shape(reference)] += 1
            self._reach = max(self._reach, control.largest_move)
            if with_canary and self._controls.canary(control):
                self._canaried[_shape(reference)] += 1
        self._spent_s += time.monotonic() - start_s

    def _wants_more(self, reference: Answer) -> bool:
        # Where a hit moved and no control did, the verdict hangs on how many controls there are.
        least = ENOUGH if self._examined and self._reach <= FLOOR_NATS else LEAST_PROMPTS + SPARE
        lacking = self._controlled.total() < least or self._canaried.total() <= LEAST_CANARIES
        return (lacking or self._is_within_share(reference, 3)) and self._has_time(reference, 3)

    def _cost_s(self, reference: Answer, requests: int) -> float:
        return requests * self._budget.cost_s(_shape(reference).length, CONTROL_TOKENS)

    def _has_time(self, reference: Answer, requests: int) -> bool:
        return self._cost_s(reference, requests) < self._budget.left_s

    def _is_within_share(self, reference: Answer, requests: int) -> bool:
        spent_s = self._spent_s + self._cost_s(reference, requests)
        return not self._has_deadline or spent_s < SHARE_OF_TIME * self._budget.elapsed_s

    def _measure_together(self, shape: Shape, in_flight: int) -> None:
        """Batching is a noise of its own, which only cold requests that run beside each other can show."""
        references = [reference for reference in self._recent if _similar(shape.length, _shape(reference).length)]
        have, width = _count_like(shape, self._controlled_together), min(in_flight, MOST_TOGETHER)
        affordable = bool(references) and self._is_within_share(references[-1], width)
        if have >= ENOUGH or (have >= LEAST_TOGETHER and not affordable):
            return
        start_s = time.monotonic()
        references = references[-max(LEAST_TOGETHER, width if affordable else 0) :]
        while len(references) > 1:
            wave, references = references[:width], references[width:]
            self._controls.controls_together(wave)
            self._controlled_together[shape] += len(wave)
        self._spent_s += time.monotonic() - start_s
