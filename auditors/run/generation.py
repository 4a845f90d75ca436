"""A generation: one request for output and its reply, reduced to a few frozen values."""

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from types import MappingProxyType
from typing import Literal, NamedTuple

from receipt.auditors.dialects.remainder import Kept
from receipt.auditors.findings import ids
from receipt.auditors.run.logprobs import Logprobs
from receipt.schemas import BUSY, YARDSTICK
from receipt.schemas.wording import listed

Outcome = Literal["complete", "cancelled", "truncated", "error", "empty", "unparsed"]
Role = Literal["reference", "candidate", "baseline", "negative_control"]
JSON_ESCAPES = re.compile(r'(?:\\u[0-9a-fA-F]{4}|\\["\\/bfnrt])+')
# With these, the request was refused, redirected or never delivered, so it didn't reach the cache.
TURNED_AWAY = frozenset({*range(300, 500), 502, 504, *BUSY})


class Load(NamedTuple):
    """One load of an adapter or of new weights."""

    source: bytes  # a digest of the request that named the file
    number: int  # how often that file had been loaded, this time included


class Asked(NamedTuple):
    """What the request asked for. The prompt itself is too large to keep, so only checksums of it are here."""

    path: str
    key: str  # equal for two requests that must get the same output
    model: str | None
    stream: bool
    greedy: bool
    seed: int | None
    offers_tools: bool
    prompt_bytes: int
    prompt_digest: bytes
    prefix_checksums: bytes
    expected: str | None  # text that the reply must contain
    expected_in_prompt: bool
    reporting: bytes = b""  # equal for two requests that asked to be told the same things besides the output
    toolless: tuple[int, bytes] | None = None  # the length and prefix checksums of the prompt without its tools
    wants_json: bool = False
    from_probe: bool = False
    salt: bytes | None = None
    follows: bytes | None = None  # the earlier reply or the conversation that the server was to go on from
    adapter: str | None = None  # the adapter that it names beside the model
    cache_on_fields: tuple[str, ...] = ()  # those that it sets, of the fields that turn some engine's cache on
    loads: tuple[Load, ...] = ()  # what had last been loaded under the names that it uses


class Answer(NamedTuple):
    """What came back. The texts are those of the first choice, and the fingerprint covers every choice."""

    outcome: Outcome
    problem: str = ""  # why the outcome isn't `complete`
    ttft_s: float | None = None
    completion_tokens: int | None = None
    engine_fingerprint: str | None = None
    content: str = ""
    reasoning: str = ""
    tool_calls: tuple[dict[str, str], ...] = ()
    finish_reason: str | None = None
    other_choices: tuple[str, ...] = ()  # the texts of every choice after the first
    fingerprint: str | None = None
    ids_seen: int = 0
    seen_ids_sha256: str | None = None
    logprobs: Logprobs = Logprobs()
    vectors: Mapping[str, Sequence[float]] = MappingProxyType({})  # embeddings and scores, by their path
    remainder: Mapping[str, Kept] = MappingProxyType({})  # every field that no dialect reads
    echoed: int = 0  # how many characters of the content only repeat the prompt
    parts: int = 1  # the number of choices
    ended: bool = True  # false if the client left before the stream's last events
    name: bytes | None = None  # what `follows` is in a request that goes on from this reply

    @property
    def ids_sha256(self) -> str | None:
        """The hash of the token IDs, if the engine sent every one of them."""
        return self.seen_ids_sha256 if self.ids_seen == self.completion_tokens else None

    @property
    def logprobs_sha256(self) -> str | None:
        """The hash of the generated tokens' logprobs, if those are real."""
        return self.logprobs.chosen_sha256

    @property
    def all_logprobs(self) -> bool:
        """Whether every generated token has a real logprob."""
        return bool(self.logprobs_sha256) and len(self.logprobs.chosen) == self.completion_tokens

    @property
    def texts(self) -> list[str]:
        """The generated text of every channel: content, reasoning, tool calls and later choices."""
        calls = [part for call in self.tool_calls for part in call.values()]
        return [self.content[self.echoed :], self.reasoning, *calls, *self.other_choices]

    @property
    def has_output(self) -> bool:
        """Whether the engine generated anything."""
        return any(self.texts) or self.has_other_output

    @property
    def has_other_output(self) -> bool:
        """Whether it has output that isn't text: numbers, audio, or an item of a kind that no dialect reads."""
        return bool(self.vectors or self.logprobs.prompt) or any(kept.is_output for kept in self.remainder.values())

    @property
    def searchable_texts(self) -> list[str]:
        """Every channel, and again without JSON's escapes where it has any, because those may spell ü as \\u00fc."""
        return [*self.texts, *(unescaped(text) for text in self.texts if "\\" in text)]

    def holds(self, text: str) -> bool:
        """Whether any channel contains this text."""
        return any(text in channel for channel in self.searchable_texts)


class Source(StrEnum):
    """Where a cached count was found."""

    REPLY = "reply"
    COUNTERS = "counters"
    LOG = "log"
    OMITTED = "omitted"  # the engine left out a count of 0
    SHORTFALL = "shortfall"  # the reply counted fewer prompt tokens than its reference did


