"""What a run shows about the cache's hits: where they stopped, where they came from, and who counted them."""

from collections import Counter
from collections.abc import Iterator

from receipt.auditors import Case
from receipt.auditors.for_reports import named
from receipt.report.content.section import Section
from receipt.report.content.words import joined
from receipt.schemas.wording import listed

SOURCES = {
    "reply": "stated in the reply",
    "counters": "worked out from the engine's counters",
    "log": "read from the engine's log",
    "omitted": "left out by an engine that omits a zero",
    "shortfall": "worked out from an engine that counts only the tokens it computed",
}


def stops(case: Case) -> Iterator[str]:
    for stop in case.reuse_stops:
        where = f"block {stop.block} ({stop.mode})" if stop.mode else f"block {stop.block}"
        yield (
            f"Reuse stopped in {where}: the last hit was exchange {stop.last_hit}, and all {stop.misses:,} repeated"
            f" prompts from exchange {stop.first_miss} on missed."
        )


def section(case: Case) -> Section:
    return Section("Cache reuse", [*stops(case), *_shared_openings(case), *_sources(case), *_our_share(case)])


def _shared_openings(case: Case) -> Iterator[str]:
    if shared := case.shared_openings:
        examples = listed(
            f"{g.id} from {g.history.prefix_from} ({g.cached.tokens:,} of {g.cached.prompt_tokens or 0:,} tokens)"
            for g in shared
        )
        yield (
            f"Shared openings: {named(shared)} began like a request of another trial and reused its cache, so those"
            f" times aren't cold times. The reuse was, by exchange: {examples}."
        )


def _sources(case: Case) -> Iterator[str]:
    if sources := Counter(generation.cached.source for generation in case.run.judged if generation.complete):
        parts = (f"{number:,} {SOURCES.get(source or '', source or 'unknown')}" for source, number in sources.items())
        yield f"Counts of cached tokens: {joined(parts)}."


def _our_share(case: Case) -> Iterator[str]:
    prompt_totals = (total for total in reversed(case.totals) if total.kind in ("queried", "prompt", "computed"))
    totals = {total.server: total for total in prompt_totals}.values()
    if theirs := sum(total.theirs for total in totals):
        ours = sum(total.ours for total in totals)
        said = f"The engine's counters show {theirs:,} prompt tokens, and the recorded replies show {ours:,}"
        said += f", so {ours / theirs:.0%} of its traffic was this suite's."
        yield said if all(total.all_known for total in totals) else f"{said} Dropped streams report no count."
