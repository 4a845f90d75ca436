"""Copies logs and attachments into a bundle, redacted, a block at a time."""

import codecs
import os
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import IO

from receipt.redact.archives import Repacker, Unsearchable, is_packed
from receipt.redact.edits import Reader
from receipt.redact.redactor import Redactor

BLOCK_BYTES = 1 << 22
HELD_BYTES = 1 << 14  # longer than any secret or private key
UTF_16_MARKS = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)


def _pieces(file: IO[bytes], ends: Sequence[int]) -> Iterator[tuple[bytes, bool]]:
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
    def learn(source: Path, target: Path | None = None) -> None:
        with source.open("rb") as file:
            for piece, _ in _pieces(file, ()):
                redactor.learn_from(piece)
        if target:
            target.touch()

    if not is_packed(path):
        return learn(path)
    with suppress(Unsearchable), tempfile.TemporaryDirectory(dir=path.parent.parent) as scratch:
        Repacker(Path(scratch), learn, str).repack(path, Path(scratch, "unused"))
    return None


def copy_redacted(
    redactor: Redactor, source: Path, target: Path, ends: Sequence[int] = (), readers: Sequence[Reader] = ()
) -> list[int]:
    """Returns where each of `ends` lies in the copy: at the last line that was whole by then. Raises Unsearchable."""
    target.parent.mkdir(exist_ok=True)
    if is_packed(source):
        Repacker(source.parent.parent, partial(copy_redacted, redactor), redactor.text).repack(source, target)
        return [target.stat().st_size] * len(ends)
    moved = []
    with source.open("rb") as file, target.open("wb") as copy:
        opening = os.pread(file.fileno(), 8192, 0)
        text = b"\0" not in opening or (source.parent.name == "logs" and not opening.startswith(UTF_16_MARKS))
        for piece, at_end in _pieces(file, ends):
            copy.write(redactor.log(piece, readers) if text else redactor.binary(piece))
            if at_end:
                moved.append(copy.tell())
        return [*moved[:-1], copy.tell()] if moved else []