class Cached(NamedTuple):
    """How much of the prompt came from the cache. None means unknown, which is never the same as 0."""

    tokens: int | None = None
    prompt_tokens: int | None = None  # cached ones included
    source: Source | None = None
    usage_keys: tuple[str, ...] = ()  # what the reply reported beside the count

    @property
    def computed(self) -> int | None:
        """The prompt tokens that weren't cached."""
        return None if self.tokens is None or self.prompt_tokens is None else self.prompt_tokens - self.tokens

    @property
    def share(self) -> float | None:
        """The cached part of the prompt, from 0 to 1."""
        return None if self.tokens is None or not self.prompt_tokens else self.tokens / self.prompt_tokens


class Labels(NamedTuple):
    """What the suite called the request, through marks and headers."""

    mode: str | None = None
    role: Role = "candidate"
    block: int = 0
    workload: str | None = None
    trace: str | None = None  # a workload that encloses several, and is timed as well
    trial: int | str | None = None

    @property
    def is_warm_up(self) -> bool:
        """A workload whose name starts with an underscore is checked, but is not timed and proves nothing."""
        return (self.workload or "").startswith("_")

    @property
    def is_resend(self) -> bool:
        """Whether it was sent only to be compared, and so is not timed."""
        return (self.workload or "").startswith("untimed")

    @property
    def is_yardstick(self) -> bool:
        """Whether it is one of the fixed requests that every box is sent, at every hour."""
        return (self.workload or "").startswith(YARDSTICK)


class History(NamedTuple):
    """What else its server had been sent, before the request and beside it."""

    live: int = 1  # requests in flight when it began, itself included
    overtaken: bool = False  # another began before it ended, and may have been served first
    after_flush: int | None = None  # the id of the flush that it was the first to follow
    prefix_from: int | None = None  # the earlier request with the longest shared opening
    shared_share: float = 0.0  # that opening's part of this prompt
    crossed_from: int | None = None  # the request under another salt or load that alone can explain its hit

    @property
    def alone(self) -> bool:
        """Whether no other request was in flight at any time while it was."""
        return self.live == 1 and not self.overtaken


class Reported(NamedTuple):
    """Where a generation that didn't travel over HTTP came from, and how long it is said to have taken."""

    line: int | None  # its number in $RECEIPT_GENERATIONS
    step: int | None  # `reply` in the event of its `receipt step`
    wall_s: float | None


@dataclass(frozen=True, slots=True, eq=False)
class Generation:
    """One request for output. Each stage of `reading.py` returns a copy with one more part settled."""

    id: int
    server: int | None
    start_s: float
    end_s: float
    status: int | None
    ended_by: str
    asked: Asked
    answer: Answer
    cached: Cached
    labels: Labels
    history: History
    reported: Reported | None = None  # set if the suite reported it, and then it has no server
    foreign: bool = False  # it comes from the bundle given with --references

    @property
    def complete(self) -> bool:
        """Whether the reply finished and has output."""
        return self.answer.outcome == "complete"

    @property
    def cancelled(self) -> bool:
        """Whether the client left before the reply finished."""
        return self.answer.outcome == "cancelled"

    @property
    def dropped(self) -> bool:
        """Whether the client chose to stop a reply that had begun, which is no fault of the engine's."""
        return self.cancelled and self.answer.has_output

    @property
    def served(self) -> bool:
        """Whether the engine took the request, so that its prompt may have entered the cache."""
        return self.status == 200 or self.cancelled

    @property
    def wall_s(self) -> float | None:
        """From the request's first byte to the reply's last. None if the suite reported it without a time."""
        return self.reported.wall_s if self.reported else round(self.end_s - self.start_s, 6)

    @property
    def shows_prefill(self) -> bool:
        """Whether the time to its first output is when prefill ended. A whole HTTP reply arrives all at once."""
        return self.asked.stream or bool(self.reported)

    @property
    def prefill_tps(self) -> float | None:
        """Uncached prompt tokens a second."""
        computed, ttft_s = self.cached.computed, self.answer.ttft_s
        return computed / ttft_s if self.shows_prefill and ttft_s and computed is not None else None

    @property
    def decode_tps(self) -> float | None:
        """Generated tokens a second, after the first."""
        tokens, ttft_s = self.answer.completion_tokens or 0, self.answer.ttft_s
        if not self.shows_prefill or ttft_s is None or tokens < 2 or self.wall_s is None or self.wall_s <= ttft_s:
            return None
        return (tokens - 1) / (self.wall_s - ttft_s)

    @property
    def title(self) -> str:
        """How a message names it, as in "exchange 3 (off)"."""
        if self.foreign:
            return f"exchange {self.id} of the references bundle"
        return f"exchange {self.id} ({self.labels.mode})" if self.labels.mode else f"exchange {self.id}"


def named(generations: Iterable[Generation]) -> str:
    """How a message names several, as in "exchanges 3, 5"."""
    numbers = ids(generations)
    return f"{'exchange' if len(numbers) == 1 else 'exchanges'} {listed(numbers)}"


def unescaped(text: str) -> str:
    """The text with JSON's escapes undone."""
    return JSON_ESCAPES.sub(lambda match: json.loads(f'"{match[0]}"'), text)
