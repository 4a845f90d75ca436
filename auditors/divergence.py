"""Where two replies part, and by what margins."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import zip_longest
from typing import Any, NamedTuple

from receipt.auditors.dialects.reply import Token, is_logprob
from receipt.auditors.generations import Generation, reply_of
from receipt.auditors.run import Run
from receipt.auditors.text import shared_length
from receipt.schemas import dialect_of

CONTEXT_CHARACTERS = 24
FLOAT_SLACK = 1e-9


class Tokens(NamedTuple):
    """A reply's tokens, read again from the bundle."""

    ids: list[int]
    scored: list[Token]  # empty without real logprobs


class Margin(NamedTuple):
    nats: float
    against_other: bool  # else the other side's token wasn't listed, and this is the lead over the runner-up


@dataclass(frozen=True)
class Divergence:
    channel: str
    position: int
    texts: tuple[str, str]
    token: int | None
    margins: tuple[Margin | None, Margin | None]
    explained: bool  # by the choice of that one token, and nothing before it

    def within(self, tolerance: float | None) -> bool:
        if tolerance is None or not self.explained:
            return False
        return all(m and m.against_other and abs(m.nats) <= tolerance + FLOAT_SLACK for m in self.margins)

    def describe(self, first: str, second: str) -> str:
        where = f" at token {self.token}" if self.token is not None else ""
        if self.texts[0] == self.texts[1]:
            said = f"The text is the same; the tokens part{where}." if where else "The text is the same."
        else:
            start = max(0, self.position - CONTEXT_CHARACTERS)
            shown = [("…" if start else "") + text[start : self.position + CONTEXT_CHARACTERS] for text in self.texts]
            said = (
                f"The {self.channel} parts{where}{',' if where else ' at'} character {self.position}:"
                f" {first} {shown[0]!r}, {second} {shown[1]!r}."
            )
        if not any(self.margins):
            return said
        margins = [
            f"{m.nats + 0.0:.4g}{'' if m.against_other else ' or more'}" if m else "unknown" for m in self.margins
        ]
        return f"{said} Logprob margins there: {first} {margins[0]}, {second} {margins[1]}."


def read_tokens(run: Run, generations: Iterable[Generation]) -> dict[int, Tokens]:
    found = {}
    for exchange in run.exchanges({g.id for g in generations if g.ids_sha256 or g.logprobs_sha256}):
        reply, _ = reply_of(exchange, dialect_of(exchange.method, exchange.target) or "")
        if len(reply.choices) == 1:
            found[exchange.id] = Tokens(reply.all_token_ids() or [], reply.real_logprobs() or [])
    return found


def _channels(generation: Generation) -> dict[str, str]:
    calls = "\n".join(f"{call['name']}({call['arguments']})" for call in generation.tool_calls)
    return {
        "reasoning": generation.reasoning,
        "content": generation.content,
        "tool call": calls,
        "finish reason": generation.finish_reason or "",
        "text of a later choice": "\n".join(generation.other_choices),
    }


def locate(first: Generation, second: Generation, tokens: tuple[Tokens | None, Tokens | None]) -> Divergence:
    ours, theirs = _channels(first), _channels(second)
    channel = next((name for name in ours if ours[name] != theirs[name]), "content")
    texts = ours[channel], theirs[channel]
    position = shared_length(*texts)
    left, right = tokens
    if not left or not right:
        return Divergence(channel, position, texts, None, (None, None), explained=False)
    token = _first_difference(left.ids, right.ids) if left.ids and right.ids else None
    by_id = all(scored.id is not None for scored in (*left.scored, *right.scored))
    keys = [[scored.id if by_id else scored.text for scored in side.scored] for side in (left, right)]
    index = _first_difference(*keys)
    if index is None or index >= min(map(len, keys)):
        return Divergence(channel, position, texts, token, (None, None), explained=False)
    a, b = left.scored[index], right.scored[index]
    # Logprobs may cover only the answer: they can't excuse text that had parted before they did.
    after = [sum(len(scored.text or "") for scored in side.scored[index:]) for side in (left, right)]
    wholes = [generation.reasoning + generation.content for generation in (first, second)]
    parted = shared_length(*wholes)
    explained = first.prompt_tokens == second.prompt_tokens or None in (first.prompt_tokens, second.prompt_tokens)
    explained &= all(len(whole) - parted <= rest for whole, rest in zip(wholes, after, strict=True))
    margins = _margin(a, b, by_id), _margin(b, a, by_id)
    return Divergence(channel, position, texts, index if token is None else token, margins, explained)


def _first_difference(first: list[Any], second: list[Any]) -> int | None:
    return next((index for index, (a, b) in enumerate(zip_longest(first, second)) if a != b), None)


def _margin(chosen: Token, other: Token, by_id: bool) -> Margin | None:
    """How much this side preferred its token to the other side's."""
    sent = chosen.alternatives or []
    rows = [{"token": text, "logprob": value} for text, value in sent.items()] if isinstance(sent, dict) else sent
    rows = [row for row in rows if isinstance(row, dict) and is_logprob(row.get("logprob"))]

    def names(row: dict[str, Any], token: Token) -> bool:
        return bool(row["id"] == token.id if by_id and "id" in row else row.get("token") == token.text)

    rivals = [row for row in rows if not names(row, chosen)]
    if wanted := [row["logprob"] for row in rivals if names(row, other)]:
        return Margin(chosen.logprob - wanted[0], against_other=True)
    return Margin(chosen.logprob - max(row["logprob"] for row in rivals), against_other=False) if rivals else None
