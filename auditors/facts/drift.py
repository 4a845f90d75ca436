"""Did a server slow down during the run? Each request is timed against the first ones like it on the same server.

Nothing here took turns with anything, so a change in the machine's load can't be averaged out. The limits are wide for
that reason, and wider on a machine that had more to run than it has cores.
"""

import math
from bisect import bisect_left, bisect_right
from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Iterator
from itertools import accumulate, groupby
from statistics import median
from typing import NamedTuple

from receipt.auditors.judge.work import is_timed
from receipt.auditors.run.crowding import Crowding
from receipt.auditors.run.generation import Generation
from receipt.auditors.run.run import Run, grouped

ANY_LIMIT = 6  # times as long, for any traffic; two loaded cores alone make requests vary by a factor of four
BRIEF_LIMIT = 10  # likewise for a stretch that was soon over; a burst of other work has been seen to reach 9
YARDSTICK_LIMIT = 1.5  # for the yardstick, which has the server to itself, over the slowest of its first rounds
FIRST = 5  # requests of a kind, or rounds of the yardstick, that set what is usual
RECENT = 9  # requests, whose median says how slow the server is at a moment
LEAST_SLOW_REQUESTS, LEAST_SLOW_ROUNDS = 5, 3
LEAST_SLOW_S, LONG_S = 2.0, 30.0  # a slow stretch must last a tenth of the server's time, kept between these
LEAST_TIME_S = 0.005  # a shorter time counts as this long, because it is mostly jitter
DECODE_COST = 10  # of a generated token, in prompt tokens; this only sorts requests into kinds

AtTime = Callable[[float], float]


class Moment(NamedTuple):
    """How many times as long as at first the server took over some requests."""

    generations: list[Generation]
    slowness: float

    @property
    def time_s(self) -> float:
        """When they began."""
        return self.generations[0].start_s


class Slowdown(NamedTuple):
    """A stretch in which a server was slower than the limit."""

    generations: list[Generation]
    slowness: float  # the median
    recovered: bool
    crowded: bool = False  # then other work on the machine could explain it


def slowdowns(run: Run) -> Iterator[Slowdown]:
    """The first slow stretch of each server that is under test."""
    not_under_test = {*run.baseline_side, *run.negative_controls}
    crowding = Crowding(run)
    for server, sent in grouped(run.generations, lambda generation: generation.server).items():
        if server is None:
            continue
        if found := _first_slowdown(sent, not_under_test, crowding.at):
            yield found
        elif crowding.was_ever and (found := _first_slowdown(sent, not_under_test, lambda _: 1.0)):
            yield found._replace(crowded=True)


def _first_slowdown(sent: list[Generation], skipped: set[Generation], crowding: AtTime) -> Slowdown | None:
    least_s = min(LONG_S, max(LEAST_SLOW_S, (sent[-1].end_s - sent[0].start_s) / 10))
    rounds = _rounds([generation for generation in sent if generation not in skipped], crowding)
    found = [
        *_slow_stretches(_requests(sent, skipped, crowding), LEAST_SLOW_REQUESTS, least_s),
        *_slow_stretches(rounds, LEAST_SLOW_ROUNDS, LONG_S),
    ]
    return min(found, key=lambda slowdown: slowdown.generations[0].start_s, default=None)


def yardstick_rounds(sent: list[Generation]) -> list[Moment]:
    """Each round of one server's yardstick, against the median of the first rounds."""
    usual: dict[Hashable, list[float]] = defaultdict(list)
    timed = [g for g in sent if g.labels.is_yardstick and is_timed(g) and g.history.alone]

    def kind(generation: Generation) -> Hashable:
        return generation.asked.key, generation.labels.workload, _computed_size(generation)

    for generation in timed:
        usual[kind(generation)].append(_seconds(generation))
    rounds = grouped(timed, lambda generation: generation.labels.trial).values()
    usual_s = {key: median(times[: _first_rounds(len(rounds))]) for key, times in usual.items()}
    return [Moment(own, sum(map(_seconds, own)) / sum(usual_s[kind(g)] for g in own)) for own in rounds]


