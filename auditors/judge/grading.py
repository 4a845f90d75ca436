"""Decides what each compared reply counts as. One rule serves every question."""

from collections.abc import Container, Sequence
from dataclasses import replace

from receipt.auditors.bundle.policy import Policy
from receipt.auditors.judge.comparison import Comparison, Comparisons
from receipt.auditors.judge.divergence import Divergence, locate
from receipt.auditors.judge.gaps import FLOAT_SLACK, Measure, alternatives_gaps, may_hide_a_gap
from receipt.auditors.judge.judgement import Judgement
from receipt.auditors.judge.noise import Noise
from receipt.auditors.judge.noise_test import judge_noise
from receipt.auditors.judge.question import Grade, Question
from receipt.auditors.run.generation import Generation
from receipt.auditors.run.run import Run


def grade(
    question: Question,
    comparisons: Sequence[Comparison],
    runs: Sequence[Run],
    policy: Policy,
    set_aside: Container[Generation] = (),
    baseline: Noise | None = None,
) -> Comparisons:
    """Grade the comparisons for one question. Candidates that are `set_aside` don't weigh in the noise test."""
    if not comparisons and question is not Question.REFERENCE:
        return Comparisons(question, runs=runs)
    # 1. Test whether the replies moved further than the engine's own arithmetic moves them.
    sides = [comparison.sides for comparison in comparisons]
    noise = judge_noise(question, sides, runs, policy.hit_share, set_aside, baseline)
    # 2. If the policy has a tolerance, find the replies that parted at a tie within it.
    near_ties = _near_ties(comparisons, runs, policy)
    # 3. Grade each reply.
    graded = {}
    for comparison in comparisons:
        reply = comparison.candidate
        measured = replace(comparison, distance=noise.distance_of.get(reply))
        graded[reply] = replace(measured, grade=_grade(measured, noise, reply in near_ties, policy))
    return Comparisons(question, graded, noise, runs)


def _grade(comparison: Comparison, noise: Judgement, is_near_tie: bool, policy: Policy) -> Grade:
    reply, wide_gaps = comparison.candidate, comparison.wide_gaps
    if reply in noise.beyond:
        return Grade.DIVERGED
    for gap in wide_gaps:
        if gap.measure is Measure.SCORES or gap.size > (policy.tolerance or 0) + FLOAT_SLACK:
            return Grade.DIVERGED
    if not comparison.differs_in:
        return Grade.WITHIN_TOLERANCE if wide_gaps else Grade.EXACT
    if policy.allows_noise and noise.excuses(reply):
        return Grade.WITHIN_NOISE
    if is_near_tie:
        return Grade.WITHIN_TOLERANCE
    might_be_noise = policy.allows_noise and noise.could_excuse(reply)
    if (might_be_noise or comparison.rival) and not wide_gaps:
        return Grade.UNSETTLED
    return Grade.DIVERGED


def _near_ties(comparisons: Sequence[Comparison], runs: Sequence[Run], policy: Policy) -> set[Generation]:
    if policy.tolerance is None:
        return set()
    differing = [comparison.sides for comparison in comparisons if comparison.differs_in]
    located = zip(differing, locate(differing, runs), strict=True)
    return {reply for (_, reply), divergence in located if _is_near_tie(divergence, policy.tolerance)}


def _is_near_tie(divergence: Divergence, tolerance: float) -> bool:
    """Whether one token explains the difference, and each side nearly chose the other's token there."""
    for margin in divergence.margins:
        if not margin or not margin.against_other or abs(margin.nats) > tolerance + FLOAT_SLACK:
            return False
    return divergence.explained


def with_alternatives(comparisons: Sequence[Comparison], runs: Sequence[Run]) -> list[Comparison]:
    """The comparisons in order of their candidates, with the gaps that only their tokens' alternatives show."""
    unsure = [c for c in comparisons if not c.differs_in and may_hide_a_gap(c.reference, c.candidate, c.gaps)]
    hidden = dict(zip(unsure, alternatives_gaps([comparison.sides for comparison in unsure], runs), strict=True))
    found = []
    for comparison in sorted(comparisons, key=lambda comparison: comparison.candidate.id):
        if gap := hidden.get(comparison):
            largest = max([*comparison.gaps, gap], key=lambda gap: gap.size)
            comparison = replace(comparison, gaps=(largest,))
        found.append(comparison)
    return found
