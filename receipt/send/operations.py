"""A request to send, and what came of it. Probes, controls, `qualify` and `shrink` are all made of these."""

from dataclasses import dataclass, field, replace
from typing import Any

from receipt.auditors import Reply, Token, well_formed

CHAT, MESSAGES = "/v1/chat/completions", "/v1/messages"
Message = dict[str, Any]


@dataclass(frozen=True)
class Label:
    """What the recording is told about a request. Empty fields are left out."""

    workload: str
    trial: int
    trace: str = ""
    expect: str = ""
    mode: str = ""
    role: str = ""

    def headers(self) -> dict[str, str]:
        return {f"X-Receipt-{name.title()}": str(value) for name, value in vars(self).items() if value}


@dataclass(frozen=True)
class Request:
    body: dict[str, Any]
    label: Label
    path: str = CHAT
    drop: bool = False  # hang up as soon as output has begun
    drop_after_s: float | None = None  # hang up this long after sending, even if there is no output yet
    headers: dict[str, str] = field(default_factory=dict)

    def changed(self, **fields: Any) -> "Request":
        """A copy with these fields of the body added or replaced."""
        return replace(self, body=self.body | fields)

    def labelled(self, **labels: Any) -> "Request":
        """A copy with these fields of the label replaced."""
        return replace(self, label=replace(self.label, **labels))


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
