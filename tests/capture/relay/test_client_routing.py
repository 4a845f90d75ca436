"""Real clients that know nothing about the recorder."""

import os
import shutil
import subprocess
import sys

import pytest

from tests import support
from tests.drafts import CHAT, found
from tests.recordings import QUESTION, Live, curl, post, python, record
from tests.servers import Scripted, reply, simulator

HTTP_CLIENT = (
    "import http.client\nc = http.client.HTTPConnection(URL.split('/')[2])\nc.request('POST', '/v1/chat/completions',"
    " BODY)\nc.getresponse().read()"
)
CLIENTS = {
    "http.client": HTTP_CLIENT,
    "urllib": "import urllib.request\nurllib.request.urlopen(URL, BODY).read()",
    "requests": "import requests\nrequests.post(URL, BODY).raise_for_status()",
    "httpx": "import httpx\nhttpx.post(URL, content=BODY).raise_for_status()",
    "aiohttp": "import aiohttp\nasync def main():\n async with aiohttp.request('POST', URL, data=BODY) as r:"
    " await r.read()\nasyncio.run(main())",
    "openai": "import openai\nlist(openai.OpenAI(base_url=URL.split('/chat')[0],"
    " api_key='k').chat.completions.create(**json.loads(BODY), stream=True))",
    "anthropic": "import anthropic\nq = json.loads(BODY)\nanthropic.Anthropic(base_url=URL.split('/v1')[0],"
    " api_key='k').messages.create(model='m', messages=q['messages'], max_tokens=9)",
}


def client(folder, code, url, name="client.py"):
    return python(folder, f"import asyncio, json, sys\nURL, BODY = {url + CHAT!r}, {QUESTION.encode()!r}\n{code}", name)


@pytest.fixture(scope="module")
def engine():
    with simulator() as url:
        yield url


# These two libraries take seconds to import, and both send through httpx.
SLOW = ["openai", "anthropic"]
QUICK = [name for name in CLIENTS if name not in SLOW]


def one_after_another(names):
    return "\n".join(CLIENTS[name] for name in names)


@pytest.mark.parametrize("names", [QUICK, pytest.param(SLOW, marks=pytest.mark.slow)], ids=" ".join)
def test_each_python_client_is_recorded_once(tmp_path, engine, names):
    run = record(
        tmp_path,
        client(tmp_path, one_after_another(names), engine.replace("127.0.0.1", "localhost")),
        env={"NO_PROXY": "localhost,.corp,127.0.0.0/8"},
    )
    assert [row["outcome"] for row in run.rows] == ["complete"] * len(names)
    assert "warning:capture" not in found(run.audit)


@pytest.mark.real
def test_curl_and_wget_are_recorded(tmp_path, engine):
    run = record(tmp_path, curl(engine) + f"{support.program('wget')} -qO- --post-data '{QUESTION}' {engine}{CHAT}")
    assert [(row["outcome"], exchange["way"]) for row, exchange in zip(run.rows, run.exchanges, strict=True)] == [
        ("complete", "proxy")
    ] * 2


@pytest.mark.real
def test_node_is_recorded(tmp_path, engine):
    node = shutil.which("node", path=support.ENGINES / "conda/bin") or support.missing("the Node that .ci/run installs")
    (tmp_path / "client.mjs").write_text(f"""
        import http from "node:http";
        await (await fetch("{engine}{CHAT}", {{method: "POST", body: '{QUESTION}'}})).text();
        http.request("{engine}{CHAT}", {{method: "POST"}}, reply => reply.resume()).end('{QUESTION}');
    """)
    assert [row["outcome"] for row in record(tmp_path, f"{node} client.mjs").rows] == ["complete"] * 2


