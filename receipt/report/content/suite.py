"""What the suite itself said: its exit status, its last lines and its result files. None of it is checked."""

import shlex
from collections.abc import Iterator, Sequence

import click

from receipt.auditors import Case
from receipt.report.content.section import Quote, Section
from receipt.report.content.words import joined, seconds, size
from receipt.schemas.wording import counted, shortened

STREAMS = {"standard output": "logs/suite.stdout.log", "standard error": "logs/suite.stderr.log"}
TAIL_BYTES = 1 << 16
LAST_LINES = 10
LONGEST_LINE = 300


def ending(case: Case) -> str:
    run = case.run.manifest.run
    if run.state == "recovered":
        return "The recorder died before the suite ended."
    status = "has no exit status" if run.exit_status is None else f"exited with status {run.exit_status}"
    if run.state == "interrupted":
        return f"The suite was interrupted, and {status}."
    return f"The suite {status}."


def last_lines(case: Case, name: str, most: int) -> list[str]:
    """The end of a log as a terminal would have shown it: no colours, and only the last state of a progress bar."""
    tail = b""
    for block in case.run.bundle.blocks(name) if name in case.run.bundle.files else ():
        tail = (tail + block)[-TAIL_BYTES:]
    text = click.unstyle(tail.decode(errors="backslashreplace"))
    lines = (line.rstrip().rpartition("\r")[2].expandtabs() for line in text.split("\n"))
    return [shortened(line, LONGEST_LINE) for line in lines if line.strip()][-most:]


def quotes(case: Case, most: int = LAST_LINES, with_errors: bool = True) -> Iterator[Quote]:
    for stream, name in list(STREAMS.items())[: 2 if with_errors else 1]:
        if lines := last_lines(case, name, most):
            yield Quote(f"The end of its {stream}:", lines)


def result_files(case: Case) -> Iterator[str]:
    if results := case.run.manifest.results:
        names = joined((f"{result.name} (sha256 {result.sha256[:12]})" for result in results), 3)
        yield f"It wrote {counted(len(results), 'result file')}: {names}."


def section(case: Case) -> Section:
    rows: list[Sequence[object]] = [
        (result.name, size(result.size), result.sha256, result.file or "no; record with --attach to keep it")
        for result in case.run.manifest.results
    ]
    lines = [ending(case)]
    said = list(quotes(case))
    if said or rows:
        lines.append("Its output and result files are the suite's own word. The audit doesn't check what they say.")
    columns = ("Result file", "Size", "SHA-256", "In the bundle")
    return Section("The suite's own results", lines, columns, rows, quotes=said)


def steps(case: Case) -> Section:
    rows: list[Sequence[object]] = []
    for step in case.run.steps:
        event = step.event
        expected = "as expected" if step.as_expected else f"expected {event['expect_exit']}"
        checks = ""
        if step.observations:
            checks = f"{step.tally(True)} passed, {step.tally(False)} failed, {step.tally(None)} skipped"
        status = "never finished" if event["exit_status"] is None else f"{event['exit_status']}, {expected}"
        took = seconds(event["t_s"] - event["start_s"])
        rows.append((step.name, shlex.join(event["command"]), status, checks, took, event.get("log", "")))
    return Section("Steps", columns=("Step", "Command", "Exit", "Checks", "Seconds", "Log"), rows=rows)
