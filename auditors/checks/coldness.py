"""References are cold, and so is the first request after a flush."""

from bisect import bisect_left
from collections.abc import Iterator
from itertools import chain

from receipt.auditors.case import Case
from receipt.auditors.facts.reuse import Boundary
from receipt.auditors.findings import Reason, Rule, ids
from receipt.auditors.run.generation import Generation, named
from receipt.auditors.run.run import grouped
from receipt.auditors.run.traffic import Flushed
from receipt.schemas.wording import listed, sentence

WARM_REFERENCE = Rule("reference-was-warm", "fail", "A request in a reference mode was served from a cache.")
NOT_SHOWN_COLD = Rule(
    "not-shown-cold", "inconclusive", "Nothing shows that a reference was cold, or that a hit was fresh."
)
NOT_CLEARED = Rule(
    "cache-not-cleared", "fail", "A hit used what was cached before a flush, or before other weights were loaded."
)
FLUSH_FAILED = Rule("flush-failed", "warning", "A flush didn't report success, so the cache may not have been cleared.")
SALTS_SHARE = Rule("salts-share-cache", "fail", "A hit used what was cached under another salt.")
SALT_IGNORED = Rule(
    "salt-ignored", "warning", "A hit crossed salts, but the engine or the suite wasn't known to use them."
)


def check(case: Case) -> Iterator[Reason]:
    """Fail a request that had cached tokens although it was a reference, followed a flush, or had a salt of its own."""
    yield from _references(case)
    yield from _flushes(case)
    yield from _crossings(case)


def _references(case: Case) -> Iterator[Reason]:
    declared = case.run.declared_references
    if warm := [generation for generation in declared if (generation.cached.tokens or 0) > 0]:
        cause = f"A reference was served from a cache: {named(warm)}, with {_cached(warm[0])}."
        yield WARM_REFERENCE.found(cause, "Turn off every tier of the cache in that mode, including any on disk.", warm)
    if unknown := [g for g in declared if g.complete and g.cached.tokens is None and _needs_count(case, g)]:
        advice = case.run.engine_of(unknown[0]).report_advice
        yield NOT_SHOWN_COLD.found(f"Nothing shows that the reference in {named(unknown)} was cold.", advice, unknown)


def _flushes(case: Case) -> Iterator[Reason]:
    promised = {flush.id for flush in case.run.flushes if _promises_cold_start(case, flush)}
    if stale := [g for g in case.run.judged if g.history.after_flush in promised and _stayed_warm(case, g)]:
        flushes = [generation.history.after_flush or 0 for generation in stale]
        cause = (
            f"The flush in exchange {flushes[0]} reported success, but the next request had {_cached(stale[0])}."
            f" {sentence(named(stale))} should have been cold."
        )
        yield NOT_CLEARED.found(cause)._replace(exchanges=tuple(sorted({*ids(stale), *flushes})))
    if failed := [flush for flush in case.run.flushes if not flush.succeeded]:
        answers = listed(f"exchange {flush.id} ({flush.status or 'no reply'})" for flush in failed)
        cause = f"A flush didn't report success, so the cache is not taken to have been cleared: {answers}."
        yield FLUSH_FAILED.found(cause)._replace(exchanges=tuple(flush.id for flush in failed))


def _needs_count(case: Case, reference: Generation) -> bool:
    """Most engines report no cached count for embeddings and scores. That matters only if a candidate claims a hit."""
    return not reference.answer.vectors or any(map(case.is_hit, case.pairs.group_of[reference.id].members))


def _promises_cold_start(case: Case, flush: Flushed) -> bool:
    """A flush clears only the engine's own memory, unless it asks for more."""
    has_more = flush.server is not None and case.run.servers[flush.server].has_other_tier
    return flush.route.whole and (flush.every_tier or not has_more)


def _crossings(case: Case) -> Iterator[Reason]:
    """Hits on what was cached under another salt, or before an adapter was loaded again."""
    by_boundary = grouped(case.crossed, lambda crossing: crossing.boundary)
    stale, reloaded, salted = (
        [(hit, source) for _, hit, source in by_boundary[boundary]]
        for boundary in (Boundary.OTHER_FILE, Boundary.SAME_FILE, Boundary.SALT)
    )
    if reloaded:
        hit, source = reloaded[0]
        cause = f"Exchange {hit.id} had {_cached(hit)}, which date from exchange {source.id}, before the same file was"
        advice = "If the file had changed, they are stale. Send the request cold after the load too."
        yield NOT_SHOWN_COLD.found(f"{cause} loaded again.", advice, chain(*reloaded))
    if stale:
        hit, source = stale[0]
        cause = f"Exchange {hit.id} had {_cached(hit)}, which date from exchange {source.id}, before the server loaded"
        yield NOT_CLEARED.found(
            f"{cause} another adapter or other weights for it.", "A load must clear them.", chain(*stale)
        )
    if salted:
        hit, source = salted[0]
        cause = f"Cache salts don't isolate: exchange {hit.id} had {_cached(hit)}, which only exchange {source.id},"
        cause += " under another salt, can explain. Such hits earn no pass."
        if not any(case.run.engine_of(hit).salt_fields for hit, _ in salted):
            yield SALT_IGNORED.found(cause, "This engine isn't known to honour salts.", chain(*salted))
        elif any(hit.asked.salt and source.asked.salt for hit, source in salted):
            yield SALTS_SHARE.found(cause, "Make the salt part of the key of every cached block.", chain(*salted))
        else:  # with only one salt in play, the suite wasn't testing salts, and a warm server is the likelier cause
            yield SALT_IGNORED.found(
                cause, "Or was the server sent this prompt before the recording began?", chain(*salted)
            )


def _cached(generation: Generation) -> str:
    return f"{generation.cached.tokens:,} of {generation.cached.prompt_tokens or 0:,} tokens cached"


def _stayed_warm(case: Case, first: Generation) -> bool:
    """Of requests that ran together, any one may have been served first and warmed the cache for the others."""
    if not first.cached.tokens or first.history.live > 1:
        return False
    generations = case.run.on_server[first.server]
    start = bisect_left(generations, first.id, key=lambda generation: generation.id)
    end = bisect_left(generations, first.end_s, key=lambda generation: generation.start_s)
    return all(generation.cached.tokens for generation in generations[start:end])
