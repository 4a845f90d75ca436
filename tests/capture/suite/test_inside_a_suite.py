"""`mark`, `step` and `serve`."""

import hashlib
import json
import shlex
import sys

import pytest

from receipt.auditors.for_reports import Database
from tests import support
from tests.drafts import found
from tests.recordings import curl, python, record
from tests.servers import SIMULATOR, Scripted, listens


def test_without_a_recorder_a_suite_still_runs(tmp_path):
    port = support.free_port()
    for gone in ({}, {"RECEIPT_CONTROL": str(tmp_path / "gone")}):
        assert support.receipt("mark", "--mode", "off", "--reference", env=gone).returncode == 0
        assert support.receipt("step", "s", "--", "echo", "hi", env=gone).stdout == "hi\n"
    server = f"python3 {SIMULATOR} --port {port}"
    done = support.receipt(
        "serve",
        "--mode",
        "m",
        "--url",
        f"http://127.0.0.1:{port}",
        "--server",
        server,
        "--",
        "receipt",
        "probe",
        "dialog",
        env={"TMPDIR": str(tmp_path)},
    )
    assert (done.returncode, listens(port), "done prompt=256" in next(tmp_path.glob("*.log")).read_text()) == (
        0,
        False,
        True,
    )


@pytest.mark.parametrize(
    "options", [[], ["--reference"], ["--mode", ""], ["--mode", "m", "--reference", "--negative-control"]]
)
def test_a_mark_that_means_nothing(options):
    assert support.in_process("mark", *options).returncode == 2


def test_marks_label_what_follows(tmp_path):
    with Scripted() as server:
        ask = curl(server.url)
        run = record(
            tmp_path,
            f"receipt mark --mode off --reference --workload größe\n{ask}receipt mark --mode on\n{ask}receipt mark"
            f" --workload größe\n{ask}",
        )
    assert [(row["mode"], row["role"], row["block"], row["workload"], row["trial"]) for row in run.rows] == [
        ("off", "reference", 1, "größe", 1),
        ("on", "candidate", 2, "größe", 1),
        ("on", "candidate", 2, "größe", 2),
    ]


def test_a_steps_status(tmp_path):
    step = "receipt step unit --expect-exit {1} -- sh -c 'echo out; exit {0}' || echo $?\n"
    run = record(tmp_path, "".join(step.format(*both) for both in [(0, 0), (3, 3), (3, 0), (0, 1)]))
    assert [step["exit_status"] for step in run.events("step")] == [0, 3, 3, 0]
    assert (run.log("step-unit.log"), run.done.stdout.split()) == (b"out\n", ["out", "out", "out", "3", "out", "1"])


def test_a_step_pins_what_it_names_and_keeps_its_results(tmp_path):
    rows = {"observations": [{"check": "c", "actual": 1, "expected": 1, "passed": True}], "passed": True}
    python(
        tmp_path, f"print('noise {{')\nprint({json.dumps(rows, indent=1)!r})\nopen('built', 'w').write('x')", "check.py"
    )
    (tmp_path / "test_it.py").write_text("def test_a(): assert 1\ndef test_b(): assert 0\n")
    run = record(
        tmp_path,
        "receipt step check -- python3 check.py built\n"
        "receipt step unit --expect-exit 1 -- env PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 pytest -q"
        " --junitxml=unit.xml test_it.py",
    )
    assert Database(run.audit.case).query("SELECT name, passed, failed FROM steps").rows == [
        ("check", 1, 0),
        ("unit", 1, 1),
    ]
    pinned = {pin["name"].rpartition("/")[2]: pin["sha256"] for pin in run.pins("file") if pin["step"] == "check"}
    assert all(
        pinned[name] == hashlib.sha256((tmp_path / name).read_bytes()).hexdigest() for name in ("check.py", "built")
    )


def test_old_results_do_not_stand_in_and_a_step_that_cannot_start_fails(tmp_path):
    (tmp_path / "old.xml").write_text("<testsuite><testcase name='a'/></testsuite>")
    script = "".join(f"receipt step {name} --{name} old.xml -- true\n" for name in ("junit", "observations"))
    audit = record(tmp_path, script + "receipt step build -- no-such-program || true").audit
    levels = [finding.level for finding in audit.findings if finding.check in ("run", "observations")]
    assert levels == ["fail", "inconclusive", "inconclusive"]


def serve(port, server, client="true", options=""):
    return f"receipt serve --mode m --url http://127.0.0.1:{port} {options} --server '{server}' -- {client}\n"


def test_an_occupied_port_is_refused_and_its_server_left_alone(tmp_path):
    with Scripted() as old:
        assert (
            "already listens"
            in support.in_process(*shlex.split(serve(old.port, "touch started"))[1:], cwd=tmp_path).stderr
        )
        assert (listens(old.port), (tmp_path / "started").exists()) == (True, False)


