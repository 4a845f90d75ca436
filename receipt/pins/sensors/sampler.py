"""Decides when each source is read, and which readings are kept.

A source is read once a second, or as much less often as keeps all of them within `CORE_SHARE` of one core. Readings are
kept ever further apart, so that a long run's bundle stays small, but one that shows a new fault is kept at once.
"""

from __future__ import annotations

import os
import threading
import time
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any, Protocol

from receipt.journal import notes
from receipt.journal.sink import Sink
from receipt.pins import accelerators, system
from receipt.pins.sensors.amd import AmdSensors
from receipt.pins.sensors.host import HostSensors
from receipt.pins.sensors.nvidia import NvidiaSensors

INTERVAL_S = 1.0
INTERVALS_BEFORE_SLOWING = 300
CORE_SHARE = 0.008
NOTABLE = ("hardware_slowdown", "thermal_slowdown", "uncorrected_errors", "xid", "engine_processes")
MOST_NOTABLE = 500  # after this many different values, a failing card's readings are kept only at the usual times
LARGEST = 2**53 - 1  # a driver writes "not supported" as the largest number that it has
PATIENCE_S = 30.0  # a driver whose card has failed may never answer


def interval_s(now_s: float) -> float:
    """The time between two kept samples. It gives about 1,700 of them in eight hours."""
    return max(INTERVAL_S, now_s / INTERVALS_BEFORE_SLOWING)


class Source(Protocol):
    def read(self, engine_pids: Collection[int], /) -> dict[str, dict[str, float | None]]: ...


@dataclass
class Schedule:
    source: Source
    read_s: float = 0.0
    keep_s: float = 0.0


def sources(cards: list[dict[str, Any]]) -> list[Source]:
    """Those that a machine with these accelerators has."""
    found: list[Source] = [HostSensors()]
    vendors = [card["vendor"] for card in cards]
    nvml, devices = accelerators.nvml_devices()
    if devices:
        found.append(NvidiaSensors(nvml, devices))
    if "AMD" in vendors:
        found.append(AmdSensors(vendors.index("AMD")))
    return found


class Sampler:
    """It has a thread of its own, so that a slow driver delays nothing else."""

    def __init__(self, sink: Sink, sources: list[Source], engine_pids: Callable[[], Collection[int]]) -> None:
        self._sink, self._engine_pids = sink, engine_pids
        self._schedules = [Schedule(source) for source in sources]
        self._notable: set[tuple[str, str, float | None]] = set()
        self._began, self._asked, self._ending = threading.Event(), threading.Event(), False
        self._thread = threading.Thread(target=self._run, daemon=True)

    def start(self) -> None:
        """Returns after the first reading, from which the counts of errors are measured."""
        self._thread.start()
        self._began.wait(PATIENCE_S)

    def read_soon(self) -> None:
        """An engine has begun to generate, so the cards that it uses can now be seen."""
        self._asked.set()

    def finish(self) -> None:
        self._ending = True
        self._asked.set()
        self._thread.join(PATIENCE_S)

    def _run(self) -> None:
        self.read(everything=True)
        self._began.set()
        while not self._ending:
            asked = self._asked.wait(min(schedule.read_s for schedule in self._schedules) - self._sink.now())
            self._asked.clear()
            if not self._ending:
                self.read(everything=asked)
        self.read(everything=True)

    def read(self, everything: bool = False) -> None:
        """Read the sources that are due. One that is read early pays for that by waiting longer afterwards."""
        for schedule in self._schedules:
            now_s = self._sink.now()
            if everything or now_s >= schedule.read_s:
                wall_s, own_s, children_s = time.monotonic(), time.thread_time(), _children_s()
                with system.attempt("some of the sensors"):
                    self._read(schedule, now_s, keep=everything or now_s >= schedule.keep_s)
                # The children's time also holds that of any other child that ended meanwhile.
                cost_s = time.thread_time() - own_s + min(_children_s() - children_s, time.monotonic() - wall_s)
                paid_s = max(now_s, schedule.read_s) + cost_s * len(self._schedules) / CORE_SHARE
                schedule.read_s = max(now_s + INTERVAL_S, paid_s)

    def _read(self, schedule: Schedule, now_s: float, keep: bool) -> None:
        devices = schedule.source.read(self._engine_pids())
        for values in devices.values():
            values.update({name: None for name, value in values.items() if not abs(value or 0) <= LARGEST})
        notable = {(device, name, values.get(name)) for device, values in devices.items() for name in NOTABLE}
        if not notable <= self._notable and len(self._notable) < MOST_NOTABLE:
            self._notable |= notable
            keep = True
        if keep and devices:
            schedule.keep_s = now_s + interval_s(now_s)
            self._sink.note(notes.Sensors(devices))


def _children_s() -> float:
    times = os.times()
    return times.children_user + times.children_system
