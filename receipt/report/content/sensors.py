"""The range of every device's sensors, for a reader who has no charts."""

from collections import defaultdict
from collections.abc import Sequence

from receipt.auditors import Case
from receipt.auditors.for_reports import readings
from receipt.report.content.section import Section

RANGES = {
    "temperature_c": "°C",
    "clock_mhz": "MHz",
    "power_w": "W",
    "busy_percent": "Busy %",
    "link_width": "PCIe lanes",
    "corrected_errors": "Corrected errors",
    "uncorrected_errors": "Uncorrected errors",
}
THROTTLES = {"power_capped": "power cap", "thermal_slowdown": "heat", "hardware_slowdown": "hardware slowdown"}
UNKNOWN = "unknown"


def section(case: Case) -> Section:
    """A row for each device. A sensor that no device has gets no column, and is named below the table."""
    devices: dict[str, dict[str, set[float]]] = defaultdict(lambda: defaultdict(set))
    for reading in readings(case.run, {*RANGES, *THROTTLES, "xid"}):
        if reading.value is not None:
            devices[reading.title][reading.name].add(reading.value)
    if not devices:
        return Section("Sensors")
    columns: dict[str, Sequence[object]] = {"Device": list(devices)}
    for name, title in RANGES.items():
        columns[title] = [_range(sensors[name]) for sensors in devices.values()]
    columns["Throttled by"] = [_throttles(sensors) for sensors in devices.values()]
    columns["XID errors"] = [_codes(sensors["xid"]) for sensors in devices.values()]
    unread = [title for title, cells in columns.items() if set(cells) == {UNKNOWN}]
    table = Section.of_columns("Sensors", {title: cells for title, cells in columns.items() if title not in unread})
    table.lines.append("Each range is from the lowest reading to the highest. Errors from before the run are counted.")
    if unread:
        table.lines.append(f"No device gave a reading for: {', '.join(unread)}.")
    return table


def _range(values: set[float]) -> str:
    if not values:
        return UNKNOWN
    return " to ".join(dict.fromkeys(f"{end:,.0f}" for end in (min(values), max(values))))


def _throttles(sensors: dict[str, set[float]]) -> str:
    if causes := [cause for name, cause in THROTTLES.items() if any(sensors[name])]:
        return ", ".join(causes)
    return "nothing" if all(sensors[name] for name in THROTTLES) else UNKNOWN


def _codes(values: set[float]) -> str:
    if not values:
        return UNKNOWN
    return ", ".join(f"{code:g}" for code in sorted(values) if code) or "none"
