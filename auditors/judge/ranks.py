"""A permutation test of whether one sample is larger than another, which assumes nothing about their distribution.

It is Wilcoxon's rank-sum test, turned into an interval for a ratio as Hodges and Lehmann did: of all the ratios between
one value from each sample, the median is the estimate, and a known share lies beyond each bound. That share comes from
the normal approximation over all permutations, which far out in the tail errs towards a wider interval.
"""

import math
from collections.abc import Sequence
from statistics import NormalDist, median
from typing import NamedTuple

MOST_VALUES = 64  # A larger sample is represented by this many of its quantiles.


class Ratio(NamedTuple):
    """How many times as large one sample is as another. With too few values, the bounds are 0 and infinity."""

    estimate: float
    low: float
    high: float


def ratio_of(values: Sequence[float], others: Sequence[float], tail: float, count: int = 0) -> Ratio:
    """All values are positive. The true ratio lies beyond each bound with the chance `tail`.

    `count` gives the interval that so many values like these would have.
    """
    ours, theirs = count or len(values), len(others)
    divisors = _quantiles(others)
    ratios = sorted([value / other for value in _quantiles(values) for other in divisors])
    deviation = math.sqrt((ours + theirs + 1) / (12 * ours * theirs))
    share_outside = 0.5 + NormalDist().inv_cdf(tail) * deviation
    if share_outside < 0:
        return Ratio(median(ratios), 0.0, math.inf)
    outside = int(share_outside * len(ratios))
    return Ratio(median(ratios), ratios[outside], ratios[-1 - outside])


def _quantiles(values: Sequence[float]) -> Sequence[float]:
    if len(values) <= MOST_VALUES:
        return values
    ordered = sorted(values)
    return [ordered[int((step + 0.5) * len(ordered) / MOST_VALUES)] for step in range(MOST_VALUES)]
