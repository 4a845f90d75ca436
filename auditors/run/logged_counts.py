"""Finds cached counts in an engine's log.

A log line carries no request id. It is tied to a request by prompt length and time, and only if no other request fits.
"""

from collections import defaultdict
from collections.abc import Iterator
from itertools import islice, pairwise

from receipt.auditors.run.generation import Cached, Generation, Source
from receipt.auditors.run.logs import Line
from receipt.auditors.run.run import Run, grouped
from receipt.auditors.run.servers import Server
from receipt.schemas import limits
from receipt.schemas.patterns import compile_pattern

LOGGED_AFTER_S = 0.25  # an engine may log a request just after it has answered
Match = tuple[Generation, Line]


def cached_from_logs(run: Run, server: Server, generations: list[Generation]) -> Iterator[tuple[int, Cached]]:
    """The id and the count of each generation about which the log says exactly one thing."""
    answers: dict[int, set[Cached]] = defaultdict(set)
    unowned = [name for name in run.logs.names if name not in run.logs.owners]
    # A log that belongs to no one server may hold the lines of any server of this engine.
    neighbours = [g for other in run.serving if other.engine is server.engine for g in run.on_server[other.id]]
    for names, asked in ((server.process.logs, generations), (unowned, neighbours)):
        for pattern in map(compile_pattern, server.engine.cached_lines):
            for name in names:
                lines = list(filter(_has_counts, islice(run.logs.search(name, pattern), limits.EXCHANGES)))
                for generation, line in (*_by_length(lines, asked), *_by_turn(lines, asked)):
                    answers[generation.id].add(Cached(line.groups["cached"], _prompt(line), Source.LOG))
        if answers:
            break
    return ((number, counts.pop()) for number, counts in answers.items() if len(counts) == 1)


def _has_counts(line: Line) -> bool:
    return all(isinstance(number, int) and number < 2**53 for number in line.groups.values())


def _prompt(line: Line) -> int:
    return int(line.groups["prompt"] if "prompt" in line.groups else line.groups["cached"] + line.groups["computed"])


def _by_length(lines: list[Line], generations: list[Generation]) -> Iterator[Match]:
    """Among prompts of one length, the lines fit if the requests took turns or if all the lines agree."""
    asked = grouped(generations, lambda generation: generation.cached.prompt_tokens)
    for length, alike in grouped(lines, _prompt).items():
        for matches in _matched(alike, asked[length]):
            if _in_turn(matches) or len({line.groups["cached"] for _, line in matches}) == 1:
                yield from matches


def _by_turn(lines: list[Line], generations: list[Generation]) -> Iterator[Match]:
    """Where prompt lengths are unknown, requests that were sent one at a time have one line each, in order."""
    for matches in _matched(lines, [generation for generation in generations if generation.served]):
        if _in_turn(matches) and all(g.cached.prompt_tokens in (None, _prompt(line)) for g, line in matches):
            yield from matches


def _matched(lines: list[Line], generations: list[Generation]) -> Iterator[list[Match]]:
    """Requests and lines side by side, for each stretch of time that has as many of one as of the other."""
    spans: list[tuple[float, float, Line | Generation]] = [(line.after_s, line.until_s, line) for line in lines]
    spans += [(g.start_s, g.end_s + LOGGED_AFTER_S, g) for g in generations]
    stretches: list[list[Line | Generation]] = []
    until_s = -1.0
    for start_s, end_s, member in sorted(spans, key=lambda span: span[0]):
        if start_s > until_s:
            stretches.append([])
        stretches[-1].append(member)
        until_s = max(until_s, end_s)
    for members in stretches:
        told = sorted((member for member in members if isinstance(member, Line)), key=lambda line: line.number)
        asked = [member for member in members if isinstance(member, Generation)]
        if len(told) == len(asked):
            yield list(zip(asked, told, strict=True))


def _in_turn(matches: list[Match]) -> bool:
    return all(earlier.end_s <= later.start_s for (earlier, _), (later, _) in pairwise(matches)) and all(
        g.start_s <= line.until_s and line.after_s <= g.end_s + LOGGED_AFTER_S for g, line in matches
    )
