import gzip
import http.client
import io
import json
import zlib
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from receipt.auditors.dialects import DIALECTS, read_reply, streams
from receipt.auditors.dialects.streams import server_sent_events
from receipt.schemas.compression import zstd
from tests.drafts import Draft, delta, sse, usage, whole

CAPTURES = Path(__file__).with_name("captures")
CAPITAL, PARIS = "The capital of France", " Paris. Paris is"
WEATHER = [{"name": "weather", "arguments": '{"city": "Paris"}'}]
# outcome, content, tool calls, finish reason, and prompt, cached and completion tokens
CAPTURED = {
    "llama-chat": ("complete", CAPITAL, [], "length", 24, 23, 4),
    "llama-chat-cold": ("complete", CAPITAL, [], "length", 24, 0, 4),
    "llama-chat-stream": ("complete", CAPITAL, [], "length", 24, 23, 4),
    "llama-chat-logprobs": ("complete", CAPITAL, [], "length", 24, 23, 4),
    "llama-chat-logprobs-stream": ("complete", CAPITAL, [], "length", 24, 23, 4),
    "llama-chat-tools": ("complete", "", WEATHER, "tool_calls", 258, 0, 29),
    "llama-chat-tools-ignored": ("complete", "Paris, the City of Light. The", [], "length", 38, 0, 8),
    "llama-chat-tools-logprobs": ("complete", "<tool_call", [], "length", 258, 257, 4),
    "llama-chat-cancel": ("cancelled", "Once upon a time", [], None, None, None, None),
    "llama-chat-after-cancel": ("complete", "Once upon a time", [], "length", 22, 21, 4),
    "llama-completion-stopword": ("complete", " Paris", [], "stop", 5, 4, 2),
    "llama-completion-utf8": ("complete", "🦒🦒\ufffd", [], "length", 18, 0, 7),
    "ollama-api-chat-cancel": ("cancelled", "Once upon a time", [], None, None, None, None),
    "ollama-v1-completions": ("complete", "Paris, the capital", [], "length", 14, None, 4),
    "llama-chat-tools-stream": ("complete", "", WEATHER, "tool_calls", 258, 257, 29),
    "llama-chat-tools-logprobs-stream": ("error", "", [], None, None, None, None),
    "llama-error-400": ("error", "", [], None, None, None, None),
    "llama-completion": ("complete", PARIS, [], "length", 5, 4, 4),
    "llama-completion-stream": ("complete", PARIS, [], "length", 5, 4, 4),
    "llama-completions": ("complete", PARIS, [], "length", 5, 0, 4),
    "llama-completion-utf8-stream": ("complete", "🦒🦒", [], "length", 18, 17, 7),
    "llama-messages": ("complete", CAPITAL, [], "length", 24, 23, 4),
    "llama-messages-stream": ("complete", CAPITAL, [], "length", 24, 23, 4),
    "llama-messages-tools-stream": ("complete", "", WEATHER, "tool_calls", 258, 257, 29),
    "llama-responses": ("complete", CAPITAL, [], "length", 24, 23, 4),
    "llama-responses-stream": ("complete", CAPITAL, [], "length", 24, 23, 4),
    "llama-responses-tools": ("complete", "", WEATHER, "tool_calls", 258, 257, 29),
    **dict.fromkeys(
        [
            f"ollama-{name}"
            for name in (
                "api-chat",
                "api-chat-stream",
                "api-chat-logprobs",
                "api-generate",
                "v1-chat",
                "v1-chat-stream",
                "v1-messages",
                "v1-responses",
            )
        ],
        ("complete", CAPITAL, [], "length", 24, None, 4),
    ),
    "ollama-v1-completions-stream": ("complete", "Paris, the capital", [], "length", None, None, None),
}
COLUMNS = ("outcome", "content", "tool_calls", "finish_reason", "prompt_tokens", "cached_tokens", "completion_tokens")


def captured(name):
    """The capture as a draft, framed by the standard library and not by our own code."""
    head, _, request = (CAPTURES / f"{name}.req").read_bytes().partition(b"\r\n\r\n")
    wire = io.BytesIO((CAPTURES / f"{name}.resp").read_bytes())
    response = http.client.HTTPResponse(SimpleNamespace(makefile=lambda mode: wire))
    response.begin()
    try:
        body, ended_by = response.read(), "complete"
    except http.client.IncompleteRead as cut:
        body, ended_by = cut.partial, "client"
    draft = Draft("Ollama" if name.startswith("ollama") else None)
    draft.exchange(
        head.split()[1].decode(),
        request.decode(),
        body,
        status=response.status,
        ended_by=ended_by,
        reply_headers=response.getheaders(),
    )
    return draft


