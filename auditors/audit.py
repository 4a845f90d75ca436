"""A bundle in, a verdict and its reasons out. This is the place to start reading.

These invariants hold throughout the auditor:

- It believes only bytes whose hash it has checked against a manifest whose signature it has verified.
- It takes no conclusion from a bundle. Fingerprints, counts and medians are worked out again from the raw bodies.
- It opens no socket, starts no process and runs no code from a bundle. Its memory and time have limits.
- Each stage returns new values and changes none that it was given. One bundle always gets the same verdict.
- `bundle/` may reject the evidence. Apart from that, `judge/` grades it, and `checks/` says what counts against a run.
- An unknown count stays unknown and never becomes 0, and a run that proves nothing never passes.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from receipt.auditors.bundle.policy import Policy, parse_policy
from receipt.auditors.bundle.reader import Bundle, Envelope, open_bundle
from receipt.auditors.bundle.signers import AllowedKey, vouching
from receipt.auditors.case import Baseline, BaselineComparison, Case
from receipt.auditors.checks import ABOUT_REPLIES, run_checks
from receipt.auditors.checks.commit import check_commit, commit_hash
from receipt.auditors.claims.database import empty_tables
from receipt.auditors.facts.workloads import compare_runs
from receipt.auditors.findings import WORST_FIRST, Rejected
from receipt.auditors.judge.baseline import Side, compare_with_baseline, match
from receipt.auditors.judge.comparison import Comparison, Comparisons
from receipt.auditors.judge.earlier import compare_with_earlier
from receipt.auditors.judge.grading import grade, with_alternatives
from receipt.auditors.judge.inheritance import grade_beside_baseline, inherit, shared_with_baseline
from receipt.auditors.judge.pairing import compare_with_references, pair, sources
from receipt.auditors.judge.question import Question
from receipt.auditors.result import Audit, Signer
from receipt.auditors.run.inferred_modes import with_inferred_modes
from receipt.auditors.run.reading import read_run
from receipt.auditors.run.run import Run
from receipt.auditors.run.sides import baseline_as_candidate
from receipt.auditors.run.step_counts import with_step_counts
from receipt.schemas import POLICY
from receipt.schemas.errors import ReceiptError


def audit_bundle(
    path: Path,
    signers: Sequence[AllowedKey] = (),
    policy: Policy | None = None,
    references: Path | None = None,
    baseline: Path | Audit | None = None,
    commit: str | None = None,
) -> Audit:
    """Audit a folder or a zip. A bad bundle gives a verdict; only the caller's own mistakes raise ReceiptError.

    To hold many bundles against one `baseline` and read it only once, pass what `audit_baseline` returned.
    """
    commit = None if commit is None else commit_hash(commit)
    audit = Audit()  # filled in step by step, so that a rejection still says which bundle and whose
    try:
        # 1. Verify the signature over the manifest, and that it is from a key that the reviewer asked for.
        envelope = Envelope(path)
        audit.bundle = envelope.identity
        audit.signer = Signer(envelope.signature.fingerprint)
        audit.signer = _trusted_signer(envelope, signers)
        # 2. Check every file against its hash in the manifest.
        bundle = Bundle(envelope)
        # 3. Choose the policy. A reviewer's replaces the author's, but what the author admits to stays.
        authors = _authors_policy(bundle, replaced=policy is not None)
        used = policy or authors
        own_source = "bundle" if authors.text.strip() else "defaults"
        audit.policy_source = "reviewer" if policy else own_source
        audit.loosened = list(dict.fromkeys([*used.loosened(Policy()), *used.loosened(authors)]))
        audit.not_run = list(dict.fromkeys([*authors.not_run, *used.not_run]))
        audit.notes = list(dict.fromkeys([*authors.notes, *used.notes]))
        # 4. Read the records into a run, and likewise those of a bundle that supplies references.
        run, outside = read_run(bundle), _outside_run(references, signers, bundle) if references else None
        # 5. Pair the requests, and compare and grade their replies.
        case = build_case(run, used, outside)
        # 6. If there is a baseline, audit that too, and compare the replies and timings with its.
        audited = audit_baseline(baseline, signers, policy) if isinstance(baseline, Path) else baseline
        case = _against_baseline(case, _baseline_bundle(audited) if audited else _baseline_modes(case))
        # 7. Run every check. The verdict is the level of the worst finding.
        findings = [*bundle.warnings, *(check_commit(run, commit) if commit else ()), *run_checks(case)]
        audit.findings, audit.case = sorted(findings, key=lambda finding: WORST_FIRST.index(finding.level)), case
    except Rejected as rejection:
        audit.findings = [rejection.finding]
    return audit


def build_case(run: Run, policy: Policy, outside: Run | None = None) -> Case:
    """Step 5 of an audit."""
    run, outside = with_step_counts(run, policy.logs), outside and with_step_counts(outside, policy.logs)
    run = with_inferred_modes(run, policy.modes)
    runs = sources(run, outside)

    def graded(question: Question, comparisons: Iterable[Comparison]) -> Comparisons:
        return grade(question, with_alternatives(list(comparisons), runs), runs, policy)

    pairs, broken_on_purpose = pair(run.judged, runs, policy), pair(run.negative_controls, runs, policy)
    return Case(
        *(run, policy, outside, pairs),
        compared=graded(Question.REFERENCE, compare_with_references(pairs, policy)),
        negative_controls=graded(Question.REFERENCE, compare_with_references(broken_on_purpose, policy)),
        over_time=graded(Question.EARLIER, compare_with_earlier(pairs, policy)),
    )


def audit_baseline(path: Path, signers: Sequence[AllowedKey] = (), policy: Policy | None = None) -> Audit:
    """Audit a bundle that others are to be held against. It needs no baseline of its own, so its speed isn't gated."""
    audit = audit_bundle(path, signers, policy)
    if audit.case and not audit.case.against:
        audit.findings = [finding for finding in audit.findings if finding.check != "speed"]
    return audit


