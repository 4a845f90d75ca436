"""The table that `receipt matrix` prints, in the terminal, Markdown, HTML or JSON."""

import json
from collections.abc import Iterator
from typing import Any

from receipt.report.content.matrix import Matrix, Row
from receipt.report.content.section import Section
from receipt.report.render import markdown, terminal
from receipt.share.gate import Gate

EQUIPMENT = ("Hardware", "Driver", "Engine", "Model", "Signer")
ROW_FACTS = ("reason", "is_baseline", "caveats", "odd_in", "hardware", "driver", "engine", "model")


def render(matrix: Matrix, form: str) -> str:
    """The table in one of the four formats, without the credentials of any bundle."""
    gate = Gate()
    for row in filter(None, [*matrix.rows, matrix.baseline]):
        gate.join(row.gate)
    if form == "json":
        return json.dumps(gate.value(_as_json(matrix)))
    if form == "text":
        return gate.text("\n".join(_as_text(matrix)))
    section = Section.of_columns("", matrix.columns, graded=1)
    if form == "html":
        from receipt.report.render.page import fill

        return gate.text(fill("matrix.html.j2", matrix.screen, section=section, reasons=matrix.reasons))
    lines = [*markdown.opening(matrix.screen, "Receipts"), *markdown.table(section.columns, section.rows, 400)]
    lines += [f"- **{row.verdict}** {markdown.escaped(f'{row.path}: {row.reason}')}" for row in matrix.reasons]
    return gate.text("\n".join(lines).rstrip())


def _as_json(matrix: Matrix) -> dict[str, Any]:
    def whole(row: Row) -> dict[str, Any]:
        facts = {name: getattr(row, name) for name in ROW_FACTS}
        return {"path": row.path, **row.result, **facts, "setup": matrix.own_setups.get(row.path, [])}

    baseline = whole(matrix.baseline) if matrix.baseline else None
    return {"verdict": matrix.verdict, "baseline": baseline, "rows": list(map(whole, matrix.rows))}


def _as_text(matrix: Matrix) -> Iterator[str]:
    """To fit a terminal, a column that is the same in every row is printed once, above the table."""
    yield from terminal.opening(matrix.screen)
    columns = matrix.columns
    for name in filter(columns.get, EQUIPMENT):
        values = {cell for cell, row in zip(columns[name], matrix.rows, strict=True) if row.intact}
        if len(values) < 2:
            yield from terminal.entry(name, [f"In every row: {value}" for value in values])
            del columns[name]
    yield from ("", terminal.table(list(columns), zip(*columns.values(), strict=True), widest=400))
    if matrix.reasons:
        yield ""
    for row in matrix.reasons:
        yield from terminal.entry(row.verdict, [f"{row.path}: {row.reason}"], row.verdict)
