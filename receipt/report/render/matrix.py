"""The table that `receipt matrix` prints: one row for each bundle, in the terminal, Markdown, HTML or JSON."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from receipt.auditors import EXIT_CODES, Setup, counted
from receipt.report.content.differences import beside, options
from receipt.report.content.matrix_rows import Row
from receipt.report.content.section import Entry
from receipt.report.content.words import joined, quoted, seconds, verb
from receipt.report.render import markdown, terminal

WORST_FIRST = ("rejected", "fail", "inconclusive", "pass")
OUTCOMES = {
    "fail": ("fails", "fail"),
    "rejected": ("is rejected", "are rejected"),
    "inconclusive": ("is inconclusive", "are inconclusive"),
}
# The counts of a row's agreement other than `exact`, in the order in which they are shown.
AGREEMENTS = {
    "different": "different",
    "diverged": "diverged",
    "unsettled": "unsettled",
    "inherited": "inherited",
    "fixed": "fixed",
    "within_noise": "within noise",
    "within_tolerance": "within tolerance",
}
EQUIPMENT = ("Hardware", "Driver", "Engine", "Model", "Signer")
SHORT_FINGERPRINT = 19  # "SHA256:" and 12 characters


@dataclass
class Matrix:
    rows: Sequence[Row]
    baseline: Row | None = None

    @property
    def verdict(self) -> str:
        """The worst of the rows' verdicts."""
        return min((row.verdict for row in self.rows), key=WORST_FIRST.index)

    @property
    def exit_code(self) -> int:
        return next(code for verdict, code in EXIT_CODES.items() if verdict == self.verdict)

    @property
    def headline(self) -> str:
        tally = Counter(row.verdict for row in self.rows)
        said = [f"{tally['pass']:,} of {counted(len(self.rows), 'bundle')} {verb(tally['pass'], 'passes', 'pass')}."]
        for verdict, words in OUTCOMES.items():
            if names := [quoted(row.path) for row in self.rows if row.verdict == verdict]:
                said.append(f"{joined(names)} {verb(len(names), *words)}.")
        return " ".join(said)

    @property
    def overview(self) -> list[Entry]:
        """What the rows were compared with."""
        base = self.baseline
        if not base:
            return [
                Entry("Compared", ["Each bundle was judged alone. To compare them with one of them, use --baseline."])
            ]
        about = f"{base.path}, which is rejected. {base.reason}"
        if base.intact:
            about = f"{base.path}: {base.engine} on {base.hardware}. Its own verdict is {base.verdict}."
        said = ["Each bundle's replies and times against the baseline's. Speed is that of its worst workload."]
        if not any((row.result.get("baseline") or {}).get("max_slowdown") for row in self.rows):
            said.append("No policy sets max_slowdown, so speed doesn't affect the verdicts.")
        return [Entry("Baseline", [about]), Entry("Compared", said)]

    @property
    def columns(self) -> dict[str, list[str]]:
        """The cells by column. A rejected bundle's are empty, because nothing that it says can be trusted."""
        rows = self.rows
        columns = {
            "Bundle": [row.path for row in rows],
            "Verdict": [row.verdict for row in rows],
            "Agreement": [_agreement(row) for row in rows],
            "Speed": [_speed(row, self._shared_workload) for row in rows],
            "Setup": [", ".join(self.own_setups.get(row.path, [])) for row in rows],
            "Hardware": [row.hardware or "" for row in rows],
            "Driver": [(row.driver or "none") if row.intact else "" for row in rows],
            "Engine": [row.engine or "" for row in rows],
            "Model": [row.model or "" for row in rows],
            "Signer": [_signer(row) for row in rows],
        }
        if not any(columns["Setup"]):
            del columns["Setup"]
        return columns

    @property
    def reasons(self) -> list[Row]:
        """The rows that need an explanation."""
        return [row for row in self.rows if row.verdict != "pass"]

    @cached_property
    def own_setups(self) -> dict[str, list[str]]:
        """What sets each row apart from the baseline. Without one, it is each option that some other row lacks."""
        rows, base = [row for row in self.rows if row.intact], self.baseline
        if base and base.intact:
            return {row.path: beside(row.setup, base.setup) for row in rows}
        differences = Setup.diff([row.setup for row in rows])
        return {row.path: options(own) for row, own in zip(rows, differences, strict=True)}

    @cached_property
    def _shared_workload(self) -> str | None:
        """The first of the workloads that the most rows have timed."""
        timed = Counter(workload for row in self.rows for workload in row.median_s)
        return max(timed, key=timed.__getitem__, default=None)

    def to_json(self) -> dict[str, Any]:
        return {
            "verdict": self.verdict,
            "baseline": self._row_json(self.baseline) if self.baseline else None,
            "rows": [self._row_json(row) for row in self.rows],
        }

    def _row_json(self, row: Row) -> dict[str, Any]:
        facts = {
            name: getattr(row, name) for name in ("reason", "is_baseline", "hardware", "driver", "engine", "model")
        }
        return {"path": row.path, **row.result, **facts, "setup": self.own_setups.get(row.path, [])}


