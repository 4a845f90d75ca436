"""Sends the cold requests by which the auditor tells an engine's arithmetic noise from a fault in its cache.

docs/noise.md explains references, controls and canaries. Their labels are only for people who look inside the
bundle: the auditor recognises each of them from the request and the reply.
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import count
from typing import Any

from receipt.schemas.engines import UNKNOWN
from receipt.send.client import Client
from receipt.send.displacement import displace
from receipt.send.operations import CHAT, Answer, Label, Request
from receipt.send.prompts import Story, conversation
from receipt.send.target import SendError
from receipt.send.variants import ASKING_FOR_LOGPROBS, continued, limited, with_block_replaced, with_top_logprobs

COLD_MODE = "cold"
CONTROL_TOKENS = 12  # Longer controls and canaries cost more, and tell little more.
MOST_TOKENS_MOVED = 4  # how many of a reference's first tokens a control may take into its prompt
TRIAL_TOKENS, LOOKING_WORDS = 3, 160
KNOWN_COLD_FIELDS: tuple[dict[str, Any], ...] = (
    {"cold_request": {"cache_prompt": False}},
    {"salt_field": "cache_salt"},
)


class Controls:
    """Each method sends what its name says, without the cache. Nothing else may be in flight while one does."""

    def __init__(self, client: Client) -> None:
        self._client, self._target = client, client.target

    def prepare(self, sample: Request | None = None) -> None:
        """Try a short request, and have the client ask for top logprobs. Raises SendError if controls can't work."""
        client, label = self._client, Label("_setup", self._client.trial("_setup"))
        question = [{"role": "user", "content": "Name a colour, and then an animal."}]
        request = replace(sample or client.request(question, TRIAL_TOKENS, label), label=label)
        answer = client.send(limited(with_top_logprobs(request), TRIAL_TOKENS))
        if not any(len(token.alternatives or ()) > 1 for token in answer.tokens):
            seen = f"answered a request for them with: {answer.failure}" if answer.failure else "sends none."
            raise SendError(
                "--controls needs the logprobs of the likeliest tokens, and this server"
                f" ({self._target.engine.name}) {seen}",
                "Leave out --controls. Replies must then equal their references exactly.",
            )
        if self._target.engine is UNKNOWN and not client.is_reference:
            self._find_cold_field(label)
        self._cold(request, "_setup")
        client.evidence |= ASKING_FOR_LOGPROBS["chat"]

    def _find_cold_field(self, label: Label) -> None:
        """Try the fields by which known engines keep a request from the cache, and keep the first that works."""
        story, seeds = Story("cold field", LOOKING_WORDS), count(1)

        def cached_tokens(**fields: Any) -> int | None:
            # Each has a seed of its own, so that these requests aren't compared with each other.
            messages = conversation(story.salt, story.text())
            return self._client.chat(messages, 2, label, seed=next(seeds), **fields).cached_tokens

        cached_tokens()
        for known in KNOWN_COLD_FIELDS:
            self._target.engine = replace(UNKNOWN, **known)
            if cached_tokens() and cached_tokens(**self._target.cold_switch(CHAT)) == 0:
                return
        self._target.engine = UNKNOWN

    def reference(self, candidate: Request, **labels: str | int) -> Answer:
        """The candidate's request again, cold and alone."""
        return self._client.send(self._cold(candidate, "_reference").labelled(**labels))

    def control(self, reference: Answer) -> Answer | None:
        """The reference's prompt and first tokens, so that the rest of its reply is reached by other arithmetic."""
        tokens = reference.tokens[:CONTROL_TOKENS]
        for moved in range(1, min(len(tokens), MOST_TOKENS_MOVED + 1)):
            if request := continued(reference.request, tokens[:moved], self._target.engine.continue_request):
                return self._client.send(self._cold(limited(request, len(tokens) - moved), "_control"))
        return None

    def controls_together(self, references: Sequence[Answer]) -> list[Answer]:
        """These references' requests again, cold but all at once. Concurrent candidates need such controls."""
        # After a flush, the first of the requests would warm the cache for the others.
        usable = [answer for answer in references if answer.tokens and self._target.cold_switch(answer.request.path)]
        requests = [limited(answer.request, min(len(answer.tokens), CONTROL_TOKENS)) for answer in usable]
        return self._client.together([self._cold(request, "_control") for request in requests]) if usable[1:] else []

    def canary(self, reference: Answer, blocks: float = 1) -> Answer | None:
        """The reference's request with a block of its prompt replaced, which is what a stale block would do."""
        request = with_block_replaced(reference.request, reference.prompt_tokens or 0, blocks)
        if not request or not reference.tokens:
            return None
        return self._client.send(self._cold(limited(request, min(len(reference.tokens), CONTROL_TOKENS)), "_canary"))

    def _cold(self, request: Request, workload: str) -> Request:
        """The request as a cold one. This flushes the cache, if the engine has no switch for a single request."""
        target = self._target
        switch, flush = target.cold_switch(request.path), target.engine.flush
        is_cold = switch or self._client.is_reference or displace(self._client)
        if not (is_cold or (flush and flush.whole and target.flush(request.body.get("model")))):
            raise SendError(
                f"--controls needs cold requests, and this server ({target.engine.name}) has no switch, salt or flush"
                " that receipt knows.",
                "Start it with its cache off and run the probe with --controls in a reference mode. Then start it with"
                " its cache on, and run the probe with the same --cases and without --controls.",
            )
        expect = request.label.expect if workload == "_reference" else ""
        return replace(
            request.changed(**switch), label=Label(workload, 0, expect=expect, mode=COLD_MODE, role="reference")
        )
