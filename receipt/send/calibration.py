"""Decides which controls and canaries to send, so that the auditor can measure the engine's own noise.

None is sent while every candidate's logprobs equal its reference's, because there is then no noise to measure.
"""

import math
import time
from collections import deque
from statistics import fmean, median
from typing import NamedTuple

from receipt.auditors import LEAST_CANARIES, LEAST_PROMPTS, Token, position_distance
from receipt.send.budget import TimeBudget
from receipt.send.controls import CONTROL_TOKENS, Controls
from receipt.send.factory import PromptFactory
from receipt.send.features import logprobs_differ
from receipt.send.operations import Answer, reply_limit

ENOUGH_OF_A_LENGTH = 32
LEAST_TOGETHER, MOST_TOGETHER = 4, 8  # controls that are sent at once
SIMILAR = 1.4  # A control stands for candidates whose prompts are within this factor of its length.
POOLED = 1.8  # The auditor takes the noise from the controls within this wider factor.
SHARE_OF_TIME = 0.22  # Beyond the least that is needed, controls and canaries are sent only up to this share.
LEAST_REPLY_TOKENS = 6
# While the canaries of a length move less than this many times the noise, a few larger ones are sent.
WEAK_CANARY, MOST_MORE_CANARIES = 1.9, 7
LARGER_CANARY = 1.3  # times the usual size, which is about the most that the auditor accepts
# With these, a reply can't simply be continued from its middle, as a control must.
SPECIAL_FIELDS = ("tools", "response_format", "chat_template_kwargs", "prompt_logprobs")


class Sent(NamedTuple):
    """A control or a canary."""

    length: int
    model: object
    nats: float = 0.0


def _length(answer: Answer) -> int:
    return answer.prompt_tokens or 0


def _model(answer: Answer) -> object:
    return answer.request.body.get("model")


def _similar(length: int, other: int, factor: float = SIMILAR) -> bool:
    return length / factor <= other <= length * factor


def _near(length: int, others: list[Sent], factor: float = SIMILAR) -> list[Sent]:
    return [other for other in others if _similar(length, other.length, factor)]


def _listed(token: Token) -> dict[int, float]:
    return {hash(str(row.get("id", row.get("token")))): row["logprob"] for row in token.rivals()}


def _nats(reference: list[Token], other: list[Token]) -> float:
    """About the distance that the auditor will measure."""
    found = []
    for both in zip(reference, other, strict=False):
        first, second = map(_listed, both)
        found += [position_distance(first, second)] if first and second else []
        if both[0].text != both[1].text:
            break
    return fmean(found or [0])


