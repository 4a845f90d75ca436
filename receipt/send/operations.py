"""A request to send, and what came of it. Probes, controls, `qualify` and `shrink` are all made of these."""

import json
from dataclasses import dataclass, field, replace
from typing import Any

from receipt.auditors.for_senders import NEUTRAL, Reply, Token, well_formed

CHAT, MESSAGES = "/v1/chat/completions", "/v1/messages"
REPLY_LIMITS = ("max_tokens", "max_completion_tokens", "max_output_tokens", "n_predict")
Message = dict[str, Any]


@dataclass(frozen=True)
class Label:
    """What the recording is told about a request. Empty fields are left out."""

    workload: str
    trial: int | str
    trace: str = ""
    expect: str = ""
    mode: str = ""
    role: str = ""

    def headers(self) -> dict[str, str]:
        return {f"X-Receipt-{name.title()}": str(value) for name, value in vars(self).items() if value}


class RecordedBody(dict[str, Any]):
    """A body from a bundle, which is sent byte for byte. Any changed copy of it is a plain dict again."""

    def __init__(self, fields: dict[str, Any], text: str) -> None:
        super().__init__(fields)
        self.text = text


@dataclass(frozen=True)
class Request:
    body: dict[str, Any]
    label: Label
    path: str = CHAT
    drop: bool = False  # hang up as soon as output has begun
    drop_after_s: float | None = None  # hang up this long after sending, even if there is no output yet
    headers: dict[str, str] = field(default_factory=dict)
    drop_after_bytes: int = 0  # with `drop`, how much of the reply to read first

    @property
    def content(self) -> bytes:
        text = self.body.text if isinstance(self.body, RecordedBody) else json.dumps(self.body, separators=(",", ":"))
        return text.encode()

    @property
    def is_dropped(self) -> bool:
        return self.drop or self.drop_after_s is not None

    def changed(self, **fields: Any) -> "Request":
        """A copy with these fields of the body added or replaced."""
        return replace(self, body=self.body | fields) if fields else self

    def without(self, *names: str) -> "Request":
        """A copy with these fields of the body left out."""
        if self.body.keys().isdisjoint(names):
            return self
        return replace(self, body={name: value for name, value in self.body.items() if name not in names})

    def labelled(self, **labels: Any) -> "Request":
        """A copy with these fields of the label replaced."""
        return replace(self, label=replace(self.label, **labels))


def is_parsed(body: dict[str, Any]) -> bool:
    """Whether the engine parses the reply, so that only a whole one has the logprobs of all its tokens.

    llama.cpp's stream leaves out the tokens that its parser drops, such as a fence around JSON. Two replies that parted
    at one of those would seem to have moved by several nats at the next.
    """
    return "tools" in body or "response_format" in body


def reply_limit(request: Request) -> int | None:
    return next((limit for name in REPLY_LIMITS if type(limit := request.body.get(name)) is int and limit > 0), None)


def request_key(request: Request) -> str:
    """Equal for requests that the auditor will pair."""
    return json.dumps([request.path, {name: request.body[name] for name in sorted(request.body.keys() - NEUTRAL)}])


@dataclass(eq=False)
class Answer:
    request: Request
    start_s: float = 0.0  # on the monotonic clock
    wall_s: float = 0.0
    first_output_s: float | None = None  # measured only in streams
    status: int | None = None
    body: bytes = b""
    reply: Reply = field(default_factory=Reply)
    failure: str | None = None
    dropped: bool = False
    hung: bool = False  # the server was silent for so long that the client gave up

    @property
    def complete(self) -> bool:
        return not (self.failure or self.dropped) and self.reply.ended

    @property
    def text(self) -> str:
        return well_formed("".join(part for choice in self.reply.ordered()[:1] for part in choice.content))

    @property
    def tokens(self) -> list[Token]:
        """The generated tokens with their logprobs. Empty if the server sent none, or only placeholders."""
        return self.reply.real_logprobs() or []

    @property
    def prompt_tokens(self) -> int | None:
        return self.reply.prompt_tokens

    @property
    def cached_tokens(self) -> int | None:
        return self.reply.cached_tokens

    @property
    def hit(self) -> bool:
        """Whether the reply says that at least half of its prompt came from the cache."""
        return bool(self.prompt_tokens and 2 * (self.cached_tokens or 0) >= self.prompt_tokens)
