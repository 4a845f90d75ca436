"""Each candidate equals its references, the references equal each other, and each negative control doesn't."""

from collections.abc import Iterable, Iterator

from receipt.auditors.case import Case
from receipt.auditors.checks.changed_replies import drifted_replies
from receipt.auditors.checks.differences import (
    NOT_BIT_EQUAL,
    UNREMARKABLE_GAP,
    about_agreement,
    candidates_of,
    describe_difference,
)
from receipt.auditors.checks.noise_findings import is_left_to_noise_test, noise_reasons, why_not_noise
from receipt.auditors.findings import Reason, Rule
from receipt.auditors.judge.agreement import SHORT_FINGERPRINT, Aspect, differ
from receipt.auditors.judge.comparison import Comparison, compare
from receipt.auditors.judge.divergence import LOCATED, locate
from receipt.auditors.judge.pairing import Group
from receipt.auditors.judge.question import UNEXCUSED, Grade
from receipt.auditors.run.generation import Generation, named
from receipt.auditors.run.run import grouped
from receipt.schemas.wording import counted, sentence

DIVERGED = Rule("reply-diverged", "fail", "A reply differs from the cold reply to the same request.")
FALSE_FINGERPRINT = Rule("false-fingerprint", "fail", "The engine's own fingerprint is not that of its token IDs.")
UNSTABLE = Rule(
    "engine-unstable", "inconclusive", "Cold replies to one request differ, which is no fault of the cache."
)
REPEATS_DIFFER = Rule("repeats-differ", "inconclusive", "Replies to one request differ, and none of them was cold.")
UNCOMPARED_DIFFERENCE = Rule(
    "uncompared-difference", "warning", "A dropped, warm-up or merely timed reply differs, and can't be judged."
)
TWO_ROLES = Rule("mode-has-two-roles", "inconclusive", "One mode was marked with more than one role.")
CONTROL_MISSED = Rule("negative-control-missed", "fail", "A mode that was broken on purpose never diverged.")

ONE_ENGINE = "Make the engine deterministic: send one request at a time, or use its batch-invariant mode."
ONE_BAD_REPLY = "Look at the engine's log and at the hardware for that time."
TWO_ENGINES = (
    "They come from two servers, and neither was seen to disagree with itself, so the two seem to compute differently."
    " To compare them, mark one with --baseline. To test a cache, take all the references from one of them."
)


def check(case: Case) -> Iterator[Reason]:
    """Fail a divergence, and say where it starts."""
    yield from drifted_replies(case)
    yield from noise_reasons(case)
    yield from _divergences(case)
    yield from about_agreement(case.compared, case.policy)
    yield from _other_numbers(case)
    yield from _false_fingerprints(case)
    yield from _uncompared_differences(case)
    yield from _unstable_references(case)
    yield from _negative_controls(case)


def _divergences(case: Case) -> Iterator[Reason]:
    diverged = [found for found in case.compared.graded(Grade.DIVERGED) if _needs_finding(case, found)]
    shown = diverged[:LOCATED]
    for comparison, divergence in zip(shown, case.compared.located(shown), strict=True):
        reference, candidate = comparison.sides
        how = describe_difference(comparison, divergence, ("reference", "candidate"))
        cause = f"{sentence(candidate.title)} differs from its reference, {reference.title}. {how}"
        yield DIVERGED.found(cause, " ".join(_advice(case, comparison)), comparison.sides)
    if rest := candidates_of(diverged[LOCATED:]):
        yield DIVERGED.found(f"{counted(len(rest), 'more reply', 'more replies')} diverged: {named(rest)}.", "", rest)


def _needs_finding(case: Case, comparison: Comparison) -> bool:
    """The noise test reports what it has judged. It doesn't look at the numbers of a prompt or of a vector."""
    if comparison.wide_gaps and comparison.candidate not in case.noise.beyond:
        return True
    return not is_left_to_noise_test(case, comparison)


