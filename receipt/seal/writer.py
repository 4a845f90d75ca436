"""Writes a bundle's own files: the record streams, the manifest and its signature."""

import hashlib
import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import orjson

from receipt.schemas import MANIFEST, PREDICATE_TYPE, SIGNATURE, STATEMENT_TYPE, limits
from receipt.schemas.compression import zstd
from receipt.seal.signing import SigningKey

# So that a commit neither alters nor drops a file.
GIT_FILES = {".gitattributes": "* -text\n", ".gitignore": "!*\n"}
COMPRESSION: dict[int, int] = {
    zstd.CompressionParameter.compression_level: 6,
    # A suite resends long prompts far apart.
    zstd.CompressionParameter.window_log: limits.WINDOW_LOG,
    zstd.CompressionParameter.enable_long_distance_matching: 1,
}


class Written(NamedTuple):
    records: int
    size: int
    longest: int


def write_records(path: Path, records: Iterable[Mapping[str, Any]]) -> Written:
    count = size = longest = 0
    with zstd.ZstdFile(path, "w", options=COMPRESSION) as file:
        file.write(b"")  # so that even no records make a frame that every tool reads
        for record in records:
            length = file.write(orjson.dumps(record, option=orjson.OPT_APPEND_NEWLINE))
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
