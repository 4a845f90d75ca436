"""Decides what each compared reply counts as. This is the only place where a difference can be excused."""

from collections.abc import Iterable
from dataclasses import replace

from receipt.auditors.bundle.policy import Policy
from receipt.auditors.case import Agreement, Case, Grade
from receipt.auditors.checks.baseline_noise import judge_matches
from receipt.auditors.checks.noise import judge
from receipt.auditors.judge.agreement import Comparison, compare_pair
from receipt.auditors.judge.baseline import Match, Matches
from receipt.auditors.judge.distances import measure
from receipt.auditors.judge.divergence import Divergence, Divergences
from receipt.auditors.judge.gaps import Gap, Gaps, Measure
from receipt.auditors.judge.judgement import Judgement
from receipt.auditors.judge.pairing import Pairs, pin_disagreements
from receipt.auditors.run.generation import Generation
from receipt.auditors.run.run import Run

FLOAT_SLACK = 1e-9
# No rounding explains a gap this large between replies whose tokens are equal. Healthy llama.cpp stays under 0.4 nats.
WIDEST_GAPS = {Measure.LOGPROBS: 1.0, Measure.PROMPT_LOGPROBS: 1.0, Measure.SCORES: 0.02}


def judge_pairs(pairs: Pairs, run: Run, outside: Run | None, policy: Policy) -> tuple[Judgement, Judgement]:
    """The noise test of the candidates, and that of the negative controls, which noise must not make look caught."""
    runs = [run, outside] if outside and not pin_disagreements(run, outside) else [run]

    def judged(comparisons: list[Comparison]) -> Judgement:
        return judge(measure((comparison.sides for comparison in comparisons), runs), policy.hit_share)

    return judged(pairs.compared), judged(pairs.negative_controls) if pairs.negative_controls else Judgement()


def grade(
    comparisons: Iterable[Comparison], divergences: Divergences, gaps: Gaps, noise: Judgement, policy: Policy
) -> dict[int, Grade]:
    """The grade of each comparison, by its candidate's id."""
    return {c.candidate.id: _grade(c, divergences, gaps.get(c.candidate.id, []), noise, policy) for c in comparisons}


def _grade(
    comparison: Comparison, divergences: Divergences, gaps: list[Gap], noise: Judgement, policy: Policy
) -> Grade:
    if comparison.candidate in noise.beyond:
        return Grade.DIVERGED
    wide = too_wide(gaps)
    if any(gap.measure is Measure.SCORES or gap.size > (policy.tolerance or 0) + FLOAT_SLACK for gap in wide):
        return Grade.DIVERGED
    if not comparison.differs_in:
        return Grade.WITHIN_TOLERANCE if wide else Grade.EXACT
    if policy.allows_noise and noise.excuses(comparison.candidate):
        return Grade.WITHIN_NOISE
    if policy.tolerance is not None and _is_near_tie(divergences[comparison.sides], policy.tolerance):
        return Grade.WITHIN_TOLERANCE
    return Grade.DIVERGED


def too_wide(gaps: list[Gap]) -> list[Gap]:
    """The gaps that no rounding explains."""
    return [gap for gap in gaps if gap.size >= WIDEST_GAPS[gap.measure] - FLOAT_SLACK]


def _is_near_tie(divergence: Divergence, tolerance: float) -> bool:
    """Whether one token explains the difference, and each side nearly chose the other's token there."""
    margins = divergence.margins
    return divergence.explained and all(
        m and m.against_other and abs(m.nats) <= tolerance + FLOAT_SLACK for m in margins
    )


