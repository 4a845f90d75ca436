"""Whether a run holds enough for the noise test to clear it, and how small a fault it would have caught.

Each function that returns text returns the reason why the run falls short, with what to send, or None if it doesn't.
"""

import math
from collections.abc import Sequence
from statistics import fmean, median, median_high

from receipt.auditors.judge.distances import Distance
from receipt.auditors.judge.judgement import Pool
from receipt.auditors.judge.noise import (
    FLOOR_NATS,
    LEAST_MOVED,
    NEAR_STEPS,
    Noise,
    Ratio,
    by_prompt,
    deviation,
    length_step,
    moved,
    t_quantile,
)
from receipt.auditors.judge.noise_limits import (
    CEILING_NATS,
    GROUP_LIMIT,
    LEAST_CANARIES,
    LEAST_OPEN_POSITIONS,
    LEAST_PROMPTS,
    MOST_WILD_SHARE,
    POWER_QUANTILE,
    REPLY_LIMIT,
    WILD_NATS,
)
from receipt.auditors.run.run import grouped
from receipt.auditors.wording import counted

HOW_TO_SEND = "`receipt probe NAME --controls` and `receipt replay --controls` send enough over HTTP."


def wildness(controls: Sequence[Distance]) -> str | None:
    """What makes the controls too large to be arithmetic, if anything does."""
    wild = [control for control in controls if control.nats > WILD_NATS]
    if len(wild) > MOST_WILD_SHARE * len(controls):
        share = f"{len(wild)} of {len(controls)} moved by more than {WILD_NATS} nats"
        return f"The controls are too wild to be noise: {share}, such as {wild[0].generation.title}."
    for alike in grouped(controls, lambda control: (control.setup, control.concurrent)).values():
        sizes = by_prompt((control for control in alike if FLOOR_NATS < control.nats <= WILD_NATS), lambda c: c.nats)
        if len(sizes) >= LEAST_MOVED and fmean(sizes) > CEILING_NATS:
            size = f"they moved by {fmean(sizes):.2g} nats on average, and the ceiling is {CEILING_NATS}"
            return f"The controls are too wild to be noise: {size}."
    return None


def shortage(name: str, measured: list[Distance]) -> str | None:
    """Too few prompts, or too few positions at which the model had a choice. `name` says what these replies are."""
    of_prompts = grouped(measured, lambda distance: distance.reference.asked.prompt_digest)
    prompts = list(map(_open_positions, of_prompts.values()))
    if len(prompts) < LEAST_PROMPTS:
        return (
            f"There is too little data to tell noise from a fault: the {name} with top logprobs cover"
            f" {counted(len(prompts), 'prompt')}. Send at least {LEAST_PROMPTS - len(prompts)} more, each with a"
            " reference, a cache hit and a control."
        )
    positions, open_prompts = sum(prompts), sum(map(bool, prompts))
    if positions < LEAST_OPEN_POSITIONS or open_prompts < LEAST_PROMPTS:
        return (
            f"The {name} are too short or too certain for a fault to show. The model had a real choice of token at"
            f" {counted(positions, 'position')} in {counted(open_prompts, 'prompt')}, and the test needs"
            f" {LEAST_OPEN_POSITIONS} in {LEAST_PROMPTS}. Send {LEAST_PROMPTS} more prompts whose continuations are"
            " open, with replies of 8 tokens or more."
        )
    return None


def _open_positions(of_prompt: list[Distance]) -> int:
    """Replies that cover the same positions of one prompt add nothing to each other."""
    return len({position for distance in of_prompt for position in distance.open_positions})


def more_prompts(ratio: Ratio, tail: float) -> int | None:
    """About how many more prompts would put the ratio surely over the limit. None if no practical number would."""
    room = math.log(ratio.estimate / GROUP_LIMIT)
    needed = ratio.prompts * (math.log(ratio.interval(tail)[1] / ratio.estimate) / max(room, 1e-3)) ** 2
    return max(LEAST_PROMPTS, math.ceil(1.5 * needed) - ratio.prompts) if needed < 1000 else None


