"""A run under a policy: what the checks, the tables and the reports all read."""

from collections import Counter
from functools import cached_property

from receipt.auditors import counters, reuse
from receipt.auditors.cache import settle_cached_counts
from receipt.auditors.divergence import Divergence, locate, read_tokens
from receipt.auditors.generations import Generation
from receipt.auditors.logs import Logs
from receipt.auditors.pairing import Comparison, pair
from receipt.auditors.policy import Policy
from receipt.auditors.reader import Bundle
from receipt.auditors.run import Run, same_weights
from receipt.auditors.steps import Step, read_step
from receipt.auditors.timings import Timing, Trial, find_trials, summarise

LOCATED = 20  # divergences shown in detail


def read_run(bundle: Bundle) -> Run:
    run = Run(bundle)
    settle_cached_counts(run, Logs(run))
    reuse.trace_prefixes(run)
    reuse.mark_flushes(run)
    return run


def pin_disagreements(run: Run, outside: Run) -> list[str]:
    """Why another bundle's servers can't stand in for this one's."""
    reasons: list[str] = []
    ours = [server for server in run.servers.values() if server.generations]
    for theirs in (server for server in outside.servers.values() if server.generations):
        options = [
            [*([] if same_weights(s.models, theirs.models) else ["the weights"]), *s.code_differences(theirs)]
            for s in ours
        ]
        closest = min(options, key=len) if options else []
        reasons += closest
    return sorted(set(reasons))


class Evidence:
    def __init__(self, run: Run, policy: Policy, outside: Run | None = None) -> None:
        self.run, self.policy, self.outside = run, policy, outside
        self.logs = Logs(run)
        self.outside_differs = pin_disagreements(run, outside) if outside else []
        for generation in outside.generations if outside else ():
            generation.foreign = True
        self.pairs = pair(run, policy, None if self.outside_differs else outside)
        self.outside_references = {g for group in self.pairs.groups for g in group.references if g.foreign}
        self.divergences = self._locate()
        # A negative control is broken on purpose, so it stays out of the checks on replies and out of the counts.
        self.judged = [generation for generation in run.generations if generation.role != "negative_control"]
        self.compared = [c for c in self.pairs.comparisons.values() if c.candidate.role == "candidate"]
        self.compared.sort(key=lambda comparison: comparison.candidate.id)
        self.hits = [g for g in self.judged if g.role == "candidate" and g.outcome == "complete" and self.is_hit(g)]
        self.uncompared_hits = [hit for hit in self.hits if hit.id not in self.pairs.comparisons]

    def is_hit(self, generation: Generation) -> bool:
        return (generation.cached_share or 0) >= self.policy.hit_share

    def _locate(self) -> dict[tuple[Generation, Generation], Divergence]:
        """Under a tolerance every divergence must be measured; otherwise only those that will be shown."""
        diverged = [c for c in self.pairs.comparisons.values() if c.result == "diverged"]
        diverged.sort(key=lambda c: (c.candidate.role != "candidate", c.candidate.id))
        measured = diverged if self.policy.tolerance is not None else diverged[:LOCATED]
        wanted = [(c.reference, c.candidate) for c in measured]
        wanted += [group.unstable for group in self.pairs.groups if group.unstable][:LOCATED]
        involved = [generation for both in wanted for generation in both]
        tokens = {
            foreign: read_tokens(source, (g for g in involved if g.foreign == foreign)) if source else {}
            for foreign, source in ((False, self.run), (True, self.outside))
        }
        found = {(a, b): locate(a, b, (tokens[a.foreign].get(a.id), tokens[b.foreign].get(b.id))) for a, b in wanted}
        for comparison in measured:
            if found[comparison.reference, comparison.candidate].within(self.policy.tolerance):
                comparison.result = "within_tolerance"
        return found

    def with_result(self, result: str) -> list[Comparison]:
        return [comparison for comparison in self.compared if comparison.result == result]

    @cached_property
    def counts(self) -> dict[str, int]:
        results = Counter(comparison.result for comparison in self.compared)
        return {
            "exchanges": self.run.predicate["counts"]["exchanges"],
            "generations": len(self.judged),
            "compared": len(self.compared),
            "exact": results["exact"],
            "within_tolerance": results["within_tolerance"],
            "diverged": results["diverged"],
            "cache_hits": len(self.hits) - len(self.uncompared_hits),
            "uncompared_hits": len(self.uncompared_hits),
            "cancelled": sum(generation.outcome == "cancelled" for generation in self.judged),
            "not_compared": len(self.not_compared),
            "negative_controls": len(self.run.generations) - len(self.judged),
        }

    @cached_property
    def not_compared(self) -> list[Generation]:
        done = self.pairs.comparisons.keys() | self.pairs.reference_ids
        return [g for g in self.judged if g.role == "candidate" and g.outcome == "complete" and g.id not in done]

    @cached_property
    def trials(self) -> list[Trial]:
        return find_trials(self.run, self.pairs)

    @cached_property
    def timings(self) -> list[Timing]:
        return summarise(self.trials, self.policy.baseline)

    @cached_property
    def steps(self) -> list[Step]:
        return [read_step(self.run.bundle, event) for event in self.run.events["step"]]

    @cached_property
    def totals(self) -> list[counters.Total]:
        return [total for server in self.run.servers.values() for total in counters.totals(server)]

    @cached_property
    def reuse_stops(self) -> list[reuse.Stop]:
        return list(reuse.stops(self.run, self.policy.hit_share))
