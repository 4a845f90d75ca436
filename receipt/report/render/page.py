"""The report as one HTML page that fetches nothing and runs no script."""

from collections.abc import Iterator
from typing import NamedTuple

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from receipt.auditors import LOCATED, Case, Divergence, Generation, Grade, locate, sentence
from receipt.report.content import charts, timeline
from receipt.report.content.section import Advice, Entry
from receipt.report.content.sections import Report
from receipt.report.render import plot
from receipt.schemas.errors import printable

CONTEXT_CHARACTERS = 600
EXCUSES = {
    "within_noise": "This difference is within the engine's noise.",
    "within_tolerance": "This difference is within the policy's tolerance.",
    "inherited": "The baseline has this difference too.",
}


class Frame(NamedTuple):
    """The first screen, with which every page starts."""

    verdict: str
    title: str
    headline: str
    overview: list[Entry]


class Side(NamedTuple):
    """One of two replies, cut at the place where they start to differ."""

    name: str
    same: str
    rest: str


def _visible(value: object) -> object:
    """HTML escaping leaves direction overrides and other invisible characters, which can disguise text."""
    return printable(value, keep="\n\t") if isinstance(value, str) and not isinstance(value, Markup) else value


def fill(template: str, frame: Frame, **values: object) -> str:
    templates = Environment(
        loader=PackageLoader("receipt.report.render", "."),
        autoescape=True,
        finalize=_visible,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.tests["advice"] = lambda value: isinstance(value, Advice)
    return templates.get_template(template).render(**frame._asdict(), **values)


def _sides(both: tuple[Generation, Generation], divergence: Divergence) -> list[Side]:
    at, start = divergence.position, max(0, divergence.position - CONTEXT_CHARACTERS)
    ellipsis = "…" if start else ""
    return [
        Side(sentence(generation.title), ellipsis + text[start:at], text[at : at + CONTEXT_CHARACTERS])
        for generation, text in zip(both, divergence.texts, strict=True)
    ]


def _side_by_side(case: Case) -> Iterator[tuple[str, list[Side]]]:
    """A caption and both sides for each of the first differences from the baseline, and from the references."""
    if against := case.against:
        different = [c for c in against.compared.graded(Grade.DIVERGED) if c.differs_in][:LOCATED]
        for comparison, divergence in zip(different, against.compared.located(different), strict=True):
            theirs, ours = _sides(comparison.sides, divergence)
            named = [theirs._replace(name=f"Baseline: {theirs.name}"), ours._replace(name=f"Candidate: {ours.name}")]
            yield divergence.describe("baseline", "candidate"), named
    pairs = [c.sides for c in (*case.over_time, *case.compared, *case.negative_controls) if c.differs_in]
    pairs = [*pairs, *(group.unstable for group in case.pairs.groups if group.unstable)][:LOCATED]
    for both, divergence in zip(pairs, locate(pairs, case.compared.runs), strict=True):
        caption = divergence.describe("first", "second")
        if both[1].labels.role == "negative_control":
            caption = f"This is a negative control, which is meant to diverge. {caption}"
        elif excuse := EXCUSES.get(case.compared.grade_of(both[1]) or ""):
            caption = f"{excuse} {caption}"
        yield caption, _sides(both, divergence)


def render(report: Report) -> str:
    case = report.audit.case
    return fill(
        "page.html.j2",
        Frame(report.audit.verdict, report.screen.title or "Receipt", report.screen.headline, report.screen.entries),
        leading=report.leading,
        others=report.others,
        plots=plot.plots([*charts.comparisons(case), *timeline.charts(case)]) if case else [],
        columns=plot.COLUMNS,
        divergences=list(_side_by_side(case)) if case else [],
        verify=report.verify,
    )
