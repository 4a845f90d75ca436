"""Settles each generation's cached count: from its reply, else from counters or log lines, else it is unknown."""

import re
from collections import defaultdict
from collections.abc import Iterator
from itertools import islice, pairwise

from receipt.auditors.counters import cached_from_counters
from receipt.auditors.generations import Generation
from receipt.auditors.logs import Line, Logs, compile_pattern
from receipt.auditors.run import Run, Server
from receipt.schemas import limits

LOGGED_AFTER_S = 0.25  # an engine may log a request just after it has answered


def settle_cached_counts(run: Run, logs: Logs) -> None:
    for server in run.servers.values():
        _drop_false_counts(server)
    for server in run.servers.values():
        for source, found in (
            ("counters", cached_from_counters(server)),
            ("log", _from_logs(run, logs, server)),
            ("omitted", _omitted_zeros(server)),
        ):
            if _unknown(server):
                for generation, cached in list(found):
                    if generation.cached_tokens is None:
                        generation.cached_tokens, generation.cached_source = cached, source


def _unknown(server: Server) -> list[Generation]:
    return [g for g in server.generations if g.cached_tokens is None and g.prompt_tokens is not None]


def _drop_false_counts(server: Server) -> None:
    engine = server.engine
    for generation in server.generations:
        unmeasured = generation.path.endswith(tuple(engine.false_count_routes))
        if generation.cached_tokens == 0 and (
            unmeasured or not set(generation.usage_keys).isdisjoint(engine.false_zero_keys)
        ):
            generation.cached_tokens = generation.cached_source = None


def _omitted_zeros(server: Server) -> Iterator[tuple[Generation, int]]:
    """A hit shows that reporting is on, but only for its own route: others report with no flag."""
    reporting = {g.path for g in server.generations if g.cached_tokens and g.cached_source == "reply"}
    settings = [server.command, *server.info, *(scrape.body for scrape in server.metrics[:1])]
    off = any(re.search(pattern, text) for pattern in server.engine.cache_off for text in settings)
    # A server that has hit plainly has a cache, whatever its settings seem to say.
    off = off and not any(generation.cached_tokens for generation in server.generations)
    for generation in _unknown(server):
        if off or (server.engine.omits_zero and generation.path in reporting):
            yield generation, 0


def _from_logs(run: Run, logs: Logs, server: Server) -> Iterator[tuple[Generation, int]]:
    answers: dict[Generation, set[int]] = defaultdict(set)
    shared = [name for name in logs.names if name not in logs.owners]
    # A log that is nobody's own may hold the lines of any server of this engine.
    neighbours = [g for other in run.servers.values() if other.engine is server.engine for g in other.generations]
    for names, generations in ((server.record.get("logs", []), server.generations), (shared, neighbours)):
        for pattern in map(compile_pattern, server.engine.cached_lines):
            for name in names:
                lines = list(islice(logs.search(name, pattern), limits.EXCHANGES))
                for generation, cached in _attribute(lines, generations):
                    answers[generation].add(cached)
        if answers:
            break
    return ((generation, min(counts)) for generation, counts in answers.items() if len(counts) == 1)


def _attribute(lines: list[Line], generations: list[Generation]) -> Iterator[tuple[Generation, int]]:
    """A line carries no request id, so it is tied by prompt length and time, and only if nothing else fits."""
    spans: dict[object, list[tuple[float, float, Line | Generation]]] = defaultdict(list)
    for line in lines:
        if isinstance(line.groups["cached"], int):
            spans[line.groups["prompt"]].append((line.after_s, line.until_s, line))
    for generation in generations:
        if generation.prompt_tokens in spans:
            spans[generation.prompt_tokens].append((generation.start_s, generation.end_s + LOGGED_AFTER_S, generation))
    for members in (cluster for group in spans.values() for cluster in _overlapping(group)):
        told = sorted((member for member in members if isinstance(member, Line)), key=lambda line: line.number)
        asked = [member for member in members if isinstance(member, Generation)]
        if len(told) != len(asked):
            continue
        pairs = list(zip(asked, told, strict=True))
        in_turn = all(earlier.end_s <= later.start_s for earlier, later in pairwise(asked))
        timely = all(g.start_s <= line.until_s and line.after_s <= g.end_s + LOGGED_AFTER_S for g, line in pairs)
        if (in_turn and timely) or len({line.groups["cached"] for line in told}) == 1:
            yield from ((generation, line.groups["cached"]) for generation, line in pairs)


def _overlapping(spans: list[tuple[float, float, Line | Generation]]) -> list[list[Line | Generation]]:
    clusters: list[list[Line | Generation]] = []
    until_s = -1.0
    for start_s, end_s, member in sorted(spans, key=lambda span: span[0]):
        if start_s > until_s:
            clusters.append([])
        clusters[-1].append(member)
        until_s = max(until_s, end_s)
    return clusters
