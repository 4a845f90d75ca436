"""The suite runs as it would without us, and its run is never lost."""

import os
import pty
import resource
import signal
import subprocess
import sys
import time

import psutil
import pytest

from receipt.auditors.for_reports import Database
from tests import support
from tests.drafts import found
from tests.recordings import Live, Recording, curl, post, python, read_until, record, write_suite
from tests.servers import Scripted

COUNTS_SIGNALS = """
    import signal, time
    caught = []
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda *_: caught.append(1))
    print("ready", flush=True)
    while not caught:
        time.sleep(0.01)
    time.sleep(0.6)
    print("signals:", len(caught))
"""


def test_the_suites_status_is_passed_on_and_its_run_sealed(tmp_path):
    with Scripted() as server:
        run = record(tmp_path, curl(server.url) * 2 + "echo out; echo err >&2; exit 42", status=42)
    assert (found(run.audit), run.done.stdout, run.log("suite.stderr.log")) == (["fail:run"], "out\n", b"err\n")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["bundle", "suite.sh"]


def test_a_suite_killed_by_a_signal(tmp_path):
    assert record(tmp_path, "kill -9 $$", status=137).predicate["run"]["exit_status"] == 137


@pytest.mark.slow
def test_binary_and_bulky_output(tmp_path):
    code = "import sys\nfor out in sys.stdout, sys.stderr: out.buffer.write(b'\\xff' + b'x' * (1 << 20))"
    run = record(tmp_path, python(tmp_path, code))
    assert run.log("suite.stdout.log") == run.log("suite.stderr.log") == b"\xff" + b"x" * (1 << 20)
    assert len(run.done.stdout) == 1 + (1 << 20)


def test_a_worker_that_holds_stdout_is_reported_and_left_alive(tmp_path):
    run = record(tmp_path, "(for i in $(seq 600); do sleep 0.1; echo tick; done) & echo $! > pid")
    worker = psutil.Process(int((tmp_path / "pid").read_text()))
    try:
        time.sleep(0.3)
        assert worker.status() != "zombie"
    finally:
        worker.kill()
    assert "warning:cleanup" in found(run.audit)
    assert worker.pid in [row["pid"] for row in run.events("cleanup")[0]["survivors"]]


class Terminal:
    def __init__(self, folder, script):
        self.outer, inner = pty.openpty()
        # A test run in the background, or under nohup, would pass these on as ignored.
        hear = "import signal as s; [s.signal(number, s.SIG_DFL) for number in (s.SIGINT, s.SIGHUP, s.SIGTERM)]"
        adopt = f"{hear}; import os, sys; os.login_tty(0); os.execv(sys.argv[1], sys.argv[1:])"
        command = [
            sys.executable,
            "-c",
            adopt,
            sys.executable,
            "-m",
            "receipt",
            "record",
            "--",
            write_suite(folder, script),
        ]
        self.process = subprocess.Popen(command, cwd=folder, stdin=inner)
        os.close(inner)

    def expect(self, text):
        seen = b""
        while text not in seen:
            seen += os.read(self.outer, 999)


def test_a_suite_that_prompts_at_a_terminal(tmp_path):
    terminal = Terminal(tmp_path, "test -t 0 -a -t 1 -a -t 2\nprintf 'Name? '\nread name\necho \"Hello $name\"")
    terminal.expect(b"Name? ")
    os.write(terminal.outer, b"Ada\n")
    terminal.expect(b"Hello Ada\r\n")
    assert terminal.process.wait(60) == 0
    assert Recording(tmp_path / "bundle").log("suite.stdout.log") == b"Name? Hello Ada\n"


@pytest.mark.parametrize("how", ["Ctrl-C", "kill", "kill the group", "hang up"])
def test_a_stopped_suite_gets_one_signal_and_is_sealed_as_interrupted(tmp_path, how):
    terminal = Terminal(tmp_path, "exec " + python(tmp_path, COUNTS_SIGNALS))
    terminal.expect(b"ready")
    {
        "Ctrl-C": lambda: os.write(terminal.outer, b"\x03"),
        "kill": terminal.process.terminate,
        "kill the group": lambda: os.killpg(terminal.process.pid, signal.SIGINT),
        "hang up": lambda: os.close(terminal.outer),
    }[how]()
    assert terminal.process.wait(60) == 0
    run = Recording(tmp_path / "bundle")
    assert (run.log("suite.stdout.log"), run.predicate["run"]["state"]) == (b"ready\nsignals: 1\n", "interrupted")
    assert "inconclusive:run" in found(run.audit)