def grade_matches(
    case: Case, baseline: Case, matches: Matches, divergences: Divergences
) -> tuple[dict[Generation, Agreement], Judgement]:
    """What each reply counts as beside the baseline's, and the noise test that this rests on."""
    changed = (match for match in matches.compared if not matches.identical(match))
    agreements = {m.comparison.candidate: fix for m in changed if (fix := _as_a_fix(case, baseline, m))}
    rest = [match for match in matches.compared if match.comparison.candidate not in agreements]
    noise = judge_matches(rest, case.run, baseline.run)
    for match in rest:
        reply = match.comparison.candidate
        gaps = matches.gaps.get(reply.id, [])
        graded = _grade(match.comparison, divergences, gaps, noise, case.policy)
        might_be_noise = case.policy.allows_noise and noise.could_excuse(reply)
        if graded is not Grade.DIVERGED:
            agreements[reply] = Agreement(graded.value)
        elif (match.rival or might_be_noise) and reply not in noise.beyond and not too_wide(gaps):
            agreements[reply] = Agreement.UNSETTLED
        else:
            agreements[reply] = Agreement.DIFFERENT
    return agreements, noise


def _as_a_fix(case: Case, baseline: Case, match: Match) -> Agreement | None:
    """The grade of a reply that differs from the baseline's because only the baseline diverges from the reference."""
    twin, reply = match.comparison.sides
    if case.grades.get(reply.id, Grade.DIVERGED) is Grade.DIVERGED:
        return None
    if baseline.grades.get(twin.id) not in (Grade.DIVERGED, Grade.INHERITED):
        return None
    ours, theirs = case.pairs.comparisons[reply.id].reference, baseline.pairs.comparisons[twin.id].reference
    if compare_pair(ours, theirs).differs_in:
        return None
    if twin.cached.tokens != 0:
        return Agreement.FIXED
    # No cache was involved, and a reference from the candidate's own build can't say which build is right.
    return None if _ran_only_the_candidates_build(case, baseline, match, ours) else Agreement.UNSETTLED


def _ran_only_the_candidates_build(case: Case, baseline: Case, match: Match, reference: Generation) -> bool:
    twin, reply = match.comparison.sides
    ran = (case.outside if reference.foreign and case.outside else case.run).servers.get(reference.server or 0)
    ours, theirs = case.run.servers.get(reply.server or 0), baseline.run.servers.get(twin.server or 0)
    return bool(ran and ours and theirs and ran.code_differences(theirs) and not ran.code_differences(ours))


def inherit(
    case: Case, baseline: Case, matches: Matches, agreements: dict[Generation, Agreement]
) -> tuple[dict[int, Grade], Judgement]:
    """The case's grades and noise test, once the divergences that the baseline has too are set aside as inherited."""
    exact = (match for match in matches.compared if agreements[match.comparison.candidate] is Agreement.EXACT)
    shared = {match.comparison.candidate for match in exact if _stands_as_in_baseline(case, baseline, matches, match)}
    noise, grades = case.noise, dict(case.grades)
    if not shared.isdisjoint(noise.beyond | noise.undecided):
        new = [pair for pair in noise.distances.pairs if pair.generation not in shared]
        noise = replace(judge(noise.distances._replace(pairs=new), case.policy.hit_share), distances=noise.distances)
        others = (comparison for comparison in case.pairs.compared if comparison.candidate not in shared)
        grades |= grade(others, case.divergences, case.gaps, noise, case.policy)
    grades |= {reply.id: Grade.INHERITED for reply in shared if grades[reply.id] is Grade.DIVERGED}
    return grades, noise


def _stands_as_in_baseline(case: Case, baseline: Case, matches: Matches, match: Match) -> bool:
    """Whether the baseline gave this reply as often, beside the same reference."""
    twin, reply = match.comparison.sides
    if reply.id not in case.grades or match.surplus:
        return False
    comparison = case.pairs.comparisons[reply.id]
    # Where the logprobs are what counts against a reply, the baseline's must be the same too.
    by_numbers = reply in case.noise.distance_of or not comparison.differs_in or too_wide(case.gaps.get(reply.id, []))
    if by_numbers and not matches.identical(match):
        return False
    theirs = (reference for reference in baseline.pairs.group_of[twin.id].good_references if reference is not twin)
    return not any(compare_pair(comparison.reference, reference).differs_in for reference in theirs)
