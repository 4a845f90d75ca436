"""The tables `trials` and `timings`. They describe times; whether one mode is faster is `judge/speed.py`'s to say."""

import math
import statistics
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

from receipt.auditors.facts.workloads import is_measured
from receipt.auditors.judge.comparison import Comparisons
from receipt.auditors.judge.speed import UNLABELLED, Speed, compare_speed, trial_of
from receipt.auditors.judge.work import MOST_UNEQUAL
from receipt.auditors.run.generation import Generation
from receipt.auditors.run.run import Run, grouped

NOTCH = 1.58  # a median's 95% interval is this many interquartile ranges over the root of n (McGill, Tukey, Larsen)
FEW_TRIALS = 5
SHORTEST_BAND = 256  # tokens; all shorter prompts are timed together


@dataclass(frozen=True)
class Trial:
    """One pass of a workload within one block."""

    workload: str
    mode: str
    block: int
    trial: int | str | None
    generations: list[Generation]

    @property
    def start_s(self) -> float:
        """When its first request began."""
        return self.generations[0].start_s

    @property
    def wall_s(self) -> float:
        """From its first request to its last reply. We can't see when reported ones ran, so their times are added."""
        if all(generation.reported for generation in self.generations):
            return round(sum(generation.wall_s or 0 for generation in self.generations), 6)
        return round(max(generation.end_s for generation in self.generations) - self.start_s, 6)

    @property
    def timed(self) -> bool:
        """False if a request failed, which would flatter the time. A stream that the client chose to drop is fine."""
        outcomes = {generation.answer.outcome for generation in self.generations if not generation.dropped}
        return outcomes == {"complete"} and all(generation.wall_s is not None for generation in self.generations)


class Timing(NamedTuple):
    """One workload in one mode: a row of the table `timings`."""

    workload: str
    mode: str
    trials: int
    median_s: float
    min_s: float
    max_s: float
    noise_s: float | None
    cached_share: float | None
    ttft_s: float | None
    prefill_tps: float | None
    decode_tps: float | None
    untimed: int = 0  # trials left out because a request failed
    baseline: str | None = None
    reduction_pct: float | None = None
    change: str | None = None  # faster, slower, no change or too few trials
    same_requests: bool | None = None  # as the baseline was sent
    speed: Speed | None = None  # what `change` comes from; it is no column

    def row(self) -> dict[str, Any]:
        """Its columns."""
        return {name: value for name, value in self._asdict().items() if name != "speed"}


def cached_share(generations: Iterable[Generation]) -> float | None:
    """The cached part of these prompts taken together, or None if any one's count is unknown."""
    complete = [generation for generation in generations if generation.complete]
    if any(generation.cached.share is None for generation in complete):
        return None
    prompts = sum(g.cached.prompt_tokens or 0 for g in complete)
    return sum(g.cached.tokens or 0 for g in complete) / prompts if prompts else None


def find_trials(run: Run, compared: Comparisons) -> list[Trial]:
    """The trials of the judged generations and of the baseline's."""
    labelled = any(generation.labels.workload for generation in run.generations)
    moded = any(generation.labels.mode for generation in run.generations)
    cold = {comparison.reference.id for comparison in compared if not comparison.reference.foreign}
    # A setting often matters only for prompts of some lengths, which the median of all requests would hide.
    in_bands = run.inferred and not labelled and len(set(map(_band, run.judged)) - {None}) > 1
    found: dict[tuple[str, str, int, int | str | None, int], list[Generation]] = defaultdict(list)
    for g in sorted([*run.judged, *run.baseline_side], key=lambda generation: generation.id):
        mode = g.labels.mode or "(none)"
        if (labelled and not g.labels.workload) or (moded and not g.labels.mode):
            continue
        if not moded and not labelled:  # with no labels at all, set the compared requests beside their references
            if g.id not in cold and g not in compared:
                continue
            mode = "(cold)" if g.id in cold else "(warm)"
        for workload in dict.fromkeys([g.labels.workload or UNLABELLED, _band(g) if in_bands else g.labels.trace]):
            if workload:
                found[workload, mode, *trial_of(g)].append(g)
    return [Trial(*key[:4], generations) for key, generations in found.items()]


