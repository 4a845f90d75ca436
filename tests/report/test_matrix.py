import json
import os
import re
import shutil

import pytest
from markdown_it import MarkdownIt

from receipt.report.audits import Terms, audit_all
from receipt.report.content.matrix import Matrix, Row, row_of
from receipt.report.render.matrix import render
from receipt.seal.signing import throwaway_key
from tests.drafts import KEY, PROMPT, Draft, whole
from tests.report import commands
from tests.report.test_baseline_report import warm_trials
from tests.report.test_reports import hostile
from tests.sides import Sides

GATE = "[baseline]\nmax_slowdown = 1.5\n"
FORMS = ("text", "md", "html", "json")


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
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fleet")
    box().write(folder / "base")
    box("B200", "570.1", wall=0.9).write(folder / "good")
    box(wall=0.95).write(folder / "fine")
    box(flags=["-ctk", "q4_0"], text="The mill fell.").write(folder / "wrong")
    box(flags=["-ub", "1"], wall=3).write(folder / "slow")
    Draft().write(folder / "empty")
    shutil.copytree(folder / "base", folder / "altered")
    (folder / "altered/extra").touch()
    (folder / "junk.zip").write_text("not a zip")
    (folder / "gate.toml").write_text(GATE)
    return folder


@pytest.fixture
def run(folder, monkeypatch):
    monkeypatch.chdir(folder)
    return lambda *arguments: commands.run("matrix", *arguments)


def rows_of(done):
    return json.loads(done.stdout)["rows"]


def test_it_marks_just_the_wrong_and_the_slow_and_every_bad_bundle_is_a_row(run):
    names = ["slow", "junk.zip", "good", "missing", "base", "altered", "wrong"]
    done = run(*names, "--baseline", "base", "--policy", "gate.toml", "--json")
    rows = rows_of(done)
    assert (done.exit_code, [(row["path"], row["verdict"]) for row in rows]) == (
        3,
        list(zip(names, ["fail", "rejected", "pass", "rejected", "pass", "rejected", "fail"], strict=True)),
    )
    failed = [{f["check"] for f in row["findings"] if f["level"] == "fail"} for row in (rows[0], rows[-1])]
    assert failed == [{"speed"}, {"baseline"}]
    assert [row["is_baseline"] for row in rows] == [name == "base" for name in names]
    assert (rows[2]["hardware"], rows[2]["driver"], rows[0]["setup"]) == ("1 x NVIDIA B200", "570.1", ["-ub 1"])


def test_peers_names_the_odd_ones_with_no_policy_and_no_trusted_box(run):
    names = ["wrong", "good", "slow", "base", "fine", "base"]
    done = run(*names, "--peers", "--json")
    found = [(row["path"], row["verdict"], row["odd_in"]) for row in rows_of(done)]
    odd = {"wrong": ["replies"], "slow": ["speed"]}
    assert (done.exit_code, found) == (1, [(n, "fail" if n in odd else "pass", odd.get(n, [])) for n in names])
    said = " ".join(run(*names, "junk.zip", "--peers").stdout.split())
    assert "The odd ones are 'wrong' (in replies) and 'slow' (in speed). 'junk.zip' is rejected." in said


@pytest.mark.parametrize(
    ("verdicts", "code"),
    [(["pass"], 0), (["pass", "inconclusive"], 4), (["inconclusive", "fail"], 1), (["fail", "rejected"], 3)],
)
def test_the_exit_code_is_the_worst_verdicts(verdicts, code):
    assert Matrix([Row("b", {"verdict": verdict}, "") for verdict in verdicts]).exit_code == code


@pytest.mark.parametrize("form", ["text", "md", "html"])
def test_each_format_has_every_column(run, form):
    done = run("good", "wrong", "slow", "altered", "--baseline=base", "--policy=gate.toml", "--format", form)
    text = " ".join(re.sub("</?span[^>]*>", "", done.stdout).replace("\\", "").split())
    wanted = ["1 of 4 bundles passes", "NVIDIA B200", "570.1", "executable bbbbbbbb", "10 of 10 exact", "10 diverged"]
    wanted += [
        "-ctk q4_0",
        "3.00 times as long",
        "too slow",
        "1.11 times as fast",
        "unverified",
        "Not in the manifest: extra",
    ]
    assert ([part for part in wanted if part not in text], text.count("too slow"), "4096" in text) == ([], 1, False)


@pytest.mark.parametrize("form", FORMS)
def test_a_pass_on_inherited_faults_or_a_loosened_policy_says_so(form):
    sides, plain = Sides("bundle").run(warm_trials(), warm_trials(), reference=lambda draft: draft.ask()), box()
    audits = {"inherited faults": sides.audit(), "a loosened policy": plain.audit("[exactness]\ntolerance = 0.5")}
    plain_table = render(Matrix([row_of("b", plain.audit())]), form)
    for words, audit in audits.items():
        table = Matrix([row_of("b", audit)])
        assert (table.verdict, words in render(table, form), words in plain_table) == ("pass", True, False)


def test_without_a_baseline_each_is_judged_alone_and_it_says_so(run):
    done = run("good", "wrong", "empty")
    assert (done.exit_code, "judged alone" in done.stdout, "0.902 s in chat" in done.stdout) == (4, True, True)


def test_signers_apply_to_every_row(run, tmp_path):
    (key := tmp_path / "key.pub").write_text(KEY.public_line)
    stranger = box().write(tmp_path / "stranger", key=throwaway_key())
    run("good", stranger, "--signer", key, "-o", tmp_path / "table.json")
    rows = json.loads((tmp_path / "table.json").read_text())["rows"]
    assert [(row["verdict"], row["signer"]["trusted"]) for row in rows] == [("pass", True), ("rejected", False)]


def test_nothing_passes_against_a_rejected_baseline(run):
    assert [row["verdict"] for row in rows_of(run("good", "base", "--baseline", "altered", "--json"))] == [
        "rejected"
    ] * 2


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["good", "--baseline", "missing"], "does not exist"),
        (["good", "--policy", "junk.zip"], "not valid TOML"),
        (["good", "-o", "good/table.md"], "would spoil it"),
        (["good", "base", "--peers"], "at least 3"),
        (["good", "base", "fine", "--peers", "--baseline", "base"], "not both"),
    ],
)
def test_the_reviewers_own_mistakes_are_usage_errors(run, arguments, said):
    done = run(*arguments)
    assert (done.exit_code, said in done.stderr) == (2, True)


def test_the_audits_run_in_other_processes(folder):
    before = os.times()
    table = audit_all([str(folder / "good")] * 10, Terms())
    assert (len(table.rows), os.times().children_user > before.children_user) == (10, True)


def test_a_strangers_text_stays_text():
    draft, policy = hostile()
    plain = box()
    table = Matrix([row_of("<b>@someone|\x1b", audit) for audit in (draft.audit(policy), plain.audit())])
    pages = MarkdownIt("gfm-like", {"linkify": False}).render(render(table, "md")), render(table, "html")
    assert [re.findall("<script|<img|<b>|<a |[\x1b\u202e]", page) for page in pages] == [[], []]
    assert "@someone" not in pages[0]
    assert re.findall("\x1b(?!\\[\\d+m)|\u202e", render(table, "text")) == []
