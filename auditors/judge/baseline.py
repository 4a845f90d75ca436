"""Sets each reply beside the baseline's reply to the same request: warm beside warm, and cold beside cold."""

from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, replace
from enum import Enum
from functools import cached_property
from typing import NamedTuple

from receipt.auditors.bundle.policy import Policy
from receipt.auditors.judge.agreement import differ
from receipt.auditors.judge.comparison import Comparison, Comparisons, compare
from receipt.auditors.judge.pairing import Pairs
from receipt.auditors.judge.question import Question
from receipt.auditors.run.generation import Generation, Role
from receipt.auditors.run.run import Run, grouped
from receipt.auditors.run.servers import same_known_weights


class Warmth(Enum):
    """How a reply was served. Only replies that were served alike are compared."""

    WARM = "warm"
    COLD = "cold"
    UNKNOWN_FIRST = "not reported, on a new prompt"
    UNKNOWN_AGAIN = "not reported, on a prompt that had been sent before"


class Place(NamedTuple):
    """The part of a suite that a request belongs to."""

    role: Role
    mode: str | None

    def counterparts(self, options: list[Generation]) -> list[Generation]:
        """Those of the `options` that have this role and mode. Failing that, this role, and then all."""
        same_role = [option for option in options if option.labels.role == self.role]
        return [option for option in same_role if option.labels.mode == self.mode] or same_role or options


@dataclass(frozen=True, eq=False)
class Side:
    """The candidate or the baseline. `shared` holds the ids of the references that serve both."""

    run: Run
    pairs: Pairs
    compared: Comparisons  # with its own references
    shared: frozenset[int]

    @cached_property
    def generations(self) -> list[Generation]:
        """What this side was sent. Warm-ups are left out, unless they are references for other requests."""
        wanted = {g.asked.key for g in self.run.judged if not g.labels.is_warm_up}
        own = (g for g in self.run.judged if g.id not in self.shared and g.asked.key in wanted)
        return [g for g in own if g.labels.role == "reference" or g in self.pairs.references or not g.labels.is_warm_up]

    @cached_property
    def checked(self) -> list[Generation]:
        """Those, and the warm-ups that met a reference. A warm-up proves nothing, but it can inherit a divergence."""
        warm_ups = [found.candidate for found in self.compared if found.candidate.labels.is_warm_up]
        return sorted([*self.generations, *warm_ups], key=lambda generation: generation.id)

    def comparable(self, generations: list[Generation]) -> list[Generation]:
        """Those that are complete, and whose request is greedy or seeded, so that its replies should be equal."""
        return [g for g in generations if g.complete and self.pairs.group_of[g.id].comparable]


class Repeats(NamedTuple):
    """All that one mode was sent of one request, and the same for the baseline on the same weights."""

    place: Place
    ours: list[Generation]
    theirs: list[Generation]


class Matches(NamedTuple):
    """What the candidate has in common with its baseline."""

    ours: Side
    theirs: Side
    repeats: list[Repeats]  # of the requests that both were sent
    other_weights: list[Generation]  # the baseline ran these requests on other weights, or only one side's are known

    def due(self, side: Side) -> list[Generation]:
        """The requests of one side that the other is expected to have been sent too.

        A faster box gets through more of `receipt qualify`, so two such runs have only their yardstick in common.
        """
        by_yardstick = all(any(g.labels.is_yardstick for g in each.generations) for each in (self.ours, self.theirs))
        due = [generation for generation in side.generations if generation not in side.pairs.only_timed]
        return [generation for generation in due if generation.labels.is_yardstick] if by_yardstick else due

    def share_a_server(self) -> bool:
        """Whether one process served both sides. Then it is held against itself, which excuses and proves nothing."""
        if self.ours.run.bundle is not self.theirs.run.bundle:
            return False
        by_role = grouped(self.ours.run.generations, lambda generation: generation.labels.role)
        return bool({g.server for g in by_role["baseline"]} & {g.server for g in by_role["candidate"]} - {None})


