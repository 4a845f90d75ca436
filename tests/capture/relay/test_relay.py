import json
import queue
import socket
import ssl
import struct
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from receipt.capture.relay.framing import Piece, RequestFramer
from receipt.capture.relay.loop import prepare
from receipt.capture.relay.proxy import TUNNEL_OPEN
from receipt.pins.system import allow_many_files
from tests import support
from tests.drafts import CHAT, delta, found, sse
from tests.recordings import QUESTION, Live, curl, post, read_until, record
from tests.servers import STREAM_HEAD, Scripted, chunk, posts_only, reply

FIRST, LAST = sse(delta(content="one"), done=False), sse(delta("stop", content="two"))


def test_each_event_is_forwarded_before_the_next_exists(tmp_path):
    seen = threading.Event()

    def script(request):
        request.send(STREAM_HEAD + chunk(FIRST))
        seen.wait(60)
        request.send(chunk(LAST) + chunk(""))

    with (
        Scripted(posts_only(script)) as server,
        Live(tmp_path, "--upstream", server.url) as live,
        live.connect() as sock,
    ):
        sock.sendall(post())
        read_until(sock, b"one")
        time.sleep(0.05)
        seen.set()
        read_until(sock, b"0\r\n\r\n")
    response = live.exchanges[0]["response"]
    assert (response["body"], response["read_bytes"]) == (FIRST + LAST, [len(FIRST), len(LAST)])
    assert response["read_us"][1] >= 50_000


@pytest.mark.parametrize(
    "sent",
    [b"", b"HTTP/1.1 200 OK\r\nContent-Length: 99\r\n\r\n", STREAM_HEAD + chunk(FIRST)],
    ids=["before the headers", "waiting", "mid-stream"],
)
def test_the_server_sees_the_client_leave(tmp_path, sent):
    events = queue.Queue()

    def script(request):
        request.send(sent)
        events.put("asked")
        events.put(request.sock.recv(1))
        request.send(b"too late")

    with Scripted(posts_only(script)) as server, Live(tmp_path, "--upstream", server.url) as live:
        with live.connect() as sock:
            sock.sendall(post())
            assert events.get(timeout=60) == "asked"
            read_until(sock, sent)
        assert events.get(timeout=60) == b""
    assert (live.exchanges[0]["ended_by"], live.rows[0]["outcome"]) == ("client", "cancelled")
    assert b"too late" not in live.everything


def test_a_client_that_only_shuts_its_sending_side_gets_its_reply(tmp_path):
    with Scripted() as server, Live(tmp_path, "--upstream", server.url) as live, live.connect() as sock:
        sock.sendall(post())
        sock.shutdown(socket.SHUT_WR)
        read_until(sock, b"usage")
    assert live.rows[0]["outcome"] == "complete"


def test_a_reset_stays_a_reset(tmp_path):
    seen = threading.Event()

    def script(request):
        request.send(b"HTTP/1.1 200 OK\r\n\r\n" + FIRST.encode())
        seen.wait(60)
        request.sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        raise ConnectionError

    with (
        Scripted(posts_only(script)) as server,
        Live(tmp_path, "--upstream", server.url) as live,
        live.connect() as sock,
    ):
        sock.sendall(post())
        read_until(sock, b"one")
        seen.set()
        with pytest.raises(ConnectionResetError):
            sock.recv(1)
    assert (live.exchanges[0]["ended_by"], live.rows[0]["outcome"]) == ("server", "truncated")


def test_a_prefill_of_hours_meets_no_timeout(tmp_path):
    """The relay's clock is made to run 10,000 times as fast."""
    (tmp_path / "sitecustomize.py").write_text(
        "import sys, time\nif 'receipt.capture.relay' in sys.orig_argv:\n"
        "    real = time.monotonic\n    time.monotonic = lambda: real() * 10_000\n"
    )
    slow = posts_only(lambda request: time.sleep(1) or request.send(reply("late")))
    with Scripted(slow) as server, Live(tmp_path, "--upstream", server.url, env={"PYTHONPATH": str(tmp_path)}) as live:
        with live.connect() as sock:
            sock.sendall(post())
            read_until(sock, b"late")
        assert server.posts


def test_a_large_post_with_expect_continue(tmp_path):
    (tmp_path / "body").write_text(json.dumps({"prompt": "x" * (2 << 20)}))
    with Scripted() as server:
        run = record(tmp_path, f"curl -sSf -H 'Expect: 100-continue' --data-binary @body {server.url}{CHAT}")
    (exchange,) = run.exchanges
    assert (exchange["response"]["status"], exchange["request"]["body"]) == (200, (tmp_path / "body").read_text())