@pytest.mark.parametrize("name", sorted(path.stem for path in CAPTURES.glob("*.req") if "unload" not in path.name))
def test_every_captured_generation(name):
    (row,) = captured(name).rows()
    assert tuple(row[column] for column in COLUMNS) == CAPTURED[name]


def test_an_unload_is_a_flush_and_no_generation():
    run = captured("ollama-api-unload").audit().case.run
    assert (run.generations, [flush.succeeded for flush in run.flushes]) == ([], [True])


@pytest.mark.parametrize(
    ("name", "has_ids"),
    [
        ("llama-completion-utf8", True),
        ("llama-completion-utf8-stream", False),
        ("llama-chat-logprobs", True),
        ("ollama-api-generate", False),
    ],
)
def test_captured_token_ids_are_used_only_when_whole(name, has_ids):
    assert bool(captured(name).audit().case.run.generations[0].answer.ids_sha256) == has_ids


def read(path, reply, **options):
    draft = Draft()
    draft.exchange(path, {"stream": True}, reply, **options)
    return draft.rows()[0]


META = {"prompt_tokens": 9, "cached_tokens": 8}
CALL = {"name": "f", "arguments": '{"a": 1}'}
ITEMS = [
    {"type": "reasoning", "content": [{"text": "hm"}]},
    {"type": "message", "content": [{"text": "ab"}]},
    {"type": "function_call", **CALL},
]
RESPONSE = {
    "status": "completed",
    "output": ITEMS,
    "usage": {"input_tokens": 9, "output_tokens": 2, "input_tokens_details": {"cached_tokens": 8}},
}
SPLIT_USAGE = {"input_tokens": 0, "cache_read_input_tokens": 8, "cache_creation_input_tokens": 1, "output_tokens": 0}
BLOCKS = [
    {"type": "thinking", "thinking": "hm"},
    {"type": "text", "text": "ab"},
    {"type": "tool_use", "name": "f", "input": {"a": 1}},
]
OLLAMA_END = {"done": True, "done_reason": "tool_calls", "prompt_eval_count": 9, "eval_count": 2}
OLLAMA_CALLS = [{"function": {"name": "f", "arguments": {"a": 1}}}]
SAME_REPLY = [
    (
        "/v1/chat/completions",
        whole("ab", 8, 9, 2, "tool_calls", reasoning_content="hm", tool_calls=[{"function": CALL}]),
    ),
    (
        "/v1/chat/completions",
        sse(
            delta(reasoning="hm"),
            delta(content="ab"),
            delta(tool_calls=[{"index": 0, "id": "x", "function": {"name": "f", "arguments": '{"a"'}}]),
            delta("tool_calls", tool_calls=[{"index": 0, "function": {"arguments": ": 1}"}}]),
            {"choices": [], **usage(8, 9, 2)},
        ),
    ),
    ("/v1/responses", RESPONSE),
    (
        "/v1/responses",
        sse(
            {"type": "response.reasoning_text.delta", "delta": "hm"},
            {"type": "response.output_text.delta", "delta": "ab"},
            {"type": "response.output_text.done", "text": "ab"},
            {"type": "response.completed", "response": RESPONSE},
            done=False,
        ),
    ),
    ("/v1/messages", {"content": BLOCKS, "stop_reason": "tool_use", "usage": SPLIT_USAGE | {"output_tokens": 2}}),
    (
        "/v1/messages",
        sse(
            {"type": "message_start", "message": {"content": [], "usage": SPLIT_USAGE}},
            {"type": "ping"},
            {"type": "content_block_delta", "index": 0, "delta": {"thinking": "hm"}},
            {"type": "content_block_delta", "index": 0, "delta": {"signature": "random"}},
            {"type": "content_block_delta", "index": 1, "delta": {"text": "ab"}},
            {
                "type": "content_block_start",
                "index": 2,
                "content_block": {"type": "tool_use", "name": "f", "input": {}},
            },
            {"type": "content_block_delta", "index": 2, "delta": {"partial_json": '{"a":1}'}},
            {
                "type": "message_delta",
                "delta": {"stop_reason": "tool_use"},
                "usage": {"input_tokens": None, "output_tokens": 2},
            },
            {"type": "message_stop"},
            done=False,
        ),
    ),
    ("/api/chat", {"message": {"thinking": "hm", "content": "ab", "tool_calls": OLLAMA_CALLS}, **OLLAMA_END}),
]


@pytest.mark.parametrize(("path", "reply"), SAME_REPLY)
def test_every_api_reads_to_one_shape(path, reply):
    row = read(path, reply)
    assert row["fingerprint"] == read(*SAME_REPLY[0])["fingerprint"]
    assert (row["content"], row["reasoning"], row["prompt_tokens"], row["completion_tokens"]) == ("ab", "hm", 9, 2)
    assert row["cached_tokens"] == (None if path == "/api/chat" else 8)


