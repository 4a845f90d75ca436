"""Each fault of the simulator is caught by a named probe and check, and the healthy simulator raises no alarm."""

import json
from dataclasses import replace

import httpx
import pytest
from click.testing import CliRunner

from receipt.cli import main
from receipt.cli.probe import NAMES
from receipt.probes.workloads import PROBES, Plan
from receipt.send.client import Client
from receipt.send.in_memory import InMemoryRun
from receipt.send.target import Target
from tests import support
from tests.drafts import claim, found, rows, rules, whole
from tests.recordings import record
from tests.send.failing import over_http
from tests.servers import Scripted, posts_only, reply, simulator
from tests.simulated import Simulator

SMALL = {"pressure": {"tokens": [8192, 2200]}, "turnover": {"cases": 40}, "rewind": {"reply_tokens": 320}}
CACHES = {"pressure": ("--cache", "snapshots"), "rewind": ("--cache", "live"), "cancel": ("--decode-ms", 1)}
CLAIMS = {
    "pressure": claim(
        "SELECT cached_tokens FROM generations WHERE mode != 'off' AND workload = 'revisit-long'", at_least=4096
    ),
    "turnover": claim(
        "SELECT cached_share FROM generations WHERE mode != 'off' AND workload = 'turnover-revisit'", at_least=0.9
    ),
}
CAUGHT_BY = {
    "unguarded-rewind": ("rewind", "exactness"),
    "sinks-evicted": ("dialog", "exactness"),
    "future-admitted": ("rewind", "exactness"),
    "short-evicts-long": ("pressure", "claims"),
    "catalogue-full": ("turnover", "claims"),
    "flush-ignored": ("needle", "coldness"),
    "token-zero": ("needle", "degeneration"),
    "stale-after-cancel": ("cancel", "exactness"),
    "session-leak": ("concurrent", "expectations"),
    "ragged-tile": ("dialog", "exactness"),
    "tools-unparsed": ("agent", "tools"),
}


class InTurn(httpx.BaseTransport):
    """Leads to whichever server was started last."""

    def handle_request(self, request):
        return self.server.handle_request(request)


def send(name, client, seed=0, **settings):
    ready = PROBES[name]
    usual = {"tokens": ready.tokens, "reply_tokens": ready.reply_tokens, "cases": ready.cases}
    ready.run(Plan(name, client, seed, **usual | SMALL.get(name, {}) | settings))


def off_and_on(name, *fault, seeds=1):
    """Each seed has a mode of its own, so that each must prove something."""
    memory = InMemoryRun(servers := InTurn())
    for role, options in (("reference", ("--cache", "off")), ("", fault)):
        servers.server = Simulator(*CACHES.get(name, ()), *options)
        for seed in range(seeds):
            client = Client(Target("http://127.0.0.1:1", None, None, 60, memory), logprobs=True)
            client.is_reference, mode = bool(role), "off" if role else f"on-{seed}"
            client.relabel = lambda label, mode=mode, role=role: replace(label, mode=mode, role=role)
            send(name, client, seed)
    return memory.audit(CLAIMS.get(name, ""))


def probe(*arguments):
    """What the command says, and its exit status."""
    done = CliRunner().invoke(main, ["probe", *arguments], catch_exceptions=False)
    return done.output, done.exit_code


def test_the_command_offers_every_probe():
    assert set(NAMES) == set(PROBES)


@pytest.mark.parametrize("fault", CAUGHT_BY)
def test_each_fault_is_caught(fault):
    name, check = CAUGHT_BY[fault]
    assert f"fail:{check}" in found(off_and_on(name, "--fault", fault))


@pytest.mark.slow
@pytest.mark.parametrize("name", NAMES)
def test_the_healthy_simulator_passes(name):
    audit = off_and_on(name, seeds=4)
    assert (audit.verdict, rules(audit), len(audit.case.run.modes.declared)) == ("pass", ["not-pinned"], 5)


@pytest.mark.slow
def test_a_reference_mode_gets_one_session_at_a_time(tmp_path):
    with simulator("--cache", "off") as url:
        run = record(tmp_path, "receipt mark --mode off --reference\nreceipt probe concurrent", "--upstream", url)
    assert {row["live"] for row in run.rows} == {1}