def _baseline_bundle(audit: Audit) -> Baseline:
    if not audit.case:
        rejection = audit.findings[0]
        cause = f"The bundle given with --baseline was rejected. {rejection.message}"
        raise Rejected(rejection.check, cause, "A baseline is audited like any bundle, and --signer applies to it too.")
    if audit.case.against and not audit.case.candidates:  # All that it holds is a mode that was marked as a baseline.
        return audit.case.against.baseline._replace(modes=())
    return Baseline(audit.case, audit.findings)


def _baseline_modes(case: Case) -> Baseline | None:
    modes = tuple(mode for mode in case.run.modes.declared if case.run.modes.role(mode) == "baseline")
    if not modes:
        return None
    own = build_case(baseline_as_candidate(case.run), case.policy, case.outside)
    return Baseline(own, list(run_checks(own, ABOUT_REPLIES)), modes)


def _against_baseline(case: Case, baseline: Baseline | None) -> Case:
    if not baseline:
        return case
    other, policy = baseline.case, case.policy
    in_both = frozenset(g.id for g in case.run.judged if baseline.is_mode) & {g.id for g in other.run.judged}
    ours, theirs = (Side(side.run, side.pairs, side.compared, in_both) for side in (case, other))
    matches = match(ours, theirs)
    comparisons = with_alternatives(list(compare_with_baseline(matches, policy)), [case.run, other.run])
    beside = grade_beside_baseline(matches, comparisons, policy)
    counts = beside.count([g for g in ours.generations if g.complete and g not in beside], policy)
    shared = shared_with_baseline(matches, beside, policy)
    replies = {comparison.candidate for comparison in shared}
    speeds = compare_runs(case.run, other.run, policy.hit_share)
    against = BaselineComparison(baseline, matches, beside, counts, replies, speeds)
    return replace(case, compared=inherit(matches, shared, policy), against=against)


def open_case(path: Path, policy: Policy | None = None) -> Case:
    """The evidence without the checks, for looking inside a bundle. Raises Rejected."""
    bundle = open_bundle(path)
    case = build_case(read_run(bundle), policy or _authors_policy(bundle))
    return _against_baseline(case, _baseline_modes(case))


def _trusted_signer(envelope: Envelope, signers: Sequence[AllowedKey]) -> Signer:
    signature = envelope.signature
    entry, objection = vouching(signature, signers)
    if signers and not entry:
        cause = f"It was signed by {signature.fingerprint}, but {objection}."
        raise Rejected("signature", cause, "Ask the author which key is theirs.")
    return Signer(signature.fingerprint, bool(entry), entry.name if entry else None)


def _authors_policy(bundle: Bundle, replaced: bool = False) -> Policy:
    try:
        policy = parse_policy(bundle.read(POLICY, "POLICY_BYTES"), POLICY) if POLICY in bundle.files else Policy()
        if policy.logs:
            empty_tables(policy)  # which refuses a log table whose name is taken
    except ReceiptError as error:
        if replaced:  # a reviewer's policy replaces even a broken one
            return Policy()
        if isinstance(error, Rejected):
            raise
        raise Rejected("schema", error.cause, "Audit it with a --policy of your own.") from None
    return policy


def _outside_run(path: Path, signers: Sequence[AllowedKey], main: Bundle) -> Run:
    try:
        envelope = Envelope(path)
        if envelope.identity == main.identity:
            raise ReceiptError("--references names the bundle itself.", "Make one with `receipt replay --cold`.")
        _trusted_signer(envelope, signers)
        return read_run(Bundle(envelope), foreign=True)
    except Rejected as rejection:
        cause = f"In the bundle given with --references: {rejection.cause}"
        raise Rejected(rejection.finding.check, cause, rejection.advice) from None
