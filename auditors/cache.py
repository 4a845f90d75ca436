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
    return [g for g in server.generations if g.cached_tokens is None and _was_served(g)]


def _was_served(generation: Generation) -> bool:
    return generation.status == 200 or generation.outcome == "cancelled"


def _drop_false_counts(server: Server) -> None:
    engine = server.engine
    for generation in server.generations:
        unmeasured = generation.path.endswith(tuple(engine.false_count_routes))
        if generation.cached_tokens == 0 and (
            unmeasured or not set(generation.usage_keys).isdisjoint(engine.false_zero_keys)
        ):
            generation.cached_tokens = generation.cached_source = None


def _omitted_zeros(server: Server) -> Iterator[tuple[Generation, int]]:
    """A hit shows that reporting is on, but only for its own API: others report with no flag."""
    reporting = {_api(g) for g in server.generations if g.cached_tokens and g.cached_source == "reply"}
    settings = [server.command, *server.info, *(scrape.body for scrape in server.metrics[:1])]
    off = any(re.search(pattern, text) for pattern in server.engine.cache_off for text in settings)
    off = off and not any(re.search(pattern, text) for pattern in server.engine.other_tier for text in settings)
    # A server that has hit plainly has a cache, whatever its settings seem to say.
    off = off and not any(generation.cached_tokens for generation in server.generations)
    for generation in _unknown(server):
        # The running usage of a stream that was dropped never held the count.
        final = generation.prompt_tokens is not None and generation.outcome in ("complete", "empty")
        if off or (server.engine.omits_zero and final and _api(generation) in reporting):
            yield generation, 0


def _api(generation: Generation) -> str:
    return generation.path.replace("/chat/completions", "/completions")


def _from_logs(run: Run, logs: Logs, server: Server) -> Iterator[tuple[Generation, int]]:
    answers: dict[Generation, set[tuple[int, int]]] = defaultdict(set)
    shared = [name for name in logs.names if name not in logs.owners]
    # A log that is nobody's own may hold the lines of any server of this engine.
    neighbours = [g for other in run.servers.values() if other.engine is server.engine for g in other.generations]
    for names, generations in ((server.record.get("logs", []), server.generations), (shared, neighbours)):
        for pattern in map(compile_pattern, server.engine.cached_lines):
            for name in names:
                lines = [line for line in islice(logs.search(name, pattern), limits.EXCHANGES) if _is_counted(line)]
                for generation, line in (*_by_length(lines, generations), *_by_turn(lines, generations)):
                    answers[generation].add((_prompt(line), line.groups["cached"]))
        if answers:
            break
    for generation, counts in answers.items():
        if len(counts) == 1:
            generation.prompt_tokens, cached = counts.pop()  # which a stream with no usage doesn't give either
            yield generation, cached


def _is_counted(line: Line) -> bool:
    return all(isinstance(number, int) and number < 2**53 for number in line.groups.values())


def _prompt(line: Line) -> int:
    return int(line.groups["prompt"] if "prompt" in line.groups else line.groups["cached"] + line.groups["computed"])


def _by_length(lines: list[Line], generations: list[Generation]) -> Iterator[tuple[Generation, Line]]:
    """A line carries no request id, so it is tied by prompt length and time, and only if nothing else fits."""
    alike: dict[int | None, tuple[list[Line], list[Generation]]] = defaultdict(lambda: ([], []))
    for line in lines:
        alike[_prompt(line)][0].append(line)
    for generation in generations:
        alike[generation.prompt_tokens][1].append(generation)
    for pairs in (pairs for group in alike.values() for pairs in _matched(*group)):
        if _in_turn(pairs) or len({line.groups["cached"] for _, line in pairs}) == 1:
            yield from pairs


def _by_turn(lines: list[Line], generations: list[Generation]) -> Iterator[tuple[Generation, Line]]:
    """For requests whose length is unknown: each of a row of them, sent one at a time, has a line of its own."""
    for pairs in _matched(lines, list(filter(_was_served, generations))):
        if _in_turn(pairs) and all(g.prompt_tokens in (None, _prompt(line)) for g, line in pairs):
            yield from pairs


def _matched(lines: list[Line], generations: list[Generation]) -> Iterator[list[tuple[Generation, Line]]]:
    """Each stretch of time that has as many lines as requests."""
    spans: list[tuple[float, float, Line | Generation]] = [(line.after_s, line.until_s, line) for line in lines]
    spans += [(g.start_s, g.end_s + LOGGED_AFTER_S, g) for g in generations]
    for members in _overlapping(spans):
        told = sorted((member for member in members if isinstance(member, Line)), key=lambda line: line.number)
        asked = [member for member in members if isinstance(member, Generation)]
        if len(told) == len(asked):
            yield list(zip(asked, told, strict=True))


def _in_turn(pairs: list[tuple[Generation, Line]]) -> bool:
    return all(earlier.end_s <= later.start_s for (earlier, _), (later, _) in pairwise(pairs)) and all(
        g.start_s <= line.until_s and line.after_s <= g.end_s + LOGGED_AFTER_S for g, line in pairs
    )


def _overlapping(spans: list[tuple[float, float, Line | Generation]]) -> list[list[Line | Generation]]:
    clusters: list[list[Line | Generation]] = []
    until_s = -1.0
    for start_s, end_s, member in sorted(spans, key=lambda span: span[0]):
        if start_s > until_s:
            clusters.append([])
        clusters[-1].append(member)
        until_s = max(until_s, end_s)
    return clusters
