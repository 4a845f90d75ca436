"""The page's charts of a run: its timings, its cache hits, its memory and its requests."""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import TypeVar

from receipt.auditors import Case, Generation, Grade, shortened
from receipt.report.content import speed
from receipt.report.content.words import seconds
from receipt.report.render.charts import BOTTOM, LABELLED_LEFT, TOP, Chart, Mark, Text

Item = TypeVar("Item")
LABELLED_RIGHT = 230
PLOT_HEIGHT, BAR_HEIGHT, LANE_HEIGHT = 160, 18, 16
MOST_MARKS, MOST_BARS, MOST_LANES = 3000, 120, 16
COLOURS = 8  # the classes c0 to c7 in page.css
UNLABELLED = "(unlabelled)"
MIB = 1 << 20


def _thinned(items: Sequence[Item]) -> Sequence[Item]:
    return items[:: math.ceil(len(items) / MOST_MARKS) or 1]


def _lanes(generations: Sequence[Generation]) -> list[int]:
    """Give each request the first lane that is free when it starts. Past MOST_LANES, the last one is shared."""
    free_at: list[float] = []
    lanes = []
    for generation in generations:
        lane = next((index for index, end_s in enumerate(free_at) if end_s <= generation.start_s), len(free_at))
        lane = min(lane, MOST_LANES - 1)
        free_at[lane : lane + 1] = [generation.end_s]
        lanes.append(lane)
    return lanes


class RunCharts:
    """`all` holds the charts that have something to show, and `legend` the colour of each mode."""

    def __init__(self, case: Case) -> None:
        self._case = case
        modes = [
            *(case.run.mode_of(block) or UNLABELLED for block in case.run.blocks),
            *(timing.mode for timing in case.timings),
        ]
        self.legend = {mode: f"c{index % COLOURS}" for index, mode in enumerate(dict.fromkeys(modes))}
        self.all = [chart for chart in (self._timings(), self._reuse(), self._memory(), self._timeline()) if chart]

    def _colour(self, mode: str | None) -> str:
        return self.legend.get(mode or UNLABELLED, "plain")

    def _over_time(self, title: str, total: int, y_max: float, height: int = PLOT_HEIGHT) -> Chart:
        """An empty chart with the run's time along the bottom. `total` is the number of items before thinning."""
        if (shown := len(_thinned(range(total)))) < total:
            title += f" ({shown:,} of {total:,} shown)"
        chart = Chart(title, TOP + height + BOTTOM, self._case.run.manifest.run.duration_s, y_max)
        chart.x_axis("seconds since the run began")
        return chart

    def _timings(self) -> Chart | None:
        by_workload = defaultdict(list)
        for timing in self._case.timings[:MOST_BARS]:
            by_workload[timing.workload].append(timing)
        if not by_workload:
            return None
        title = "Median time by mode, with the range of the trials. Each workload has its own scale."
        height = 2 * TOP + BAR_HEIGHT * sum(len(timings) + 0.5 for timings in by_workload.values())
        chart = Chart(title, height, 1.0, left=LABELLED_LEFT, right=LABELLED_RIGHT)
        y = TOP + BAR_HEIGHT / 2
        for workload, timings in by_workload.items():
            chart.texts.append(Text(0, y + 4, "start", shortened(workload, 22)))
            longest = max(timing.max_s for timing in timings) or 1
            for t in timings:
                low, median, high = (chart.x(value / longest) for value in (t.min_s, t.median_s, t.max_s))
                chart.marks.append(Mark(chart.left, y, median, y, f"bar {self._colour(t.mode)}"))
                chart.marks.append(Mark(low, y, high, y, "range"))
                label = f"{seconds(t.median_s)} s"
                if t.change in speed.SHOWN:
                    label += f", {speed.change_in(self._case, t)}"
                chart.texts.append(Text(chart.left - 8, y + 4, "end", shortened(t.mode, 14)))
                chart.texts.append(Text(high + 8, y + 4, "start", label))
                y += BAR_HEIGHT
            y += BAR_HEIGHT / 2
        return chart

    def _reuse(self) -> Chart | None:
        known = [generation for generation in self._case.run.generations if generation.cached.share is not None]
        if not known:
            return None
        chart = self._over_time("Share of each prompt that was cached", len(known), 100)
        chart.y_axis("%")
        for g in _thinned(known):
            x, y = chart.x(g.start_s), chart.y(100 * min(max(g.cached.share or 0, 0), 1))
            hint = f"exchange {g.id}: {g.cached.tokens} of {g.cached.prompt_tokens}"
            chart.marks.append(Mark(x, y, x, y, f"dot {self._colour(self._case.run.mode_of(g))}", hint))
        return chart

    def _memory(self) -> Chart | None:
        run, kinds = self._case.run, ("rss_bytes", "accelerator_bytes")
        samples = [sample for sample in run.events["sample"] if any(map(sample.get, kinds))]
        if not samples:
            return None
        title = "The server's resident memory in MiB, as sampled"
        if any(sample.get("accelerator_bytes") for sample in samples):
            title += ", and the accelerators' in grey"
        largest = max(sample.get(kind) or 0 for sample in samples for kind in kinds)
        chart = self._over_time(title, len(samples), 1.1 * largest / MIB)
        chart.y_axis()
        last_points: dict[tuple[str, int | None], tuple[float, float]] = {}
        for sample in _thinned(samples):
            block = run.block_at(sample["t_s"], sample["server"])
            colours = {
                "rss_bytes": self._colour(self._case.run.mode_of(block) if block else None),
                "accelerator_bytes": "plain",
            }
            for kind in filter(sample.get, kinds):
                line, point = (kind, sample["server"]), (chart.x(sample["t_s"]), chart.y(sample[kind] / MIB))
                chart.marks.append(Mark(*last_points.get(line, point), *point, f"line {colours[kind]}"))
                last_points[line] = point
        return chart

    def _timeline(self) -> Chart | None:
        generations = self._case.run.generations
        if not generations:
            return None
        shown = _thinned(generations)
        lanes = _lanes(shown)
        title = "Requests, stacked where they overlap. Red ones diverged or didn't complete."
        chart = self._over_time(title, len(generations), max(lanes) + 1, LANE_HEIGHT * max(max(lanes) + 1, 2))
        for g, lane in zip(shown, lanes, strict=True):
            grade = self._case.grades.get(g.id)
            colour = self._colour(self._case.run.mode_of(g)) if g.complete and grade is not Grade.DIVERGED else "bad"
            start, y = chart.x(g.start_s), chart.y(lane + 0.5)
            hint = f"exchange {g.id}: {grade or g.answer.outcome}"
            chart.marks.append(Mark(start, y, max(chart.x(g.end_s), start + 1), y, f"bar {colour}", hint))
        return chart
