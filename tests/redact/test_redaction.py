import bz2
import gzip
import json
import lzma
import socket
import sqlite3
import tarfile
import zipfile
from contextlib import closing

import pytest
from hypothesis import given
from hypothesis import strategies as st

from receipt.journal import frames
from receipt.redact import files
from receipt.redact.redactor import Redactor
from receipt.redact.secrets import process_secrets
from receipt.seal.traffic import Traffic
from tests import support
from tests.drafts import CHAT, delta, found, sse, usage, whole
from tests.recordings import QUESTION, Live, curl, post, python, read_until, record
from tests.servers import SIMULATOR, STREAM_HEAD, Scripted, chunk, posts_only, reply

KEY = "planted-Key/12345"


def redactor(*secrets, **identity):
    taught = Redactor()
    taught.learn_secrets(secrets)
    taught.learn_identity(**identity)
    return taught


def test_a_key_that_the_server_prints_and_returns_is_nowhere(tmp_path):
    port = support.free_port()
    server = f"""
        import os, sys; sys.path.insert(0, {str(SIMULATOR)!r})
        print("starting with", sys.argv[2], "in", os.environ["HOME"] + "/models", "at 192.168.7.21", flush=True)
        key = sys.argv.pop(2); del sys.argv[1]
        import server; server.main(echoed=key)
    """
    python(tmp_path, server, "engine.py")
    script = f"""
        python3 engine.py --api-key '{KEY}' --port {port} > "$(hostname).log" & pid=$!
        for i in $(seq 600); do curl -sf localhost:{port}/info > seen && break; sleep 0.05; done
        {curl(f"localhost:{port}")}
        LATE_TOKEN=exported-late-77 receipt step s -- printenv HOME HF_TOKEN PLAIN_NAME LATE_TOKEN
        sleep 0.2; kill $pid; gzip -k seen
    """
    secrets = {"HF_TOKEN": "env-token-6789", "PLAIN_NAME": "only-named-4321"}
    run = record(
        tmp_path, script, "--attach", "seen*", "--secret-env", "PLAIN_NAME", env={"HOME": str(tmp_path), **secrets}
    )
    assert (KEY in (tmp_path / "seen").read_text(), "env-token-6789" in run.done.stdout) == (True, True)
    private = [KEY, "exported-late-77", str(tmp_path), "192.168.7.21", f"{socket.gethostname()}.log", *secrets.values()]
    assert [text for text in private if text.encode() in run.everything] == []
    assert b"starting with REDACTED_SECRET_" in run.everything
    assert {"secret", "home", "address"} <= run.predicate["redacted"].keys()
    assert support.receipt("pack", run.path).returncode == 0


def test_credentials_in_headers_queries_and_arguments(tmp_path):
    cookies = "Set-Cookie: a=first-cookie-1; Path=/\r\nSet-Cookie: b=second-cookie-2\r\nContent-Encoding: gzip\r\n"
    packed = gzip.compress(json.dumps(whole() | {"echo": "bearer-value-1 first-cookie-1"}).encode())
    with Scripted(lambda request: request.send(reply(packed, headers=cookies))) as server:
        headers = "-H 'Authorization: Bearer bearer-value-1' -H 'x-api-key: short1' -H 'X-Unforeseen: odd-credential'"
        script = (
            f"curl -sSf -o /dev/null {headers} '{server.url}{CHAT}?key=tiny2&alt=sse' -d '{QUESTION}'\nreceipt step s"
            " -- true --api-key tiny3 --token=tiny4"
        )
        run = record(tmp_path, script)
    private = [
        "bearer-value-1",
        "short1",
        "odd-credential",
        "first-cookie-1",
        "second-cookie-2",
        "tiny2",
        "tiny3",
        "tiny4",
    ]
    assert [text for text in private if text.encode() in run.everything] == []
    assert (run.rows[0]["outcome"], run.exchanges[0]["request"]["target"]) == (
        "complete",
        f"{CHAT}?key=REDACTED&alt=sse",
    )
    assert (server.posts[0].headers["x-api-key"], server.posts[0].target) == ("short1", f"{CHAT}?key=tiny2&alt=sse")


