"""Applies the rule of `coverage.py` to a baseline. This is part of the check `baseline`."""

from collections.abc import Iterator

from receipt.auditors.case import BaselineComparison, Case
from receipt.auditors.checks.coverage import (
    TOO_LITTLE_COMPARED,
    can_prove,
    candidate_modes,
    is_enough,
    too_little_compared,
    too_little_in_common,
)
from receipt.auditors.findings import Reason, Rule
from receipt.auditors.judge.baseline import lost_hits
from receipt.auditors.judge.question import Question
from receipt.auditors.run.generation import Generation, named
from receipt.auditors.run.run import grouped
from receipt.schemas.wording import counted, listed

OTHER_WEIGHTS = Rule("baseline-other-weights", "inconclusive", "Nothing shows that both sides ran the same weights.")
LOST_HITS = Rule("hits-lost", "warning", "The candidate missed the cache where the baseline hit it.")


def coverage(case: Case, against: BaselineComparison) -> Iterator[Reason]:
    """Only the first shortfall is reported, because the later ones usually follow from it."""
    if shortfall := next(filter(None, _shortfalls(case, against)), None):
        yield shortfall
    else:
        yield from _lost_hits(case, against)


def _shortfalls(case: Case, against: BaselineComparison) -> Iterator[Reason | None]:
    matches = against.matches
    if matches.other_weights:
        yield _other_weights(against, matches.other_weights)
    ours, theirs = matches.due(matches.ours), [g for g in matches.due(matches.theirs) if g.complete]
    yield too_little_in_common(case, "the candidate", ours, {g.asked.key for g in theirs})
    yield too_little_in_common(case, against.baseline.name, theirs, {g.asked.key for g in ours})
    for mode, sent in grouped(ours, lambda generation: generation.labels.mode).items():
        yield _few_replies(case, against, mode, [generation for generation in sent if not generation.dropped])
    sent_modes = {generation.labels.mode for generation in matches.ours.generations}
    for mode in candidate_modes(case):
        if mode not in sent_modes:
            cause = f"The mode {mode} was sent nothing but warm-ups, if anything."
            yield TOO_LITTLE_COMPARED.found(cause, "Send it the suite too.")


def _few_replies(case: Case, against: BaselineComparison, mode: str | None, due: list[Generation]) -> Reason | None:
    compared = [reply for reply in due if reply in against.compared and can_prove(reply)]
    if not compared and due and due[0].labels.role == "reference" and case.candidates:
        return None  # The baseline needs no cache-off mode of its own.
    # Without a cached count, nothing shows that warm met warm.
    met = {reply for reply in compared if reply.cached.tokens is not None or reply.labels.role == "reference"}
    if met:  # A hit that the baseline lacks is still put to the test if it met a reference.
        met.update(reply for reply in due if case.is_hit(reply) and reply in case.compared)
    if is_enough(len(met), len(due), case.policy):
        return None
    return too_little_compared(case, Question.BASELINE, mode, due, met)


def _other_weights(against: BaselineComparison, replies: list[Generation]) -> Reason:
    ours, theirs = against.matches.ours, against.matches.theirs
    twin = next(g for g in theirs.checked if g.asked.key == replies[0].asked.key)
    our_hashes, their_hashes = ours.run.weights_of(replies[0]), theirs.run.weights_of(twin)
    if not our_hashes or not their_hashes:
        pinned = "candidate" if our_hashes else "baseline"
        cause = f"Only the {pinned}'s weights are pinned, so nothing shows that both sides ran one model."
        return OTHER_WEIGHTS.found(cause, "Record the other side again, and name its model file with --pin.", replies)
    cause = (
        f"The candidate and {against.baseline.name} ran different weights, so their replies can't be compared. The"
        f" candidate's have the hash {_short(our_hashes - their_hashes)}, and the baseline's"
        f" {_short(their_hashes - our_hashes)}."
    )
    return OTHER_WEIGHTS.found(cause, "Use one model file on both sides.", replies)


def _short(hashes: frozenset[str]) -> str:
    return listed(sorted(sha256[:12] for sha256 in hashes))


def _lost_hits(case: Case, against: BaselineComparison) -> Iterator[Reason]:
    due = {generation.asked.key for generation in against.matches.due(against.matches.ours)}
    repeats = [both for both in against.matches.repeats if both.ours[0].asked.key in due]
    with_cache_on = [both for both in repeats if both.place.role == "candidate"]
    for mode, of_mode in grouped(with_cache_on or repeats, lambda both: both.place.mode).items():
        expected, lost, missed = 0, 0, []
        for both in of_mode:
            hits, lacking = lost_hits(both, case.policy)
            expected, lost = expected + hits, lost + lacking
            missed += both.ours[-lacking:] if lacking else []
        if not lost:
            continue
        subject = f"The mode {mode}" if mode else "The candidate"
        cause = (
            f"{subject} missed the cache for {lost:,} of the baseline's {counted(expected, 'hit')}: {named(missed)}."
        )
        if is_enough(expected - lost, expected, case.policy):
            yield LOST_HITS.found(cause, "To have that fail when it costs time, set [baseline] max_slowdown.", missed)
        else:
            advice = "So too few warm replies were compared. Check that its cache is on, and is sent the same requests."
            yield TOO_LITTLE_COMPARED.found(cause, advice, missed)
