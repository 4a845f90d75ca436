"""Measures how far a reply's logprobs are from its reference's.

At one position, the *move* is the largest change in the logprob of any listed token, in nats, so a rival counts as much
as the chosen token. Positions are compared up to and including the first token that differs, because after that the
two replies continue different texts. Past the first 16 positions, only the generated tokens and those at which the
replies part are compared.
"""

import math
from array import array
from collections.abc import Hashable, Iterable, Iterator, Sequence
from itertools import takewhile
from operator import sub
from statistics import fmean
from typing import NamedTuple

from receipt.auditors.bundle.text import shared_length
from receipt.auditors.dialects.reply import Reply
from receipt.auditors.judge.divergence import parts_within
from receipt.auditors.judge.noise_limits import LATE_POSITIONS
from receipt.auditors.run.cold_requests import ColdRequest, Kind
from receipt.auditors.run.generation import Generation
from receipt.auditors.run.logprobs import HELD_POSITIONS, Listed, Ranking, Window, read_window
from receipt.auditors.run.run import Run

OPEN_LOGPROB = math.log(0.95)  # A position is open if the reference was less sure of its token than this.
TIE_NATS = 1e-4  # Two logprobs that are this close may have been rounded into either order.


class Distance(NamedTuple):
    """One reply, measured against its reference."""

    kind: Kind
    generation: Generation
    reference: Generation
    setup: tuple[Hashable, ...]  # the build, and how many listed tokens were measured
    moves: Sequence[float]  # at each of the first positions
    late: float | None  # the mean move at the last positions, without the first
    largest: float  # at any one position
    open_positions: tuple[int, ...]  # numbered as in the reference's reply
    equal_tokens: int  # before the replies part, or one of them ends
    logprobs_explain: bool  # the replies part at a token where each greedily took what its own logprobs prefer
    moved_tokens: int = 0
    replaced_tokens: int = 0

    @property
    def nats(self) -> float:
        """The mean move at the first positions."""
        return fmean(self.moves)

    @property
    def later(self) -> float | None:
        """The same without the very first."""
        return fmean(self.moves[1:]) if self.positions > 1 else None

    @property
    def positions(self) -> int:
        """How many positions have a move."""
        return len(self.moves)

    @property
    def length(self) -> int:
        """The prompt's tokens. A control's include those that it took from its reference's reply."""
        return self.generation.cached.prompt_tokens or self.reference.cached.prompt_tokens or 1

    @property
    def concurrent(self) -> bool:
        """Whether either reply was computed beside other requests."""
        return not (self.generation.history.alone and self.reference.history.alone)


class Distances(NamedTuple):
    """All that the noise test is given."""

    pairs: Sequence[Distance] = ()
    controls: Sequence[Distance] = ()
    canaries: Sequence[Distance] = ()


def measure(pairs: Iterable[tuple[Generation, Generation]], runs: Sequence[Run]) -> Distances:
    """Measure each (reference, candidate) pair, and the controls and canaries of the runs that hold them.

    A pair is left out if either side lacks top logprobs. Without any control, nothing is measured.
    """
    cold = [request for run in runs for request in run.cold_requests]
    if not cold and not any(run.lookalikes for run in runs):
        return Distances()
    candidates = [ColdRequest(Kind.CANDIDATE, g, reference) for reference, g in pairs if _depth(reference, g)]
    meter = _Meter(runs, [*cold, *candidates])
    # The distance grows with the number of tokens listed, so the controls are measured at every depth in use.
    deepest = max((_depth(request.reference, request.generation) for request in cold), default=2)
    depths = {pair.generation: min(deepest, _depth(pair.reference, pair.generation)) for pair in candidates}
    of_cold = [
        meter.distance(request, depth)
        for depth in sorted(set(depths.values()) or {deepest})
        for request in cold
        if _depth(request.reference, request.generation) >= depth
    ]
    return Distances(
        [found for pair in candidates if (found := meter.distance(pair, depths[pair.generation]))],
        [found for found in of_cold if found and found.kind is not Kind.CANARY],
        [found for found in of_cold if found and found.kind is Kind.CANARY],
    )


