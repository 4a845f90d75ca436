"""Is it faster? One workload beside another's equal work: in total, in the tail, and to the first token."""

import math
from collections.abc import Callable, Sequence
from itertools import groupby
from typing import Any, Literal, NamedTuple

from receipt.auditors.judge.ratio import LEAST_CHANGE, LEAST_SAMPLES, Ratio, Sample, ratio_of, take_turns
from receipt.auditors.judge.work import Edge, Pair, equal_work
from receipt.auditors.run.generation import Generation
from receipt.auditors.run.run import grouped

UNLABELLED = "(each request)"
TAIL = 20  # the tail is the slowest request of every so many
LEAST_NOTICED_S = 0.01  # a shorter tail or wait for the first token counts as this long, because it is mostly jitter
USUAL_TRIALS = 8  # what to ask for while there are too few trials to estimate their spread
MOST_MORE = 100  # times as much timing; beyond that, advice to run longer is of no use

Result = Literal["within", "slower", "unknown"]


class Speed(NamedTuple):
    """One workload of one mode beside the same work elsewhere. A ratio that too few requests support is None."""

    workload: str
    mode: str | None
    trials: int  # of ours, with a request that was paired
    interleaved: bool  # the two sides took turns, so that a change in the machine's load reached both
    total: Ratio | None
    tail: Ratio | None
    first_token: Ratio | None
    our_edge: Edge | None = None
    their_edge: Edge | None = None
    same_requests: bool = True

    @property
    def figures(self) -> dict[str, Ratio]:
        """The ratios that have an interval, each under the words that name it."""
        named = {"in total": self.total, "in the tail": self.tail, "to the first token": self.first_token}
        return {name: ratio for name, ratio in named.items() if ratio and ratio.low is not None}

    def result(self, limit: float) -> Result:
        """Slower if any figure surely is. Within if the total surely is, and no other figure looks slower."""
        if not self.their_edge and any(ratio.surely_above(limit) for ratio in self.figures.values()):
            return "slower"
        if self.our_edge or not self.figures or self.in_doubt(limit):
            return "unknown"
        return "within"

    def in_doubt(self, limit: float) -> dict[str, Ratio]:
        """The figures that stand in the way of a pass."""
        doubted = {name: ratio for name, ratio in self.figures.items() if ratio is self.total or ratio.value > limit}
        return {name: ratio for name, ratio in doubted.items() if not ratio.surely_within(limit)}

    def more_needed(self, limit: float) -> float | None:
        """About how many times as much timing would settle it. None if it is settled, or if more wouldn't."""
        if self.result(limit) != "unknown" or self.our_edge or self.their_edge:
            return None
        if not self.figures:
            return max(2.0, USUAL_TRIALS / self.trials)
        needed = 1.0
        for ratio in self.in_doubt(limit).values():
            # The measured ratio is uncertain itself, so plan for no less than half of the room that the limit gives.
            room = max(abs(math.log(limit / ratio.value)), math.log(limit) / 2) - LEAST_CHANGE
            error = math.log((ratio.high or math.inf) / ratio.value) - LEAST_CHANGE
            needed = max(needed, (error / room) ** 2 if room > 0 else math.inf)
        return needed if needed <= MOST_MORE else None

    def trials_needed(self, limit: float) -> int | None:
        """The same as a number of trials on each side."""
        more = self.more_needed(limit)
        return max(self.trials + 1, math.ceil(self.trials * more)) if more else None

    @property
    def change(self) -> Literal["faster", "slower", "no change", "too few trials"] | None:
        """What the total shows. None if unequal work could explain it."""
        if not self.total or not self._stands(self.total):
            return None
        if not self.figures:
            return "too few trials"
        if self.total.surely_above(1):
            return "slower"
        return "faster" if self.total.surely_within(1) else "no change"

    def _stands(self, ratio: Ratio) -> bool:
        """Where one side had it easier, a ratio means something only if that side surely lost all the same."""
        return (not self.our_edge or ratio.surely_above(1)) and (not self.their_edge or ratio.surely_within(1))

    def words_for(self, ratio: Ratio | None) -> str:
        """One figure in words, or why it means nothing."""
        if ratio and self._stands(ratio):
            return ratio.words
        edge = f"it had {self.our_edge}" if self.our_edge else f"the other side had {self.their_edge}"
        return f"not comparable, because {edge}"

    @property
    def words(self) -> str:
        """The total, and any other figure that is surely slower than the total says."""
        floor = self.total.low if self.total and self.change == "slower" else None
        worse = []
        for name, ratio in self.figures.items():
            if ratio is not self.total and ratio.surely_above(floor or 1) and self._stands(ratio):
                worse.append(f"{ratio.words} {name}")
        if worse and self.change:
            worse.append(f"{self.words_for(self.total)} in total")
        said = "; ".join(worse) or self.words_for(self.total)
        return said if self.same_requests or not self.change else f"{said}, on other prompts of the same size"

    def to_json(self, limit: float | None) -> dict[str, Any]:
        """An item of `speeds` in schemas/result.schema.json."""
        return {
            **{name: getattr(self, name) for name in ("workload", "mode", "trials", "interleaved", "words")},
            **_ratio_json(self.total if self.change else None),
            "tail": _ratio_json(self.tail),
            "first_token": _ratio_json(self.first_token),
            "result": self.result(limit) if limit else None,
            "trials_needed": self.trials_needed(limit) if limit else None,
        }


