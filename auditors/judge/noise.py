"""What a run's controls show of the engine's arithmetic, and how far beyond that a reply or a group of them went.

The unit is the prompt, because the positions of one reply, and the replies to one prompt, move together.
"""

import math
from collections.abc import Callable, Hashable, Iterable, Sequence
from statistics import fmean, median
from typing import NamedTuple

from receipt.auditors.judge import noise_limits as limits
from receipt.auditors.judge.distances import Distance
from receipt.auditors.judge.noise_limits import FLOOR_NATS, GROUP_LIMIT, GROUP_MARGIN, ROUNDING_NATS
from receipt.auditors.judge.ranks import Ratio, ratio_of
from receipt.auditors.run.run import grouped

View = Callable[[Distance], float | None]
# A fault in one part of every reply would be lost in a mean, and healthy replies often move most at their first token.
VIEWS: dict[str, View] = {
    "after the first token": lambda distance: distance.later,
    "at the first token": lambda distance: distance.moves[0],
    "at the last tokens": lambda distance: distance.late,
}


class Excess(NamedTuple):
    """How some replies compare with their controls, in one part of each reply."""

    where: str
    ratio: Ratio
    nats: float  # the usual move of those replies
    prompts: int

    @property
    def headroom(self) -> float:
        """How many times as far they would have to move to fail."""
        surely = GROUP_MARGIN / self.ratio.low if self.ratio.low else math.inf
        return max(surely, GROUP_LIMIT / self.ratio.estimate, FLOOR_NATS / self.nats)

    def includes(self, reply: Distance) -> bool:
        """Whether this reply is one of those that are over the limit."""
        return (VIEWS[self.where](reply) or 0) > max(FLOOR_NATS, GROUP_LIMIT * self.nats / self.ratio.estimate)

    @property
    def fails(self) -> bool:
        """The rule for a group of replies."""
        return self.headroom < 1


def moved(distance: Distance) -> bool:
    """Whether it is more than rounding."""
    return distance.largest > ROUNDING_NATS


def by_prompt(distances: Iterable[Distance], view: View = lambda distance: distance.nats) -> list[float]:
    """The mean for each different prompt. A reply that is too short for the view is left out."""
    values: dict[bytes, list[float]] = {}
    for distance in distances:
        if (value := view(distance)) is not None:
            values.setdefault(distance.reference.asked.prompt_digest, []).append(max(value, ROUNDING_NATS))
    return list(map(fmean, values.values()))


def usual_nats(controls: Sequence[Distance]) -> float:
    """The median of those that moved, or 0 if there are no controls."""
    return median(by_prompt(filter(moved, controls)) or by_prompt(controls) or [0.0])


def similar(length: int, other: int) -> bool:
    """Whether prompts of these two lengths may stand for each other."""
    return max(length, other) <= limits.SIMILAR_LENGTH * min(length, other)


def _noisiest_kinds(controls: list[Distance]) -> list[Distance]:
    """Batching adds noise, and so does a long stretch of tokens that took other kernels. A hit may have both."""
    kinds = grouped(controls, lambda control: (control.concurrent, control.moved_tokens >= limits.LONG_STRETCH))
    sizable = [kind for kind in kinds.values() if len(kind) >= limits.LEAST_FOR_A_SCALE]
    least = max(map(usual_nats, sizable), default=0.0) / GROUP_MARGIN
    return [control for kind in kinds.values() if usual_nats(kind) >= least for control in kind]


def _without_strays(alone: list[Distance], batched: list[Distance]) -> list[Distance]:
    """A fault that strikes some requests of a crowd strikes cold ones too, and those must not excuse the others."""
    usual = max(usual_nats(alone), usual_nats(batched), FLOOR_NATS / limits.STRAY_LIMIT)
    return [control for control in batched if median(control.moves) <= limits.STRAY_LIMIT * usual]


