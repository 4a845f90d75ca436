"""The action, run in a real git checkout against a stand-in for GitHub on loopback."""

import json
import os
import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path, PurePosixPath

import pytest

from receipt.auditors import open_bundle
from receipt.pull_request import attachments, auditing, inputs
from receipt.schemas.errors import ReceiptError
from receipt.seal.signing import throwaway_key
from receipt.share.pack import write_zip
from tests import support
from tests.drafts import KEY, Draft, claim, whole
from tests.servers import Scripted, reply

NAME = "$(touch ran) `x` \n::error::a"
WARM = claim("SELECT max(cached_tokens) FROM generations", name="From the base branch", at_least=900)
WRONG = whole("Wrong.", 999)


def git(*arguments):
    identity = ["-c", "user.name=t", "-c", "user.email=t@example.com"]
    return subprocess.check_output(["git", *identity, *arguments], text=True).strip()


def commit(**files):
    for name, text in files.items():
        Path(name.replace("_", ".")).write_text(text)
    git("add", "-A")
    git("commit", "-q", "--allow-empty", "-m", "m")
    return git("rev-parse", "HEAD")


def record(path, draft=None, state="clean", **options):
    """Writes a bundle as if it were recorded in the checkout as that is now."""
    draft = draft or Draft().pair()
    for name, value in {"git commit": git("rev-parse", "HEAD"), "git state": state}.items():
        draft.pins.append({"kind": "source", "name": name, "value": value})
    path = Path(path)
    if path.suffix.lower() != ".zip":
        return draft.write(path, **options)
    write_zip(open_bundle(draft.write(**options)), path, lambda message: None)
    return path


class PullRequest:
    def __init__(self, folder, github):
        self._folder, self._github = folder, github
        git("init", "-q", "-b", "main")
        Path("receipts").mkdir()
        Draft().write(Path("receipts/merged-long-ago"))
        self.base = {"sha": commit(receipt_toml=WARM, engine_c="old"), "ref": "main"}
        git("checkout", "-q", "-b", "change")
        commit(receipt_toml="", engine_c="new", json_py="open('ran', 'w')")

    def on_the_base_branch(self, change):
        git("checkout", "-q", "main")
        change()
        git("update-ref", "refs/remotes/origin/main", commit())
        git("checkout", "-q", "change")

    def variables(self, body=None, **given):
        request = {"base": self.base, "head": {"sha": commit()}, "user": {"login": "author"}, "body": body}
        (self._folder / "event").write_text(json.dumps({"pull_request": request}))
        return {f"RECEIPT_{name.upper()}": value for name, value in given.items()} | {
            "GITHUB_EVENT_PATH": str(self._folder / "event"),
            "GITHUB_STEP_SUMMARY": str(self._folder / "summary"),
            "GITHUB_API_URL": self._github.url,
            "GITHUB_SERVER_URL": self._github.url,
        }

    def status(self, **given):
        with pytest.MonkeyPatch.context() as patch:
            for name, value in self.variables(**given).items():
                patch.setenv(name, value)
            return auditing.main()

    def attach(self, name):
        return f"See [{name}]({self._github.url}/user-attachments/files/1/{name})."

    @property
    def summary(self):
        return (self._folder / "summary").read_text()


@pytest.fixture
def request_(tmp_path, monkeypatch):
    """A pull request that changes the engine and empties the policy. Attachments are the files beside its checkout."""

    def answer(request):
        kind, _, name = request.target.rpartition("/")
        if kind == "/user-attachments/files/1":
            request.send(reply("", status=302, headers=f"Location: /objects/{name}\r\n"))
        elif kind == "/objects":
            file = tmp_path / name
            request.send(reply(file.read_bytes()) if file.exists() else reply("", status=404))
        else:
            request.send(reply(json.dumps([{"key": KEY.public_line}] * ("/author/" in request.target))))

    (tmp_path / "checkout").mkdir()
    monkeypatch.chdir(tmp_path / "checkout")
    with Scripted(answer) as github:
        yield PullRequest(tmp_path, github)


