"""What a baseline's own faults change: a fault that it shares is inherited, and one that only it has is fixed."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from itertools import islice

from receipt.auditors.bundle.policy import Policy
from receipt.auditors.judge.agreement import differ
from receipt.auditors.judge.baseline import Matches, Side
from receipt.auditors.judge.comparison import Comparison, Comparisons
from receipt.auditors.judge.grading import grade
from receipt.auditors.judge.noise_limits import ROUNDING_NATS
from receipt.auditors.judge.pairing import Group
from receipt.auditors.judge.question import UNEXCUSED, Grade, Question
from receipt.auditors.run.generation import Generation
from receipt.auditors.run.servers import Server


def grade_beside_baseline(matches: Matches, comparisons: Sequence[Comparison], policy: Policy) -> Comparisons:
    """Grade the replies beside the baseline's. Those that mend a fault of its own are kept out of the noise test."""
    mended = {}
    for comparison in comparisons:
        if not _is_identical(comparison) and (as_a_fix := _grade_as_a_fix(comparison, matches.ours, matches.theirs)):
            mended[comparison.candidate] = replace(comparison, grade=as_a_fix)
    rest = [comparison for comparison in comparisons if comparison.candidate not in mended]
    graded = grade(Question.BASELINE, rest, [matches.ours.run, matches.theirs.run], policy)
    both = graded.by_candidate | mended
    return replace(graded, by_candidate={c.candidate: both[c.candidate] for c in comparisons})


def _is_identical(comparison: Comparison) -> bool:
    """Whether the two replies are equal, down to their logprobs, but for the rounding of floats."""
    return not comparison.differs_in and all(gap.size <= ROUNDING_NATS for gap in comparison.gaps)


def _grade_as_a_fix(comparison: Comparison, ours: Side, theirs: Side) -> Grade | None:
    """The grade of a reply that differs from the baseline's because only the baseline diverges from the reference."""
    twin, reply = comparison.sides
    our_own, their_own = ours.compared.get(reply), theirs.compared.get(twin)
    if not our_own or our_own.grade in UNEXCUSED:
        return None
    if not their_own or their_own.grade not in (*UNEXCUSED, Grade.INHERITED):
        return None
    if differ(our_own.reference, their_own.reference):
        return None
    if twin.cached.tokens != 0:
        return Grade.FIXED
    # No cache was involved, and a reference from the candidate's own build can't say which build is right.
    judge, new, old = _server(ours, our_own.reference), _server(ours, reply), _server(theirs, twin)
    if judge and new and old and judge.code_differences(old) and not judge.code_differences(new):
        return None
    return Grade.UNSETTLED


def _server(side: Side, generation: Generation) -> Server | None:
    run = side.compared.runs[-1 if generation.foreign else 0]
    return run.servers.get(generation.server or 0)


def shared_with_baseline(matches: Matches, beside: Comparisons, policy: Policy) -> list[Comparison]:
    """The replies that another server gave too, and as often. A flaw in one of them is nothing new.

    A policy that demands exactness lets nothing be inherited.
    """
    if not policy.noise or matches.share_a_server():
        return []
    return [comparison for comparison in beside.graded(Grade.EXACT) if not comparison.surplus]


def inherit(matches: Matches, shared: Sequence[Comparison], policy: Policy) -> Comparisons:
    """The candidate's comparisons with its references, once the divergences that are `shared` are set aside."""
    own, inheriting = matches.ours.compared, _inheriting(matches, shared)
    graded = dict(own.by_candidate)
    # A group of replies may have failed the noise test only because of those, so the others are tested without them.
    # A failure is also tested again beside the baseline's noise.
    if own.noise.beyond or not inheriting.isdisjoint(own.noise.undecided):
        own = grade(own.question, list(own), own.runs, policy, inheriting, matches.theirs.compared.noise.noise)
        graded |= {comparison.candidate: comparison for comparison in own if comparison.candidate not in inheriting}
    for reply in inheriting:
        if graded[reply].grade in UNEXCUSED:
            graded[reply] = replace(graded[reply], grade=Grade.INHERITED)
    return replace(own, by_candidate=graded)


def _inheriting(matches: Matches, shared: Sequence[Comparison]) -> set[Generation]:
    """The replies that stand to their references just as the baseline's stand to its own."""

    @cache
    def unlike(reference: Generation, group: Group) -> set[Generation]:
        return set(islice((other for other in group.good_references if differ(reference, other)), 2))

    found = set()
    for beside in shared:
        twin, reply = beside.sides
        if not (own := matches.ours.compared.get(reply)):
            continue
        # Where the logprobs are what counts against a reply, the baseline's must be the same too.
        by_numbers = own.distance or not own.differs_in or own.wide_gaps
        if by_numbers and not _is_identical(beside):
            continue
        if unlike(own.reference, matches.theirs.pairs.group_of[twin.id]) <= {twin}:
            found.add(reply)
    return found
