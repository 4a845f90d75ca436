"""Puts the full report together. Markdown and HTML show the same sections in the same order."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from receipt.auditors import Audit, Case, counted, tested_claims
from receipt.report.content import appendix, baseline, exploration, noise, reuse, speed, suite, trust
from receipt.report.content.headline import headline
from receipt.report.content.overview import overview
from receipt.report.content.section import Entry, Section

if TYPE_CHECKING:
    from receipt.challenge import Outcome


@dataclass
class Report:
    audit: Audit
    title: str
    headline: str
    overview: list[Entry]
    sections: list[Section]
    verify: str  # a shell command that repeats the audit


def build_report(audit: Audit, verify: str, challenged: Sequence["Outcome"] = ()) -> Report:
    case = audit.case
    if not case:
        return Report(audit, "", headline(audit), [], [_findings(audit), trust.identity_section(audit)], verify)
    sections = [
        _findings(audit),
        noise.section(case),
        baseline.section(case),
        speed.table(case, with_rates=True),
        exploration.first_token(case),
        _claims(case),
        suite.section(case),
        suite.steps(case),
        trust.identity_section(audit),
        _exactness(case),
        reuse.section(case),
        trust.corrupted_copies(challenged),
        trust.limits(audit, case, challenged),
        Section("The author's notes", audit.notes),
        replace(exploration.conditions(case), folded=True),
        *appendix.sections(case),
    ]
    return Report(audit, case.policy.title, headline(audit), overview(audit), list(filter(None, sections)), verify)


def _findings(audit: Audit) -> Section:
    rows: list[Sequence[object]] = [(finding.level, finding.check, finding.message) for finding in audit.findings]
    return Section("Findings", columns=("Level", "Check", "Finding"), rows=rows)


def _claims(case: Case) -> Section:
    rows: list[Sequence[object]] = [(c.result, c.name, c.bound, c.measured) for c in tested_claims(case)]
    return Section("Claims", columns=("Result", "Claim", "Bound", "Measured"), rows=rows)


def _exactness(case: Case) -> Section:
    if not case.run.generations:
        return Section("")
    complete = [generation for generation in case.run.judged if generation.complete]
    reasoning = sum(bool(generation.answer.reasoning) for generation in complete)
    logs = {name for server in case.run.servers.values() for name in server.process.logs}
    lines = [
        f"The bundle holds {counted(len(complete), 'complete reply', 'complete replies')},"
        f" {reasoning:,} with reasoning; {counted(case.counts.cancelled, 'cancelled stream')};"
        f" {counted(len(logs), 'native log')}."
    ]
    if case.counts.compared:
        references = counted(sum(g in case.pairs.references for g in complete), "cold reference")
        if case.outside:
            references += f" and {sum(g.foreign for g in case.pairs.references):,} from another bundle"
        lines += [
            f"{counted(case.counts.compared, 'reply was', 'replies were')} compared with {references}.",
            "A comparison covers everything in a reply except its ids, its times, its cached counts and how it was"
            " cut into chunks. Token IDs and logprobs are compared wherever both sides have them.",
        ]
    return Section("Exactness", lines)
