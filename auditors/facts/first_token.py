"""What the cache buys: the time to the first token of cache hits beside their cold references, by prompt length."""

import math
from collections.abc import Callable, Iterable
from statistics import median
from typing import NamedTuple

from receipt.auditors.judge.comparison import Comparison
from receipt.auditors.judge.ratio import Ratio, ratio_of
from receipt.auditors.judge.speed import samples_of
from receipt.auditors.judge.work import Pair
from receipt.auditors.run.generation import Generation
from receipt.auditors.run.run import grouped

BAND_EDGE = 80  # Each band of lengths is twice the last, and none parts 511 tokens from 513.


class FirstToken(NamedTuple):
    """The prompts of about one length in one mode. The times are medians."""

    mode: str | None
    shortest: int
    longest: int
    prompts: int
    cold_s: float
    warm_s: float
    ratio: Ratio


def first_token_times(compared: Iterable[Comparison], is_hit: Callable[[Generation], bool]) -> list[FirstToken]:
    """Only streams that had the server to themselves count, and each reference is used once in a mode."""
    pairs: dict[tuple[str | None, Generation], Pair] = {}
    for comparison in compared:
        warm, cold = comparison.candidate, comparison.reference
        if is_hit(warm) and _is_timed(warm) and _is_timed(cold) and not cold.foreign and not warm.labels.is_warm_up:
            pairs.setdefault((warm.labels.mode, cold), Pair(warm, cold))
    bands = grouped(pairs.values(), lambda p: (p.ours.labels.mode or "", math.floor(math.log2(_length(p) / BAND_EDGE))))
    return [_row(bands[band]) for band in sorted(bands)]


def _is_timed(generation: Generation) -> bool:
    return bool(generation.history.alone and generation.asked.stream and generation.answer.ttft_s)


def _length(pair: Pair) -> int:
    return max(1, pair.ours.cached.prompt_tokens or 1)


def _row(pairs: list[Pair]) -> FirstToken:
    warm_s, cold_s = (median(g.answer.ttft_s or 0.0 for g in side) for side in zip(*pairs, strict=True))
    samples = samples_of([[pair] for pair in pairs], lambda side: side[0].answer.ttft_s or 0.0, one_clock=True)
    lengths, ratio = list(map(_length, pairs)), ratio_of(samples) or Ratio(warm_s / cold_s)
    return FirstToken(pairs[0].ours.labels.mode, min(lengths), max(lengths), len(pairs), cold_s, warm_s, ratio)
