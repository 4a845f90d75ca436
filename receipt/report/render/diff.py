"""What `receipt diff` prints: whether the replies are the same, what was set up differently, and the timings."""

from collections import Counter
from collections.abc import Iterator

from receipt.auditors import Case, Timing, counted
from receipt.report.content import diff_replies
from receipt.report.content.appendix import NUMEROUS_PINS
from receipt.report.content.diff_replies import Replies, compare_replies
from receipt.report.content.differences import Change, changes
from receipt.report.content.words import percent, quoted, seconds
from receipt.report.render.terminal import entry, table
from receipt.schemas.errors import printable

__all__ = ["compare_replies", "render"]

MOST_REPLIES = 10
MOST_OF_A_KIND = 20  # two versions of one engine differ in hundreds of libraries and source files
WIDEST_CELL = 60
LEAST_CHANGE = 0.05
HOW_TO_GATE = "The exit code ignores speed. To fail on it, set max_slowdown and run receipt audit B --baseline A."


def render(a: Case, b: Case, replies: Replies) -> Iterator[str]:
    timings = _paired_timings(a, b)
    yield from entry("Replies", [_replies(replies), *replies.differences[:MOST_REPLIES]])
    yield from entry("Speed", _speed(timings))
    yield from entry("Prompts", [" ".join(diff_replies.prompts(a, b))])
    yield ""
    yield from _setup(changes(a.run, b.run))
    if timings:
        yield from ("", _timings_table(timings))
    yield from ("", f"A  {a.run.bundle.identity}", f"B  {b.run.bundle.identity}")


def _replies(replies: Replies) -> str:
    shared = counted(replies.shared, "shared request")
    if not replies.shared:
        return "The runs share no answered request, so their replies can't be compared."
    if not replies.differences:
        return f"The runs gave the same replies to {shared}."
    said = f"The runs gave different replies to {len(replies.differences):,} of {shared}."
    return f"{said} These are the first {MOST_REPLIES}." if len(replies.differences) > MOST_REPLIES else said


def _setup(changes: list[Change]) -> Iterator[str]:
    """No value is ever cut. One that is too long for the table gets lines of its own."""
    if not changes:
        yield "The flags, pins and machines are the same."
    shown, left_out = _folded(changes)
    short = [change for change in shown if max(len(change.a), len(change.b)) <= WIDEST_CELL]
    if short:
        rows = [(change.title, change.a, change.b) for change in short]
        yield table(("What differs", "A", "B"), rows, widest=max(len(printable(cell)) for row in rows for cell in row))
    for change in shown:
        if change not in short:
            yield from map(printable, (f"{change.title}:", f"  A  {change.a}", f"  B  {change.b}"))
    for kind, number in left_out.items():
        yield f"… and {counted(number, *NUMEROUS_PINS[kind])} more. To list them, run receipt show --pins on each."


def _folded(changes: list[Change]) -> tuple[list[Change], Counter[str]]:
    """The changes to show, and how many of each numerous kind are left out. An edited source file is always shown."""
    shown, seen = [], Counter[str]()
    for change in changes:
        kind = change.setting.kind
        numerous = kind in NUMEROUS_PINS and not change.edited
        if numerous:
            seen[kind] += 1
        if not numerous or seen[kind] <= MOST_OF_A_KIND:
            shown.append(change)
    return shown, seen - Counter(dict.fromkeys(seen, MOST_OF_A_KIND))


def _paired_timings(a: Case, b: Case) -> list[tuple[Timing, Timing]]:
    """Pair by workload and mode. Where each run has a single mode, its name doesn't matter."""
    one_mode_each = all(len({timing.mode for timing in case.timings}) == 1 for case in (a, b))

    def key(timing: Timing) -> tuple[str, str]:
        return timing.workload, "" if one_mode_each else timing.mode

    in_a = {key(timing): timing for timing in a.timings if timing.median_s}
    return [(in_a[key(timing)], timing) for timing in b.timings if key(timing) in in_a]


def _ratio(pair: tuple[Timing, Timing]) -> float:
    return pair[1].median_s / pair[0].median_s


def _speed(timings: list[tuple[Timing, Timing]]) -> Iterator[str]:
    if not timings:
        yield "No workload was timed in both runs."
        return
    changed = [pair for pair in timings if abs(_ratio(pair) - 1) > LEAST_CHANGE]
    if not changed:
        yield f"Every median time of B is within {LEAST_CHANGE:.0%} of A's."
        return
    worst = max([pair for pair in changed if _beyond_noise(pair)] or changed, key=_ratio)
    yield f"{_how_long(worst)} {HOW_TO_GATE}" if _ratio(worst) > 1 else _how_long(worst)


def _beyond_noise(pair: tuple[Timing, Timing]) -> bool:
    a, b = pair
    return a.noise_s is not None and b.noise_s is not None and abs(b.median_s - a.median_s) > a.noise_s + b.noise_s


def _how_long(pair: tuple[Timing, Timing]) -> str:
    a, b = pair
    said = f"B took {_ratio(pair):.2f} times as long as A in workload {quoted(b.workload)} of mode {quoted(b.mode)}"
    if not _beyond_noise(pair):
        return f"{said}, but with {counted(min(a.trials, b.trials), 'trial')} that may be noise."
    return f"{said}."


def _timings_table(timings: list[tuple[Timing, Timing]]) -> str:
    rows = []
    for a, b in timings:
        mode = b.mode if a.mode == b.mode else f"{a.mode} / {b.mode}"
        times = seconds(a.median_s), seconds(b.median_s), f"{_ratio((a, b)):.2f}"
        rows.append((b.workload, mode, *times, percent(a.cached_share), percent(b.cached_share)))
    return table(("Workload", "Mode", "A median s", "B median s", "B / A", "A cached", "B cached"), rows)
