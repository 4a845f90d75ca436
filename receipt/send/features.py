"""Finds out what a server can do by trying it, and stops the run at once if no verdict is possible."""

import glob
import math
import os
import re
import secrets
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from enum import Enum
from itertools import count
from typing import Any

import httpx

from receipt.auditors.for_senders import ROUNDING_NATS, largest_move
from receipt.schemas.engines import UNKNOWN, engines, recognise
from receipt.schemas.wording import counted
from receipt.send import read_back
from receipt.send.budget import TimeBudget
from receipt.send.client import Client
from receipt.send.displacement import FILLERS, displace
from receipt.send.edits import as_completion, with_reply_limit, with_stream
from receipt.send.factory import MODE, Kind, OpenedStory, PromptFactory
from receipt.send.operations import Answer, Label, Request
from receipt.send.settings import Settings
from receipt.send.stated import Stated, read_stated, read_weights
from receipt.send.target import SendError

TRIED_LENGTHS = (112, 176, 320, 1152, 4608, 18432)  # Some engines cache nothing shorter than 4,096 tokens.
ALWAYS_TRIED = 320  # however slow the server is, because a cache block may hold 256 tokens
LONGEST_TRY_S = 45  # for one of those lengths
LOOK_TOKENS = 3
PROMPTS_FOR_ONE_CACHE, LONGER_BY = 6, 16
MOST_REPLICAS = 8  # that are looked for, unless the server states more
LOGGED_AFTER_S, LOG_TAIL_BYTES = 0.3, 1 << 20
USUAL_CONTEXT = 4096
BRANCH_SHARES = (0.8, 0.55)
MOST_FOR_BLOCK_SIZE = 0.1  # of the run's time
LARGEST_NOISE_NATS = 0.5


class NoVerdict(SendError):
    """Nothing that could be sent to this server would prove anything."""


