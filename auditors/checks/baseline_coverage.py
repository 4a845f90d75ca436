"""The part of the check `baseline` that asks whether enough was compared for agreement to mean something."""

from collections.abc import Iterator

from receipt.auditors.case import Against, Case
from receipt.auditors.checks.reasons import Reason, inconclusive, warning
from receipt.auditors.judge.baseline import Repeats, lost_hits
from receipt.auditors.run.generation import Generation, named
from receipt.auditors.run.run import grouped
from receipt.auditors.wording import counted, listed


def coverage(case: Case, against: Against) -> Iterator[Reason]:
    """Only the first gap is reported, because the later ones usually follow from it."""
    if gap := next(_gaps(case, against), None):
        yield gap
    else:
        yield from _lost_hits(case, against)


def _gaps(case: Case, against: Against) -> Iterator[Reason]:
    """The reasons why too little was compared."""
    matches, share = against.matches, case.policy.compared_share
    if other := matches.other_weights:
        yield inconclusive(_about_weights(against, other[0]), other)
    answered = {g.asked.key for g in matches.theirs.generations if g.complete}
    asked = {g.asked.key for g in matches.ours.generations}
    common = len(answered & asked)
    if not common or common < share * max(len(answered), len(asked)):
        yield inconclusive(
            f"The candidate has {'too little' if common else 'nothing'} in common with {against.baseline.name}. They"
            f" share {counted(common, 'request')}, of the candidate's {len(asked):,} and the {len(answered):,} that the"
            f" baseline answered, and a pass needs {share:.0%} of each. Run one suite on both, with one seed and one"
            " model name."
        )
    for mode, sent in grouped(matches.ours.generations, case.run.mode_of).items():
        if reason := _uncompared(case, against, mode, [g for g in sent if not g.dropped]):
            yield inconclusive(reason)
    controls = (request.generation for request in case.run.cold_requests)
    sent_modes = {generation.labels.mode for generation in (*matches.ours.generations, *controls)}
    for mode in case.run.modes.declared:
        if case.run.modes.role(mode) == "candidate" and mode not in sent_modes:
            yield inconclusive(f"The mode {mode} was sent nothing but warm-ups, if anything. Send it the suite too.")


def _about_weights(against: Against, generation: Generation) -> str:
    ours, theirs = against.matches.ours, against.matches.theirs
    twin = next(g for g in theirs.checked if g.asked.key == generation.asked.key)
    our_hashes, their_hashes = ours.weights_of(generation), theirs.weights_of(twin)
    if not our_hashes or not their_hashes:
        return (
            f"Only the {'candidate' if our_hashes else 'baseline'}'s weights are pinned, so nothing shows that both"
            " sides ran one model. Record the other side again, and name its model file with --pin."
        )
    hashes = [
        listed(sorted(sha256[:12] for sha256 in a - b))
        for a, b in ((our_hashes, their_hashes), (their_hashes, our_hashes))
    ]
    return (
        f"The candidate and {against.baseline.name} ran different weights, so their replies can't be compared. The"
        f" candidate's have the hash {hashes[0]}, and the baseline's {hashes[1]}. Use one model file on both sides."
    )


def _uncompared(case: Case, against: Against, mode: str | None, sent: list[Generation]) -> str | None:
    """Why too few of one mode's replies were compared, if they were."""
    subject = f"the mode {mode}" if mode else "the candidate"
    compared = [g for g in sent if g in against.agreements and not _is_blank(g)]
    # A hit that the baseline lacks is still put to the test if it met a reference.
    covered = len({*compared, *(g for g in sent if case.is_hit(g) and g.id in case.grades)})
    if sent and case.run.role_of(sent[0]) == "reference" and not compared and case.candidates:
        return None  # The baseline needs no cache-off mode of its own.
    if not compared or covered < case.policy.compared_share * len(sent):
        few = f"Only {len(compared):,} of the {len(sent):,} replies" if compared else "No reply"
        return f"{few} of {subject} could be compared with the baseline. {_why_uncompared(against, sent)}"
    unknown = [g for g in compared if g.cached.tokens is None and g.labels.role == "candidate"]
    if unknown and len(compared) - len(unknown) < max(1, case.policy.compared_share * len(compared)):
        advice = case.run.engine_of(unknown[0]).report_advice
        return f"Nothing shows whether {subject} used its cache, so warm can't be told from cold. {advice}"
    return None


def _is_blank(generation: Generation) -> bool:
    return not (generation.answer.has_other_output or any(map(str.strip, generation.answer.texts)))


def _why_uncompared(against: Against, sent: list[Generation]) -> str:
    complete = [g for g in sent if g.complete and not _is_blank(g)]
    if 2 * len(complete) <= len(sent):
        return "Too few of them were complete and had text."
    left = [generation for generation in complete if generation not in against.agreements]
    if not any(map(against.matches.ours.is_comparable, left)):
        return "The requests are sampled. Send temperature 0 or a seed, or set [exactness] deterministic = true."
    return (
        "A cache hit is compared only with a hit, and a cold reply only with a cold one. Send both sides the same"
        " requests in the same order, from an empty cache, and have both report their cached tokens."
    )


def _lost_hits(case: Case, against: Against) -> Iterator[Reason]:
    repeats = [both for both in against.matches.repeats if both.place.role == "candidate"]
    by_mode = grouped(repeats or against.matches.repeats, lambda both: both.place.mode)
    for mode, of_mode in by_mode.items():
        tallies: list[tuple[Repeats, int, int]] = [
            (both, *lost_hits(both, against.matches.theirs, case.policy)) for both in of_mode
        ]
        expected, lost = sum(tally[1] for tally in tallies), sum(tally[2] for tally in tallies)
        if not lost:
            continue
        missed = [g for both, _, lacking in tallies if lacking for g in both.ours[-lacking:]]
        subject = f"The mode {mode}" if mode else "The candidate"
        cause = (
            f"{subject} missed the cache for {lost:,} of the baseline's {counted(expected, 'hit')}: {named(missed)}."
        )
        if lost == expected or expected - lost < case.policy.compared_share * expected:
            advice = "So too few warm replies were compared. Check that its cache is on, and is sent the same requests."
            yield inconclusive(f"{cause} {advice}", missed)
        else:
            yield warning(f"{cause} To have that fail when it costs time, set [baseline] max_slowdown.", missed)
