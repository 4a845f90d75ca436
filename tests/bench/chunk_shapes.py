"""How long the auditor takes to read a stream in each engine's shape, beside the time to parse its events."""

import time

import msgspec

from receipt.auditors.for_senders import read_reply

EVENTS = 2000
HEAD = '"id":"chatcmpl-a5900af885cffd60","object":"chat.completion.chunk","created":1798197982,"model":"smollm2"'
# Each engine's dialect, and its chunk for one token of text.
SHAPES = {
    "llama.cpp": ("chat", '{%s,"choices":[{"finish_reason":null,"index":0,"delta":{"content":" of"}}]}'),
    "vLLM": (
        "chat",
        '{%s,"choices":[{"index":0,"delta":{"content":" of"},"logprobs":null,"finish_reason":null,"token_ids":null}]}',
    ),
    "vLLM, reasoning": (
        "chat",
        '{%s,"choices":[{"index":0,"delta":{"reasoning":" of"},'
        '"logprobs":null,"finish_reason":null,"token_ids":null}]}',
    ),
    "SGLang": (
        "chat",
        '{%s,"choices":[{"index":0,"delta":{"role":null,"content":" of","reasoning_content":null,"tool_calls":null},'
        '"logprobs":null,"finish_reason":null,"matched_stop":null}],"usage":null}',
    ),
    "Ollama, /v1": (
        "chat",
        '{%s,"system_fingerprint":"fp_ollama",'
        '"choices":[{"index":0,"delta":{"role":"assistant","content":" of"},"finish_reason":null}]}',
    ),
    "Ollama, /api/chat": (
        "ollama",
        '{"model":"smollm2","created_at":"2026-12-25T02:44:10.993997506Z",'
        '"message":{"role":"assistant","content":" of"},"done":false}',
    ),
}


def _least_us(work, *arguments):
    """The CPU time for each event, in the quickest of several rounds."""
    times = []
    for _ in range(7):
        began = time.process_time()
        work(*arguments)
        times.append(time.process_time() - began)
    return min(times) / EVENTS * 1e6


def _parse(event):
    for _ in range(EVENTS):
        msgspec.json.decode(event)


def shapes(folder):
    for engine, (dialect, shape) in SHAPES.items():
        event = shape.replace("%s", HEAD).encode()
        body = (b"data: %b\n\n" if dialect == "chat" else b"%b\n") % event * EVENTS
        assert read_reply(dialect, body).has_output()
        ours, bare = _least_us(read_reply, dialect, body), _least_us(_parse, event)
        yield (
            f"One chunk of {engine}",
            f"{ours:.1f} us",
            f"msgspec {bare:.1f} us",
            f"{ours / bare:.1f}x the time",
        )
