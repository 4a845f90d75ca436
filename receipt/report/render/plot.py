"""Turns a chart into SVG paths and labels, which the page's template puts together.

Paths are drawn on a grid that stretches to the page's width, and labels are placed by percentages. So a chart fits a
phone without its text shrinking. Points that fall on one cell of the grid are drawn once, which bounds a chart's size
however long the run was, and never loses an outlier.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from receipt.report.content.charts import Chart, Series, Shape
from receipt.schemas.wording import shortened

COLUMNS, HEIGHT, ROW = 240, 120, 3  # the grid's width in cells; its height, and that of a cell, in pixels
LANE, LANE_LABEL = 46, 18  # in pixels
COLOURS = 8  # the classes c0 to c7 in page.css
MOST_TICKS = 6
WIDE_RANGE = 100  # Values that span more than this factor get a logarithmic axis.
SMALLEST, LARGEST = 1e-9, 1e15  # A bundle may hold any number, and these keep the arithmetic finite.

Cell = tuple[int, int]


class Scale(NamedTuple):
    low: float
    high: float
    logarithmic: bool = False

    def share(self, value: float) -> float:
        """How far along the axis a value lies, from 0 to 1."""
        value = min(max(value, self.low), self.high)
        if self.logarithmic:
            return math.log(value / self.low) / math.log(self.high / self.low)
        return (value - self.low) / (self.high - self.low)

    def ticks(self) -> list[float]:
        """A few round values."""
        if self.logarithmic and self.high > 5 * self.low:
            multiples = (1, 2, 5) if self.high < WIDE_RANGE * self.low else (1,)
            values = [multiple * 10.0**power for power in range(-9, 16) for multiple in multiples]
        else:
            least = (self.high - self.low) / (MOST_TICKS - 1)
            power = 10.0 ** math.floor(math.log10(least))
            step = next(power * multiple for multiple in (1, 2, 5, 10, 20) if power * multiple >= least)
            values = [step * (math.ceil(self.low / step) + index) for index in range(MOST_TICKS)]
        inside = [value for value in values if self.low <= value <= self.high]
        return inside[:: math.ceil(len(inside) / MOST_TICKS) or 1]


class Plot(NamedTuple):
    """A chart as the template needs it. Horizontal places are percentages, and vertical ones are pixels."""

    chart: Chart
    height: int
    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[int, str]]
    lanes: list[tuple[int, str]]
    limits: list[float]
    paths: list[tuple[str, str]]  # the classes and the data of each
    legend: dict[str, str]  # the class of each name's colour


def plots(charts: Sequence[Chart]) -> list[Plot]:
    """Those of the charts that have something to show."""
    colours: dict[str, str] = {}
    return [_plot(chart, colours) for chart in charts if any(series.points for series in chart.series)]


def _plot(chart: Chart, colours: dict[str, str]) -> Plot:
    """`colours` remembers each name's colour from one chart to the next."""
    series = _few(chart.series)
    legend = _legend(series, colours)
    points = [point for each in series for point in each.points]
    if chart.lanes:
        across, up = _logarithmic([*chart.limits, *chart.includes, *(x for x, _ in points)]), None
    else:
        across, up = Scale(0, _bounded(chart.x_end)), _vertical([y for _, y in points])
    paths = []
    for each in series:
        # Within a lane, each name has a height of its own, so that no side hides another.
        offset = LANE_LABEL + (LANE - LANE_LABEL - ROW) * (list(legend).index(each.name) + 0.5) / len(legend)
        cells = []
        for x, y in each.points:
            down = _pixels(up, y) if up else round(LANE * y + offset)
            cells.append((round(COLUMNS * across.share(x)), down))
        paths.append((f"{each.shape.value} {legend[each.name]}", "".join(_strokes(each.shape, cells))))
    return Plot(
        chart,
        HEIGHT if up else LANE * len(chart.lanes),
        [(round(100 * across.share(tick), 1), _number(tick)) for tick in across.ticks()],
        [(_pixels(up, tick), _number(tick)) for tick in up.ticks()] if up else [],
        [(LANE * lane, shortened(name, 44)) for lane, name in enumerate(chart.lanes)],
        [round(100 * across.share(limit), 1) for limit in chart.limits],
        paths,
        {shortened(name, 60): colour for name, colour in legend.items() if name},
    )


def _few(series: list[Series]) -> list[Series]:
    """Past the number of colours, the remaining series become one. None of their points is dropped."""
    drawn = [each for each in series if each.points]
    names = list(dict.fromkeys(each.name for each in drawn if not each.alarming))
    if len(names) <= COLOURS:
        return drawn
    merged = set(names[COLOURS - 1 :])
    points = [point for each in drawn if each.name in merged for point in each.points]
    return [Series(f"{len(merged):,} others", points), *(each for each in drawn if each.name not in merged)]


def _legend(series: list[Series], colours: dict[str, str]) -> dict[str, str]:
    legend: dict[str, str] = {}
    for each in series:
        if each.alarming or not each.name:
            legend[each.name] = "bad" if each.alarming else "plain"
        elif each.name not in legend:
            free = [f"c{number}" for number in range(COLOURS) if f"c{number}" not in legend.values()]
            unused = [colour for colour in free if colour not in colours.values()]
            if colours.get(each.name) not in free:
                colours[each.name] = (unused or free)[0]
            legend[each.name] = colours[each.name]
    return legend


def _bounded(value: float) -> float:
    return min(max(value, SMALLEST), LARGEST)


def _logarithmic(values: list[float]) -> Scale:
    return Scale(_bounded(min(values)) / 1.2, _bounded(max(values)) * 1.2, logarithmic=True)


def _vertical(values: list[float]) -> Scale:
    if 0 < WIDE_RANGE * min(values) < max(values):
        return _logarithmic(values)
    return Scale(0, 1.05 * _bounded(max(values)) if max(values) > 0 else 1)


def _pixels(up: Scale, value: float) -> int:
    return ROW * round(HEIGHT * (1 - up.share(value)) / ROW)


def _number(value: float) -> str:
    return f"{value:,.0f}" if value >= 1000 else f"{value:.6g}"


def _strokes(shape: Shape, cells: list[Cell]) -> Iterator[str]:
    """The commands of an SVG path. A stroke of no length with round ends is a dot."""
    if shape is Shape.DOTS:
        yield from (f"M{x} {y}h0" for x, y in dict.fromkeys(cells))
    elif shape is Shape.SPANS:
        yield from (f"M{x} {y}H{end}" for (x, y), (end, _) in zip(cells[::2], cells[1::2], strict=True))
    else:
        columns = defaultdict(list)
        for x, y in cells:
            columns[x].append(y)
        yield f"M{cells[0][0]} {cells[0][1]}"
        for x, heights in columns.items():
            yield f"L{x} {min(heights)}V{max(heights)}V{heights[-1]}"