def ask_twice(live):
    with live.connect() as sock:
        for _ in range(2):
            sock.sendall(post(headers="Authorization: Bearer planted-key-123\r\n"))
            read_until(sock, b"usage")
    time.sleep(1)


@pytest.mark.slow
@pytest.mark.parametrize("victims", [["recorder"], ["relay"], ["relay", "recorder"]], ids=" and ".join)
def test_after_kill_9_the_run_is_recovered(tmp_path, victims):
    with Scripted() as server, Live(tmp_path, "--upstream", server.url) as live:
        ask_twice(live)
        journal = tmp_path / "bundle.journal"
        assert (journal.stat().st_mode & 0o777, (journal / ".gitignore").read_text()) == (0o700, "*\n")
        recorder = psutil.Process(live.process.pid)
        (relay,) = [child for child in recorder.children() if "receipt.capture.relay" in child.cmdline()]
        for victim in victims:
            {"recorder": recorder, "relay": relay}[victim].kill()
    assert live.process.returncode == (-9 if "recorder" in victims else 125)
    if "recorder" in victims:
        assert "receipt seal" in support.receipt("record", "--", "true", cwd=tmp_path).stderr
    assert [support.in_process("seal", "bundle/", cwd=tmp_path).returncode for _ in range(2)] == [0, 0]
    assert (live.predicate["run"]["state"], live.audit.verdict, live.audit.counts["exact"]) == (
        "recovered",
        "inconclusive",
        1,
    )
    assert (
        live.pins("executable")[0]["sha256"] is not None,
        journal.exists(),
        b"planted-key-123" in live.everything,
    ) == (True, False, False)


def test_a_live_run_cannot_be_sealed_from_outside(tmp_path):
    with Live(tmp_path) as live:
        assert "still being recorded" in support.in_process("seal", "bundle", cwd=tmp_path).stderr
    assert live.predicate["run"]["state"] == "complete"


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="needs prlimit")
def test_after_a_full_disk_the_suite_runs_on_and_the_run_is_recovered(tmp_path):
    with Scripted() as server, Live(tmp_path, "--upstream", server.url) as live:
        ask_twice(live)
        for process in (recorder := psutil.Process(live.process.pid), *recorder.children()):
            resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (100, 100))
        ask_twice(live)
    assert (live.process.returncode, "receipt seal" in live.stderr, live.path.exists()) == (125, True, False)
    assert support.in_process("seal", "bundle", cwd=tmp_path).returncode == 0
    assert (live.predicate["run"]["state"], len(live.rows), len(server.posts)) == ("recovered", 2, 4)


@pytest.mark.real
def test_a_run_whose_key_went_missing_is_kept_and_signed_later(tmp_path):
    subprocess.run([support.program("ssh-keygen"), "-q", "-N", "", "-t", "ecdsa", "-f", tmp_path / "key"], check=True)
    run = record(tmp_path, "rm key key.pub", "--key", "key", status=125)
    assert support.in_process("audit", run.path).returncode == 3
    assert support.in_process("seal", run.path).returncode == 0
    assert run.predicate["run"]["state"] == "complete"


def test_a_first_run_makes_a_key_and_prints_its_public_half(tmp_path):
    run = record(tmp_path, "true", env={"XDG_CONFIG_HOME": str(tmp_path / "config")})
    public = tmp_path / "config/receipt/id_ed25519.pub"
    assert public.read_text() in run.done.stderr
    assert "trusted as" in support.in_process("audit", run.path, "--signer", public).stdout


@pytest.mark.parametrize(
    ("options", "said"),
    [
        (["-o", "taken"], "already exists"),
        (["-o", "taken/file/below"], "taken/file"),
        (["--key", "taken/file"], "key"),
        (["--key", "absent"], "Can't read the key"),
        (["--upstream", "localhost:8080"], "not an HTTP address"),
        (["--listen", "8080"], "no --upstream"),
        (["--upstream", "http://127.0.0.1:1", "--listen", "0.0.0.0:80"], "loopback only"),
        (["--upstream", "http://127.0.0.1:1", "--api-key-env", "UNSET_KEY"], "not set"),
        (["--pin", "absent"], "doesn't exist"),
        (["--policy", "absent"], "Can't read the policy"),
        (["--policy", "taken/file"], "line 1"),
        (["--unknown"], "No such option"),
        (["--node", "'open"], "Can't read --node"),
        (["-o", "/"], "already exists"),
    ],
)
def test_a_mistake_is_refused_before_the_suite_starts(tmp_path, options, said):
    (tmp_path / "taken").mkdir()
    (tmp_path / "taken/file").write_text("not a key")
    done = support.in_process("record", *options, "--", write_suite(tmp_path, "touch ran"), cwd=tmp_path)
    assert (done.returncode, said in done.stderr) == (2, True), done.stderr
    assert sorted(path.name for path in tmp_path.iterdir()) == ["suite.sh", "taken"]


