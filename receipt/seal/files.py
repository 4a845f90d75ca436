"""Copies logs and attachments into a bundle, redacted, a block at a time."""

import gzip
import zlib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

from receipt.seal.redaction import Redactor

BLOCK_BYTES = 1 << 22
HELD_BYTES = 1 << 14  # longer than any secret or private key
GZIP = b"\x1f\x8b"
OTHER_ARCHIVES = (b"PK\x03\x04", b"\x28\xb5\x2f\xfd", b"\xfd7zXZ", b"BZh9", b"7z\xbc\xaf")


def _opening(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(8192)


def is_unsearchable(path: Path) -> bool:
    return _opening(path).startswith(OTHER_ARCHIVES)


def _pieces(file: IO[bytes] | gzip.GzipFile, ends: Sequence[int]) -> Iterator[tuple[bytes, bool]]:
    """Pieces that split no secret, each saying whether it is the last before one of `ends`."""
    held, position = b"", 0
    for end in [*ends, None]:
        while data := file.read(BLOCK_BYTES if end is None else max(0, min(BLOCK_BYTES, end - position))):
            position += len(data)
            held += data
            cut = _safe_cut(held)
            yield held[:cut], False
            held = held[cut:]
        yield (held, False) if end is None else (b"", True)


def _safe_cut(data: bytes) -> int:
    key = data.rfind(b"-----BEGIN ")
    if (
        key >= max(0, len(data) - HELD_BYTES)
        and b"PRIVATE KEY-----\n" not in data[data.find(b"\n", key) + 1 or len(data) :]
    ):
        return data.rfind(b"\n", 0, key) + 1
    if (line := data.rfind(b"\n") + 1) or len(data) < 2 * BLOCK_BYTES:
        return line
    return max(data.rfind(mark) for mark in (b"\r", b" ", b'"', b"\0")) + 1 or (
        len(data) if len(data) > 16 * BLOCK_BYTES else 0
    )


def learn_from_file(redactor: Redactor, path: Path) -> None:
    opener: Any = gzip.open if _opening(path).startswith(GZIP) else open
    with suppress(gzip.BadGzipFile, EOFError, zlib.error), opener(path, "rb") as file:
        for piece, _ in _pieces(file, ()):
            redactor.learn_from(piece)


def copy_redacted(redactor: Redactor, source: Path, target: Path, ends: Sequence[int] = ()) -> list[int]:
    """Returns where each of `ends` lies in the copy: at the last line that was whole by then."""
    target.parent.mkdir(exist_ok=True)
    opening = _opening(source)
    if opening.startswith(GZIP) and not ends:
        with (
            suppress(gzip.BadGzipFile, EOFError, zlib.error),
            gzip.open(source) as packed,
            gzip.open(target, "wb") as out,
        ):
            out.writelines(redactor.metadata(piece) for piece, _ in _pieces(packed, ()))
            return []
    # In a picture or a trace, a short name or an address is more likely chance than a leak.
    text = b"\0" not in opening or source.parent.name == "logs"
    moved = []
    with source.open("rb") as file, target.open("wb") as copy:
        for piece, at_end in _pieces(file, ends):
            copy.write(redactor.metadata(piece, names=text, addresses=text))
            if at_end:
                moved.append(copy.tell())
        return [*moved[:-1], copy.tell()] if moved else []
