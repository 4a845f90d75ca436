"""A copy of a bundle in a temporary folder, and the ways to alter it."""

import base64
import json
import os
import re
import shutil
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

from receipt.auditors import Bundle, Exchange, Generation, Record
from receipt.auditors.for_senders import engine_json, is_event_stream, json_lines, read_reply, server_sent_events
from receipt.schemas import EVENTS, EXCHANGES, MANIFEST, REPORTED_METHOD, SIGNATURE
from receipt.schemas.compression import zstd
from receipt.seal.signing import throwaway_key
from receipt.seal.writer import GIT_FILES, sign_manifest, write_manifest


def unpack(bundle: Bundle, folder: Path) -> None:
    for name, blocks in bundle.contents():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        with (folder / name).open("wb") as file:
            file.writelines(blocks)


class Copy:
    """A bundle to corrupt. Its files are links to the original's until they are written, so a large log is free."""

    def __init__(self, bundle: Bundle, original: Path, folder: Path) -> None:
        self._bundle = bundle
        self.folder = Path(shutil.copytree(original, folder, copy_function=os.link))
        self.predicate: Record = json.loads(self.read(MANIFEST))["predicate"]

    def read(self, name: str) -> bytes:
        return (self.folder / name).read_bytes()

    def remove(self, name: str) -> None:
        (self.folder / name).unlink(missing_ok=True)

    def write(self, name: str, data: bytes) -> None:
        self.remove(name)
        (self.folder / name).write_bytes(data)

    def sign_again(self) -> None:
        self.remove(SIGNATURE)
        sign_manifest(self.folder, throwaway_key())

    def seal_again(self) -> None:
        """Give it the right hashes and a good signature, so that only the auditor's reasoning can refuse it."""
        for name in (MANIFEST, *GIT_FILES):
            self.remove(name)
        write_manifest(self.folder, self.predicate)
        self.sign_again()

    def _edit(self, name: str, lines: Iterable[int], edit: Callable[[Record], object]) -> None:
        """Apply `edit` to these lines of a file of records. A record that it empties is dropped."""
        chosen = set(lines)
        self.remove(name)
        with zstd.ZstdFile(self.folder / name, "w", level=1) as file:
            for number, line in enumerate(self._bundle.lines(name), start=1):
                if number in chosen:
                    edit(record := json.loads(line))
                    line = json.dumps(record).encode() if record else b""
                file.write(line + b"\n" if line else b"")

    def edit_exchanges(self, ids: Iterable[int], edit: Callable[[Record], object]) -> None:
        self._edit(EXCHANGES, ids, edit)

    def edit_events(self, edit: Callable[[Record], object]) -> None:
        self._edit(EVENTS, range(1, self.predicate["counts"]["events"] + 1), edit)

    def edit_event(self, event: Record, **changes: Any) -> None:
        def edit(record: Record) -> None:
            if record == event:
                record.update(changes)

        self.edit_events(edit)

    def edit_replies(self, generations: Iterable[Generation], edit: Callable[[Record], object]) -> None:
        """Apply `edit` to every JSON object in these replies, at any depth, whatever their API."""
        self.edit_exchanges((g.id for g in generations), lambda record: set_body(record, _edited(record, edit)))


def plain_body(record: Record) -> bytes:
    return Exchange(record).plain_response()[0]


def set_body(record: Record, body: bytes) -> None:
    response = record["response"]
    response["headers"] = [header for header in response["headers"] if header[0].lower() != "content-encoding"]
    response |= {"body": base64.b64encode(body).decode(), "base64": True}
    response |= {"read_bytes": [len(body)], "read_us": [sum(response["read_us"])]}


def _objects(value: Any) -> Iterator[Record]:
    """Every JSON object in a value, at any depth."""
    if isinstance(value, dict):
        yield value
        value = list(value.values())
    if isinstance(value, list):
        for item in value:
            yield from _objects(item)


def _with_implied_fields(body: bytes) -> bytes:
    """A reported line may leave out its text and its length, which the auditor then takes from its tokens."""
    reply = read_reply("reported", body)
    implied = {"content": "".join(reply.choices[0].content), "completion_tokens": reply.completion_tokens}
    return json.dumps(engine_json(body) | implied).encode()


def _edited(record: Record, edit: Callable[[Record], object]) -> bytes:
    body = plain_body(record)
    if record["request"]["method"] == REPORTED_METHOD:
        body = _with_implied_fields(body)
    if is_event_stream(body):
        texts, frame = [text for text, _ in server_sent_events(body)], b"data: %b\n\n"
    elif re.search(rb"\}\r?\n\{", body):  # one object a line, as Ollama streams
        texts, frame = [text for text, _ in json_lines(body)], b"%b\n"
    else:
        texts, frame = [body], b"%b\n"
    for index, text in enumerate(texts):
        if text.strip() != b"[DONE]":
            event = engine_json(text)
            for found in _objects(event):
                edit(found)
            texts[index] = json.dumps(event).encode()
    return b"".join(frame % text for text in texts)
