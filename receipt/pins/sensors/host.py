"""The processor's sensors through psutil, and the main memory's error counts from Linux's EDAC driver."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Collection
from contextlib import suppress
from glob import glob
from typing import Any

from receipt.pins import system

PROCESSOR_CHIPS = ("coretemp", "k10temp", "zenpower", "cpu_thermal", "cpu-thermal", "x86_pkg_temp")
MEMORY_CONTROLLERS = "/sys/devices/system/edac/mc/mc*"


class HostSensors:
    def __init__(self) -> None:
        self._psutil: Any = None
        with suppress(ImportError):  # another machine may not have it
            import psutil

            self._psutil = psutil
        self._is_first = True

    def read(self, _engine_pids: Collection[int]) -> dict[str, dict[str, float | None]]:
        busy_percent = self._ask(lambda psutil: psutil.cpu_percent())  # since the last call
        processor = {
            "temperature_c": self._ask(_hottest_c),
            "clock_mhz": self._ask(lambda psutil: round(psutil.cpu_freq().current) or None),
            "busy_percent": None if self._is_first else busy_percent,
        }
        self._is_first = False
        memory = {"corrected_errors": _total("ce_count"), "uncorrected_errors": _total("ue_count")}
        return {"cpu": processor, "memory": memory}

    def _ask(self, question: Callable[[Any], float | None]) -> float | None:
        with suppress(Exception):  # psutil lacks these functions on some systems, and raises anything on others
            return question(self._psutil)
        return None


def _hottest_c(psutil: Any) -> float | None:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # psutil warns of each file that it may not read
        chips = psutil.sensors_temperatures()
    return max((float(sensor.current) for chip in PROCESSOR_CHIPS for sensor in chips.get(chip, ())), default=None)


def _total(counter: str) -> float | None:
    texts = [system.read_text(path).strip() for path in glob(f"{MEMORY_CONTROLLERS}/{counter}")]
    return sum(map(int, texts)) if texts and all(text.isdigit() for text in texts) else None
