"""The charts over time. All have one axis, so that a slow stretch can be read against the sensors."""

from collections import defaultdict
from collections.abc import Callable, Iterable

from receipt.auditors import Case, Generation, Grade
from receipt.auditors.for_reports import readings, yardstick_rounds
from receipt.report.content.charts import Chart, Point, Series, Shape
from receipt.report.content.words import time_unit

MIB = 1 << 20
SENSORS = {
    "temperature_c": "Temperature, in °C",
    "clock_mhz": "Clock, in MHz",
    "power_w": "Power, in W",
    "busy_percent": "Share of the time at work, in %",
}
# These are drawn only for a device on which they changed, or for an alarm that was on from the start.
ALARMS = {
    "hardware_slowdown": "Hardware slowdown (1 is on)",
    "thermal_slowdown": "Slowdown for heat (1 is on)",
    "power_capped": "Held to its power cap (1 is on)",
    "link_width": "PCIe lanes",
    "uncorrected_errors": "Uncorrected memory errors so far",
    "corrected_errors": "Corrected memory errors so far",
    "xid": "XID error code",
}


def charts(case: Case) -> list[Chart]:
    found = {
        "Time of each request, in seconds": _of_requests(case, lambda generation: generation.wall_s),
        "Time to the first token, in seconds": _of_requests(case, _first_token_s),
        "The yardstick's time, over that of its first rounds": _yardstick_speed(case),
        "The yardstick's replies that are as they were at first, in %": _yardstick_replies(case),
        **_sensors(case),
        "The server's memory as sampled, in MiB": _memory(case),
        "Cached share of each prompt, in %": _of_requests(case, _cached_percent),
    }
    if any(generation.history.live > 1 for generation in case.run.generations):
        found["Requests in flight"] = _of_requests(case, lambda generation: generation.history.live)
    duration_s = max([case.run.manifest.run.duration_s, *(g.end_s for g in case.run.generations)])
    unit, unit_s = time_unit(duration_s)
    drawn = []
    for title, series in found.items():
        scaled = [each._replace(points=[(time_s / unit_s, y) for time_s, y in each.points]) for each in series]
        drawn.append(Chart(title, f"{unit}s since the run began", scaled, x_end=duration_s / unit_s))
    return drawn


def _first_token_s(generation: Generation) -> float | None:
    return generation.answer.ttft_s if generation.shows_prefill else None


def _cached_percent(generation: Generation) -> float | None:
    return None if generation.cached.share is None else 100 * min(generation.cached.share, 1)


def _of_requests(case: Case, measure: Callable[[Generation], float | None]) -> list[Series]:
    questions = [case.compared, case.over_time, *([case.against.compared] if case.against else [])]
    diverged = {comparison.candidate for compared in questions for comparison in compared.graded(Grade.DIVERGED)}
    by_mode, faulty = defaultdict(list), []
    for generation in case.run.generations:
        if (value := measure(generation)) is None:
            continue
        if generation in diverged or not (generation.complete or generation.cancelled):
            faulty.append((generation.start_s, value))
        else:
            by_mode[generation.labels.mode or "requests"].append((generation.start_s, value))
    series = [Series(mode, points) for mode, points in by_mode.items()]
    return [*series, Series("diverged or failed", faulty, alarming=True)]


def _yardstick_speed(case: Case) -> list[Series]:
    """Dots, because a line would draw a sudden change between two rounds as a gradual one."""
    series = []
    for server in case.run.serving:
        rounds = yardstick_rounds(case.run.on_server[server.id])
        if len(rounds) > 1:
            series.append(Series("", [(moment.time_s, moment.slowness) for moment in rounds]))
    return series


def _yardstick_replies(case: Case) -> list[Series]:
    """A point for each round. A reply that differs within the noise counts as unchanged."""
    rounds = defaultdict(list)
    for comparison in case.over_time:
        rounds[comparison.candidate.server, comparison.candidate.labels.trial].append(comparison)
    steady: list[Point] = []
    changed: list[Point] = []
    for comparisons in rounds.values():
        same = sum(comparison.grade not in (Grade.DIVERGED, Grade.UNSETTLED) for comparison in comparisons)
        point = comparisons[0].candidate.start_s, 100 * same / len(comparisons)
        (steady if same == len(comparisons) else changed).append(point)
    return [Series("", steady), Series("a round with a changed reply", changed, alarming=True)]


def _sensors(case: Case) -> dict[str, list[Series]]:
    titles = SENSORS | ALARMS
    lines: dict[str, dict[str, list[Point]]] = {name: defaultdict(list) for name in titles}
    for reading in readings(case.run, titles):
        if reading.value is not None:
            lines[reading.name][reading.title].append((reading.time_s, reading.value))
    found = {}
    for name, title in titles.items():
        shown = {device: points for device, points in lines[name].items() if name in SENSORS or _rang(name, points)}
        found[title] = [Series(device, points, Shape.LINE) for device, points in shown.items()]
    return found


def _rang(alarm: str, points: Iterable[Point]) -> bool:
    values = {value for _, value in points}
    return len(values) > 1 if alarm.endswith(("_errors", "_width")) else any(values)


def _memory(case: Case) -> list[Series]:
    lines = defaultdict(list)
    for sample in case.run.events["sample"]:
        block = case.run.block_at(sample["t_s"], sample["server"])
        mode = block.mode if block else None
        for kind, name in (("rss_bytes", mode or "resident"), ("accelerator_bytes", "accelerators")):
            if sample.get(kind):
                lines[name, sample["server"]].append((sample["t_s"], sample[kind] / MIB))
    return [Series(name, points, Shape.LINE) for (name, _), points in lines.items()]