@pytest.mark.parametrize("key", ["EMPTY", "test", "password"])
def test_a_key_that_is_a_word_and_other_patterns_leave_replies_alone(tmp_path, key):
    text = f"Your {key} is in /home/ada on 10.0.0.7, {socket.gethostname()}, as api_key=abc123def456."
    with Scripted(
        posts_only(lambda request: request.send(reply(whole(text) | {"model": "/home/ada/m.gguf"})))
    ) as server:
        run = record(tmp_path, curl(server.url, f"-H 'Authorization: Bearer {key}'"))
    assert (run.rows[0]["content"], f"Bearer {key}".encode() in run.everything) == (text, False)
    assert json.loads(run.exchanges[0]["response"]["body"])["model"] == "/REDACTED_HOME/m.gguf"


def test_a_secret_spelled_across_events_and_tokens_goes_too_and_is_no_divergence(tmp_path):
    def script(request):
        if b"stream" not in request.body:
            return request.send(reply(whole(f"It is {KEY}.")))
        pieces = ["It is plan", "ted-Key", "/12345."]
        events = [delta(content=piece) for piece in pieces]
        for event, piece in zip(events, pieces, strict=True):
            event["choices"][0]["logprobs"] = {"content": [{"token": piece, "logprob": -1}]}
        return request.send(STREAM_HEAD + chunk(sse(*events, delta("stop"), usage(999))) + chunk(""))

    with (
        Scripted(posts_only(script)) as server,
        Live(tmp_path, "--upstream", server.url, env={"MY_TOKEN": KEY}) as live,
        live.connect() as sock,
    ):
        for fields in ({}, {"stream": True}):
            sock.sendall(post(json.dumps({"messages": [{"content": f"Repeat {KEY}"}], "temperature": 0, **fields})))
            read_until(sock, b"usage")
    assert (found(live.audit), b"ted-Key" in live.everything) == ([], False)


def test_a_body_that_cannot_be_searched_is_withheld_and_unparsed(tmp_path):
    with Scripted(
        posts_only(lambda request: request.send(reply("unsearchable", headers="Content-Encoding: br\r\n")))
    ) as server:
        run = record(tmp_path, curl(server.url))
    assert (run.rows[0]["outcome"], b"unsearchable" in run.everything) == ("unparsed", False)


@pytest.mark.parametrize(
    ("text", "clean"),
    [
        (
            "ai@vm loaded libmkl_vml.so in main from ollama.ai",
            "REDACTED_USER_1@REDACTED_HOST_1 loaded libmkl_vml.so in main from ollama.ai",
        ),
        ("-I/data/ai/src /data/aim /Users/eve/x", "-I/REDACTED_HOME/src /data/aim /REDACTED_HOME_2/x"),
        ("10.1.2.3:80, fd12:3456::1, 10.1.2.3.", "REDACTED_ADDRESS_1:80, REDACTED_ADDRESS_2, REDACTED_ADDRESS_1."),
        ("127.0.0.1 8.8.8.8 172.32.0.1 libcurand.so.10.3.9.90 1.10.1.2.3", None),
        ("\x1b[32mai\\nvm %2Fdata%2Fai", "\x1b[32mREDACTED_USER_1\\nREDACTED_HOST_1 /REDACTED_HOME"),
        ("10.14.152.137 I slot release", None),
        ("a\n-----BEGIN RSA PRIVATE KEY-----\nMIIE\n-----END RSA PRIVATE KEY-----\nb", "a\nREDACTED_PRIVATE_KEY\nb"),
    ],
)
def test_names_go_and_words_stay(text, clean):
    assert redactor(home="/data/ai", user="ai", host="vm").metadata(text.encode()).decode() == (clean or text)


@pytest.mark.parametrize(
    ("line", "is_secret"),
    [
        ("server_args=ServerArgs(api_key='abc123def456', x=1)", True),
        ('{"admin_key": "abc123def456"}', True),
        ("+ curl -H 'Authorization: Bearer abc123def456'", True),
        ("non-default args: {'api_key': ['abc123def456']}", True),
        ("+ export WANDB_TOKEN=abc123def456 AWS_SECRET_ACCESS_KEY=other", True),
        ("+ export AWS_SECRET_ACCESS_KEY=abc123def456", True),
        ("open http://127.0.0.1:8888/?token=abc123def456", True),
        ("follow = { a = 'tool --token abc123def456' }", True),
        ("https://bob:abc123def456@example.com", True),
        ("['server', '--hf-token', 'abc123def456']", True),
        ("{'api_key': ['first-key-1', 'abc123def456']}", True),
        ("AWS_SECRET_ACCESS_KEY = abc123def456", True),
        ("+ server --api-key  abc123def456", True),
        ("+ curl -s -u bob:abc123def456 localhost", True),
        ("> Authorization: Token abc123def456", True),
        ("> Cookie: session=abc123def456", True),
        ("eos_token=abc123def456 max_tokens=abc123def456", False),
    ],
)
def test_a_secret_known_only_from_the_wording_of_a_log(line, is_secret):
    (taught := Redactor()).learn_from(line.encode())
    assert (b"abc123def456" not in taught.metadata(b"later: abc123def456")) == is_secret


