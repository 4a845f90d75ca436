"""What the cache buys: the time to the first token of cache hits beside their cold references, by prompt length."""

import math
import statistics
from collections.abc import Callable, Iterable
from typing import NamedTuple

from receipt.auditors.judge.agreement import Comparison
from receipt.auditors.run.generation import Generation
from receipt.auditors.run.run import grouped

Z_95 = 1.96
BAND_EDGE = 80  # Each band of lengths is twice the last, and none parts 511 tokens from 513.


class Estimate(NamedTuple):
    """A median and its 95% interval. Fewer than six values give no interval."""

    median: float
    low: float | None = None
    high: float | None = None


class FirstToken(NamedTuple):
    """The prompts of about one length in one mode."""

    mode: str | None
    shortest: int
    longest: int
    prompts: int
    cold_s: Estimate
    warm_s: Estimate
    speedup: Estimate


def estimate(values: Iterable[float]) -> Estimate:
    """The interval lies between two of the values themselves, so it assumes nothing about their distribution."""
    ordered = sorted(values)
    size, median = len(ordered), statistics.median(ordered)
    if size < 6:
        return Estimate(median)
    outside = max(0, math.floor((size + 1 - Z_95 * math.sqrt(size)) / 2) - 1)
    return Estimate(median, ordered[outside], ordered[-1 - outside])


def first_token_times(compared: list[Comparison], is_hit: Callable[[Generation], bool]) -> list[FirstToken]:
    """Only streams that had the server to themselves count, and each reference is used once in a mode."""
    pairs = {
        (comparison.candidate.labels.mode, comparison.reference): comparison
        for comparison in reversed(compared)
        if is_hit(comparison.candidate) and all(map(_is_timed, comparison.sides))
        if not comparison.reference.foreign and not comparison.candidate.labels.is_warm_up
    }
    bands = grouped(
        pairs.values(), lambda c: (c.candidate.labels.mode or "", math.floor(math.log2(_length(c) / BAND_EDGE)))
    )
    return [_row(bands[band]) for band in sorted(bands)]


def _is_timed(generation: Generation) -> bool:
    alone = generation.history.live == 1 and not generation.history.overtaken
    return bool(alone and generation.asked.stream and generation.answer.ttft_s)


def _length(comparison: Comparison) -> int:
    return max(1, comparison.candidate.cached.prompt_tokens or 1)


def _row(pairs: list[Comparison]) -> FirstToken:
    cold, warm = ([pair.sides[side].answer.ttft_s or 0.0 for pair in pairs] for side in (0, 1))
    lengths = list(map(_length, pairs))
    ratios = (cold_s / warm_s for cold_s, warm_s in zip(cold, warm, strict=True))
    mode = pairs[0].candidate.labels.mode
    return FirstToken(mode, min(lengths), max(lengths), len(pairs), estimate(cold), estimate(warm), estimate(ratios))
