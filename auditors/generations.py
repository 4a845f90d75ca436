"""A generation: one exchange on a text-generating route, reduced to what the checks need."""

import hashlib
import zlib
from array import array
from dataclasses import dataclass, field
from itertools import count, pairwise, takewhile
from typing import Literal

from receipt.auditors.dialects import read_reply
from receipt.auditors.dialects.reply import Reply
from receipt.auditors.dialects.request import Request, read_request
from receipt.auditors.exchanges import Exchange
from receipt.auditors.findings import shortened
from receipt.auditors.text import well_formed
from receipt.schemas.compression import UnreadableEncoding

Outcome = Literal["complete", "cancelled", "truncated", "error", "empty", "unparsed"]
Role = Literal["reference", "candidate", "negative_control"]

# Prompts are too many to keep, so each leaves a checksum at these lengths, which lie 4% apart.
LANDMARKS = list(takewhile(lambda length: length < 1 << 28, (int(400 * 1.04**step) - 384 for step in count())))
LANDMARK_BYTES = 4
BUSY = (429, 503, 529)
PREPARATION = "_"  # opens the name of a workload that is checked, but is not timed and proves nothing


@dataclass(slots=True, eq=False)
class Generation:
    id: int
    path: str
    status: int | None
    ended_by: str
    server: int | None
    start_s: float
    end_s: float
    outcome: Outcome = "error"
    problem: str = ""

    request_key: str = ""
    model: str | None = None
    stream: bool = False
    greedy: bool = False
    seed: int | None = None
    offers_tools: bool = False
    prompt_bytes: int = 0
    prompt_digest: bytes = b""
    opening: bytes = b""
    expected: str | None = None
    expected_in_prompt: bool = False

    content: str = ""
    reasoning: str = ""
    tool_calls: list[dict[str, str]] = field(default_factory=list)
    finish_reason: str | None = None
    other_choices: tuple[str, ...] = ()  # the texts of every choice after the first
    fingerprint: str | None = None
    engine_fingerprint: str | None = None
    ids_seen: int = 0
    seen_ids_sha256: str | None = None
    logprobs_sha256: str | None = None
    all_logprobs: bool = False
    prompt_tokens: int | None = None
    cached_tokens: int | None = None
    completion_tokens: int | None = None
    cached_source: str | None = None
    usage_keys: tuple[str, ...] = ()
    ttft_s: float | None = None

    # Filled in from the rest of the run.
    mode: str | None = None
    role: Role = "candidate"
    block: int = 0
    workload: str | None = None
    trace: str | None = None  # a workload that encloses several, and is timed as well
    trial: int | str | None = None
    live: int = 1
    overtaken: bool = False  # another began before it ended, and may have been served first
    after_flush: int | None = None  # the id of the flush that it was the first to follow
    prefix_from: int | None = None
    shared_share: float = 0.0
    foreign: bool = False  # from the bundle given with --references

    @property
    def wall_s(self) -> float:
        return round(self.end_s - self.start_s, 6)

    @property
    def ids_sha256(self) -> str | None:
        """Only if they are all there."""
        return self.seen_ids_sha256 if self.ids_seen == self.completion_tokens else None

    @property
    def texts(self) -> list[str]:
        """Every channel."""
        calls = [part for call in self.tool_calls for part in call.values()]
        return [self.content, self.reasoning, *calls, *self.other_choices]

    @property
    def has_output(self) -> bool:
        return any(self.texts)

    @property
    def cached_share(self) -> float | None:
        return None if self.cached_tokens is None or not self.prompt_tokens else self.cached_tokens / self.prompt_tokens

    @property
    def prefill_tps(self) -> float | None:
        """From the part that wasn't cached. A whole reply doesn't show when prefill ended."""
        if not (self.stream and self.ttft_s) or self.prompt_tokens is None or self.cached_tokens is None:
            return None
        return (self.prompt_tokens - self.cached_tokens) / self.ttft_s

    @property
    def decode_tps(self) -> float | None:
        if not self.stream or self.ttft_s is None or (self.completion_tokens or 0) < 2 or self.wall_s <= self.ttft_s:
            return None
        return ((self.completion_tokens or 0) - 1) / (self.wall_s - self.ttft_s)


def read_generation(exchange: Exchange, dialect: str) -> Generation:
    e = exchange
    generation = Generation(e.id, e.path, e.status, e.ended_by, e.server, e.start_s, e.end_s)
    request = read_request(exchange)
    _describe_request(generation, request, exchange)
    reply, read_ends = reply_of(exchange, dialect)
    if request.output_limit and reply.completion_tokens == request.output_limit:
        for choice in reply.choices.values():  # llama.cpp and Ollama say `completed` even when the limit cut them
            choice.finish = "length" if choice.finish == "stop" else choice.finish
    generation.outcome, problem = _outcome(exchange, reply)
    generation.problem = well_formed(shortened(problem, 200))
    _describe_reply(generation, reply)
    if reply.first_output_end is not None:
        generation.ttft_s = exchange.seconds_until(reply.first_output_end, read_ends)
    return generation