@pytest.mark.parametrize(
    ("line", "value", "is_secret"),
    [
        ("ServerArgs(api_key='{}', x=1)", "opensesame", True),
        ('{{"password": "{}"}}', "p@ss!w0rd#1", True),
        ("+ DB_PASSWORD={} ./start", "p@ss!w0rd#1", True),
        ("connect user=u password={} port=1", "p@ss!w0rd#1", True),
        ("Config(ADMIN_TOKEN={}, x=1)", "grüße$2026!", True),
        ("api_key='{}'", "************", False),
        ("api_key='{}'", "<your-key-here>", False),
        ("MY_TOKEN={}", "read_key_v2(path)", False),
        ("API_KEY={}", "${OTHER_KEY_2}", False),
        ("password: {}", "required", False),
        ("GET /go?to=postgres%3A%2F%2Fbob%3A{}%40db%2Fruns", "planted-value-1", True),
        ("GET /go?to=http%3A%2F%2Fbox%3A{}%2Fa%40b", "planted-value-1", False),
        ("+ mysql -u root -p{} runs", "planted-value-1", True),
        ("+ mysqlsh mysql://bob:{}@db -pother-value-2", "planted-value-1", True),
        ("+ mysql -u root -p {}", "planted-value-1", False),
        ("+ echo {} | docker login -u bob --password-stdin", "planted-value-1", True),
        ("+ echo {} | grep login docs", "planted-value-1", False),
    ],
)
def test_a_secret_with_punctuation_or_no_digit(line, value, is_secret):
    (taught := Redactor()).learn_from(line.format(value).encode())
    assert (value.encode() not in taught.metadata(f"later: {value}".encode())) == is_secret


def test_credentials_in_the_fields_of_a_body_go_and_a_prompt_that_quotes_one_stays(tmp_path):
    quoting = '{"password": "part-of-the-prompt-1"}'
    chat = {"messages": [{"content": quoting}], "mcp_servers": [{"authorization_token": "for-a-tool-1"}]}

    def script(request):
        request.send(reply(whole() if request.target == CHAT else {"access_token": "handed-out-2"}))

    with Scripted(posts_only(script)) as server:
        login = f"""curl -sf {server.url}/login -d '{{"user": "u", "password": "p@ss!w0rd#3"}}'\n"""
        run = record(tmp_path, f"{login}curl -sf {server.url}{CHAT} -d '{json.dumps(chat)}'")
    texts = ("for-a-tool-1", "handed-out-2", "p@ss!w0rd#3", "part-of-the-prompt-1")
    assert [text for text in texts if text.encode() in run.everything] == ["part-of-the-prompt-1"]


def test_a_binary_attachment_is_redacted_and_still_opens(tmp_path):
    with closing(sqlite3.connect(tmp_path / "trace.sqlite")) as trace, trace:
        trace.execute("CREATE TABLE calls (text)")
        trace.executemany("INSERT INTO calls VALUES (?)", [(KEY,), ("/home/ada/kernel.cu",), ("kept",)])
    run = record(tmp_path, "true", "--attach", "trace.sqlite", env={"MY_KEY": KEY})
    with closing(sqlite3.connect(run.path / "files/trace.sqlite")) as trace:
        assert [text for (text,) in trace.execute("SELECT * FROM calls")] == ["X" * 17, "XXXXXXXXX/kernel.cu", "kept"]


SECRETS = ["secret-one-1", "secret-one-12", "a secret/2"]
PIECES = st.lists(
    st.sampled_from([*SECRETS, "a%20secret%2F2", "REDACTED_SECRET_1_", "secret-", "2", " ", "\n"]), max_size=6
).map("".join)


@given(PIECES, PIECES)
def test_two_different_replies_never_become_equal(first, second):
    taught = redactor(*SECRETS)
    assert (taught.secrets(first.encode()) == taught.secrets(second.encode())) == (first == second)


