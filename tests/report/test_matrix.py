import json
import os
import re
import shutil

import pytest
from markdown_it import MarkdownIt

from receipt.report.content import matrix_rows
from receipt.report.content.matrix_rows import Terms, audit_all
from receipt.report.render import matrix
from receipt.seal.signing import throwaway_key
from tests import support
from tests.drafts import KEY, PROMPT, Draft, whole
from tests.report.test_reports import hostile

GATE = "[baseline]\nmax_slowdown = 1.5\n"


def box(card="H100", driver="550.54", flags=(), text="The mill stood.", wall=1.0):
    """A run that is exact against its own references, whatever it answers."""
    draft = Draft()
    draft.servers[0]["command"] = ["engine", "-c", "4096", *flags]
    draft.predicate["environment"] = {"accelerators": [{"vendor": "NVIDIA", "name": card, "driver": driver}]}
    for enter, cached in ((draft.off, 0), (draft.on, 999)):
        enter()
        for number in range(5):
            draft.mark(workload="chat").ask(whole(text, cached), f"{number} {PROMPT}", wall=wall + number / 1000)
    return draft


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fleet")
    box().write(folder / "base")
    box("B200", "570.1", wall=0.9).write(folder / "good")
    box(flags=["-ctk", "q4_0"], text="The mill fell.").write(folder / "wrong")
    box(flags=["-ub", "1"], wall=3).write(folder / "slow")
    Draft().write(folder / "empty")
    shutil.copytree(folder / "base", folder / "altered")
    (folder / "altered/extra").touch()
    (folder / "junk.zip").write_text("not a zip")
    (folder / "gate.toml").write_text(GATE)
    return folder


def run(fleet, *arguments):
    return support.receipt("matrix", *arguments, cwd=fleet)


def test_it_marks_just_the_wrong_and_the_slow_and_every_bad_bundle_is_a_row(fleet):
    names = ["slow", "junk.zip", "good", "missing", "base", "altered", "wrong"]
    done = run(fleet, *names, "--baseline", "base", "--policy", "gate.toml", "--json")
    rows = json.loads(done.stdout)["rows"]
    assert (done.returncode, [(row["path"], row["verdict"]) for row in rows]) == (
        3,
        list(zip(names, ["fail", "rejected", "pass", "rejected", "pass", "rejected", "fail"], strict=True)),
    )
    failed = [{f["check"] for f in row["findings"] if f["level"] == "fail"} for row in (rows[0], rows[-1])]
    assert failed == [{"speed"}, {"baseline"}]
    assert [row["is_baseline"] for row in rows] == [name == "base" for name in names]
    assert (rows[2]["hardware"], rows[2]["driver"], rows[0]["setup"]) == ("1 x NVIDIA B200", "570.1", ["-ub 1"])
    assert rows[2]["bundle"] == json.loads(support.receipt("audit", fleet / "good", "--json").stdout)["bundle"]


@pytest.mark.parametrize(
    ("verdicts", "code"),
    [(["pass"], 0), (["pass", "inconclusive"], 4), (["inconclusive", "fail"], 1), (["fail", "rejected"], 3)],
)
def test_the_exit_code_is_the_worst_verdicts(verdicts, code):
    assert matrix.Matrix([matrix_rows.Row("b", {"verdict": verdict}, "") for verdict in verdicts]).exit_code == code


@pytest.mark.parametrize("form", ["text", "md", "html"])
def test_each_format_has_every_column(fleet, form):
    done = run(fleet, "good", "wrong", "slow", "altered", "--baseline=base", "--policy=gate.toml", "--format", form)
    text = " ".join(done.stdout.replace("\\", "").split())
    wanted = ["1 of 4 bundles passes", "NVIDIA B200", "570.1", "executable bbbbbbbb", "10 of 10 exact", "10 different"]
    wanted += ["-ctk q4_0", "3.00x the time", "too slow", "0.90x the time", "unverified", "Not in the manifest: extra"]
    assert ([part for part in wanted if part not in text], text.count("too slow"), "4096" in text) == ([], 1, False)


def test_without_a_baseline_each_is_judged_alone_and_it_says_so(fleet):
    done = run(fleet, "good", "wrong", "empty")
    assert (done.returncode, "judged alone" in done.stdout, "0.902 s in chat" in done.stdout) == (4, True, True)


def test_signers_apply_to_every_row(fleet, tmp_path):
    (key := tmp_path / "key.pub").write_text(KEY.public_line)
    stranger = box().write(tmp_path / "stranger", key=throwaway_key())
    run(fleet, "good", stranger, "--signer", key, "-o", tmp_path / "table.json")
    rows = json.loads((tmp_path / "table.json").read_text())["rows"]
    assert [(row["verdict"], row["signer"]["trusted"]) for row in rows] == [("pass", True), ("rejected", False)]


def test_nothing_passes_against_a_rejected_baseline(fleet):
    done = run(fleet, "good", "base", "--baseline", "altered", "--json")
    assert [row["verdict"] for row in json.loads(done.stdout)["rows"]] == ["rejected"] * 2


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["good", "--baseline", "missing"], "does not exist"),
        (["good", "--policy", "junk.zip"], "not valid TOML"),
        (["good", "-o", "good/table.md"], "would spoil it"),
    ],
)
def test_the_reviewers_own_mistakes_are_usage_errors(fleet, arguments, said):
    done = run(fleet, *arguments)
    assert (done.returncode, said in done.stderr) == (2, True)


def test_the_audits_run_in_other_processes(fleet):
    before = os.times()
    rows, _ = audit_all([str(fleet / "good")] * 40, Terms())
    after = os.times()
    assert (len(rows), after.children_user > before.children_user) == (40, True)


def test_a_strangers_text_stays_text():
    draft, policy = hostile()
    audits = draft.audit(policy), box().audit()
    table = matrix.Matrix([matrix_rows.row_of("<b>@someone|\x1b", audit) for audit in audits])
    pages = MarkdownIt("gfm-like", {"linkify": False}).render(matrix.as_markdown(table)), matrix.as_html(table)
    assert [re.findall("<script|<img|<b>|<a |[\x1b\u202e]", page) for page in pages] == [[], []]
    assert "@someone" not in pages[0]
    assert re.findall("\x1b(?!\\[\\d+m)|\u202e", "".join(matrix.as_text(table))) == []