def replies_of(distances: Iterable[Distance]) -> list[Generation]:
    """The measured replies."""
    return [distance.generation for distance in distances]


def largest_move(reference: Reply, other: Reply, shift: int = 0) -> float | None:
    """For a sender, which has no bundle yet. `shift` of the reference's tokens are in the other's prompt.

    None if either lacks top logprobs.
    """
    theirs, ours = (read_window(reply, at) if reply.choices else None for reply, at in ((reference, shift), (other, 0)))
    if not (ours and theirs):
        return None
    tokens = zip(reference.ordered()[0].tokens[shift:], other.ordered()[0].tokens, strict=False)
    equal = sum(1 for _ in takewhile(lambda both: (both[0].id, both[0].text) == (both[1].id, both[1].text), tokens))
    listed = _listed_at(ours, theirs, equal, shift, min(ours.depth, theirs.depth))
    return max((_move(*both) for both in listed.values()), default=None)


def _move(first: Listed, second: Listed) -> float:
    """A token that one side doesn't list is at most as likely there as the last one listed, and counts as that."""
    least_first, least_second = min(first.values()), min(second.values())
    changes = [abs(value - second.get(key, min(value, least_second))) for key, value in first.items()]
    changes += [value - least_first for key, value in second.items() if key not in first]
    return max(changes)


def _listed_at(ours: Window, theirs: Window, equal: int, shift: int, depth: int) -> dict[int, tuple[Listed, Listed]]:
    """Both sides' likeliest tokens, at each held position where each lists at least two."""
    found = {}
    for at in range(min(equal + 1, HELD_POSITIONS)):
        if ours.holds(at) and theirs.holds(shift + at):
            both = ours.listed(at, depth), theirs.listed(shift + at, depth)
            if min(map(len, both)) > 1:
                found[at] = both
    return found


def _depth(*sides: Generation) -> int:
    return min(_ranking(side).window.depth if side.answer.logprobs.ranking else 0 for side in sides)


def _ranking(generation: Generation) -> Ranking:
    assert generation.answer.logprobs.ranking
    return generation.answer.logprobs.ranking


def _top_two(side: Generation, other: Generation, position: int) -> Listed | None:
    """One reply's token and the other reply's, if that came close. Then no other token matters."""
    ours, theirs = _ranking(side), _ranking(other)
    if position >= len(theirs.keys) or (logprob := ours.rivals.logprob_of(theirs.keys[position], position)) is None:
        return None
    return {ours.keys[position]: side.answer.logprobs.chosen[position], theirs.keys[position]: logprob}


def _equal_tokens(request: ColdRequest) -> int:
    """How many tokens the reply has in common with its reference before they part or one ends."""
    ours, theirs = _ranking(request.generation).keys, _ranking(request.reference).keys[request.moved_tokens :]
    return shared_length(ours.tobytes(), theirs.tobytes()) // ours.itemsize