def test_the_script_audits_changed_bundles_against_the_authors_keys_and_the_base_policy(request_):
    record(f"receipts/{NAME}")
    record("receipts/packed.ZIP")
    script = [sys.executable, "-I", support.ROOT / "action/audit_pull_request.py"]
    done = subprocess.run(script, env=os.environ | request_.variables(), capture_output=True, text=True)
    assert (done.returncode, done.stderr, Path("ran").exists()) == (0, "", False)
    assert [line.startswith("receipt: pass") for line in done.stdout.splitlines()] == [True, True]
    assert [text for text in ("From the base branch", "github:author") if text not in request_.summary] == []


def test_several_bundles_get_a_table_first_and_the_worst_verdict(request_):
    for name, draft in {"a": Draft().pair(), "b": Draft().pair(candidate=WRONG), "c": Draft()}.items():
        record(f"receipts/{name}", draft)
    assert request_.status() == 1
    rows = re.findall(r"\| receipts/(\w) \| (\w+) \|", request_.summary.partition("\n# ")[0])
    assert rows == [("a", "pass"), ("b", "fail"), ("c", "inconclusive")]


@pytest.mark.parametrize(
    ("change", "given", "status"),
    [
        (lambda: record("receipts/b", key=throwaway_key()), {}, 3),
        (lambda: record("receipts/b.ZIP", Draft().pair(candidate=WRONG)), {"bundles": "receipts/"}, 1),
        (lambda: Path("receipts/b").symlink_to(record("../outside").resolve()), {}, 3),
        (lambda: (record("receipts/b") / "manifest.json").unlink(), {}, 3),
        (lambda: None, {}, 0),
        (lambda: None, {"required": "True"}, 1),
        (lambda: None, {"required": "perhaps"}, 2),
        (lambda: None, {"bundles": "../receipts"}, 2),
        (lambda: record("receipts/b", state="dirty"), {}, 4),
        (lambda: Draft().pair().write(Path("receipts/b")), {}, 4),
        (lambda: (record("receipts/b"), commit(), commit(engine_c="newer")), {}, 1),
        (lambda: (record("receipts/b"), commit(), Path("receipts/run.sh").touch()), {}, 1),
        (lambda: (record("receipts/b"), git("commit", "-q", "--amend", "-m", "reworded")), {}, 1),
        (lambda: (record("receipts/b"), commit(), record("receipts/c.zip"), Path("receipts/c.md").touch()), {}, 0),
        (lambda: (record("receipts/b"), shutil.rmtree("receipts/merged-long-ago")), {}, 0),
    ],
)
def test_the_jobs_status(request_, change, given, status):
    change()
    assert request_.status(**given) == status


def test_the_policy_is_that_of_the_base_branch_as_it_is_now(request_):
    request_.on_the_base_branch(lambda: Path("receipt.toml").write_text(WARM.replace("900", "1000")))
    record("receipts/b")
    assert request_.status(policy="./receipt.toml") == 1


@pytest.mark.parametrize(("attached", "status"), [("good", 0), ("bad", 1), ("missing", 3), ("huge", 3), ("logs", 1)])
def test_a_zip_that_is_attached_to_the_description(request_, monkeypatch, attached, status):
    monkeypatch.setattr(attachments, "MOST_BYTES", 100_000)
    record("../good.zip")
    record("../bad.zip", Draft().pair(candidate=WRONG))
    for name, size in {"huge": 100_000, "logs": 1}.items():
        with zipfile.ZipFile(f"../{name}.zip", "w") as archive:
            archive.writestr("server.log", bytes(size))
    assert request_.status(body=request_.attach(f"{attached}.zip"), required="yes") == status
    assert ("nothing was audited" in request_.summary) == (attached == "logs")


