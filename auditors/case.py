"""A run under a policy, with its replies paired and graded. Checks, tables and reports all read this one value."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from enum import StrEnum
from functools import cached_property, wraps
from typing import Any, NamedTuple, TypeVar

from receipt.auditors.bundle.manifest import Record
from receipt.auditors.bundle.policy import Policy
from receipt.auditors.facts.reuse import Crossing, Stop, crossings, stops
from receipt.auditors.facts.timings import Timing, Trial, find_trials, summarise
from receipt.auditors.facts.totals import Total, totals
from receipt.auditors.findings import Finding
from receipt.auditors.judge.agreement import Comparison
from receipt.auditors.judge.attempts import last_refusals, unanswered
from receipt.auditors.judge.baseline import Match, Matches
from receipt.auditors.judge.divergence import Divergences
from receipt.auditors.judge.gaps import Gap, Gaps, Measure
from receipt.auditors.judge.judgement import Judgement
from receipt.auditors.judge.pairing import Pairs
from receipt.auditors.judge.speed import Speeds
from receipt.auditors.run.cold_requests import Kind
from receipt.auditors.run.generation import Generation
from receipt.auditors.run.run import Run, grouped
from receipt.auditors.wording import listed

Result = TypeVar("Result")


class Grade(StrEnum):
    """What a compared reply counts as. `checks/grading.py` decides it."""

    EXACT = "exact"
    WITHIN_NOISE = "within_noise"
    WITHIN_TOLERANCE = "within_tolerance"
    DIVERGED = "diverged"
    INHERITED = "inherited"  # it diverged, and the baseline gave the very same reply


class Counts(NamedTuple):
    """The headline figures of an audit. schemas/result.schema.json describes them."""

    exchanges: int = 0
    generations: int = 0
    compared: int = 0
    exact: int = 0
    within_tolerance: int = 0
    diverged: int = 0
    cache_hits: int = 0
    uncompared_hits: int = 0
    cancelled: int = 0
    not_compared: int = 0
    negative_controls: int = 0
    within_noise: int = 0
    controls: int = 0
    canaries: int = 0
    unanswered: int = 0
    inherited: int = 0


class Agreement(StrEnum):
    """What a reply counts as beside the baseline's like reply. `checks/grading.py` decides it."""

    EXACT = "exact"
    WITHIN_TOLERANCE = "within_tolerance"
    WITHIN_NOISE = "within_noise"
    FIXED = "fixed"  # the baseline diverges from the reference, and the candidate doesn't
    UNSETTLED = "unsettled"  # they differ, and the evidence can't say whether that is the candidate's fault
    DIFFERENT = "different"


class AgreementCounts(NamedTuple):
    """The headline figures against a baseline."""

    compared: int = 0
    exact: int = 0
    within_tolerance: int = 0
    within_noise: int = 0
    fixed: int = 0
    unsettled: int = 0
    different: int = 0
    cache_hits: int = 0
    not_compared: int = 0


class Baseline(NamedTuple):
    """What a run is held against, already audited: another bundle, or the baseline modes of this one."""

    case: "Case"
    findings: list[Finding]
    modes: tuple[str, ...] = ()  # empty for another bundle

    @property
    def is_mode(self) -> bool:
        """Whether it is in the same bundle as the candidate."""
        return bool(self.modes)

    @property
    def name(self) -> str:
        """How a message names it."""
        return f"the baseline mode {listed(self.modes)}" if self.modes else "the baseline bundle"


@dataclass(frozen=True, eq=False)
class Against:
    """A run's replies and timings beside its baseline's."""

    baseline: Baseline
    matches: Matches
    divergences: Divergences
    agreements: dict[Generation, Agreement]  # by the candidate's reply
    noise: Judgement  # of the replies beside the baseline's
    workloads: Speeds

    def graded(self, agreement: Agreement) -> list[Match]:
        """The matches that have this grade."""
        return [match for match in self.matches.compared if self.agreements[match.comparison.candidate] is agreement]

    @cached_property
    def counts(self) -> AgreementCounts:
        """The headline figures."""
        return AgreementCounts(
            compared=len(self.agreements),
            **Counter(agreement.value for agreement in self.agreements.values()),
            cache_hits=sum(match.warm for match in self.matches.compared),
            not_compared=sum(g.complete and g not in self.agreements for g in self.matches.ours.generations),
        )

    @cached_property
    def unmeasured_gaps(self) -> dict[Generation, Gap]:
        """The largest gap in each reply that has the baseline's tokens, where no controls could judge that gap."""
        same = (match.comparison.candidate for match in self.graded(Agreement.EXACT))
        gaps = {reply: self.matches.gaps.get(reply.id) for reply in same if reply not in self.noise.distance_of}
        return {reply: max(found, key=lambda gap: gap.size) for reply, found in gaps.items() if found}