@pytest.mark.parametrize(
    ("server", "said"), [("echo out of memory; exit 7", "exited 7"), ("echo out of memory; sleep 60", "didn't answer")]
)
def test_a_server_that_never_gets_ready_shows_its_log(tmp_path, server, said):
    run = record(tmp_path, serve(support.free_port(), server, "touch ran", "--timeout 1"), status=1)
    assert (said in run.done.stderr, "out of memory" in run.done.stderr, run.log("serve-m.log")) == (
        True,
        True,
        b"out of memory\n",
    )
    assert (found(run.audit), (tmp_path / "ran").exists()) == (["fail:run", "inconclusive:coverage"], False)


def test_the_server_has_the_environment_from_before_and_all_of_it_is_stopped(tmp_path):
    port = support.free_port()
    server = f"env > seen; sleep 600 & setsid sleep 600 & python3 {SIMULATOR} --port {port}"
    script = "export OMP_NUM_THREADS=3 PYTHONPATH=added:$PYTHONPATH\n" + serve(port, server, "sh -c 'exit 5'")
    run = record(tmp_path, script, status=5, env={"no_proxy": "localhost", "PYTHONPATH": "mine"})
    seen = dict(line.partition("=")[::2] for line in (tmp_path / "seen").read_text().splitlines())
    assert [name for name in seen if name.startswith("RECEIPT") or name.lower() == "http_proxy"] == []
    assert (seen["no_proxy"], seen["PYTHONPATH"], run.predicate["servers"][0]["variables"]["OMP_NUM_THREADS"]) == (
        "localhost",
        "added:mine",
        "3",
    )
    assert [(event["survivors"], event["open_ports"]) for event in run.events("cleanup")] == [([], [])] * 2
    assert "warning:capture" not in found(run.audit)


def test_blocks_of_two_modes_cannot_overlap(tmp_path):
    port = support.free_port()
    inner = serve(support.free_port(), "touch started").replace("--mode m", "--mode other")
    run = record(tmp_path, serve(port, f"python3 {SIMULATOR} --port {port}", inner), status=2)
    assert ("mode m is still running" in run.done.stderr, (tmp_path / "started").exists()) == (True, False)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux shows such a process as dead")
def test_a_server_is_not_gone_until_its_last_thread_is(tmp_path):
    port = support.free_port()
    code = f"""
        import ctypes, http.server, os, signal, threading
        server = http.server.HTTPServer(("127.0.0.1", {port}), http.server.BaseHTTPRequestHandler)
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
        threading.Thread(target=server.serve_forever).start()
        signal.sigwait([signal.SIGTERM])
        threading.Timer(1, os._exit, [0]).start()
        ctypes.CDLL(None).pthread_exit(None)
    """
    run = record(tmp_path, serve(port, python(tmp_path, code, "server.py").strip()) * 2)
    assert [(event["survivors"], event["open_ports"]) for event in run.events("cleanup")] == [([], [])] * 3


def test_the_key_of_a_server_that_never_starts_is_redacted(tmp_path):
    script = "key=planted-123-key\n" + serve(support.free_port(), "sh -c \"echo \\$1; exit 1\" --api-key '$key'")
    assert record(tmp_path, script, status=1).log("serve-m.log").startswith(b"REDACTED_SECRET")


def test_a_server_that_dies_behind_a_pipe_fails_its_block(tmp_path):
    port = support.free_port()
    server = f'sh -c "echo \\$\\$ > pid; exec python3 {SIMULATOR} --port {port}" | cat'
    run = record(tmp_path, serve(port, server, "sh -c 'kill -9 $(cat pid); sleep 1'"), status=1)
    assert "ended while the client ran" in run.done.stderr


def test_credentials_in_the_url_reach_the_server_and_not_the_bundle(tmp_path):
    with Scripted() as server:
        run = record(tmp_path, curl("$RECEIPT_BASE_URL"), "--upstream", server.url.replace("//", "//bob:planted-pw-1@"))
    assert (server.posts[0].headers["Authorization"][:6], b"planted-pw-1" in run.everything) == ("Basic ", False)


@pytest.mark.parametrize(
    "start",
    [
        "receipt step start -- sh -c '{} & echo $! > pid'",
        "sh -c 'echo $$ > pid; exec {}' 2>&1 | cat | tee a.log >/dev/null &",
    ],
)
def test_a_log_is_kept_after_its_step_and_through_several_pipes(tmp_path, start):
    port = support.free_port()
    script = f"""
        {start.format(f"python3 {SIMULATOR} --port {port}")}
        for i in $(seq 600); do curl -sf localhost:{port}/health > /dev/null && break; sleep 0.05; done
        {curl(f"localhost:{port}")}
        sleep 0.5; kill $(cat pid)
    """
    run = record(tmp_path, script)
    (name,) = run.predicate["servers"][0]["logs"]
    assert b"done prompt=" in (run.path / name).read_bytes()
