"""What the page draws of a soak and of sensors, and how large that gets."""

import random
import re

from receipt.report.content import sensors, timeline
from receipt.report.content.charts import Chart, Series, Shape, comparisons
from receipt.report.content.first_screen import Topic, first_screen
from receipt.report.content.sections import build_report
from receipt.report.render import markdown, page, plot
from tests.drafts import PROMPT, Draft, whole

HOURS = 8


def soak():
    """Twelve rounds of the yardstick, a minute apart. From the eighth on, the server is slow and the card is hot."""
    draft = Draft()
    draft.predicate["environment"] = {"accelerators": [{"vendor": "NVIDIA", "name": "H100"}]}
    for trial in range(12):
        late = trial >= 7
        for number in range(2):
            reply = whole("Changed." if late and number else "As ever.")
            labels = {"Workload": "yardstick", "Trial": trial}
            draft.ask(reply, f"{number} {PROMPT}", labels=labels, wall=3 if late else 0.2)
        card = {"temperature_c": 90 if late else 50, "power_w": None, "hardware_slowdown": 0, "corrected_errors": 4}
        draft.event("sensors", devices={"gpu0": card | {"thermal_slowdown": int(late)}})
        draft.tick(60)
    return draft


def test_a_soak_is_drawn_with_its_sensors_on_one_axis():
    draft = soak()
    audit = draft.audit()
    charts = {drawn.chart.title: drawn.chart for drawn in plot.plots(timeline.charts(audit.case))}
    values = {title: [[y for _, y in series.points] for series in chart.series] for title, chart in charts.items()}
    assert values["Temperature, in °C"] == [[50] * 7 + [90] * 5]
    assert [round(y) for y in values["The yardstick's time, over that of its first rounds"][0]] == [1] * 7 + [15] * 5
    assert values["The yardstick's replies that are as they were at first, in %"] == [[100] * 6, [50] * 5]
    assert [any(word in title for title in charts) for word in ("heat", "Power", "Hardware", "Corrected")] == [
        True,
        *[False] * 3,
    ]
    assert len({(chart.x_caption, chart.x_end) for chart in charts.values()}) == 1
    report = build_report(audit, "")
    assert (page.render(report).count("<figure>") >= len(charts), "0.200 / 3.000 / -" in markdown.render(report)) == (
        True,
        True,
    )


def test_only_a_workload_that_two_sides_ran_gets_a_lane():
    draft = Draft()
    for mode, workloads in {"old": ["chat"], "new": ["chat", "extra"]}.items():
        for workload in workloads:
            draft.mark(mode, workload=workload).ask()
    assert [drawn.chart.lanes for drawn in plot.plots(comparisons(draft.audit().case))] == [["chat"]]


def test_the_sensors_ranges_are_a_table_in_which_unknown_is_not_zero():
    draft = soak()
    draft.event("sensors", node="node-1", devices={"gpu0": {"link_width": 8, "xid": 79, "hardware_slowdown": 0}})
    audit = draft.audit()
    table = sensors.section(audit.case)
    assert [table.columns, *table.rows] == [
        ["Device", "°C", "PCIe lanes", "Corrected errors", "Throttled by", "XID errors"],
        ("gpu0", "50 to 90", "unknown", "4", "heat", "unknown"),
        ("gpu0 of node-1", "unknown", "8", "unknown", "unknown", "79"),
    ]
    assert "No device gave a reading for: MHz, W," in markdown.render(build_report(audit, ""))
    assert not sensors.section(Draft().pair().audit().case)


def test_the_first_screen_says_when_the_server_slowed_even_under_another_failure():
    draft = soak()
    screen = first_screen(draft.audit())
    assert "slowed" not in screen.headline
    assert dict(screen.entries)[Topic.SPEED][0].startswith("The server slowed down 7 min")


def test_a_long_run_makes_a_small_chart_and_keeps_its_one_outlier():
    chance = random.Random(1)
    dots = [(HOURS * chance.random(), chance.uniform(1, 2)) for _ in range(100_000)]
    lines = [[(s / 3600, chance.uniform(1, 2)) for s in range(0, HOURS * 3600, 10)] for _ in range(12)]
    lines[-1][1440] = (HOURS / 2, 40)
    for series in (
        [Series("on", [*dots, (HOURS / 2, 40)])],
        [Series(f"gpu{number}", points, Shape.LINE) for number, points in enumerate(lines)],
    ):
        [drawn] = plot.plots([Chart("", "", series, x_end=HOURS)])
        data = "".join(data for _, data in drawn.paths)
        assert (len(data) < 50_000, bool(re.search(rf"[ML]{plot.COLUMNS // 2} 6\D", data))) == (True, True)


def test_any_number_can_be_drawn():
    for values in ([0], [-5, 0], [1e300, 1e-300], [3, 3], [1e-30], [1e30, 1e31]):
        series = [Series("", [(value, value) for value in values])]
        in_lane = [Series("", [(value, 0) for value in values])]
        for drawn in plot.plots([Chart("", "", series, x_end=values[0]), Chart("", "", in_lane, ["lane"])]):
            assert all(0 <= x <= 100 for x, _ in drawn.x_ticks)
            assert not re.search("nan|inf|-", drawn.paths[0][1])
