"""Writes a bundle's own files: the record streams, the manifest and its signature."""

import codecs
import hashlib
import json
import secrets
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from receipt.schemas import MANIFEST, PREDICATE_TYPE, SIGNATURE, STATEMENT_TYPE, limits
from receipt.schemas.compression import zstd
from receipt.seal.signing import SigningKey

# These keep git from changing or ignoring any file of a bundle that is committed.
GIT_FILES = {".gitattributes": "* -text\n", ".gitignore": "!*\n"}
COMPRESSION: dict[int, int] = {
    zstd.CompressionParameter.compression_level: 6,
    # A suite sends the same long prompt again much later, so the window must be large.
    zstd.CompressionParameter.window_log: limits.WINDOW_LOG,
    zstd.CompressionParameter.enable_long_distance_matching: 1,
}
# For a bundle that is audited once and thrown away. Setting up that window takes longer than a small audit.
SCRATCH: dict[int, int] = {zstd.CompressionParameter.compression_level: 1}
PIECE_BYTES = 1 << 20
PLACEHOLDER = secrets.token_hex(16)  # random, so that no record can hold it


class LongText:
    """UTF-8 text that is written a piece at a time. As a `str` and again as JSON it could take six times its size."""

    def __init__(self, data: bytes) -> None:
        self.data = data

    def pieces(self) -> Iterator[str]:
        starts = range(0, len(self.data), PIECE_BYTES)
        return codecs.iterdecode((self.data[start : start + PIECE_BYTES] for start in starts), "utf-8")


def as_text(data: bytes) -> str | LongText:
    """A value that `write_records` writes as a JSON string. Raises UnicodeDecodeError if the data is not UTF-8."""
    if len(data) <= PIECE_BYTES:
        return data.decode()
    text = LongText(data)
    for _ in text.pieces():  # decoding is the check
        pass
    return text


def _line_in_pieces(record: Mapping[str, Any]) -> Iterator[bytes]:
    """The same bytes that msgspec would write for the whole record."""
    long_texts: list[LongText] = []

    def set_aside(text: LongText) -> str:
        long_texts.append(text)
        return PLACEHOLDER

    line = msgspec.json.encode(record, enc_hook=set_aside) + b"\n"
    first, *rest = line.split(PLACEHOLDER.encode()) if long_texts else [line]
    yield first
    for text, following in zip(long_texts, rest, strict=True):
        yield from (msgspec.json.encode(piece)[1:-1] for piece in text.pieces())
        yield following


class Written(NamedTuple):
    records: int
    size: int
    longest: int


def write_records(
    path: Path, records: Iterable[Mapping[str, Any]], options: Mapping[int, int] = COMPRESSION
) -> Written:
    count = size = longest = 0
    with zstd.ZstdFile(path, "w", options=options) as file:
        file.write(b"")  # so that even no records make a frame that every tool reads
        for line in map(_line_in_pieces, records):  # so that each record is freed before the next is made
            length = sum(map(file.write, line))
            count, size, longest = count + 1, size + length, max(longest, length)
    return Written(count, size, longest)


def write_manifest(folder: Path, predicate: Mapping[str, Any]) -> None:
    """List every file now in `folder` with its hash."""
    for name, text in GIT_FILES.items():
        (folder / name).write_text(text)
    subject = []
    for path in sorted(folder.rglob("*")):
        name = path.relative_to(folder).as_posix()
        if path.is_file() and name not in (MANIFEST, SIGNATURE):
            with path.open("rb") as file:
                subject.append({"name": name, "digest": {"sha256": hashlib.file_digest(file, "sha256").hexdigest()}})
    statement = {"_type": STATEMENT_TYPE, "subject": subject, "predicateType": PREDICATE_TYPE, "predicate": predicate}
    (folder / MANIFEST).write_text(json.dumps(statement, indent=1) + "\n")


def sign_manifest(folder: Path, key: SigningKey) -> None:
    (folder / SIGNATURE).write_bytes(key.sign((folder / MANIFEST).read_bytes()))