class Sensitivity:
    """What the canaries show about the hits of one mode."""

    def __init__(self, hits: list[Distance], canaries: Sequence[Distance], noise: Noise, tail: float) -> None:
        self._hits, self._noise, self._tail = hits, noise, tail
        # A block matters more in a shorter prompt, so a much shorter canary would flatter the run.
        setups, shortest = {hit.setup for hit in hits}, min(map(length_step, hits), default=0) - NEAR_STEPS
        self._canaries = [c for c in canaries if c.setup in setups and length_step(c) >= shortest and noise.scale(c)]
        self._of_hits = noise.ratio(hits)
        self._multiples: list[float] = []  # how many times the noise each canary moved
        self._faulty: Ratio | None = None  # what the hits would show, had a fault moved each as far as the canaries
        if self._of_hits and self._canaries:
            # Concurrent hits are held to more noise than canaries that ran alone, so the fault is a smaller multiple.
            share = min(1.0, self._mean_noise(self._canaries) / self._mean_noise(hits))
            self._multiples = [share * (noise.times_noise(canary) or 0) for canary in self._canaries]
            # A canary that moves very far would fail by itself. Its full size would only widen the others' interval.
            capped = [min(multiple, REPLY_LIMIT) for multiple in self._multiples]
            mean = max(fmean(capped), 1e-9)
            spread = max(deviation(capped) / mean, self._mean_spread())
            self._faulty = self._of_hits._replace(estimate=mean, spread=spread)

    def _mean_spread(self) -> float:
        return fmean(scale.spread for hit in self._hits if (scale := self._noise.scale(hit)))

    def _mean_noise(self, distances: list[Distance]) -> float:
        return fmean(scale.nats for distance in distances if (scale := self._noise.scale(distance)))

    def shortfall(self) -> str | None:
        """Too few canaries, or canaries that the test would not have caught."""
        count, longest = len(by_prompt(self._canaries, lambda canary: canary.nats)), max(self._hits, key=length_step)
        long_enough = any(length_step(canary) >= length_step(longest) - NEAR_STEPS for canary in self._canaries)
        if not self._faulty or count < LEAST_CANARIES or not long_enough:
            return (
                f"Nothing shows that this run would have caught a fault. That takes canaries for {LEAST_CANARIES}"
                f" prompts, one of them about as long as the longest ({longest.reference.cached.prompt_tokens} tokens),"
                f" and the run has {count}. Send {max(1, LEAST_CANARIES - count)} more: a reference's request again,"
                f" cold, with about 16 tokens in the middle of the prompt replaced. {HOW_TO_SEND}"
            )
        typical = median(self._multiples)  # so that a few wild canaries can't speak for the rest
        if self._faulty.interval(self._tail)[0] > GROUP_LIMIT and typical > GROUP_LIMIT:
            return self._blind_length()
        advice = "More of these prompts won't help. Send shorter ones, or ones whose replies depend on their middle."
        if typical > GROUP_LIMIT and (more := more_prompts(self._faulty, self._tail)):
            advice = f"Send about {more} more prompts with controls."
        return (
            "This run would not have caught a fault like its canaries, which moved only"
            f" {min(typical, self._faulty.estimate):.2f} times as far as the controls. {advice}"
        )

    def _blind_length(self) -> str | None:
        """A prompt length at which the canaries hardly moved. Those of shorter prompts can't make up for that."""
        multiples = list(zip(map(length_step, self._canaries), self._multiples, strict=True))
        for step, hits in sorted(grouped(self._hits, length_step).items()):
            near = [multiple for other, multiple in multiples if abs(other - step) <= NEAR_STEPS]
            if near and median_high(near) <= GROUP_LIMIT:
                return (
                    f"This run would not have caught a fault in prompts of {hits[0].reference.cached.prompt_tokens}"
                    f" tokens. The canaries of that length moved only {median_high(near):.2f} times as far as the"
                    " controls. Replace a longer stretch in them, or use prompts whose replies depend on their middle."
                )
        return None

    def pool(self, mode: str | None) -> Pool | None:
        """The figures for the headline. None if no hit has a control."""
        if not self._of_hits:
            return None
        ratio = self._noise.ratio(filter(moved, self._hits))
        figures = (ratio.estimate, *ratio.interval(self._tail)) if ratio else (0.0, 0.0, 0.0)
        pool = Pool(mode, self._of_hits.prompts, self._mean_noise(self._hits), *figures)
        if not self._faulty:
            return pool
        errors = t_quantile(self._tail, self._of_hits.control_prompts - 1) + POWER_QUANTILE
        return pool._replace(
            catches=GROUP_LIMIT * math.exp(min(50.0, errors * max(self._faulty.error, self._of_hits.error))),
            canary_ratio=median(self._multiples),
            canary_tokens=round(median(canary.replaced_tokens for canary in self._canaries)),
        )
