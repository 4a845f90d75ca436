"""Finds out what a server can do by trying it, and stops the run at once if no verdict is possible."""

import glob
import math
import os
import re
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import count

import httpx

from receipt.auditors.for_senders import ROUNDING_NATS, largest_move
from receipt.schemas.engines import UNKNOWN, recognise
from receipt.schemas.wording import counted
from receipt.send import read_back
from receipt.send.budget import TimeBudget
from receipt.send.client import Client
from receipt.send.cold import Cold, WaysToBeCold
from receipt.send.edits import QUESTIONS, as_completion, followed_up, with_reply_limit, with_stream
from receipt.send.factory import MODE, Kind, OpenedStory, PromptFactory
from receipt.send.operations import Answer, Label, Request
from receipt.send.settings import Settings
from receipt.send.stated import Stated, read_stated, read_weights
from receipt.send.target import NoVerdict

TRIED_LENGTHS = (112, 176, 320, 1152, 4608, 18432)  # Some engines cache nothing shorter than 4,096 tokens.
ALWAYS_TRIED = 320  # however slow the server is, because a cache block may hold 256 tokens
LONGEST_TRY_S = 45  # for one of those lengths
LOOK_TOKENS = 3
MOST_REPLICAS = 8  # that are looked for, unless the server states more
LOGGED_AFTER_S, LOG_TAIL_BYTES = 0.3, 1 << 20
USUAL_CONTEXT = 4096
BRANCH_SHARES = (0.8, 0.55)
MOST_FOR_BLOCK_SIZE = 0.1  # of the run's time


@dataclass(frozen=True)
class ServerFeatures:
    stated: Stated
    shortest: int  # a prompt length at which a repeat was seen to hit
    block: int | None
    cold: Cold
    has_salts: bool
    can_flush: bool
    has_counts: bool  # False if only the server's log says how much was cached
    noisy: bool  # a hit's logprobs differed from the cold ones
    bare_prompts: bool  # only without the chat template is a new prompt wholly cold
    sendings: int = 1  # before a prompt hits; behind a router that takes its replicas in turn, their number
    only_extends: bool = False  # a hit must hold an earlier prompt and its whole reply, as with a recurrent state


def lists_rivals(answer: Answer) -> bool:
    """Without them the auditor measures no noise, and controls would only cost time."""
    return any(len(token.alternatives or ()) > 1 for token in answer.tokens)


def logprobs_differ(first: Answer, second: Answer) -> bool:
    """Whether they differ by more than the rounding of floats."""
    both = zip(_logprobs(first), _logprobs(second), strict=False)
    # A token that the model is sure of hardly moves, while its rivals do.
    moves = [largest_move(first.reply, second.reply) or 0, *(abs(one - other) for one, other in both)]
    return max(moves) > ROUNDING_NATS


def _logprobs(answer: Answer) -> Iterator[float]:
    for token in answer.tokens:
        yield token.logprob
        for rival in token.alternatives if isinstance(token.alternatives, list) else ():
            if isinstance(rival, dict) and isinstance(logprob := rival.get("logprob"), float):
                yield logprob


