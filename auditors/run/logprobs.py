"""A reply's logprobs, in a form small enough to keep for every reply of a long run: about 24 bytes a token."""

import hashlib
import marshal
import math
import zlib
from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Sequence
from itertools import accumulate
from typing import Any, NamedTuple

from receipt.auditors.dialects.reply import Reply
from receipt.auditors.dialects.tokens import (
    IMPOSSIBLE_LOGPROB,
    LARGEST_LOGPROB,
    ROW_LOGPROB,
    Row,
    Token,
    logprobs_of,
)

HELD_POSITIONS = 16  # The likeliest tokens are kept for this many positions. Others are read again when needed.
MOST_LISTED = 10  # how many of the likeliest tokens are kept at each position
HASHED_AT_ONCE = 1024  # tokens
END_SPELLINGS = frozenset(
    {"", "</s>", "<eos>", "<end_of_turn>", "<|end|>", "<|endoftext|>", "<|eot_id|>", "<|im_end|>", "<|return|>"}
)

Listed = dict[int, float]  # the logprobs of the likeliest tokens at one position, by each token's key


class Window(NamedTuple):
    """The likeliest tokens at a few positions in a row."""

    first: int  # the first of those positions
    depth: int  # how many tokens are held for each
    keys: "array[int]"
    logprobs: "array[float]"
    end_keys: tuple[int, ...]  # the listed tokens at position `first` that would end the reply

    def holds(self, position: int) -> bool:
        """Whether the likeliest tokens at this position are here."""
        return 0 <= (position - self.first) * self.depth < len(self.keys)

    def listed(self, position: int, depth: int) -> Listed:
        """The `depth` likeliest tokens at a position that is held."""
        start = (position - self.first) * self.depth
        span = slice(start, start + min(depth, self.depth))
        both = zip(self.keys[span], self.logprobs[span], strict=True)
        return {key: logprob for key, logprob in both if logprob > IMPOSSIBLE_LOGPROB}


class Rivals(NamedTuple):
    """The tokens that came close to the generated one, past the window. Noisy replies part at one of these."""

    positions: "array[int]"  # in order
    keys: "array[int]"
    logprobs: "array[float]"

    def logprob_of(self, key: int, position: int) -> float | None:
        """None unless this token came close at this position."""
        for index in range(bisect_left(self.positions, position), bisect_right(self.positions, position)):
            if self.keys[index] == key:
                return self.logprobs[index]
        return None


NO_RIVALS = Rivals(array("I"), array("I"), array("f"))


class Ranking(NamedTuple):
    """The tokens of a reply that lists the likeliest ones at each position. The noise test works on this.

    A token's key is its ID where the engine sends that with the logprobs, and otherwise a checksum of its text.
    """

    text: str  # of all the tokens
    ends: "array[int]"  # where each token ends in `text`
    ids: "array[int]"  # empty if the engine sent none
    keys: "array[int]"
    rivals: Rivals
    window: Window


class Logprobs(NamedTuple):
    """All that is kept of a reply's logprobs. The default stands for a reply that has none."""

    chosen: Sequence[float] = ()  # of each generated token, with -inf for an impossible value
    placeholders: Sequence[int] = ()  # the positions in `chosen` that hold only the bare 0 of a drafted token
    prompt: Sequence[float] = ()  # of the prompt's own tokens, in the form that `measured` has
    chosen_sha256: str | None = None  # None unless `chosen` holds real logprobs and no impossible one
    tokens_sha256: str | None = None  # of the tokens that `chosen` and `prompt` belong to
    alternatives_sha256: str | None = None
    ranking: Ranking | None = None  # None unless the reply has one choice, with two or more tokens listed

    @property
    def measured(self) -> Sequence[float]:
        """`chosen`, with NaN for each placeholder. It is empty if there are only placeholders."""
        return _measured(self.chosen, self.placeholders)


def read_logprobs(reply: Reply, token_ids: list[int], content: str) -> Logprobs:
    """Reduce a reply's logprobs. Where its tokens spell `content`, the two share one string."""
    tokens = [token for choice in reply.ordered() for token in choice.tokens]
    prompt = [token for choice in reply.ordered() for token in choice.prompt]
    if not (tokens or prompt):
        return Logprobs()
    chosen = array("d", logprobs_of(tokens))
    prompt_logprobs = array("d", logprobs_of(prompt))
    real = -math.inf not in chosen and (any(chosen) or bool(reply.real_logprobs()))
    return Logprobs(
        chosen,
        _placeholders(tokens, chosen),
        _measured(prompt_logprobs, _placeholders(prompt, prompt_logprobs)),
        hashlib.sha256(chosen).hexdigest() if real else None,
        *_digests(tokens + prompt),
        _ranking(tokens, token_ids, content) if real and len(reply.choices) == 1 else None,
    )