@pytest.mark.parametrize(
    "last", [{"text": "aa", "output_ids": [5, 5]}, {"text": "a", "output_ids": [5]}], ids=["cumulative", "incremental"]
)
def test_sglangs_own_stream(last):
    first = {"text": "a", "output_ids": [5], "meta_info": META | {"completion_tokens": 1, "finish_reason": None}}
    body = sse(first, last | {"meta_info": META | {"completion_tokens": 2, "finish_reason": {"type": "length"}}})
    row = read("/generate", body)
    assert (row["outcome"], row["content"], row["cached_tokens"]) == ("complete", "aa", 8)
    assert read_reply("sglang", body.encode()).all_token_ids() == [5, 5]


@pytest.mark.parametrize(
    "extra",
    [
        {"sglext": {"output_ids": [[5, 6]]}},
        {"choices": [{"response_token_ids": [5, 6]}]},
        {"choices": [{"logprobs": {"content": [{"id": 5, "logprob": -1}, {"id": 6, "logprob": -1}]}}]},
        {"choices": [{"logprobs": {"tokens": ["token_id:5", "token_id:6"], "token_logprobs": [-1, -1]}}]},
        {"choices": [{"logprobs": {"tokens": [5, 6], "token_logprobs": [-1, -1], "top_logprobs": [[[5, -1]]] * 2}}]},
    ],
)
def test_each_engines_way_to_send_token_ids(extra):
    assert read_reply(
        "chat", sse(delta("stop", content="ab"), extra, usage(completion=2)).encode()
    ).all_token_ids() == [5, 6]


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("/v1/chat/completions", 'event: error\ndata: {"message": "prefill failed"}\n\n'),
        ("/v1/chat/completions", whole() | {"error": {"message": "loop"}}),
        ("/v1/messages", sse({"type": "error", "error": {"message": "overloaded"}}, done=False)),
        ("/v1/responses", RESPONSE | {"status": "failed"}),
        ("/api/chat", '{"message": {"content": "a"}, "done": false}\n{"error": "runner died"}\n'),
    ],
)
def test_an_error_inside_a_200(path, body):
    assert read(path, body)["outcome"] == "error"


def test_events_are_not_tokens():
    events = [delta(content="a") | usage(None, completion=count) for count in (1, 5, 9)]
    assert read("/v1/chat/completions", sse(*events, delta("stop")))["completion_tokens"] == 9


def test_the_first_token_is_the_first_text_of_any_kind():
    reads = [
        (0.0, sse(delta(role="assistant", content=""), done=False)),
        (0.1, ": keep-alive\n\n"),
        (0.2, sse(delta(reasoning="hm"), done=False)),
        (0.9, sse(delta(content="a"), delta("stop") | {"timings": {"prompt_n": 4, "cache_n": 996, "predicted_n": 8}})),
    ]
    row = read("/v1/chat/completions", reads)
    assert (row["ttft_s"], row["wall_s"], row["prompt_tokens"]) == (0.2, 0.9, 1000)
    assert (row["prefill_tps"], row["decode_tps"]) == (pytest.approx(20), pytest.approx(10))


CLEAN = sse(delta(content="中\u2028"), delta(content="🙂"), delta("stop"))


@pytest.mark.parametrize(
    "body",
    [
        [(at / 1e4, bytes([byte])) for at, byte in enumerate(CLEAN.encode())],
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("data: ", "data:"),
        "\ufeff" + CLEAN,
        CLEAN.replace('{"choices"', '{\ndata: "choices"'),
        ": " + "x" * (2 << 20) + "\n\nid: 1\nretry: 5\ndata:\n\n" + CLEAN,
        'data: {"choices": [{"delta": {"content": "中\u2028\\ud83d"}}]}\n\ndata: {"choices": [{"delta":'
        ' {"content": "\\ude42"}}]}\n\n' + sse(delta("stop")),
    ],
    ids=["every byte", "CRLF", "CR", "no space", "BOM", "two data lines", "long line", "split surrogates"],
)
def test_the_same_stream_spelled_otherwise(body):
    row = read("/v1/chat/completions", body)
    assert (row["content"], row["fingerprint"]) == ("中\u2028🙂", read("/v1/chat/completions", CLEAN)["fingerprint"])


FINISHED = CLEAN.removesuffix("data: [DONE]\n\n")
UNTIDY_ENDINGS = {
    "no [DONE]": FINISHED,
    "no blank line": FINISHED[:-1],
    "no line end": FINISHED[:-2],
    "[DONE] with no blank line": CLEAN[:-1],
    "[DONE] cut short": CLEAN[:-5],
    "words after [DONE]": FINISHED + "data: [DONE] bye\n\n",
    "usage cut short": FINISHED + 'data: {"usage": {"prompt_t',
    "litter": CLEAN + "data: bye\n\ndata: null\n\n\0",
    "an error after [DONE]": CLEAN + sse({"error": {"message": "the client left"}}),
}


