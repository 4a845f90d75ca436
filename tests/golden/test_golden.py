"""Frozen bundles of every format, as `receipt record` sealed them. Add new ones, and never make these again."""

import json
from pathlib import Path

import pytest

import receipt
from receipt.auditors.for_reports import TABLES
from receipt.schemas import FORMAT
from tests.drafts import rows

HERE = Path(__file__).parent
EXPECTED = {
    str((listing.parent / name).relative_to(HERE)): expected
    for listing in sorted(HERE.rglob("expected.json"))
    for name, expected in json.loads(listing.read_text()).items()
}


@pytest.mark.parametrize("name", EXPECTED)
def test_a_frozen_bundle_audits_to_the_same_result(name):
    expected, audit = EXPECTED[name], receipt.audit(HERE / name, signers=[(HERE / name).with_name("signer.pub")])
    assert (audit.verdict, audit.bundle) == (expected["verdict"], expected["bundle"])
    assert expected["counts"].items() <= audit.counts.items()
    assert [[f.check, f.level, list(f.exchanges)] for f in audit.findings if f.level != "warning"] == expected[
        "findings"
    ]
    if audit.case:
        assert [row["fingerprint"] for row in rows(audit)] == expected["fingerprints"]
        assert [claim.result for claim in audit.claims] == expected["claims"]


def test_there_is_one_for_each_verdict():
    assert {expected["verdict"] for expected in EXPECTED.values()} == {"pass", "fail", "rejected", "inconclusive"}


def test_every_format_after_the_first_has_its_folder():
    assert {folder.name for folder in HERE.glob("format-*")} == {f"format-{n}" for n in range(2, FORMAT + 1)}


def test_what_format_3_added_is_read():
    crash, faulty = (receipt.audit(HERE / "format-3" / name).case for name in ("crash.zip", "memory-errors.zip"))
    assert [event["exit_status"] for event in crash.run.events["worker_exit"]] == [137]
    assert [event["unasked"] for event in crash.run.events["server_exit"]] == [True]
    last = {(row["device"], row["name"]): row["value"] for row in TABLES["sensors"].rows(faulty)}
    assert [last["gpu0", name] for name in ("uncorrected_errors", "power_capped", "clock_mhz")] == [5, 1, None]
