"""Timings in words and as a table."""

import math
import statistics
from collections import defaultdict
from collections.abc import Iterator, Sequence

from receipt.auditors import Case, FirstToken, Timing, counted, first_token_times, sentence
from receipt.report.content.baseline import speed as baseline_speed
from receipt.report.content.section import Section
from receipt.report.content.words import UNKNOWN, joined, percent, quoted, seconds, verb

SHOWN = ("faster", "slower")  # the values of Timing.change that the trials support
SAME_WITHIN = 0.01
CLOSE_WITHIN = 0.05
LEAST_TRIALS, MOST_TRIALS = 5, 200


def _baseline_of(case: Case, timing: Timing) -> Timing:
    return next(t for t in case.timings if (t.workload, t.mode) == (timing.workload, timing.baseline))


def change(timing: Timing, baseline: Timing) -> str:
    """How a time compares with the baseline's. A difference that the trials don't support is never stated as fact."""
    if timing.reduction_pct is None:
        return ""
    if timing.change in SHOWN:
        said = f"{abs(timing.reduction_pct):.2f}% {'less' if timing.reduction_pct > 0 else 'more'}"
    else:
        said = _unsupported_change(timing, baseline)
    return said if timing.same_requests else f"{said}, but with other requests"


def _unsupported_change(timing: Timing, baseline: Timing) -> str:
    seen = (baseline.median_s - timing.median_s) / baseline.median_s
    trials = min(timing.trials, baseline.trials)
    measured = f"{abs(seen):.0%} {'less' if seen > 0 else 'more'}"
    if timing.noise_s is None or baseline.noise_s is None:
        return f"too few trials to tell ({measured}); run {LEAST_TRIALS} or more"
    noise = (timing.noise_s + baseline.noise_s) / baseline.median_s
    if noise <= CLOSE_WITHIN:
        return f"the same, to within {max(noise, abs(seen), SAME_WITHIN):.0%}"
    # The noise of a median falls with the square root of the number of trials.
    needed = math.ceil(trials * (noise / max(abs(seen), CLOSE_WITHIN)) ** 2)
    needed = max(needed, trials + 1, LEAST_TRIALS)
    advice = f"run about {needed} trials" if needed <= MOST_TRIALS else "use a quieter machine"
    return f"too noisy to tell ({measured}); {advice}"


def change_in(case: Case, timing: Timing) -> str:
    return change(timing, _baseline_of(case, timing)) if timing.baseline else ""


def is_candidate(case: Case, mode: str) -> bool:
    """Whether the mode of a timing is one that is under test, and not a reference or a baseline."""
    inferred_references = (inferred.name for inferred in case.run.inferred.values() if inferred.is_reference)
    return mode not in ("(cold)", *inferred_references) and case.run.modes.role(mode) == "candidate"


def summary(case: Case) -> list[str]:
    """What the first screen says about speed."""
    return list(baseline_speed(case)) or list(sentences(case))


def sentences(case: Case) -> Iterator[str]:
    """The speed of each mode against the baseline mode, summed up over the workloads."""
    by_mode: dict[str, list[Timing]] = defaultdict(list)
    for timing in case.timings:
        if timing.baseline:
            by_mode[timing.mode].append(timing)
    for mode in sorted(by_mode, key=lambda mode: not is_candidate(case, mode)):
        timings = by_mode[mode]
        yield _one_workload(case, timings[0]) if len(timings) == 1 else _several_workloads(timings)
    if by_mode:
        return
    if first_tokens := first_token_times(case.pairs.compared, case.is_hit):
        yield _first_token(max(first_tokens, key=lambda row: (row.prompts, row.longest)))
    elif len(case.timings) == 1:
        [timing] = case.timings
        yield f"The median time was {seconds(timing.median_s)} s, with no other mode to compare it with."
    elif case.timings:
        yield "No workload has usable timings in two modes, so speeds are not compared."
    else:
        yield "Nothing was timed."


