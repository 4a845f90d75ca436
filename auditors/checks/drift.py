"""No server slowed down during the run."""

from collections.abc import Iterator

from receipt.auditors.case import Case
from receipt.auditors.facts.drift import slowdowns
from receipt.auditors.findings import Reason, Rule
from receipt.schemas.wording import clock

SLOWED = Rule("slowed-down", "fail", "A server took much longer over like requests than it had earlier in the run.")
CROWDED = Rule("slowed-while-crowded", "warning", "A server slowed down while its machine had more to run than cores.")
MOST_SHOWN = 20  # exchanges, from the start of the slow stretch


def check(case: Case) -> Iterator[Reason]:
    """Fail each server that slowed, and say when."""
    for slowdown in slowdowns(case.run):
        first, last = slowdown.generations[0], slowdown.generations[-1]
        times = f"{slowdown.slowness:.{0 if slowdown.slowness >= 5 else 1}f}"
        until = f"until {clock(last.end_s)}" if slowdown.recovered else "from then on"
        cause = (
            f"The server slowed down {clock(first.start_s)} into the run, at {first.title}: like requests took about"
            f" {times} times as long {until}."
        )
        shown = slowdown.generations[:MOST_SHOWN]
        if slowdown.crowded:
            cause += " The machine had more to run than it has cores, which could explain that."
            yield CROWDED.found(cause, "To test its speed over time, run it again with nothing else running.", shown)
        else:
            advice = "Look at the sensors and the server's log around that time, and at what else ran on the machine."
            yield SLOWED.found(cause, advice, shown)
