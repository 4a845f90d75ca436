"""The readings of every machine's sensors."""

from collections.abc import Collection, Iterator
from typing import NamedTuple

from receipt.auditors.run.run import Run

SENSOR_NAMES = {
    "temperature_c": "the processor's hottest sensor, an NVIDIA card's core, or an AMD card's hot spot",
    "clock_mhz": "the clock of the cores",
    "memory_clock_mhz": "the clock of a card's memory",
    "power_w": "what a card draws",
    "power_limit_w": "what an NVIDIA card may draw",
    "busy_percent": "the share of the time that it worked",
    "power_capped": "1 while a card is held to its power limit, which is ordinary",
    "thermal_slowdown": "1 while a card lowers its clock because it is hot",
    "hardware_slowdown": "1 while a card's emergency brake is on: NVIDIA's HW slowdown, or AMD's PROCHOT",
    "corrected_errors": "a running count of memory errors that were corrected",
    "uncorrected_errors": "a running count of those that were not",
    "link_width": "a card's PCIe lanes",
    "xid": "the code of an error that NVIDIA's driver has just reported, or 0",
    "processes": "how many processes have the card open",
    "engine_processes": "how many of those are known to be the engine's",
}


class Reading(NamedTuple):
    """One value of one sensor."""

    time_s: float
    node: str | None  # None for the recorder's own machine
    device: str  # cpu, memory, or gpuN for entry N of that machine's accelerators
    name: str
    value: float | None  # None if the device doesn't tell

    @property
    def title(self) -> str:
        """The device, with its machine if that is another."""
        return f"{self.device} of {self.node}" if self.node else self.device


def readings(run: Run, names: Collection[str] | None = None) -> Iterator[Reading]:
    """In order of time, those of the named sensors or of all."""
    for event in run.events["sensors"]:
        for device, values in event["devices"].items():
            for name, value in values.items():
                if names is None or name in names:
                    yield Reading(event["t_s"], event.get("node"), device, name, value)
