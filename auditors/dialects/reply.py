"""The one shape that every API's reply is read into."""

import hashlib
import json
import math
from array import array
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any, cast

from receipt.auditors.dialects.remainder import Remainder, TooLong
from receipt.auditors.dialects.tokens import Token, is_logprob, read_token
from receipt.schemas import limits

Event = dict[str, Any]
FINISH_REASONS = {
    **dict.fromkeys(("end_turn", "stop_sequence", "eos", "word"), "stop"),
    **dict.fromkeys(("max_tokens", "limit", "max_output_tokens", "model_context_window_exceeded"), "length"),
    **dict.fromkeys(("tool_use", "function_call"), "tool_calls"),
}
COUNTS = ("prompt_tokens", "cached_tokens", "completion_tokens")
# Of the rest of `usage`, only these count output. Its other fields tell of speed, cost and the cache.
OUTPUT_USAGE = ("total_tokens", "reasoning_tokens")
FAILED_FINISHES = ("error", "abort", "cancelled")


@dataclass(slots=True)
class ToolCall:
    """One tool call, put together from its fragments."""

    name: str = ""
    arguments: str = ""
    number: int = 0
    id: Any = None
    reserialised: bool = False  # the API sends an object when whole and its text when streamed

    def comparable_arguments(self) -> str:
        """The arguments, spelled the same way whether they came as an object or as text."""
        try:
            return object_text(json.loads(self.arguments or "{}")) if self.reserialised else self.arguments
        except ValueError:
            return self.arguments


@dataclass(slots=True)
class Choice:
    """One of the alternatives in a reply. Most replies have just one."""

    content: list[str] = field(default_factory=list)
    reasoning: list[str] = field(default_factory=list)
    calls: dict[Any, ToolCall] = field(default_factory=lambda: defaultdict(ToolCall))
    finish: str | None = None
    ids: list[int] = field(default_factory=list)
    tokens: list[Token] = field(default_factory=list)
    prompt: list[Token] = field(default_factory=list)  # the prompt's own tokens, where their logprobs were asked for
    ended_at: int | None = None  # the length of the content when a finish reason first came
    echoed: int = 0  # how many characters of the content only repeat the prompt
    open_calls: dict[Any, ToolCall] = field(default_factory=dict)  # the latest call under each index of a stream
    full_tokens: float = math.inf  # Tokens after this many are read briefly.

    def end(self, reason: object) -> None:
        """Note the finish reason, under the name that it has in every API."""
        if reason:
            self.ended_at = self.ended_at if self.finish else sum(map(len, self.content))
            self.finish = FINISH_REASONS.get(str(reason), str(reason))

    def add_logprobs(self, entries: list[Event] | None) -> None:
        """Add tokens from logprob entries in OpenAI's chat shape."""
        tokens = self.tokens
        for entry in entries or ():
            get, brief = entry.get, len(tokens) >= self.full_tokens
            tokens.append(read_token(get("token"), get("id"), get("logprob"), get("top_logprobs"), get("bytes"), brief))
            if len(tokens) > limits.REPLY_TOKENS:
                raise TooLong("REPLY_TOKENS")

    def add_token(self, token: Token, of_prompt: bool = False) -> None:
        """Add a generated token, or one of the prompt's."""
        tokens = self.prompt if of_prompt else self.tokens
        tokens.append(token)
        if len(tokens) > limits.REPLY_TOKENS:
            raise TooLong("REPLY_TOKENS")

    def call_for(self, index: Any, id: Any, name: str | None) -> ToolCall:
        """The call that a fragment belongs to.

        A name begins a new call if it comes with a new id or with no index. Some engines give every call the index 0.
        """
        call = self.open_calls.get(index)
        if call is None or (name and call.name and (index is None or (id and call.id and id != call.id))):
            call = self.calls[len(self.calls)] = ToolCall(number=len(self.calls))
        self.open_calls[index] = self.open_calls[None] = call
        call.id = call.id or id
        if name and name != call.name:
            call.name += name
        return call

    def token_ids(self) -> list[int]:
        """The IDs that the engine sent, either as a list or inside its logprobs."""
        if self.ids:
            return self.ids
        if self.tokens and self.tokens[0].id is None and _spelled_id(self.tokens[0].text) is None:
            return []
        ids = [_spelled_id(token.text) if token.id is None else token.id for token in self.tokens]
        return [] if None in ids else cast(list[int], ids)

    def has_output(self) -> bool:
        """Whether anything was generated."""
        return bool(self.calls or self.prompt) or any(self.content) or any(self.reasoning)

    def texts(self) -> list[str]:
        """Its generated content, its reasoning and the arguments of its calls."""
        return [
            "".join(self.content)[self.echoed :],
            *self.reasoning,
            *(call.arguments for call in self.calls.values()),
        ]


class Choices(dict[int, Choice]):
    """The choices of a reply by their index. A choice is added when it is first asked for."""

    def __init__(self, full_tokens: float = math.inf) -> None:
        self._full_tokens = full_tokens

    def __missing__(self, index: int) -> Choice:
        if len(self) >= limits.REPLY_CHOICES:
            raise TooLong("REPLY_CHOICES")
        return self.setdefault(index, Choice(full_tokens=self._full_tokens))