def _first_rounds(rounds: int) -> int:
    return min(FIRST, max(2, rounds // 3))


def _rounds(sent: list[Generation], crowding: AtTime) -> list[tuple[Moment, bool]]:
    """Each round, and whether it is slow."""
    rounds = yardstick_rounds(sent)
    # The very first round may have had to wake the server up.
    slowest = max([1.0, *(moment.slowness for moment in rounds[1 : _first_rounds(len(rounds))])])
    return [(moment, moment.slowness > slowest * YARDSTICK_LIMIT * crowding(moment.time_s)) for moment in rounds]


def _requests(sent: list[Generation], skipped: set[Generation], crowding: AtTime) -> list[tuple[Moment, bool]]:
    """Each request that is like an earlier one, and whether the server was slow at the time."""
    usual: dict[Hashable, list[float]] = defaultdict(list)
    recent: deque[float] = deque(maxlen=RECENT)
    moments, limits, looks_slow = [], [], False
    for generation, company in zip(sent, _company(sent), strict=True):
        if generation in skipped or not is_timed(generation) or _computed_size(generation) is None:
            continue
        first_times = usual[_kind(generation), company]
        if len(first_times) > 1:  # A single time may be from just after the server slowed.
            moments.append(Moment([generation], _seconds(generation) / median(first_times)))
            limits.append(max(ANY_LIMIT, YARDSTICK_LIMIT * crowding(generation.start_s)))
            recent.append(moments[-1].slowness)
            looks_slow = max(recent[-1], median(recent)) > limits[-1]
        if len(first_times) < FIRST and not looks_slow:  # What is usual is never learnt from a slow stretch.
            first_times.append(_seconds(generation))
    around = (moments[max(0, at - RECENT // 2) : at + RECENT // 2 + 1] for at in range(len(moments)))
    levels = (median(moment.slowness for moment in nearby) for nearby in around)
    return [(moment, level > limit) for moment, level, limit in zip(moments, levels, limits, strict=True)]


def _slow_stretches(moments: list[tuple[Moment, bool]], least: int, least_s: float) -> Iterator[Slowdown]:
    for is_slow, members in groupby(moments, lambda both: both[1]):
        stretch = [moment for moment, _ in members]
        generations = [generation for moment in stretch for generation in moment.generations]
        lasted_s = generations[-1].end_s - generations[0].start_s
        if is_slow and len(stretch) >= least and lasted_s >= least_s:
            slowness, recovered = median(moment.slowness for moment in stretch), not moments[-1][1]
            if not recovered or lasted_s >= LONG_S or slowness > BRIEF_LIMIT:
                yield Slowdown(generations, slowness, recovered)


def _seconds(generation: Generation) -> float:
    return max(LEAST_TIME_S, generation.wall_s or 0)


def _kind(generation: Generation) -> Hashable:
    """Equal for requests that give the server the same to do. A miss is more work than a hit, and no slowdown."""
    asked, labels = generation.asked, generation.labels
    features = asked.path, asked.model, asked.adapter, asked.reporting, asked.offers_tools, asked.wants_json
    sizes = _step(asked.prompt_bytes), _computed_size(generation), _step(_reply_tokens(generation))
    return labels.mode, labels.workload, features, sizes


def _step(amount: float) -> int:
    """Amounts within a factor of two are alike, which is well inside the limit."""
    return round(math.log2(max(1, amount)))


def _computed_size(generation: Generation) -> int | None:
    """How much of the prompt was computed, in steps. None if there is no count and the prompt may have hit."""
    if (computed := generation.cached.computed) is not None:
        return _step(max(0, computed) + 16)
    return -1 if generation.history.shared_share < 0.5 or generation.labels.role == "reference" else None


def _reply_tokens(generation: Generation) -> float:
    return max(1, generation.answer.completion_tokens or sum(map(len, generation.answer.texts)) / 4)


def _company(sent: list[Generation]) -> Iterator[tuple[int, int]]:
    """For each request, in steps: the work in flight while it was, over its own, and how many requests ended meanwhile.

    The second tells the back of a queue from its front, which has the same company and waits far less.
    """

    def work(generation: Generation) -> float:
        computed = generation.cached.computed
        prompt = generation.asked.prompt_bytes / 4 if computed is None else max(0, computed)
        return prompt + DECODE_COST * _reply_tokens(generation)

    works = list(map(work, sent))
    starts, begun = [generation.start_s for generation in sent], [0.0, *accumulate(works)]
    by_end = sorted(zip((generation.end_s for generation in sent), works, strict=True))
    ends, ended = [end_s for end_s, _ in by_end], [0.0, *accumulate(amount for _, amount in by_end)]
    for generation, own in zip(sent, works, strict=True):
        ended_before = bisect_right(ends, generation.start_s)
        together = begun[bisect_left(starts, generation.end_s)] - ended[ended_before]
        yield _step(together / own), _step(bisect_right(ends, generation.end_s) - ended_before)
