"""What the noise test found, in words and as a table."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from statistics import fmean

from receipt.auditors import FLOOR_NATS, GROUP_LIMIT, Audit, Case, Distance, Kind, Pool, counted, moved
from receipt.report.content.section import Section
from receipt.report.content.words import quoted

NAMES = {Kind.CONTINUED: "Controls", Kind.BATCHED: "Controls in a batch", Kind.CANARY: "Canaries"}
COLUMNS = ("Replies", "Number", "Mean distance (nats)", "Largest", "Times the noise")
METHOD = (
    "A distance is how far the logprobs of a reply's likeliest tokens are from its reference's. Controls use no cache,"
    " so they show the engine's arithmetic alone. Canaries have a block of the prompt replaced, so they show a fault."
    f" The cache hits fail if they are surely more than {GROUP_LIMIT} times as far as the controls."
)


def qualifications(audit: Audit, case: Case) -> Iterator[str]:
    """The ratio of the mode that moved furthest and, for a pass, the smallest fault that every mode would show."""
    pools = case.noise.pools
    about_something_else = audit.verdict != "pass" and audit.findings[0].check != "exactness"
    if not pools or about_something_else:
        return
    yield f"{_movement(max(pools, key=lambda pool: pool.ratio), name_mode=len(pools) > 1)}."
    sizes = [pool.catches for pool in pools if pool.catches]
    if audit.verdict == "pass" and len(sizes) == len(pools):
        yield f"This run would have caught a fault of {max(sizes):.1f} times the noise, but could miss a smaller one."


def sentences(case: Case) -> Iterator[str]:
    """For each mode, the size of the noise and of the canaries."""
    for pool in case.noise.pools:
        noise = f"{pool.noise_nats:.2g} nats" if pool.noise_nats > FLOOR_NATS * 1.01 else f"{FLOOR_NATS} nats or less"
        prompts = counted(pool.prompts, "prompt")
        if pool.mode and len(case.noise.pools) > 1:
            prompts += f" of mode {quoted(pool.mode)}"
        said = f"Controls, which use no cache, moved the logprobs by {noise} ({prompts})."
        if pool.canary_ratio:
            said += f" Canaries, which imitate a fault in about {pool.canary_tokens} tokens of the prompt,"
            said += f" moved them {pool.canary_ratio:,.1f} times as far."
        yield said


def _movement(pool: Pool, name_mode: bool) -> str:
    hits = f"In mode {quoted(pool.mode)}, cache hits" if name_mode and pool.mode else "Cache hits"
    if not pool.ratio:
        return f"{hits} moved the logprobs by no more than rounding"
    interval = f"99% interval {pool.low:.2f} to {pool.high:.2f}"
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
        sizes, ratio = [distance.nats for distance in distances], case.noise.noise.ratio(filter(moved, distances))
        is_control = distances[0].kind in (Kind.CONTINUED, Kind.BATCHED)
        times = f"{ratio.estimate:,.2f}" if ratio and not is_control else ""
        rows.append((name, len(sizes), f"{fmean(sizes):.3g}", f"{max(sizes):.3g}", times))
    ratios = [f"{_movement(pool, name_mode=True)}." for pool in case.noise.pools]
    return Section("Noise", [*ratios, METHOD] if rows else [], COLUMNS, rows)