class FeatureFinder:
    def __init__(self, client: Client, factory: PromptFactory, budget: TimeBudget, settings: Settings) -> None:
        self._client, self._factory, self._budget, self._settings = client, factory, budget, settings
        self._target, self._trials = client.target, count(1)
        self._sendings = 1

    def features(self) -> ServerFeatures:
        story = self._factory.story(TRIED_LENGTHS[0])
        cold = self._first_answer(story)
        if cold.hit:  # an earlier run had this seed
            self._factory.use_other_prompts()
            cold = self._first_answer(story := self._factory.story(TRIED_LENGTHS[0]))
        self._factory.calibrate(story, cold)
        stated, engine = read_stated(self._target), self._target.engine
        if cold.cached_tokens is None and engine.cached_lines and self._log_has_counts():
            return self._trusting_the_log(stated, cold)
        try:
            story, cold, warm = self._first_hit(story, cold, stated)
        except NoVerdict:
            if not (features := self._by_a_follow_up(stated)):
                raise
            return features
        block = self._block_size(story, warm)
        ways = self._ways_to_be_cold()
        way, has_salts, can_flush = ways.best(warm.request)
        shortest, noisy = warm.prompt_tokens or 0, lists_rivals(cold) and logprobs_differ(cold, warm)
        if way is Cold.FIRST_SIGHT and noisy:
            ways.require_exactness(cold, warm)
        bare_prompts = way is Cold.FIRST_SIGHT and ways.needs_bare_prompts(shortest)
        if way is Cold.FIRST_SIGHT and ways.can_displace(shortest, bare_prompts):
            way = Cold.DISPLACEMENT
        return ServerFeatures(
            stated, shortest, block, way, has_salts, can_flush, True, noisy, bare_prompts, self._sendings
        )

    def find_kinds(self) -> None:
        """Tell the factory how this model is made to copy, and which adapters there are."""
        self._factory.style = read_back.find_style(self._client, Label("_look", 0, mode=MODE))
        self._factory.weights = read_weights(self._target)

    def takes_bare_prompts(self) -> bool:
        """Whether the server completes a text that is not a chat."""
        return self._try(as_completion(self._factory.request(self._factory.story(0)))).complete

    def offers(self, kind: Kind, features: ServerFeatures) -> bool:
        """Whether the server takes requests of this kind, and acts on them."""
        if kind in (Kind.PLAIN, Kind.FACT):
            return True
        if features.bare_prompts or (kind is Kind.IMAGE and features.stated.takes_images is False):
            return False
        if kind is Kind.SALT:
            return features.has_salts
        if kind is Kind.ADAPTER:
            return len(self._factory.weights) > 1
        answer = self._try(self._factory.request(self._factory.story(0), kind))
        if answer.failure:
            return False
        if kind is Kind.THINKING:
            return any(any(choice.reasoning) or "<think>" in answer.text for choice in answer.reply.ordered())
        if kind is Kind.PROMPT_LOGPROBS:
            return b'"prompt_logprobs":[' in answer.body.replace(b" ", b"")
        return True

    def _try(self, request: Request, workload: str = "_look") -> Answer:
        # A stop text that never comes keeps these trials from being paired with each other, so that a server is not
        # blamed for refusing a field that it never claimed to know. A seed would take mlx-lm off its usual path.
        request = with_reply_limit(request, LOOK_TOKENS).changed(stop=[f"~{next(self._trials)}~"])
        request = request.labelled(workload=workload)
        self._budget.learn(answer := self._client.send(request))
        return answer

    def _ways_to_be_cold(self, parent: Request | None = None) -> WaysToBeCold:
        return WaysToBeCold(self._client, self._factory, self._settings, self._try, self._sendings, parent)

    def _first_answer(self, story: OpenedStory) -> Answer:
        """Settle on the form of request that gives the most evidence: with logprobs or not, streamed or whole."""
        client = self._client
        answer = self._try(self._factory.request(story), "look")
        if client.streams and not (answer.complete and (answer.tokens or not client.has_logprobs)):
            whole = self._try(with_stream(answer.request, False))
            if whole.complete and (whole.tokens or not answer.complete):
                client.streams, client.can_stream, answer = False, answer.complete, whole
        for fewer in ({"logprobs": True, "top_logprobs": 5}, {}):
            if answer.status in (400, 422, 500) and client.evidence:
                client.evidence = fewer
                answer = self._try(self._factory.request(story), "look")
        if not answer.complete:
            cause = answer.failure or "the reply never ended"
            raise NoVerdict(f"The server didn't answer a short chat request: {cause}", "Check --model and its log.")
        if not answer.tokens:
            client.evidence = {name: value for name, value in client.evidence.items() if "logprobs" not in name}
        if answer.cached_tokens is None and self._target.engine is UNKNOWN:
            with suppress(httpx.HTTPError):  # its counters may be those of an engine that we know
                self._target.engine = recognise(reply=self._target.http.get("/metrics").text)
        return answer

    def _first_hit(self, story: OpenedStory, cold: Answer, stated: Stated) -> tuple[OpenedStory, Answer, Answer]:
        """The shortest prompt that hits when it is sent again, with its cold answer and its warm one."""
        longer = [length for length in TRIED_LENGTHS[1:] if length < 0.9 * (stated.context or 2 * USUAL_CONTEXT)]
        length = TRIED_LENGTHS[0]
        while True:
            # Some caches admit a prompt on its second visit. Replicas are looked for once no block can be too large.
            is_telling = length == ALWAYS_TRIED or (length < ALWAYS_TRIED and not longer)
            warm = self._repeat_until_hit(cold.request, max(stated.replicas or 0, MOST_REPLICAS if is_telling else 2))
            if warm.hit:
                return story, cold, warm
            uncounted = warm.cached_tokens is None
            # An engine may leave out a count of 0, so one longer prompt is tried even then.
            hopeless = uncounted and not self._target.engine.omits_zero and length > TRIED_LENGTHS[0]
            if hopeless or not longer:
                raise self._no_hit(warm)
            affordable_s = min(LONGEST_TRY_S, self._budget.left_s / 2)
            if longer[0] > ALWAYS_TRIED and 3 * self._budget.prefill_s(longer[0]) > affordable_s:
                raise self._no_hit(warm)
            story = self._factory.story(length := longer.pop(0))
            if not (cold := self._try(self._factory.request(story), "look")).complete:
                raise self._no_hit(warm)

    def _by_a_follow_up(self, stated: Stated) -> ServerFeatures | None:
        """For a server on which no repeat hits. A state that can't be taken back can still be extended."""
        parent, self._sendings = self._factory.request(self._factory.story(TRIED_LENGTHS[0])), 1
        warm = self._try(followed_up(parent, self._try(parent).text, QUESTIONS[0]))
        if not warm.hit:
            return None
        way, has_salts, _ = self._ways_to_be_cold(parent).best(warm.request)
        if way is Cold.FIRST_SIGHT:
            cause = "This server's cache serves only follow-ups, and it has no switch or salt to answer one cold."
            raise NoVerdict(cause, "Use `receipt record` with a second start of the server that has its cache off.")
        shortest = warm.cached_tokens or TRIED_LENGTHS[0]
        return ServerFeatures(stated, shortest, None, way, has_salts, False, True, False, False, only_extends=True)

    def _repeat_until_hit(self, request: Request, most: int) -> Answer:
        """Also notes how many sendings came before the hit."""
        for sendings in range(1, most + 1):
            self._sendings = sendings
            warm = self._try(request, "look")
            if warm.cached_tokens is None and self._client.streams and not self._target.engine.omits_zero:
                whole = self._try(with_stream(request, False), "look")
                if whole.cached_tokens is not None:
                    self._client.streams, request, warm = False, whole.request, whole
            if warm.hit or (warm.cached_tokens is None and not self._target.engine.omits_zero):
                break
        return warm

    def _no_hit(self, last: Answer) -> NoVerdict:
        engine = self._target.engine
        if last.cached_tokens is None or not self._client.has_exact_counts:
            advice = engine.report_advice
            if engine.cached_lines:
                advice += " To qualify it by its log, add --log FILE and --allow-flush."
            return NoVerdict("The server doesn't say how much of a prompt was cached.", advice)
        return NoVerdict(
            f"The server's prompt cache seems to be off: after {self._sendings} sendings, a prompt of"
            f" {last.prompt_tokens or 0:,} tokens had {last.cached_tokens:,} cached.",
            f"{engine.cache_advice} If it caches only longer prompts, use `receipt probe --controls --tokens N`.",
        )

    def _block_size(self, story: OpenedStory, warm: Answer) -> int | None:
        """The largest number that divides the cached counts of several prompts that open as this one does."""
        # The longest goes first, so that a cache which holds only one prompt can serve them all.
        stories = [replace(story, padding=2), replace(story, padding=1)]
        stories += [replace(story, length=int(story.length * share)) for share in BRANCH_SHARES]
        if len(stories) * warm.wall_s > MOST_FOR_BLOCK_SIZE * self._budget.seconds:
            return None
        counts = [self._try(self._factory.request(other)).cached_tokens or 0 for other in stories]
        return math.gcd(*counts, warm.cached_tokens or 0) if any(counts) else None

    def _log_has_counts(self) -> bool:
        """Whether the request that was just answered left a line with its cached count."""
        if not self._settings.needs_counts:
            return True
        time.sleep(LOGGED_AFTER_S if self._settings.logs else 0)
        for path in (path for name in self._settings.logs for path in glob.glob(os.path.expanduser(name))):
            with suppress(OSError), open(path, "rb") as log:
                log.seek(max(0, os.path.getsize(path) - LOG_TAIL_BYTES))
                tail = log.read().decode(errors="replace")
                if any(re.search(pattern, tail) for pattern in self._target.engine.cached_lines):
                    return True
        return False

    def _trusting_the_log(self, stated: Stated, cold: Answer) -> ServerFeatures:
        """The replies have no cached counts, so nothing can be measured here. The auditor will read the log."""
        warm = self._try(cold.request)
        if not self._ways_to_be_cold().find_flush(guess=False):
            raise NoVerdict(
                f"Only a flush makes this server ({self._target.engine.name}) answer cold.",
                "Add --allow-flush, or let receipt start the server with --server.",
            )
        shortest = cold.prompt_tokens or TRIED_LENGTHS[0]
        return ServerFeatures(
            stated, shortest, None, Cold.FLUSH, False, True, False, logprobs_differ(cold, warm), False
        )


def describe(features: ServerFeatures, client: Client) -> str:
    """What was found, for the user."""
    context, slots, engine = features.stated.context, features.stated.slots, client.target.engine
    parts = [
        "an unknown engine" if engine is UNKNOWN else engine.name,
        f"a context of {context:,} tokens" if context else "no stated context",
        counted(slots, "slot") if slots else "no stated slots",
        f"cache blocks of {counted(features.block, 'token')}" if features.block else "no measured block size",
        "logprobs" if client.has_logprobs else "no logprobs",
    ]
    counts = "cached counts" if features.has_counts else "cached counts only in its log"
    found = f"found {parts[0]} with {', '.join(parts[1:])} and {counts}. Cold replies come from {features.cold.value}."
    if features.sendings > 1:
        found += (
            f" A prompt hit after {features.sendings} sendings, as with that many replicas, so each gets every prompt."
        )
    if features.only_extends:
        found += " Its cache serves follow-ups, but not repeats."
    return found
