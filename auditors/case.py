"""A run under a policy, with its replies paired and graded. Checks, tables and reports all read this one value."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property, wraps
from typing import Any, NamedTuple, TypeVar

from receipt.auditors.bundle.manifest import Record
from receipt.auditors.bundle.policy import Policy
from receipt.auditors.facts.attempts import last_refusals, unanswered
from receipt.auditors.facts.conditions import Reach, conditions_reached
from receipt.auditors.facts.first_token import FirstToken, first_token_times
from receipt.auditors.facts.reuse import Crossing, Stop, crossings, shared_openings, stops
from receipt.auditors.facts.sensitivity import Pool, pools_of
from receipt.auditors.facts.timings import Timing, Trial, find_trials, summarise
from receipt.auditors.facts.totals import Total, totals
from receipt.auditors.facts.workloads import Speeds
from receipt.auditors.findings import Finding
from receipt.auditors.judge.baseline import Matches
from receipt.auditors.judge.comparison import Comparison, Comparisons, Counts, is_hit
from receipt.auditors.judge.gaps import Gap
from receipt.auditors.judge.judgement import Judgement
from receipt.auditors.judge.pairing import Pairs
from receipt.auditors.judge.question import Grade
from receipt.auditors.judge.read_back import read_back_share
from receipt.auditors.run.generation import Generation
from receipt.auditors.run.run import Run
from receipt.schemas.wording import listed

Result = TypeVar("Result")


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
class BaselineComparison:
    """A run's replies and timings beside its baseline's."""

    baseline: Baseline
    matches: Matches
    compared: Comparisons
    counts: Counts
    shared: set[Generation]  # the replies that the baseline gave too. A flaw in one of them is nothing new.
    workloads: Speeds

    @cached_property
    def pools(self) -> list[Pool]:
        """How far each mode's replies moved from the baseline's."""
        return pools_of(self.compared.noise)

    @cached_property
    def unmeasured_gaps(self) -> dict[Generation, Gap]:
        """The largest gap in each reply that has the baseline's tokens, where no controls could judge that gap."""
        unmeasured = [c for c in self.compared.graded(Grade.EXACT) if c.gaps and not c.distance]
        return {c.candidate: max(c.gaps, key=lambda gap: gap.size) for c in unmeasured}


@dataclass(frozen=True, eq=False)
class Case:
    """What a check is given. Whatever is slow to work out is worked out when first asked for."""

    run: Run
    policy: Policy
    outside: Run | None  # the bundle given with --references
    pairs: Pairs
    compared: Comparisons  # the candidates beside their references
    negative_controls: Comparisons  # likewise, but kept apart
    over_time: Comparisons  # the yardstick's replies beside its earlier ones
    against: BaselineComparison | None = None
    remembered: dict[object, Any] = field(default_factory=dict, init=False, repr=False)

    def is_hit(self, generation: Generation) -> bool:
        """Whether enough of its prompt was cached for the cache to have been put to the test."""
        return is_hit(generation, self.policy)

    @property
    def noise(self) -> Judgement:
        """The noise test of the candidates beside their references."""
        return self.compared.noise

    @cached_property
    def pools(self) -> list[Pool]:
        """How far each mode's hits moved, and what would have been caught. Empty for a run with no controls."""
        return pools_of(self.noise)

    @cached_property
    def candidates(self) -> list[Generation]:
        """The generations that were sent with the cache on."""
        return [generation for generation in self.run.judged if generation.labels.role == "candidate"]

    @property
    def as_in_baseline(self) -> set[Generation]:
        """The replies that the baseline gave too. A flaw in one of them is nothing new."""
        return self.against.shared if self.against else set()

    @cached_property
    def rests_on_baseline(self) -> bool:
        """Whether the baseline is all that the run must be compared with, because it has no cache-off mode to meet."""
        if not self.against or self.against.matches.share_a_server():
            return False
        return not (self.candidates and (self.outside or self.run.declared_references))

    @cached_property
    def hits(self) -> list[Generation]:
        """The complete candidates that were served from the cache."""
        return [generation for generation in self.candidates if generation.complete and self.is_hit(generation)]

    @cached_property
    def read_back_share(self) -> float | None:
        """The part of the compared hits' cached tokens that their replies copied. None if there are no such hits."""
        hits = filter(None, map(self.compared.get, self.hits))
        return read_back_share(self.run, [hit.sides for hit in hits])

    @cached_property
    def crossed(self) -> list[Crossing]:
        """The hits that came from under another salt, or from before a load."""
        return list(crossings(self.run, self.hits, {comparison.candidate.id for comparison in self.compared}))

    @cached_property
    def not_compared(self) -> list[Generation]:
        """The complete candidates that met neither a reference nor a baseline's reply, and served as no reference."""
        used = {*self.pairs.references, *self.compared.by_candidate}
        used.update(self.against.compared.by_candidate if self.against else ())
        return [generation for generation in self.candidates if generation.complete and generation not in used]

    @cached_property
    def unconfirmed(self) -> list[Comparison]:
        """The divergences that rest on one cold reply, which may itself be the wrong one."""
        diverged = self.compared.graded(Grade.DIVERGED)
        return [c for c in diverged if len(self.pairs.group_of[c.candidate.id].references) == 1]

    @cached_property
    def unanswered(self) -> list[Generation]:
        """The requests, warm-ups aside, that got no complete reply and weren't made up for by another."""
        lost = (generation for group in self.pairs.groups for generation in unanswered(group, self.is_hit))
        return sorted((g for g in lost if not g.labels.is_warm_up), key=lambda generation: generation.id)

    @cached_property
    def last_refusals(self) -> list[Record]:
        """The connections that were refused because their engine had stopped for good."""
        return last_refusals(self.run)

    @property
    def unanswered_count(self) -> int:
        """How many requests and connections got no good reply."""
        return len(self.unanswered) + len(self.last_refusals)

    @cached_property
    def counts(self) -> Counts:
        """How the candidates fared beside their references. A hit that met only the baseline is an uncompared hit."""
        uncompared_hits = sum(hit not in self.compared for hit in self.hits)
        return self.compared.count(self.not_compared, self.policy)._replace(uncompared_hits=uncompared_hits)

    @cached_property
    def trials(self) -> list[Trial]:
        """Each pass of each workload."""
        return find_trials(self.run, self.compared)

    @cached_property
    def timings(self) -> list[Timing]:
        """The median time of each workload in each mode."""
        gated = self.against.workloads.shared if self.against and self.against.baseline.is_mode else []
        return summarise(self.run, self.trials, self.policy.baseline, gated)

    @cached_property
    def first_tokens(self) -> list[FirstToken]:
        """The time to the first token of cache hits beside their references, by prompt length."""
        return first_token_times(self.compared, self.is_hit)

    @cached_property
    def conditions(self) -> list[Reach]:
        """The conditions that caches often get wrong, each with how many hits were compared under it."""
        return conditions_reached(self.run, self.candidates, {c.candidate.id for c in self.compared}, self.is_hit)

    @cached_property
    def shared_openings(self) -> list[Generation]:
        """The timed requests that reused what another trial had cached."""
        return list(shared_openings(self.run))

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
