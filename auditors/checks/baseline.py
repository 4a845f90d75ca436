"""The candidate gives the replies that its baseline gives, and the two have enough in common for that to mean much."""

from collections.abc import Iterator

from receipt.auditors.case import Against, Agreement, Case, Grade
from receipt.auditors.checks.baseline_coverage import coverage
from receipt.auditors.checks.exactness import LEAST_STRENGTH, UNREMARKABLE_GAP
from receipt.auditors.checks.grading import too_wide
from receipt.auditors.checks.reasons import Reason, fail, inconclusive, warning
from receipt.auditors.judge.agreement import Aspect, differing_fields
from receipt.auditors.judge.attempts import never_answered, unanswered
from receipt.auditors.judge.baseline import Match
from receipt.auditors.judge.divergence import LOCATED, locate
from receipt.auditors.run.generation import Generation, named
from receipt.auditors.wording import counted, listed, sentence, shortened
from receipt.schemas import EXCHANGES

SUSPECT_NATS = 0.5  # Healthy llama.cpp stays under 0.4, and its 4-bit KV cache reached 0.7 with the tokens unchanged.
HOW_TO_ALLOW_NOISE = (
    "If the two sides may differ in their arithmetic, as other hardware or concurrent requests do, run both with"
    " `receipt probe NAME --controls`."
)


def check(case: Case) -> Iterator[Reason]:
    """Fail a reply that differs from the baseline's. With too little compared, say what to send."""
    if not (against := case.against):
        return
    if unusable := _why_unusable(case, against):
        yield inconclusive(unusable)
        return
    yield from _differences(case, against)
    yield from (Reason(*reason) for reason in against.noise.reasons)
    yield from _broken_replies(case, against)
    yield from _doubts(case, against)
    yield from _other_numbers(against)
    yield from coverage(case, against)
    yield from _excused(case, against)
    yield from _state_of_the_baseline(case, against)


def _why_unusable(case: Case, against: Against) -> str | None:
    ours, theirs = case.run.bundle, against.baseline.case.run.bundle
    if not against.baseline.is_mode and ours.files[EXCHANGES] == theirs.files[EXCHANGES] and case.run.generations:
        return "The baseline is this very recording, so agreeing with it proves nothing. Give --baseline another run."
    if against.baseline.is_mode and not case.candidates:
        return (
            "The run has a baseline and no candidate. Send the same requests in a mode without --baseline, or name this"
            " bundle with `receipt audit NEW --baseline`."
        )
    return None


def _title(against: Against, generation: Generation) -> str:
    """How a message names one of the baseline's generations."""
    return generation.title if against.baseline.is_mode else f"{generation.title} of the baseline bundle"


def _differences(case: Case, against: Against) -> Iterator[Reason]:
    different = [found for found in against.graded(Agreement.DIFFERENT) if _needs_finding(against, found)]
    for index, found in enumerate(different[:LOCATED]):
        sentences = list(_explain(against, found))
        twin, reply = found.comparison.sides
        if index == 0 and case.policy.allows_noise and not against.noise.distances.controls and not reply.reported:
            sentences.append(HOW_TO_ALLOW_NOISE)
        yield fail(" ".join(sentences), [twin, reply] if against.baseline.is_mode else [reply])
    if rest := [found.comparison.candidate for found in different[LOCATED:]]:
        yield fail(f"{counted(len(rest), 'more reply differs', 'more replies differ')} from it: {named(rest)}.", rest)


def _needs_finding(against: Against, found: Match) -> bool:
    """The noise test has its own findings on replies that only their logprobs tell apart."""
    return bool(found.comparison.differs_in) or found.comparison.candidate not in against.noise.beyond


def _explain(against: Against, found: Match) -> Iterator[str]:
    reply, twin, aspect, _ = found.comparison
    yield f"{sentence(reply.title)} differs from the baseline's reply, {_title(against, twin)}."
    if aspect and (any(reply.answer.texts) or any(twin.answer.texts)):
        yield (against.divergences.get((twin, reply)) or locate(twin, reply)).describe("baseline", "candidate")
    if wide := too_wide(against.matches.gaps.get(reply.id, [])):
        yield f"{sentence(str(wide[0]))}, which no rounding explains."
    if aspect is Aspect.OTHER_FIELD:
        yield f"They differ in the field {listed(differing_fields(twin, reply))}."
    elif aspect and aspect is not Aspect.TEXT:
        yield f"They differ in {aspect.value}."
    if reply.cached.tokens == twin.cached.tokens == 0:
        yield "Neither used the cache, so the two sides compute differently without it."
    elif reply.cached.tokens != twin.cached.tokens:
        yield f"Cached tokens: baseline {twin.cached.tokens}, candidate {reply.cached.tokens}."


def _broken_replies(case: Case, against: Against) -> Iterator[Reason]:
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
        yield fail(f"{cause} {example.rstrip('.')}.", broken)
    if unread:
        cause = f"{sentence(named(unread))} got no readable answer, although the baseline answered the same request."
        yield inconclusive(f"{cause} Wait longer, or send it again.", unread)


