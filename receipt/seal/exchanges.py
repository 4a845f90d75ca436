"""Turns the journal's traffic into the records of exchanges.jsonl.zst."""

import base64
import pickle
import re
from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import lru_cache, partial
from itertools import accumulate, pairwise
from typing import IO, Any

from receipt.redact.edits import Reader
from receipt.redact.redactor import REMOVED, Redactor
from receipt.redact.secrets import header_secrets, text_secrets
from receipt.redact.split_secrets import without_split_secrets
from receipt.schemas import REPORTED_METHOD, dialect_of
from receipt.schemas.compression import UnreadableEncoding, content_encoding, decode_content
from receipt.seal.redacting import FIELD_NAMES
from receipt.seal.sizes import BodySizes
from receipt.seal.traffic import Exchange, Headers
from receipt.seal.writer import as_text

# An allow list: any other header may be a credential under a name that nobody foresaw.
KEPT_HEADERS = re.compile(
    r"accept(-encoding)?|anthropic-(version|beta)|cache-control|connection|content-(type|length|encoding)|date|expect|host"
    r"|keep-alive|retry-after|server|transfer-encoding|upgrade|user-agent|(x-)?request-id|x-powered-by|x-sglext-[\w-]+",
    re.IGNORECASE,
)
LABEL_PREFIX = "x-receipt-"
MODEL_NAME = re.compile(rb'"model":\s*"(?:[^"]*/)?([^"/]+)"')
MODEL_FIELD = re.compile(rb'("model":\s*")([^"/]*/(?:[^"\\]|\\[^"])*)')


