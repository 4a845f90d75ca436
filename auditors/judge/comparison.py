"""One reply beside the reply that it is held against, and all such comparisons for one question."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from receipt.auditors.bundle.policy import Policy
from receipt.auditors.judge.agreement import Aspect, Strength, difference
from receipt.auditors.judge.distances import Distance
from receipt.auditors.judge.divergence import Divergence, locate
from receipt.auditors.judge.gaps import Gap, Measure, gaps_between, prompt_gaps
from receipt.auditors.judge.judgement import Judgement
from receipt.auditors.judge.question import Grade, Question
from receipt.auditors.run.generation import Generation
from receipt.auditors.run.run import Run


@dataclass(frozen=True, slots=True, eq=False)
class Comparison:
    """A `candidate` beside its `reference`, which is a cold reply, a baseline's or an earlier one."""

    question: Question
    reference: Generation
    candidate: Generation
    differs_in: Aspect | None  # the first aspect of the output that both have and that differs
    strength: Strength
    gaps: tuple[Gap, ...]  # between their numbers: the largest of each kind
    grade: Grade = Grade.DIVERGED
    distance: Distance | None = None  # None unless the noise test measured it
    # Only a baseline may have given several replies that are as like the candidate's as `reference` is.
    rival: Generation | None = None  # one of them that differs from `reference`
    surplus: bool = False  # the baseline gave this very reply, but not as often

    @property
    def sides(self) -> tuple[Generation, Generation]:
        """The reference and the candidate."""
        return self.reference, self.candidate

    @property
    def wide_gaps(self) -> list[Gap]:
        """The gaps that no rounding explains. Where there are controls, the noise test judges a reply's logprobs."""
        return [gap for gap in self.gaps if gap.is_wide and not (self.distance and gap.measure is Measure.LOGPROBS)]


def compare(
    reference: Generation, candidate: Generation, question: Question = Question.BASELINE, bit_exact: bool = False
) -> Comparison:
    """Compare two replies, and excuse nothing. With `bit_exact`, any difference in a logprob or a score counts."""
    differs_in, strength = difference(reference, candidate, bit_exact)
    # Where the outputs differ, only the prompts' logprobs can be set side by side.
    gaps = tuple(prompt_gaps(reference, candidate) if differs_in else gaps_between(reference, candidate))
    diverged = differs_in or any(gap.is_wide for gap in gaps)
    grade = Grade.DIVERGED if diverged else Grade.EXACT
    return Comparison(question, reference, candidate, differs_in, strength, gaps, grade)


def is_hit(generation: Generation, policy: Policy) -> bool:
    """Whether enough of its prompt was cached for the cache to have been put to the test."""
    return (generation.cached.share or 0) >= policy.hit_share


class Counts(NamedTuple):
    """How one question was answered: the number of replies with each grade, and of those that were left out."""

    compared: int = 0
    exact: int = 0
    within_noise: int = 0
    within_tolerance: int = 0
    inherited: int = 0
    fixed: int = 0
    unsettled: int = 0
    diverged: int = 0
    cache_hits: int = 0  # among the compared replies
    uncompared_hits: int = 0
    not_compared: int = 0


@dataclass(frozen=True, eq=False)
class Comparisons:
    """The graded comparisons for one question, in the order in which their candidates were sent."""

    question: Question
    by_candidate: dict[Generation, Comparison] = field(default_factory=dict)
    noise: Judgement = field(default_factory=Judgement)  # empty for a run with no controls
    runs: Sequence[Run] = ()  # those that hold the replies, the candidates' first

    def __iter__(self) -> Iterator[Comparison]:
        return iter(self.by_candidate.values())

    def __len__(self) -> int:
        return len(self.by_candidate)

    def __contains__(self, candidate: Generation) -> bool:
        return candidate in self.by_candidate

    def get(self, candidate: Generation) -> Comparison | None:
        """The comparison of this reply, if it has one."""
        return self.by_candidate.get(candidate)

    def grade_of(self, candidate: Generation) -> Grade | None:
        """The grade of this reply, if it was compared."""
        comparison = self.get(candidate)
        return comparison.grade if comparison else None

    def graded(self, *grades: Grade) -> list[Comparison]:
        """The comparisons that have one of these grades."""
        return [comparison for comparison in self if comparison.grade in grades]

    def located(self, comparisons: Sequence[Comparison]) -> list[Divergence]:
        """Where the replies of each comparison part. This reads them again, so ask only for those that are shown."""
        return locate([comparison.sides for comparison in comparisons], self.runs)

    def count(self, left_out: Collection[Generation], policy: Policy) -> Counts:
        """The figures, given the complete replies that could have been compared and weren't."""
        return Counts(
            compared=len(self),
            **Counter(comparison.grade.value for comparison in self),
            cache_hits=sum(is_hit(candidate, policy) for candidate in self.by_candidate),
            uncompared_hits=sum(is_hit(reply, policy) for reply in left_out),
            not_compared=len(left_out),
        )

    @cached_property
    def largest_gaps(self) -> dict[Measure, tuple[Gap, list[Comparison]]]:
        """For each kind of number: the largest gap in any exact reply, and the exact replies that have a gap."""
        found: dict[Measure, tuple[Gap, list[Comparison]]] = {}
        for comparison in self.graded(Grade.EXACT):
            for gap in comparison.gaps:
                largest, comparisons = found.get(gap.measure, (gap, []))
                comparisons.append(comparison)
                found[gap.measure] = gap if gap.size > largest.size else largest, comparisons
        return found
