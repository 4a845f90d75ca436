"""Medians by workload and mode, over trials."""

import math
import statistics
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace

from receipt.auditors.judge.pairing import Pairs
from receipt.auditors.run.generation import Generation
from receipt.auditors.run.run import Run, grouped

UNLABELLED = "(each request)"
LEAST_CHANGE = 0.01  # of the baseline: machines drift by this much between blocks
NOTCH = 1.58  # a median's 95% interval is this many interquartile ranges over the root of n (McGill, Tukey, Larsen)
FEW_TRIALS = 5
MOST_UNTIMED = 0.1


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


@dataclass(frozen=True)
class Timing:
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


def cached_share(generations: Iterable[Generation]) -> float | None:
    """The cached part of these prompts taken together, or None if any one's count is unknown."""
    complete = [generation for generation in generations if generation.complete]
    if any(generation.cached.share is None for generation in complete):
        return None
    prompts = sum(g.cached.prompt_tokens or 0 for g in complete)
    return sum(g.cached.tokens or 0 for g in complete) / prompts if prompts else None


def find_trials(run: Run, pairs: Pairs) -> list[Trial]:
    """The trials of the judged generations and of the baseline's."""
    with_modes = []
    labelled = any(generation.labels.workload for generation in run.generations)
    moded = any(generation.labels.mode for generation in run.generations)
    used = {comparison.reference.id for comparison in pairs.compared if not comparison.reference.foreign}
    for g in sorted([*run.judged, *run.baseline_side], key=lambda generation: generation.id):
        if (labelled and not g.labels.workload) or (moded and not g.labels.mode):
            continue
        mode = g.labels.mode or "(none)"
        if not moded and not labelled:  # with no labels at all, set the compared requests beside their references
            if g.id not in used and g.id not in pairs.comparisons:
                continue
            mode = "(cold)" if g.id in used else "(warm)"
        with_modes.append((g, mode))
    return sort_into_trials(with_modes)


def sort_into_trials(with_modes: Iterable[tuple[Generation, str]]) -> list[Trial]:
    """Sort generations, each with its mode's name, into trials. A request with no trial label is a trial by itself."""
    found: dict[tuple[str, str, int, int | str | None, int], list[Generation]] = defaultdict(list)
    for g, mode in with_modes:
        for workload in dict.fromkeys(filter(None, [g.labels.workload or UNLABELLED, g.labels.trace])):
            found[workload, mode, g.labels.block, g.labels.trial, g.id if g.labels.trial is None else 0].append(g)
    return [Trial(*key[:4], generations) for key, generations in found.items()]


def _median(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return statistics.median(known) if known else None


def _noise(times: list[float]) -> float | None:
    """How far the median might move in another run."""
    if len(times) < FEW_TRIALS:
        return max(times) - min(times) if len(times) > 1 else None
    lower, _, upper = statistics.quantiles(times, method="inclusive")
    return NOTCH * (upper - lower) / math.sqrt(len(times))


def _timing(trials: list[Trial]) -> Timing:
    times = [trial.wall_s for trial in trials]
    done = [g for trial in trials for g in trial.generations if g.complete]
    spread = len(times), statistics.median(times), min(times), max(times), _noise(times)
    rates = _median(g.prefill_tps for g in done), _median(g.decode_tps for g in done)
    ttft_s = _median(g.answer.ttft_s for g in done)
    return Timing(trials[0].workload, trials[0].mode, *spread, cached_share(done), ttft_s, *rates)


def _against(timing: Timing, baseline: Timing, same_work: bool) -> Timing:
    # Trials that hung were the slow ones, so without many of them the median flatters.
    if not baseline.median_s or any(cell.untimed > MOST_UNTIMED * cell.trials for cell in (timing, baseline)):
        return timing
    saved_s = baseline.median_s - timing.median_s
    if timing.noise_s is None or baseline.noise_s is None:
        change = "no change" if abs(saved_s) <= LEAST_CHANGE * baseline.median_s else "too few trials"
    elif abs(saved_s) <= max(timing.noise_s + baseline.noise_s, LEAST_CHANGE * baseline.median_s):
        change = "no change"
    else:
        change = "faster" if saved_s > 0 else "slower"
    reduction = round(100 * saved_s / baseline.median_s, 2)
    return replace(timing, baseline=baseline.mode, reduction_pct=reduction, change=change, same_requests=same_work)


def summarise(trials: list[Trial], baseline: str | None) -> list[Timing]:
    """Time each workload in each mode, against the mode that is named, else a baseline, else a reference."""
    cells: dict[str, dict[str, list[Trial]]] = defaultdict(lambda: defaultdict(list))
    for trial in trials:
        if trial.timed and not trial.workload.startswith("_"):
            cells[trial.workload][trial.mode].append(trial)
    by_role = grouped(trials, lambda trial: trial.generations[0].labels.role)
    baseline = baseline or next((trial.mode for trial in by_role["baseline"] or by_role["reference"] or trials), "")
    timings = []
    untimed = Counter((trial.workload, trial.mode) for trial in trials if not trial.timed)
    for workload, modes in cells.items():
        rows = {mode: replace(_timing(cell), untimed=untimed[workload, mode]) for mode, cell in modes.items()}
        work = {mode: {g.asked.key for trial in cell for g in trial.generations} for mode, cell in modes.items()}
        for mode, timing in rows.items():
            compared = baseline in rows and mode != baseline
            timings.append(_against(timing, rows[baseline], work[mode] == work[baseline]) if compared else timing)
    return timings
