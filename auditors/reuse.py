"""Where hits came from, and where they stopped, worked out from the recorded prompts."""

from bisect import bisect_left, bisect_right, insort
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from receipt.auditors.generations import BUSY, LANDMARK_BYTES, LANDMARKS, Generation
from receipt.auditors.run import Run
from receipt.auditors.text import shared_length

TEMPLATE_TOKENS = 64  # what a chat template may add to the recorded text
STOPPED_AFTER_MISSES = 3
SIMILAR_LENGTH = 0.9
TURNED_AWAY = {*range(400, 500), *BUSY}  # before it reached the cache


class Stop(NamedTuple):
    """In this block, prompts that had been sent before used to hit, and from `first_miss` on never did."""

    block: int
    mode: str | None
    last_hit: int
    first_miss: int
    misses: int


def trace_prefixes(run: Run) -> None:
    """Give each generation the earlier one on its server that shares the longest opening, and the share."""
    for server in run.servers.values():
        seen: list[bytes] = []  # sorted, so that the longest shared opening is a neighbour's
        latest: dict[bytes, Generation] = {}
        twins: dict[bytes, int] = {}
        for generation in server.generations:
            opening = generation.opening
            place = bisect_left(seen, opening)
            shared = [
                (shared_length(opening, other) // LANDMARK_BYTES, latest[other])
                for other in seen[max(0, place - 1) : place + 1]
            ]
            landmarks, source = max(shared, key=lambda pair: (pair[0], pair[1].id), default=(0, None))
            if generation.prompt_digest in twins:
                generation.prefix_from, generation.shared_share = twins[generation.prompt_digest], 1.0
            elif source and landmarks:
                generation.prefix_from = source.id
                generation.shared_share = round(LANDMARKS[landmarks - 1] / generation.prompt_bytes, 3)
            if generation.status == 200 or generation.outcome == "cancelled":
                if opening not in latest:
                    insort(seen, opening)
                latest[opening], twins[generation.prompt_digest] = generation, generation.id


def mark_flushes(run: Run) -> None:
    for flush in run.flushes:
        if flush.succeeded and flush.server:
            generations = run.servers[flush.server].generations
            index = bisect_right(generations, flush.end_s, key=lambda generation: generation.start_s)
            while index < len(generations) and generations[index].status in TURNED_AWAY:
                index += 1
            if index < len(generations) and _untagged(flush.model) in (None, _untagged(generations[index].model)):
                generations[index].after_flush = flush.id


def _untagged(model: str | None) -> str | None:
    return model and model.removesuffix(":latest")


def unexplained_hits(run: Run, hit_share: float) -> list[Generation]:
    """Hits far longer than anything that their server was sent before."""
    completions = {generation.id: generation.completion_tokens or 0 for generation in run.generations}
    return [
        g
        for g in run.generations
        if (g.cached_share or 0) >= hit_share
        and not g.overtaken
        and (g.cached_tokens or 0) / 2
        > g.shared_share * (g.prompt_tokens or 0) + completions.get(g.prefix_from or 0, 0) + TEMPLATE_TOKENS
    ]


def shared_openings(run: Run) -> list[Generation]:
    """Requests that were served from the opening of another case: its timing is not a cold one."""
    by_id = {generation.id: generation for generation in run.generations}
    return [
        g
        for g in run.generations
        if g.role != "negative_control"
        and g.prefix_from
        and not g.opening.startswith(by_id[g.prefix_from].opening)  # a repeat, or the same dialog going on
        and (g.cached_tokens or 0) > TEMPLATE_TOKENS
        and (g.trial is None or (g.workload, g.trial) != (by_id[g.prefix_from].workload, by_id[g.prefix_from].trial))
    ]


def stops(run: Run, hit_share: float) -> Iterator[Stop]:
    repeats = defaultdict(list)
    for g in run.generations:
        if g.role == "candidate" and g.cached_share is not None and g.shared_share >= hit_share and not g.after_flush:
            repeats[g.block].append(g)
    for block, generations in repeats.items():
        hits = [index for index, g in enumerate(generations) if (g.cached_share or 0) >= hit_share]
        # An engine may never cache prompts below some length, so shorter ones than ever hit show nothing.
        shortest = SIMILAR_LENGTH * min((generations[index].prompt_tokens or 0 for index in hits), default=0)
        missed = [g for g in generations[hits[-1] + 1 :] if (g.prompt_tokens or 0) >= shortest] if hits else []
        if len(missed) >= STOPPED_AFTER_MISSES:
            yield Stop(block, missed[0].mode, generations[hits[-1]].id, missed[0].id, len(missed))