class Calibration:
    def __init__(self, controls: Controls, factory: PromptFactory, budget: TimeBudget, noisy: bool) -> None:
        self._controls, self._factory, self._budget = controls, factory, budget
        self.needed = noisy
        self._spare: deque[Answer] = deque(maxlen=4 * ENOUGH_OF_A_LENGTH)  # references that have no control yet
        self._compared: dict[tuple[object, int], Answer] = {}  # a reference for each model and prompt length
        self._controlled: list[Sent] = []
        self._canaried: list[Sent] = []
        self._spent_s = 0.0
        self._recent: deque[Answer] = deque(maxlen=4 * ENOUGH_OF_A_LENGTH)  # references of any kind
        self._crowded: dict[int, int] = {}  # for the length of a candidate that moved, how many ran beside it
        self._controlled_together: list[Sent] = []

    def add_reference(self, reference: Answer) -> None:
        if reference.complete and reference.tokens:
            self._recent.append(reference)
        is_plain = reference.request.body.keys().isdisjoint(SPECIAL_FIELDS) and not reference.request.label.expect
        if is_plain and reference.complete and len(reference.tokens) >= LEAST_REPLY_TOKENS:
            self._spare.append(reference)

    def add_comparison(self, candidate: Answer, reference: Answer, in_flight: int) -> None:
        if reference.tokens:
            self._compared[_model(reference), _length(reference)] = reference
        if logprobs_differ(candidate, reference):
            self.needed = True
            if in_flight > 1:
                self._crowded[_length(reference)] = in_flight

    def owed_s(self, tokens: int, in_flight: int = 1) -> float:
        """The time for the controls and the canary that a candidate of this length would make necessary."""
        requests = 0 if _near(tokens, self._controlled) else 3
        if in_flight > 1 and len(_near(tokens, self._controlled_together)) < LEAST_TOGETHER:
            requests += LEAST_TOGETHER
        return requests * self._budget.cost_s(tokens, CONTROL_TOKENS) if self.needed else 0.0

    def top_up(self) -> None:
        if not self.needed:
            return
        controls = len(self._controlled)
        # The longest goes first, so that its canary serves for the others too.
        for (model, length), reference in sorted(self._compared.items(), key=lambda item: -item[0][1]):
            lacks_canary = length > SIMILAR * max((canary.length for canary in self._canaried), default=0)
            if lacks_canary or not _near(length, self._controlled):
                self._measure(self._reference_near(length), with_canary=lacks_canary)
            # A control counts only for its own model, so each adapter needs one too.
            if all(control.model != model for control in _near(length, self._controlled)):
                self._send_control(reference)
        self._compared.clear()
        while self._crowded:
            self._measure_together(*self._crowded.popitem())
        while self._spare and self._has_time_for(self._spare[-1]):
            reference = self._spare.pop()
            if len(_near(_length(reference), self._controlled)) < ENOUGH_OF_A_LENGTH:
                self._measure(
                    reference,
                    with_canary=math.isinf(self._budget.seconds) or 2 * len(self._canaried) <= len(self._controlled),
                )
        if len(self._controlled) > controls:
            self._look_again_at_weak_lengths()

    def _has_time_for(self, reference: Answer) -> bool:
        cost_s = 2 * self._budget.cost_s(_length(reference), CONTROL_TOKENS)
        lacking = len(self._controlled) < LEAST_PROMPTS or len(self._canaried) < LEAST_CANARIES
        return (lacking or self._is_within_share(cost_s)) and cost_s < self._budget.left_s

    def _is_within_share(self, cost_s: float) -> bool:
        return math.isinf(self._budget.seconds) or self._spent_s + cost_s < SHARE_OF_TIME * self._budget.elapsed_s

    def _reference_near(self, length: int) -> Answer:
        for reference in reversed(self._spare):
            if _similar(length, _length(reference)):
                self._spare.remove(reference)
                return reference
        return self._controls.reference(self._factory.request(self._factory.story(length)))

    def _measure(self, reference: Answer, with_canary: bool, blocks: float = 1) -> None:
        start_s = time.monotonic()
        self._send_control(reference)
        if with_canary and (canary := self._controls.canary(reference, blocks)):
            self._canaried.append(Sent(_length(reference), _model(reference), _nats(reference.tokens, canary.tokens)))
        self._spent_s += time.monotonic() - start_s

    def _send_control(self, reference: Answer) -> None:
        if control := self._controls.control(reference):
            in_prompt = len(reference.tokens[:CONTROL_TOKENS]) - (reply_limit(control.request) or 0)
            nats = _nats(reference.tokens[in_prompt:], control.tokens)
            self._controlled.append(Sent(_length(reference), _model(reference), nats))

    def _look_again_at_weak_lengths(self) -> None:
        """Canaries vary widely. A longer run meets more lengths, and one unlucky canary must not leave it in doubt."""
        for length in sorted({canary.length for canary in self._canaried}):
            for _ in range(MOST_MORE_CANARIES):
                if (
                    not self._is_weak(length)
                    or 3 * self._budget.cost_s(length, CONTROL_TOKENS) > self._budget.left_s / 4
                ):
                    break
                self._measure(self._reference_near(length), with_canary=True, blocks=LARGER_CANARY)

    def _is_weak(self, length: int) -> bool:
        canaries = [canary.nats for canary in _near(length, self._canaried)]
        noise = fmean([control.nats for control in _near(length, self._controlled, POOLED)] or [0])
        return len(canaries) <= MOST_MORE_CANARIES and median(canaries) < WEAK_CANARY * noise

    def _measure_together(self, length: int, in_flight: int) -> None:
        """Batching is a noise of its own, which only cold requests that run beside each other can show."""
        have, width = len(_near(length, self._controlled_together)), min(in_flight, MOST_TOGETHER)
        affordable = self._is_within_share(width * self._budget.cost_s(length, CONTROL_TOKENS))
        if have >= ENOUGH_OF_A_LENGTH or (have >= LEAST_TOGETHER and not affordable):
            return
        start_s = time.monotonic()
        references = [reference for reference in self._recent if _similar(length, _length(reference))]
        references = references[-max(LEAST_TOGETHER, width if affordable else 0) :]
        while len(references) > 1:
            wave, references = references[:width], references[width:]
            self._controls.controls_together(wave)
            self._controlled_together += [Sent(_length(reference), _model(reference)) for reference in wave]
        self._spent_s += time.monotonic() - start_s
