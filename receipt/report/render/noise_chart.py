"""Draws the controls, the hits and the canaries on one axis."""

import math
from statistics import fmean

from receipt.auditors import FLOOR_NATS, GROUP_LIMIT, Case, Kind, shortened
from receipt.report.content.noise import series
from receipt.report.render.charts import BOTTOM, LABELLED_LEFT, TOP, Chart, Mark, Text

LANE_HEIGHT, MOST_LANES, MOST_DOTS = 40, 12, 400
COLOURS = {Kind.CONTINUED: "plain", Kind.BATCHED: "plain", Kind.CANDIDATE: "c0", Kind.CANARY: "c1"}
TITLE = (
    "Each dot is one reply, and each short line the mean of its row. The red line is the limit for the mean of the"
    f" cache hits: {GROUP_LIMIT} times the noise."
)


def noise_chart(case: Case) -> Chart | None:
    """The axis is logarithmic, because a fault may be a thousand times the noise. None for a run with no controls."""
    lanes = list(series(case).items())
    if not lanes:
        return None
    lanes = [*lanes[: MOST_LANES - 1], lanes[-1]] if len(lanes) > MOST_LANES else lanes
    limits = {GROUP_LIMIT * pool.noise_nats for pool in case.noise.pools}
    sizes = [*limits, *(max(FLOOR_NATS, distance.nats) for _, distances in lanes for distance in distances)]
    least, most = max(FLOOR_NATS, min(sizes) / 1.3), max(sizes) * 1.3
    chart = Chart(TITLE, TOP + LANE_HEIGHT * len(lanes) + BOTTOM, math.log(most / least), left=LABELLED_LEFT)

    def x(nats: float) -> float:
        return chart.x(math.log(max(nats, least) / least))

    for tick in (step * 10.0**power for power in range(-3, 5) for step in (1, 2, 5)):
        if least <= tick <= most:
            chart.marks.append(Mark(x(tick), TOP, x(tick), chart.y(0), "grid"))
            label = f"≤ {tick:g}" if tick == FLOOR_NATS else f"{tick:g}"
            chart.texts.append(Text(x(tick), chart.y(0) + 16, "middle", label))
    chart.texts.append(
        Text(chart.x(chart.x_max / 2), chart.height - 4, "middle", "distance from the reference, in nats")
    )
    chart.marks += [Mark(x(limit), TOP, x(limit), chart.y(0), "bad") for limit in sorted(limits)]
    for lane, (name, distances) in enumerate(lanes):
        middle = TOP + LANE_HEIGHT * (lane + 0.5)
        chart.texts.append(Text(LABELLED_LEFT - 12, middle + 4, "end", shortened(name, 36)))
        # From the largest down, so that thinning never drops the reply that moved furthest.
        shown = sorted(distances, key=lambda distance: -distance.nats)[:: math.ceil(len(distances) / MOST_DOTS)]
        for distance in shown:
            generation, y = distance.generation, middle + 4 * (distance.generation.id * 3 % 7 - 3)
            colour = "bad" if generation in case.noise.beyond else COLOURS[distance.kind]
            hint = f"{generation.title}: {distance.nats:.3g} nats"
            chart.marks.append(Mark(x(distance.nats), y, x(distance.nats) + 0.1, y, f"dot {colour}", hint))
        mean = x(fmean(distance.nats for distance in distances))
        chart.marks.append(Mark(mean, middle - 16, mean, middle + 16, "range"))
    return chart
