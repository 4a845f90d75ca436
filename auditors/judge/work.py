"""Equal work: which requests of two sides may be timed against each other, and whether one side had it easier."""

import math
from collections.abc import Callable, Hashable, Iterator, Sequence
from enum import StrEnum
from statistics import fmean, median
from typing import NamedTuple

from receipt.auditors.run.generation import Generation
from receipt.auditors.run.run import grouped

MOST_UNEQUAL = 0.1  # the share by which the two sides' work may differ in any one way
MOST_UNEQUAL_LOAD = 1.25  # likewise for the number of requests in flight, as a factor
SIZE_STEP = 1.2  # prompts whose lengths are within this factor are of one size


class Edge(StrEnum):
    """A way in which one side had less to do than the other. Each fits after "it had" or "the baseline had"."""

    FAILED = "failed requests"
    MISSING = "fewer kinds of request"
    SHORTER = "shorter replies"
    LIGHTER = "a lighter load"
    WARMER = "a warmer cache"


class Pair(NamedTuple):
    """One request, as each side served it."""

    ours: Generation
    theirs: Generation

    @property
    def turned(self) -> "Pair":
        """The same pair from the other side."""
        return Pair(self.theirs, self.ours)


class Work(NamedTuple):
    """What two sides both did."""

    pairs: list[Pair]  # in order of time
    same_requests: bool  # otherwise the two sides share no request, and prompts of equal size were paired
    our_edge: Edge | None  # then our side can't be shown to be as fast
    their_edge: Edge | None  # then our side can't be shown to be slower
    reply_share: float  # the length of our replies over theirs


def is_timed(generation: Generation) -> bool:
    """Whether it has a time that says how fast its server is."""
    return generation.complete and bool(generation.wall_s)


def _prompt_size(generation: Generation) -> int:
    """Equal for prompts of about one length."""
    return round(math.log(max(1, generation.asked.prompt_bytes), SIZE_STEP))


def equal_work(ours: Sequence[Generation], theirs: Sequence[Generation], hit_share: float | None) -> Work:
    """Pair each request with the other side's, the first with the first. With `hit_share`, chances of hits count too.

    What was really cached never counts, because a candidate that hits less is slower for its users.
    """
    same_requests = not {g.asked.key for g in ours}.isdisjoint(g.asked.key for g in theirs)

    def kind(generation: Generation) -> Hashable:
        return generation.asked.key if same_requests else _prompt_size(generation)

    waiting = grouped(filter(is_timed, reversed(theirs)), kind)
    pairs = [Pair(g, waiting[kind(g)].pop()) for g in ours if is_timed(g) and waiting[kind(g)]]
    reply_share = _reply_share(pairs)
    our_edges = list(_edges(ours, pairs, hit_share))
    if _is_missing(theirs, pairs, kind):
        our_edges.append(Edge.MISSING)
    if reply_share < 1 - MOST_UNEQUAL:  # Longer replies need no edge: they excuse as much more time, and no more.
        our_edges.append(Edge.SHORTER)
    their_edges = _edges(theirs, [pair.turned for pair in pairs], hit_share)
    return Work(pairs, same_requests, next(iter(our_edges), None), next(their_edges, None), reply_share)


def _is_missing(theirs: Sequence[Generation], pairs: list[Pair], kind: Callable[[Generation], Hashable]) -> bool:
    """Whether much of their time went on kinds of request that our side never completed."""
    covered = {kind(pair.theirs) for pair in pairs}
    timed = list(filter(is_timed, theirs))
    left_out = [generation for generation in timed if kind(generation) not in covered]
    return not pairs or _seconds(left_out) > MOST_UNEQUAL * _seconds(timed)


def _edges(own: Sequence[Generation], pairs: list[Pair], hit_share: float | None) -> Iterator[Edge]:
    """The ways in which the first side of these pairs had it easier."""
    # The requests that hung were the slow ones, so the rest would flatter their side.
    if sum(not generation.complete and not generation.dropped for generation in own) > MOST_UNEQUAL * len(own):
        yield Edge.FAILED
    if not pairs:
        return
    own_load, other_load = (_usual_peak(side) for side in zip(*pairs, strict=True))
    if own_load * MOST_UNEQUAL_LOAD < other_load and not _on_one_schedule(pairs):
        yield Edge.LIGHTER
    if hit_share is not None and _warmer_share(pairs, hit_share) > MOST_UNEQUAL:
        yield Edge.WARMER


def _seconds(generations: Sequence[Generation]) -> float:
    return sum(generation.wall_s or 0 for generation in generations)


def _reply_share(pairs: list[Pair]) -> float:
    """The length of our replies over theirs: in tokens if all have a count, and otherwise in characters."""
    in_tokens = all(generation.answer.completion_tokens for pair in pairs for generation in pair)

    def length(generation: Generation) -> int:
        return (generation.answer.completion_tokens if in_tokens else sum(map(len, generation.answer.texts))) or 0

    return max(1, sum(length(pair.ours) for pair in pairs)) / max(1, sum(length(pair.theirs) for pair in pairs))


def _usual_peak(generations: Sequence[Generation]) -> int:
    """The number in flight that nine requests in ten didn't exceed."""
    return sorted(generation.history.live for generation in generations)[len(generations) * 9 // 10]


def _on_one_schedule(pairs: list[Pair]) -> bool:
    """Whether requests came at set times. Fewer in flight is then the result of being faster, and not its cause.

    A client that waits for replies shifts its later requests by about as much as the replies' times differ.
    """
    shifts: list[float] = []
    for run in grouped(pairs, lambda pair: (pair.ours.labels.block, pair.ours.labels.trial)).values():
        ours, theirs = (sorted(generation.start_s for generation in side) for side in zip(*run, strict=True))
        shifts += [abs((our - ours[0]) - (their - theirs[0])) for our, their in zip(ours, theirs, strict=True)]
    saved_s = fmean((pair.theirs.wall_s or 0) - (pair.ours.wall_s or 0) for pair in pairs)
    return median(shifts) < abs(saved_s) / 4


def _warmer_share(pairs: list[Pair], hit_share: float) -> float:
    """The share of the time in which only our side had been sent the prompt before, less the reverse."""
    warmer_s = 0.0
    for pair in pairs:
        ours, theirs = (g.history.shared_share >= hit_share and not g.history.after_flush for g in pair)
        warmer_s += (ours - theirs) * _seconds(pair)
    return warmer_s / sum(map(_seconds, pairs))