def test_every_framing_on_one_connection(tmp_path):
    def script(request):
        if request.method == "HEAD":
            return request.send(b"HTTP/1.1 200 OK\r\nContent-Length: 99\r\n\r\n")
        if request.body == b"close":
            request.send(b"HTTP/1.1 200 OK\r\n\r\n" + (FIRST + LAST).encode())
            return request.close()
        for part in (STREAM_HEAD, chunk(FIRST), chunk(LAST), chunk("")):
            request.send(part)
        return None

    chunked = (
        f"POST {CHAT} HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n".encode() + chunk("{") + chunk("}") + chunk("")
    )
    with (
        Scripted(posts_only(script)) as server,
        Live(tmp_path, "--upstream", server.url) as live,
        live.connect() as sock,
    ):
        sock.sendall(b"HEAD / HTTP/1.1\r\n\r\n")
        read_until(sock, b"\r\n\r\n")
        for request in [chunked, *[post()] * 49]:
            sock.sendall(request)
            read_until(sock, b"\r\n0\r\n\r\n")
        sock.sendall(post("close"))
        while sock.recv(1 << 16):
            pass
    assert [exchange["ended_by"] for exchange in live.exchanges] == ["complete"] * 52
    assert ({row["content"] for row in live.rows}, live.exchanges[1]["request"]["body"]) == ({"onetwo"}, "{}")


def test_sockets_never_wait_to_fill_a_packet():
    with prepare(socket.socket()) as sock:
        assert sock.getsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY)


@pytest.mark.slow
def test_512_streams_at_once(tmp_path):
    everyone = threading.Barrier(512, timeout=120)

    def script(request):
        request.send(STREAM_HEAD + chunk(sse(delta(content=request.body.decode()), done=False)))
        everyone.wait()
        request.send(chunk(sse(delta("stop"))) + chunk(""))

    def ask(number):
        with live.connect() as sock:
            sock.sendall(post(str(number)))
            read_until(sock, b"[DONE]")

    allow_many_files()
    with (
        Scripted(posts_only(script)) as server,
        Live(tmp_path, "--upstream", server.url) as live,
        ThreadPoolExecutor(512) as pool,
    ):
        list(pool.map(ask, range(512)))
    assert sorted(int(row["content"]) for row in live.rows if row["outcome"] == "complete") == list(range(512))
    assert max(row["live"] for row in live.rows) == 512


def test_a_slow_reader_holds_the_server_back_and_not_the_relays_memory(tmp_path):
    sent = []

    def flood(sock):
        sock.settimeout(1)
        try:
            for _ in range(400):
                sock.sendall(b"x" * (1 << 20))
                sent.append(1)
        finally:
            blocked.set()

    with Scripted(flood, raw=True) as server, Live(tmp_path) as live, live.connect("http_proxy") as sock:
        blocked = threading.Event()
        sock.sendall(f"CONNECT 127.0.0.1:{server.port} HTTP/1.1\r\n{live.credentials}\r\n".encode())
        assert blocked.wait(60)
    assert len(sent) < 100


def test_a_refused_request_is_reset_and_recorded(tmp_path):
    with Live(tmp_path, "--upstream", f"http://127.0.0.1:{support.free_port()}") as live:
        with live.connect("http_proxy") as sock:
            sock.sendall(post(target=f"http://127.0.0.1:{support.free_port()}{CHAT}", headers=live.credentials))
            with pytest.raises(ConnectionResetError):
                sock.recv(1)
        with pytest.raises(ConnectionResetError), live.connect() as sock:
            sock.recv(1)
    assert [(e["ended_by"], e["server"], e["response"], e["request"]["body"]) for e in live.exchanges] == [
        ("refused", None, None, QUESTION)
    ]


def test_the_relay_is_on_loopback_and_no_open_proxy(tmp_path):
    with Scripted() as server, Live(tmp_path, "--upstream", server.url, "--listen", support.free_port()) as live:
        family = psutil.Process(live.process.pid).children(recursive=True)
        assert {c.laddr.ip for process in family for c in process.net_connections() if c.status == "LISTEN"} == {
            "127.0.0.1"
        }
        for wrong in ("", "Proxy-Authorization: Basic cmVjZWlwdDp3cm9uZw==\r\n"):
            for request in (
                post(target=server.url + CHAT, headers=wrong),
                f"CONNECT 127.0.0.1:{server.port} HTTP/1.1\r\n{wrong}\r\n".encode(),
            ):
                with live.connect("http_proxy") as sock:
                    sock.sendall(request)
                    assert sock.recv(99).startswith(b"HTTP/1.1 407")
    assert (server.posts, live.exchanges) == ([], [])


