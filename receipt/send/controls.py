"""Sends the cold requests by which the auditor tells an engine's arithmetic noise from a fault in its cache.

A hit computes the last tokens of its prompt apart from the rest, and which kernels that takes depends on the prompt's
length. So a control has the hit's own length. It is a pair of cold requests: first a prompt that is a few tokens
shorter, whose reply computes the missing ones alone, and then that prompt with those tokens, which computes them in a
batch. A canary is the shorter prompt again, with something replaced, as a stale part of the cache would replace it.

Their labels are only for people who look inside the bundle: the auditor recognises each from its request and reply.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import count
from typing import Any, NamedTuple

from receipt.auditors.for_senders import largest_move
from receipt.schemas.engines import UNKNOWN
from receipt.send import read_back, variants
from receipt.send.client import Client
from receipt.send.displacement import displace
from receipt.send.edits import as_completion
from receipt.send.operations import CHAT, Answer, Label, Request
from receipt.send.prompts import Story, conversation
from receipt.send.target import SendError
from receipt.send.variants import ASKING_FOR_LOGPROBS, limited, with_top_logprobs

COLD_MODE, COMPLETIONS = "cold", "/v1/completions"
CONTROL_TOKENS = 16  # The auditor compares the likeliest tokens at this many positions.
SHIFT = 2  # With one, a prompt that just fills a batch would have its last token computed alone in both requests.
LONG_SHIFT = 67  # Some kernels begin only at a batch of 32 or 64, and this passes any remainder that is smaller.
LEEWAY = 6  # Words aren't tokens, so a text may come out this much shorter, and the shift is then longer.
MOST_FITTINGS = 3
WEIGHTS_FIELDS = ("model", "lora")
# With these, a reply can't simply be continued from its middle.
SPECIAL_FIELDS = ("tools", "response_format", "prompt_logprobs")
TRIAL_TOKENS, LOOKING_WORDS = 3, 160
KNOWN_COLD_FIELDS: tuple[dict[str, Any], ...] = (
    {"cold_request": {"cache_prompt": False}},
    {"salt_field": "cache_salt"},
)


class Control(NamedTuple):
    """The two replies of a control."""

    shorter: Answer
    answer: Answer
    shift: int  # how many tokens of the first reply are in the second's prompt

    @property
    def largest_move(self) -> float:
        return largest_move(self.shorter.reply, self.answer.reply, self.shift) or 0.0


class Controls:
    """Each method sends what its name says, without the cache. Nothing else may be in flight while one does."""

    def __init__(self, client: Client) -> None:
        self._client, self._target = client, client.target
        self._refused: set[str] = set()  # the ways of writing a control that didn't work on this server
        self._stand_ins = count()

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
        story, trials = Story("cold field", LOOKING_WORDS), count(1)

        def cached_tokens(**fields: Any) -> int | None:
            # Each has a stop text of its own that never comes, so that these requests aren't compared with each other.
            messages = conversation(story.salt, story.text())
            return self._client.chat(messages, 2, label, stop=[f"~{next(trials)}~"], **fields).cached_tokens

        cached_tokens()
        for known in KNOWN_COLD_FIELDS:
            self._target.engine = replace(UNKNOWN, **known)
            if cached_tokens() and cached_tokens(**self._target.cold_switch(CHAT)) == 0:
                return
        self._target.engine = UNKNOWN

    def reference(self, candidate: Request, **labels: str | int) -> Answer:
        """The candidate's request again, cold and alone."""
        return self._client.send(self._cold(candidate, "_reference").labelled(**labels))

    def control(self, reference: Answer, shift: int = SHIFT) -> Control | None:
        """A control for the hits that have this reference. None if the server takes none."""
        length = reference.prompt_tokens or read_back.FRAME_TOKENS + LOOKING_WORDS // 4
        shift = max(1, min(shift, length // 2))
        for way, request in self._shorter_prompts(reference.request, length, shift):
            if not request or way in self._refused:
                continue
            shorter = self._fitted(limited(request, shift + LEEWAY * (way != "ids") + CONTROL_TOKENS), length, shift)
            control = self._continued(shorter, length - (shorter.prompt_tokens or length - shift))
            if control and _is_true(control):
                return control
            if control or shorter.failure:
                self._refused.add(way)
        return None

    def _shorter_prompts(self, request: Request, length: int, shift: int) -> Iterator[tuple[str, Request | None]]:
        """The ways to write the first request of a control, the best first.

        Token IDs are best, because many chat templates change a prompt whose last message is to be continued. But
        redaction can't see a secret in token IDs, so only text that receipt wrote is ever turned into them.
        """
        if read_back.is_read_back(request):
            yield "ids", self._as_ids(request, length, shift)
        if request.body.keys().isdisjoint(SPECIAL_FIELDS):
            yield request.path, variants.resized(request, -shift)
        name = f"control/{next(self._stand_ins)}"
        turns = read_back.messages(name, length - read_back.FRAME_TOKENS, Story(name).salt)
        yield "ids", self._as_ids(Request({"messages": turns} | _weights(request), request.label), length, shift)
        yield "text", self._bare(request, read_back.as_text(turns))

    def _as_ids(self, request: Request, length: int, shift: int) -> Request | None:
        if "ids" in self._refused or not (ids := self._target.tokenize(request.body)):
            return None
        whole = variants.resized(self._bare(request, ids), length - len(ids))
        return whole and whole.changed(prompt=whole.body["prompt"][:-shift])

    def _bare(self, request: Request, prompt: str | list[int]) -> Request:
        """A completion with the same weights as the request."""
        evidence = {name: value for name, value in self._client.evidence.items() if "logprobs" not in name}
        body = _weights(request) | evidence | {"prompt": prompt, "temperature": 0}
        return with_top_logprobs(Request(body, request.label, COMPLETIONS))

    def _fitted(self, request: Request, length: int, shift: int) -> Answer:
        """Send the request, and again with more or fewer words until its prompt is just short of `length`."""
        for _ in range(MOST_FITTINGS):
            answer = self._client.send(self._cold(request, "_control"))
            short_by = length - (answer.prompt_tokens or length - shift)
            if not answer.complete or 0 < short_by <= shift + LEEWAY:
                break
            request = variants.resized(request, short_by - shift) or request
        return answer

    def _continued(self, shorter: Answer, shift: int) -> Control | None:
        """Not every token can end a prompt of text, so the shift may have to be a little longer."""
        fields, shift = self._target.engine.continue_request, shift if shift > 0 else SHIFT
        for moved in range(shift, min(len(shorter.tokens), shift + LEEWAY)):
            if request := variants.continued(shorter.request, shorter.reply, moved, fields):
                request = limited(request, min(len(shorter.tokens) - moved, CONTROL_TOKENS))
                return Control(shorter, self._client.send(self._cold(request, "_control")), moved)
        return None

    def controls_together(self, references: Sequence[Answer]) -> list[Answer]:
        """These references' requests again, cold but all at once. Concurrent candidates need such controls."""
        # After a flush, the first of the requests would warm the cache for the others.
        usable = [answer for answer in references if answer.tokens and self._target.cold_switch(answer.request.path)]
        requests = [limited(answer.request, min(len(answer.tokens), CONTROL_TOKENS)) for answer in usable]
        return self._client.together([self._cold(request, "_control") for request in requests]) if usable[1:] else []

    def canary(self, control: Control) -> Answer | None:
        """What a fault would do: one stale token where the reply copies its prompt, and otherwise a stale block."""
        request, reply = control.shorter.request, control.shorter.reply
        changed = variants.with_copied_token_replaced(request, reply)
        changed = changed or variants.with_block_replaced(request, control.shorter.prompt_tokens or 0)
        return self._client.send(self._cold(limited(changed, CONTROL_TOKENS), "_canary")) if changed else None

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
        if target.engine.cold_only_bare:
            request = as_completion(request)
        expect = request.label.expect if workload == "_reference" else ""
        return replace(
            request.changed(**switch), label=Label(workload, 0, expect=expect, mode=COLD_MODE, role="reference")
        )


def _weights(request: Request) -> dict[str, Any]:
    return {name: request.body[name] for name in WEIGHTS_FIELDS if name in request.body}


def _is_true(control: Control) -> bool:
    """Whether the server took the second prompt for the first one and its reply's first tokens."""
    before, after = control.shorter.prompt_tokens, control.answer.prompt_tokens
    return bool(control.answer.tokens) and (not (before and after) or after == before + control.shift)