@pytest.mark.slow
def test_the_ways_overlap_and_nothing_is_recorded_twice(tmp_path, engine):
    port = support.free_port()
    by_variables = (
        "import anthropic, openai\nopenai.OpenAI().completions.create(model='m',"
        " prompt='Hi')\nanthropic.Anthropic().messages.create(model='m', max_tokens=9,"
        " messages=json.loads(BODY)['messages'])"
    )
    script = client(tmp_path, by_variables, "") + curl("$RECEIPT_BASE_URL") + curl("$RECEIPT_BASE_URL", "--noproxy '*'")
    script += curl(f"http://127.0.0.1:{port}", "--noproxy '*'") + client(
        tmp_path, HTTP_CLIENT, f"http://localhost:{port}", "fixed.py"
    )
    script += 'test "$OLLAMA_HOST" = mine'
    keys = {"OPENAI_API_KEY": "k", "ANTHROPIC_API_KEY": "k", "OLLAMA_HOST": "mine"}
    run = record(tmp_path, script, "--upstream", engine, "--listen", port, env=keys)
    assert [exchange["way"] for exchange in run.exchanges] == [
        "base_url",
        "base_url",
        "proxy",
        "base_url",
        "listen",
        "listen",
    ]
    assert [row["outcome"] for row in run.rows] == ["complete"] * 6


@pytest.mark.real
def test_the_hook_works_back_to_python_3_8_and_leaves_another_sitecustomize_to_run(tmp_path, engine):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "venv"], check=True)
    (tmp_path / "theirs").mkdir()
    (tmp_path / "theirs/sitecustomize.py").write_text("ran = True")
    code = f"import sitecustomize\nassert sitecustomize.ran\n{HTTP_CLIENT}\n{CLIENTS['urllib']}"
    pythons = {"venv.py": tmp_path / "venv/bin/python", "oldest.py": support.oldest_python()}
    for name in pythons:
        client(tmp_path, code, engine, name)
    run = record(tmp_path, "".join(f"{path} {name}\n" for name, path in pythons.items()), env={"PYTHONPATH": "theirs"})
    assert {pin["name"] for pin in run.pins("script")} > pythons.keys()
    assert ([exchange["way"] for exchange in run.exchanges], run.log("suite.stderr.log")) == (
        ["hook"] * 4,
        b"",
    )


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux lists ended connections")
@pytest.mark.parametrize(("options", "prefix"), [(["--no-hook"], ""), ([], "RECEIPT_HOOK=off ")])
def test_with_the_hook_off_the_bypass_is_noticed(tmp_path, options, prefix):
    with Scripted() as server:
        run = record(tmp_path, curl(server.url) + prefix + client(tmp_path, HTTP_CLIENT, server.url), *options)
    assert (len(run.rows), run.predicate["capture"]["bypassed"]) == (
        1,
        [{"address": f"127.0.0.1:{server.port}", "connections": 1}],
    )


def test_sockets_behave_as_they_would_without_us(tmp_path):
    code = f"""
        import errno, socket, threading
        address = ("127.0.0.1", {support.free_port()})
        early = socket.socket()
        assert early.connect_ex(address) == errno.ECONNREFUSED
        try:
            socket.create_connection(address)
        except ConnectionRefusedError:
            pass
        else:
            raise SystemExit("a closed port answered")
        listener = socket.create_server(address)
        early.connect(address)
        assert early.getpeername() == address
        accepted, _ = listener.accept()
        accepted.sendall(b"the server speaks first")
        assert early.recv(99) == b"the server speaks first"
        early.sendall(b"GET key")
        assert accepted.recv(99) == b"GET key"
        early.close()
        assert accepted.recv(99) == b""
    """
    run = record(tmp_path, python(tmp_path, code) + f"! curl -s http://127.0.0.1:{support.free_port()}/")
    assert (run.exchanges, b"speaks first" in run.everything) == ([], False)


def test_a_closed_port_refuses_clients_that_follow_proxy_variables_too(tmp_path):
    code = f"""
        import urllib.request, httpx, pytest, requests
        url = "http://localhost:{support.free_port()}"
        pytest.raises(urllib.error.URLError, urllib.request.urlopen, url)
        pytest.raises(httpx.ConnectError, httpx.get, url)
        assert "Connection refused" in str(pytest.raises(requests.ConnectionError, requests.get, url).value)
    """
    assert "no generation was recorded" in record(tmp_path, python(tmp_path, code)).done.stderr


def test_without_the_hook_the_proxy_records_python_clients(tmp_path, engine):
    script = client(tmp_path, one_after_another(["urllib", "requests", "httpx"]), engine)
    run = record(tmp_path, script, "--no-hook", env={"no_proxy": "127.0.0.1"})
    assert [exchange["way"] for exchange in run.exchanges] == ["proxy"] * 3