def _advice(case: Case, comparison: Comparison) -> Iterator[str]:
    reference, candidate = comparison.sides
    if (cold := len(case.pairs.group_of[candidate.id].references)) > 1:
        yield f"The request's {cold:,} cold replies agree with each other."
    if reference.asked.stream != candidate.asked.stream:
        yield "The two differ in streaming too, so the fault may lie there and not in the cache."
    if comparison.differs_in is Aspect.OTHER_FIELD:
        yield f"`receipt show BUNDLE {candidate.id}` prints the whole reply."
    elif not comparison.wide_gaps:
        yield why_not_noise(case, comparison)


def _other_numbers(case: Case) -> Iterator[Reason]:
    if case.counts.diverged or case.run.cold_requests or case.run.lookalikes:
        return  # A divergence, or the noise test, says more about the same cause.
    for gap, comparisons in case.compared.largest_gaps.values():
        if gap.size > UNREMARKABLE_GAP:
            found = candidates_of(comparisons)
            cause = f"In {named(found)}, the reply and its reference are not bit-equal: {gap}."
            yield NOT_BIT_EQUAL.found(cause, "The engine's own arithmetic may explain that.", found)


def _false_fingerprints(case: Case) -> Iterator[Reason]:
    false = []
    for generation in case.run.judged:
        stated, computed = generation.answer.engine_fingerprint, generation.answer.ids_sha256
        if stated and computed and not (len(stated) >= SHORT_FINGERPRINT and computed.startswith(stated)):
            false.append(generation)
    if false:
        cause = f"In {named(false)} the engine's fingerprint is not that of its token IDs."
        yield FALSE_FINGERPRINT.found(cause, "", false)


def _uncompared_differences(case: Case) -> Iterator[Reason]:
    if astray := [generation for generation in case.run.judged if generation.cancelled and _strays(case, generation)]:
        cause = f"The client dropped {named(astray)}, whose text already differed from the reference."
        yield UNCOMPARED_DIFFERENCE.found(cause, "Let the reply finish, so that it can be compared.", astray)
    if unjudged := _unjudged_differences(case):
        cause = f"Greedy replies to one request differ, but have no logprobs to judge them by: {named(unjudged)}."
        advice = "The verdict rests on the resends. To have these judged too, make the suite ask for top logprobs."
        yield UNCOMPARED_DIFFERENCE.found(cause, advice, unjudged)
    varying: list[Generation] = []
    for group in case.pairs.groups:
        if group.comparable and not group.references:
            repeats = [member for member in group.members if member.complete]
            if _vary(repeats) and not _is_accounted_for(case, repeats):
                varying += repeats
    if varying:
        cause = f"Repeats of one request differ, and there is no cold reference to judge them by: {named(varying)}."
        rule = UNCOMPARED_DIFFERENCE if all(reply.labels.is_warm_up for reply in varying) else REPEATS_DIFFER
        yield rule.found(cause, "Send that request with the cache off too.", varying)


def _unjudged_differences(case: Case) -> list[Generation]:
    """The greedy replies that are only timed, and that differ from the first reply to their request on either side."""
    timed = [g for g in case.pairs.only_timed if g.complete and g.asked.greedy]
    first = {g.asked.key: g for g in sorted(timed, key=lambda g: -g.id)}
    if case.against:
        first |= {g.asked.key: g for g in reversed(case.against.matches.theirs.generations) if g.complete}
    return [reply for reply in timed if differ(first[reply.asked.key], reply)]


def _is_accounted_for(case: Case, repeats: Iterable[Generation]) -> bool:
    """Whether replies that differ from each other are each what the baseline gave, or within noise of that."""
    if not (against := case.against):
        return False
    return all(g in against.shared or against.compared.grade_of(g) is Grade.WITHIN_NOISE for g in repeats)


def _vary(repeats: list[Generation]) -> bool:
    return any(compare(repeats[0], later).grade is Grade.DIVERGED for later in repeats[1:])


