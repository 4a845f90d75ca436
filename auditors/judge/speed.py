"""How long each workload takes beside the baseline, as a ratio with an interval.

Each trial is paired with one of the baseline's that did equal work. The ratio is the geometric mean over those pairs,
and its interval is Student's t interval for the mean of their logarithms. docs/comparing.md gives the measured rates.
"""

import math
from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from itertools import pairwise
from statistics import fmean, stdev, variance
from typing import Literal, NamedTuple

from receipt.auditors.bundle.policy import Policy
from receipt.auditors.judge.baseline import Matches, Side, is_repeat
from receipt.auditors.judge.student import exceeded
from receipt.auditors.judge.timings import LEAST_CHANGE, MOST_UNTIMED, Trial, sort_into_trials
from receipt.auditors.run.run import grouped

ERROR_RATE = 0.05  # the chance that the interval of any workload at all misses its true ratio
LEAST_TRIALS = 3
USUAL_TRIALS = 8  # what to ask for while there are too few trials to estimate their spread
MOST_TRIALS = 10_000
LEAST_EQUAL_SHARE = 0.5  # of each side's trials, that must have a partner with equal work
EVIDENT_DRIFT = 1.3  # standard errors; trials that vary only by chance show this much about one time in ten

Obstacle = Literal["failed trials", "unequal work"]


class Speed(NamedTuple):
    """One workload of one mode beside the baseline. A ratio above 1 means that the candidate is slower."""

    workload: str
    mode: str | None
    trials: int  # pairs of trials
    ratio: float | None
    spread: float | None  # the standard deviation of the pairs' logarithms; None with too few pairs
    tail: float  # the chance on each side of the interval
    interleaved: bool  # the two sides took turns, so that a change in the machine's load reached both
    obstacle: Obstacle | None = None  # why there is no ratio
    drift: float = 0.0  # the share of the pairs' variance that is a slow change, which more trials don't average out

    @property
    def low(self) -> float | None:
        """The interval's lower end."""
        return self._bound(-1)

    @property
    def high(self) -> float | None:
        """The interval's upper end."""
        return self._bound(1)

    def result(self, limit: float) -> Literal["within", "slower", "unknown"]:
        """On which side of the limit the whole interval lies."""
        if self.low is not None and self.low > limit:
            return "slower"
        return "within" if self.high is not None and self.high <= limit else "unknown"

    def trials_needed(self, limit: float) -> int | None:
        """About how many trials on each side would settle it. None if more trials wouldn't."""
        if self.ratio is None:
            return None
        if self.spread is None:
            return USUAL_TRIALS
        # The measured ratio is uncertain itself, so plan for no less than half of the room that the limit gives.
        room = max(abs(math.log(limit / self.ratio)), math.log(limit) / 2)
        trials = self.trials + 1
        while self._half_width(trials) > room:
            trials = math.ceil(1.1 * trials)
            if trials > MOST_TRIALS:
                return None
        return trials

    def _half_width(self, trials: int) -> float:
        sampling = exceeded(self.tail, trials - 1) * (self.spread or 0) * math.sqrt(1 / trials + self.drift)
        return sampling if self.interleaved else sampling + LEAST_CHANGE

    def _bound(self, direction: int) -> float | None:
        if self.ratio is None or self.spread is None:
            return None
        return self.ratio * math.exp(direction * min(50.0, self._half_width(self.trials)))


class Speeds(NamedTuple):
    """Every workload that both sides ran, and the names of those that only one of them did."""

    shared: list[Speed]
    only_ours: list[str]
    only_theirs: list[str]


def compare_speeds(matches: Matches, policy: Policy) -> Speeds:
    """Time each workload of each mode beside the baseline. Trials on other weights are left out."""
    other_weights = set(matches.other_weights)
    ours = [trial for trial in _trials(matches.ours) if other_weights.isdisjoint(trial.generations)]
    theirs = grouped(_trials(matches.theirs), lambda trial: trial.workload)
    cells = grouped((trial for trial in ours if trial.workload in theirs), lambda trial: (trial.workload, trial.mode))
    one_clock = matches.ours.run.bundle is matches.theirs.run.bundle
    sides = [(trials, _counterparts(matches, trials, theirs[workload])) for (workload, _), trials in cells.items()]
    shared = [speed_of(trials, others, policy, len(cells), one_clock) for trials, others in sides]
    our_names = dict.fromkeys(trial.workload for trial in ours)
    return Speeds(shared, [n for n in our_names if n not in theirs], [n for n in theirs if n not in our_names])