@given(PIECES, st.lists(st.integers(0, 80)).map(sorted))
def test_no_way_that_a_log_grew_splits_a_secret(tmp_path_factory, text, ends):
    folder, taught = tmp_path_factory.mktemp("log"), redactor(*SECRETS)
    (folder / "raw").write_text(text)
    moved = files.copy_redacted(taught, folder / "raw", folder / "clean", ends)
    assert (folder / "clean").read_bytes() == taught.metadata(text.encode())
    assert (len(moved), moved) == (len(ends), sorted(moved))


@given(st.lists(st.integers(1, 60), min_size=1), st.booleans())
def test_no_way_of_cutting_a_stream_into_reads_changes_its_body(tmp_path_factory, sizes, chunked):
    body = sse(delta(content="中"), delta("stop", content="🙂")).encode()
    wire = STREAM_HEAD + chunk(body[:50]) + chunk(body[50:]) + chunk("") if chunked else reply(body)
    journal = frames.FrameWriter(path := tmp_path_factory.mktemp("journal") / "traffic")
    journal.write(frames.OPEN, 1, 0, b'["proxy", "127.0.0.1:1"]')
    journal.write(frames.HEAD, 1, 0, post(""))
    for time_ns, size in enumerate([*sizes, len(wire)]):
        journal.write(frames.REPLY, 1, time_ns, wire[:size])
        wire = wire[size:]
    journal.flush()
    (exchange,) = Traffic(path)
    assert (exchange.body, exchange.ended_by, exchange.read_ends[-1]) == (body, "complete", len(body))


def test_credentials_and_homes_in_commands_and_labels(tmp_path):
    script = """
        receipt step "$HOME/unit.sh" -- true --api-key first-key-1 second-key-2 -u bob:third-key-3
        receipt step other -- true -H 'Authorization: token fourth-key-4'
        receipt mark --workload "$HOME/prompts.txt"
    """
    run = record(tmp_path, script, env={"HOME": str(tmp_path)})
    assert [
        text for text in ("-key-1", "-key-2", "-key-3", "-key-4", str(tmp_path)) if text.encode() in run.everything
    ] == []


def test_a_key_of_another_kind_is_no_secret(tmp_path):
    with Scripted() as server:
        script = curl(server.url) * 2 + "receipt step s -- true --metric-key completion --sort-key cached_tokens"
        assert (
            record(tmp_path, script, env={"SORT_KEY": "prompt_tokens", "A_TOKEN": "completions"}).audit.verdict
            == "pass"
        )


def test_archives_are_redacted_and_still_open(tmp_path):
    script = """
        echo "$MY_KEY" > first; echo kept > second; gzip < first > old.log.gz; head -c 15 old.log.gz > cut.gz
        tar czf both.tar.gz first second; python3 -m zipfile -c nested.zip both.tar.gz
    """
    run = record(tmp_path, script, "--attach", "*.zip", "--attach", "cut.gz", "--log", "*.log.gz", env={"MY_KEY": KEY})
    assert gzip.decompress(run.log("old.log.gz")).startswith(b"REDACTED_SECRET")
    with (
        zipfile.ZipFile(run.path / "files/nested.zip") as outer,
        tarfile.open(fileobj=outer.open("both.tar.gz")) as inner,
    ):
        assert [inner.extractfile(member).read()[:8] for member in inner] == [b"REDACTED", b"kept\n"]
    assert ((run.path / "files/cut.gz").read_bytes(), "left out the content" in run.done.stderr) == (b"", True)
    assert run.audit.verdict == "inconclusive"


@pytest.mark.parametrize(
    "text", ["server.gpu07.élodie.log", "Zmeyers-Studio", "zmeyers-studio", "/data/\\u00e9lodie/x", "/home/zoé/x"]
)
def test_names_in_other_spellings(text):
    taught = redactor(home="/data/élodie", user="élodie", host="Zmeyers-Studio.local")
    taught.learn_identity(host="gpu07")
    assert [name for name in ("gpu07", "lodie", "meyers", "zo", "é") if name in taught.text(text)] == []


def test_a_user_in_the_path_of_a_model_and_a_home_behind_a_link(tmp_path):
    (real := tmp_path / "nfs-u4711").mkdir()
    (home := tmp_path / "home").symlink_to(real)
    with Scripted(posts_only(lambda request: request.send(reply(whole() | {"model": "/scratch/zmeyer/m"})))) as server:
        run = record(home, curl(server.url) + "pwd -P", env={"HOME": str(home), "LOGNAME": "zmeyer"})
    assert [text for text in (b"zmeyer", b"u4711") if text in run.everything] == []


