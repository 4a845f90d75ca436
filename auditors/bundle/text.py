"""Reads text and JSON that a stranger wrote."""

import io
import json
import math
import re
from bisect import bisect_left
from contextlib import suppress
from typing import Any, AnyStr

import msgspec
import webencodings

from receipt.auditors.findings import Rejected, past_limit
from receipt.schemas import limits
from receipt.schemas.errors import ReceiptError

STRING = re.compile(rb'"(?:[^"\\]++|\\.)*+"?', re.DOTALL)


def decode_user_file(data: bytes, name: str) -> str:
    """Decode a text file as editors save it: perhaps with a byte-order mark, with CRLF, or in UTF-16."""
    try:
        text, _ = webencodings.decode(data, "utf-8", errors="strict")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise ReceiptError(f"{name}, line {line}: this is not UTF-8.", "Save the file as UTF-8.") from None
    return io.StringIO(text, newline=None).read()


def well_formed(text: str) -> str:
    """Join or replace half characters, which JSON can spell but neither SQLite nor a terminal accepts."""
    return text if text.isascii() else text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def count_values(text: bytes) -> int:
    """An upper bound on the number of values in a JSON text. Commas and brackets inside strings count too."""
    return text.count(b",") + text.count(b"[") + text.count(b"{")


def too_many_values() -> Rejected:
    """The rejection of a JSON text that would take too much memory to parse."""
    return past_limit("The number of values in one JSON text", "RECORD_VALUES", "schema")


def check_size(data: bytes) -> None:
    """Reject a JSON text with so many values that parsing it would take too much memory."""
    if len(data) > limits.RECORD_VALUES and count_values(data) > limits.RECORD_VALUES:
        strings = data.count(b'"') - data.count(b'\\"') + data.count(b'\\\\"')
        if strings > 2 * limits.RECORD_VALUES or count_values(STRING.sub(b"", data)) > limits.RECORD_VALUES:
            raise too_many_values()


def _no_duplicates(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    record = dict(pairs)
    if len(record) < len(pairs):
        raise ValueError("a key is repeated")
    return record


def _no_constant(name: str) -> None:
    raise ValueError(f"{name} is not a finite number")


def _machine_number(digits: str) -> int | float:
    """An integer beyond 64 bits is a float to most readers, and one beyond those is no number at all."""
    if len(digits) < 21 and -(2**63) <= int(digits) < 2**64:
        return int(digits)
    if math.isinf(float(digits)):
        _no_constant(f"{digits[:20]}…")
    return float(digits)


_STRICT = json.JSONDecoder(object_pairs_hook=_no_duplicates, parse_constant=_no_constant, parse_int=_machine_number)


def strict_json(data: bytes) -> Any:
    """Parse one of the bundle's own records, which must mean the same to every reader. Raises ValueError."""
    check_size(data)
    try:
        with suppress(ValueError, OverflowError):
            value = msgspec.json.decode(data)
            msgspec.msgpack.encode(value)  # which refuses an integer beyond 64 bits, far sooner than a search finds it
            # Spelled as we write it, so no key is repeated.
            if msgspec.json.encode(value) == data:
                return value
        value = _STRICT.decode(data.decode())
        msgspec.json.decode(data)  # which refuses half a character, and a number too large for a float
    except RecursionError:
        raise ValueError(f"it is nested past the limit NESTING of {limits.NESTING}") from None
    return value


def engine_json(data: bytes) -> Any:
    """Parse a body, in which an engine may have written NaN or half a character. Raises ValueError."""
    if len(data) > limits.RECORD_VALUES:
        check_size(data)
    try:
        try:
            return msgspec.json.decode(data)
        except ValueError:
            return json.loads(data.decode("utf-8-sig", "replace"))
    except RecursionError:
        raise ValueError("it is nested too deeply") from None


def shared_length(first: AnyStr, second: AnyStr) -> int:
    """The length of the opening that two texts share."""
    return bisect_left(range(min(len(first), len(second))), True, key=lambda at: first[: at + 1] != second[: at + 1])
