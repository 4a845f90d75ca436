"""How crowded the recorder's machine was. A server that has to wait for a core is slower through no fault of its."""

from bisect import bisect_left
from collections.abc import Sequence
from statistics import fmean

from receipt.auditors.run.generation import Generation
from receipt.auditors.run.run import Run

MOST_CROWDING = 6.0  # a higher load average excuses no more than this one
LAG_S = 30.0  # by about this much the load average trails what it measures


class Crowding:
    """How many processes wanted each core, by the load average. It is 1 if there were cores enough, or if unknown."""

    def __init__(self, run: Run) -> None:
        cores = run.manifest.environment.get("cores")
        samples = [event for event in run.events["sample"] if event.get("load") and cores]
        self._times = [sample["t_s"] for sample in samples]
        # One of the processes is the client, which waits while the server works.
        self._levels = [min(MOST_CROWDING, max(1.0, (sample["load"] - 1) / cores)) for sample in samples]
        self.was_ever = any(level > 1 for level in self._levels)

    def at(self, time_s: float) -> float:
        """The higher of the readings at that time and a little later."""
        if not self._times:
            return 1.0
        places = (bisect_left(self._times, time_s + later_s, hi=len(self._times) - 1) for later_s in (0, LAG_S))
        return float(max(self._levels[place] for place in places))

    def during(self, generations: Sequence[Generation]) -> float:
        """The mean over these requests."""
        return fmean(self.at(generation.start_s) for generation in generations)
