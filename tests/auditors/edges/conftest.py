"""These tests put a run just on either side of each rule, and hold every word of what the audit then says.

Each test states its verdict itself. The findings are kept in `__snapshots__`, where they can be read as a user would
meet them. After rewording a message, run `pytest tests/auditors/edges --snapshot-update` and read the difference.
"""

import pytest


def _rounded(figures):
    return {name: float(f"{value:.4g}") if isinstance(value, float) else value for name, value in figures.items()}


@pytest.fixture
def reads(request, snapshot):
    """Checks an audit. Only the findings of the checks in the test file's ABOUT are quoted in full."""

    def check(audit, verdict):
        lines = []
        for finding in audit.findings:
            exchanges = f"{list(finding.exchanges[:8])}{'…' * bool(finding.exchanges[8:])}"
            details = f" {exchanges} {finding.message}" if finding.check in request.module.ABOUT else ""
            lines.append(f"{finding.level}:{finding.check}{details}")
        lines += [f"noise {_rounded(pool)}" for pool in audit.to_json()["noise"]]
        assert audit.verdict == verdict, lines
        assert "\n".join(lines) == snapshot

    return check