def test_one_proxy_connection_serves_two_servers_and_a_tunnel(tmp_path):
    with Scripted() as first, Scripted() as second, Live(tmp_path) as live, live.connect("http_proxy") as sock:
        for server in (first, second, first):
            sock.sendall(post(target=server.url + CHAT, headers=live.credentials))
            read_until(sock, b"usage")
        sock.sendall(f"CONNECT 127.0.0.1:{second.port} HTTP/1.1\r\n\r\n".encode())
        read_until(sock, b"\r\n\r\n")
        sock.sendall(post())
        read_until(sock, b"usage")
    assert [(request.target, request.headers["Proxy-Authorization"]) for request in first.posts] == [(CHAT, None)] * 2
    assert [row["server"] for row in live.rows] == [1, 2, 1, 2]


@pytest.mark.real
@pytest.mark.parametrize(
    ("name", "trusted", "works"), [("localhost", True, True), ("localhost", False, False), ("other.test", True, False)]
)
def test_an_https_upstream_has_its_certificate_checked(tmp_path, name, trusted, works):
    making = (
        f"req -x509 -newkey ed25519 -nodes -days 1 -keyout key.pem -out cert.pem -subj /CN={name} -addext"
        f" subjectAltName=DNS:{name}"
    )
    subprocess.run([support.program("openssl"), *making.split()], cwd=tmp_path, check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(tmp_path / "cert.pem", tmp_path / "key.pem")
    with Scripted(wrap=lambda sock: context.wrap_socket(sock, server_side=True)) as server:
        script = "set +e\n" + curl("$RECEIPT_BASE_URL") + curl("$RECEIPT_BASE_URL", "--noproxy '*'") + "true"
        run = record(
            tmp_path,
            script,
            "--upstream",
            f"https://localhost:{server.port}",
            env={"SSL_CERT_FILE": "cert.pem"} if trusted else {},
        )
    assert [request.headers["Host"] for request in server.posts] == [f"localhost:{server.port}"] * 2 * works
    assert (run.audit.verdict == "pass", "certificate is not trusted" in run.done.stderr) == (works, not works)


def test_a_relay_that_falls_behind_says_so(tmp_path):
    with Scripted() as server, Live(tmp_path, "--upstream", server.url) as live:
        (relay,) = [
            child for child in psutil.Process(live.process.pid).children() if "receipt.capture.relay" in child.cmdline()
        ]
        with live.connect() as sock:
            for _ in range(25):
                relay.suspend()
                sock.sendall(post())
                time.sleep(0.04)
                relay.resume()
                read_until(sock, b"usage")
    assert "warning:capture" in found(live.audit)
    assert live.predicate["capture"]["max_lag_s"] >= 0.04


PARTS = st.lists(
    st.binary(max_size=40)
    | st.sampled_from(
        [
            post("{}", "/notes"),
            b"POST / HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n",
            chunk("abc"),
            chunk(""),
            b"GET",
            b" /\r\n",
            reply("ok"),
            STREAM_HEAD,
            b"x" * 70_000,
        ]
    ),
    max_size=8,
)


@given(PARTS, st.integers(1, 50))
def test_the_framers_pieces_are_its_input_however_it_is_cut(parts, size):
    data, framer = b"".join(parts)[:2000], RequestFramer()
    pieces = [piece for at in range(0, len(data), size) for piece in framer.feed(data[at : at + size])]
    assert b"".join(part for _, part in pieces) + framer.held == data
    at_once = list(RequestFramer().feed(data))
    for kind in (Piece.HEAD, Piece.BODY):
        assert b"".join(p for k, p in pieces if k is kind) == b"".join(p for k, p in at_once if k is kind)


def test_bytes_out_equal_bytes_in_under_any_cutting_and_closing(tmp_path):
    plans, received = queue.Queue(), queue.Queue()

    def talk(sock, parts, closes_first):
        def send():
            for part in parts:
                sock.sendall(part)
            if closes_first:
                sock.shutdown(socket.SHUT_WR)

        (sender := threading.Thread(target=send)).start()
        data = b"".join(iter(lambda: sock.recv(1 << 16), b""))
        sender.join()
        if not closes_first:
            sock.shutdown(socket.SHUT_WR)
        return data

    @settings(max_examples=150)
    @given(PARTS, PARTS, st.sampled_from([(True, True), (True, False), (False, True)]))
    def exchange(up, down, closing):
        plans.put((down, closing[1]))
        with live.connect("http_proxy") as sock:
            sock.sendall(f"CONNECT 127.0.0.1:{server.port} HTTP/1.1\r\n{live.credentials}\r\n".encode())
            sock.recv(len(TUNNEL_OPEN), socket.MSG_WAITALL)
            assert talk(sock, up, closing[0]) == b"".join(down)
        assert received.get(timeout=60) == b"".join(up)

    def serve(sock):
        received.put(talk(sock, *plans.get(timeout=60)))

    # With no generation route in the bytes, the recorder sends this server nothing of its own.
    with Scripted(serve, raw=True) as server, Live(tmp_path) as live:
        exchange()
    assert (live.process.returncode, live.predicate["capture"]["passed_through"] >= 150) == (0, True)