def _ratio_json(ratio: Ratio | None) -> dict[str, float | None]:
    return dict(zip(("ratio", "low", "high"), ratio or (None, None, None), strict=True))


def compare_speed(
    ours: Sequence[Generation],
    theirs: Sequence[Generation],
    hit_share: float | None = None,
    workloads: int = 1,
    one_clock: bool = True,
    crowding: float = 1.0,
) -> Speed:
    """Time two lists of generations, each in order of time, as one of so many `workloads` that are tested together.

    `crowding` is how many times as crowded our machine was as theirs, which could explain as much of a difference.
    """
    work = equal_work(ours, theirs, hit_share)
    totals = samples_of(_parts(work.pairs), _whole_time, one_clock)
    twenties = [work.pairs[first : first + TAIL] for first in range(0, len(work.pairs) - TAIL + 1, TAIL)]
    tails = samples_of(twenties, _longest_time, one_clock) if len(twenties) >= LEAST_SAMPLES else []
    streams = [pair for pair in work.pairs if all(g.shows_prefill and g.answer.ttft_s is not None for g in pair)]
    first_tokens = samples_of(_parts(streams), _time_to_first_token, one_clock)
    # Taking turns leaves room to spare. Without that, each figure is one more chance to mistake load for a slowdown.
    tests = workloads if take_turns(totals) else workloads * (1 + bool(tails) + bool(first_tokens))
    return Speed(
        workload=ours[0].labels.workload or UNLABELLED,
        mode=ours[0].labels.mode,
        trials=len(_trials(work.pairs)),
        interleaved=take_turns(totals),
        total=ratio_of(totals, tests, (crowding, work.reply_share)),
        tail=ratio_of(tails, tests, (crowding, work.reply_share)),
        first_token=ratio_of(first_tokens, tests, (crowding,)),
        our_edge=work.our_edge,
        their_edge=work.their_edge,
        same_requests=work.same_requests,
    )


def _whole_time(generations: list[Generation]) -> float:
    return sum(generation.wall_s or 0 for generation in generations)


def _longest_time(generations: list[Generation]) -> float:
    return max(LEAST_NOTICED_S, *(generation.wall_s or 0 for generation in generations))


def _time_to_first_token(generations: list[Generation]) -> float:
    return sum(max(LEAST_NOTICED_S, generation.answer.ttft_s or 0) for generation in generations)


def samples_of(parts: list[list[Pair]], seconds: Callable[[list[Generation]], float], one_clock: bool) -> list[Sample]:
    """One sample for each list of pairs, with the `seconds` of each side's generations."""
    rounds = _rounds([part[0] for part in parts]) if one_clock else {}
    samples = []
    for part in parts:
        ours, theirs = [pair.ours for pair in part], [pair.theirs for pair in part]
        samples.append(Sample(seconds(ours), seconds(theirs), rounds.get(part[0], 0)))
    return samples


def trial_of(generation: Generation) -> tuple[int, int | str | None, int]:
    """Equal for the requests of one pass of a workload. A request with no trial label is a trial by itself."""
    labels = generation.labels
    return labels.block, labels.trial, generation.id if labels.trial is None else 0


def _trials(pairs: list[Pair]) -> list[list[Pair]]:
    return list(grouped(pairs, lambda pair: trial_of(pair.ours)).values())


def _parts(pairs: list[Pair]) -> list[list[Pair]]:
    """Whole trials are alike, so they make the best samples. With too few of them, each request is one."""
    trials = _trials(pairs)
    return trials if len(trials) >= LEAST_SAMPLES else [[pair] for pair in pairs]


def _rounds(pairs: list[Pair]) -> dict[Pair, int]:
    """Number the pairs by the turns in which their two requests ran. A turn lasts until the other side is asked."""
    ours = {pair.ours for pair in pairs}
    in_time = sorted((generation for pair in pairs for generation in pair), key=lambda generation: generation.start_s)
    turn_of = {}
    for turn, (_, generations) in enumerate(groupby(in_time, lambda generation: generation in ours)):
        turn_of.update(dict.fromkeys(generations, turn))
    numbers: dict[tuple[int, int], int] = {}
    return {pair: numbers.setdefault((turn_of[pair.ours], turn_of[pair.theirs]), len(numbers)) for pair in pairs}
