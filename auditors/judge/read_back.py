"""Derives how much of a cached prompt a reply read back, from the request and the reply alone.

A reply that copies words of its prompt has read each of their cached entries, so a stale one would have shown. Only
what was copied before the reply parted from its reference counts, because nothing later is compared.
"""

import re
from collections.abc import Sequence

from receipt.auditors.bundle.text import shared_length
from receipt.auditors.dialects.prompt_shape import shape_of
from receipt.auditors.run.generation import Generation
from receipt.auditors.run.run import Run

WORD = re.compile(r"\w+")
RUN_WORDS = 4  # Fewer words in a row agree with the prompt by chance.
MOST_CHARACTERS, MOST_REPLIES = 4000, 500  # Of a longer reply only the start is searched, and of more hits a sample.


def read_back_tokens(run: Run, sides: Sequence[tuple[Generation, Generation]]) -> dict[Generation, int]:
    """For the candidate of each (reference, candidate) pair, about how many cached tokens its reply copied."""
    cached = [pair for pair in sides if pair[1].cached.share]
    sampled = cached[:: 1 + len(cached) // MOST_REPLIES]
    found = {hit: 0 for _, hit in sampled}
    long_enough = {pair[1].id: pair for pair in sampled if len(_generated(pair[1]).split()) >= RUN_WORDS}
    for number, request in run.requests(long_enough.keys()):
        reference, hit = long_enough[number]
        prompt, reply = shape_of(hit.asked.path, request).text, _generated(hit)
        compared = reply[: min(shared_length(reply, _generated(reference)), MOST_CHARACTERS)]
        copied = _copied_characters(compared, prompt[: round(len(prompt) * (hit.cached.share or 0))])
        tokens = round(copied * (hit.answer.completion_tokens or 0) / max(1, len(reply)))
        found[hit] = min(tokens, hit.cached.tokens or 0)
    return found


def read_back_share(run: Run, sides: Sequence[tuple[Generation, Generation]]) -> float | None:
    """The part of the candidates' cached tokens that their replies copied. None if none had any cached."""
    copied = read_back_tokens(run, sides)
    return sum(copied.values()) / sum(hit.cached.tokens or 0 for hit in copied) if copied else None


def _generated(generation: Generation) -> str:
    return generation.answer.reasoning + generation.answer.content[generation.answer.echoed :]


def _copied_characters(reply: str, prompt: str) -> int:
    """A stretch of the prompt counts once, however often the reply repeats it."""
    words, read = list(WORD.finditer(reply)), set[int]()
    for first, last in zip(words, words[RUN_WORDS - 1 :], strict=False):
        piece = reply[first.start() : last.end()]
        if (start := prompt.find(piece)) >= 0:
            read.update(range(start, start + len(piece)))
    return len(read)
