"""Takes a secret out of a reply that spells it in pieces: across streamed events, or as tokens."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from receipt.redact.edits import distinct
from receipt.redact.known import KnownSecrets

EVENT = re.compile(rb"^(data: ?)?(\{.*\})(?=\r?$)", re.MULTILINE)
TOKEN_KEYS = frozenset(
    "logprobs prompt_logprobs completion_probabilities tokens token_ids prompt_token_ids response_token_ids"  # noqa: SIM905
    " output_ids input_ids output_token_logprobs input_token_logprobs output_top_logprobs context".split()
)
Slot = tuple[Any, Any]  # a container, and the key of a string in it


def without_split_secrets(body: bytes, secrets: KnownSecrets, prompted: bool) -> tuple[bytes, int]:
    """The body and the number of replacements. `prompted` says that its own request held a secret."""
    events = {}
    for match in list(EVENT.finditer(body)):
        with suppress(ValueError, RecursionError):
            events[match.span(2)] = json.loads(match[2])
    if not events:
        with suppress(ValueError, RecursionError):
            events[0, len(body)] = json.loads(body)
    channels: dict[tuple[Any, ...], list[Slot]] = defaultdict(list)
    for event in events.values():
        for path, slot in _strings(event, ()):
            channels[path].append(slot)
    count = sum(_replace(slots, secrets) for slots in channels.values())
    if not count and not prompted:
        return body, 0
    parts, position = [], 0
    for (start, end), event in events.items():
        dropped = _drop_tokens(event)
        parts += [body[position:start], json.dumps(event).encode() if count or dropped else body[start:end]]
        position = end
    return b"".join([*parts, body[position:]]), count


def _strings(value: Any, path: tuple[Any, ...]) -> Iterator[tuple[tuple[Any, ...], Slot]]:
    """Each string with the channel that it belongs to: its path, with `index` telling choices and calls apart."""
    if isinstance(value, dict):
        path += (repr(value.get("index")),)
    for key, item in value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ():
        below = (*path, key) if isinstance(value, dict) else path
        if isinstance(item, str):
            yield below, (value, key)
        elif key not in TOKEN_KEYS:
            yield from _strings(item, below)


def _replace(slots: list[Slot], secrets: KnownSecrets) -> int:
    pieces = [container[key].encode(errors="surrogatepass") for container, key in slots]
    found = distinct(secrets.in_evidence(b"".join(pieces)))
    offset = 0
    for (container, key), piece in zip(slots, pieces, strict=True) if found else ():
        clean = piece
        for edit in reversed(found):
            if edit.start < offset + len(piece) and edit.end > offset:
                mark = edit.placeholder if edit.start >= offset else b""
                clean = clean[: max(0, edit.start - offset)] + mark + clean[edit.end - offset :]
        container[key] = clean.decode(errors="surrogatepass")
        offset += len(piece)
    return len(found)


def _drop_tokens(value: Any) -> bool:
    dropped = False
    if isinstance(value, dict):
        for key in TOKEN_KEYS & value.keys():
            if isinstance(value[key], list | dict):
                value[key], dropped = None, True
    children = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return any([dropped, *(_drop_tokens(child) for child in children)])