@dataclass(slots=True)
class Reply:
    """A reply that is being read. A dialect fills it in event by event, and may raise on an unexpected shape."""

    choices: dict[int, Choice] = field(default_factory=Choices)
    ended: bool = False  # the event that ends a reply in this API has arrived
    error: str | None = None
    unreadable: str | None = None
    first_output_end: int | None = None  # the offset in the body at which the first output had arrived
    ttft_s: float | None = None
    wall_s: float | None = None  # only where the suite reported the reply, and said how long it took
    prompt_tokens: int | None = None
    cached_tokens: int | None = None
    completion_tokens: int | None = None
    usage_keys: tuple[str, ...] = ()
    engine_fingerprint: str | None = None
    usage: Event = field(default_factory=dict)  # as it last stood
    parts: dict[int | None, dict[str, int]] = field(default_factory=lambda: defaultdict(dict))  # counts, by choice
    last_finished: int | None = None
    vectors: dict[str, "array[float]"] = field(default_factory=dict)  # embeddings and scores, by their path
    remainder: Remainder = field(default_factory=Remainder)
    name: Any = None  # what a later request calls this reply, to go on from it

    def count(
        self, prompt: object = None, cached: object = None, completion: object = None, part: int | None = None
    ) -> None:
        """Note the token counts of one choice, or of all. Later ones replace earlier ones, as running totals do."""
        for name, value in zip(COUNTS, (prompt, cached, completion), strict=True):
            if (number := whole_number(value)) is not None:
                setattr(self, name, number)
                self.parts[part][name] = number

    def add_up_parts(self) -> None:
        """Where each of several choices has counts of its own and the reply has none, the reply's are their sum."""
        if len(self.choices) > 1 and self.parts.keys() == self.choices.keys():
            for name in COUNTS:
                known = [counts[name] for counts in self.parts.values() if name in counts]
                # One warm part makes the whole request warm, even if another part's count is unknown.
                enough = len(known) == len(self.parts) or (name == "cached_tokens" and any(known))
                setattr(self, name, whole_number(sum(known)) if enough else None)
            for index, counts in self.parts.items():
                self.remainder.keep_envelope(("choices", index or 0), counts)
        elif len(self.choices) == 1:
            details = self.usage.get("completion_tokens_details") or self.usage.get("output_tokens_details") or {}
            totals = {name: (self.usage | details).get(name) for name in OUTPUT_USAGE}
            # A plain sum says no more than its parts, and an old mlx-lm leaves cached tokens out of one of them.
            if totals["total_tokens"] == (self.prompt_tokens or 0) + (self.completion_tokens or 0):
                totals["total_tokens"] = None
            self.remainder.keep_envelope(("usage",), totals)

    def ordered(self) -> list[Choice]:
        """The choices in order of index."""
        return [self.choices[index] for index in sorted(self.choices)]

    def has_output(self) -> bool:
        """Whether it has output of any kind."""
        return self.remainder.has_output or bool(self.vectors) or any(map(Choice.has_output, self.choices.values()))

    def has_finished(self) -> bool:
        """Whether every choice that began has given its finish reason."""
        return bool(self.choices) and all(choice.finish for choice in self.choices.values())

    def fingerprint(self) -> str:
        """The hash of the output. Its encoding is documented in docs/format.md, and must never change."""
        encoding: list[Any] = [
            [
                "".join(choice.content),
                "".join(choice.reasoning),
                [[call.name, call.comparable_arguments()] for call in choice.calls.values()],
                choice.finish,
            ]
            for choice in self.ordered()
        ]
        encoding += [[path, list(numbers)] for path, numbers in sorted(self.vectors.items())]
        return hashlib.sha256(json.dumps(encoding, separators=(",", ":")).encode()).hexdigest()

    def token_ids(self) -> list[int]:
        """The token IDs of all choices, as far as they were sent."""
        return [number for choice in self.ordered() for number in choice.token_ids()]

    def all_token_ids(self) -> list[int] | None:
        """The token IDs, if all are there. llama.cpp leaves out those of partial characters and stop words."""
        ids = self.token_ids()
        return ids if ids and len(ids) == self.completion_tokens else None

    def real_logprobs(self) -> list[Token] | None:
        """The tokens with their logprobs, or None if those are missing or are placeholders."""
        tokens = [token for choice in self.ordered() for token in choice.tokens]
        measured = any(token.logprob or len(token.alternatives or ()) > 1 for token in tokens)
        return tokens if measured and all(is_logprob(token.logprob) for token in tokens) else None


def whole_number(value: object) -> int | None:
    """The value as a count, or None if it isn't one."""
    if type(value) is float and value.is_integer():
        value = int(value)
    return value if type(value) is int and abs(value) < 2**53 else None


def object_text(value: object) -> str:
    """Text as it is, and any other value as JSON."""
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _spelled_id(text: object) -> int | None:
    digits = text.removeprefix("token_id:") if isinstance(text, str) and text.startswith("token_id:") else ""
    return int(digits) if digits.isdecimal() else None