def read_window(reply: Reply, first: int) -> Window | None:
    """The likeliest tokens from a later position on, for a reply that has a ranking."""
    try:
        return _window(reply.ordered()[0].tokens, first)[0]
    except (AttributeError, KeyError, OverflowError, TypeError, ValueError):
        return None


def _placeholders(tokens: list[Token], logprobs: Sequence[float]) -> Sequence[int]:
    return array("I", [at for at, token in enumerate(tokens) if token.is_placeholder()]) if 0 in logprobs else ()


def _measured(logprobs: Sequence[float], placeholders: Sequence[int]) -> Sequence[float]:
    measured = array("d", logprobs)
    for position in placeholders:
        measured[position] = math.nan
    return measured if len(placeholders) < len(measured) else ()


def _digests(tokens: list[Token]) -> tuple[str, str]:
    """One hash of which tokens these are, and one of their alternatives."""
    of_tokens, of_alternatives = hashlib.sha256(), hashlib.sha256()
    for start in range(0, len(tokens), HASHED_AT_ONCE):
        texts, ids, _, packed, spellings, _, numbers = zip(*tokens[start : start + HASHED_AT_ONCE], strict=True)
        # Version 2 of marshal writes equal values as equal bytes, whatever they hold.
        of_tokens.update(marshal.dumps((texts, ids, spellings), 2))
        of_alternatives.update(b"\n".join(packed + numbers))
    return of_tokens.hexdigest(), of_alternatives.hexdigest()


def _ranking(tokens: list[Token], ids: list[int], content: str) -> Ranking | None:
    try:
        window, by_id = _window(tokens, 0)
        texts = [token.text or "" for token in tokens]
        keys = array("I", [token.id for token in tokens] if by_id else _checksums(texts))
        text = "".join(texts)
        return Ranking(
            content if text == content else text,
            array("I", accumulate(map(len, texts))),
            keys if by_id else array("I", ids if len(ids) == len(tokens) else ()),
            keys,
            _rivals(tokens, by_id),
            window,
        )
    except (AttributeError, KeyError, OverflowError, TypeError, ValueError):  # The lists are missing or malformed.
        return None


def _window(tokens: list[Token], first: int) -> tuple[Window, bool]:
    """The window from this position on, and whether its keys are IDs."""
    held = [_likeliest(token) for token in tokens[first : first + HELD_POSITIONS]]
    depth = max(map(len, held), default=0)
    if depth < 2:
        raise ValueError("no position lists two tokens")
    by_id = all("id" in row for rows in held for row in rows) and None not in [token.id for token in tokens]

    def keys_of(rows: list[Row]) -> Iterable[int]:
        return [row["id"] for row in rows] if by_id else _checksums(row["token"] for row in rows)

    keys, logprobs = array("I"), array("f")
    for rows in held:
        keys.extend([*keys_of(rows), *[0] * (depth - len(rows))])
        logprobs.extend([*map(ROW_LOGPROB, rows), *[-math.inf] * (depth - len(rows))])
    end_keys = tuple(keys_of([row for row in held[0] if row.get("token") in END_SPELLINGS]))
    return Window(first, depth, keys, logprobs, end_keys), by_id


def _likeliest(token: Token) -> list[Row]:
    """The likeliest tokens at one position, the likeliest first. Rows with no real logprob are left out."""
    rows = token.rows()
    rows = [r for r in rows if (value := r["logprob"]) is not None and IMPOSSIBLE_LOGPROB < value <= LARGEST_LOGPROB]
    return sorted(rows, key=ROW_LOGPROB, reverse=True)[:MOST_LISTED]


def _rivals(tokens: list[Token], by_id: bool) -> Rivals:
    late = enumerate(tokens[HELD_POSITIONS:], HELD_POSITIONS)
    found = [(position, *rival) for position, token in late for rival in token.close_rivals]
    try:
        positions, ids, texts, logprobs = zip(*found, strict=True)
        return Rivals(array("I", positions), array("I", ids if by_id else _checksums(texts)), array("f", logprobs))
    except (AttributeError, OverflowError, TypeError, ValueError):  # There is none, or one is malformed.
        return NO_RIVALS


def _checksums(texts: Iterable[Any]) -> list[int]:
    return [zlib.crc32(text.encode("utf-8", "replace")) for text in texts]