def match(ours: Side, theirs: Side) -> Matches:
    """Find the requests that both sides were sent, on the same weights."""
    by_request = grouped(theirs.checked, lambda generation: generation.asked.key)
    requests = grouped(
        ours.checked, lambda g: (g.asked.key, Place(g.labels.role, g.labels.mode), ours.run.weights_of(g))
    )
    repeats, other_weights = [], []
    for (key, place, weights), members in requests.items():
        if alike := [g for g in by_request[key] if same_known_weights(weights, theirs.run.weights_of(g))]:
            repeats.append(Repeats(place, members, alike))
        elif by_request[key]:
            other_weights += members
    return Matches(ours, theirs, repeats, other_weights)


def warmth(generation: Generation, policy: Policy) -> Warmth:
    """Whether the reply was a cache hit. An unknown count is never taken for a miss."""
    if generation.cached.tokens == 0:
        return Warmth.COLD
    if generation.cached.share is None:
        is_repeat = generation.history.shared_share >= policy.hit_share and not generation.history.after_flush
        return Warmth.UNKNOWN_AGAIN if is_repeat else Warmth.UNKNOWN_FIRST
    return Warmth.WARM if generation.cached.share >= policy.hit_share else Warmth.COLD


def lost_hits(repeats: Repeats, policy: Policy) -> tuple[int, int]:
    """How many hits the baseline's rate would give these requests, and how many of those the candidate lacks."""
    ours, theirs = (
        [g for g in side if g.complete and not g.labels.is_warm_up] for side in (repeats.ours, repeats.theirs)
    )
    theirs = repeats.place.counterparts([g for g in theirs if g.labels.role == "candidate"])
    our_hits, their_hits = (sum(warmth(g, policy) is Warmth.WARM for g in side) for side in (ours, theirs))
    expected = max(1, their_hits * len(ours) // len(theirs)) if their_hits else 0
    return expected, max(0, expected - our_hits)


def _output(generation: Generation) -> Hashable:
    return generation.answer.fingerprint, generation.answer.seen_ids_sha256


# The ways in which a reply of the baseline's can be like the candidate's, from the closest.
LIKENESS: tuple[Callable[[Generation], Hashable], ...] = (
    lambda g: (_output(g), g.answer.logprobs_sha256),
    lambda g: (_output(g), g.cached.tokens),
    _output,
    lambda g: g.answer.fingerprint,
    lambda g: g.cached.tokens,
    lambda g: None,
)


def compare_with_baseline(matches: Matches, policy: Policy) -> Iterator[Comparison]:
    """Compare each reply with the closest of those that the baseline served in the same way."""
    for place, our_replies, their_replies in matches.repeats:
        their_complete = [g for g in their_replies if g.complete and g not in matches.theirs.pairs.only_timed]
        ours = grouped(matches.ours.comparable(our_replies), lambda reply: warmth(reply, policy))
        theirs = grouped(their_complete, lambda reply: warmth(reply, policy))
        for served, replies in ours.items():
            if options := place.counterparts(theirs[served]):
                yield from _closest(replies, options, policy)


def _closest(replies: list[Generation], options: list[Generation], policy: Policy) -> Iterator[Comparison]:
    indexes = [grouped(options, likeness) for likeness in LIKENESS]
    their_texts = grouped(options, lambda option: option.answer.fingerprint)
    # The cached count changes an engine's arithmetic, so only replies with one count are expected to agree.
    variants = {
        count: list({_output(g): g for g in alike}.values())[:2]
        for count, alike in grouped(options, lambda option: option.cached.tokens).items()
    }
    for text, same_text in grouped(replies, lambda reply: reply.answer.fingerprint).items():
        for seen, reply in enumerate(same_text):
            found = (index.get(likeness(reply)) for likeness, index in zip(LIKENESS, indexes, strict=True))
            closest = next(filter(None, found))[0]
            rival = next((g for g in variants[closest.cached.tokens] if differ(closest, g)), None)
            surplus = seen * len(options) >= len(their_texts[text]) * len(replies)
            yield replace(compare(closest, reply, Question.BASELINE, policy.bit_exact), rival=rival, surplus=surplus)
