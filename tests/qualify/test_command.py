"""`receipt qualify` and `receipt shrink` as a user runs them."""

import json
import os
import shlex
import signal
import subprocess
import sys
import threading

import pytest

import receipt
from tests import support
from tests.drafts import Draft, found, rules
from tests.send.failing import Failing, over_http
from tests.servers import SIMULATOR, Scripted, posts_only, running, simulator, wait_until

pytestmark = pytest.mark.slow


def test_from_a_url_to_a_script_that_shows_the_fault(tmp_path):
    with simulator("--fault", "stale-block", "--context", "160", "--cache-mib", "64") as url:
        done = support.receipt("qualify", "--url", url, "--minutes", "0.1", "--seed", "7", cwd=tmp_path)
        assert (done.returncode, done.stdout.split()[0]) == (1, "FAIL"), done.stderr
        assert "Conditions covered" in (tmp_path / "bundle.md").read_text()
        audit = receipt.audit(tmp_path / "bundle.zip")
        assert ('"seed": 7' in audit.case.run.manifest.run.command[-1], audit.case.run.flushes) == (True, [])

        shrunk = support.receipt(*shlex.split(done.stdout.splitlines()[-1])[1:], cwd=tmp_path)
        assert shrunk.returncode == 0, shrunk.stderr
        small = receipt.audit(tmp_path / "bundle-small")
        assert (small.verdict, small.counts["generations"]) == ("fail", 2)
        script = [sys.executable, "-I", "-S", tmp_path / "bundle-small.py"]
        assert subprocess.run([*script, url], capture_output=True).returncode == 1
    with simulator() as url:
        assert subprocess.run([*script, url], capture_output=True).returncode == 0
    assert subprocess.run([*script, url], capture_output=True).returncode == 2


def test_a_server_that_never_answers_does_not_keep_it_past_its_time(tmp_path):
    released = threading.Event()
    with Scripted(posts_only(lambda request: released.wait(300))) as server:
        done = support.receipt("qualify", "--url", server.url, "--minutes", "0.02", cwd=tmp_path, timeout=200)
        released.set()
    assert (done.returncode, (tmp_path / "bundle.zip").exists()) == (4, True), done.stderr


def test_a_server_that_stops_generating_fails_even_if_the_time_ends_first(tmp_path):
    released = threading.Event()
    deadlocks = Failing(500, lambda bodies: len(bodies) > 3 and released.wait(300))
    with over_http(deadlocks) as server:
        done = support.receipt("qualify", "--url", server.url, "--minutes", "0.3", cwd=tmp_path)
        released.set()
    assert (done.returncode, "server-stuck" in rules(receipt.audit(tmp_path / "bundle"))) == (1, True), done.stdout


def test_recorded_requests_reach_a_server_that_has_a_key(tmp_path):
    Draft().pair().write(tmp_path / "own")
    with simulator(env={"SIMULATOR_API_KEY": "the-key-123456"}) as url:
        options = ["--url", f"{url}/v1", "--minutes", "0.2", "--from", "own", "--api-key-env", "KEY"]
        done = support.receipt("qualify", *options, cwd=tmp_path, env={"KEY": "the-key-123456"})
    generations = receipt.audit(tmp_path / "bundle").case.run.generations
    assert (done.returncode, [g.complete for g in generations if g.labels.workload == "recorded"]) == (0, [True] * 2)


def test_ctrl_c_seals_what_it_has_and_stops_the_server(tmp_path):
    port = support.free_port()
    options = ["--url", f"http://127.0.0.1:{port}", "--server", f"{sys.executable} {SIMULATOR} --port {port}"]
    with (tmp_path / "stderr").open("w") as errors:
        command = [sys.executable, "-m", "receipt", "qualify", "--minutes", "2", *options]
        process = subprocess.Popen(command, cwd=tmp_path, stderr=errors, start_new_session=True)
        wait_until(lambda: "cache hits with a reference" in (tmp_path / "stderr").read_text(), 200)
        os.killpg(process.pid, signal.SIGINT)
        assert process.wait(200) == 4
    audit = receipt.audit(tmp_path / "bundle.zip")
    assert ("inconclusive:run" in found(audit), audit.counts["compared"] > 0) == (True, True)
    assert "Traceback" not in (tmp_path / "stderr").read_text()


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["qualify", "--url", "URL"], "Can't reach"),
        (["qualify", "--url", "URL", "--minutes", "nan"], "number of minutes"),
        (["qualify", "--url", "URL", "-o", "taken"], "taken.md already exists"),
        (["shrink", "good", "--upstream", "URL", "-o", "small"], "no failure to shrink"),
    ],
)
def test_what_cannot_work_is_refused_before_anything_is_sent(tmp_path, arguments, said):
    (tmp_path / "taken.md").write_text("mine")
    Draft().pair().write(tmp_path / "good")
    url = f"http://127.0.0.1:{support.free_port()}"
    done = support.receipt(*(url if word == "URL" else word for word in arguments), cwd=tmp_path)
    assert (done.returncode, said in done.stderr) == (2, True), done.stderr
    assert sorted(path.name for path in tmp_path.iterdir()) == ["good", "taken.md"]


@pytest.mark.real
def test_real_llama_server_is_not_blamed(tmp_path):
    port = support.free_port()
    command = [support.program("llama-server"), "-m", support.model(), "--port", port, "-t", "1"]
    with running(command, port, stderr=subprocess.DEVNULL, env=os.environ | {"MKL_NUM_THREADS": "1"}) as url:
        health = [sys.executable, "-c", "import sys, urllib.request as web; web.urlopen(sys.argv[1])", f"{url}/health"]
        wait_until(lambda: subprocess.run(health, capture_output=True).returncode == 0)
        done = support.receipt("qualify", "--url", url, "--minutes", "1", cwd=tmp_path)
    audit = json.loads(support.receipt("audit", "bundle", "--json", cwd=tmp_path).stdout)
    # On a busy machine one minute may be too little for a pass, but it must never be enough for a failure.
    assert (done.returncode in (0, 4), audit["counts"]["cache_hits"] > 0) == (True, True), done.stdout
