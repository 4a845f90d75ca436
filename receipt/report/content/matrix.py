"""What `receipt matrix` says: one row for each bundle, and a verdict on them all."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from receipt.auditors import EXIT_CODES, Audit, Case
from receipt.auditors.for_reports import Server, Setup, Standing, Vote
from receipt.report.content import equipment, replies, speed
from receipt.report.content.differences import beside, options
from receipt.report.content.first_screen import FirstScreen
from receipt.report.content.headline import caveats, headline
from receipt.report.content.section import Advice, Entry
from receipt.report.content.words import joined, quoted, seconds, verb
from receipt.schemas.wording import counted
from receipt.share.gate import Gate

WORST_FIRST = ("rejected", "fail", "inconclusive", "pass")
OUTCOMES = {
    "fail": ("fails", "fail"),
    "rejected": ("is rejected", "are rejected"),
    "inconclusive": ("is inconclusive", "are inconclusive"),
}
SHORT_FINGERPRINT = 19  # "SHA256:" and 12 characters


@dataclass(frozen=True)
class Row:
    """What the matrix needs of one audit. An audit holds a whole run, so it stays in the process that made it."""

    path: str
    result: dict[str, Any]  # the object that `receipt audit --json` prints
    reason: str
    is_baseline: bool = False
    caveats: Sequence[str] = ()  # what would make its pass less than a plain one
    odd_in: Sequence[str] = ()  # what sets it apart from its peers
    agreement: str = ""
    against_baseline: str = ""  # its speed
    median_s: dict[str, float] = field(default_factory=dict)  # of its candidates, by workload
    hardware: str | None = None
    driver: str | None = None
    engine: str | None = None
    model: str | None = None
    setup: Setup = field(default_factory=Setup)  # of its candidates' servers
    vote: Vote = field(default_factory=Vote)
    gate: Gate = field(default_factory=Gate)  # which knows the credentials that the row may quote

    @property
    def verdict(self) -> str:
        return str(self.result["verdict"])

    @property
    def intact(self) -> bool:
        return self.verdict != "rejected"

    @property
    def has_caveats(self) -> bool:
        return self.verdict == "pass" and bool(self.caveats)

    def with_standing(self, standing: Standing, held: "Row") -> "Row":
        """Its row among its peers. `held` is that of its recording, which another bundle may hold too."""
        findings = standing.findings
        result = held.result | {key: self.result[key] for key in ("bundle", "signer")}
        result |= {"verdict": standing.verdict, "findings": Audit(findings=findings).to_json()["findings"]}
        is_as_audited = findings[:1] == held.vote.findings[:1] or standing.verdict == held.verdict == "pass"
        reason = held.reason if is_as_audited or not findings else findings[0].cause
        return replace(held, path=self.path, result=result, reason=reason, odd_in=standing.odd_in)


def row_of(path: str, audit: Audit, is_baseline: bool = False) -> Row:
    row = Row(path, audit.to_json(), headline(audit).text, is_baseline, vote=Vote.of(audit), gate=Gate.of(audit))
    case = audit.case
    if not case:
        return row
    cards = equipment.used_cards(case.run)
    counts = (case.against.counts if case.against else case.counts)._asdict()
    return replace(
        row,
        caveats=caveats(audit, case),
        agreement=replies.tally(counts) if counts["compared"] else "nothing was compared",
        against_baseline=_against_baseline(case),
        median_s={t.workload: t.median_s for t in case.timings if speed.is_candidate(case, t.mode)},
        hardware=equipment.card_names(cards) or equipment.processor(case.run.manifest.environment),
        driver=equipment.drivers(cards) or None,
        engine=_builds(case),
        model=joined(equipment.models(case)),
        setup=Setup.of(_candidates_servers(case)),
    )


def _against_baseline(case: Case) -> str:
    if not case.against:
        return ""
    speeds = case.against.workloads
    limit = speeds.limit(case.policy)
    if not (worst := speeds.worst(limit)):
        return "not comparable"
    return f"{worst.words}, too slow" if limit and worst.result(limit) == "slower" else worst.words


def _builds(case: Case) -> str:
    """Each engine with its version and a short hash of its code, which tells two builds of one version apart."""
    builds = (", ".join(filter(None, [equipment.engine(s), equipment.build(s)])) for s in _candidates_servers(case))
    return joined(dict.fromkeys(builds)) or joined(equipment.engines(case))


def _candidates_servers(case: Case) -> list[Server]:
    used = {g.server for g in case.candidates if g.labels.role == "candidate"}
    return [server for server in case.run.serving if server.id in used] or case.run.serving


@dataclass
class Matrix:
    rows: Sequence[Row]
    baseline: Row | None = None  # among peers, the box that stands for the majority
    among_peers: bool = False

    @property
    def verdict(self) -> str:
        """The worst of the rows' verdicts."""
        return min((row.verdict for row in self.rows), key=WORST_FIRST.index)

    @property
    def exit_code(self) -> int:
        return next(code for verdict, code in EXIT_CODES.items() if verdict == self.verdict)

    @property
    def screen(self) -> FirstScreen:
        return FirstScreen(self.verdict, "Receipts", self._headline(), self._compared())

    def _headline(self) -> str:
        passing = sum(row.verdict == "pass" for row in self.rows)
        said = [f"{passing:,} of {counted(len(self.rows), 'bundle')} {verb(passing, 'passes', 'pass')}."]
        if odd := [f"{quoted(row.path)} (in {joined(row.odd_in)})" for row in self.rows if row.odd_in]:
            said.append(f"The odd {verb(len(odd), 'one is', 'ones are')} {joined(odd)}.")
        for verdict, words in OUTCOMES.items():
            if names := [quoted(row.path) for row in self.rows if row.verdict == verdict and not row.odd_in]:
                said.append(f"{joined(names)} {verb(len(names), *words)}.")
        if names := [quoted(row.path) for row in self.rows if row.has_caveats]:
            said.append(f"{joined(names)} {verb(len(names), 'passes', 'pass')} only with a caveat.")
        return " ".join(said)

    def _compared(self) -> list[Entry]:
        """What the rows were compared with."""
        base = self.baseline
        if self.among_peers and base:
            return [
                Entry("Compared", [f"Each against {base.path}, which has the majority's replies and median speed."])
            ]
        if self.among_peers:
            advice = {f["advice"] for row in self.rows for f in row.result["findings"] if f["rule"] == "no-majority"}
            return [Entry("What to do", list(map(Advice, advice)))] if advice else []
        if not base:
            return [Entry("Compared", ["Each bundle was judged alone. To compare them, use --baseline or --peers."])]
        about = f"{base.path}, which is rejected. {base.reason}"
        if base.intact:
            about = f"{base.path}: {base.engine} on {base.hardware}. Its own verdict is {base.verdict}."
        said = "Each bundle's replies and times against the baseline's. Speed is that of its worst workload."
        return [Entry("Baseline", [about]), Entry("Compared", [said])]

    @property
    def columns(self) -> dict[str, list[str]]:
        """The cells by column. A rejected bundle's are empty, because nothing that it says can be trusted."""
        rows = self.rows
        columns: dict[str, list[str]] = {
            "Bundle": [row.path for row in rows],
            "Verdict": [row.verdict for row in rows],
            "Caveat": [joined(row.caveats) if row.has_caveats else "" for row in rows],
            "Odd in": [joined(row.odd_in) for row in rows],
            "Agreement": ["it is the baseline" if row.is_baseline else row.agreement for row in rows],
            "Speed": [self._speed(row) for row in rows],
            "Setup": [", ".join(self.own_setups.get(row.path, [])) for row in rows],
            "Hardware": [row.hardware or "" for row in rows],
            "Driver": [(row.driver or "none") if row.intact else "" for row in rows],
            "Engine": [row.engine or "" for row in rows],
            "Model": [row.model or "" for row in rows],
            "Signer": [_signer(row) for row in rows],
        }
        return {name: cells for name, cells in columns.items() if any(cells)}

    @property
    def reasons(self) -> list[Row]:
        """The rows that need an explanation."""
        return [row for row in self.rows if row.verdict != "pass"] + [row for row in self.rows if row.has_caveats]

    @cached_property
    def own_setups(self) -> dict[str, list[str]]:
        """What sets each row apart from the baseline. Without one, it is each option that some other row lacks."""
        rows, base = [row for row in self.rows if row.intact], self.baseline
        if base and base.intact:
            return {row.path: beside(row.setup, base.setup) for row in rows}
        differences = Setup.diff([row.setup for row in rows])
        return {row.path: options(own) for row, own in zip(rows, differences, strict=True)}

    @cached_property
    def _shared_workload(self) -> str:
        """The first of the workloads that the most rows have timed."""
        timed = Counter(workload for row in self.rows for workload in row.median_s)
        return max(timed, key=timed.__getitem__, default="")

    def _speed(self, row: Row) -> str:
        if row.against_baseline or not row.intact:
            return row.against_baseline
        if not row.median_s:
            return "not timed"
        shown = self._shared_workload if self._shared_workload in row.median_s else next(iter(row.median_s))
        return f"{seconds(row.median_s[shown])} s in {shown}"


def _signer(row: Row) -> str:
    signer = row.result["signer"]
    if not signer["fingerprint"]:
        return "no valid signature"
    if signer["trusted"]:
        return f"trusted as {signer['name']}"
    return f"{signer['fingerprint'][:SHORT_FINGERPRINT]}…, unverified"