def test_a_named_variable_is_learnt_at_a_mark_or_else_warned_of(tmp_path):
    script = f"export LATE='{KEY}'; receipt mark --workload w; echo $LATE"
    run = record(tmp_path, script, "--secret-env", "LATE", "--secret-env", "MISTYPED")
    warned = [name for name in ("LATE", "MISTYPED") if f"{name} was never seen" in run.done.stderr]
    assert (KEY.encode() in run.everything, warned) == (False, ["MISTYPED"])


def test_a_special_token_is_no_secret(tmp_path):
    assert (
        record(tmp_path, "echo $EOS_TOKEN", env={"EOS_TOKEN": "<|im_end|>"}).log("suite.stdout.log") == b"<|im_end|>\n"
    )


def test_attachments_of_other_kinds(tmp_path):
    text = f"{KEY} kept\n"
    (folder := tmp_path / "out").mkdir()
    quick = bz2.compress(text.encode(), 1)
    attached = {
        "quick.bz2": quick,
        "damaged.bz2": quick[:20] + bytes(10) + quick[30:],
        "old.lzma": lzma.compress(text.encode(), lzma.FORMAT_ALONE),
        "wide.txt": text.encode("utf-16"),
        "Thumbs.db": b"",
    }
    for name, data in attached.items():
        (folder / name).write_bytes(data)
    run = record(tmp_path, "true", "--attach", "out/*", env={"MY_KEY": KEY})
    kept = {path.name: path.read_bytes() for path in (run.path / "files").iterdir()}
    assert (bz2.decompress(kept["quick.bz2"])[:8], kept["wide.txt"].decode("utf-16")) == (
        b"REDACTED",
        "X" * 17 + " kept\n",
    )
    assert (kept["damaged.bz2"], kept["old.lzma"], run.audit.verdict) == (b"", b"", "inconclusive")


def test_a_named_secret_leaves_a_prompt_even_if_it_looks_like_a_word(tmp_path):
    with Scripted() as server:
        script = f"""curl -sf {server.url}{CHAT} -d '{{"messages": [{{"content": "Use qzxvbnmkw"}}]}}'"""
        run = record(tmp_path, script, "--secret-env", "LICENCE", env={"LICENCE": "qzxvbnmkw"})
    assert b"qzxvbnmkw" not in run.everything


def test_calls_that_differ_only_in_a_home_stay_different(tmp_path):
    homes = iter(("ada", "eve"))

    def script(request):
        call = {"type": "tool_use", "name": "load", "input": {"model": f"/home/{next(homes)}/m"}}
        request.send(reply({"type": "message", "content": [call], "stop_reason": "tool_use"}))

    with Scripted(posts_only(script)) as server:
        run = record(tmp_path, curl(server.url).replace(CHAT, "/v1/messages") * 2)
    assert (len({row["fingerprint"] for row in run.rows}), b"/home/" in run.everything) == (2, False)


@pytest.mark.parametrize("value", ["p(ss[w0rd{1", "$2y-opens-1", "/9j+base64+1", "two words 1", 'with "quote" 1'])
def test_any_value_of_a_credential_field_in_a_body(value):
    (taught := Redactor()).learn_from_body(body := json.dumps({"password": value}).encode())
    assert json.loads(taught.metadata(body))["password"].startswith("REDACTED_SECRET")


@pytest.mark.parametrize("variables", [{"DB_PASSWORD": "<open-sesame>"}, {"VLLM_KEY": "qzxvbnmkwpltrdhgfsjy"}])
def test_a_secret_that_only_resembles_a_token_or_a_field(variables):
    assert {*process_secrets([], variables, ())} == {*variables.values()}


@pytest.mark.parametrize("spelling", [b"%2Fdata%2Fai", b"\\/data\\/ai"])
def test_a_home_in_a_binary_file_goes_in_every_spelling(spelling):
    assert redactor(home="/data/ai").binary(b"\0" + spelling) == b"\0" + b"X" * len(spelling)


def test_a_secret_beyond_ascii_in_a_label(tmp_path):
    with Scripted() as server:
        run = record(tmp_path, curl(server.url, '-H "X-Receipt-Workload: $MY_KEY"'), env={"MY_KEY": "grüße-planted-1"})
    assert b"planted" not in run.everything