def reply_of(exchange: Exchange, dialect: str) -> tuple[Reply, list[int]]:
    if exchange.status != 200:
        return Reply(), []
    try:
        body, read_ends = exchange.plain_response()
    except UnreadableEncoding as error:
        return Reply(unreadable=str(error)), []
    return read_reply(dialect, body), read_ends


def _outcome(exchange: Exchange, reply: Reply) -> tuple[Outcome, str]:
    if exchange.status not in (None, 200):
        return "error", f"HTTP {exchange.status} {exchange.response.text()[:200].strip()}".strip()
    if reply.error:
        return "error", reply.error
    finished = reply.ended and bool(reply.choices) and all(choice.finish for choice in reply.choices.values())
    if finished and not reply.unreadable:
        return ("complete", "") if reply.has_output() else ("empty", "it ended with no text")
    if exchange.ended_by == "client":
        return "cancelled", "the client left"
    if exchange.ended_by == "recorder":
        return "truncated", "the recording ended first"
    if exchange.status is None:
        return "error", "the connection was refused" if exchange.ended_by == "refused" else "closed with no reply"
    if exchange.ended_by != "complete" or (reply.unreadable and _is_cut_object(exchange)):
        return "truncated", "the server closed the connection"
    if reply.unreadable:
        return "unparsed", reply.unreadable
    return ("truncated", "it stopped before its end") if reply.has_output() else ("empty", "it had no output")


def _is_cut_object(exchange: Exchange) -> bool:
    """A body of no stated length ends when the server closes, so only its JSON shows a crash."""
    response = exchange.response
    framed = any(map(response.header, ("content-length", "transfer-encoding", "content-encoding")))
    return not framed and response.body.startswith(b'{"') and not response.body.rstrip().endswith(b"}")


def _describe_request(generation: Generation, request: Request, exchange: Exchange) -> None:
    prompt, fields = request.prompt(), request.fields
    data = prompt.encode(errors="replace")
    generation.request_key = request.key
    generation.model = well_formed(fields["model"]) if isinstance(fields.get("model"), str) else None
    generation.stream = bool(fields.get("stream", exchange.path.endswith(("/api/chat", "/api/generate"))))
    generation.greedy, generation.seed, generation.offers_tools = request.greedy, request.seed, request.offers_tools
    generation.prompt_bytes, generation.opening = len(data), _opening(data)
    generation.prompt_digest = hashlib.sha256(data).digest()
    generation.expected = exchange.request.header("x-receipt-expect") or None
    generation.expected_in_prompt = bool(generation.expected and generation.expected in prompt)


def _opening(prompt: bytes) -> bytes:
    checksums, running, view = array("I"), 0, memoryview(prompt)
    for start, end in pairwise([0, *takewhile(len(prompt).__ge__, LANDMARKS)]):
        running = zlib.crc32(view[start:end], running)
        checksums.append(running)
    return checksums.tobytes()


def _describe_reply(generation: Generation, reply: Reply) -> None:
    generation.prompt_tokens, generation.completion_tokens = reply.prompt_tokens, reply.completion_tokens
    generation.cached_tokens, generation.usage_keys = reply.cached_tokens, reply.usage_keys
    generation.cached_source = None if reply.cached_tokens is None else "reply"
    generation.engine_fingerprint = reply.engine_fingerprint and well_formed(reply.engine_fingerprint)
    if not reply.choices:
        return
    first, *others = reply.ordered()
    generation.content, generation.reasoning = (
        well_formed("".join(parts)) for parts in (first.content, first.reasoning)
    )
    generation.finish_reason = first.finish and well_formed(first.finish)
    generation.tool_calls = [
        {"name": well_formed(c.name), "arguments": well_formed(c.arguments)} for c in first.calls.values()
    ]
    generation.other_choices = tuple(
        well_formed(text)
        for choice in others
        for text in (*choice.content, *choice.reasoning, *(call.arguments for call in choice.calls.values()))
    )
    if generation.outcome == "complete" or (generation.outcome == "empty" and first.finish):
        generation.fingerprint = reply.fingerprint()
    if ids := reply.token_ids():
        # TensorFold's encoding, so that its own fingerprint can be checked against this.
        generation.seen_ids_sha256 = hashlib.sha256(",".join(map(str, ids)).encode()).hexdigest()
        generation.ids_seen = len(ids)
    if tokens := reply.real_logprobs():
        generation.logprobs_sha256 = hashlib.sha256(array("d", [token.logprob + 0.0 for token in tokens])).hexdigest()
        generation.all_logprobs = len(tokens) == reply.completion_tokens
