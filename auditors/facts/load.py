"""The table `load`: tails and throughput, defined as guidellm and `vllm bench serve` define them.

Both count only requests that completed. The time per output token is that after the first token over the tokens after
the first: vLLM's TPOT, which guidellm calls inter-token latency. A percentile is a request's own figure, by nearest
rank, as in guidellm; vLLM interpolates between two. Rates are over the time from the first request to the last reply
of each trial, or of each block where there are no trials.
"""

import math
from collections.abc import Iterable, Iterator
from typing import Any

from receipt.auditors.facts.workloads import by_workload
from receipt.auditors.run.generation import Generation
from receipt.auditors.run.run import grouped

PERCENTILES = (50, 95, 99)
LOAD_COLUMNS = [
    *("mode", "workload", "requests", "errors", "most_live", "requests_per_s", "output_tokens_per_s"),
    *(f"{figure}_p{percent}_s" for figure in ("ttft", "tpot", "wall") for percent in PERCENTILES),
]


def load_rows(generations: Iterable[Generation]) -> Iterator[dict[str, Any]]:
    """One row for each workload in each mode."""
    for workload, in_workload in by_workload(generations).items():
        for mode, sent in grouped(in_workload, lambda generation: generation.labels.mode).items():
            yield {"mode": mode, "workload": workload, **_figures(sent)}


def _figures(sent: list[Generation]) -> dict[str, Any]:
    done = [generation for generation in sent if generation.complete]
    counts = [generation.answer.completion_tokens for generation in done]
    seconds = _duration_s(sent)
    row: dict[str, Any] = {
        "requests": len(sent),
        "errors": sum(not generation.complete and not generation.dropped for generation in sent),
        "most_live": max(generation.history.live for generation in sent),
        "requests_per_s": len(done) / seconds if seconds else None,
        "output_tokens_per_s": sum(filter(None, counts)) / seconds if seconds and None not in counts else None,
    }
    times: dict[str, list[float | None]] = {
        "ttft": [generation.answer.ttft_s for generation in done if generation.shows_prefill],
        "tpot": [1 / rate for generation in done if (rate := generation.decode_tps)],
        "wall": [generation.wall_s for generation in done],
    }
    for figure, values in times.items():
        ordered = sorted(value for value in values if value is not None)
        for percent in PERCENTILES:
            row[f"{figure}_p{percent}_s"] = percentile(ordered, percent)
    return row


def percentile(ordered: list[float], percent: int) -> float | None:
    """None unless a request lies beyond it: that takes 2 for the median, 20 for p95 and 100 for p99."""
    rank = math.ceil(len(ordered) * percent / 100)
    return ordered[rank - 1] if rank < len(ordered) else None


def _stretch(generation: Generation) -> tuple[object, ...]:
    """The yardstick's cold and warm requests take turns, and neither is charged with the other's time."""
    labels = generation.labels
    return labels.block, labels.trial, generation.id if labels.is_yardstick else None


def _duration_s(sent: list[Generation]) -> float | None:
    """None if the suite reported any of them, since we can't see when those ran."""
    if any(generation.reported for generation in sent):
        return None
    spans = []
    for members in grouped(sent, _stretch).values():
        spans.append((min(g.start_s for g in members), max(g.end_s for g in members)))
    total_s, reached_s = 0.0, 0.0
    for start_s, end_s in sorted(spans):  # Trials may overlap, and a second counts only once.
        total_s += max(0.0, end_s - max(start_s, reached_s))
        reached_s = max(reached_s, end_s)
    return total_s
