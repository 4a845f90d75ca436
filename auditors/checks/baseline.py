"""The candidate gives the replies that its baseline gives, and the two have enough in common for that to mean much."""

from collections.abc import Iterator

from receipt.auditors.case import BaselineComparison, Case
from receipt.auditors.checks.baseline_coverage import coverage
from receipt.auditors.checks.differences import (
    NOT_BIT_EQUAL,
    UNREMARKABLE_GAP,
    about_agreement,
    candidates_of,
    describe_difference,
)
from receipt.auditors.facts.attempts import never_answered, unanswered
from receipt.auditors.findings import Reason, Rule
from receipt.auditors.judge.comparison import Comparison
from receipt.auditors.judge.divergence import LOCATED
from receipt.auditors.judge.question import Grade
from receipt.auditors.run.generation import Generation, named
from receipt.schemas import EXCHANGES
from receipt.schemas.wording import counted, listed, sentence, shortened

DIFFERS = Rule("differs-from-baseline", "fail", "A reply differs from the baseline's like reply to the same request.")
BROKEN = Rule("broken-beside-baseline", "fail", "A request that the baseline answered came back broken.")
UNANSWERED = Rule("unanswered-beside-baseline", "inconclusive", "A request that the baseline answered got no answer.")
UNUSABLE = Rule(
    "baseline-unusable", "inconclusive", "The baseline is unfinished, is this very run, or has no candidate."
)
UNSETTLED = Rule(
    "baseline-unsettled", "inconclusive", "Replies differ from the baseline's, and nothing shows which side is right."
)
EXCUSED = Rule("baseline-shares-fault", "warning", "The baseline has a fault, which the candidate inherited or mended.")
LIMITED = Rule(
    "baseline-proves-less", "warning", "The baseline is the candidate's own server, or no weights are pinned."
)
REPLACED = Rule("baseline-mode-replaced", "warning", "`--baseline` took the place of the run's own baseline mode.")

SUSPECT_NATS = 0.5  # Healthy llama.cpp stays under 0.4, and its 4-bit KV cache reached 0.7 with the tokens unchanged.
HOW_TO_ALLOW_NOISE = (
    "If the two sides may differ in their arithmetic, as other hardware or concurrent requests do, run both with"
    " `receipt probe NAME --controls`."
)


def check(case: Case) -> Iterator[Reason]:
    """Fail a reply that differs from the baseline's. With too little compared, say what to send."""
    if not (against := case.against):
        return
    if unusable := _unusable(case, against):
        yield unusable
        return
    yield from _differences(case, against)
    yield from against.compared.noise.reasons
    yield from _broken_replies(case, against)
    yield from _doubts(case, against)
    yield from about_agreement(against.compared, case.policy)
    yield from _other_numbers(against)
    yield from coverage(case, against)
    yield from _excused(case, against)
    yield from _state_of_the_baseline(case, against)


def _unusable(case: Case, against: BaselineComparison) -> Reason | None:
    ours, theirs = case.run.bundle, against.baseline.case.run.bundle
    if not against.baseline.is_mode and ours.files[EXCHANGES] == theirs.files[EXCHANGES] and case.run.generations:
        cause = "The baseline is this very recording, so agreeing with it proves nothing."
        return UNUSABLE.found(cause, "Give --baseline another run.")
    if against.baseline.is_mode and not case.candidates:
        advice = "Send the same requests in a mode without --baseline, or use `receipt audit NEW --baseline` with it."
        return UNUSABLE.found("The run has a baseline and no candidate.", advice)
    return None


def _differences(case: Case, against: BaselineComparison) -> Iterator[Reason]:
    compared, is_mode = against.compared, against.baseline.is_mode
    # The noise test has its own findings on replies that only their logprobs tell apart.
    different = [c for c in compared.graded(Grade.DIVERGED) if c.differs_in or c.candidate not in compared.noise.beyond]
    shown = different[:LOCATED]
    for comparison, divergence in zip(shown, compared.located(shown), strict=True):
        twin, reply = comparison.sides
        title = twin.title if is_mode else f"{twin.title} of the baseline bundle"
        how = describe_difference(comparison, divergence, ("baseline", "candidate"))
        advice = list(_about_the_cache(comparison))
        could_add_controls = case.policy.allows_noise and not compared.noise.distances.controls and not reply.reported
        if comparison is shown[0] and could_add_controls:
            advice.append(HOW_TO_ALLOW_NOISE)
        cause = f"{sentence(reply.title)} differs from the baseline's reply, {title}. {how}"
        yield DIFFERS.found(cause, " ".join(advice), [twin, reply] if is_mode else [reply])
    if rest := candidates_of(different[LOCATED:]):
        cause = f"{counted(len(rest), 'more reply differs', 'more replies differ')} from the baseline: {named(rest)}."
        yield DIFFERS.found(cause, "", rest)


def _about_the_cache(comparison: Comparison) -> Iterator[str]:
    theirs, ours = (side.cached.tokens for side in comparison.sides)
    if ours == theirs == 0:
        yield "Neither used the cache, so the two sides compute differently without it."
    elif ours != theirs:
        yield f"Cached tokens: baseline {theirs}, candidate {ours}."


