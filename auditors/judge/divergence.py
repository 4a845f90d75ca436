"""Where two replies part, and by what margins."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import zip_longest
from typing import Any, NamedTuple

from receipt.auditors.bundle.text import shared_length
from receipt.auditors.dialects.reply import Reply
from receipt.auditors.dialects.tokens import Token
from receipt.auditors.run.generation import Answer, Generation
from receipt.auditors.run.run import Run

CONTEXT_CHARACTERS = 24
LOCATED = 20  # how many divergences are shown in detail


class Tokens(NamedTuple):
    """A reply's tokens, read again from the bundle."""

    ids: list[int]
    scored: list[Token]  # empty without real logprobs; only those where it parts from another reply keep theirs


class Margin(NamedTuple):
    """How far one side preferred its own token."""

    nats: float
    against_other: bool  # if false, the other side's token wasn't listed, and this is the lead over the runner-up


@dataclass(frozen=True)
class Divergence:
    """Where two replies first differ."""

    channel: str
    position: int
    texts: tuple[str, str]
    token: int | None
    margins: tuple[Margin | None, Margin | None]
    explained: bool  # the choice of that one token accounts for the whole difference

    def describe(self, first: str, second: str) -> str:
        """Say where they differ, calling the two sides by these names."""
        where = f" at token {self.token}" if self.token is not None else ""
        if self.texts[0] == self.texts[1]:
            said = f"The text is the same, but the tokens differ{where}." if where else "The text is the same."
        else:
            start = max(0, self.position - CONTEXT_CHARACTERS)
            shown = [("…" if start else "") + text[start : self.position + CONTEXT_CHARACTERS] for text in self.texts]
            said = (
                f"The {self.channel} first differs{where}{',' if where else ' at'} character {self.position}:"
                f" {first} {shown[0]!r}, {second} {shown[1]!r}."
            )
        if not any(self.margins):
            return said
        margins = [
            f"{m.nats + 0.0:.4g}{'' if m.against_other else ' or more'}" if m else "unknown" for m in self.margins
        ]
        return f"{said} Each side preferred its own token by, in nats: {first} {margins[0]}, {second} {margins[1]}."


def locate(pairs: Sequence[tuple[Generation, Generation]], runs: Iterable[Run] = ()) -> list[Divergence]:
    """Find where each pair first differs. Given the runs that hold them, also find the token and the margins."""
    partings: dict[Generation, set[int]] = defaultdict(set)
    for both in pairs:
        for side in both:
            if side.answer.ids_sha256 or side.answer.logprobs_sha256:
                partings[side].update(_partings(*both))
    bare: dict[Token, Token] = {}  # One object stands for every use of a token, so that a position costs 8 bytes.

    def without_logprobs(token: Token) -> Token:
        found = Token(token.text, token.id if type(token.id) is int else None, None)
        return bare.setdefault(found, found)

    def read(side: Generation, reply: Reply) -> Tokens | None:
        tokens = enumerate(reply.real_logprobs() or ())
        scored = [token if position in partings[side] else without_logprobs(token) for position, token in tokens]
        return Tokens(reply.all_token_ids() or [], scored) if len(reply.choices) == 1 else None

    tokens = {side: found for run in runs for side, found in run.from_replies(partings, read).items()}
    return [_locate(first, second, tokens.get(first), tokens.get(second)) for first, second in pairs]


def _partings(first: Generation, second: Generation) -> Iterable[int]:
    """The positions at which the tokens of two replies may first differ: by their IDs, or by their texts."""
    ours, theirs = first.answer.logprobs.ranking, second.answer.logprobs.ranking
    if not (ours and theirs):
        return range(min(len(side.answer.logprobs.chosen) for side in (first, second)))
    in_text = bisect_right(ours.ends, shared_length(ours.text, theirs.text))
    found = _first_difference(ours.ids, theirs.ids), _first_difference(ours.ends, theirs.ends), in_text
    return [position for position in found if position is not None]


def _channels(answer: Answer) -> dict[str, str]:
    calls = "\n".join(f"{call['name']}({call['arguments']})" for call in answer.tool_calls)
    return {
        "reasoning": answer.reasoning,
        "content": answer.content,
        "tool call": calls,
        "finish reason": answer.finish_reason or "",
        "text of a later choice": "\n".join(answer.other_choices),
    }


def _locate(first: Generation, second: Generation, left: Tokens | None, right: Tokens | None) -> Divergence:
    ours, theirs = _channels(first.answer), _channels(second.answer)
    channel = next((name for name in ours if ours[name] != theirs[name]), "content")
    texts = ours[channel], theirs[channel]
    position = shared_length(*texts)
    if not left or not right:
        return Divergence(channel, position, texts, None, (None, None), explained=False)
    token = _first_difference(left.ids, right.ids) if left.ids and right.ids else None
    by_id = all(scored.id is not None for scored in (*left.scored, *right.scored))
    keys = [[scored.id if by_id else scored.text for scored in side.scored] for side in (left, right)]
    index = _first_difference(*keys)
    if index is None or index >= min(map(len, keys)):
        return Divergence(channel, position, texts, token, (None, None), explained=False)
    a, b = left.scored[index], right.scored[index]
    after = [sum(len(scored.text or "") for scored in side.scored[index:]) for side in (left, right)]
    explained = parts_within(first, second, after)
    margins = _margin(a, b, by_id), _margin(b, a, by_id)
    return Divergence(channel, position, texts, index if token is None else token, margins, explained)


def parts_within(first: Generation, second: Generation, last_characters: Sequence[int]) -> bool:
    """Whether a token that begins so many characters from each reply's end can explain their difference.

    It can't if the prompts differ, or if text with no logprobs, such as reasoning, differed first.
    """
    if len({first.cached.prompt_tokens, second.cached.prompt_tokens} - {None}) > 1:
        return False
    wholes = [side.answer.reasoning + side.answer.content for side in (first, second)]
    equal = shared_length(*wholes)
    return all(len(whole) - equal <= last for whole, last in zip(wholes, last_characters, strict=True))


def _first_difference(first: Sequence[Any], second: Sequence[Any]) -> int | None:
    return next((index for index, (a, b) in enumerate(zip_longest(first, second)) if a != b), None)


def _margin(chosen: Token, other: Token, by_id: bool) -> Margin | None:
    """How much this side preferred its token to the other side's."""

    def names(row: dict[str, Any], token: Token) -> bool:
        return bool(row["id"] == token.id if by_id and "id" in row else row.get("token") == token.text)

    rivals = [row for row in chosen.rivals() if not names(row, chosen)]
    if wanted := [row["logprob"] for row in rivals if names(row, other)]:
        return Margin(chosen.logprob - wanted[0], against_other=True)
    return Margin(chosen.logprob - max(row["logprob"] for row in rivals), against_other=False) if rivals else None
