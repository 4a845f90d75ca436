"""The text for a pull request."""

import re
from collections.abc import Iterable, Iterator, Sequence

from receipt.report.content.first_screen import FirstScreen
from receipt.report.content.section import Advice, Section
from receipt.report.content.sections import Report
from receipt.schemas.errors import printable
from receipt.schemas.wording import shortened

GITHUB_CHARACTERS = 65_536
# The most rows in a section and characters in a cell. Each pair is tried in turn, until the text fits.
SHAPES = ((300, 1000), (100, 600), (40, 400), (15, 300), (6, 160), (2, 40))
LEAST_LINES, LEAST_CHARACTERS = 6, 100  # what a list keeps, however small the shape
MARKUP = re.compile(r"[\\`*\[\]|~$]|(?<![^\W_])_|_(?![^\W_])|^[-+=]|(?<=^\d)[.)](?= )")
# GitHub finds mentions, references, links and emoji after undoing escapes, so an invisible joiner breaks each.
LIVE = re.compile(r"[@#]|:(?=//)|(?<!\d):(?=[\w+-]+:)|www(?=\.)|GH(?=-\d)", re.IGNORECASE)
ENTITIES = {"&": "&amp;", "<": "&lt;", ">": "&gt;"}


def escaped(value: object, most: int = 1000) -> str:
    text = shortened(printable(" ".join(str(value).split())), most)
    text = LIVE.sub("\\g<0>\u2060", MARKUP.sub(r"\\\g<0>", text))
    return re.sub("[&<>]", lambda match: ENTITIES[match[0]], text).replace("#", "\\#")


def marked_up(value: object, most: int = 1000) -> str:
    """The value escaped, with the commands of a piece of advice set as code."""
    if not isinstance(value, Advice):
        return escaped(value, most)
    text = ""
    for part, is_code in Advice(shortened(value, most)).parts():
        before, after = " " * part.startswith(" "), " " * part.endswith(" ")
        text += f"<code>{escaped(part)}</code>" if is_code else f"{before}{escaped(part)}{after}"
    return text


def opening(screen: FirstScreen, heading: str) -> Iterator[str]:
    yield from (f"## {escaped(heading)}", "", f"**{screen.verdict.upper()}**: {escaped(screen.headline, 2000)}", "")
    for label, sentences in screen.entries:
        yield f"- **{label}:** {' '.join(map(marked_up, sentences))}"
    yield ""


def table(columns: Sequence[str], rows: Iterable[Sequence[object]], widest: int = 1000) -> Iterator[str]:
    header, *body = ([marked_up(cell, widest) for cell in row] for row in [columns, *rows])
    for cells in [header, ["---"] * len(header), *body]:
        yield f"| {' | '.join(cells)} |"
    yield ""


def _code(lines: Iterable[str], widest: int) -> Iterator[str]:
    """An indented block. Unlike a fenced one, nothing inside it can end it."""
    yield from (f"    {printable(shortened(line, widest))}" for line in lines)
    yield ""


def _section(section: Section, most: int, widest: int) -> Iterator[str]:
    most_lines, widest_line = max(most, LEAST_LINES), max(widest, LEAST_CHARACTERS)
    yield from (f"<details><summary>{section.title}</summary>", "")
    if section.rows:
        yield from table(section.columns, section.rows[:most], widest)
    if section.lines:
        yield from (f"- {escaped(line, widest_line)}" for line in section.lines[:most_lines])
        yield ""
    for quote in section.quotes:
        yield from (quote.caption, "", *_code(quote.lines[-most_lines:], widest_line))
    if hidden := len(section.rows[most:]) + len(section.lines[most_lines:]):
        yield from (f"{hidden:,} more are in `receipt report --format html`.", "")
    yield from ("</details>", "")


def _lines(report: Report, most: int, widest: int) -> Iterator[str]:
    yield from opening(report.screen, f"Receipt: {report.screen.title}" if report.screen.title else "Receipt")
    for section in [*report.leading, *report.others]:
        yield from _section(section, most, widest)
    yield from ("To verify it:", "", *_code([report.verify], 1000))


def render(report: Report) -> str:
    """The fullest text that fits a comment on GitHub."""
    for most, widest in SHAPES:
        text = "\n".join(_lines(report, most, widest))
        if len(text.encode()) < GITHUB_CHARACTERS:
            break
    return text
