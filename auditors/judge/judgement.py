"""What the noise test returns. The test itself is in `noise_test.py`."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from receipt.auditors.findings import Reason
from receipt.auditors.judge.distances import Distance, Distances
from receipt.auditors.judge.noise import Noise
from receipt.auditors.run.generation import Generation


class Pool(NamedTuple):
    """What the test found for the hits of one mode. Ratios are multiples of the noise."""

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


@dataclass(frozen=True)
class Judgement:
    """The outcome of the test. A measured reply that is in neither `beyond` nor `undecided` is within the noise."""

    distances: Distances = field(default_factory=Distances)
    noise: Noise = field(default_factory=Noise)
    reasons: list[Reason] = field(default_factory=list)
    pools: list[Pool] = field(default_factory=list)
    beyond: set[Generation] = field(default_factory=set)  # these moved too far, alone or with their group
    undecided: set[Generation] = field(default_factory=set)  # these are not cleared, and `reasons` says why
    outlying: set[Generation] = field(default_factory=set)  # each stands out from the controls, surely or not

    @cached_property
    def distance_of(self) -> dict[Generation, Distance]:
        """The distance of each candidate that could be measured."""
        return {pair.generation: pair for pair in self.distances.pairs}

    def could_excuse(self, candidate: Generation) -> bool:
        """Whether its tokens part from the reference's at a near tie, and it isn't shown to be beyond the noise."""
        distance = self.distance_of.get(candidate)
        return bool(distance and distance.logprobs_explain) and candidate not in self.beyond

    def excuses(self, candidate: Generation) -> bool:
        """Whether the engine's noise accounts for its difference from the reference."""
        return self.could_excuse(candidate) and candidate not in self.undecided
