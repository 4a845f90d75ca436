"""Estimates an engine's noise from its controls, and how many times that noise other replies moved.

The unit is the prompt, because the positions of one reply, and the replies to one prompt, move together. A ratio's
interval is Student's t interval for the logarithm of a ratio of two means.
"""

import math
from collections.abc import Callable, Hashable, Iterable, Sequence
from statistics import NormalDist, fmean
from typing import NamedTuple

from receipt.auditors.judge.distances import Distance
from receipt.auditors.run.run import grouped

FLOOR_NATS = 0.001  # A change this small is the rounding of floats, and no noise is taken to be smaller.
LEAST_MOVED = 4  # If this many controls moved, those that didn't are left out, as the candidates that didn't are.
LEAST_SPREAD = 0.1
STEPS_PER_DOUBLING, NEAR_STEPS = 4, 3  # so that a control counts for prompts up to about 1.8 times as long or short


class Scale(NamedTuple):
    """The noise that the controls show for one build, model, prompt length and kind of traffic."""

    nats: float
    prompts: int  # how many prompts that mean rests on
    concurrent: bool  # it comes from controls that ran beside other requests
    # The rest come from prompts of every length.
    all_prompts: int
    spread: float  # the standard deviation between prompts, as a share of the mean
    log_spread: float  # the standard deviation of the logarithms
    positions: float  # in one control, on average

    def widening(self, distance: Distance) -> float:
        """How many times as much a reply varies as a control does, because its mean is over fewer positions."""
        return math.sqrt(max(1.0, self.positions / distance.positions))


class Ratio(NamedTuple):
    """How many times the noise some replies moved, on average."""

    estimate: float
    prompts: int
    spread: float  # between those prompts, and at least that of the controls
    scale_variance: float  # of the logarithm of the noise's own estimate
    control_prompts: int

    @property
    def error(self) -> float:
        """The standard error of the estimate's logarithm."""
        return math.sqrt(self.spread**2 / self.prompts + self.scale_variance)

    def interval(self, tail: float) -> tuple[float, float]:
        """The bounds beyond each of which the true ratio lies with the probability `tail`."""
        factor = math.exp(min(50.0, t_quantile(tail, self.control_prompts - 1) * self.error))
        return self.estimate / factor, self.estimate * factor


def t_quantile(tail: float, freedom: int) -> float:
    """The value that Student's t exceeds with this probability, by a closed form that is good from 3 degrees on."""
    degrees, normal = max(3, freedom), NormalDist().inv_cdf(tail)
    return math.sqrt(degrees * math.expm1(normal**2 * (degrees - 1.5) / (degrees - 1) ** 2))


def length_step(distance: Distance) -> int:
    """The prompt's length on a logarithmic scale."""
    return round(STEPS_PER_DOUBLING * math.log2(max(1, distance.reference.cached.prompt_tokens or 1)))


def moved(distance: Distance) -> bool:
    """Whether it is more than rounding."""
    return distance.nats > FLOOR_NATS


def by_prompt(distances: Iterable[Distance], value: Callable[[Distance], float]) -> list[float]:
    """The mean value for each different prompt."""
    prompts = grouped(distances, lambda distance: distance.reference.asked.prompt_digest)
    return [fmean(map(value, of_prompt)) for of_prompt in prompts.values()]


class Noise:
    """What a run's controls show."""

    def __init__(self, controls: Iterable[Distance]) -> None:
        self._controls = grouped(controls, lambda control: (control.setup, control.concurrent))
        self._scales: dict[tuple[Hashable, bool, int], Scale | None] = {}

    def scale(self, distance: Distance) -> Scale | None:
        """The noise to be expected in this reply. None if no control is like it.

        A reply that ran beside others has the noise of batching as well as that of a cache hit. So it is held to the
        larger of the two, while a reply that ran alone is never excused by the noise of batching.
        """
        kinds = (False, True) if distance.concurrent else (False,)
        options = [scale for kind in kinds if (scale := self._scale(distance.setup, kind, length_step(distance)))]
        return max(options, key=lambda scale: (scale.all_prompts >= LEAST_MOVED, scale.nats), default=None)

    def times_noise(self, distance: Distance) -> float | None:
        """One reply's distance as a multiple of its noise."""
        scale = self.scale(distance)
        return distance.nats / scale.nats if scale else None

    def ratio(self, distances: Iterable[Distance]) -> Ratio | None:
        """The mean over those that have controls. None if none has."""
        scales = {distance: scale for distance in distances if (scale := self.scale(distance))}
        if not scales:
            return None
        ratios = by_prompt(scales, lambda distance: max(FLOOR_NATS, distance.nats) / scales[distance].nats)
        least_spread = fmean(scale.spread * scale.widening(distance) for distance, scale in scales.items())
        return Ratio(
            estimate=fmean(ratios),
            prompts=len(ratios),
            spread=max(deviation(ratios) / fmean(ratios), least_spread),
            scale_variance=fmean(scale.spread**2 / scale.prompts for scale in scales.values()),
            control_prompts=round(fmean(scale.all_prompts for scale in scales.values())),
        )

    def _scale(self, setup: tuple[Hashable, ...], concurrent: bool, step: int) -> Scale | None:
        if (setup, concurrent, step) not in self._scales:
            controls = self._controls.get((setup, concurrent), [])
            near = _sizes([control for control in controls if abs(length_step(control) - step) <= NEAR_STEPS])
            scale = None
            if near:
                sizes = _sizes(controls)
                spread = max(LEAST_SPREAD, deviation(sizes) / fmean(sizes))
                log_spread = deviation(list(map(math.log, sizes)))
                positions = fmean(control.positions for control in controls)
                scale = Scale(fmean(near), len(near), concurrent, len(sizes), spread, log_spread, positions)
            self._scales[setup, concurrent, step] = scale
        return self._scales[setup, concurrent, step]


def _sizes(controls: list[Distance]) -> list[float]:
    of_moved = by_prompt(filter(moved, controls), lambda control: control.nats)
    return of_moved if len(of_moved) >= LEAST_MOVED else by_prompt(controls, lambda c: max(FLOOR_NATS, c.nats))


def deviation(values: Sequence[float]) -> float:
    """The sample's standard deviation, or 0 for one value. It is far quicker than that of `statistics`."""
    mean = fmean(values)
    return math.sqrt(math.fsum((value - mean) ** 2 for value in values) / max(1, len(values) - 1))
