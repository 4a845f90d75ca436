"""Words the speed against a baseline, for the first screen and for a section of the full report."""

from collections import Counter
from collections.abc import Iterator, Sequence

from receipt.auditors import Case, Speed, Speeds
from receipt.report.content.section import Section
from receipt.report.content.words import joined, quoted

RESULT_WORDS = {"within": "within the limit", "slower": "SLOWER", "unknown": "can't tell"}
OTHER_MACHINE = "The baseline ran on another machine and no max_slowdown is set, so speed doesn't affect the verdict."
NOT_INTERLEAVED = (
    "The two sides were not timed in turns, so a change in the machine's load would look like a change in speed."
)


def speed(case: Case) -> Iterator[str]:
    if not case.against or not (speeds := case.against.workloads).shared:
        return
    limit = speeds.limit(case.policy)
    yield f"Against the baseline: {in_words(speeds, limit)}"
    yield f"The limit is {limit:g} times as long." if limit else OTHER_MACHINE
    if limit and not all(speed.interleaved for speed in speeds.shared):
        yield NOT_INTERLEAVED


def in_words(speeds: Speeds, limit: float | None = None) -> str:
    """All the workloads that two runs share, in a sentence or two."""
    return f"{speeds.shared[0].words}." if len(speeds.shared) == 1 else tally(speeds.shared, speeds.worst(limit))


def tally(speeds: list[Speed], worst: Speed | None = None) -> str:
    """How many workloads are faster and slower, and the figures of the worst, or of the best if none is slower."""
    changes = Counter(speed.change for speed in speeds)
    counts = [f"{change} in {changes[change]:,}" for change in ("slower", "faster") if changes[change]]
    said = f"{joined(counts) or 'no clear difference in any'} of {len(speeds):,} workloads."
    ranked = sorted((speed for speed in speeds if speed.change in ("slower", "faster")), key=lambda s: s.total or ())
    if not worst and not ranked:
        return said
    shown = worst or ranked[-1 if changes["slower"] else 0]
    return f"{said} The {'worst' if worst or changes['slower'] else 'best'} is {quoted(shown.workload)}: {shown.words}."


def section(speeds: Speeds, limit: float | None) -> Section:
    lines = ["Requests are paired by equal work. The tail is the slowest request of every twenty."]
    if not all(speed.interleaved for speed in speeds.shared):
        lines.append(NOT_INTERLEAVED)
    rows: list[Sequence[object]] = []
    for speed in speeds.shared:
        figures = [speed.words_for(ratio) if ratio else "" for ratio in (speed.total, speed.tail, speed.first_token)]
        result = [RESULT_WORDS[speed.result(limit)]] if limit else []
        rows.append((speed.workload, speed.mode or "", speed.trials, *figures, *result))
    columns = ("Workload", "Mode", "Trials", "Total", "Tail", "First token", *(["Result"] if limit else []))
    return Section("Speed against the baseline", lines if rows else [], columns, rows)
