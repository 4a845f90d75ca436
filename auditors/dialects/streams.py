"""Splits a body into its JSON texts: server-sent events, JSON lines, or one whole value.

It works on the whole body, so how the stream was cut into reads can't matter.
"""

import codecs
import io
import json
import re
from collections.abc import Iterator
from itertools import accumulate
from operator import itemgetter

from receipt.auditors.bundle.text import engine_json
from receipt.schemas import limits

SSE_OPENING = re.compile(rb"\s*(?:data|event|id|retry)?:")
LINE = re.compile(rb"([^\r\n]*+)(?:\r\n|\n|\r|\Z)")
DONE = b"[DONE]"
PLAIN_EVENT = b"data: "
OPENING_OF, DATA_OF = itemgetter(slice(len(PLAIN_EVENT))), itemgetter(slice(len(PLAIN_EVENT), -1))
SPLIT_AT_ONCE_BYTES = limits.RECORD_VALUES
ERROR_EVENT = b'{"error": %b}'

Payload = tuple[bytes, int]  # a JSON text, and the offset in the body at which it was whole


def is_event_stream(body: bytes) -> bool:
    """Whether the body opens as server-sent events do."""
    return bool(SSE_OPENING.match(body, len(codecs.BOM_UTF8) if body.startswith(codecs.BOM_UTF8) else 0))


def server_sent_events(body: bytes) -> Iterator[Payload]:
    """The data of each event, by the WHATWG rules. A last event that lacks its blank line counts if it is whole."""
    if len(body) < SPLIT_AT_ONCE_BYTES and b"\r" not in body:
        # Nearly every stream is a row of one-line events, each followed by a blank line. Those can be split with no
        # loop in Python. On events with logprobs, `readlines` is three times as fast as `split`.
        lines = io.BytesIO(body).readlines()
        events, gaps = lines[::2], lines[1::2]
        if gaps.count(b"\n") == len(events) and set(map(OPENING_OF, events)) == {PLAIN_EVENT}:
            texts = list(map(DATA_OF, events))
            if all(map(bytes.strip, texts)):
                return zip(texts, list(accumulate(map(len, lines)))[1::2], strict=True)
    return _line_by_line(body)


def _line_by_line(body: bytes) -> Iterator[Payload]:
    position = len(codecs.BOM_UTF8) if body.startswith(codecs.BOM_UTF8) else 0
    data: list[bytes] = []
    kind = b""
    for line in LINE.finditer(body, position):  # Its last match is the empty line at the very end.
        position = line.end()
        name, _, value = line[1].partition(b":")
        if name == b"data":
            data.append(value.removeprefix(b" "))
        elif name == b"event":
            kind = value.removeprefix(b" ")
        elif not line[1]:
            text = b"\n".join(data)
            if not line[0] and not _is_whole(text):
                return
            if kind == b"error" and data:
                yield ERROR_EVENT % json.dumps(text.decode(errors="replace")).encode(), position
            elif text.strip():
                yield text, position
            data, kind = [], b""


def _is_whole(text: bytes) -> bool:
    try:
        engine_json(text)
    except ValueError:
        return text.strip() == DONE
    return True


def json_lines(body: bytes) -> Iterator[Payload]:
    """Each line that isn't blank."""
    for line in re.finditer(rb"[^\n]+\n?", body):
        if line[0].strip():
            yield line[0], line.end()
