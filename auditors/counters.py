"""Reads an engine's Prometheus counters, and sets them beside the recorded replies."""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import asdict
from itertools import accumulate
from typing import NamedTuple

from receipt.auditors.generations import Generation
from receipt.auditors.run import Scrape, Server

MAX_LINE_CHARACTERS = 1 << 14
OUR_AMOUNTS: dict[str, Callable[[Generation], int | None]] = {
    "queried": lambda g: g.prompt_tokens,
    "prompt": lambda g: g.prompt_tokens,
    "computed": lambda g: (
        None if g.prompt_tokens is None or g.cached_tokens is None else g.prompt_tokens - g.cached_tokens
    ),
    "cached": lambda g: g.cached_tokens,
    "completion": lambda g: g.completion_tokens,
}


class Series(NamedTuple):
    name: str
    labels: tuple[tuple[str, str], ...]
    value: float


class Total(NamedTuple):
    """One counter over a stretch in which the recording is whole."""

    server: int
    kind: str
    name: str
    theirs: int
    ours: int
    all_known: bool  # a cancelled stream, say, reports no counts
    last: int  # what the last reply added, which a scrape may not show yet


def series(body: str, only: tuple[str, ...] = ("",)) -> Iterator[Series]:
    """Line by line, so that one bad line spoils no other, and names stay as they were sent."""
    from prometheus_client.parser import text_string_to_metric_families  # slow to import, and often not needed

    for line in body.split("\n"):
        if line.startswith(only) and line[:1] not in ("#", "") and len(line) < MAX_LINE_CHARACTERS:
            with suppress(ValueError, IndexError, OverflowError):
                for family in text_string_to_metric_families(line):
                    for sample in family.samples:
                        labels = tuple(sorted((name, value) for name, value in sample.labels.items() if value))
                        yield Series(sample.name, labels, float(sample.value))


def rise(server: Server, kind: str, before: Scrape, after: Scrape) -> int | None:
    """None if the engine has no such counter, or it fell: that is a restart."""
    counters = server.engine.counters
    if not (name := asdict(counters)[kind]):
        return None
    names = (name, counters.cached_elsewhere) if kind == "cached" and counters.cached_elsewhere else (name,)
    old, new = (
        {(row.name, row.labels): row.value for row in series(scrape.body, names) if row.name in names}
        for scrape in (before, after)
    )
    if not new:
        return 0 if kind == "cached" and counters.absent_is_zero and not old else None
    rises = [value - old.get(key, 0.0) for key, value in new.items()]
    return (
        round(sum(rises))
        if old.keys() <= new.keys() and all(0 <= step < 2**53 and math.isfinite(step) for step in rises)
        else None
    )


def quiet_stretches(server: Server) -> list[tuple[Scrape, int]]:
    """The scrapes during which no generation was in flight, each with the number that had begun by then."""
    starts = [generation.start_s for generation in server.generations]
    busy_until = list(accumulate((generation.end_s for generation in server.generations), max, initial=0.0))
    begun = [(scrape, bisect_left(starts, scrape.end_s)) for scrape in server.metrics]
    return [(scrape, number) for scrape, number in begun if busy_until[number] <= scrape.start_s]


def cached_from_counters(server: Server) -> Iterator[tuple[Generation, int]]:
    """Only where one request lies between two scrapes, and another counter rose by just that request's amount."""
    quiet = quiet_stretches(server)
    numbers = [number for _, number in quiet]
    for index, generation in enumerate(server.generations):
        before, after = bisect_right(numbers, index) - 1, bisect_right(numbers, index + 1) - 1
        if generation.cached_tokens is not None or not generation.prompt_tokens or before < 0:
            continue
        if (numbers[before], numbers[after]) != (index, index + 1):
            continue
        rises = {kind: rise(server, kind, quiet[before][0], quiet[after][0]) for kind in OUR_AMOUNTS}
        computed = (rises["computed"] or 0) if generation.completion_tokens else 0
        prompts = {rises["prompt"], rises["queried"] or None} - {None}  # queries stay flat with the cache off
        if prompts == {generation.prompt_tokens} and rises["cached"] is not None:
            yield generation, rises["cached"]
        elif rises["completion"] == generation.completion_tokens and 0 < computed <= generation.prompt_tokens:
            yield generation, generation.prompt_tokens - computed


def totals(server: Server) -> Iterator[Total]:
    quiet = quiet_stretches(server)
    if len(quiet) < 2:
        return
    (before, first), (after, last) = quiet[0], quiet[-1]
    between = [generation for generation in server.generations[first:last] if generation.status in (200, None)]
    for kind, amount in OUR_AMOUNTS.items():
        theirs, amounts = rise(server, kind, before, after), [amount(generation) for generation in between]
        known = [value for value in amounts if value is not None]
        if theirs is not None and (theirs or kind != "queried") and (known or not amounts):
            name = asdict(server.engine.counters)[kind]
            yield Total(
                server.id, kind, name, theirs, sum(known), len(known) == len(amounts), known[-1] if known else 0
            )
