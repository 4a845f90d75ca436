"""What `receipt diff` prints: whether the replies are the same, what was set up differently, and the timings."""

from collections import Counter
from collections.abc import Iterator

from receipt.auditors import Case
from receipt.auditors.for_reports import compare_runs
from receipt.report.content import speed
from receipt.report.content.appendix import NUMEROUS_PINS
from receipt.report.content.diff import Replies, summary
from receipt.report.content.differences import Change, changes
from receipt.report.render.terminal import entry, table
from receipt.schemas.errors import printable
from receipt.schemas.wording import counted

MOST_OF_A_KIND = 20  # two versions of one engine differ in hundreds of libraries and source files
WIDEST_CELL = 60


def render(a: Case, b: Case, replies: Replies) -> Iterator[str]:
    speeds = compare_runs(b.run, a.run)
    for label, sentences in summary(a, b, replies, speeds):
        yield from entry(label, sentences)
    yield from ("", *_setup(changes(a.run, b.run)))
    if times := speed.ratios(speeds, None):
        yield from ("", table(times.columns, times.rows))
    yield from ("", f"A  {a.run.bundle.identity}", f"B  {b.run.bundle.identity}")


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
