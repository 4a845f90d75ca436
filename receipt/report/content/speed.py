"""Timings in words and as a table."""

import statistics
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from receipt.auditors import Case
from receipt.auditors.for_reports import TABLES, FirstToken, Speed, Speeds, Timing
from receipt.report.content.section import Section
from receipt.report.content.words import UNKNOWN, joined, percent, quoted, seconds
from receipt.schemas.wording import counted, sentence

RESULT_WORDS = {"within": "within the limit", "slower": "SLOWER", "unknown": "can't tell"}
OTHER_MACHINE = "The baseline ran on another machine and no max_slowdown is set, so speed doesn't affect the verdict."
NOT_INTERLEAVED = (
    "The two sides were not timed in turns, so a change in the machine's load would look like a change in speed."
)
LOAD_RATES = {"requests_per_s": "Requests/s", "output_tokens_per_s": "Output tokens/s"}
LOAD_TIMES = {"ttft": "First token s", "tpot": "Per output token s", "wall": "Whole request s"}
SHOWN = ("faster", "slower")  # the values of Timing.change that the trials support


def is_candidate(case: Case, mode: str) -> bool:
    """Whether the mode of a timing is one that is under test, and not a reference or a baseline."""
    inferred_references = (inferred.name for inferred in case.run.inferred.values() if inferred.is_reference)
    return mode not in ("(cold)", *inferred_references) and case.run.modes.role(mode) == "candidate"


def summary(case: Case) -> Iterator[str]:
    """What the first screen says about speed."""
    if not case.against or not (speeds := case.against.workloads).shared:
        yield from _between_modes(case)
        return
    limit = speeds.limit(case.policy)
    yield f"Against the baseline: {in_words(speeds, limit)}"
    yield f"The limit is {limit:g} times as long." if limit else OTHER_MACHINE
    if limit and not all(speed.interleaved for speed in speeds.shared):
        yield NOT_INTERLEAVED


def _between_modes(case: Case) -> Iterator[str]:
    """The speed of each mode against the one that the others are timed by, summed up over the workloads."""
    by_mode: dict[str, list[Timing]] = defaultdict(list)
    for timing in case.timings:
        if timing.baseline:
            by_mode[timing.mode].append(timing)
    for mode in sorted(by_mode, key=lambda mode: not is_candidate(case, mode)):
        timings = by_mode[mode]
        yield _one_workload(case, timings[0]) if len(timings) == 1 else _several_workloads(timings)
    if by_mode:
        return
    if first_tokens := case.first_tokens:
        yield _first_token(max(first_tokens, key=lambda row: (row.prompts, row.longest)))
    elif len(case.timings) == 1:
        [timing] = case.timings
        yield f"The median time was {seconds(timing.median_s)} s, with no other mode to compare it with."
    elif case.timings:
        yield "No workload has usable timings in two modes, so speeds are not compared."
    else:
        yield "Nothing was timed."


def _first_token(row: FirstToken) -> str:
    said = f"A cache hit gave its first token in {seconds(row.warm_s)} s, against {seconds(row.cold_s)} s cold"
    return f"{said}, over {counted(row.prompts, 'prompt')} of up to {row.longest:,} tokens: {row.ratio.words}."


def _side(mode: str | None) -> str:
    unlabelled = {"(warm)": "warm requests", "(cold)": "cold ones"}
    return unlabelled.get(mode or "") or f"mode {quoted(mode or '')}"


def _words(timing: Timing) -> str:
    return timing.speed.words if timing.speed else ""


def _one_workload(case: Case, timing: Timing) -> str:
    baseline = next(t for t in case.timings if (t.workload, t.mode) == (timing.workload, timing.baseline))
    said = f"{sentence(_side(timing.mode))} against {_side(baseline.mode)}: {_words(timing)}."
    if not timing.change:
        return said
    return f"{said} The medians are {seconds(timing.median_s)} s and {seconds(baseline.median_s)} s."