def test_lengths_are_exact_and_cases_share_no_opening():
    client = Client(Target("http://127.0.0.1:1", None, None, 60, memory := InMemoryRun(Simulator())), logprobs=True)
    send("dialog", client, tokens=[127, 128, 129], cases=2, thinking=True)
    sent = rows(audit := memory.audit())
    firsts = [(row["prompt_tokens"], row["cached_tokens"]) for row in sent[::4]]
    assert firsts == [(size, 0) for size in (127, 128, 129) for _ in "ab"]
    assert (all(row["reasoning"] for row in sent), audit.strengths) == (True, {"logprobs": 6})


@pytest.mark.slow
def test_without_a_tokenizer_usage_sizes_the_prompt_and_leaves_it_cold(tmp_path):
    def engine(request):
        body = json.loads(request.body)
        words = " ".join(message["content"] for message in body["messages"]).replace(".", " .").split()
        request.send(reply("no logprobs", 400) if "logprobs" in body else reply(whole(prompt=len(words) + 9)))

    with Scripted(posts_only(engine)) as server:
        run = record(
            tmp_path,
            "receipt probe dialog --tokens 300 --cases 2",
            "--upstream",
            server.url,
            env={"OPENAI_API_KEY": "probe-key-123"},
        )
    firsts = [row for row in run.rows if row["workload"] == "dialog-300"][::4]
    assert [(row["prompt_tokens"], row["shared_share"] < 0.05) for row in firsts] == [(300, True)] * 2
    assert ("fail:responses" in found(run.audit), server.posts[-1].headers["Authorization"]) == (
        False,
        "Bearer probe-key-123",
    )


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["dialog", "--tokens", "3"], "shortest prompt"),
        (["dialog", "--tokens", "2k"], "whole numbers"),
        (["pressure", "--tokens", "99"], "two lengths"),
        (["dialog", "--timeout", "inf"], "--timeout"),
        (["dialog", "--model", "\udcff"], "isn't plain text"),
    ],
)
def test_a_probe_that_cannot_be_sent_says_why(arguments, said):
    with over_http(Simulator()) as server:
        output, status = probe(*arguments, "--url", server.url)
    assert (status != 0, said in output) == (True, True)


def test_no_server_no_key_and_no_flush():
    assert "Can't reach" in probe("dialog", "--url", f"http://127.0.0.1:{support.free_port()}")[0]
    with Scripted(lambda request: request.send(reply("{}", 401))) as server:
        assert "wants an API key" in probe("dialog", "--url", server.url)[0]
    with Scripted(posts_only(lambda request: request.send(reply(whole(prompt=512))))) as server:
        assert "--no-flush" in probe("needle", "--url", server.url)[0]


@pytest.mark.parametrize(("option", "streams"), [("--logprobs", False), ("--no-logprobs", True)])
def test_an_engine_whose_streams_lack_evidence_is_asked_for_whole_replies(option, streams):
    signed = whole(prompt=64) | {"system_fingerprint": "0.32.2-0.32.5-Linux-6.1-x86_64-with-glibc2.36-"}
    with Scripted(posts_only(lambda request: request.send(reply(signed)))) as server:
        probe("dialog", "--tokens", "64", "--cases", "1", option, "--url", server.url)
    last = json.loads(server.posts[-1].body)
    assert (last["stream"], "logprobs" in last, "top_logprobs" in last) == (streams, not streams, False)
    assert {post.headers["X-Receipt-Workload"] for post in server.posts} <= {"dialog-64", "_setup", "_sizing"}


@pytest.mark.parametrize(
    ("fingerprint", "options", "asked"),
    [
        ("0.32.2-0.32.5-macOS-15.1-arm64", [], {None, "default_model"}),
        ("0.32.2-0.32.5-macOS-15.1-arm64", ["--model", "mine"], {"mine"}),
        ("another engine", [], {None, "some/download"}),
    ],
)
def test_a_server_that_lists_its_downloads_is_probed_on_the_model_that_it_runs(fingerprint, options, asked):
    listing, answer = {"data": [{"id": "some/download"}]}, whole(prompt=64) | {"system_fingerprint": fingerprint}
    with Scripted(lambda request: request.send(reply(listing if request.method == "GET" else answer))) as server:
        assert probe("dialog", "--tokens", "64", "--url", server.url, *options)[1] == 0
    assert {json.loads(request.body).get("model") for request in server.posts} == asked


def test_outside_a_recording_it_says_what_it_did_and_that_nothing_was_kept():
    with over_http(Simulator()) as server:
        output, _ = probe("dialog", "--cases", "1", "--url", server.url)
    assert "sent 4 requests; 3 were served mostly from the cache" in output
    assert ("Nothing was kept" in output, f"receipt qualify --url {server.url}" in output) == (True, True)
