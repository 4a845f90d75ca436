"""Zstandard, which joined the standard library in Python 3.14, and HTTP's content encodings."""

import sys
import zlib
from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import Any

from receipt.schemas import limits

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

__all__ = ["READ_OPTIONS", "UnreadableEncoding", "content_encoding", "decode_content", "zstd"]

READ_OPTIONS: dict[int, int] = {zstd.DecompressionParameter.window_log_max: limits.WINDOW_LOG}


class UnreadableEncoding(Exception):
    """A content encoding that we don't know, a damaged one, or one that unpacks past the limit."""


def content_encoding(headers: Iterable[Sequence[str]]) -> str:
    """Empty for a plain body."""
    named = ",".join(value.strip().lower() for name, value in headers if name.lower() == "content-encoding")
    return "" if named == "identity" else named


def decode_content(encoding: str, body: bytes, read_ends: Sequence[int]) -> tuple[bytes, list[int]]:
    """Undo a content encoding, read by read. Returns the plain body, and where each read ends in it."""
    if encoding not in ("gzip", "x-gzip", "deflate", "zstd"):
        raise UnreadableEncoding(f"the content encoding {encoding!r} is not one that receipt reads")
    plain, ends, decoder = bytearray(), [], None
    try:
        for start, end in pairwise([0, *read_ends]):
            data = body[start:end]
            while data:  # several members may follow each other
                decoder = _decoder(encoding, body) if decoder is None or decoder.eof else decoder
                plain += decoder.decompress(data, limits.RECORD_BYTES + 1 - len(plain))
                if len(plain) > limits.RECORD_BYTES:
                    raise UnreadableEncoding("the body unpacks past the limit RECORD_BYTES")
                data = decoder.unused_data if decoder.eof else b""
            ends.append(len(plain))
    except (zlib.error, zstd.ZstdError) as error:
        raise UnreadableEncoding(f"the {encoding} body is damaged") from error
    return bytes(plain), ends


def _decoder(encoding: str, body: bytes) -> Any:
    if encoding == "zstd":
        return zstd.ZstdDecompressor(options=READ_OPTIONS)
    bare = encoding == "deflate" and body[0] & 0x0F != 8  # some servers leave out zlib's header
    return zlib.decompressobj(-zlib.MAX_WBITS if bare else zlib.MAX_WBITS + 32)