class Scale:
    """The noise of one build, for replies that ran alone or for those that ran beside others."""

    def __init__(self, alone: list[Distance], batched: list[Distance], of_baseline: Sequence["Scale"]) -> None:
        self.controls, self._of_baseline = alone + batched, of_baseline
        self.reach = min(max(control.largest for control in self.controls), limits.MOST_REACH_NATS)
        self.has_batches = bool(batched)
        # On a noisy engine, a control that stood still merely took the same kernels as its reference.
        telling = list(filter(moved, self.controls)) if self.reach > FLOOR_NATS else self.controls
        self.usual = _noisiest_kinds(telling)
        self.nats = median(by_prompt(self.usual))
        self.prompts = len(by_prompt(self.controls))
        self._shapes = {(control.generation.asked.model, control.length) for control in self.controls}
        moves = sorted(move for control in self.usual for move in control.moves)
        self.steady_limit = max(FLOOR_NATS, limits.REPLY_LIMIT * moves[int(0.95 * len(moves))])
        is_spike = [move > self.steady_limit for control in telling for move in control.moves]
        self._spike_share = (sum(is_spike) + 1) / (len(is_spike) + 1)
        self._calm_positions = 0 if any(is_spike) else len(is_spike)
        self.doubt_limit = limits.REPLY_LIMIT * max(self.reach, FLOOR_NATS)

    def stands_for(self, reply: Distance) -> bool:
        """Whether a control named the same model and had a prompt of a similar length."""
        asked = reply.generation.asked.model
        return any(model == asked and similar(length, reply.length) for model, length in self._shapes)

    def reaches(self, reply: Distance) -> bool:
        """Whether the controls could have moved where this reply did. If not, their stillness proves nothing.

        Which kernel computes a prompt's last token depends on the prompt's length. So either the controls did move,
        or one of them computed that token both alone and in a batch, in a prompt of exactly this length.
        """
        if reply.concurrent and not self.has_batches:
            return False
        if self.reach > FLOOR_NATS:
            return self.prompts >= limits.LEAST_FOR_A_SCALE
        if self.is_noise_of_baseline(reply):
            return False
        return self.prompts >= limits.LEAST_PROMPTS and (reply.generation.asked.model, reply.length) in self._shapes

    def is_noise_of_baseline(self, reply: Distance) -> bool:
        """Whether these controls stood still, but the baseline's show that rounding alone moves this model as far.

        A restored cache may be summed in another order, which no cold request can bring about.
        """
        noisy = [other for other in self._of_baseline if other.reach > FLOOR_NATS and other.stands_for(reply)]
        return self.reach <= FLOOR_NATS and any(not other.stands_out(reply) for other in noisy)

    def stands_out(self, reply: Distance) -> bool:
        """Whether this one reply is too far outside all that the controls reached to be cleared."""
        return reply.largest > self.doubt_limit or self.is_steadily_far(reply)

    def fails_alone(self, reply: Distance) -> bool:
        """The rule for a single outlying reply."""
        if reply.largest > max(limits.GROSS_NATS, limits.SPIKE_LIMIT * self.reach):
            return True
        is_stark = reply.largest > limits.LARGE_NATS or min(reply.moves) > self.steady_limit
        needed = limits.CALM_FOR_STARK if is_stark else limits.CALM_POSITIONS
        is_no_spike = self._calm_positions >= needed or self.is_steadily_far(reply)
        return self.stands_out(reply) and is_no_spike and self.reaches(reply)

    def is_steadily_far(self, reply: Distance) -> bool:
        """Whether most of its positions moved far, and too many for a run of the spikes that the controls have."""
        far = sum(move > self.steady_limit for move in reply.moves)
        by_chance = math.comb(reply.positions, far) * self._spike_share**far
        return 2 * far > reply.positions and by_chance < limits.RUN_OF_SPIKES

    def excesses(self, replies: Sequence[Distance], tail: float, count: int = 0) -> list[Excess]:
        """The permutation test of these replies, once for each view. Together the views have the chance `tail`."""
        # Replies that took their references' kernels must not water down a fault in the others.
        replies, found = list(filter(moved, replies)), []
        controls = self._controls_like(replies)
        for where, view in VIEWS.items():
            if values := by_prompt(replies, view):
                usual = by_prompt(controls, view) or by_prompt(controls)
                ratio = ratio_of(values, usual, tail / len(VIEWS), count)
                found.append(Excess(where, ratio, median(values), len(values)))
        return found

    def _controls_like(self, replies: Sequence[Distance]) -> list[Distance]:
        """Those of the replies' own models and lengths if they are enough, since noise may depend on both."""
        lengths = grouped({(reply.generation.asked.model, reply.length) for reply in replies}, lambda shape: shape[0])
        like = []
        for control in self.usual:
            if any(similar(length, control.length) for _, length in lengths[control.generation.asked.model]):
                like.append(control)
        return like if len(by_prompt(like)) >= limits.LEAST_PROMPTS else self.usual


class Noise:
    """What all of a run's controls show."""

    def __init__(self, controls: Iterable[Distance] = (), baseline: "Noise | None" = None) -> None:
        theirs = [scale for (_, concurrent), scale in baseline._scales.items() if not concurrent] if baseline else []
        tame = [control for control in controls if control.nats <= limits.WILD_NATS]
        self._scales: dict[tuple[Hashable, bool], Scale] = {}
        for setup, alike in grouped(tame, lambda control: control.setup).items():
            kinds = grouped(alike, lambda control: control.concurrent)
            if kinds[False]:  # A reply that ran alone is never excused by the noise of batching.
                self._scales[setup, False] = Scale(kinds[False], [], theirs)
            self._scales[setup, True] = Scale(kinds[False], _without_strays(kinds[False], kinds[True]), theirs)

    def scale(self, distance: Distance) -> Scale | None:
        """The noise to be expected in this reply. None if its build sent no controls."""
        return self._scales.get((distance.setup, distance.concurrent))

    def by_scale(self, distances: Iterable[Distance]) -> dict[Scale, list[Distance]]:
        """Those that have controls, by their scale."""
        return {scale: alike for scale, alike in grouped(distances, self.scale).items() if scale}

    def scale_of_most(self, distances: Iterable[Distance]) -> Scale | None:
        """The scale that applies to more of them than any other."""
        by_scale = self.by_scale(distances)
        return max(by_scale, key=lambda scale: len(by_scale[scale]), default=None)

    def times_noise(self, distance: Distance) -> float | None:
        """One reply's distance as a multiple of its noise."""
        scale = self.scale(distance)
        return distance.nats / scale.nats if scale else None


def wildness(controls: Sequence[Distance]) -> str | None:
    """What makes the controls too large to be arithmetic, if anything does."""
    wild = [control for control in controls if control.nats > limits.WILD_NATS]
    if len(wild) > limits.MOST_WILD_SHARE * len(controls):
        return f"{len(wild)} of {len(controls)} moved by more than {limits.WILD_NATS} nats on average"
    for alike in grouped(filter(moved, controls), lambda control: (control.setup, control.concurrent)).values():
        if len(alike) >= limits.LEAST_FOR_A_SCALE and usual_nats(alike) > limits.CEILING_NATS:
            return f"they usually moved by {usual_nats(alike):.2g} nats, and the ceiling is {limits.CEILING_NATS}"
    return None
