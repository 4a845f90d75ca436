"""An audit in the terminal: the first screen, then the findings, the timings, and last the hashes."""

import os
import shutil
import textwrap
from collections.abc import Iterable, Iterator, Sequence

import click

from receipt.auditors import Audit, Case, Finding
from receipt.auditors.for_reports import tested_claims
from receipt.report.content import exploration, reuse, speed, suite, trust
from receipt.report.content.first_screen import FirstScreen, first_of_each_rule, first_screen
from receipt.report.content.section import Entry
from receipt.schemas.errors import printable
from receipt.schemas.wording import counted, shortened

COLOURS = {"pass": "green", "fail": "red", "rejected": "magenta", "inconclusive": "yellow", "warning": "yellow"}
FOLD = "──────────── Details"  # A terminal can't fold text away, so this line ends the first screen.
LABEL_WIDTH = 13
NARROWEST, WIDEST = 60, 120
ENOUGH_FINDINGS, MOST_TIMINGS, MOST_LINES, SUITE_LINES = 3, 12, 4, 3


def coloured(text: str, level: str) -> str:
    """Click removes the colour again where the output isn't a terminal."""
    return text if os.environ.get("NO_COLOR") else click.style(text, fg=COLOURS[level], bold=True)


def table(columns: Sequence[str], rows: Iterable[Sequence[object]], widest: int = 100) -> str:
    from tabulate import tabulate

    cells = [[shortened(printable("" if cell is None else str(cell)), widest) for cell in row] for row in rows]
    return tabulate(cells, [printable(column) for column in columns], disable_numparse=True)


def entry(label: str, texts: Iterable[str], level: str | None = None) -> Iterator[str]:
    """A label, and beside it each text wrapped to the terminal's width. A level gives the label its colour."""
    width = max(NARROWEST, min(shutil.get_terminal_size((WIDEST, 24)).columns, WIDEST)) - LABEL_WIDTH
    margin = (coloured(label, level) if level else label) + " " * max(LABEL_WIDTH - len(label), 1)
    for text in texts:
        safe = printable(shortened(text, 2000))
        for line in textwrap.wrap(safe, width, break_on_hyphens=False, break_long_words=False):
            yield margin + line
            margin = " " * LABEL_WIDTH


def render(audit: Audit, explored: bool = False) -> Iterator[str]:
    """An `explored` run has no workloads worth timing, so its coverage and first-token times are shown instead."""
    case, screen = audit.case, first_screen(audit, with_conditions=explored)
    yield from (*opening(screen), "", FOLD)
    paragraphs = [_findings(audit.findings), _entries(screen.rest)]
    if case:
        paragraphs += [_first_token(case) if explored else _timings(case), _details(case, explored)]
    for paragraph in [*paragraphs, _entries(trust.identity(audit))]:
        if lines := list(paragraph):
            yield from ("", *lines)


def opening(screen: FirstScreen) -> Iterator[str]:
    yield from (*entry(screen.verdict.upper(), [screen.headline], screen.verdict), "", *_entries(screen.entries))


def _entries(found: Iterable[Entry]) -> Iterator[str]:
    for label, sentences in found:
        yield from entry(label, [" ".join(sentences)])


def _findings(findings: list[Finding]) -> Iterator[str]:
    shown = first_of_each_rule(findings)
    for finding in findings:
        if len(shown) < ENOUGH_FINDINGS and finding not in shown:
            shown.append(finding)
    for finding in sorted(shown, key=findings.index):
        yield from entry(finding.level, [f"{finding.rule}: {finding.message}"], finding.level)
    if hidden := len(findings) - len(shown):
        yield f"… and {counted(hidden, 'more finding')} in --json or `receipt report`."


def _timings(case: Case) -> Iterator[str]:
    timings = speed.table(case, with_rates=False)
    rows = timings.rows
    if len(rows) > MOST_TIMINGS:  # the changes are what a reviewer came for
        changed = [
            row
            for row, timing in zip(rows, case.timings, strict=True)
            if timing.change in speed.SHOWN and speed.is_candidate(case, timing.mode)
        ]
        rows = (changed or rows)[:MOST_TIMINGS]
    if rows:
        yield from table(timings.columns, rows).splitlines()
    if hidden := len(timings.rows) - len(rows):
        yield f"… and {counted(hidden, 'more row')} in `receipt report`."


def _first_token(case: Case) -> Iterator[str]:
    if times := exploration.first_token(case):
        yield from table(times.columns, times.rows).splitlines()


def _details(case: Case, explored: bool) -> Iterator[str]:
    if not explored:
        yield from entry("Suite", _suite(case))
    holding = (f"{claim.name}: {claim.measured}" for claim in tested_claims(case) if claim.result == "holds")
    yield from entry("Holds", _first_few(holding))
    yield from entry("Reuse", _first_few(reuse.stops(case)))


def _suite(case: Case) -> Iterator[str]:
    # Standard error is mostly progress, so it is worth the room only if the suite failed.
    quotes = list(suite.quotes(case, SUITE_LINES, with_errors=case.run.manifest.run.exit_status != 0))
    if quotes:
        yield f"{suite.ending(case)} These are its own last lines, which the audit doesn't check:"
        yield from (shortened(f"> {line}", WIDEST - LABEL_WIDTH) for quote in quotes for line in quote.lines)
    else:
        yield suite.ending(case)
    yield from suite.result_files(case)


def _first_few(texts: Iterable[str]) -> list[str]:
    found = list(texts)
    if len(found) <= MOST_LINES + 1:
        return found
    return [*found[:MOST_LINES], f"… and {len(found) - MOST_LINES:,} more in `receipt report`."]