def _doubts(case: Case, against: Against) -> Iterator[Reason]:
    unsettled = [
        m for m in against.graded(Agreement.UNSETTLED) if m.comparison.candidate not in against.noise.undecided
    ]
    if unstable := [found for found in unsettled if found.rival]:
        first, replies = unstable[0], _replies(unstable)
        assert first.rival
        yield inconclusive(
            f"The baseline doesn't repeat itself, so it can't show whether {named(replies)} changed. Its replies in"
            f" {first.comparison.reference.title} and {first.rival.title} differ from each other, and the candidate's"
            " equals none of them. Send one request at a time, or run both sides with `receipt probe NAME --controls`.",
            replies,
        )
    if cold := _replies([found for found in unsettled if not found.rival]):
        yield inconclusive(
            "The baseline differs from the reference even without its cache, so they may not compute the same model."
            f" The candidate sides with the reference in {named(cold)}. Run the reference with the baseline's build and"
            " settings, or mark a mode that is broken on purpose as --negative-control.",
            cold,
        )
    # A reference or the controls can judge a reply by itself. Without either, its frequency is all that there is.
    oftener = _replies([found for found in against.graded(Agreement.EXACT) if found.surplus and found.rival])
    if oftener := [g for g in oftener if g.id not in case.grades and g not in against.noise.distance_of]:
        yield inconclusive(
            "The baseline gives several replies to one request, and the candidate gives one of them more often:"
            f" {named(oftener)}. Add a cache-off reference, to show which reply is right.",
            oftener,
        )
    least = LEAST_STRENGTH[case.policy.evidence]
    if weak := _replies([found for found in against.graded(Agreement.EXACT) if found.comparison.strength < least]):
        cause = (
            f"The policy wants {case.policy.evidence} as evidence, which {named(weak)} or the baseline's replies lack."
        )
        yield inconclusive(f"{cause} Ask the engine for them on both sides.", weak)


def _other_numbers(against: Against) -> Iterator[Reason]:
    """A damaged engine often keeps its likeliest tokens, so equal tokens with distant logprobs don't make a pass."""
    if apart := {reply: gap for reply, gap in against.unmeasured_gaps.items() if gap.size > UNREMARKABLE_GAP}:
        widest = max(apart.values(), key=lambda gap: gap.size)
        level = inconclusive if widest.size >= SUSPECT_NATS else warning
        cause = f"The baseline and the candidate have the same tokens in {named(apart)}, but {widest}."
        yield level(f"{cause} To test whether that is only noise, run both sides with --controls.", apart)


def _excused(case: Case, against: Against) -> Iterator[Reason]:
    if inherited := [comparison.candidate for comparison in case.graded(Grade.INHERITED)]:
        cause = f"{sentence(named(inherited))} diverged from the reference exactly as the baseline does."
        yield warning(f"{cause} That is inherited, so it doesn't count against the candidate.", inherited)
    if fixed := _replies(against.graded(Agreement.FIXED)):
        cause = f"The baseline diverges from the reference where {named(fixed)} no longer"
        yield warning(f"{cause} {'does' if len(fixed) == 1 else 'do'}. That difference counts as a fix.", fixed)
    if near := _replies(against.graded(Agreement.WITHIN_TOLERANCE)):
        limit = f"the policy's tolerance of {case.policy.tolerance:g} nats"
        yield warning(f"{sentence(named(near))} differed from the baseline, within {limit}.", near)
    if unpinned := [g for g in against.agreements if not against.matches.ours.weights_of(g)]:
        cause = "Neither side's weights are pinned, so only the replies themselves show that both ran one model."
        yield warning(f"{cause} Name the model file with --pin.", unpinned[:1])


def _state_of_the_baseline(case: Case, against: Against) -> Iterator[Reason]:
    baseline = against.baseline
    suite = baseline.case.run.manifest.run
    if not baseline.is_mode and not baseline.case.run.complete:
        yield inconclusive(f"The baseline's run was {suite.state}, so any part of it may be missing. Record it again.")
    elif not baseline.is_mode and suite.exit_status:
        yield inconclusive(
            f"The baseline's suite exited {suite.exit_status}, so it may be incomplete. Record it again."
        )
    if faults := [finding for finding in baseline.findings if finding.level == "fail" and finding.check != "run"]:
        checks = listed(dict.fromkeys(finding.check for finding in faults))
        cause = f"{sentence(baseline.name)} has faults of its own ({checks}), which don't count against the candidate."
        yield warning(f"{cause} The first is: {shortened(faults[0].message, 300)}")
    if not baseline.is_mode and case.run.baseline_side:
        yield warning("This run's own baseline mode was left out, because --baseline names another baseline.")


def _replies(matches: list[Match]) -> list[Generation]:
    return [found.comparison.candidate for found in matches]
