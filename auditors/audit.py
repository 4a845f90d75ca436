"""A bundle in, a verdict and its reasons out."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from receipt.auditors import checks
from receipt.auditors.case import Case
from receipt.auditors.database import empty_tables
from receipt.auditors.evidence import read_run
from receipt.auditors.findings import EXIT_CODES, WORST_FIRST, Finding, Rejected, Verdict, verdict_of
from receipt.auditors.pairing import STRENGTHS
from receipt.auditors.policy import Policy, parse_policy
from receipt.auditors.reader import Bundle, Envelope, open_bundle
from receipt.auditors.run import Run
from receipt.auditors.signers import AllowedKey, vouching
from receipt.schemas import POLICY
from receipt.schemas.errors import ReceiptError

COUNTS = (
    "exchanges",
    "generations",
    "compared",
    "exact",
    "within_tolerance",
    "diverged",
    "cache_hits",
    "uncompared_hits",
    "cancelled",
    "not_compared",
    "negative_controls",
)


@dataclass(frozen=True)
class Signer:
    fingerprint: str | None = None  # None if no signature verified
    trusted: bool = False
    name: str | None = None  # where the key was found


@dataclass
class Audit:
    """The result. `case` is the evidence behind it, and is None for a rejected bundle."""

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
        return verdict_of(self.findings)

    @property
    def exit_code(self) -> int:
        return EXIT_CODES[self.verdict]

    @property
    def counts(self) -> dict[str, int]:
        """All 0 for a rejected bundle: nothing in it counts."""
        return self.case.counts if self.case else dict.fromkeys(COUNTS, 0)

    @property
    def strengths(self) -> dict[str, int]:
        found = (
            Counter(comparison.strength for comparison in self.case.with_result("exact")) if self.case else Counter()
        )
        return {STRENGTHS[strength]: found[strength] for strength in sorted(found, reverse=True)}

    def to_json(self) -> dict[str, Any]:
        """As schemas/result.schema.json describes."""
        case = self.case
        return {
            "verdict": self.verdict,
            "bundle": self.bundle,
            "signer": asdict(self.signer),
            "counts": self.counts,
            "findings": [asdict(finding) | {"exchanges": list(finding.exchanges)} for finding in self.findings],
            "strengths": self.strengths,
            "policy": {"source": self.policy_source, "loosened": self.loosened},
            "references": case.outside.bundle.identity if case and case.outside else None,
            "engines": sorted({s.engine.name for s in case.run.servers.values() if s.generations}) if case else [],
            "claims": [asdict(claim) | {"tables": list(claim.tables)} for claim in case.claims] if case else [],
            "timings": [asdict(timing) for timing in case.timings] if case else [],
            "reuse_stops": [stop._asdict() for stop in case.reuse_stops] if case else [],
            "not_run": self.not_run,
            "notes": self.notes,
        }


def bundle_policy(bundle: Bundle) -> Policy:
    if POLICY not in bundle.files:
        return Policy()
    try:
        policy = parse_policy(bundle.read(POLICY, "POLICY_BYTES"), POLICY)
        if policy.logs:
            empty_tables(policy)
    except Rejected:
        raise
    except ReceiptError as error:
        raise Rejected("schema", error.cause, "Audit it with a --policy of your own.") from None
    return policy


def open_case(path: Path, policy: Policy | None = None) -> Case:
    """The evidence without the checks, for looking inside. Raises Rejected."""
    bundle = open_bundle(path)
    return Case(read_run(bundle), policy or bundle_policy(bundle))


def audit_bundle(
    path: Path, signers: Sequence[AllowedKey] = (), policy: Policy | None = None, references: Path | None = None
) -> Audit:
    result = Audit()
    try:
        _audit(result, path, signers, policy, references)
    except Rejected as rejection:
        result.findings, result.case = [rejection.finding], None
    result.findings.sort(key=lambda finding: WORST_FIRST.index(finding.level))
    return result


def _trust(envelope: Envelope, signers: Sequence[AllowedKey]) -> tuple[Signer, Rejected | None]:
    signature = envelope.signature
    entry, objection = vouching(signature, signers)
    refusal = Rejected(
        "signature",
        f"It was signed by {signature.fingerprint}, but {objection}.",
        "Ask the author which key is theirs.",
    )
    return Signer(
        signature.fingerprint, bool(entry), entry.name if entry else None
    ), refusal if signers and not entry else None


def _audit(
    result: Audit, path: Path, signers: Sequence[AllowedKey], policy: Policy | None, references: Path | None
) -> None:
    envelope = Envelope(path)
    result.bundle = envelope.identity
    result.signer, refusal = _trust(envelope, signers)
    if refusal:
        raise refusal
    bundle = Bundle(envelope)
    authors = Policy()
    with suppress(*([Rejected] if policy else [])):  # the reviewer's policy replaces even a broken one
        authors = bundle_policy(bundle)
    used = policy or authors
    result.policy_source = "reviewer" if policy else "bundle" if authors.text.strip() else "defaults"
    result.loosened = list(dict.fromkeys([*used.loosened(Policy()), *used.loosened(authors)]))
    # What the author admits to stays, whoever's policy is used.
    result.not_run = list(dict.fromkeys([*authors.not_run, *used.not_run]))
    result.notes = list(dict.fromkeys([*authors.notes, *used.notes]))
    case = Case(read_run(bundle), used, _outside(references, signers, bundle) if references else None)
    result.findings = [*bundle.warnings, *(finding for check in checks.CHECKS.values() for finding in check(case))]
    result.case = case


def _outside(path: Path, signers: Sequence[AllowedKey], main: Bundle) -> Run:
    try:
        envelope = Envelope(path)
        if envelope.identity == main.identity:
            raise ReceiptError("--references names the bundle itself.", "Make one with `receipt replay --cold`.")
        if refusal := _trust(envelope, signers)[1]:
            raise refusal
        return read_run(Bundle(envelope))
    except Rejected as rejection:
        raise Rejected(
            rejection.finding.check, f"In the bundle given with --references: {rejection.cause}", rejection.advice
        ) from None