def test_an_engine_on_ipv6(tmp_path):
    try:
        server = Scripted(host="::1")
    except OSError:
        pytest.skip("no IPv6 loopback")
    with server:
        run = record(tmp_path, curl(f"http://localhost:{server.port}") + client(tmp_path, HTTP_CLIENT, server.url))
    assert (run.audit.verdict, len(run.predicate["servers"])) == ("pass", 1)


def test_a_notebook_is_counted_and_not_stored(tmp_path):
    with Scripted() as server, Scripted(lambda request: request.send(reply("my-private-notes"))) as notebook:
        run = record(
            tmp_path,
            f"curl -sSf -o /dev/null {notebook.url}/api/contents\ncurl -s {server.url}/health\n" + curl(server.url),
        )
    assert [exchange["request"]["target"] for exchange in run.exchanges] == ["/health", CHAT]
    assert (run.predicate["capture"]["passed_through"], len(notebook.requests), len(run.predicate["servers"])) == (
        1,
        1,
        1,
    )
    assert b"my-private-notes" not in run.everything


def test_the_users_own_proxy_gets_other_traffic_and_never_the_engines(tmp_path):
    with Scripted() as server, Scripted(lambda request: request.send(reply("ok"))) as proxy:
        theirs = {"http_proxy": proxy.url.replace("//", "//me:proxy-password-1@")}
        run = record(tmp_path, curl(server.url) + "curl -sSf http://elsewhere.invalid/page", env=theirs)
    assert [(r.target, r.headers["Proxy-Authorization"]) for r in proxy.requests] == [
        ("http://elsewhere.invalid/page", "Basic bWU6cHJveHktcGFzc3dvcmQtMQ==")
    ]
    assert (len(run.exchanges), b"proxy-password-1" in run.everything) == (1, False)


def test_a_process_that_outlives_the_relay_connects_directly(tmp_path):
    with Scripted() as server:
        with Live(tmp_path) as live:
            hook = shutil.copytree(live.environment["PYTHONPATH"].split(os.pathsep)[0], tmp_path / "hook")
        client(tmp_path, f"assert 'receipt_hook' in sys.modules\n{HTTP_CLIENT}", server.url)
        subprocess.run(
            [sys.executable, "client.py"], cwd=tmp_path, env=live.environment | {"PYTHONPATH": str(hook)}, check=True
        )
    assert len(server.posts) == 1


def test_a_full_backlog_does_not_freeze_an_event_loop(tmp_path):
    code = f"""
        import asyncio
        REQUEST = {post()!r}

        async def answer(reader, writer):
            await reader.read(9999)
            writer.write({reply("{}")!r})
            writer.close()

        async def ask(port):
            reader, writer = await asyncio.open_connection("127.0.0.1", port)
            writer.write(REQUEST)
            assert await reader.read()

        async def main():
            port = (await asyncio.start_server(answer, "127.0.0.1", 0, backlog=2)).sockets[0].getsockname()[1]
            await asyncio.gather(*(ask(port) for _ in range(5)))

        asyncio.run(main())
    """
    run = record(tmp_path, python(tmp_path, code))
    assert [(exchange["way"], exchange["ended_by"]) for exchange in run.exchanges] == [("hook", "complete")] * 5


def test_the_hook_works_under_a_name_with_a_colon(tmp_path, engine):
    (folder := tmp_path / "10:30").mkdir()
    assert len(record(folder, client(folder, HTTP_CLIENT, engine)).rows) == 1


def test_a_local_tunnel_stays_away_from_the_users_proxy(tmp_path):
    with Scripted() as server, Scripted(lambda request: request.send(reply("", 502))) as proxy:
        theirs = {"http_proxy": proxy.url, "https_proxy": proxy.url, "no_proxy": "127.0.0.1"}
        script = f"curl -sm 1 https://127.0.0.1:{server.port} || curl -s https://elsewhere.invalid || true"
        record(tmp_path, script, env=theirs)
    assert [request.target for request in proxy.requests] == ["elsewhere.invalid:443"]