class Cold(Enum):
    """How a reply is had without the cache."""

    SWITCH = "a switch in the request"
    SALT = "a fresh cache salt"
    FLUSH = "a flush"
    DISPLACEMENT = "short prompts that push the others out of the cache"
    FIRST_SIGHT = "the first sending of each new prompt"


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
        story, cold, warm = self._first_hit(story, cold, stated)
        block = self._block_size(story, warm)
        way, has_salts, can_flush = self._way_to_be_cold(warm.request)
        shortest, noisy = warm.prompt_tokens or 0, lists_rivals(cold) and logprobs_differ(cold, warm)
        if way is Cold.FIRST_SIGHT and noisy:
            self._require_exactness(cold, warm)
        bare_prompts = way is Cold.FIRST_SIGHT and self._needs_bare_prompts(shortest)
        if way is Cold.FIRST_SIGHT and self._can_displace(shortest, bare_prompts):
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

    def _way_to_be_cold(self, cached: Request) -> tuple[Cold, bool, bool]:
        """Also whether there are salts, and a flush that may be used. The target is left with only what works."""
        engine = self._target.engine
        switch, salt = engine.cold_request or {"cache_prompt": False}, self._factory.salt_field
        may_guess = not (engine.cold_request or engine.salt_field)
        switch_works = salts_work = False
        if may_guess or engine.cold_request:
            switch_works = self._makes_cold(cached, switch)
        if may_guess or engine.salt_field:
            salts_work = self._makes_cold(cached, {salt: secrets.token_hex(8)})
        # Behind a router a flush reaches one replica, and the next request would make it look as if it had failed.
        has_route = engine is UNKNOWN or (engine.flush and engine.flush.whole)
        may_flush = bool(self._settings.may_flush and has_route) and self._is_one_cache(self._factory.tokens_in(cached))
        if may_flush:
            self._try(cached)  # the requests since may have displaced it
        can_flush = may_flush and self._find_flush(guess=not (switch_works or salts_work))
        flush_works = can_flush and self._is_cold(cached)
        self._target.engine = replace(
            self._target.engine,
            cold_request=switch if switch_works else {},
            salt_field=salt if salts_work else None,
            flush=self._target.engine.flush if can_flush else None,
        )
        ways = {Cold.SWITCH: switch_works, Cold.SALT: salts_work, Cold.FLUSH: flush_works, Cold.FIRST_SIGHT: True}
        return next(way for way in ways if ways[way]), salts_work or bool(engine.salt_field), can_flush

    def _is_cold(self, request: Request) -> bool:
        answer = self._try(request)
        known_zero = answer.cached_tokens is None and self._target.engine.omits_zero
        return answer.complete and (answer.cached_tokens == 0 or known_zero)

    def _is_one_cache(self, tokens: int) -> bool:
        """Whether new prompts hit at their first repeat. Behind a router they may not, even if one did by luck."""
        for _ in range(PROMPTS_FOR_ONE_CACHE if self._sendings == 1 else 0):
            self._try(request := self._factory.request(self._factory.story(tokens + LONGER_BY)))
            if not self._try(request).hit:
                return False
        return self._sendings == 1

    def _makes_cold(self, cached: Request, fields: dict[str, Any]) -> bool:
        """Whether these fields turn a hit into a miss."""
        last = self._client.answers[-1]
        if not (last.hit and last.request.body.get("messages") == cached.body["messages"]):
            for _ in range(self._sendings):
                self._try(cached)  # the requests since may have displaced it
        return all(self._is_cold(cached.changed(**fields)) for _ in range(self._sendings))

    def _can_displace(self, tokens: int, bare: bool) -> bool:
        """Whether a few short prompts push a cached one out. The target keeps that way only if they do."""
        request = self._factory.request(self._factory.story(tokens))
        request = as_completion(request) if bare else request
        self._try(request)
        if self._sendings > 1 or not self._try(request).hit:
            return False
        engine = self._target.engine
        for fillers in FILLERS:
            self._target.engine = replace(engine, displaced_by=fillers, cold_only_bare=bare)
            if displace(self._client) and self._is_cold(request):
                return True
        self._target.engine = engine
        return False

    def _find_flush(self, guess: bool) -> bool:
        """Flush once, if that is allowed and there is a way. With `guess`, also try the routes of other engines."""
        if not self._settings.may_flush:
            return False
        engine = self._target.engine
        others = [other.flush for other in engines().values() if other.flush and not other.flush.body]
        routes = {flush.path: flush for flush in others} if guess and engine is UNKNOWN else {}
        for flush in [engine.flush] if engine.flush else routes.values():
            self._target.engine = replace(engine, flush=flush)
            with suppress(SendError):
                if flush.whole and self._target.flush():
                    return True
        return False

    def _needs_bare_prompts(self, tokens: int) -> bool:
        """With no other way to be cold, a new prompt must be cold from its very first token."""
        new = self._factory.request(self._factory.story(tokens))
        if self._client.has_exact_counts and self._is_cold(new):
            return False
        if self._is_cold(as_completion(self._factory.request(self._factory.story(tokens)))):
            return True
        raise NoVerdict("No request to this server, not even a new prompt, reports 0 cached tokens.", self._advice())

    def _require_exactness(self, cold: Answer, warm: Answer) -> None:
        """For a noisy server that has no switch, salt or flush, and so takes no controls."""
        if warm.tokens and cold.tokens[0].text == warm.tokens[0].text:
            moved = abs(cold.tokens[0].logprob - warm.tokens[0].logprob)
            if moved < LARGEST_NOISE_NATS and (largest_move(cold.reply, warm.reply) or moved) > ROUNDING_NATS:
                raise NoVerdict(
                    "A cache hit moved the logprobs a little. Telling noise from a fault takes cold requests, and this"
                    " server has no switch or salt for them.",
                    self._advice(),
                )

    def _advice(self) -> str:
        """How to give the server a way to be cold."""
        advice = "If the server has a route that empties its cache, add --allow-flush."
        if self._settings.may_flush:
            advice = "Start the server with a route that empties its cache, or have it honour cache_salt."
        return f"{advice} {self._target.engine.flush_advice}".strip()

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
        if not self._find_flush(guess=False):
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
    return found