def _first_token(row: FirstToken) -> str:
    times = f"in {seconds(row.warm_s.median)} s, against {seconds(row.cold_s.median)} s cold"
    sample = f"{counted(row.prompts, 'prompt')} of up to {row.longest:,} tokens"
    return f"A cache hit gave its first token {times} (the median over {sample})."


def _side(mode: str | None) -> str:
    unlabelled = {"(warm)": "warm requests", "(cold)": "cold ones"}
    return unlabelled.get(mode or "") or f"mode {quoted(mode or '')}"


def _one_workload(case: Case, timing: Timing) -> str:
    baseline = _baseline_of(case, timing)
    times = f"took {seconds(timing.median_s)} s against {seconds(baseline.median_s)} s for {_side(baseline.mode)}"
    return f"{sentence(_side(timing.mode))} {times} at the median: {change(timing, baseline)}."


def _several_workloads(timings: list[Timing]) -> str:
    parts = []
    for kind, word in (("slower", "more"), ("faster", "less")):
        if amounts := sorted(abs(t.reduction_pct or 0) for t in timings if t.change == kind):
            span = " to ".join(dict.fromkeys(f"{amount:.0f}%" for amount in (amounts[0], amounts[-1])))
            parts.append(f"{span} {word} time in {len(amounts):,}")
    subject, baseline = sentence(_side(timings[0].mode)), _side(timings[0].baseline)
    if not parts:
        return f"{subject} could not be told from {baseline} in any of {len(timings):,} workloads."
    said = f"Against {baseline}, {_side(timings[0].mode)} took {joined(parts)} of {len(timings):,} workloads"
    if rest := sum(timing.change not in SHOWN for timing in timings):
        said += f"; {rest:,} {verb(rest, 'shows', 'show')} no clear difference"
    return said + ("." if all(timing.same_requests for timing in timings) else ". Their requests were not the same.")


def prompt_rates(case: Case) -> dict[tuple[str, str], float]:
    """Prompt tokens a second until the first token, by workload and mode.

    Cached tokens count. Otherwise a hit that computes only a few tokens would look slower than a cold request.
    """
    rates = defaultdict(list)
    for trial in case.trials:
        for g in trial.generations if trial.timed else ():
            if g.complete and g.shows_prefill and g.answer.ttft_s and g.cached.prompt_tokens:
                rates[trial.workload, trial.mode].append(g.cached.prompt_tokens / g.answer.ttft_s)
    return {key: statistics.median(found) for key, found in rates.items()}


def _rate(tokens_per_s: float | None) -> str:
    return UNKNOWN if tokens_per_s is None else f"{tokens_per_s:,.0f}"


def table(case: Case, with_rates: bool) -> Section:
    """A row for each workload and mode, in the order of `case.timings`."""
    timings, lines = case.timings, []
    columns: dict[str, Sequence[object]] = {
        "Workload": [t.workload for t in timings],
        "Mode": [t.mode for t in timings],
        "Trials": [f"{t.trials} of {t.trials + t.untimed}" if t.untimed else t.trials for t in timings],
        "Median s": [seconds(t.median_s) for t in timings],
        "Range s": [f"{seconds(t.min_s)} to {seconds(t.max_s)}" for t in timings],
        "Cached": [percent(t.cached_share) for t in timings],
    }
    if baseline := next((t.baseline for t in timings if t.baseline), None):
        cells = {(t.workload, t.mode): t for t in timings}
        changes = [change(t, cells[t.workload, t.baseline]) if t.baseline else "" for t in timings]
        columns[f"Time against {baseline}"] = changes
    if with_rates and (rates := prompt_rates(case)):
        columns["First token s"] = [seconds(t.ttft_s) for t in timings]
        columns["Prompt tokens/s"] = [_rate(rates.get((t.workload, t.mode))) for t in timings]
        columns["Decode tokens/s"] = [_rate(t.decode_tps) for t in timings]
        lines.append("Prompt tokens/s is the whole prompt, cached tokens included, over the time to the first token.")
    rows: list[Sequence[object]] = list(zip(*columns.values(), strict=True))
    return Section("Timings", lines if rows else [], list(columns), rows)