def speed_of(ours: Sequence[Trial], theirs: Sequence[Trial], policy: Policy, workloads: int, one_clock: bool) -> Speed:
    """One workload's ratio. The interval is widened for the number of `workloads` that are tested together."""
    by_work = [
        grouped((t for t in side if t.timed and t.wall_s), lambda t: _work(t, policy)) for side in (ours, theirs)
    ]
    pairs = [pair for work, alike in by_work[0].items() for pair in zip(alike, by_work[1][work], strict=False)]
    interleaved = one_clock and _take_turns(pairs)
    speed = Speed(
        ours[0].workload, ours[0].mode or None, len(pairs), None, None, ERROR_RATE / 2 / workloads, interleaved
    )
    # The trials that hung were the slow ones, so the rest would flatter their side.
    if any(sum(not trial.timed for trial in side) > MOST_UNTIMED * len(side) for side in (ours, theirs)):
        return speed._replace(obstacle="failed trials")
    works = {work for work in by_work[0] if by_work[1][work]}
    equal = [sum(len(side[work]) for work in works) for side in by_work]
    if equal[0] < LEAST_EQUAL_SHARE * len(ours) or equal[1] < LEAST_EQUAL_SHARE * len(theirs):
        return speed._replace(obstacle="unequal work")
    pairs.sort(key=lambda pair: pair[0].start_s)
    logarithms = [math.log(our.wall_s / their.wall_s) for our, their in pairs]
    speed = speed._replace(ratio=math.exp(fmean(logarithms)))
    if len(pairs) < LEAST_TRIALS:
        return speed
    return speed._replace(spread=stdev(logarithms), drift=0.0 if interleaved else _drift(logarithms))


def _drift(series: list[float]) -> float:
    """How much neighbouring values resemble each other, by von Neumann's ratio. 0 unless that is evident."""
    if not (overall := variance(series)):
        return 0.0
    resemblance = 1 - fmean((later - earlier) ** 2 for earlier, later in pairwise(series)) / (2 * overall)
    return resemblance if resemblance > EVIDENT_DRIFT / math.sqrt(len(series)) else 0.0


def _trials(side: Side) -> list[Trial]:
    timed = [generation for generation in side.generations if not generation.labels.is_warm_up]
    labelled = [generation for generation in timed if generation.labels.workload]
    return sort_into_trials((generation, side.run.mode_of(generation) or "") for generation in labelled or timed)


def _counterparts(matches: Matches, ours: list[Trial], theirs: list[Trial]) -> list[Trial]:
    place = matches.ours.place_of(ours[0].generations[0])
    chosen = set(matches.theirs.counterparts(place, [trial.generations[0] for trial in theirs]))
    return [trial for trial in theirs if trial.generations[0] in chosen]


def _work(trial: Trial, policy: Policy) -> Hashable:
    """Equal for trials that asked the same, with the same chance of hits, and got equally long replies.

    What was really cached is no part of it, because a candidate that hits less is slower for its users.
    """
    requests: Counter[Hashable] = Counter()
    for g in trial.generations:
        length = None if g.dropped else g.answer.completion_tokens or sum(map(len, g.answer.texts))
        requests[g.asked.key, g.labels.role, is_repeat(g, policy), length] += 1
    return frozenset(requests.items()), any(g.history.live > 1 for g in trial.generations)


def _take_turns(pairs: Iterable[tuple[Trial, Trial]]) -> bool:
    """Whether the sides changed places at least once for every two pairs, and more than once in all."""
    in_time = sorted((trial.start_s, side) for pair in pairs for side, trial in enumerate(pair))
    changes = sum(first != second for (_, first), (_, second) in pairwise(in_time))
    return changes > 1 and 4 * changes >= len(in_time)