def _broken_replies(case: Case, against: BaselineComparison) -> Iterator[Reason]:
    """Where the request has a good reference, the check `responses` says the same."""
    broken: list[Generation] = []
    unread: list[Generation] = []
    for _, ours, theirs in against.matches.repeats:
        group = case.pairs.group_of[ours[0].id]
        if group.good_references or not any(g.complete for g in theirs):
            continue
        # A reply that ended as one of the baseline's did is no fault, and that covers every complete reply. Being busy
        # and breaking both have the outcome `error`, so `never_answered` tells them apart.
        shared = {(g.answer.outcome, never_answered(against.baseline.case.run, g)) for g in theirs}
        lost = set(unanswered(group, case.is_hit))
        for g in ours:
            if g.dropped or (g.answer.outcome, hung := never_answered(case.run, g)) in shared:
                continue
            if hung or g.answer.outcome == "unparsed":
                unread += [g] if g in lost else []
            elif group.comparable or not g.answer.fingerprint:  # a sampled reply may end at once by chance
                broken.append(g)
    if broken:
        example = f"The outcome of exchange {broken[0].id} is {broken[0].answer.outcome}: {broken[0].answer.problem}"
        cause = f"{sentence(named(broken))} came back broken, although the baseline answered the same request."
        yield BROKEN.found(f"{cause} {example.rstrip('.')}.", "See the engine's log.", broken)
    if unread:
        cause = f"{sentence(named(unread))} got no readable answer, although the baseline answered the same request."
        yield UNANSWERED.found(cause, "Wait longer, or send it again.", unread)


def _doubts(case: Case, against: BaselineComparison) -> Iterator[Reason]:
    compared = against.compared
    unsettled = [c for c in compared.graded(Grade.UNSETTLED) if c.candidate not in compared.noise.undecided]
    if unstable := [comparison for comparison in unsettled if comparison.rival]:
        first, replies = unstable[0], candidates_of(unstable)
        assert first.rival
        cause = (
            f"The baseline doesn't repeat itself, so it can't show whether {named(replies)} changed. Its replies in"
            f" {first.reference.title} and {first.rival.title} differ from each other, and the candidate's equals none."
        )
        advice = "Send one request at a time, or run both sides with `receipt probe NAME --controls`."
        yield UNSETTLED.found(cause, advice, replies)
    if cold := [comparison.candidate for comparison in unsettled if not comparison.rival]:
        cause = (
            "The baseline differs from the reference even without its cache, so they may not compute the same model."
            f" The candidate sides with the reference in {named(cold)}."
        )
        advice = (
            "Run the reference with the baseline's build and settings, or mark a mode that is broken on purpose as"
            " --negative-control."
        )
        yield UNSETTLED.found(cause, advice, cold)
    # A reference or the controls can judge a reply by itself. Without either, its frequency is all that there is.
    surplus = [c for c in compared.graded(Grade.EXACT) if c.surplus and c.rival]
    if oftener := [c.candidate for c in surplus if c.candidate not in case.compared and not c.distance]:
        cause = "The baseline gives several replies to one request, and the candidate gives one of them more often:"
        advice = "Add a cache-off reference, to show which reply is right."
        yield UNSETTLED.found(f"{cause} {named(oftener)}.", advice, oftener)


def _other_numbers(against: BaselineComparison) -> Iterator[Reason]:
    """A damaged engine often keeps its likeliest tokens, so equal tokens with distant logprobs don't make a pass."""
    if apart := {reply: gap for reply, gap in against.unmeasured_gaps.items() if gap.size > UNREMARKABLE_GAP}:
        widest = max(apart.values(), key=lambda gap: gap.size)
        rule = UNSETTLED if widest.size >= SUSPECT_NATS else NOT_BIT_EQUAL
        cause = f"The baseline and the candidate have the same tokens in {named(apart)}, but {widest}."
        yield rule.found(cause, "To test whether that is only noise, run both sides with --controls.", apart)


def _excused(case: Case, against: BaselineComparison) -> Iterator[Reason]:
    if inherited := candidates_of(case.compared.graded(Grade.INHERITED)):
        cause = f"{sentence(named(inherited))} diverged from the reference exactly as the baseline does."
        yield EXCUSED.found(cause, "That is inherited, so it doesn't count against the candidate.", inherited)
    if fixed := candidates_of(against.compared.graded(Grade.FIXED)):
        cause = f"The baseline diverges from the reference where {named(fixed)} no longer"
        yield EXCUSED.found(
            f"{cause} {'does' if len(fixed) == 1 else 'do'}.", "That difference counts as a fix.", fixed
        )
    if unpinned := [g for g in against.compared.by_candidate if not against.matches.ours.run.weights_of(g)]:
        cause = "Neither side's weights are pinned, so only the replies themselves show that both ran one model."
        yield LIMITED.found(cause, "Name the model file with --pin.", unpinned[:1])


def _state_of_the_baseline(case: Case, against: BaselineComparison) -> Iterator[Reason]:
    baseline = against.baseline
    suite = baseline.case.run.manifest.run
    if not baseline.is_mode and not baseline.case.run.complete:
        yield UNUSABLE.found(
            f"The baseline's run was {suite.state}, so any part of it may be missing.", "Record it again."
        )
    elif not baseline.is_mode and suite.exit_status:
        cause = f"The baseline's suite exited {suite.exit_status}, so it may be incomplete."
        yield UNUSABLE.found(cause, "Record it again.")
    is_own = against.matches.share_a_server()
    if is_own:
        cause = "One server process is both the baseline and the candidate, so the baseline excuses and proves nothing."
        yield LIMITED.found(cause, "Start each side with `receipt serve`, or record each in a bundle of its own.")
    if faults := [finding for finding in baseline.findings if finding.level == "fail" and finding.check != "run"]:
        checks = listed(dict.fromkeys(finding.check for finding in faults))
        cause = f"{sentence(baseline.name)} has faults of its own ({checks})"
        first = f"The first is: {shortened(faults[0].message, 300)}"
        if is_own:
            yield UNSETTLED.found(f"{cause}, on the very server that the candidate ran on.", first)
        else:
            yield EXCUSED.found(f"{cause}.", first)
    if not baseline.is_mode and case.run.baseline_side:
        yield REPLACED.found("This run's own baseline mode was left out, because --baseline names another baseline.")
