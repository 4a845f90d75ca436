"""What the noise test returns. The test itself is in `noise_test.py`."""

from dataclasses import dataclass, field
from functools import cached_property

from receipt.auditors.findings import Reason
from receipt.auditors.judge.distances import Distance, Distances
from receipt.auditors.judge.noise import Noise
from receipt.auditors.judge.noise_limits import TAIL
from receipt.auditors.run.generation import Generation


@dataclass(frozen=True)
class Judgement:
    """The outcome of the test. A measured reply that is in neither `beyond` nor `undecided` is within the noise."""

    distances: Distances = field(default_factory=Distances)
    noise: Noise = field(default_factory=Noise)
    reasons: list[Reason] = field(default_factory=list)
    hits: dict[str | None, list[Distance]] = field(default_factory=dict)  # by mode
    beyond: set[Generation] = field(default_factory=set)  # these moved too far, alone or with their group
    undecided: set[Generation] = field(default_factory=set)  # these are not cleared, and `reasons` says why
    outlying: set[Generation] = field(default_factory=set)  # each stands out from the controls, surely or not

    @property
    def tail(self) -> float:
        """The chance on each side of an interval that is left for each mode."""
        return TAIL / max(1, len(self.hits))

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