def _band(generation: Generation) -> str | None:
    if not (tokens := generation.cached.prompt_tokens):
        return None
    if tokens < SHORTEST_BAND:
        return f"(under {SHORTEST_BAND} tokens)"
    least = 1 << (tokens.bit_length() - 1)
    return f"({least:,} to {2 * least - 1:,} tokens)"


def _timed_against(run: Run, trials: list[Trial], named: str | None) -> str:
    """The mode that is named, or else a baseline, or else a reference.

    An unlabelled suite that tries several settings with the cache on wants to know how those compare.
    """
    inferred = list(dict.fromkeys(run.inferred.values()))
    if named and (not inferred or named in (mode.name for mode in inferred)):
        return named
    if len(settings := [mode.name for mode in inferred if not mode.is_reference]) > 1:
        return settings[0]
    by_role = grouped(trials, lambda trial: trial.generations[0].labels.role)
    return next((trial.mode for trial in by_role["baseline"] or by_role["reference"] or trials), "")


def summarise(run: Run, trials: list[Trial], named: str | None, gated: Iterable[Speed] = ()) -> list[Timing]:
    """Time each workload in each mode. Where the gate has timed a mode against the baseline, its result is used."""
    baseline = _timed_against(run, trials, named)
    known = {(speed.workload, speed.mode): speed for speed in gated if run.modes.role(baseline) == "baseline"}
    workloads = grouped((trial for trial in trials if is_measured(trial.workload)), lambda trial: trial.workload)
    timings = []
    for workload, in_workload in workloads.items():
        cells = grouped(in_workload, lambda trial: trial.mode)
        rows = {mode: _timing(cell) for mode, cell in cells.items() if any(trial.timed for trial in cell)}
        for mode, row in rows.items():
            if baseline in rows and mode != baseline and rows[baseline].median_s:
                ours, theirs = ([g for trial in cells[name] for g in trial.generations] for name in (mode, baseline))
                speed = known.get((workload, mode)) or compare_speed(ours, theirs, workloads=len(workloads))
                same_requests = {g.asked.key for g in ours} == {g.asked.key for g in theirs}
                timings.append(_against(row, rows[baseline], speed, same_requests))
            else:
                timings.append(row)
    return timings


def _against(timing: Timing, baseline: Timing, speed: Speed, same_requests: bool) -> Timing:
    # Trials that hung were the slow ones, so without many of them the median flatters.
    flattered = any(cell.untimed > MOST_UNEQUAL * cell.trials for cell in (timing, baseline))
    reduction = None if flattered else round(100 * (baseline.median_s - timing.median_s) / baseline.median_s, 2)
    speed = speed._replace(workload=timing.workload, mode=timing.mode)
    return timing._replace(
        baseline=baseline.mode, reduction_pct=reduction, change=speed.change, same_requests=same_requests, speed=speed
    )


def _timing(trials: list[Trial]) -> Timing:
    times = [trial.wall_s for trial in trials if trial.timed]
    done = [g for trial in trials if trial.timed for g in trial.generations if g.complete]
    return Timing(
        workload=trials[0].workload,
        mode=trials[0].mode,
        trials=len(times),
        median_s=statistics.median(times),
        min_s=min(times),
        max_s=max(times),
        noise_s=_noise(times),
        cached_share=cached_share(done),
        ttft_s=_median(g.answer.ttft_s for g in done),
        prefill_tps=_median(g.prefill_tps for g in done),
        decode_tps=_median(g.decode_tps for g in done),
        untimed=len(trials) - len(times),
    )


def _median(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return statistics.median(known) if known else None


def _noise(times: list[float]) -> float | None:
    """How far the median might move in another run."""
    if len(times) < FEW_TRIALS:
        return max(times) - min(times) if len(times) > 1 else None
    lower, _, upper = statistics.quantiles(times, method="inclusive")
    return NOTCH * (upper - lower) / math.sqrt(len(times))
