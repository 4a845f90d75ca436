"""`receipt compare` as a user runs it, against the simulator. `make sweep-compare` runs it against llama-server."""

import os
import re
import signal
import subprocess
import sys

import pytest
from click.testing import CliRunner

import receipt
from receipt.auditors.for_reports import Speed
from receipt.auditors.judge.ratio import Ratio
from receipt.auditors.judge.resends import only_timed
from receipt.cli import main
from receipt.compare.comparing import Comparer, Settings, _is_tight
from receipt.compare.looking import remarks
from receipt.send.client import Client
from receipt.send.factory import PromptFactory
from receipt.send.target import NoVerdict
from tests import support
from tests.drafts import Draft, whole
from tests.qualify.rehearsed import target_of
from tests.servers import SIMULATOR, Scripted, listens, wait_until

SAMPLING_SUITE = """
import json, os, urllib.request
for number in range(6):
    text = f"Our own traffic asks about the harbour and its boats, number {number // 2}. " * 8
    body = {"messages": [{"role": "user", "content": text}], "max_tokens": 20, "temperature": 0.8}
    urllib.request.urlopen(os.environ["OPENAI_BASE_URL"] + "/chat/completions", json.dumps(body).encode()).read()
"""


def arguments(port, before="", after="", first=""):
    server = f"{first}exec {sys.executable} {SIMULATOR} --port {port} --context 200 --prefill-us 0"
    sides = ["--before", f"{server} {before}", "--after", f"{server} {after}"]
    return ["compare", "--url", f"http://127.0.0.1:{port}", *sides]


@pytest.mark.slow
def test_a_sampling_suite_is_timed_as_it_is_and_judged_on_greedy_copies(tmp_path):
    options = arguments(support.free_port(), before="--cache off --decode-ms 5")
    done = support.receipt(*options, "--minutes", "0.01", "--", sys.executable, "-c", SAMPLING_SUITE, cwd=tmp_path)
    audit = receipt.audit(tmp_path / "bundle.zip")
    assert (done.returncode, audit.verdict, (tmp_path / "bundle.md").exists()) == (0, "pass", True), done.stdout
    case = audit.case
    assert (list(case.run.modes.declared), case.counts.cache_hits > 0) == (["before", "after"], True)
    assert [speed.workload for speed in case.against.workloads.shared] == ["suite"]
    untimed = [g for g in case.run.judged if g.labels.workload == "untimed"]
    first = next(request for _, request in case.run.requests([untimed[0].id]))
    assert (first.greedy, "harbour" in first.prompt()) == (True, True)
    # No control is as short as a warm-up, so on a noisy engine one that was compared would leave the run unsettled.
    assert [c.candidate.id for c in case.compared if c.candidate.labels.is_warm_up] == []
    assert {g for g in case.run.judged if g.labels.workload == "_warm-up"} <= only_timed(case.run, case.policy)
    assert ("Only 'before' ran with --cache off" in done.stderr, "may overrun --minutes" in done.stderr) == (
        True,
        True,
    )


@pytest.mark.slow
def test_a_faulty_build_fails_and_ctrl_c_seals_the_rounds_so_far(tmp_path):
    port = support.free_port()
    with (tmp_path / "output").open("w") as output:
        ninth_waits = "echo >> starts; if [ $(wc -l < starts) -eq 9 ]; then touch ninth; sleep 600; fi; "
        command = [sys.executable, "-m", "receipt", *arguments(port, after="--fault stale-block", first=ninth_waits)]
        process = subprocess.Popen(command, cwd=tmp_path, stdout=output, stderr=output, start_new_session=True)
        wait_until(lambda: process.poll() is not None or (tmp_path / "ninth").exists(), 300)
        os.killpg(process.pid, signal.SIGINT)
        assert process.wait(200) == 1, (tmp_path / "output").read_text()
    run = receipt.audit(tmp_path / "bundle.zip").case.run
    timed = dict.fromkeys((g.server, g.labels.mode) for g in run.generations if g.labels.workload == "dialogs")
    assert [mode for _, mode in timed][:4] == ["before", "after", "after", "before"]
    assert (listens(port), "Traceback" in (tmp_path / "output").read_text()) == (False, False)


@pytest.mark.parametrize(
    ("extra", "said"),
    [
        (["--max-slowdown", "0.1"], "at least 1"),
        (["--max-slowdown", "nan"], "at least 1"),
        (["-o", "taken"], "taken.md already exists"),
        (["--", "./no-such-suite"], "Can't find the command"),
        ([], "already listens"),
    ],
)
def test_what_cannot_work_is_refused_before_anything_starts(tmp_path, monkeypatch, extra, said):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "taken.md").write_text("mine")
    with Scripted() as other:
        done = CliRunner().invoke(main, [*arguments(other.port), *extra])
    assert (done.exit_code, said in done.output, os.listdir(tmp_path)) == (2, True, ["taken.md"]), done.output


def looked_at(version="", cached=0, **after):
    draft = Draft("llama.cpp")
    draft.mark("before", "baseline")
    draft.ask()
    draft.server("llama.cpp", **after)
    draft.mark("after")
    stated = f'{{"build_info": "{version}"}}'
    draft.event("scrape", server=2, kind="info", path="/props", start_s=draft.tick(), status=200, body=stated)
    draft.ask(whole(cached=cached))
    draft.pins.append({"kind": "source", "name": "git commit", "value": "1a2b3c4d" * 5})
    return " ".join(remarks(draft.audit().case.run))


def test_it_says_when_both_sides_are_the_same():
    assert ["same binary" in looked_at(**after) for after in ({}, {"binary": "d"})] == [True, False]


def test_it_says_when_a_build_is_not_the_checkouts():
    versions = "b9222-9a532ae4b", "0.11.dev3+g9a532ae4b", "b9222-1a2b3c4", "0.24.0"
    assert ["stale" in looked_at(version) for version in versions] == [True, True, False, False]


@pytest.mark.parametrize(("after", "said"), [({"model": "d"}, "different weights"), ({"cached": None}, "was cached")])
def test_it_stops_at_once_where_no_verdict_is_possible(after, said):
    with pytest.raises(NoVerdict, match=said):
        looked_at(**after)


@pytest.mark.parametrize(("token_s", "tokens", "advice"), [(0.001, 1024, []), (0.02, 128, ["--minutes 16"])])
def test_a_slow_server_gets_shorter_prompts_and_the_user_is_told(token_s, tokens, advice):
    said = []
    comparer = Comparer(Settings("", "", 0, 600, None, "KEY"), "", "", (), said.append)
    comparer._token_s = token_s
    comparer._write_requests(factory := PromptFactory(Client(target_of(())[0], logprobs=True), 0), 4096)
    assert factory.tokens_in(comparer._timed[0]) == pytest.approx(tokens, rel=0.4)
    assert re.findall(r"--minutes \d+", " ".join(said)) == advice


@pytest.mark.parametrize(
    ("low", "high", "tight"), [(0.45, 0.5, True), (0.3, 0.6, False), (1.05, 1.15, False), (2, 9, True), (1.2, 2, False)]
)
def test_the_rounds_go_on_until_the_interval_is_tight(low, high, tight):
    assert _is_tight(Speed("w", "after", 4, True, Ratio((low * high) ** 0.5, low, high), None, None), 1.1) == tight