def _several_workloads(timings: list[Timing]) -> str:
    sides = f"{sentence(_side(timings[0].mode))} against {_side(timings[0].baseline)}"
    return f"{sides}: {_tally([timing.speed for timing in timings if timing.speed])}"


def in_words(speeds: Speeds, limit: float | None = None) -> str:
    """All the workloads that two runs share, in a sentence or two."""
    return f"{speeds.shared[0].words}." if len(speeds.shared) == 1 else _tally(speeds.shared, speeds.worst(limit))


def _tally(speeds: list[Speed], worst: Speed | None = None) -> str:
    """How many workloads are faster and slower, and the figures of the worst, or of the best if none is slower."""
    changes = Counter(speed.change for speed in speeds)
    counts = [f"{change} in {changes[change]:,}" for change in ("slower", "faster") if changes[change]]
    said = f"{joined(counts) or 'no clear difference in any'} of {len(speeds):,} workloads."
    ranked = sorted((speed for speed in speeds if speed.change in ("slower", "faster")), key=lambda s: s.total or ())
    if not worst and not ranked:
        return said
    shown = worst or ranked[-1 if changes["slower"] else 0]
    return f"{said} The {'worst' if worst or changes['slower'] else 'best'} is {quoted(shown.workload)}: {shown.words}."


def ratios(speeds: Speeds, limit: float | None) -> Section:
    lines = ["Requests are paired by equal work. The tail is the slowest request of every twenty."]
    if not all(speed.interleaved for speed in speeds.shared):
        lines.append(NOT_INTERLEAVED)
    rows: list[Sequence[object]] = []
    for speed in speeds.shared:
        figures = [speed.words_for(ratio) if ratio else "" for ratio in (speed.total, speed.tail, speed.first_token)]
        result = [RESULT_WORDS[speed.result(limit)]] if limit else []
        rows.append((speed.workload, speed.mode or "", speed.trials, *figures, *result))
    columns = ("Workload", "Mode", "Trials", "Total", "Tail", "First token", *(["Result"] if limit else []))
    return Section("Speed against the baseline", lines if rows else [], columns, rows)


def against_baseline(case: Case) -> Section:
    return ratios(case.against.workloads, case.against.workloads.limit(case.policy)) if case.against else Section("")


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
        columns[f"In total, against {baseline}"] = [
            t.speed.words_for(t.speed.total) if t.speed else "" for t in timings
        ]
    if with_rates and (rates := prompt_rates(case)):
        columns["First token s"] = [seconds(t.ttft_s) for t in timings]
        columns["Prompt tokens/s"] = [_rate(rates.get((t.workload, t.mode))) for t in timings]
        columns["Decode tokens/s"] = [_rate(t.decode_tps) for t in timings]
        lines.append("Prompt tokens/s is the whole prompt, cached tokens included, over the time to the first token.")
    rows: list[Sequence[object]] = list(zip(*columns.values(), strict=True))
    return Section("Timings", lines if rows else [], list(columns), rows)


def load(case: Case) -> Section:
    """The table `load`, with the three percentiles of each time in one cell."""
    rows: list[Sequence[object]] = []
    for row in TABLES["load"].rows(case):
        rates = [UNKNOWN if row[name] is None else f"{row[name]:,.1f}" for name in LOAD_RATES]
        times = []
        for figure in LOAD_TIMES:
            values = [row[f"{figure}_p{rank}_s"] for rank in (50, 95, 99)]
            times.append(" / ".join("-" if value is None else seconds(value) for value in values))
        rows.append(
            (row["workload"], row["mode"] or "", row["requests"], row["errors"], row["most_live"], *rates, *times)
        )
    columns = ("Workload", "Mode", "Requests", "Errors", "Most at once", *LOAD_RATES.values(), *LOAD_TIMES.values())
    lines = ["Each time is given at p50 / p95 / p99. A dash means that too few requests support the figure."]
    return Section("Load", lines if rows else [], columns, rows)
