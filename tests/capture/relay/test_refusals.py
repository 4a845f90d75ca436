"""A closed port looks the same to a suite with and without the recorder, and the bundle holds each refusal."""

import shutil
import socket
import subprocess
import sys

from receipt.journal import frames
from receipt.seal import traffic
from tests import support
from tests.drafts import CHAT
from tests.recordings import QUESTION, curl, python, record
from tests.servers import SIMULATOR, Scripted, listens, wait_until

CLIENT = f"""
    import os, signal, socket, subprocess, sys, time, urllib.request

    def ask(url):
        try:
            return urllib.request.urlopen(url + {CHAT!r}, {QUESTION.encode()!r}).read()
        except urllib.error.URLError as error:
            assert isinstance(error.reason, ConnectionRefusedError), error
"""
CLIENT_WITHOUT_HOOK = f"if True:{CLIENT}    assert not ask(sys.argv[1])"


def test_each_refusal_after_an_engine_dies_is_in_the_bundle_with_the_exit(tmp_path):
    port, unrelated = support.free_port(), support.free_port()
    code = f"""{CLIENT}
    url = "http://localhost:{port}"
    assert not ask(url) and not ask("http://127.0.0.1:{unrelated}")
    engine = subprocess.Popen([sys.executable, {str(SIMULATOR)!r}, "--port", "{port}"], stdout=subprocess.DEVNULL)
    for _ in range(1200):
        if ask(url):
            break
        time.sleep(0.05)
    assert ask(url) and ask(url)
    engine.kill()
    engine.wait()
    for _ in range(9):
        assert not ask(url)
    """
    run = record(tmp_path, python(tmp_path, code) + "! " + curl(f"http://127.0.0.1:{port}"))
    (server,), (exit_event,) = run.predicate["servers"], run.events("server_exit")
    refusals = run.events("refused")
    before = [event for event in refusals if event["t_s"] < server["start_s"]]
    after = [event for event in refusals if event["t_s"] >= server["end_s"]]
    assert {event["address"] for event in refusals} == {f"127.0.0.1:{port}"}
    assert (bool(before), len(after), len(before) + 10) == (True, 10, len(refusals))
    assert run.exchanges[2]["end_s"] < exit_event["t_s"] == server["end_s"]
    assert [(e["ended_by"], e["way"]) for e in run.exchanges] == [("complete", "hook")] * 3


def test_the_exit_of_a_server_that_was_already_running_and_refusals_at_the_base_url(tmp_path):
    port = support.free_port()
    with subprocess.Popen([sys.executable, SIMULATOR, "--port", str(port)], stdout=subprocess.DEVNULL) as engine:
        try:
            wait_until(lambda: listens(port))
            code = f"""{CLIENT}
    url = os.environ["RECEIPT_BASE_URL"]
    assert ask(url)
    os.kill({engine.pid}, signal.SIGKILL)
    for _ in range(1200):
        if socket.SocketType.connect_ex(socket.socket(), ("127.0.0.1", {port})):  # beneath the hook
            break
        time.sleep(0.05)
    subprocess.run([sys.executable, "-I", "-c", {CLIENT_WITHOUT_HOOK!r}, url], check=True)
    with socket.socket() as silent:
        try:
            socket.SocketType.connect(silent, ("127.0.0.1", int(url.rpartition(":")[2])))
            silent.recv(1)
        except ConnectionResetError:
            pass
    """
            run = record(tmp_path, python(tmp_path, code), "--upstream", f"http://127.0.0.1:{port}")
        finally:
            engine.kill()
    (server,), (refusal,), (answered, refused) = run.predicate["servers"], run.events("refused"), run.exchanges
    assert (refused["ended_by"], refused["way"], refused["response"]) == ("refused", "proxy", None)
    assert answered["end_s"] < server["end_s"] <= refused["end_s"] + 1e-6 < refusal["t_s"]


def test_a_wait_loop_that_catches_urlerror_works_without_the_hook(tmp_path):
    with Scripted() as server:
        closed = f"http://127.0.0.1:{support.free_port()}"
        python(tmp_path, f"{CLIENT}\n    assert not ask({closed!r}) and ask({server.url!r})")
        run = record(tmp_path, "PYTHONPATH=. python3 client.py\npython3 -I client.py")
    assert [(e["way"], e["response"] and e["response"]["status"]) for e in run.exchanges] == [
        ("proxy", None),
        ("proxy", 200),
    ] * 2
    assert "warning" not in run.done.stderr


