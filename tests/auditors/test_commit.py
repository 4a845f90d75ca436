"""A receipt belongs to a commit."""

import pytest
from click.testing import CliRunner

import receipt
from receipt.cli import main
from tests.drafts import Draft, rules

COMMIT = "3f9a1c07be52d4486ab0e7c9153d2f60a8b4c1de"


def recorded_at(commit, state="clean"):
    draft = Draft().pair()
    for name, value in {"git commit": commit, "git state": state}.items():
        if value:
            draft.pins.append({"kind": "source", "name": name, "value": value})
    return draft


@pytest.mark.parametrize(
    ("draft", "wanted", "found"),
    [
        (recorded_at(COMMIT), COMMIT, []),
        (recorded_at(COMMIT), f"{COMMIT[:7].upper()}\n", []),
        (recorded_at(COMMIT), COMMIT[::-1], ["other-commit"]),
        (recorded_at(COMMIT, "dirty"), COMMIT[::-1], ["other-commit"]),
        (recorded_at(COMMIT, "dirty"), COMMIT, ["commit-unproven"]),
        (recorded_at(COMMIT, None), COMMIT, ["commit-unproven"]),
        (recorded_at(None, None), COMMIT, ["commit-unproven"]),
        (recorded_at(COMMIT, "dirty"), None, []),
    ],
)
def test_only_a_clean_checkout_of_that_commit_passes(tmp_path, draft, wanted, found):
    assert rules(receipt.audit(draft.write(tmp_path / "bundle"), commit=wanted)) == found


@pytest.mark.parametrize(("wanted", "status"), [(COMMIT, 0), (COMMIT[::-1], 1), ("", 2), ("HEAD", 2), (COMMIT[:6], 2)])
def test_the_commands_status(tmp_path, wanted, status):
    bundle = recorded_at(COMMIT).write(tmp_path / "bundle")
    assert CliRunner().invoke(main, ["audit", str(bundle), "--commit", wanted]).exit_code == status


def test_a_report_says_how_to_repeat_the_audit(tmp_path):
    bundle = recorded_at(COMMIT).write(tmp_path / "bundle")
    report = CliRunner().invoke(main, ["report", str(bundle), "--commit", COMMIT[::-1]]).stdout
    assert ("FAIL" in report, f"--commit {COMMIT[::-1]}" in report) == (True, True)