@dataclass(frozen=True, eq=False)
class Case:
    """What a check is given. Whatever is slow to work out is worked out when first asked for."""

    run: Run
    policy: Policy
    outside: Run | None  # the bundle given with --references
    pairs: Pairs
    divergences: Divergences
    gaps: Gaps
    grades: dict[int, Grade]  # by the candidate's id, negative controls included
    noise: Judgement = field(default_factory=Judgement)  # empty for a run with no controls
    against: Against | None = None
    remembered: dict[object, Any] = field(default_factory=dict, init=False, repr=False)

    def is_hit(self, generation: Generation) -> bool:
        """Whether enough of its prompt was cached for the cache to have been put to the test."""
        return (generation.cached.share or 0) >= self.policy.hit_share

    def graded(self, grade: Grade) -> list[Comparison]:
        """The comparisons of candidates that have this grade."""
        return [comparison for comparison in self.pairs.compared if self.grades[comparison.candidate.id] is grade]

    @cached_property
    def candidates(self) -> list[Generation]:
        """The generations that were sent with the cache on."""
        return [generation for generation in self.run.judged if generation.labels.role == "candidate"]

    @cached_property
    def as_in_baseline(self) -> set[Generation]:
        """The replies that the baseline gave too, and as often. A flaw in one of them is nothing new."""
        same = self.against.graded(Agreement.EXACT) if self.against else []
        return {match.comparison.candidate for match in same if not match.surplus}

    @property
    def rests_on_baseline(self) -> bool:
        """Whether the baseline is all that the run must be compared with, because it has no cache-off mode to meet."""
        references = self.outside or any(generation.labels.role == "reference" for generation in self.run.judged)
        return bool(self.against) and not (references and self.candidates)

    @cached_property
    def hits(self) -> list[Generation]:
        """The complete candidates that were served from the cache."""
        return [generation for generation in self.candidates if generation.complete and self.is_hit(generation)]

    @cached_property
    def crossed(self) -> list[Crossing]:
        """The hits that came from under another salt, or from before a load."""
        return list(crossings(self.run, self.hits, self.grades.keys()))

    @cached_property
    def uncompared_hits(self) -> list[Generation]:
        """The hits that met no reference."""
        return [hit for hit in self.hits if hit.id not in self.grades]

    @cached_property
    def not_compared(self) -> list[Generation]:
        """The complete candidates that met neither a reference nor a baseline's reply, and served as no reference."""
        used = {*self.pairs.references, *(self.against.agreements if self.against else ())}
        return [g for g in self.candidates if g.complete and g.id not in self.grades and g not in used]

    @cached_property
    def unanswered(self) -> list[Generation]:
        """The requests, warm-ups aside, that got no complete reply and weren't made up for by another."""
        lost = (generation for group in self.pairs.groups for generation in unanswered(group, self.is_hit))
        return sorted((g for g in lost if not g.labels.is_warm_up), key=lambda generation: generation.id)

    @cached_property
    def last_refusals(self) -> list[Record]:
        """The connections that were refused because their engine had stopped for good."""
        return last_refusals(self.run)

    @cached_property
    def largest_gaps(self) -> dict[Measure, tuple[Gap, list[Comparison]]]:
        """For each kind of number: the largest gap in any exact reply, and the exact replies that have a gap."""
        found = [(gap, c) for c in self.graded(Grade.EXACT) for gap in self.gaps.get(c.candidate.id, ())]
        return {
            measure: (max((gap for gap, _ in alike), key=lambda gap: gap.size), [c for _, c in alike])
            for measure, alike in grouped(found, lambda both: both[0].measure).items()
        }

    @cached_property
    def counts(self) -> Counts:
        """The headline figures."""
        return Counts(
            exchanges=self.run.manifest.counts["exchanges"],
            generations=len(self.run.judged),
            compared=len(self.pairs.compared),
            **Counter(self.grades[comparison.candidate.id].value for comparison in self.pairs.compared),
            cache_hits=len(self.hits) - len(self.uncompared_hits),
            uncompared_hits=len(self.uncompared_hits),
            cancelled=sum(generation.cancelled for generation in self.run.judged),
            not_compared=len(self.not_compared),
            negative_controls=len(self.run.negative_controls),
            controls=sum(request.kind is not Kind.CANARY for request in self.run.cold_requests),
            canaries=sum(request.kind is Kind.CANARY for request in self.run.cold_requests),
            unanswered=len(self.unanswered) + len(self.last_refusals),
        )

    @cached_property
    def trials(self) -> list[Trial]:
        """Each pass of each workload."""
        return find_trials(self.run, self.pairs)

    @cached_property
    def timings(self) -> list[Timing]:
        """The median time of each workload in each mode."""
        gated = self.against.workloads.shared if self.against and self.against.baseline.is_mode else []
        return summarise(self.run, self.trials, self.policy.baseline, gated)

    @cached_property
    def totals(self) -> list[Total]:
        """The engines' counters beside the recorded replies."""
        return list(totals(self.run))

    @cached_property
    def reuse_stops(self) -> list[Stop]:
        """Where repeated prompts stopped hitting."""
        return list(stops(self.candidates, self.policy.hit_share))


def once_per_case(work: Callable[[Case], Result]) -> Callable[[Case], Result]:
    """Decorate a slow function of a case, so that a check and a report can both call it at the cost of one call."""

    @wraps(work)
    def remembering(case: Case) -> Result:
        if work not in case.remembered:
            case.remembered[work] = work(case)
        result: Result = case.remembered[work]
        return result

    return remembering
