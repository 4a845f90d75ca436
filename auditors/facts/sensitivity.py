"""How far each mode's hits moved, and how small a fault the run would have caught. No grade rests on these figures."""

import math
import random
from statistics import median
from typing import NamedTuple

from receipt.auditors.judge.distances import Distance
from receipt.auditors.judge.judgement import Judgement
from receipt.auditors.judge.noise import VIEWS, Excess, Scale, by_prompt, wildness
from receipt.auditors.judge.noise_evidence import canaries_for
from receipt.auditors.judge.noise_limits import TAIL
from receipt.auditors.judge.ranks import ratio_of

IMAGINED_RUNS, MOST_IMAGINED_PROMPTS = 100, 24


class Pool(NamedTuple):
    """What the noise test found for the hits of one mode. Ratios are multiples of the noise."""

    mode: str | None
    prompts: int
    noise_nats: float
    ratio: float  # 0 if no hit moved by more than rounding
    low: float
    high: float | None  # None if there are too few prompts for an interval
    limit_nats: float | None = None  # One generated token's logprob that was wrong by this much would not have passed.
    catches: float | None = None  # A fault that moved every hit by this multiple would have failed 19 runs in 20.
    canary_ratio: float | None = None
    canary_tokens: int | None = None
    canaries: int = 0
    canaries_caught: int = 0  # those that would not have passed, each by itself


def pools_of(judgement: Judgement) -> list[Pool]:
    """One for each mode in which some hit has a control."""
    found = []
    for mode, hits in judgement.hits.items():
        if scale := judgement.noise.scale_of_most(hits):
            found.append(_pool(mode, hits, scale, judgement))
    return found


def _pool(mode: str | None, hits: list[Distance], scale: Scale, judgement: Judgement) -> Pool:
    by_scale = judgement.noise.by_scale(hits)
    alike = by_scale[scale]
    excesses = scale.excesses(alike, len(VIEWS) * TAIL)
    ratio, low, high = excesses[0].ratio if excesses else (0.0, 0.0, 0.0)
    pool = Pool(mode, len(by_prompt(hits)), scale.nats, ratio, low, high if high < math.inf else None)
    if wildness(judgement.distances.controls):
        return pool
    # A hit's own noise could move the same logprob the other way, and so take that much off a fault.
    pool = pool._replace(limit_nats=max(other.doubt_limit for other in by_scale) + max(hit.largest for hit in hits))
    if any(map(scale.reaches, alike)):
        pool = pool._replace(catches=_catches(scale, len(by_prompt(alike)), judgement.tail))
    if not (canaries := canaries_for(hits, judgement.distances)):
        return pool
    return pool._replace(
        canary_ratio=median(by_prompt(canaries)) / scale.nats,
        canary_tokens=round(median(canary.replaced_tokens for canary in canaries)),
        canaries=len(canaries),
        canaries_caught=sum(map(scale.stands_out, canaries)),
    )


def _catches(scale: Scale, prompts: int, tail: float) -> float | None:
    """The multiple of the noise by which a fault in so many hits would fail at least 19 runs in 20.

    Runs are imagined by drawing both hits and controls from the controls. The seed is fixed, so audits repeat.
    """
    values = by_prompt(scale.usual, lambda control: control.later) or by_prompt(scale.usual)
    chance, needed = random.Random(0), []
    for _ in range(IMAGINED_RUNS):
        hits = chance.choices(values, k=min(prompts, MOST_IMAGINED_PROMPTS))
        controls = chance.choices(values, k=min(len(values), MOST_IMAGINED_PROMPTS))
        needed.append(Excess("", ratio_of(hits, controls, tail / len(VIEWS)), median(hits), prompts).headroom)
    # The worst of them is taken, because a few controls understate how much others could vary.
    return max(needed) if max(needed) < math.inf else None