def _strays(case: Case, dropped: Generation) -> bool:
    group = case.pairs.group_of[dropped.id]
    if not group.comparable or group.unstable or not group.good_references:
        return False
    both = zip(dropped.answer.texts[:2], group.good_references[0].answer.texts[:2], strict=True)
    return not all(whole.strip().startswith(begun.strip().rstrip("\ufffd")) for begun, whole in both)


def _unstable_references(case: Case) -> Iterator[Reason]:
    """Cold replies that changed over time have a finding of their own."""
    unstable: dict[tuple[Generation, Generation], Group] = {}
    for group in case.pairs.groups:
        if not group.unstable or _is_accounted_for(case, group.members):
            continue
        if case.over_time.grade_of(group.unstable[1]) is not Grade.DIVERGED:
            unstable.setdefault(group.unstable, group)
    if not unstable:
        return
    (first, second), group = next(iter(unstable.items()))
    where = locate([(first, second)], case.compared.runs)[0].describe("first", "second")
    differing = f"{sentence(first.title)} and {second.title} are both references, and they differ. {where}"
    requests = counted(len(unstable), "request")
    if odd := _odd_one_out(group):
        others = sum(member.complete for member in {*group.members, *group.references}) - 1
        cause = (
            f"The engine is unstable without its cache, for {requests}. The cold reply in {odd.title} differs from the"
            f" {others:,} other replies to its request, which agree, so the cache is not at fault."
        )
        advice = ONE_BAD_REPLY if odd.history.alone else ONE_ENGINE
    else:
        cause = f"The reference is unstable for {requests}, so the cache can be neither blamed nor cleared."
        advice = ONE_ENGINE
    if _from_two_steady_engines(case, first, second):
        advice = TWO_ENGINES
    yield UNSTABLE.found(cause, f"{advice} {differing}", (reference for both in unstable for reference in both))


def _odd_one_out(group: Group) -> Generation | None:
    """The one cold reply that differs, if all the other replies agree, and a cold one is among them."""
    replies = list(dict.fromkeys([*group.references, *(member for member in group.members if member.complete)]))
    for odd, usual in (group.unstable, group.unstable[::-1]) if group.unstable and len(replies) > 2 else ():
        if not any(differ(usual, reply) for reply in replies if reply is not odd):
            return odd if differ(usual, odd) else None
    return None


def _from_two_steady_engines(case: Case, first: Generation, second: Generation) -> bool:
    """Whether two references come from unlike servers, none of which ever disagrees with itself."""
    if first.foreign == second.foreign:
        run = case.outside if first.foreign and case.outside else case.run
        if not first.server or not second.server or first.server == second.server:
            return False
        one, other = run.servers[first.server], run.servers[second.server]
        alike = (one.command, one.process.variables) == (other.command, other.process.variables)
        if one.command and alike and not one.code_differences(other):
            return False  # They are two starts of one configuration.
    for group in case.pairs.groups:
        by_server = grouped(group.references if group.unstable else (), lambda g: (g.foreign, g.server))
        if any(map(_vary, by_server.values())):
            return False
    return True


def _negative_controls(case: Case) -> Iterator[Reason]:
    caught = {comparison.candidate.labels.mode for comparison in case.negative_controls.graded(*UNEXCUSED)}
    for mode, roles in case.run.modes.declared.items():
        if len(roles) > 1:
            marked = " and as ".join(sorted(roles)).replace("_", " ")
            yield TWO_ROLES.found(f"The mode {mode} was marked as {marked}.", "Give each role a mode of its own.")
        elif roles == {"negative_control"} and mode not in caught and case.run.complete:
            cause = f"The negative control {mode} never diverged from a reference,"
            cause += " so nothing shows that this suite would catch that fault."
            yield CONTROL_MISSED.found(cause, "Send it requests that the fault can change, each with a reference.")
