"""Each fault of the simulator is caught by a named probe and check, and the healthy simulator raises no alarm."""

import json

import pytest

from receipt.cli.probe import NAMES
from receipt.probes.workloads import PROBES
from tests import support
from tests.drafts import claim, found, whole
from tests.recordings import python, record
from tests.servers import SIMULATOR, Scripted, posts_only, reply, simulator

FAST = "--prefill-us 0 --decode-ms 0"
SMALL = {"pressure": "--tokens 8192,2200", "turnover": "--cases 40", "rewind": "--reply-tokens 320"}
CACHES = {"pressure": "--cache snapshots", "rewind": "--cache live", "cancel": "--decode-ms 1"}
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
# Each seed has a mode of its own, so that each must prove something. One interpreter runs them all, for speed.
EVERY_SEED = """
    import sys
    from receipt.cli import main
    for seed in range(int(sys.argv[2])):
        if sys.argv[1] == "on":
            main(["mark", "--mode", "on" if seed == 0 else f"on-{seed}"], standalone_mode=False)
        main(["probe", *sys.argv[3:], "--seed", str(seed)], standalone_mode=False)
"""


def qualify(folder, probe, fault="", seeds=1):
    (folder / "receipt.toml").write_text(CLAIMS.get(probe, ""))
    python(folder, EVERY_SEED)
    port, script = support.free_port(), ""
    for mode, role, cache in (("off", "--reference", "--cache off"), ("on", "", fault and f"--fault {fault}")):
        server = f"python3 {SIMULATOR} --port {port} {FAST} {CACHES.get(probe, '')} {cache}"
        client = f"python3 client.py {mode} {seeds} {probe} {SMALL.get(probe, '')}"
        script += f"receipt serve --mode {mode} {role} --url http://127.0.0.1:{port} --server '{server}' -- {client}\n"
    return record(folder, script)


def alarms(audit):
    """Other tests on the machine may hold up the relay or reuse a port; that says nothing of the engine."""
    return [finding for finding in audit.findings if finding.check != "capture"]


def test_the_command_offers_every_probe():
    assert set(NAMES) == set(PROBES)


@pytest.mark.slow
@pytest.mark.parametrize("fault", CAUGHT_BY)
def test_each_fault_is_caught(tmp_path, fault):
    probe, check = CAUGHT_BY[fault]
    assert f"fail:{check}" in found(qualify(tmp_path, probe, fault).audit)


@pytest.mark.slow
@pytest.mark.parametrize("probe", NAMES)
def test_the_healthy_simulator_passes_for_20_seeds(tmp_path, probe):
    audit = qualify(tmp_path, probe, seeds=20).audit
    assert (audit.verdict, alarms(audit), len(audit.case.run.modes.declared)) == ("pass", [], 21)


def test_a_reference_mode_gets_one_session_at_a_time(tmp_path):
    assert {row["live"] for row in qualify(tmp_path, "concurrent").rows if row["mode"] == "off"} == {1}


def test_lengths_are_exact_and_cases_share_no_opening(tmp_path):
    with simulator() as url:
        run = record(tmp_path, "receipt probe dialog --tokens 127,128,129 --cases 2 --thinking", "--upstream", url)
    first_turns = run.rows[::4]
    assert [(row["prompt_tokens"], row["cached_tokens"]) for row in first_turns] == [
        (size, 0) for size in (127, 128, 129) for _ in "ab"
    ]
    assert (all(row["reasoning"] for row in run.rows), run.audit.strengths) == (True, {"logprobs": 6})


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
    with simulator() as url:
        done = support.receipt("probe", *arguments, "--url", url)
    assert (done.returncode != 0, said in done.stderr) == (True, True)


def test_no_server_no_key_and_no_flush():
    assert (
        "Can't reach" in support.receipt("probe", "dialog", "--url", f"http://127.0.0.1:{support.free_port()}").stderr
    )
    with simulator(env={"SIMULATOR_API_KEY": "k"}) as url:
        assert "wants an API key" in support.receipt("probe", "dialog", "--url", url).stderr
    with Scripted(posts_only(lambda request: request.send(reply(whole(prompt=512))))) as server:
        assert "--no-flush" in support.receipt("probe", "needle", "--url", server.url).stderr


@pytest.mark.parametrize(("option", "streams"), [("--logprobs", False), ("--no-logprobs", True)])
def test_an_engine_whose_streams_lack_evidence_is_asked_for_whole_replies(tmp_path, option, streams):
    signed = whole(prompt=64) | {"system_fingerprint": "0.32.2-0.32.5-Linux-6.1-x86_64-with-glibc2.36-"}
    with Scripted(posts_only(lambda request: request.send(reply(signed)))) as server:
        run = record(tmp_path, f"receipt probe dialog --tokens 64 --cases 1 {option}", "--upstream", server.url)
    last = json.loads(server.posts[-1].body)
    assert (last["stream"], "logprobs" in last, "top_logprobs" in last) == (streams, not streams, False)
    assert {timing.workload for timing in run.audit.case.timings} == {"dialog-64"}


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
        assert support.receipt("probe", "dialog", "--tokens", "64", "--url", server.url, *options).returncode == 0
    assert {json.loads(request.body).get("model") for request in server.posts} == asked


def test_outside_a_recording_it_says_what_it_did_and_that_nothing_was_kept():
    with simulator() as url:
        done = support.receipt("probe", "dialog", "--cases", "1", "--url", url)
    assert "sent 4 requests; 3 were served mostly from the cache" in done.stderr
    assert ("Nothing was kept" in done.stderr, f"receipt qualify --url {url}" in done.stderr) == (True, True)
