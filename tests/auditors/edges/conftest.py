"""These tests put a run just on either side of each rule, and hold which rules the audit then applies, and where.

Each test states its verdict itself. `reads` keeps the findings' rules and exchanges in `__snapshots__`, and `words`
keeps the wording of one finding there. Each wording is kept once, so that rewording a message changes one snapshot.
After a change, run `pytest tests/auditors/edges --snapshot-update` and read the difference.
"""

import pytest


@pytest.fixture
def reads(request, snapshot):
    """Checks an audit. Rules and exchanges are held only for the checks in the test file's ABOUT."""

    def check(audit, verdict):
        lines = []
        for finding in audit.findings:
            exchanges = f"{list(finding.exchanges[:8])}{'…' * bool(finding.exchanges[8:])}"
            if finding.check in request.module.ABOUT:
                lines.append(f"{finding.level}:{finding.rule} {exchanges}")
            elif f"{finding.level}:{finding.check}" not in lines:
                lines.append(f"{finding.level}:{finding.check}")
        assert audit.verdict == verdict, audit.findings
        assert "\n".join(lines) == snapshot

    return check


@pytest.fixture
def words(snapshot):
    """Checks the cause and the advice of an audit's first finding under one rule."""

    def check(audit, rule):
        found = [finding for finding in audit.findings if finding.rule == rule]
        assert found, audit.findings
        assert f"{found[0].cause}\n{found[0].advice}".strip() == snapshot

    return check
