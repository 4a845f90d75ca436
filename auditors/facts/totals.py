"""Sets an engine's own counters beside the sums of the recorded replies."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from receipt.auditors.run.counters import quiet_scrapes, rise
from receipt.auditors.run.generation import Generation
from receipt.auditors.run.run import Run

OUR_AMOUNTS: dict[str, Callable[[Generation], int | None]] = {
    "queried": lambda g: g.cached.prompt_tokens,
    "prompt": lambda g: g.cached.prompt_tokens,
    "computed": lambda g: g.cached.computed,
    "cached": lambda g: g.cached.tokens,
    "completion": lambda g: g.answer.completion_tokens,
}


class Total(NamedTuple):
    """One counter's rise between the first and last scrapes that were taken with no request in flight."""

    server: int
    kind: str
    name: str
    theirs: int
    ours: int
    all_known: bool  # false if a reply gave no count, as a cancelled stream doesn't
    last: int  # what the last reply added, which the last scrape may not show yet


def totals(run: Run) -> Iterator[Total]:
    """Every counter that can be set beside the replies, on every server."""
    for server in run.servers.values():
        quiet = quiet_scrapes(server, run.on_server[server.id])
        if len(quiet) < 2:
            continue
        (before, first), (after, last) = quiet[0], quiet[-1]
        between = [g for g in run.on_server[server.id][first:last] if g.status in (200, None)]
        for kind, amount in OUR_AMOUNTS.items():
            theirs, known = rise(server, kind, before, after), [n for n in map(amount, between) if n is not None]
            if theirs is not None and (theirs or kind != "queried") and (known or not between):
                name, latest = getattr(server.engine.counters, kind), known[-1] if known else 0
                yield Total(server.id, kind, name, theirs, sum(known), len(known) == len(between), latest)
