"""What the page's charts show, as series of points in their own units. `render/plot.py` draws them."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from enum import Enum
from typing import NamedTuple

from receipt.auditors import Case
from receipt.auditors.for_reports import FLOOR_NATS, GROUP_LIMIT, ROUNDING_NATS
from receipt.report.content import noise
from receipt.schemas.wording import shortened

Point = tuple[float, float]
MOST_LANES = 24


class Shape(Enum):
    DOTS = "dots"
    LINE = "line"
    SPANS = "spans"  # Each two points are the ends of an interval.


class Series(NamedTuple):
    """Series of one name have one colour in every chart."""

    name: str
    points: list[Point]
    shape: Shape = Shape.DOTS
    alarming: bool = False


class Chart(NamedTuple):
    """A chart has either a value on its vertical axis, or named lanes. A point's second number is then its lane."""

    title: str
    x_caption: str
    series: list[Series]
    lanes: Sequence[str] = ()  # Their horizontal axis is logarithmic.
    x_end: float = 0.0  # where a time axis ends
    limits: Sequence[float] = ()  # the places of red lines across the lanes
    includes: Sequence[float] = ()  # values that the lanes' axis must reach, wherever the points lie


def comparisons(case: Case) -> list[Chart]:
    """The charts that set one side beside another. `timeline.py` has those over time."""
    return [_ratios(case), _trials(case), _noise(case)]


def _ratios(case: Case) -> Chart:
    """After against before: each ratio that the trials support, with its interval."""
    limit = case.against.workloads.limit(case.policy) if case.against else None
    speeds = case.against.workloads.shared if case.against else [t.speed for t in case.timings if t.speed]
    lanes: list[str] = []
    values, ends = Series("", []), Series("", [], Shape.SPANS)
    for speed in (speed for speed in speeds if speed.change):
        for figure, ratio in speed.figures.items():
            if len(lanes) < MOST_LANES and ratio.low and ratio.high:
                values.points.append((ratio.value, len(lanes)))
                ends.points.extend([(ratio.low, len(lanes)), (ratio.high, len(lanes))])
                lanes.append(f"{shortened(speed.workload, 16)}, {shortened(speed.mode or '', 8)}: {figure}")
    title = "Time over that of the other side, with its interval" + (". The red line is the limit." if limit else "")
    return Chart(title, "times as long", [ends, values], lanes, limits=[limit] if limit else [], includes=[1.0])


def _trials(case: Case) -> Chart:
    """A lane for each workload that several sides ran, in which they lie one over the other."""
    trials = [(trial.mode, trial) for trial in case.trials]
    if case.against and not case.against.baseline.is_mode:
        trials += [(f"{trial.mode} in the baseline", trial) for trial in case.against.baseline.case.trials]
    sides = Counter(workload for _, workload in {(mode, trial.workload) for mode, trial in trials})
    lanes = list(dict.fromkeys(timing.workload for timing in case.timings if sides[timing.workload] > 1))[:MOST_LANES]
    by_mode = defaultdict(list)
    for mode, trial in trials:
        if trial.timed and trial.wall_s and trial.workload in lanes:
            by_mode[mode].append((trial.wall_s, float(lanes.index(trial.workload))))
    series = [Series(mode, points) for mode, points in by_mode.items()]
    return Chart("Time of each trial, by workload", "seconds", series, lanes)


def _noise(case: Case) -> Chart:
    lanes = dict(list(noise.series(case).items())[:MOST_LANES])
    within: list[Point] = []
    beyond: list[Point] = []
    for lane, distances in enumerate(lanes.values()):
        for distance in distances:
            point = max(distance.nats, ROUNDING_NATS), float(lane)
            (beyond if distance.generation in case.noise.beyond else within).append(point)
    return Chart(
        f"Distance of each reply from its reference. The red line is {GROUP_LIMIT} times the noise,"
        f" and at least {FLOOR_NATS}.",
        f"nats, with anything under {ROUNDING_NATS} drawn at {ROUNDING_NATS}",
        [Series("", within), Series("beyond the noise", beyond, alarming=True)],
        list(lanes),
        limits=sorted({max(FLOOR_NATS, GROUP_LIMIT * pool.noise_nats) for pool in case.pools}),
    )