def test_only_githubs_own_attachments_are_fetched(monkeypatch):
    monkeypatch.setenv("GITHUB_SERVER_URL", "https://hub.example")
    own = ["https://hub.example/user-attachments/files/7/a.ZIP", "https://hub.example/org/repo/files/8/b.zip"]
    others = "https://hub.example.test/user-attachments/files/7/c.zip https://hub.example/org/repo/raw/main/d.zip"
    assert attachments.attached_zips(f"[a]({own[0]}) {own[1]}. {own[0]} {others} <!-- {own[1]}.zip -->") == own
    with pytest.raises(ReceiptError, match="at most"):
        attachments.attached_zips(" ".join(own[0].replace("7", str(number)) for number in range(11)))


def test_the_baseline_is_the_base_branchs_even_if_the_pull_request_replaces_it(request_):
    request_.on_the_base_branch(lambda: record("receipts/base", key=throwaway_key()))
    changed = {"reference": whole("Changed."), "candidate": whole("Changed.", 999)}
    record("receipts/base", Draft().pair(*changed.values()))
    record("receipts/b", Draft().pair(*changed.values()))
    assert [request_.status(), request_.status(baseline="receipts/base/"), request_.status(baseline="no")] == [0, 1, 2]


@pytest.mark.parametrize(("branch", "status"), [("main", 0), ("change", 2)])
def test_a_baseline_that_the_pull_request_adds_must_be_from_the_base_branch(request_, branch, status):
    git("checkout", "-q", branch)
    record("receipts/base.zip")
    git("checkout", "-q", "change")
    record("receipts/b", Draft().pair().pair(prompt="Another."))
    assert request_.status(baseline="receipts/base.zip") == status


@pytest.mark.parametrize(
    "typed",
    [
        *(
            "receipts",
            "receipts/",
            "./receipts/*",
            "/receipts/**",
            "receipts/**/*.zip",
            "**/*.zip",
            ".",
            "CWD/receipts",
        ),
        *("other/*, receipts/*", "other/* receipts/*", "- 'other'\r\n- 'receipts' # ours", '["other/*", "receipts/*"]'),
        *("{other,receipts}/*.{zip,tar}", "receipts/*\n!receipts/old*", "receipts/[ab].zip"),
    ],
)
def test_patterns_as_people_type_them(tmp_path, monkeypatch, typed):
    (tmp_path / "receipts").mkdir()
    monkeypatch.chdir(tmp_path)
    patterns = inputs.Patterns(typed.replace("CWD", str(Path.cwd())))
    assert patterns.cover(PurePosixPath("receipts/b.ZIP"))
    assert patterns.cover(PurePosixPath("src/old.zip")) == (typed in (".", "**/*.zip"))


@pytest.mark.parametrize(
    "typed",
    [
        "receipts/[a",
        "receipts/{a",
        r"receipts\*.zip",
        "^receipts/.*$",
        "receipts/.*",
        "@(a|b)/*",
        "$DIR/*",
        "!a",
        "~/a",
    ],
)
def test_a_pattern_that_is_not_understood_is_an_error(typed):
    with pytest.raises(ReceiptError, match="input bundles"):
        inputs.Patterns(typed)


@pytest.mark.real
def test_the_example_workflow_passes_actionlint(tmp_path):
    """With the action put beside it, so that its inputs are checked too."""
    subprocess.run(["git", "init", "-q", tmp_path], check=True)
    shutil.copy(support.ROOT / "action.yml", tmp_path)
    (tmp_path / ".github/workflows").mkdir(parents=True)
    example = (support.ROOT / "action/example-workflow.yml").read_text()
    for name, text in {"example": example, "local": example.replace("OWNER/receipt@COMMIT", "./")}.items():
        (tmp_path / f".github/workflows/{name}.yml").write_text(text)
    done = subprocess.run([support.program("actionlint")], cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, "")


def test_no_expression_reaches_a_shell():
    scripts = [step.partition("run: |")[2] for step in (support.ROOT / "action.yml").read_text().split("- name:")[1:]]
    assert [(bool(script), "${{" in script) for script in scripts] == [(True, False)] * 2
