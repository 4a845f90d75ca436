"""The five scenarios and their variants, against their table of verdicts."""

import json
import shutil

import pytest

from tests import support
from tests.drafts import found
from tests.recordings import Recording

pytestmark = pytest.mark.slow

SEVEN = [
    "a reply's text changed",
    "a cached count set to 1, against a claim",
    "a time that is NaN",
    "one more disconnect, against a claim",
    "a hash other than the policy expects",
    "the run marked incomplete",
    "a log line that breaks a claim",
]


def run_scenario(folder, name, *arguments, without=(), **variables):
    """The suite's lines that begin with one of the texts in `without` are left out."""
    shutil.copytree(support.ROOT / "examples", folder / "examples")
    lines = (suite := folder / "examples" / name / "run_suite.sh").read_text().splitlines(keepends=True)
    suite.write_text("".join(line for line in lines if not line.startswith(without)))
    variables |= {"PORT": str(support.free_port()), "HOME": str(folder)}
    done = support.receipt(
        "record",
        "-o",
        folder / "bundle",
        "--",
        "./run_suite.sh",
        *arguments,
        cwd=folder / "examples" / name,
        env=variables,
        timeout=550,
    )
    assert done.returncode == 0, done.stderr
    return Recording(folder / "bundle", done)


@pytest.mark.parametrize(
    ("name", "arguments", "variables", "check"),
    [
        ("cold-means-cold", [], {}, None),
        ("cold-means-cold", [], {"FAULT": "flush-ignored"}, "coldness"),
        ("cold-means-cold", [], {"FAULT": "token-zero"}, "degeneration"),
        ("rewind", [], {}, None),
        ("rewind", [], {"CANDIDATE": "--fault unguarded-rewind"}, "exactness"),
        ("sinks", [], {}, None),
        ("sinks", ["lie"], {}, "observations"),
        ("agents", [], {}, None),
        # This one needs the scenario's own claim. The tests of the probes catch its other faults.
        ("agents", [], {"FAULT": "catalogue-full"}, "claims"),
    ],
)
def test_each_variant_gets_its_verdict(tmp_path, name, arguments, variables, check):
    run = run_scenario(tmp_path, name, *arguments, **variables)
    if check:
        assert (run.audit.verdict, f"fail:{check}" in found(run.audit)) == ("fail", True)
    else:
        assert run.audit.verdict == "pass", run.audit.findings
        assert support.receipt("challenge", run.path).returncode == 0


@pytest.mark.parametrize(("build", "result"), [("protected", "holds"), ("admit_2k", "fails")])
def test_admission_with_the_wrong_build_under_a_label_fails_the_claim_about_it(tmp_path, build, result):
    unneeded = ("receipt probe dialog", "receipt probe concurrent", "block off", "block 4k", "block 2k")
    run = run_scenario(tmp_path, "admission", without=unneeded, PROTECTED=build)
    results = {claim["name"]: claim["result"] for claim in run.audit.to_json()["claims"]}
    assert results["Protected long revisits keep their prefix"] == result


def test_one_salt_and_no_flush_is_exposed(tmp_path):
    run = run_scenario(tmp_path, "cold-means-cold", "--salt", "run", "--no-flush", "--repeats", "1")
    assert (run.audit.verdict, "fail:claims" in found(run.audit)) == ("fail", True)
    assert "Shared openings: exchanges" in support.receipt("report", run.path).stdout


def test_admission_from_record_to_pack_to_audit_and_report(tmp_path):
    run = run_scenario(tmp_path, "admission")
    assert support.receipt("pack", run.path).returncode == 0
    shutil.rmtree(run.path)
    reviewer = {"cwd": tmp_path, "env": {"HOME": str(tmp_path / "nobody"), "XDG_CONFIG_HOME": "", "PATH": ""}}
    audit = json.loads(support.receipt("audit", "bundle.zip", "--json", **reviewer).stdout)
    assert (audit["verdict"], audit["counts"]["exact"], audit["counts"]["cancelled"]) == ("pass", 600, 8)
    report = support.receipt("report", "bundle.zip", "--challenge", **reviewer).stdout
    stated = [
        *("**PASS**", audit["bundle"], "simulator", "10 of 10 claims hold"),
        "800 complete replies, 96 with reasoning; 8 cancelled streams; 8 native logs",
        *(
            "| 8 | off | reference |",
            "builds/base.py",
            "builds/admit_2k.py",
            "builds/protected.py",
            "off ran two binaries",
        ),
        *(
            f"| {workload} | protected |"
            for workload in ("dialog-2048", "thinking-2048", "concurrent-2200", "pressure")
        ),
        *("In total, against 4k", "| build | python3 -m compileall", "3 passed, 0 failed", "logs/step-unit-tests.log"),
        *("base source", "2k source", "protected source", "No weights are pinned", "is not a peak"),
        *("Not run: contexts above 16K", "A first attempt", "Its configuration is unchanged: passed"),
        *SEVEN,
        "receipt audit bundle.zip",
    ]
    assert [text for text in stated if text not in report] == []
    assert ("SURVIVED" in report, str(tmp_path) in report) == (False, False)