UNREDIRECTED = """
    import os, sys, urllib.request
    opener = urllib.request.OpenerDirector()
    opener.add_handler(urllib.request.ProxyHandler())
    opener.add_handler(urllib.request.HTTPHandler())
    try:
        print(opener.open(sys.argv[1]).status)
    except OSError as error:
        print(repr(error))
"""


def test_curl_and_urllib_see_what_they_see_unrecorded(tmp_path):
    url = f"http://127.0.0.1:{support.free_port()}"
    script = f"""
        for url in {url} ${{RECEIPT_BASE_URL:-{url}}}; do
            curl -s -w '%{{http_code}} ' $url/health || echo $?
            {python(tmp_path, UNREDIRECTED).strip()} $url
        done
        curl -s -w '%{{http_code}} ' --retry 1 --retry-connrefused {url} || echo $?
    """
    unrecorded = subprocess.run(["sh", "-c", script], cwd=tmp_path, capture_output=True, text=True).stdout
    run = record(tmp_path, script, "--upstream", url)
    assert (run.done.stdout, unrecorded.count("000 7"), len(run.events("refused"))) == (unrecorded, 3, 5)


def test_a_curl_that_no_hook_reaches_still_retries_and_is_told_why_its_status_differs(tmp_path):
    url = f"http://127.0.0.1:{support.free_port()}"
    script = f"{shutil.which('curl')} -s --retry 1 --retry-connrefused {url}/health"
    run = record(tmp_path, script, "--upstream", url, status=56)
    assert [(exchange["ended_by"], exchange["response"]) for exchange in run.exchanges] == [("refused", None)] * 2
    assert "not for curl's exit status 7" in run.done.stderr


def test_asking_first_makes_no_extra_connection_and_a_step_pins_the_real_curl(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"127.0.0.1:{listener.getsockname()[1]}"
        run = record(tmp_path, f"receipt step once --expect-exit 28 -- curl -s -m 0.3 {url}/once")
        assert [pin["name"] for pin in run.pins("file")] == [shutil.which("curl")]
        with listener.accept()[0] as first:
            assert first.recv(9) == b"GET /once"


def test_curl_waits_for_a_server_that_starts_late(tmp_path):
    url = f"http://127.0.0.1:{(port := support.free_port())}"
    script = f"""
        mkfifo complaints
        curl -Sf --no-progress-meter --retry 60 --retry-connrefused --retry-delay 1 {url}/v1/models 2> complaints &
        waiting=$!
        exec 3< complaints
        read first_complaint <&3
        python3 {SIMULATOR} --port {port} > /dev/null &
        trap "kill $!" EXIT
        wait $waiting
    """
    run = record(tmp_path, script, "--upstream", url)
    assert (len(run.events("refused")), [exchange["ended_by"] for exchange in run.exchanges]) == (1, ["complete"])


def test_a_client_that_can_only_be_reset_is_told_what_to_catch(tmp_path):
    python(tmp_path, f"import httpx, sys\nsys.tracebacklimit = 0\nhttpx.get('http://127.0.0.1:{support.free_port()}')")
    said = record(tmp_path, "PYTHONPATH=. python3 client.py 2> /dev/null", status=1).done.stderr
    assert "catch httpx.TransportError" in said


def test_a_loop_with_no_pause_is_cut_short_until_the_server_is_reached(tmp_path, monkeypatch):
    monkeypatch.setattr(traffic, "MOST_REFUSALS_IN_A_ROW", 3)
    writer = frames.FrameWriter(tmp_path / "traffic")
    for time_ns in range(10):
        if time_ns == 5:
            writer.write(frames.OPEN, 1, time_ns, b'["hook", "a:1"]')
            writer.write(frames.CONNECTED, 1, time_ns)
        writer.write(frames.HOOK_REFUSED, 0, time_ns, b"a:1")
    writer.flush()
    assert list(read := traffic.Traffic(tmp_path / "traffic")) == []
    assert ([refusal.time_ns for refusal in read.refusals], read.refusals_left_out) == ([0, 1, 2, 5, 6, 7], {"a:1": 4})