def _agreement(row: Row) -> str:
    if not row.intact:
        return ""
    if row.is_baseline:
        return "it is the baseline"
    against = row.result["baseline"]
    counts = against["counts"] if against else row.result["counts"]
    if not counts["compared"]:
        return "nothing was compared"
    parts = [f"{counts['exact']:,} of {counts['compared']:,} exact"]
    parts += [f"{counts[key]:,} {words}" for key, words in AGREEMENTS.items() if counts.get(key)]
    return ", ".join(parts)


def _speed(row: Row, workload: str | None) -> str:
    if not row.intact:
        return ""
    against = row.result["baseline"]
    measured = [speed for speed in against["speeds"] if speed["ratio"]] if against else []
    if measured:
        return _ratio(max(measured, key=lambda speed: (speed["result"] == "slower", speed["ratio"])))
    if against:
        return "not comparable"
    if not row.median_s:
        return "not timed"
    shown = workload if workload in row.median_s else next(iter(row.median_s))
    return f"{seconds(row.median_s[shown])} s in {shown}"


def _ratio(speed: dict[str, Any]) -> str:
    interval = "too few trials" if speed["low"] is None else f"{speed['low']:.2f} to {speed['high']:.2f}"
    said = f"{speed['ratio']:.2f}x the time ({interval})"
    return f"{said}, too slow" if speed["result"] == "slower" else said


def _signer(row: Row) -> str:
    signer = row.result["signer"]
    if not signer["fingerprint"]:
        return "no valid signature"
    if signer["trusted"]:
        return f"trusted as {signer['name']}"
    return f"{signer['fingerprint'][:SHORT_FINGERPRINT]}…, unverified"


def as_text(matrix: Matrix) -> Iterator[str]:
    """To fit a terminal, a column that is the same in every row is printed once, above the table."""
    yield from terminal.entry(matrix.verdict.upper(), [matrix.headline], matrix.verdict)
    yield ""
    for label, sentences in matrix.overview:
        yield from terminal.entry(label, [" ".join(sentences)])
    columns = matrix.columns
    for name in EQUIPMENT:
        values = {cell for cell, row in zip(columns[name], matrix.rows, strict=True) if row.intact}
        if len(values) < 2:
            yield from terminal.entry(name, [f"In every row: {value}" for value in values])
            del columns[name]
    yield from ("", terminal.table(list(columns), zip(*columns.values(), strict=True), widest=400))
    if matrix.reasons:
        yield ""
    for row in matrix.reasons:
        yield from terminal.entry(row.verdict, [f"{row.path}: {row.reason}"], row.verdict)


def as_markdown(matrix: Matrix) -> str:
    columns = matrix.columns
    lines = list(markdown.opening("Receipts", matrix.verdict, matrix.headline, matrix.overview))
    lines += markdown.table(list(columns), zip(*columns.values(), strict=True), 400)
    lines += [f"- **{row.verdict}** {markdown.escaped(f'{row.path}: {row.reason}')}" for row in matrix.reasons]
    return "\n".join(lines).rstrip() + "\n"


def as_html(matrix: Matrix) -> str:
    from receipt.report.render.page import Frame, fill

    columns = matrix.columns
    frame = Frame(matrix.verdict, "Receipts", matrix.headline, matrix.overview)
    rows = list(zip(*columns.values(), strict=True))
    return fill("matrix.html.j2", frame, columns=list(columns), rows=rows, reasons=matrix.reasons)
