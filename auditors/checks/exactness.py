"""Each candidate equals its references, and each negative control doesn't."""

from collections.abc import Iterable, Iterator

from receipt.auditors.case import Agreement, Case, Grade
from receipt.auditors.checks.grading import too_wide
from receipt.auditors.checks.noise_findings import is_left_to_noise_test, noise_reasons, why_not_noise
from receipt.auditors.checks.reasons import Reason, fail, inconclusive, warning
from receipt.auditors.judge.agreement import (
    SHORT_FINGERPRINT,
    Aspect,
    Comparison,
    Strength,
    aspects,
    compare_pair,
    differing_fields,
)
from receipt.auditors.judge.divergence import LOCATED, locate
from receipt.auditors.judge.gaps import gaps_between
from receipt.auditors.run.generation import Generation, named
from receipt.auditors.run.run import grouped
from receipt.auditors.wording import counted, listed, sentence

LEAST_STRENGTH = {"text": Strength.TEXT, "tokens": Strength.TOKEN_IDS, "logprobs": Strength.LOGPROBS}
UNREMARKABLE_GAP = 0.01  # a smaller gap is stated in the result, but is worth no warning
QUOTED = (Aspect.COMPLETION_TOKENS, Aspect.PROMPT_TOKENS, Aspect.ENGINE_FINGERPRINT)  # short enough to show
ONE_ENGINE = "Make the engine deterministic: send one request at a time, or use its batch-invariant mode."
TWO_ENGINES = (
    "They come from two servers, and neither was seen to disagree with itself, so the two seem to compute differently."
    " To compare them, mark one with --baseline. To test a cache, take all the references from one of them."
)


def check(case: Case) -> Iterator[Reason]:
    """Fail a divergence, and say where it starts."""
    for rule in (
        noise_reasons,
        _divergences,
        _evidence,
        _uncompared_differences,
        _unstable_references,
        _negative_controls,
    ):
        yield from rule(case)


def _divergences(case: Case) -> Iterator[Reason]:
    diverged = [found for found in case.graded(Grade.DIVERGED) if _needs_finding(case, found)]
    for comparison in diverged[:LOCATED]:
        yield fail(" ".join(_explain(case, comparison)), comparison.sides)
    if rest := [comparison.candidate for comparison in diverged[LOCATED:]]:
        yield fail(f"{counted(len(rest), 'more reply', 'more replies')} diverged: {named(rest)}.", rest)
    if excused := [comparison.candidate for comparison in case.graded(Grade.WITHIN_TOLERANCE)]:
        limit = f"the policy's tolerance of {case.policy.tolerance:g} nats"
        yield warning(f"{sentence(named(excused))} diverged, within {limit}.", excused)


def _needs_finding(case: Case, comparison: Comparison) -> bool:
    """The noise test reports what it has judged. It doesn't look at the numbers of a prompt or of a vector."""
    wide = too_wide(case.gaps.get(comparison.candidate.id, []))
    return bool(wide and comparison.candidate not in case.noise.beyond) or not is_left_to_noise_test(case, comparison)


def _explain(case: Case, comparison: Comparison) -> Iterator[str]:
    candidate, reference, aspect, _ = comparison
    yield f"{sentence(candidate.title)} differs from its reference, {reference.title}."
    if wide := too_wide(case.gaps.get(candidate.id, [])):
        yield f"{sentence(str(wide[0]))}, which no rounding explains."
    if not aspect:
        yield "The rest of the output is the same."
    elif any(candidate.answer.texts) or any(reference.answer.texts):
        yield (case.divergences.get(comparison.sides) or locate(*comparison.sides)).describe("reference", "candidate")
    if aspect is Aspect.OTHER_FIELD:
        yield f"They differ in the field {listed(differing_fields(reference, candidate))}."
        yield f"`receipt show BUNDLE {candidate.id}` prints the whole reply."
    elif aspect in QUOTED:
        theirs, ours = (v for g in comparison.sides for (kind, _), v in aspects(g, False).items() if kind is aspect)
        yield f"{sentence(aspect.value)}: reference {theirs}, candidate {ours}."
    elif aspect and aspect is not Aspect.TEXT:
        yield f"They differ in {aspect.value}."
    if reference.asked.stream != candidate.asked.stream:
        yield "The two differ in streaming too, so the fault may lie there and not in the cache."
    if not wide and aspect is not Aspect.OTHER_FIELD:
        yield why_not_noise(case, comparison)