@pytest.mark.parametrize(
    ("text", "mode", "said"),
    [(None, 0, "Can't find"), ("#!/bin/sh", 0o644, "chmod"), ("#!/bin/sh\r\n", 0o755, "line endings")],
)
def test_a_suite_that_cannot_start_leaves_nothing(tmp_path, text, mode, said):
    if text:
        (tmp_path / "suite").write_text(text, newline="")
        (tmp_path / "suite").chmod(mode)
    done = support.receipt("record", "--", "./suite", cwd=tmp_path)
    assert (done.returncode, said in done.stderr, list(tmp_path.glob("bundle*"))) == (2, True, [])


def test_the_policy_holds_options_and_is_stored_as_it_stood(tmp_path):
    policy = "[record]\noutput = 'bundle'\nattach = ['*.txt']\n"
    (tmp_path / "receipt.toml").write_bytes(b"\xef\xbb\xbf" + policy.replace("\n", "\r\n").encode())
    run = record(
        tmp_path,
        "echo a > a.txt; echo b > b.csv; echo '# later' >> receipt.toml",
        "--attach",
        "*.csv",
        "--attach",
        "*.png",
    )
    assert sorted(path.name for path in (run.path / "files").iterdir()) == ["a.txt", "b.csv"]
    assert (run.path / "policy.toml").read_text() == policy
    assert {"what": "the attachment *.png", "why": "no file matched"} in run.predicate["unavailable"]


def test_checks_of_the_host_before_and_after(tmp_path):
    (tmp_path / "service.conf").write_text("one")
    with Scripted() as server:
        checks = {
            "changed": "file = 'service.conf'",
            "same": "file = 'suite.sh'",
            "up": "command = 'test -f up'",
            "absent": f"url = '{server.url}/health'",
        }
        (tmp_path / "receipt.toml").write_text(
            "".join(f"[[record.host_check]]\nname = '{name}'\n{how}\n" for name, how in checks.items())
        )
        run = record(tmp_path, "touch up; echo two > service.conf")
    answer = Database(run.audit.case).query("SELECT name, passed FROM host_checks WHERE kind != 'cleanup'")
    assert dict(answer.rows) == {"changed": 0, "same": 1, "up": 1, "absent": 0}


def test_git_clean_in_the_suite_spares_the_run(tmp_path):
    run = record(tmp_path, "git init -q; echo before; git add -A; git status --short; git clean -xfdq")
    assert (run.log("suite.stdout.log"), run.predicate["run"]["state"]) == (b"before\nA  suite.sh\n", "complete")


def test_streams_that_share_a_file_keep_their_order(tmp_path):
    write_suite(tmp_path, "for i in $(seq 200); do echo $i >&$((i % 2 + 1)); done")
    done = subprocess.run("receipt record -- ./suite.sh 2>&1", shell=True, cwd=tmp_path, capture_output=True, text=True)
    assert [line for line in done.stdout.splitlines() if line.isdigit()] == list(map(str, range(1, 201)))


def test_a_failed_suite_that_hides_it_with_kill_0_does_not_pass_and_is_told_why(tmp_path):
    with Scripted() as server:
        script = f"trap 'exit 0' TERM; trap 'kill 0' EXIT\n{curl(server.url) * 2}false"
        run = record(tmp_path, script, start_new_session=True)
    assert (run.audit.verdict, "`kill 0`" in run.done.stderr) == ("inconclusive", True)


@pytest.mark.parametrize("closed", ["<&-", ">&-", "2>&-"])
def test_a_closed_standard_stream(tmp_path, closed):
    done = subprocess.run(f"receipt record -- echo hi {closed}", shell=True, cwd=tmp_path)
    assert (done.returncode, Recording(tmp_path / "bundle").log("suite.stdout.log")) == (0, b"hi\n")
