"""The report as one HTML page that fetches nothing and runs no script."""

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from receipt.report.content import charts, timeline
from receipt.report.content.divergences import side_by_side
from receipt.report.content.first_screen import FirstScreen
from receipt.report.content.section import Advice
from receipt.report.content.sections import Report
from receipt.report.render import plot
from receipt.schemas.errors import printable


def _visible(value: object) -> object:
    """HTML escaping leaves direction overrides and other invisible characters, which can disguise text."""
    return printable(value, keep="\n\t") if isinstance(value, str) and not isinstance(value, Markup) else value


def fill(template: str, screen: FirstScreen, **values: object) -> str:
    templates = Environment(
        loader=PackageLoader("receipt.report.render", "."),
        autoescape=True,
        finalize=_visible,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.tests["advice"] = lambda value: isinstance(value, Advice)
    return templates.get_template(template).render(**screen._asdict(), **values)


def render(report: Report) -> str:
    case = report.audit.case
    plots = plot.plots([*charts.comparisons(case), *timeline.charts(case)]) if case else []
    divergences = list(side_by_side(case)) if case else []
    return fill(
        "page.html.j2", report.screen, report=report, plots=plots, columns=plot.COLUMNS, divergences=divergences
    )
