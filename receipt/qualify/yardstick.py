"""A fixed set of requests, the same on every box and at every hour, sent to an otherwise idle server.

Only the seed and the shortest prompt that the server caches decide them, and never its speed. The auditor holds each
round against the first, and against the rounds of another box.
"""

import math
from contextlib import suppress

from receipt.schemas import YARDSTICK
from receipt.send import read_back
from receipt.send.budget import TimeBudget
from receipt.send.cold import Cold
from receipt.send.factory import Kind, OpenedStory, PromptFactory
from receipt.send.features import ServerFeatures
from receipt.send.operations import Request
from receipt.send.planner import OutOfTime, Planner

LENGTHS = (1, 1, 2, 1, 1, 4, 1, 1)  # in multiples of the shortest prompt that hits
LONGEST_MULTIPLIED = 512  # tokens; a server that caches nothing shorter gets prompts of that one length
OPENINGS = "#*([=%+~"  # No other prompt begins with these, so the first sending of each is wholly cold.
FIRST_ROUND_SHARE = 0.4  # of the whole time; a server too slow for that gets only the first few prompts
LEAST_PROMPTS = len(LENGTHS) // 2  # which it gets in any case, because two runs must have half in common
SHARE = 0.1  # of the time, that later rounds take at most
SUDDEN = 5  # If other traffic shows the server to be this many times slower, a round is sent at once.
LEAST_ROUNDS, MOST_ROUNDS, USUAL_INTERVAL_S = 12, 100, 30.0


class Yardstick:
    def __init__(
        self, planner: Planner, factory: PromptFactory, budget: TimeBudget, features: ServerFeatures, seed: int
    ) -> None:
        self._planner, self._budget, self._features = planner, budget, features
        self._requests: list[Request] = []
        for opening, multiple in zip(OPENINGS, LENGTHS, strict=True):
            tokens = max(features.shortest, min(multiple * features.shortest, LONGEST_MULTIPLIED))
            words = max(2 * read_back.LINE_TOKENS, tokens - read_back.FRAME_TOKENS)
            request = factory.request(OpenedStory(f"{seed}/{YARDSTICK}/{opening}", words, first_word=opening))
            if factory.tokens_in(request) + factory.reply_tokens(Kind.PLAIN) < 0.8 * planner.context:
                self._requests.append(request)
        self._rounds, self._quickest_s = 0, math.inf
        self._due_s = 0.0  # when the next round is due, on the budget's clock
        self._last_predicted_s = math.inf

    def send_if_due(self) -> None:
        if self._budget.elapsed_s < self._due_s and self._predicted_s() <= SUDDEN * self._last_predicted_s:
            return
        self._rounds += 1
        start_s = self._budget.elapsed_s
        with suppress(OutOfTime):
            self._send_round(until_s=start_s + FIRST_ROUND_SHARE * self._budget.seconds)
        # A server that has slowed down keeps its schedule, because those are the rounds that matter most.
        self._quickest_s = min(self._quickest_s, self._budget.elapsed_s - start_s)
        self._planner.settle()
        seconds, self._last_predicted_s = self._budget.seconds, self._predicted_s()
        interval_s = max(min(seconds / LEAST_ROUNDS, USUAL_INTERVAL_S), seconds / MOST_ROUNDS)
        self._due_s = self._budget.elapsed_s + max(interval_s, self._quickest_s / SHARE)

    def _predicted_s(self) -> float:
        return sum(map(self._planner.cost_s, self._requests))

    def _send_round(self, until_s: float) -> None:
        """Each prompt cold, which times prefill, and then warm, which times the cache and decoding."""
        for number, request in enumerate(self._requests):
            if self._rounds == 1 and number >= LEAST_PROMPTS and self._budget.elapsed_s > until_s:
                del self._requests[number:]
                return
            request, way = request.labelled(trial=self._rounds), self._features.cold
            if way in (Cold.SWITCH, Cold.SALT, Cold.FLUSH):
                self._planner.reference_again(request, workload=f"{YARDSTICK}-cold", trial=self._rounds)
            if way not in (Cold.SWITCH, Cold.FLUSH) or self._features.sendings > 1:  # The cache may lack it.
                self._planner.workload = f"_{YARDSTICK}"
                self._planner.first(request)
            self._planner.workload = YARDSTICK
            self._planner.send(request)
