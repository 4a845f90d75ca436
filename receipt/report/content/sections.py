"""Puts the full report together. Markdown and HTML show the same sections in the same order, all folded."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from receipt.auditors import Audit, Case
from receipt.auditors.for_reports import tested_claims
from receipt.report.content import appendix, exploration, noise, replies, reuse, sensors, speed, suite, trust
from receipt.report.content.first_screen import FirstScreen, first_screen
from receipt.report.content.section import Advice, Section

if TYPE_CHECKING:
    from receipt.challenge import Outcome


@dataclass
class Report:
    audit: Audit
    screen: FirstScreen
    leading: list[Section]  # what the first screen had no room for; a page puts its charts after these
    others: list[Section]
    verify: str  # a shell command that repeats the audit


def build_report(audit: Audit, verify: str, challenged: Sequence["Outcome"] = ()) -> Report:
    screen = first_screen(audit)
    rest = [f"{entry.label}: {sentence}" for entry in screen.rest for sentence in entry.sentences]
    leading = [_findings(audit), Section("The rest of the summary", rest), trust.identity_section(audit)]
    others = []
    if case := audit.case:
        others = [
            replies.section(case),
            noise.section(case),
            speed.against_baseline(case),
            speed.table(case, with_rates=True),
            speed.load(case),
            sensors.section(case),
            exploration.first_token(case),
            _claims(case),
            exploration.conditions(case),
            reuse.section(case),
            suite.section(case),
            suite.steps(case),
            trust.corrupted_copies(challenged),
            trust.limits(audit, case, challenged),
            Section("The author's notes", audit.notes),
            *appendix.sections(case),
        ]
    return Report(audit, screen, list(filter(None, leading)), list(filter(None, others)), verify)


def _findings(audit: Audit) -> Section:
    rows: list[Sequence[object]] = [(f.level, f.rule, f.cause, Advice(f.advice)) for f in audit.findings]
    return Section(f"Findings ({len(rows):,})", [], ("Level", "Rule", "Cause", "Advice"), rows, graded=0)


def _claims(case: Case) -> Section:
    claims = tested_claims(case)
    rows: list[Sequence[object]] = [(c.result, c.name, c.bound, c.measured) for c in claims]
    holding = sum(claim.result == "holds" for claim in claims)
    title = f"Claims ({holding:,} of {len(claims):,} hold)"
    return Section(title, [], ("Result", "Claim", "Bound", "Measured"), rows, graded=0)
