"""Words the speed against a baseline, for the first screen and for a section of the full report."""

from collections.abc import Iterator, Sequence

from receipt.auditors import Case, Speed, counted
from receipt.report.content.section import Section
from receipt.report.content.words import quoted

RESULT_WORDS = {"within": "within the limit", "slower": "SLOWER", "unknown": "can't tell"}
NOT_INTERLEAVED = (
    "The two sides were not timed in turns, so a change in the machine's load would look like a change in speed."
)


def speed(case: Case) -> Iterator[str]:
    if not case.against or not (slowest := case.against.slowest):
        return
    limit, timed = case.policy.max_slowdown, len(case.against.speeds)
    which = f"The workload {quoted(slowest.workload)}"
    if timed > 1:
        which = f"The worst of {timed} workloads, {quoted(slowest.workload)},"
    gate = f"The limit is {limit:g}." if limit else "No max_slowdown is set, so speed doesn't affect the verdict."
    yield f"{which} took {slowest.ratio:.2f} times as long as on the baseline ({_interval(slowest)}). {gate}"
    if limit and not slowest.interleaved:
        yield NOT_INTERLEAVED


def _interval(speed: Speed) -> str:
    if speed.spread is None:
        return f"{counted(speed.trials, 'trial')}, too few for an interval"
    return f"between {speed.low:.2f} and {speed.high:.2f}, over {speed.trials:,} trials"


def section(case: Case) -> Section:
    if not (against := case.against):
        return Section("")
    lines = []
    if against.speeds:
        lines.append("Trials are paired by equal work. With 95% confidence, every interval holds its true ratio.")
    if not all(speed.interleaved for speed in against.speeds):
        lines.append(NOT_INTERLEAVED)
    limit = case.policy.max_slowdown
    columns = ("Workload", "Mode", "Trials", "Time over the baseline's", "Interval", "Result")
    rows: list[Sequence[object]] = [
        (
            speed.workload,
            speed.mode or "",
            speed.trials,
            speed.obstacle or f"{speed.ratio:.2f}",
            "" if speed.spread is None else f"{speed.low:.2f} to {speed.high:.2f}",
            RESULT_WORDS[speed.result(limit)] if limit else "no limit is set",
        )
        for speed in against.speeds
    ]
    return Section("Speed against the baseline", lines, columns, rows)
