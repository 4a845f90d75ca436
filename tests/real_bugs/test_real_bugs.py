"""A few cheap pairs of the corpus. `make real-bugs` runs all of them, on many seeds."""

import subprocess
import sys

import pytest

import receipt
from receipt.qualify import explore
from receipt.qualify.stage import Scene
from receipt.send.factory import Kind
from tests import support
from tests.qualify.rehearsed import Qualified, core_of
from tests.real_bugs.builds import llama
from tests.real_bugs.corpus import BUGS
from tests.real_bugs.triggers import symptom

pytestmark = [pytest.mark.slow, pytest.mark.real]


def running(server):
    support.tiny_model(f"{server.model}.gguf")
    if not server.program.exists():
        support.missing(f"{server.program}, which .ci/run installs")
    return server.running()


@pytest.mark.parametrize("name", ["stale-checkpoint", "abort-on-full-hit", "other-adapters-keys", "shift-under-yarn"])
def test_the_bug_is_there_without_us(name):
    bug = BUGS[name]
    with running(bug.broken) as url:
        assert symptom(bug.trigger, url)
    with running(bug.sound) as url:
        assert symptom(bug.trigger, url) is None


@pytest.mark.parametrize(
    ("name", "scene"),
    [
        ("stale-checkpoint", Scene("regrow", tokens=1536)),
        ("window-lost-at-a-branch", Scene("cut-back", tokens=1536)),
        ("other-adapters-keys", Scene("late-twins", Kind.ADAPTER)),
        ("keys-of-the-last-adapter", Scene("left-out", Kind.ADAPTER)),
    ],
)
def test_a_scene_of_the_core_fails_the_broken_server_and_not_the_sound_one(monkeypatch, name, scene):
    """The rest of the core is left out and time is no limit, so that a busy machine changes nothing."""
    assert scene in explore.CORE
    core_of(monkeypatch, scene, opening=explore.OPENING)
    verdicts = []
    for server in (BUGS[name].broken, BUGS[name].sound):
        with running(server) as url:
            verdicts.append(Qualified(server=url, may_flush=False, finishes=True).audit.verdict)
    assert verdicts == ["fail", "pass"]


@pytest.mark.parametrize(
    ("name", "script"),
    [
        ("shift-under-yarn", [sys.executable, "yarn-shift/reproduce.py"]),
        ("shift-of-bf16-keys", ["bf16-shift/reproduce.sh"]),
        ("keys-of-the-last-adapter", ["default-adapter/reproduce.sh"]),
    ],
)
def test_the_examples_show_their_bugs(name, script):
    statuses = []
    for server in (BUGS[name].broken, BUGS[name].sound):
        with running(server) as url:
            statuses.append(subprocess.run([*script, url], cwd=support.ROOT / "examples").returncode)
    assert statuses == [1, 0]


@pytest.mark.parametrize("name", ["window-crowd", "yarn-shift"])
def test_an_example_does_not_take_a_missing_server_for_its_bug(name):
    command = [sys.executable, support.ROOT / "examples" / name / "reproduce.py"]
    done = subprocess.run([*command, f"http://127.0.0.1:{support.free_port()}"], capture_output=True, text=True)
    assert (done.returncode, "gave no reply" in done.stderr) == (2, True)


def test_a_cache_that_serves_only_follow_ups_is_tested_by_them(monkeypatch):
    core_of(monkeypatch, Scene("churn"), opening=explore.OPENING)
    with running(llama(8606, "hybrid", "-np 1 --ctx-checkpoints 0")) as url:
        run = Qualified(server=url, may_flush=False, finishes=True)
    assert (run.audit.verdict, "serves follow-ups, but not repeats" in run.said[0]) == ("pass", True)


def test_qualify_names_a_crash(tmp_path):
    with running(BUGS["abort-on-full-hit"].broken) as url:
        done = support.receipt("qualify", "--url", url, "--seed", 1, cwd=tmp_path)
    rules = {finding.rule for finding in receipt.audit(tmp_path / "bundle").findings}
    assert (done.returncode, "server-crashed" in rules) == (1, True), done.stdout
