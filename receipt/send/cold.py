"""Finds, by trying each, the way in which a server can be made to answer without its cache."""

import secrets
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from enum import Enum
from typing import Any

from receipt.auditors.for_senders import ROUNDING_NATS, largest_move
from receipt.schemas.engines import UNKNOWN, engines
from receipt.send.client import Client
from receipt.send.displacement import FILLERS, displace
from receipt.send.edits import as_completion
from receipt.send.factory import PromptFactory
from receipt.send.operations import Answer, Request
from receipt.send.settings import Settings
from receipt.send.target import NoVerdict, SendError

PROMPTS_FOR_ONE_CACHE, LONGER_BY = 6, 16
LARGEST_NOISE_NATS = 0.5


class Cold(Enum):
    """How a reply is had without the cache."""

    SWITCH = "a switch in the request"
    SALT = "a fresh cache salt"
    FLUSH = "a flush"
    DISPLACEMENT = "short prompts that push the others out of the cache"
    FIRST_SIGHT = "the first sending of each new prompt"


class WaysToBeCold:
    def __init__(
        self,
        client: Client,
        factory: PromptFactory,
        settings: Settings,
        try_request: Callable[[Request], Answer],
        sendings: int,
        parent: Request | None,
    ) -> None:
        """A prompt hits after so many `sendings`. If only a follow-up hits, `parent` is the request that it follows."""
        self._client, self._target, self._factory, self._settings = client, client.target, factory, settings
        self._try, self._sendings, self._parent = try_request, sendings, parent

    def best(self, cached: Request) -> tuple[Cold, bool, bool]:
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
        can_flush = may_flush and self.find_flush(guess=not (switch_works or salts_work))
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
        if self._parent or not (last.hit and last.request.body.get("messages") == cached.body["messages"]):
            for _ in range(self._sendings):
                self._try(self._parent or cached)  # the requests since may have displaced it
        return all(self._is_cold(cached.changed(**fields)) for _ in range(self._sendings))

    def can_displace(self, tokens: int, bare: bool) -> bool:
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

    def find_flush(self, guess: bool) -> bool:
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

    def needs_bare_prompts(self, tokens: int) -> bool:
        """With no other way to be cold, a new prompt must be cold from its very first token."""
        new = self._factory.request(self._factory.story(tokens))
        if self._client.has_exact_counts and self._is_cold(new):
            return False
        if self._is_cold(as_completion(self._factory.request(self._factory.story(tokens)))):
            return True
        raise NoVerdict("No request to this server, not even a new prompt, reports 0 cached tokens.", self._advice())

    def require_exactness(self, cold: Answer, warm: Answer) -> None:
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
