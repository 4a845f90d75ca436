"""The first lines of every report: the verdict in a plain sentence with its cause, and what limits it."""

from collections.abc import Iterator

from receipt.auditors import Audit, Case, Grade, counted, shortened
from receipt.report.content import baseline, noise
from receipt.report.content.words import joined, quoted, verb

LONGEST_CAUSE = 300
NOTABLE_GAP = 0.01  # a smaller one is left to the line on agreement
# How the headline names a check that failed beside the one whose cause it gives.
FAULTS = {
    "run": "a command that failed",
    "exactness": "a problem with exactness",
    "baseline": "a reply that is not the baseline's",
    "speed": "a workload that is slower than the policy allows",
    "coldness": "a cache hit where there should be none",
    "responses": "requests that got no good reply",
    "degeneration": "a reply that loops",
    "expectations": "a reply with missing or leaked text",
    "formats": "a reply that breaks its required format",
    "tools": "a tool call that came back as text",
    "observations": "a step whose results contradict each other",
    "counters": "an impossible cached count",
    "pins": "a hash that the policy doesn't expect",
    "claims": "a false claim",
}


def headline(audit: Audit) -> str:
    """The decision, then whatever a reader must know before relying on it."""
    sentences = [decision(audit)]
    if audit.case:
        sentences += qualifications(audit, audit.case)
    return " ".join(sentences)


def decision(audit: Audit) -> str:
    """The verdict and its cause."""
    if not audit.case:
        return f"This evidence can't be trusted. {cause(audit)}".strip()
    if audit.verdict == "pass":
        return _why_it_passes(audit.case)
    if audit.verdict == "fail":
        return " ".join(_why_it_fails(audit, audit.case))
    return f"This run doesn't settle the question. {cause(audit)}"


def cause(audit: Audit) -> str:
    """The cause of the worst finding, without its advice."""
    return shortened(audit.findings[0].cause, LONGEST_CAUSE) if audit.findings else ""


def _why_it_passes(case: Case) -> str:
    if case.against:
        return baseline.why_it_passes(case, case.against)
    counts = case.counts
    if not counts.compared:
        return "The policy's claims hold. No reply was compared, because the policy doesn't require it."
    exact = f"{counts.exact:,} of {_compared(case)} {verb(counts.exact, 'is', 'are')} exact"
    if counts.within_noise:
        return noise.passing(case, exact)
    if counts.within_tolerance:
        excused = f"{counts.within_tolerance:,} {verb(counts.within_tolerance, 'differs', 'differ')}"
        return f"No reply changed by more than the policy allows: {exact}, and {excused} within its tolerance."
    if not counts.cache_hits:
        return f"The policy's claims hold, and {exact}. None of those was a cache hit."
    return f"The cache did not change the output: {exact}, including {counted(counts.cache_hits, 'cache hit')}."


def _why_it_fails(audit: Audit, case: Case) -> Iterator[str]:
    checks = list(dict.fromkeys(finding.check for finding in audit.findings if finding.level == "fail"))
    diverged = case.counts.diverged
    if case.against and case.against.counts.different and "baseline" in checks:
        checks.remove("baseline")
        yield baseline.why_it_fails(case.against)
    elif diverged and "exactness" in checks and not case.noise.beyond:  # Replies beyond the noise may have equal text.
        checks.remove("exactness")
        differ = verb(diverged, "differs from its", "differ from their")
        yield f"The output changed{_in_which_modes(case)}: {diverged:,} of {_compared(case)} {differ} cold reference."
    elif checks[0] == "speed" and case.against and case.policy.max_slowdown:
        checks.remove("speed")
        yield baseline.why_it_is_too_slow(case.against, case.policy.max_slowdown)
    else:
        checks.pop(0)
        yield cause(audit)
    if checks:
        others = (FAULTS.get(check, f"a fault in the {check} check") for check in checks)
        yield f"The audit also found {joined(others)}."


def _in_which_modes(case: Case) -> str:
    """Names the modes that diverged, if another mode didn't."""
    diverged = dict.fromkeys(case.run.mode_of(c.candidate) for c in case.graded(Grade.DIVERGED))
    if None in diverged or len(diverged) == len({case.run.mode_of(c.candidate) for c in case.pairs.compared}):
        return ""
    return f" in {verb(len(diverged), 'mode', 'modes')} {joined(quoted(mode) for mode in diverged if mode)}"


def _compared(case: Case) -> str:
    return counted(case.counts.compared, "compared reply", "compared replies")


def qualifications(audit: Audit, case: Case) -> Iterator[str]:
    """Each further sentence of the headline."""
    yield from noise.qualifications(audit, case)
    if audit.verdict == "pass" and not case.noise.pools:  # the noise test says more about the same gaps
        yield from _notable_gaps(case)
    yield from _left_out(case)
    if reported := sum(bool(generation.reported) for generation in case.run.judged):
        yield f"The suite reported {counted(reported, 'reply', 'replies')} itself, unseen by the recorder."
    if audit.verdict == "pass" and audit.loosened:
        yield f"The policy is loosened: {joined(audit.loosened, 3)}."
    if audit.claims:
        holding = sum(claim.result == "holds" for claim in audit.claims)
        yield f"{holding} of {counted(len(audit.claims), 'claim')} {verb(len(audit.claims), 'holds', 'hold')}."
    if any(server.engine.simulated for server in case.run.servers.values()):
        yield "This ran on the simulator, not a real engine."


def _left_out(case: Case) -> Iterator[str]:
    """How much of what the suite tried was not compared."""
    counts = case.counts
    if case.rests_on_baseline:
        yield from baseline.qualifications(case)
    elif counts.not_compared:
        hits = f", including {counted(counts.uncompared_hits, 'cache hit')}" if counts.uncompared_hits else ""
        yield f"{counted(counts.not_compared, 'reply was', 'replies were')} not compared{hits}."
    if counts.unanswered:
        yield f"{counted(counts.unanswered, 'request')} got no complete reply, and so could not be compared."


def _notable_gaps(case: Case) -> Iterator[str]:
    """The largest gap of each kind between the numbers of replies that count as exact."""
    for gap, comparisons in case.largest_gaps.values():
        if gap.size > NOTABLE_GAP:
            replies = counted(len(comparisons), "exact reply and its reference", "exact replies and their references")
            yield f"{replies} are not bit-equal: {gap}."
