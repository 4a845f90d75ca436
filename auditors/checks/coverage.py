"""The run proves something: cache hits were compared with references."""

from collections.abc import Iterator

from receipt.auditors.case import Case
from receipt.auditors.checks.reasons import Reason, inconclusive, warning
from receipt.auditors.judge.pairing import pin_disagreements
from receipt.auditors.run.generation import Generation
from receipt.auditors.run.run import grouped
from receipt.auditors.wording import counted

THIN_SHARE = 0.25


def check(case: Case) -> Iterator[Reason]:
    """Call a run inconclusive if too little of it was compared, and say what to send."""
    policy, modes = case.policy, case.run.modes
    usable = case.outside and not pin_disagreements(case.run, case.outside)
    if usable and not any(reference.foreign for reference in case.pairs.references):
        cause = "The bundle given with --references has no cold reply to any of these requests."
        yield inconclusive(f"{cause} Make it with `receipt replay --cold`.")
    if case.rests_on_baseline:  # The check `baseline` says whether enough was compared.
        return
    if not policy.required:
        if not policy.claims:
            cause = "The policy requires no exactness and makes no claim, so nothing is proven."
            yield inconclusive(f"{cause} Add a [[claim]].")
        return
    crossed = {crossing.hit for crossing in case.crossed}
    hits = [hit for hit in case.hits if not hit.labels.is_warm_up]
    compared = {hit for hit in hits if hit.id in case.grades and hit not in crossed}
    proven = {hit.labels.mode for hit in compared if _can_prove(hit)}
    wanted: list[str | None] = [mode for mode in modes.declared if modes.role(mode) == "candidate"]
    by_mode = grouped(case.run.judged, lambda generation: generation.labels.mode)
    only_controls = {cold.generation.labels.mode for cold in case.run.cold_requests} - by_mode.keys()
    wanted = [mode for mode in wanted if mode not in only_controls]
    unproven = [mode for mode in wanted or [None] if mode not in proven]
    for mode in unproven:
        subject = f"The mode {mode} has no" if mode else "There is no"
        yield inconclusive(f"{subject} cache hit that was compared with a reference. {_why(case, by_mode[mode])}")
    if compared and len(compared) / len(hits) < policy.compared_share:
        cause = f"Only {len(compared):,} of {counted(len(hits), 'cache hit')} were compared,"
        cause += f" and a pass needs {policy.compared_share:.0%}."
        rest = [hit for hit in hits if hit not in compared]
        yield inconclusive(f"{cause} {_why_uncompared(case, rest)}", rest)
    if not unproven:
        yield from _unmet_references(case)
        yield from _thin_modes(case)


def _unmet_references(case: Case) -> Iterator[Reason]:
    """A suite that stopped sending its prompts to the candidate has tested only those that it did send."""
    met = {
        reference.asked.key
        for group in case.pairs.groups
        if any(g.complete and g.labels.role != "reference" and not g.labels.is_warm_up for g in group.members)
        for reference in group.references
    }
    declared = [g for g in case.run.judged if g.labels.role == "reference" and g.complete and not g.labels.is_warm_up]
    for mode, references in grouped(declared, lambda generation: generation.labels.mode).items():
        requests = {reference.asked.key for reference in references}
        if len(requests & met) / len(requests) < case.policy.compared_share:
            cause = f"Only {len(requests & met):,} of the {len(requests):,} requests of the reference mode {mode} were"
            cause += f" also answered with the cache on, and a pass needs {case.policy.compared_share:.0%}."
            unmet = [reference for reference in references if reference.asked.key not in met]
            yield inconclusive(f"{cause} Send the same requests in every mode.", unmet)


def _can_prove(generation: Generation) -> bool:
    answer = generation.answer
    return (answer.has_other_output or any(map(str.strip, answer.texts))) and not generation.labels.is_warm_up


def _why(case: Case, generations: list[Generation]) -> str:
    complete = [generation for generation in generations if generation.complete and _can_prove(generation)]
    if not case.run.generations:
        return (
            "No generation was recorded. Name the engine with --upstream and send the suite to $RECEIPT_BASE_URL."
            " For an engine without HTTP, use `receipt step --reply` or $RECEIPT_GENERATIONS."
        )
    if not generations:
        return "No candidate request was sent. Run the same requests with the cache on, in a mode without --reference."
    if not complete:
        return "Apart from warm-ups, no reply was complete and had generated output."
    if hits := list(filter(case.is_hit, complete)):
        return _why_uncompared(case, hits)
    if unknown := [generation for generation in complete if generation.cached.share is None]:
        advice = case.run.engine_of(unknown[0]).report_advice
        return f"No reply, counter or log line says how much of {counted(len(unknown), 'prompt')} was cached. {advice}"
    best = max(complete, key=lambda generation: generation.cached.share or 0)
    advice = "Send each prompt again, or use longer prompts that share their opening."
    if any(generation.history.shared_share >= case.policy.hit_share for generation in complete):
        advice = "Prompts were repeated, so use longer prompts: the engine may cache only whole blocks."
    if best.labels.mode and not best.cached.tokens:
        advice += " If this mode has the cache off, mark it --reference."
    return (
        f"A hit needs {case.policy.hit_share:.0%} of the prompt to be cached, and the best was"
        f" {best.cached.tokens:,} of {best.cached.prompt_tokens:,} tokens. {advice}"
    )


def _why_uncompared(case: Case, hits: list[Generation]) -> str:
    groups = [case.pairs.group_of[hit.id] for hit in hits]
    if set(hits) <= {crossing.hit for crossing in case.crossed}:
        return "The hits came from under another salt or load. Send each prompt again under its own."
    if any(group.other_weights for group in groups):
        return "Their references ran other weights. Use one model file in every mode."
    if not any(group.comparable for group in groups):
        return "The requests are sampled. Send temperature 0 or a seed, or set [exactness] deterministic = true."
    if any(group.unstable for group in groups):
        return "Their references disagree with each other."
    how = "after `receipt mark --mode off --reference`"
    if not all(hit.reported for hit in hits):
        how += ", or use `receipt replay --cold`"
    return f"Send the same requests with the cache off, {how}."


def _thin_modes(case: Case) -> Iterator[Reason]:
    """One mode's coverage of the references says nothing about another's, so a mode that did far less is named."""
    compared = grouped(case.pairs.compared, lambda comparison: comparison.candidate.labels.mode)
    sizes = {mode: len({c.candidate.asked.key for c in found}) for mode, found in compared.items() if mode}
    most = max(sizes.values(), default=0)
    for mode, size in sizes.items():
        if size < THIN_SHARE * most:
            cause = f"The mode {mode} was compared on only {counted(size, 'request')}, and another mode on {most:,}."
            yield warning(f"{cause} The verdict says much less about {mode}.")
