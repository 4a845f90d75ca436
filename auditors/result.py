"""What an audit returns."""

from collections import Counter
from dataclasses import asdict, dataclass, field
from typing import Any

from receipt.auditors.bundle.policy import Policy
from receipt.auditors.case import BaselineComparison, Case
from receipt.auditors.claims.bounds import Tested, tested_claims
from receipt.auditors.findings import EXIT_CODES, WORST_FIRST, Finding, Verdict
from receipt.auditors.judge.question import Grade
from receipt.auditors.run.cold_requests import Kind

# The keys of `counts` and of `baseline.counts` in the JSON result. schemas/result.schema.json describes them.
COUNTS = (
    *("exchanges", "generations", "compared", "exact", "within_tolerance", "diverged", "cache_hits", "uncompared_hits"),
    *("cancelled", "not_compared", "negative_controls", "within_noise", "controls", "canaries", "unanswered"),
    "inherited",
)
BASELINE_COUNTS = (
    *("compared", "exact", "within_tolerance", "within_noise", "fixed", "unsettled", "different", "cache_hits"),
    "not_compared",
)


@dataclass(frozen=True)
class Signer:
    """Who signed the bundle, and whether the reviewer trusts that key."""

    fingerprint: str | None = None  # None if no signature verified
    trusted: bool = False
    name: str | None = None  # where the key was found


@dataclass
class Audit:
    """A verdict and its reasons. `case` is the evidence behind them, and is None for a rejected bundle."""

    bundle: str | None = None
    signer: Signer = field(default_factory=Signer)
    findings: list[Finding] = field(default_factory=list)
    policy_source: str | None = None  # bundle, reviewer or defaults
    loosened: list[str] = field(default_factory=list)
    not_run: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    case: Case | None = field(default=None, repr=False)

    @property
    def verdict(self) -> Verdict:
        """The level of the worst finding. Without evidence there is no pass, even if nothing was found."""
        levels = {finding.level for finding in self.findings}
        otherwise: Verdict = "pass" if self.case else "inconclusive"
        return next((level for level in WORST_FIRST if level in levels and level != "warning"), otherwise)

    @property
    def exit_code(self) -> int:
        """What `receipt audit` exits with."""
        return EXIT_CODES[self.verdict]

    @property
    def counts(self) -> dict[str, int]:
        """The headline figures. They are all 0 for a rejected bundle, because nothing in it counts."""
        return _counts(self.case) if self.case else dict.fromkeys(COUNTS, 0)

    @property
    def claims(self) -> list[Tested]:
        """Each of the policy's claims, with its result."""
        return tested_claims(self.case) if self.case else []

    @property
    def strengths(self) -> dict[str, int]:
        """How many exact replies rest on each kind of evidence, the strongest first."""
        found = Counter(
            comparison.strength for comparison in (self.case.compared.graded(Grade.EXACT) if self.case else ())
        )
        return {strength.label: found[strength] for strength in sorted(found, reverse=True)}

    @property
    def questions(self) -> list[str]:
        """What replies were compared with: `reference` for cold replies of the same run, and `baseline`."""
        against = self.case and self.case.against
        compared = {"reference": self.counts["compared"], "baseline": against and against.counts.compared}
        return [question for question, count in compared.items() if count]

    def to_json(self) -> dict[str, Any]:
        """The object that schemas/result.schema.json describes."""
        case = self.case
        return {
            "verdict": self.verdict,
            "bundle": self.bundle,
            "signer": asdict(self.signer),
            "counts": self.counts,
            "findings": [_finding_json(finding) for finding in self.findings],
            "strengths": self.strengths,
            "noise": [pool._asdict() for pool in case.pools] if case else [],
            "gaps": [
                {"measure": measure.name.lower(), "largest": gap.size, "replies": len(comparisons)}
                for measure, (gap, comparisons) in (case.compared.largest_gaps if case else {}).items()
            ],
            "policy": {"source": self.policy_source, "loosened": self.loosened},
            "references": case.outside.bundle.identity if case and case.outside else None,
            "questions": self.questions,
            "baseline": _baseline_json(case.against, case.policy) if case and case.against else None,
            "engines": sorted({server.engine.name for server in case.run.serving}) if case else [],
            "claims": [asdict(claim) | {"tables": list(claim.tables)} for claim in self.claims],
            "timings": [timing.row() for timing in case.timings] if case else [],
            "reuse_stops": [stop._asdict() for stop in case.reuse_stops] if case else [],
            "not_run": self.not_run,
            "notes": self.notes,
        }


def _counts(case: Case) -> dict[str, int]:
    run = case.run
    canaries = sum(request.kind is Kind.CANARY for request in run.cold_requests)
    figures = case.counts._asdict() | {
        "diverged": case.counts.diverged + case.counts.unsettled,  # whatever nothing has excused
        "exchanges": run.manifest.counts["exchanges"],
        "generations": len(run.judged),
        "cancelled": sum(generation.cancelled for generation in run.judged),
        "negative_controls": len(run.negative_controls),
        "controls": len(run.cold_requests) - canaries,
        "canaries": canaries,
        "unanswered": case.unanswered_count,
    }
    return {name: figures[name] for name in COUNTS}


def _finding_json(finding: Finding) -> dict[str, Any]:
    return asdict(finding) | {"message": finding.message, "exchanges": list(finding.exchanges)}


def _baseline_json(against: BaselineComparison, policy: Policy) -> dict[str, Any]:
    limit = against.workloads.limit(policy)
    figures = against.counts._asdict() | {"different": against.counts.diverged}
    return {
        "bundle": None if against.baseline.is_mode else against.baseline.case.run.bundle.identity,
        "modes": list(against.baseline.modes),
        "counts": {name: figures[name] for name in BASELINE_COUNTS},
        "max_slowdown": limit,
        "speeds": [speed.to_json(limit) for speed in against.workloads.shared],
    }
