"""The first lines of every report: the verdict in a plain sentence with its cause, and what limits it."""

from collections.abc import Iterator
from typing import NamedTuple

from receipt.auditors import Audit, Case, Finding, Grade
from receipt.auditors.for_reports import Speeds
from receipt.report.content.words import joined, quoted, verb
from receipt.schemas.wording import counted, shortened

LONGEST_CAUSE = 300
NO_WORKING_MODEL = "model-not-shown"  # a warning that takes so much from a pass that it belongs in the headline
INHERITABLE = ("expectations", "tools", "formats")  # the checks that only warn of what the baseline did too


class Headline(NamedTuple):
    text: str
    about: Finding | None  # the finding that decides the verdict; None for a pass
    quoted: list[Finding]  # those whose cause is in the text


def headline(audit: Audit) -> Headline:
    """The decision, then whatever a reader must know before relying on it."""
    case = audit.case
    if case and audit.verdict == "pass":
        doubts = [finding for finding in audit.findings if finding.rule == NO_WORKING_MODEL][:1]
        sentences = [_why_it_passes(case), *(finding.cause for finding in doubts), *_limits(audit, case)]
        return Headline(" ".join(sentences), None, doubts)
    if not audit.findings:
        return Headline("There is no evidence.", None, [])
    worst = audit.findings[0]
    cause = shortened(worst.cause, LONGEST_CAUSE)
    if not case:
        return Headline(f"This evidence can't be trusted. {cause}", worst, [worst])
    opening = _how_much_differs(case, worst) if audit.verdict == "fail" else "This run doesn't settle the question."
    return Headline(" ".join([opening, cause, *_limits(audit, case)]).strip(), worst, [worst])


def _why_it_passes(case: Case) -> str:
    counts = case.counts
    if case.against:
        held = "are as good as" if case.against.counts.fixed else "match"
        return f"The candidate's replies {held} the baseline's{_what_is_shown_of_speed(case, case.against.workloads)}."
    if not counts.compared:
        return "The policy's claims hold. No reply was compared, because the policy doesn't require it."
    if counts.within_tolerance:
        return "No reply changed by more than the policy allows."
    if counts.within_noise:
        return "The cache changed the output no more than the engine's own arithmetic does."
    if not counts.cache_hits:
        return "The policy's claims hold, and the replies are exact. None of those was a cache hit."
    return "The cache did not change the output."


def _what_is_shown_of_speed(case: Case, speeds: Speeds) -> str:
    limit = speeds.limit(case.policy)
    if not limit or speeds.only_theirs or {speed.result(limit) for speed in speeds.shared} != {"within"}:
        return ""
    if any(speed.change != "faster" for speed in speeds.shared):
        return f", and it takes at most {limit:g} times as long"
    return f", and it is {speeds.shared[0].words}" if len(speeds.shared) == 1 else ", and every workload is faster"


def _how_much_differs(case: Case, worst: Finding) -> str:
    """A finding is about one reply or a few, so say first how many there are in all."""
    if worst.check == "baseline" and case.against and (different := case.against.counts.diverged):
        replies = counted(case.against.counts.compared, "compared reply", "compared replies")
        return f"The output is not the baseline's: {different:,} of {replies} {verb(different, 'differs', 'differ')}."
    diverged = case.counts.diverged
    if worst.check == "exactness" and diverged and not case.noise.beyond:  # Those beyond the noise may have equal text.
        replies = counted(case.counts.compared, "compared reply", "compared replies")
        differ = verb(diverged, "differs from its", "differ from their")
        return f"The output changed{_in_which_modes(case)}: {diverged:,} of {replies} {differ} cold reference."
    return ""


def _in_which_modes(case: Case) -> str:
    """Names the modes that diverged, if another mode didn't."""
    diverged = dict.fromkeys(c.candidate.labels.mode for c in case.compared.graded(Grade.DIVERGED))
    if None in diverged or len(diverged) == len({c.candidate.labels.mode for c in case.compared}):
        return ""
    return f" in {verb(len(diverged), 'mode', 'modes')} {joined(quoted(mode) for mode in diverged if mode)}"


def caveats(audit: Audit, case: Case) -> list[str]:
    """In a few words each, what would make a pass less than a plain one."""
    allowed = {"inherited faults": _inherited(audit, case), "a loosened policy": audit.loosened}
    allowed["no sign of a working model"] = any(finding.rule == NO_WORKING_MODEL for finding in audit.findings)
    return [name for name, was_used in allowed.items() if was_used]


def _inherited(audit: Audit, case: Case) -> int:
    """How many replies have a fault that is excused because the baseline has it too."""
    excused = {number for finding in audit.findings if finding.check in INHERITABLE for number in finding.exchanges}
    replies = {reply.id for reply in case.as_in_baseline} & excused
    return len(replies | {comparison.candidate.id for comparison in case.compared.graded(Grade.INHERITED)})


def _limits(audit: Audit, case: Case) -> Iterator[str]:
    if any(server.engine.simulated for server in case.run.servers.values()):
        yield "This ran on the simulator, not a real engine."
    if audit.verdict != "pass":
        return
    if inherited := _inherited(audit, case):
        yield f"The baseline has the same fault in {counted(inherited, 'reply', 'replies')}, which passes as inherited."
    if audit.loosened:
        yield f"The policy is loosened: {joined(audit.loosened, 3)}."
