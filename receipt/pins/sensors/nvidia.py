"""NVIDIA's cards through NVML. The constants are those of nvml.h."""

from __future__ import annotations

import time
from collections.abc import Collection
from contextlib import suppress
from typing import Any

TEMPERATURE_GPU = 0
CLOCK_SM, CLOCK_MEM = 1, 2
CORRECTED, UNCORRECTED = 0, 1
VOLATILE = 0  # counted since the driver was loaded
XID_EVENT = 0x8
SW_POWER_CAP, HW_SLOWDOWN, SW_THERMAL, HW_THERMAL, HW_POWER_BRAKE = 0x4, 0x8, 0x20, 0x40, 0x80
CLOCK_CHANGE_S = 0.05
MOST_EVENTS = 64  # that are taken from a card in one reading


class NvidiaSensors:
    def __init__(self, nvml: Any, devices: list[Any]) -> None:
        self._nvml, self._devices = nvml, devices
        self._events = [self._listen(device) for device in devices]

    def read(self, engine_pids: Collection[int]) -> dict[str, dict[str, float | None]]:
        return {f"gpu{index}": self._card(index, engine_pids) for index in range(len(self._devices))}

    def _ask(self, function: str, *arguments: Any) -> Any:
        """None if the card, the driver or this release of the library doesn't have the function."""
        with suppress(self._nvml.NVMLError, AttributeError):
            return getattr(self._nvml, f"nvml{function}")(*arguments)
        return None

    def _card(self, index: int, engine_pids: Collection[int]) -> dict[str, float | None]:
        device = self._devices[index]
        reasons = self._throttle_reasons(device)
        processes = self._ask("DeviceGetComputeRunningProcesses", device)
        temperature_c = self._ask("DeviceGetTemperatureV", device, TEMPERATURE_GPU)
        return {
            "temperature_c": temperature_c or self._ask("DeviceGetTemperature", device, TEMPERATURE_GPU),
            "clock_mhz": self._ask("DeviceGetClockInfo", device, CLOCK_SM),
            "memory_clock_mhz": self._ask("DeviceGetClockInfo", device, CLOCK_MEM),
            "power_w": _watts(self._ask("DeviceGetPowerUsage", device)),
            "power_limit_w": _watts(self._ask("DeviceGetEnforcedPowerLimit", device)),
            "busy_percent": getattr(self._ask("DeviceGetUtilizationRates", device), "gpu", None),
            "power_capped": _has(reasons, SW_POWER_CAP),
            "thermal_slowdown": _has(reasons, SW_THERMAL | HW_THERMAL),
            "hardware_slowdown": _has(reasons, HW_SLOWDOWN | HW_THERMAL | HW_POWER_BRAKE),
            "corrected_errors": self._ask("DeviceGetTotalEccErrors", device, CORRECTED, VOLATILE),
            "uncorrected_errors": self._ask("DeviceGetTotalEccErrors", device, UNCORRECTED, VOLATILE),
            "link_width": self._ask("DeviceGetCurrPcieLinkWidth", device),
            "xid": self._first_xid(self._events[index]),
            "processes": None if processes is None else len(processes),
            "engine_processes": None if processes is None else sum(each.pid in engine_pids for each in processes),
        }

    def _throttle_reasons(self, device: Any) -> int | None:
        """A card may show HW_SLOWDOWN with no cause for a moment while it changes its clock, so that is read twice."""
        reasons = self._reasons_now(device)
        if _has(reasons, HW_SLOWDOWN) and not _has(reasons, HW_THERMAL | HW_POWER_BRAKE):
            time.sleep(CLOCK_CHANGE_S)
            return self._reasons_now(device)
        return reasons

    def _reasons_now(self, device: Any) -> int | None:
        reasons: int | None = self._ask("DeviceGetCurrentClocksEventReasons", device)
        return self._ask("DeviceGetCurrentClocksThrottleReasons", device) if reasons is None else reasons

    def _listen(self, device: Any) -> Any:
        """A set that gathers this card's XID events, or None if it reports none."""
        with suppress(self._nvml.NVMLError, AttributeError):
            events = self._nvml.nvmlEventSetCreate()
            self._nvml.nvmlDeviceRegisterEvents(device, XID_EVENT, events)
            return events
        return None

    def _first_xid(self, events: Any) -> int | None:
        """The first of several is usually the cause of the others."""
        if events is None:
            return None
        codes: list[int] = []
        while len(codes) < MOST_EVENTS and (event := self._ask("EventSetWait", events, 0)):
            codes.append(event.eventData)
        return codes[0] if codes else 0


def _watts(milliwatts: int | None) -> float | None:
    return None if milliwatts is None else round(milliwatts / 1000, 1)


def _has(reasons: int | None, wanted: int) -> int | None:
    return None if reasons is None else int(bool(reasons & wanted))
