"""A chart as strokes and texts at their places. The page's template turns it into SVG."""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

WIDTH, LEFT, RIGHT, TOP, BOTTOM = 960, 56, 16, 12, 40
LABELLED_LEFT = 250  # the left margin of a chart whose rows have names


class Mark(NamedTuple):
    """Every mark is a stroke: a dot is a short one with round ends, a bar a thick one."""

    x1: float
    y1: float
    x2: float
    y2: float
    style: str
    hint: str = ""


class Text(NamedTuple):
    x: float
    y: float
    anchor: str
    text: str


@dataclass
class Chart:
    title: str
    height: float
    x_max: float
    y_max: float = 1.0
    left: int = LEFT
    right: int = RIGHT
    marks: list[Mark] = field(default_factory=list)
    texts: list[Text] = field(default_factory=list)

    def x(self, value: float) -> float:
        return round(self.left + (WIDTH - self.left - self.right) * value / (self.x_max or 1), 1)

    def y(self, value: float) -> float:
        return round(self.height - BOTTOM - (self.height - BOTTOM - TOP) * value / (self.y_max or 1), 1)

    def x_axis(self, caption: str) -> None:
        for tick in _ticks(self.x_max):
            self.marks.append(Mark(self.x(tick), TOP, self.x(tick), self.y(0), "grid"))
            self.texts.append(Text(self.x(tick), self.y(0) + 16, "middle", f"{tick:g}"))
        self.texts.append(Text(self.x(self.x_max / 2), self.height - 4, "middle", caption))

    def y_axis(self, unit: str = "") -> None:
        for tick in _ticks(self.y_max):
            self.marks.append(Mark(self.left, self.y(tick), WIDTH - self.right, self.y(tick), "grid"))
            self.texts.append(Text(self.left - 8, self.y(tick) + 4, "end", f"{tick:g}{unit}"))


def _ticks(top: float) -> list[float]:
    """About six round numbers from 0 to `top`."""
    if top < 1e-9:
        return [0]
    power = 10 ** math.floor(math.log10(top / 5))
    step = next(power * multiple for multiple in (1, 2, 5, 10) if power * multiple >= top / 6)
    return [round(step * index, 9) for index in range(int(top / step + 1e-9) + 1)]