@pytest.mark.parametrize("ended_by", ["complete", "server", "client", "recorder"])
@pytest.mark.parametrize("ending", UNTIDY_ENDINGS)
def test_a_reply_that_said_it_had_finished_is_complete(ending, ended_by):
    row = read("/v1/chat/completions", UNTIDY_ENDINGS[ending], ended_by=ended_by)
    assert (row["outcome"], row["content"]) == ("complete", "中\u2028🙂")


@pytest.mark.parametrize(
    ("path", "body"),
    [
        (
            "/v1/messages",
            sse(
                {"type": "content_block_delta", "delta": {"type": "text_delta", "text": "a"}},
                {"type": "message_delta", "delta": {"stop_reason": "end_turn"}},
                done=False,
            ),
        ),
        ("/v1/responses", sse({"type": "response.completed", "response": RESPONSE}, done=False)[:-2]),
        ("/completion", sse({"content": "a", "stop": True}, done=False)[:-1]),
        ("/api/chat", '{"message": {"content": "a"}, "done": false}\n{"done": true}\n{"mess'),
    ],
)
def test_untidy_endings_on_the_other_apis(path, body):
    assert read(path, body)["outcome"] == "complete"


@pytest.mark.parametrize(
    ("body", "outcome"),
    [
        (FINISHED[:-4], "truncated"),
        (FINISHED + sse({"error": {"message": "lost"}}), "error"),
        (sse(delta(content="a"), done=False) + "data: bye\n\n" + CLEAN, "unparsed"),
    ],
)
def test_damage_before_the_end_is_not_untidiness(body, outcome):
    assert read("/v1/chat/completions", body)["outcome"] == outcome


def test_a_stream_that_ends_before_its_second_choice_is_truncated():
    draft = Draft()
    draft.ask(FINISHED, fields={"n": 2})
    assert draft.rows()[0]["outcome"] == "truncated"


@pytest.mark.parametrize(
    ("encoding", "pack"), [("gzip", gzip.compress), ("deflate", zlib.compress), ("zstd", zstd.compress)]
)
def test_a_compressed_reply_equals_the_plain_one(encoding, pack):
    row = read(
        "/v1/chat/completions", pack(json.dumps(whole()).encode()), reply_headers=[("Content-Encoding", encoding)]
    )
    assert row["fingerprint"] == read("/v1/chat/completions", whole())["fingerprint"] is not None


@pytest.mark.parametrize(
    ("encoding", "body"),
    [("br", b"\x1b\x03"), ("br", b""), ("gzip", b"not gzip"), ("identity", b"<html>"), ("identity", b'{"a": 1}')],
)
def test_what_we_cannot_read_is_unparsed(encoding, body):
    assert read("/v1/chat/completions", body, reply_headers=[("Content-Encoding", encoding)])["outcome"] == "unparsed"


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner, max_size=3),
    max_leaves=5,
)


def places(value):
    for key in list(value) if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from places(value[key])


@pytest.mark.slow
@given(st.sampled_from([reply for reply in SAME_REPLY if isinstance(reply[1], dict)]), st.data(), JSON)
def test_any_value_in_any_place_gives_a_verdict(sample, data, value):
    reply = json.loads(json.dumps(sample[1]))
    container, key = data.draw(st.sampled_from(list(places(reply))))
    container[key] = value
    draft = Draft()
    draft.exchange(sample[0], {}, reply)
    assert draft.audit().verdict in ("inconclusive", "fail")


@given(st.sampled_from(sorted(DIALECTS)), st.binary() | JSON.map(lambda value: sse(value).encode(errors="replace")))
def test_no_bytes_make_a_reader_raise(dialect, body):
    assert len(read_reply(dialect, body).fingerprint()) == 64


@given(
    st.lists(
        st.text(st.characters(exclude_characters="\r\n", exclude_categories=["Cs"]), min_size=1).filter(
            lambda text: text.encode().strip()
        )
    ),
    st.sampled_from(["\n", "\r", "\r\n"]),
)
def test_events_survive_any_line_ending(texts, ending):
    body = "".join(f"data: {text}{ending}{ending}" for text in texts).encode()
    assert [data.decode() for data, _ in server_sent_events(body)] == texts


@given(st.lists(st.sampled_from([b"data: ", b"data: {}\n\n", b"\n", b"\n\n", b"\r", b" ", b"x", b": c"])))
def test_the_quick_way_to_split_events_equals_the_rules(parts):
    assert list(server_sent_events(b"".join(parts))) == list(streams._line_by_line(b"".join(parts)))
