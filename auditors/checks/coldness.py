"""References are cold, and so is the first request after a flush."""

from bisect import bisect_left
from collections.abc import Iterator

from receipt.auditors.case import Case, ids, named, sentence
from receipt.auditors.findings import Finding, listed
from receipt.auditors.generations import Generation


def check(case: Case) -> Iterator[Finding]:
    declared = [generation for generation in case.judged if generation.role == "reference"]
    if warm := [generation for generation in declared if (generation.cached_tokens or 0) > 0]:
        message = (
            f"A reference was served from a cache: {named(warm)}, with {_cached(warm[0])}."
            " Turn off every tier, disk included."
        )
        yield Finding("coldness", "fail", message, ids(warm))
    if unknown := [
        generation for generation in declared if generation.outcome == "complete" and generation.cached_tokens is None
    ]:
        message = (
            f"Nothing shows that the reference in {named(unknown)} was cold."
            f" {case.run.engine_of(unknown[0]).report_advice}"
        )
        yield Finding("coldness", "inconclusive", message, ids(unknown))
    promised = {flush.id for flush in case.run.flushes if flush.succeeded and flush.whole}
    if stale := [g for g in case.judged if g.after_flush in promised and _stayed_warm(case, g)]:
        first = stale[0]
        message = (
            f"The flush in exchange {first.after_flush} reported success, but the next request had {_cached(first)}."
            f" {sentence(named(stale))} should have been cold."
        )
        yield Finding("coldness", "fail", message, tuple(sorted({*ids(stale), *(g.after_flush or 0 for g in stale)})))
    if failed := [flush for flush in case.run.flushes if not flush.succeeded]:
        answers = listed(f"exchange {flush.id} ({flush.status or 'no reply'})" for flush in failed)
        yield Finding(
            "coldness",
            "warning",
            f"A flush didn't report success, and doesn't count as one: {answers}.",
            tuple(flush.id for flush in failed),
        )


def _cached(generation: Generation) -> str:
    return f"{generation.cached_tokens:,} of {generation.prompt_tokens or 0:,} tokens cached"


def _stayed_warm(case: Case, first: Generation) -> bool:
    """Of requests that ran together, any may have been served first and warmed the cache for the others."""
    if not first.cached_tokens or first.live > 1 or not first.server:
        return False
    generations = case.run.servers[first.server].generations
    start = bisect_left(generations, first.id, key=lambda generation: generation.id)
    end = bisect_left(generations, first.end_s, key=lambda generation: generation.start_s)
    return all(generation.cached_tokens for generation in generations[start:end])