def _evidence(case: Case) -> Iterator[Reason]:
    least = LEAST_STRENGTH[case.policy.evidence]
    if weak := [comparison.candidate for comparison in case.graded(Grade.EXACT) if comparison.strength < least]:
        cause = f"The policy wants {case.policy.evidence} as evidence, which {named(weak)} or their references lack."
        yield inconclusive(f"{cause} Ask the engine for them in every request.", weak)
    # A divergence, or the noise test, says more about the same cause.
    said = case.counts.diverged or case.run.cold_requests or case.run.lookalikes
    for gap, comparisons in case.largest_gaps.values():
        if gap.size > UNREMARKABLE_GAP and not said:
            found = [comparison.candidate for comparison in comparisons]
            cause = f"In {named(found)}, the reply and its reference are not bit-equal: {gap}."
            yield warning(f"{cause} The engine's own arithmetic may explain that.", found)
    if false := list(filter(_contradicts_its_ids, case.run.judged)):
        yield fail(f"In {named(false)} the engine's fingerprint is not that of its token IDs.", false)


def _contradicts_its_ids(generation: Generation) -> bool:
    stated, computed = generation.answer.engine_fingerprint, generation.answer.ids_sha256
    return bool(stated and computed and not (len(stated) >= SHORT_FINGERPRINT and computed.startswith(stated)))


def _uncompared_differences(case: Case) -> Iterator[Reason]:
    if astray := [generation for generation in case.run.judged if generation.cancelled and _strays(case, generation)]:
        cause = f"The client dropped {named(astray)}, whose text already differed from the reference."
        yield warning(f"{cause} Let the reply finish, so that it can be compared.", astray)
    unanchored = [group.members for group in case.pairs.groups if group.comparable and not group.references]
    repeats = ([g for g in members if g.complete] for members in unanchored)
    if varying := [g for members in repeats if _vary(members) and not _inherited(case, members) for g in members]:
        cause = f"Repeats of one request differ, and there is no cold reference to judge them by: {named(varying)}."
        level = warning if all(generation.labels.is_warm_up for generation in varying) else inconclusive
        yield level(f"{cause} Send that request with the cache off too.", varying)


def _inherited(case: Case, repeats: Iterable[Generation]) -> bool:
    """Whether replies that differ from each other are each what the baseline gave, or within noise of that."""
    agreements = case.against.agreements if case.against else {}
    return all(g in case.as_in_baseline or agreements.get(g) is Agreement.WITHIN_NOISE for g in repeats)


def _vary(repeats: list[Generation]) -> bool:
    comparisons = [compare_pair(later, repeats[0]) for later in repeats[1:]]
    return any(c.differs_in or too_wide(list(gaps_between(*c.sides))) for c in comparisons)


def _strays(case: Case, dropped: Generation) -> bool:
    group = case.pairs.group_of[dropped.id]
    if not group.comparable or group.unstable or not group.good_references:
        return False
    both = zip(dropped.answer.texts[:2], group.good_references[0].answer.texts[:2], strict=True)
    return not all(whole.strip().startswith(begun.strip().rstrip("\ufffd")) for begun, whole in both)


def _unstable_references(case: Case) -> Iterator[Reason]:
    groups = (group for group in case.pairs.groups if group.unstable and not _inherited(case, group.members))
    if unstable := list(dict.fromkeys(group.unstable for group in groups if group.unstable)):
        first, second = unstable[0]
        message = (
            f"The reference is unstable for {counted(len(unstable), 'request')}, so the cache can be neither blamed"
            f" nor cleared. {sentence(first.title)} and {second.title} are both references, and they differ."
            f" {case.divergences[first, second].describe('first', 'second')}"
            f" {TWO_ENGINES if _from_two_steady_engines(case, first, second) else ONE_ENGINE}"
        )
        yield inconclusive(message, (reference for both in unstable for reference in both))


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
    by_server = (
        grouped(group.references, lambda g: (g.foreign, g.server)) for group in case.pairs.groups if group.unstable
    )
    return not any(_vary(references) for servers in by_server for references in servers.values())


def _negative_controls(case: Case) -> Iterator[Reason]:
    controls = (comparison.candidate for comparison in case.pairs.negative_controls)
    caught = {control.labels.mode for control in controls if case.grades[control.id] is Grade.DIVERGED}
    for mode, roles in case.run.modes.declared.items():
        if len(roles) > 1:
            marked = " and as ".join(sorted(roles)).replace("_", " ")
            yield inconclusive(f"The mode {mode} was marked as {marked}. Give each role a mode of its own.")
        elif roles == {"negative_control"} and mode not in caught:
            message = f"The negative control {mode} never diverged from a reference,"
            message += " so nothing shows that this suite would catch that fault."
            yield fail(message) if case.run.complete else inconclusive(message)