class Exchanges:
    """Reads the traffic twice. The first pass learns every secret and the order in which requests started, and the
    second redacts and writes. In between, the exchanges wait in the file `spool` and not in memory."""

    def __init__(self, traffic: Iterable[Exchange], kept: set[str], redactor: Redactor, spool: IO[bytes]) -> None:
        self._redactor, self._spool = redactor, spool
        self._index: list[tuple[int, int, str]] = []
        self._secret_prompted = False
        self._model_paths: dict[bytes, bytes] = {}
        self._metadata = lru_cache(1024)(redactor.metadata)  # nearly every exchange repeats its headers and address
        self._text = lru_cache(1024)(redactor.text)
        self.kept = set(kept)
        self.unreadable = self.generations = 0
        self.sizes = BodySizes()
        for exchange in traffic:
            generation = dialect_of(exchange.method, exchange.target)
            if generation:
                self.kept.add(exchange.address)
                self.generations += 1
            self._learn(exchange, bool(generation))
            self._index.append((exchange.start_ns, spool.tell(), exchange.address))
            pickle.dump(exchange, spool)
            exchange.body = b""  # an open connection still holds its last exchange
        redactor.spare_echoes(self._prompts_and_replies())

    def _prompts_and_replies(self) -> Iterator[bytes]:
        for _, offset, _ in self._index:
            exchange = self._load(offset)
            if dialect_of(exchange.method, exchange.target):
                sent = bytes(exchange.request_body)
                with suppress(UnreadableEncoding):
                    yield _plain(exchange.request_headers, sent, [len(sent)])[0]
                    yield _plain(exchange.headers, exchange.body, exchange.read_ends)[0]

    def _learn(self, exchange: Exchange, generation: bool) -> None:
        for name, value in (*exchange.request_headers, *exchange.headers):
            self._redactor.learn_secrets(header_secrets(name, value))
            if name.lower() == f"{LABEL_PREFIX}expect" and exchange.method == REPORTED_METHOD:
                self._redactor.sought_in_evidence.add(value.encode("latin-1"))
        self._redactor.learn_secrets(text_secrets(exchange.target))
        with suppress(UnreadableEncoding):
            sent = bytes(exchange.request_body)
            request, _ = _plain(exchange.request_headers, sent, [len(sent)])
            self._redactor.learn_from_body(request)
            if generation and (model := MODEL_NAME.search(request)):
                self._redactor.own_names.add(model[1])
        if exchange.way == "reported":  # the suite wrote this reply itself, and may have added fields of its own
            self._redactor.learn_from_body(exchange.body)
        elif not generation:
            # The answer to a POST may be a rendered prompt, where words such as `key=` are only the prompt's text.
            learn = self._redactor.learn_from if exchange.method == "GET" else self._redactor.learn_from_body
            with suppress(UnreadableEncoding):
                learn(_plain(exchange.headers, exchange.body, exchange.read_ends)[0])

    def records(self, server_at: Callable[[str, float], int]) -> Iterator[dict[str, Any]]:
        offsets = [offset for _, offset, address in sorted(self._index) if address in self.kept]
        for number, offset in enumerate(offsets, start=1):
            yield {"id": number, **self._record(self._load(offset), server_at)}

    def _load(self, offset: int) -> Exchange:
        self._spool.seek(offset)
        exchange: Exchange = pickle.load(self._spool)
        return exchange

    def _record(self, exchange: Exchange, server_at: Callable[[str, float], int]) -> dict[str, Any]:
        redactor = self._redactor
        server = None if exchange.connected_ns is None else server_at(exchange.address, exchange.connected_ns / 1e9)
        generation = bool(dialect_of(exchange.method, exchange.target))
        sent, secrets_before = bytes(exchange.request_body), redactor.counts["secret"]
        generated = redactor.evidence if exchange.method == REPORTED_METHOD else redactor.secrets
        scrub: Callable[[bytes], bytes] = partial(self._generated, generated) if generation else redactor.metadata
        request, _ = self._message(exchange.request_headers, sent, [len(sent)], scrub)
        prompted = generation and redactor.counts["secret"] > secrets_before
        self._secret_prompted |= prompted
        start_us = last_us = exchange.start_ns // 1000
        response = None
        if exchange.status:
            if exchange.method == "GET":
                scrub = partial(redactor.log, readers=[Reader(FIELD_NAMES, FIELD_NAMES)])
            elif generation and exchange.status == 200:
                scrub = partial(self._reply, scrub, prompted)
            else:
                scrub = redactor.metadata
            response, ends = self._message(exchange.headers, exchange.body, exchange.read_ends, scrub)
            # Times stamped on different cores can be slightly out of order.
            times = list(accumulate((time_ns // 1000 for time_ns in exchange.read_ns), max, initial=start_us))
            last_us = times[-1]
            response["status"] = exchange.status
            response["read_bytes"] = [end - start for start, end in pairwise([0, *ends])]
            response["read_us"] = [later - earlier for earlier, later in pairwise(times)]
        return {
            "server": server,
            "address": self._text(exchange.address),
            "way": exchange.way,
            "start_s": start_us / 1e6,
            "end_s": max(exchange.end_ns // 1000, last_us) / 1e6,
            "ended_by": exchange.ended_by,
            "request": {"method": exchange.method, "target": self._target(exchange.target, generation), **request},
            "response": response,
        }

    def _target(self, target: str, generation: bool) -> str:
        """User and host names are left in a path: redacting a user called `chat` would change the route."""
        path, mark, query = target.partition("?")
        scrub = self._redactor.query if generation else self._redactor.text
        return self._redactor.label(path) + (mark and scrub(mark + query))

    def _generated(self, scrub: Callable[[bytes], bytes], body: bytes) -> bytes:
        """Only known secrets are taken out of a prompt or reply, and private names out of its `model` field."""
        body = scrub(body)
        for field, path in dict.fromkeys(MODEL_FIELD.findall(body)):  # once, though every event of a stream repeats it
            body = body.replace(field + path + b'"', field + self._model_path(path) + b'"')
        return body

    def _model_path(self, path: bytes) -> bytes:
        """Different paths stay different once redacted, because a tool call may have a `model` field of its own."""
        if path not in self._model_paths:
            absolute = path.startswith((b"/", b"\\/"))
            clean = self._redactor.metadata(path, addresses=False) if absolute else self._redactor.homes(path)
            while clean in self._model_paths.values():
                clean += b"_"
            self._model_paths[path] = clean
        return self._model_paths[path]

    def _reply(self, scrub: Callable[[bytes], bytes], prompted: bool, body: bytes) -> bytes:
        if self._secret_prompted:  # a model can repeat only a secret that someone has told it
            body, count = without_split_secrets(body, self._redactor.known, prompted)
            self._redactor.counts["secret"] += count
        return scrub(body)

    def _message(
        self, headers: Headers, body: bytes, ends: list[int], scrub: Callable[[bytes], bytes]
    ) -> tuple[dict[str, Any], list[int]]:
        try:
            plain, plain_ends = _plain(headers, body, ends)
        except UnreadableEncoding:  # it can't be searched for secrets, so it can't be published
            self.unreadable += 1
            body, ends = b"", [0] * len(ends)
        else:
            self.sizes.add(headers, plain, len(ends))
            if (clean := scrub(plain)) != plain:
                body, ends = clean, _moved(plain_ends, plain, clean)
                headers = [(name, value) for name, value in headers if name.lower() != "content-encoding"]
        message: dict[str, Any] = {"headers": [[name, self._header(name, value)] for name, value in headers]}
        try:
            return message | {"body": as_text(body)}, ends
        except UnicodeDecodeError:
            return message | {"body": as_text(base64.b64encode(body)), "base64": True}, ends

    def _header(self, name: str, value: str) -> str:
        if name.lower().startswith(LABEL_PREFIX):
            sent = self._redactor.secrets(value.encode("latin-1"))
            return (sent if name.lower().endswith("expect") else self._redactor.homes(sent)).decode("latin-1")
        if name.lower() == "host":
            return self._text(value)
        if KEPT_HEADERS.fullmatch(name):
            return self._metadata(value.encode("latin-1"), short_names=False).decode("latin-1")
        self._redactor.counts["header"] += 1
        return REMOVED


def _plain(headers: Headers, body: bytes, ends: list[int]) -> tuple[bytes, list[int]]:
    encoding = content_encoding(headers)
    return decode_content(encoding, body, ends) if encoding and body else (body, ends)


def _moved(ends: list[int], old: bytes, new: bytes) -> list[int]:
    """Where each read ends after redaction has changed the body. A line stays with the read that completed it."""
    old_lines, new_lines = ([0, *(match.end() for match in re.finditer(b"\n", body)), len(body)] for body in (old, new))
    moved = []
    for end in ends:
        line = min(bisect_left(old_lines, end), len(new_lines) - 1)
        moved.append(new_lines[line if old_lines[line] == end else max(0, line - 1)])
    return [*moved[:-1], len(new)] if moved else []
