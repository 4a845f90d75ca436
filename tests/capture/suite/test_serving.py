"""`receipt serve` with stand-ins that start, describe themselves and die as real engines do."""

import tempfile

import pytest

from receipt.capture.watch.servers import NOT_A_WORKER
from tests import support
from tests.drafts import found
from tests.pins.stand_ins import ASK_TWICE, ENGINE, served, sha256, write_files
from tests.recordings import curl, record

SGLANG = f"python3 {ENGINE} --owner sglang --warm-up 0.6"
SLOW_VLLM = f"python3 {ENGINE} --owner vllm --slow-info 0.7"


def started_by_the_suite(server, port, ready):
    wait = f"for i in $(seq 600); do curl -sf -o /dev/null localhost:{port}{ready} && break; sleep 0.05; done"
    return f"{server} --port {port} & pid=$!\ntrap 'kill $pid' EXIT\n{wait}\n"


def test_serve_waits_until_sglang_has_warmed_up_and_its_calls_to_itself_are_no_bypass(tmp_path):
    run = record(tmp_path, served(tmp_path, SGLANG))
    assert (run.audit.verdict, run.predicate["capture"]["bypassed"]) == ("pass", [])


def test_only_the_calls_at_start_are_excused(tmp_path):
    port = support.free_port()
    direct = f"curl -sS --noproxy '*' -o /dev/null localhost:{port}/v1/models\n"
    run = record(tmp_path, served(tmp_path, SGLANG, ASK_TWICE + direct, port) * 2)
    assert [bypass["connections"] for bypass in run.predicate["capture"]["bypassed"]] == [2]


def test_an_sglang_that_the_suite_started_may_call_itself_too(tmp_path):
    port = support.free_port()
    run = record(tmp_path, started_by_the_suite(SGLANG, port, "/ready") + curl(f"localhost:{port}") * 2)
    assert (run.audit.verdict, "warning:capture" in found(run.audit)) == ("pass", False)


@pytest.mark.parametrize("starter", ["serve", "suite"])
def test_a_slow_info_route_is_read_once_outside_all_timings_and_its_helper_is_no_worker(tmp_path, starter):
    port = support.free_port()
    script = served(tmp_path, SLOW_VLLM)
    if starter == "suite":
        ask = curl(f"localhost:{port}")
        script = started_by_the_suite(SLOW_VLLM, port, "/v1/models") + f"{ask * 2}receipt mark --mode next\n{ask}"
    run = record(tmp_path, script)
    (scrape,) = [scrape for scrape in run.events("scrape") if "server_info" in scrape["path"]]
    overlapping = [row for row in run.exchanges if row["start_s"] < scrape["t_s"] and scrape["start_s"] < row["end_s"]]
    assert (scrape["status"], overlapping, run.predicate["servers"][0]["workers"]) == (200, [], [])


@pytest.mark.parametrize(
    ("command", "helper"),
    [
        ("/venv/bin/python3 -m pip list --format=freeze", True),
        ("/usr/lib/gcc/x86_64-linux-gnu/12/cc1plus -quiet", True),
        ("VLLM::EngineCore", False),
        ("/usr/bin/ollama runner --model /models/cc --port 1", False),
    ],
)
def test_pip_and_compilers_are_no_workers(command, helper):
    assert bool(NOT_A_WORKER.search(command)) == helper


def test_files_that_the_servers_own_command_writes_are_pinned(tmp_path):
    run = record(tmp_path, served(tmp_path, f"sleep 0.1; printf new > m.gguf; exec python3 {ENGINE} -m m.gguf"))
    assert [pin["sha256"] for pin in run.pins("model")] == [sha256("new")]


@pytest.mark.parametrize(
    "fatal",
    [
        "torch.OutOfMemoryError: CUDA out of memory.",
        "ggml.c:12: GGML_ASSERT(n_kv <= size) failed",
        "error: the model's file is cut off",
    ],
)
def test_the_fatal_line_is_shown_despite_the_noise_after_it(tmp_path, monkeypatch, fatal):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    write_files(tmp_path, {"log": "loading\n" * 50 + f"{fatal}\n" + "shutting down a worker\n" * 200})
    options = ["--mode", "m", "--url", f"http://127.0.0.1:{support.free_port()}", "--server", "cat log; exit 1"]
    done = support.in_process("serve", *options, "--", "true", cwd=tmp_path)
    assert (done.returncode, fatal in done.stderr, "loading" in done.stderr) == (1, True, False)
