"""Real processes die, and the verdict says how. A server that we started dies with us."""

import os
import signal
import subprocess
import sys

import pytest

from receipt.pins import system
from receipt.pins.system import exits
from tests import support
from tests.pins.stand_ins import ENGINE, served
from tests.recordings import curl, record
from tests.servers import listens, wait_until

CRASH = 'echo "GGML_ASSERT(n_kv <= size) failed" >> "$LOG"; kill -SEGV $(cat pid); while curl -s $URL; do :; done\n'


def failure(run):
    (finding,) = [finding for finding in run.audit.findings if finding.level == "fail"]
    return finding.rule, "crashed (SIGSEGV) after exchange" in finding.cause, "GGML_ASSERT" in finding.cause


def tells_exit_statuses():
    watch = system.ExitWatch((process := subprocess.Popen(["cat"], stdin=subprocess.PIPE)).pid)
    process.communicate()
    return watch.finish() == 0


def test_a_crash_under_serve_after_the_last_reply(tmp_path):
    server = f"ulimit -c 0; echo $$ > pid; exec python3 {ENGINE}"
    client = "LOG=$RECEIPT_SERVER_LOG URL=$RECEIPT_BASE_URL\n" + curl("$URL") * 2 + CRASH
    assert failure(record(tmp_path, served(tmp_path, server, client), status=1)) == ("server-crashed", True, True)


def test_a_crash_of_a_server_that_the_suite_started(tmp_path):
    if not tells_exit_statuses():
        pytest.skip("this kernel tells a process's exit status only to its parent")
    port = support.free_port()
    script = f"""
        ulimit -c 0; LOG=server.log URL=localhost:{port}
        python3 {ENGINE} --port {port} >> $LOG 2>&1 & echo $! > pid
        for try in $(seq 1200); do curl -s $URL && break; sleep 0.05; done
        {curl("$URL")}        receipt mark --mode on
        {curl("$URL")}        {CRASH}
    """
    assert failure(record(tmp_path, script)) == ("server-crashed", True, True)


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_an_older_kernel_shows_the_status_until_the_parent_collects_it(monkeypatch):
    monkeypatch.delattr(exits.os, "pidfd_open")
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as process:
        watch, late = system.ExitWatch(process.pid), system.ExitWatch(process.pid)
        assert not system.ended([watch])
        process.terminate()
        wait_until(lambda: system.ended([watch]))
        assert watch.finish() == 143
    assert late.finish() is None


@pytest.mark.parametrize("killed", ["serve", "record"])
def test_the_server_and_its_children_are_gone_after_sigkill(tmp_path, killed):
    port = support.free_port()
    daemon = "python3 -c 'import os, time; os.setsid(); time.sleep(300)'"
    server = f"sleep 300 & echo $! > pids; ({daemon} & echo $! >> pids); exec python3 {ENGINE} --port {port}"
    receipt = [sys.executable, "-m", "receipt"]
    command = [*receipt, "serve", "--mode", "m", "--url", f"http://127.0.0.1:{port}", "--server", server, "--"]
    command = [*receipt, "record", "--"] * (killed == "record") + [*command, "sh", "-c", "touch ready; exec cat"]
    environment = os.environ | {"TMPDIR": str(tmp_path)}
    with subprocess.Popen(command, cwd=tmp_path, env=environment, stdin=subprocess.PIPE) as process:
        wait_until((tmp_path / "ready").exists)
        children = set(map(int, (tmp_path / "pids").read_text().split()))
        assert len(children & system.parents().keys()) == 2
        process.send_signal(signal.SIGKILL)
        wait_until(lambda: not listens(port) and not children & system.parents().keys())
