"""One side's time over the other's, with an interval and in words. Every statement about speed comes from here.

Requests that run close together share the machine's load, and those of one server start share its luck. So the
interval doesn't shrink with the number of requests. It comes from how far the ratio moves between batches of them, and
it is averaged over those batches only where the two sides took turns.
"""

import math
from collections.abc import Sequence
from statistics import median
from typing import NamedTuple

from receipt.auditors.judge.student import exceeded
from receipt.auditors.run.run import grouped

ERROR_RATE = 0.05  # the chance that the interval of any workload at all misses its true ratio
LEAST_CHANGE = 0.01  # two starts of one server differ by this much, however quiet the machine is
LEAST_SAMPLES = 3
BATCHES = 5  # into which a run is cut where the sides didn't take turns
SIZE_STEP = 4  # times that differ by this factor are of different sizes
WIDEST = 50.0  # of an interval, as a logarithm; this keeps its ends finite


class Sample(NamedTuple):
    """How long the two sides took over one piece of equal work."""

    ours_s: float
    theirs_s: float
    round: int = 0  # the samples of a round were timed without either side giving way to the other


class Ratio(NamedTuple):
    """Above 1, our side took longer. With too few samples there is no interval."""

    value: float
    low: float | None = None
    high: float | None = None

    def surely_above(self, limit: float) -> bool:
        """Whether the whole interval is above the limit."""
        return self.low is not None and self.low > limit

    def surely_within(self, limit: float) -> bool:
        """Whether the whole interval is at or below the limit."""
        return self.high is not None and self.high <= limit

    @property
    def words(self) -> str:
        """As in "2.0 times as fast (1.8 to 2.2)", with no more digits than the interval supports."""
        if self.low is None or self.high is None:
            return "too few trials to tell"
        if self.high < 1:
            value, low, high = _figures(1 / self.value, 1 / self.high, 1 / self.low)
            return f"{value} times as fast ({low} to {high})"
        value, low, high = _figures(self.value, self.low, self.high)
        if self.low > 1:
            return f"{value} times as long ({low} to {high})"
        return f"no clear difference ({low} to {high} times as long)"


def _figures(value: float, low: float, high: float) -> list[str]:
    """The last digit is the first in which the interval's two ends can differ."""
    decimals = min(2, max(0, -math.floor(math.log10(high - low))))
    decimals = max(decimals, 1 if low < 5 else 0)  # A whole number that small would be off by over a tenth.
    return [f"{number:,.{decimals}f}" for number in (value, low, high)]


def take_turns(samples: Sequence[Sample]) -> bool:
    """Whether there are enough rounds for changes in the machine's load to average out."""
    return len({sample.round for sample in samples}) >= LEAST_SAMPLES


def ratio_of(samples: Sequence[Sample], workloads: int = 1, burdens: Sequence[float] = ()) -> Ratio | None:
    """The ratio of the total times of samples that are in order of time.

    The interval is widened for the number of `workloads` that are tested together. Each of the `burdens` is a factor
    by which something other than speed could have made our time longer, or shorter, and moves one end by as much.
    """
    if not samples:
        return None
    value = _total_ratio(samples)
    if len(samples) < LEAST_SAMPLES:
        return Ratio(value)
    sizes = _sizes(samples)
    expected = {size: _total_ratio(alike) for size, alike in grouped(samples, sizes.__getitem__).items()}
    batches = _batches([sample._replace(theirs_s=sample.theirs_s * expected[sizes[sample]]) for sample in samples])
    variance = sum(math.log(_total_ratio(batch)) ** 2 for batch in batches) / (len(batches) - 1)
    spread = math.sqrt(variance * (len(samples) - 1) / (len(samples) - len(expected)))  # each size absorbed some
    independent = _effective_number(batches) if take_turns(samples) else 1
    error = exceeded(ERROR_RATE / 2 / workloads, len(batches) - 1) * spread / math.sqrt(independent)
    margin = math.exp(min(WIDEST, error + LEAST_CHANGE))
    low = value / margin / math.prod(burden for burden in burdens if burden > 1)
    high = value * margin / math.prod(burden for burden in burdens if burden < 1)
    return Ratio(value, low, high)


def _total_ratio(samples: Sequence[Sample]) -> float:
    return sum(sample.ours_s for sample in samples) / sum(sample.theirs_s for sample in samples)


def _sizes(samples: Sequence[Sample]) -> dict[Sample, int]:
    """A change may slow only the long requests, and that is no noise, so each size has a ratio of its own.

    The size is the shorter of the two times, so that a stall on one side can't pass for a long request.
    """
    shorter = {sample: min(sample.ours_s, sample.theirs_s) for sample in samples}
    usual_s = median(shorter[sample] for sample in samples)
    sizes = {sample: round(math.log(seconds / usual_s, SIZE_STEP)) for sample, seconds in shorter.items()}
    enough = len(samples) - len(set(sizes.values())) >= LEAST_SAMPLES
    return sizes if enough else dict.fromkeys(samples, 0)


def _batches(samples: list[Sample]) -> list[list[Sample]]:
    if take_turns(samples):
        return list(grouped(samples, lambda sample: sample.round).values())
    count = min(BATCHES, len(samples))
    return [samples[at * len(samples) // count : (at + 1) * len(samples) // count] for at in range(count)]


def _effective_number(batches: list[list[Sample]]) -> float:
    """How many batches of equal length these are worth, since a long one decides more of the total."""
    lengths = [sum(sample.ours_s + sample.theirs_s for sample in batch) for batch in batches]
    return sum(lengths) ** 2 / sum(length**2 for length in lengths)
