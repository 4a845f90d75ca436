"""The run proves something: cache hits were compared with references."""

from collections import defaultdict
from collections.abc import Iterator

from receipt.auditors.case import Case, ids
from receipt.auditors.findings import Finding, counted
from receipt.auditors.generations import PREPARATION, Generation


def check(case: Case) -> Iterator[Finding]:
    policy, labels = case.policy, case.run.labels
    if case.outside and not case.outside_differs and not case.outside_references:
        message = (
            "The bundle given with --references has no reply to these requests that was measured cold."
            " Make it with `receipt replay --cold`."
        )
        yield Finding("coverage", "inconclusive", message)
    if not policy.required:
        if not policy.claims:
            yield Finding(
                "coverage",
                "inconclusive",
                "The policy requires no exactness and makes no claim, so nothing is proven. Add a [[claim]].",
            )
        return
    proven = {c.candidate.mode for c in case.compared if case.is_hit(c.candidate) and _can_prove(c.candidate)}
    modes: list[str | None] = [mode for mode in labels.declared if labels.role(mode) == "candidate"]
    by_mode: dict[str | None, list[Generation]] = defaultdict(list)
    for generation in case.judged:
        by_mode[generation.mode].append(generation)
    unproven = [mode for mode in modes or [None] if mode not in proven]
    for mode in unproven:
        subject = f"The mode {mode} has no" if mode else "There is no"
        yield Finding(
            "coverage",
            "inconclusive",
            f"{subject} cache hit that was compared with a reference. {_why(case, by_mode[mode])}",
        )
    compared = case.counts["cache_hits"]
    if case.hits and compared / len(case.hits) < policy.compared_share and not (unproven and not compared):
        message = (
            f"Only {compared:,} of {counted(len(case.hits), 'cache hit')} were compared;"
            f" {policy.compared_share:.0%} must be. {_why_uncompared(case, case.uncompared_hits)}"
        )
        yield Finding("coverage", "inconclusive", message, ids(case.uncompared_hits))


def _can_prove(generation: Generation) -> bool:
    return any(map(str.strip, generation.texts)) and not (generation.workload or "").startswith(PREPARATION)


def _why(case: Case, generations: list[Generation]) -> str:
    complete = [generation for generation in generations if generation.outcome == "complete" and _can_prove(generation)]
    if not case.run.generations:
        return "No generation was recorded. Name the engine with --upstream and send the suite to $RECEIPT_BASE_URL."
    if not generations:
        return "No candidate request was sent. Run the same requests with the cache on, in a mode without --reference."
    if not complete:
        return "No reply was complete and had text, outside a warm-up."
    if hits := list(filter(case.is_hit, complete)):
        return _why_uncompared(case, hits)
    if unknown := [generation for generation in complete if generation.cached_share is None]:
        return (
            f"No reply, counter or log line says how much of {counted(len(unknown), 'prompt')} was cached."
            f" {case.run.engine_of(unknown[0]).report_advice}"
        )
    best = max(complete, key=lambda generation: generation.cached_share or 0)
    seen = (
        f"A hit is {case.policy.hit_share:.0%} of the prompt;"
        f" the best was {best.cached_tokens:,} of {best.prompt_tokens:,} tokens."
    )
    if any(generation.shared_share >= case.policy.hit_share for generation in complete):
        cure = "Prompts were repeated, so use longer prompts: the engine may cache only whole blocks."
    else:
        cure = "Send each prompt again, or use longer prompts that share their opening."
    return f"{seen} {cure}" + (
        " If this mode has the cache off, mark it --reference." if best.mode and not best.cached_tokens else ""
    )


def _why_uncompared(case: Case, hits: list[Generation]) -> str:
    groups = [case.pairs.group_of[hit.id] for hit in hits]
    if any(hit.id in case.pairs.other_weights for hit in hits):
        return "Their references ran other weights. Use one model file in every mode."
    if not any(group.comparable for group in groups):
        return "The requests are sampled. Send temperature 0 or a seed, or set [exactness] deterministic = true."
    if any(group.unstable for group in groups):
        return "Their references disagree with each other."
    return (
        "Send the same requests with the cache off, after `receipt mark --mode off --reference`, or use `receipt"
        " replay --cold`."
    )
