"""Splits a body into its JSON texts: server-sent events, JSON lines, or one whole value.

It works on the whole body, so how the stream was cut into reads can't matter.
"""

import codecs
import json
import re
from collections.abc import Iterator

SSE_OPENING = re.compile(rb"\s*(?:data|event|id|retry)?:")
LINE = re.compile(rb"([^\r\n]*+)(?:\r\n|\n|\r)")
PLAIN_EVENT = b"data: "
ERROR_EVENT = b'{"error": %b}'

Payload = tuple[bytes, int]  # a JSON text, and the offset in the body at which it was whole


def is_event_stream(body: bytes) -> bool:
    return bool(SSE_OPENING.match(body, len(codecs.BOM_UTF8) if body.startswith(codecs.BOM_UTF8) else 0))


def server_sent_events(body: bytes) -> Iterator[Payload]:
    """By the WHATWG rules. An event that the stream didn't finish is dropped."""
    position = len(codecs.BOM_UTF8) if body.startswith(codecs.BOM_UTF8) else 0
    if b"\r" not in body:  # nearly every stream is a row of plain events, which need no state
        while body.startswith(PLAIN_EVENT, position):
            end = body.find(b"\n", position)
            if end < 0 or not body.startswith(b"\n\n", end):
                break
            if end > position + len(PLAIN_EVENT):
                yield body[position + len(PLAIN_EVENT) : end], end + 2
            position = end + 2
    data: list[bytes] = []
    kind = b""
    while line := LINE.match(body, position):
        position = line.end()
        name, _, value = line[1].partition(b":")
        if name == b"data":
            data.append(value.removeprefix(b" "))
        elif name == b"event":
            kind = value.removeprefix(b" ")
        elif not line[1]:
            text = b"\n".join(data)
            if kind == b"error" and data:
                yield ERROR_EVENT % json.dumps(text.decode(errors="replace")).encode(), position
            elif text.strip():
                yield text, position
            data, kind = [], b""


def json_lines(body: bytes) -> Iterator[Payload]:
    for line in re.finditer(rb"[^\n]+\n?", body):
        if line[0].strip():
            yield line[0], line.end()
