"""Sets each cached count beside the recorded prompts: where a hit came from, and where hits stopped."""

from collections.abc import Container, Iterator
from enum import Enum, auto
from typing import NamedTuple

from receipt.auditors.run.generation import Generation
from receipt.auditors.run.history import TEMPLATE_TOKENS, explains
from receipt.auditors.run.run import Run, grouped

STOPPED_AFTER_MISSES = 3
SIMILAR_LENGTH = 0.9


class Stop(NamedTuple):
    """In this block, repeated prompts used to hit, and from `first_miss` on they never did."""

    block: int
    mode: str | None
    last_hit: int
    first_miss: int
    misses: int


class Boundary(Enum):
    """What lies between two requests, that a cache must not serve across."""

    SALT = auto()
    OTHER_FILE = auto()  # another adapter, or other weights, had been loaded under the same name
    SAME_FILE = auto()  # the same file had been loaded again, and may or may not have changed


class Crossing(NamedTuple):
    """A hit that only a request on the other side of a boundary can explain."""

    boundary: Boundary
    hit: Generation
    source: Generation


def crossings(run: Run, hits: list[Generation], compared: Container[int]) -> Iterator[Crossing]:
    """The hits that crossed a boundary. One on a reloaded file doesn't count if a new reference tested it."""
    by_id = {generation.id: generation for generation in run.generations}
    for hit in (hit for hit in hits if hit.history.crossed_from):
        source = by_id[hit.history.crossed_from or 0]
        if [load.source for load in hit.asked.loads] != [load.source for load in source.asked.loads]:
            yield Crossing(Boundary.OTHER_FILE, hit, source)
        elif hit.asked.salt == source.asked.salt:
            if hit.id not in compared:
                yield Crossing(Boundary.SAME_FILE, hit, source)
        # Where an engine isn't known to have salts, one salt alone doesn't show that the suite relied on them.
        elif run.engine_of(hit).salt_fields or (hit.asked.salt and source.asked.salt):
            yield Crossing(Boundary.SALT, hit, source)


def unexplained(run: Run, hits: list[Generation]) -> Iterator[Generation]:
    """The hits that no earlier prompt accounts for, and that don't go on from a conversation which the server holds."""
    by_id = {generation.id: generation for generation in run.generations}
    for hit in hits:
        prefix = by_id.get(hit.history.prefix_from or 0), hit.history.shared_share
        if not (hit.history.overtaken or hit.asked.follows or explains(prefix, hit)):
            yield hit


def shared_openings(run: Run) -> Iterator[Generation]:
    """The requests that hit on the opening of another trial's prompt, so that their times aren't cold ones."""
    by_id = {generation.id: generation for generation in run.generations}
    for g in run.judged:
        if g.history.prefix_from and (g.cached.tokens or 0) > TEMPLATE_TOKENS:
            source = by_id[g.history.prefix_from]
            continues = g.asked.prefix_checksums.startswith(source.asked.prefix_checksums)  # a repeat, or a dialog
            same_trial = (g.labels.workload, g.labels.trial) == (source.labels.workload, source.labels.trial)
            if not continues and (g.labels.trial is None or not same_trial):
                yield g


def stops(candidates: list[Generation], hit_share: float) -> Iterator[Stop]:
    """The blocks in which the cache stopped serving prompts that it had been sent before."""
    known = [g for g in candidates if g.cached.share is not None and not g.history.after_flush]
    known = [g for g in known if not g.labels.is_warm_up]  # a cold reference may be labelled as one
    repeats = [g for g in known if g.history.shared_share >= hit_share]
    for block, generations in grouped(repeats, lambda generation: generation.labels.block).items():
        if hits := [g for g in generations if (g.cached.share or 0) >= hit_share]:
            # An engine may never cache short prompts, so a miss on one shorter than any hit shows nothing.
            shortest = SIMILAR_LENGTH * min(hit.cached.prompt_tokens or 0 for hit in hits)
            missed = [g for g in generations if g.id > hits[-1].id and (g.cached.prompt_tokens or 0) >= shortest]
            if len(missed) >= STOPPED_AFTER_MISSES:
                yield Stop(block, missed[0].labels.mode, hits[-1].id, missed[0].id, len(missed))
