"""AMD's cards through `amd-smi`. Only the MI300 and later say why they throttle."""

from __future__ import annotations

import re
from collections.abc import Collection
from typing import Any

from receipt.pins.accelerators import amd_smi

# The causes of throttling that amd-smi counts, under our names. PROCHOT is the hardware's own emergency brake.
THROTTLES = {
    "power_capped": ("ppt",),
    "thermal_slowdown": ("socket_thermal", "vr_thermal", "hbm_thermal"),
    "hardware_slowdown": ("prochot",),
}
STATUSES = {"ACTIVE": 1, "NOT ACTIVE": 0}


class AmdSensors:
    def __init__(self, first_index: int) -> None:
        """`first_index` is the place of the first AMD card in the machine's list of accelerators."""
        self._first_index = first_index
        self._throttled: dict[tuple[int, str], float | None] = {}

    def read(self, engine_pids: Collection[int]) -> dict[str, dict[str, float | None]]:
        listings = amd_smi("process") if engine_pids else []
        pids = {listing.get("gpu"): _pids(listing) for listing in listings if "process_list" in listing}
        cards = {}
        for index, card in enumerate(amd_smi("metric"), start=self._first_index):
            running = pids.get(card.get("gpu"))
            cards[f"gpu{index}"] = {
                "temperature_c": _number(card, "temperature", "hotspot") or _number(card, "temperature", "edge"),
                "clock_mhz": _number(card, "clock", "gfx_0", "clk"),
                "memory_clock_mhz": _number(card, "clock", "mem_0", "clk"),
                "power_w": _number(card, "power", "socket_power"),
                "busy_percent": _number(card, "usage", "gfx_activity"),
                **{name: self._is_throttled(index, card, causes) for name, causes in THROTTLES.items()},
                "corrected_errors": _number(card, "ecc", "total_correctable_count"),
                "uncorrected_errors": _number(card, "ecc", "total_uncorrectable_count"),
                "link_width": _number(card, "pcie", "width"),
                "processes": None if running is None else len(running),
                "engine_processes": None if running is None else sum(pid in engine_pids for pid in running),
            }
        return cards

    def _is_throttled(self, index: int, card: Any, causes: tuple[str, ...]) -> int | None:
        """Now or at any time since the last reading, which may be minutes ago because amd-smi is costly to run."""
        signs = []
        for cause in causes:
            signs.append(STATUSES.get(str(_at(card, "throttle", f"{cause}_violation_status"))))
            before, now = self._throttled.get((index, cause)), _number(card, "throttle", f"{cause}_accumulated")
            self._throttled[index, cause] = now
            if before is not None and now is not None:
                signs.append(int(now > before))
        return max((sign for sign in signs if sign is not None), default=None)


def _at(value: Any, *path: str) -> Any:
    """A section that amd-smi could not read is the string "N/A"."""
    for key in path:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def _number(card: Any, *path: str) -> float | None:
    """amd-smi writes 41, {"value": 41, "unit": "C"} or, in early releases, "41 C"."""
    value = _at(card, *path)
    found = re.match(r"\d+(\.\d+)?", str(value.get("value") if isinstance(value, dict) else value))
    if not found:
        return None
    return float(found[0]) if found[1] else int(found[0])


def _pids(listing: Any) -> list[int]:
    pids = (_at(entry, "process_info", "pid") for entry in listing["process_list"])
    return [pid for pid in pids if isinstance(pid, int)]
