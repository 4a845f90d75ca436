"""Settles each generation's cached count: from its reply, else from counters or log lines, else it stays unknown."""

from collections.abc import Iterator
from dataclasses import replace

from receipt.auditors.run.counters import cached_from_counters
from receipt.auditors.run.generation import Cached, Generation, Source
from receipt.auditors.run.logged_counts import cached_from_logs
from receipt.auditors.run.run import Run, grouped
from receipt.auditors.run.servers import Server


def with_cached_counts(run: Run, server: Server) -> list[Generation]:
    """One server's generations, each with the best cached count that the bundle offers for it."""
    generations = [_without_false_zero(server, generation) for generation in run.on_server[server.id]]
    for source in (cached_from_counters, cached_from_logs, _shortfalls, _omitted_zeros):
        if any(g.cached.tokens is None and g.served for g in generations):
            found = dict(source(run, server, generations))
            generations = [
                replace(g, cached=found[g.id]) if g.id in found and g.cached.tokens is None else g for g in generations
            ]
    return generations


def _without_false_zero(server: Server, generation: Generation) -> Generation:
    """Some engines write a 0 that they never measured."""
    engine, cached = server.engine, generation.cached
    unmeasured = generation.asked.path.endswith(tuple(engine.false_count_routes))
    if cached.tokens == 0 and (unmeasured or not set(cached.usage_keys).isdisjoint(engine.false_zero_keys)):
        return replace(generation, cached=Cached(None, cached.prompt_tokens))
    return generation


def _shortfalls(run: Run, server: Server, generations: list[Generation]) -> Iterator[tuple[int, Cached]]:
    """Where an engine counts only the prompt tokens that it computed, a reference's count is the prompt's length.

    A reply that counted fewer took at least the difference from the cache. One such reply shows that it counts so.
    """
    if not server.engine.may_count_only_computed:
        return
    counts = {g: g.cached.prompt_tokens for g in generations if g.cached.prompt_tokens and not g.asked.stream}
    found: dict[int, Cached] = {}
    for alike in grouped(counts, lambda generation: generation.asked.prompt_digest).values():
        if any(generation.labels.role == "reference" for generation in alike):
            length = max(counts[generation] for generation in alike)
            found |= {g.id: Cached(length - counts[g], length, Source.SHORTFALL) for g in alike}
    if any(cached.tokens for cached in found.values()):
        yield from found.items()


def _omitted_zeros(run: Run, server: Server, generations: list[Generation]) -> Iterator[tuple[int, Cached]]:
    """A missing count means 0 where the cache is off, or where the engine is known to report only its hits.

    One reported hit shows that reporting is on, but only for that API, because an engine's APIs have separate switches.
    """
    reporting = {_api(g) for g in generations if g.cached.tokens and g.cached.source is Source.REPLY}
    # A server that has had a hit plainly has a cache, whatever its settings seem to say.
    off = server.cache_is_off and not any(generation.cached.tokens for generation in generations)
    for g in generations:
        # A dropped stream ends before the usage that would have held the count.
        final = g.cached.prompt_tokens is not None and g.answer.outcome in ("complete", "empty") and g.answer.ended
        cold = off and not server.is_overridden(g)
        if g.served and (cold or (server.engine.omits_zero and final and _api(g) in reporting)):
            yield g.id, Cached(0, g.cached.prompt_tokens, Source.OMITTED)


def _api(generation: Generation) -> str:
    return generation.asked.path.replace("/chat/completions", "/completions")
