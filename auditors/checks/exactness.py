"""Each candidate equals its references, and each negative control doesn't."""

from collections.abc import Iterator

from receipt.auditors.case import Case, ids, named, sentence, titled
from receipt.auditors.evidence import LOCATED
from receipt.auditors.findings import Finding, counted
from receipt.auditors.generations import Generation
from receipt.auditors.pairing import LEAST_STRENGTH, SHORT_FINGERPRINT, Comparison

COUNTED = {
    "completion tokens": "completion_tokens",
    "prompt tokens": "prompt_tokens",
    "engine fingerprint": "engine_fingerprint",
}


def check(case: Case) -> Iterator[Finding]:
    diverged = case.with_result("diverged")
    for comparison in diverged[:LOCATED]:
        yield Finding(
            "exactness", "fail", _explain(case, comparison), ids([comparison.reference, comparison.candidate])
        )
    if rest := [comparison.candidate for comparison in diverged[LOCATED:]]:
        yield Finding(
            "exactness",
            "fail",
            f"{counted(len(rest), 'more reply', 'more replies')} diverged: {named(rest)}.",
            ids(rest),
        )
    if excused := [comparison.candidate for comparison in case.with_result("within_tolerance")]:
        message = (
            f"{sentence(named(excused))} diverged, within the policy's tolerance of {case.policy.tolerance:g} nats."
        )
        yield Finding("exactness", "warning", message, ids(excused))
    least = LEAST_STRENGTH[case.policy.evidence]
    if weak := [comparison.candidate for comparison in case.with_result("exact") if comparison.strength < least]:
        message = (
            f"The policy wants {case.policy.evidence} as evidence, which {named(weak)} or their references lack."
            " Ask the engine for them in every request."
        )
        yield Finding("exactness", "inconclusive", message, ids(weak))
    if false := list(filter(_contradicts_its_ids, case.judged)):
        yield Finding(
            "exactness", "fail", f"In {named(false)} the engine's fingerprint is not that of its token IDs.", ids(false)
        )
    if astray := [g for g in case.judged if g.outcome == "cancelled" and _strays(case, g)]:
        message = (
            f"The client dropped {named(astray)}, whose text had already left its reference's."
            " Let it finish, to have it compared."
        )
        yield Finding("exactness", "warning", message, ids(astray))
    unanchored = [group.members for group in case.pairs.groups if group.comparable and not group.references]
    repeats = ([g for g in members if g.outcome == "complete" and g.role == "candidate"] for members in unanchored)
    if varying := [g for members in repeats if len({g.fingerprint for g in members}) > 1 for g in members]:
        message = (
            f"Repeats of one request differ, and none is a cold reference to judge them by: {named(varying)}."
            " Send it with the cache off too."
        )
        yield Finding("exactness", "warning", message, ids(varying))
    yield from _unstable(case)
    yield from _negative_controls(case)


def _explain(case: Case, comparison: Comparison) -> str:
    reference, candidate = comparison.reference, comparison.candidate
    parts = [f"{sentence(titled(candidate))} differs from its reference, {titled(reference)}."]
    parts.append(case.divergences[reference, candidate].describe("reference", "candidate"))
    if field := COUNTED.get(comparison.differs_in):
        parts.append(
            f"{sentence(comparison.differs_in)}:"
            f" reference {getattr(reference, field)}, candidate {getattr(candidate, field)}."
        )
    elif comparison.differs_in != "text":
        parts.append(f"They differ in {comparison.differs_in}.")
    if reference.stream != candidate.stream:
        parts.append("The two differ in streaming too, so the fault may lie there and not in the cache.")
    return " ".join(parts)


def _strays(case: Case, dropped: Generation) -> bool:
    group = case.pairs.group_of[dropped.id]
    if not group.comparable or group.unstable or not group.good_references:
        return False
    both = zip(dropped.texts[:2], group.good_references[0].texts[:2], strict=True)
    return not all(whole.strip().startswith(begun.strip().rstrip("\ufffd")) for begun, whole in both)


def _contradicts_its_ids(generation: Generation) -> bool:
    stated, computed = generation.engine_fingerprint, generation.ids_sha256
    return bool(stated and computed and not (len(stated) >= SHORT_FINGERPRINT and computed.startswith(stated)))


def _unstable(case: Case) -> Iterator[Finding]:
    unstable = list(dict.fromkeys(group.unstable for group in case.pairs.groups if group.unstable))
    if unstable:
        first, second = unstable[0]
        message = (
            f"The reference is unstable for {counted(len(unstable), 'request')}, so the cache can't be blamed or"
            " cleared."
            f" {sentence(titled(first))} and {titled(second)} are both references, and differ."
            f" {case.divergences[first, second].describe('first', 'second')}"
            " Make the engine deterministic: one request at a time, or its batch-invariant mode."
        )
        yield Finding("exactness", "inconclusive", message, ids(g for both in unstable for g in both))


def _negative_controls(case: Case) -> Iterator[Finding]:
    labels = case.run.labels
    caught = {c.candidate.mode for c in case.pairs.comparisons.values() if c.result == "diverged"}
    for mode, roles in labels.declared.items():
        if len(roles) > 1:
            yield Finding(
                "exactness",
                "inconclusive",
                f"The mode {mode} was marked as {' and as '.join(sorted(roles))}. Name them apart.",
            )
        elif labels.role(mode) == "negative_control" and mode not in caught:
            message = (
                f"The negative control {mode} never diverged from a reference, so this suite isn't shown to catch that"
                " fault."
            )
            yield Finding("exactness", "fail" if case.run.complete else "inconclusive", message)
