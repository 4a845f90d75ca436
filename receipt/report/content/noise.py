"""What the noise test found, in words and as a table."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from statistics import fmean, median

from receipt.auditors import Audit, Case
from receipt.auditors.for_reports import FLOOR_NATS, GROUP_LIMIT, ROUNDING_NATS, Distance, Kind, Pool
from receipt.report.content.section import Section
from receipt.report.content.words import quoted
from receipt.schemas.wording import counted

NAMES = {Kind.CONTINUED: "Controls", Kind.BATCHED: "Controls in a batch", Kind.CANARY: "Canaries"}
COLUMNS = ("Replies", "Number", "Mean distance (nats)", "Largest", "Times the noise")
LEAST_SHOWN_SHARE = 0.005
METHOD = (
    "A distance is the largest change in the logprob of a listed token, averaged over a reply's first positions."
    " Controls use no cache, so they show the engine's arithmetic alone. Canaries have a part of the prompt replaced,"
    f" so they show a fault. The cache hits fail together if they moved more than {GROUP_LIMIT} times as far as the"
    f" controls, and one fails alone if it lies far outside them all. A change under {FLOOR_NATS} nats is no fault,"
    " because it alters no token's probability by more than 5%."
)


def qualifications(audit: Audit, case: Case) -> Iterator[str]:
    """How far the hits moved and, for a pass, what every mode would have shown and how much of the cache was read."""
    pools = case.pools
    if pools and (audit.verdict == "pass" or audit.findings[0].check == "exactness"):
        yield f"{_movement(max(pools, key=lambda pool: pool.ratio), name_mode=len(pools) > 1)}."
    if audit.verdict != "pass":
        return
    limits = [pool.limit_nats for pool in pools if pool.limit_nats]
    if limits and len(limits) == len(pools):
        limit = math.ceil(100 * max(limits)) / 100
        yield f"One generated token whose logprob was wrong by {limit} nats would have kept this run from passing."
    if (share := case.read_back_share or 0) >= LEAST_SHOWN_SHARE:
        yield f"The replies read back {share:.0%} of their cached tokens."


def sentences(case: Case) -> Iterator[str]:
    """For each mode, the size of the noise and of the canaries."""
    for pool in case.pools:
        noise = f"{pool.noise_nats:.2g} nats" + ("" if pool.noise_nats > ROUNDING_NATS * 1.01 else " or less")
        prompts = counted(pool.prompts, "prompt")
        if pool.mode and len(case.pools) > 1:
            prompts += f" of mode {quoted(pool.mode)}"
        said = f"Controls, which use no cache, moved the logprobs by {noise} ({prompts})."
        if pool.canary_ratio:
            replaced = counted(pool.canary_tokens or 0, "token")
            said += f" Canaries, which imitate a fault in about {replaced} of the prompt, moved them"
            said += f" {pool.canary_ratio:,.1f} times as far, and {pool.canaries_caught} of {pool.canaries} stood out."
        if pool.catches:
            said += f" A fault that moved every hit {math.ceil(10 * pool.catches) / 10:,} times as far as the controls"
            said += " would have failed at least 19 such runs in 20."
        yield said


def _movement(pool: Pool, name_mode: bool) -> str:
    hits = f"In mode {quoted(pool.mode)}, cache hits" if name_mode and pool.mode else "Cache hits"
    if pool.ratio * pool.noise_nats < FLOOR_NATS:
        return f"{hits} usually moved the logprobs by less than {FLOOR_NATS} nats, which is too little to matter"
    interval = f"99% interval {pool.low:.2f} to {pool.high:.2f}" if pool.high else "too few for an interval"
    return f"{hits} moved the logprobs {pool.ratio:.2f} times as far as the controls ({interval})"


def series(case: Case) -> dict[str, list[Distance]]:
    """The distances by what they measure: the controls, then each mode's candidates, then the canaries."""
    pairs, controls, canaries = case.noise.distances
    found = defaultdict(list)
    for distance in (*controls, *pairs, *canaries):
        mode = distance.generation.labels.mode
        candidates = "Cache hits" if case.is_hit(distance.generation) else "Other candidates"
        found[NAMES.get(distance.kind) or (f"{candidates} ({mode})" if mode else candidates)].append(distance)
    return found


def section(case: Case) -> Section:
    """Empty for a run with no controls."""
    rows: list[Sequence[object]] = []
    for name, distances in series(case).items():
        sizes, ratios = [distance.nats for distance in distances], map(case.noise.noise.times_noise, distances)
        is_control = distances[0].kind in (Kind.CONTINUED, Kind.BATCHED)
        times = "" if is_control or not (known := list(filter(None, ratios))) else f"{median(known):,.2f}"
        rows.append((name, len(sizes), f"{fmean(sizes):.3g}", f"{max(sizes):.3g}", times))
    movements = [f"{_movement(pool, name_mode=True)}." for pool in case.pools]
    return Section("Noise", [*movements, METHOD] if rows else [], COLUMNS, rows)