class _Meter:
    """Holds what several distances share: each server's build, and the late positions that had to be read again."""

    def __init__(self, runs: Sequence[Run], requests: list[ColdRequest]) -> None:
        servers = [server for run in runs for server in run.serving]
        builds = {
            server: next(at for at, other in enumerate(servers) if server.same_build(other)) for server in servers
        }
        self._builds = {g: builds[s] for run in runs for s in run.serving for g in run.on_server[s.id]}
        self._late: dict[Generation, dict[int, Window | None]] = {}
        wanted: dict[Generation, set[int]] = {}
        for request in requests:
            for generation, position in self._late_positions(request):
                wanted.setdefault(generation, set()).add(position)

        def windows(generation: Generation, reply: Reply) -> dict[int, Window | None]:
            return {first: read_window(reply, first) for first in wanted[generation]}

        for run in runs:
            self._late |= run.from_replies(wanted, windows)

    @staticmethod
    def _late_positions(request: ColdRequest) -> Iterator[tuple[Generation, int]]:
        if request.moved_tokens > HELD_POSITIONS // 4:
            yield request.reference, request.moved_tokens
        if request.kind is Kind.CANDIDATE:
            parted, sides = _equal_tokens(request), (request.reference, request.generation)
            going_on = [side for side in sides if parted < len(_ranking(side).keys)]
            if len(going_on) == 1:
                yield going_on[0], parted
            elif going_on and parted >= HELD_POSITIONS:
                yield from ((side, parted) for side, other in (sides, sides[::-1]) if not _top_two(side, other, parted))

    def _window_from(self, generation: Generation, position: int) -> Window:
        return self._late.get(generation, {}).get(position) or _ranking(generation).window

    def distance(self, request: ColdRequest, depth: int) -> Distance | None:
        """None if the two replies have no position where both list at least two tokens."""
        kind, generation, reference, moved, replaced_tokens = request
        ours, theirs, equal = _ranking(generation).window, self._window_from(reference, moved), _equal_tokens(request)
        if not (listed := _listed_at(ours, theirs, equal, moved, depth)):
            return None
        moves, rest = [_move(*both) for both in listed.values()], list[float]()
        swing = self._swing(reference, generation, equal) if kind is Kind.CANDIDATE else None
        if kind in (Kind.CANDIDATE, Kind.CANARY):
            # A chosen token moves less than the furthest of ten, so these moves would make a control look too quiet.
            span = slice(max(listed) + 1, equal)
            chosen, of_reference = (side.answer.logprobs.chosen[span] for side in (generation, reference))
            rest = list(map(abs, map(sub, chosen, of_reference)))
        last = [*moves[1:], *rest[-LATE_POSITIONS:]][-LATE_POSITIONS:]
        return Distance(
            *(kind, generation, reference),
            setup=(self._builds.get(generation), depth),
            moves=array("d", moves),
            late=fmean(last) if last else None,
            largest=max([*moves, *rest, swing or 0.0]),
            open_positions=tuple(moved + at for at in listed if max(listed[at][1].values()) < OPEN_LOGPROB),
            equal_tokens=equal,
            logprobs_explain=swing is not None,
            moved_tokens=moved,
            replaced_tokens=replaced_tokens,
        )

    def _swing(self, reference: Generation, candidate: Generation, parted: int) -> float | None:
        """The move where the replies part. None if the logprobs there don't explain why they part."""
        both_tokens = _ranking(reference), _ranking(candidate)
        left = [len(tokens.text) - (tokens.ends[parted - 1] if parted else 0) for tokens in both_tokens]
        if not (candidate.asked.greedy and parts_within(reference, candidate, left)):
            return None
        going_on = [side for side in (reference, candidate) if parted < len(_ranking(side).keys)]
        if len(going_on) == 2:
            rivals: list[tuple[int, ...]] = [(_ranking(side).keys[parted],) for side in (candidate, reference)]
        elif going_on:  # One reply ended here, on an engine that sends no logprobs for the token that ends a reply.
            ended = candidate if going_on == [reference] else reference
            rivals = [self._window_from(going_on[0], parted).end_keys]
            if ended.answer.finish_reason != "stop" or not rivals[0]:
                return None
        else:
            return None
        leads, is_top, both = [], set(), []
        for side, keys in zip(going_on, rivals, strict=True):
            own = side.answer.logprobs.chosen[parted]
            listed = self._listed(side, candidate if side is reference else reference, parted)
            if len(listed) < 2:
                return None
            leads.append(own - max(listed.get(key, min(own, *listed.values())) for key in keys))
            both.append(listed)
            is_top.add(own >= max(listed.values()) - TIE_NATS)
        # A grammar may forbid the likeliest token, but then it does so on both sides.
        greedy = min(leads) >= -TIE_NATS and len(is_top) == 1
        if not greedy:
            return None
        # Two tokens that change places have moved by their leads together, so one of them by at least half of that.
        return max(sum(leads) / 2, _move(*both) if len(both) == 2 else 0.0)

    def _listed(self, side: Generation, other: Generation, parted: int) -> Listed:
        """The likeliest tokens on one side, where it parts from the other."""
        window = self._window_from(side, parted)
        return window.listed(parted, window.depth) if window.holds(parted) else _top_two(side, other, parted) or {}
