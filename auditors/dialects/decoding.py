"""Feeds a reply's body to its dialect, whole or event by event. No input makes it raise.

Servers send OpenAI's shape on all sorts of routes, so whatever has `choices` is read as that.
"""

import math
from collections.abc import Callable, Iterable
from typing import Any

import msgspec

from receipt.auditors.bundle.long_json import reply_json
from receipt.auditors.dialects import chat
from receipt.auditors.dialects.dialect import Dialect
from receipt.auditors.dialects.remainder import TooLong
from receipt.auditors.dialects.reply import FAILED_FINISHES, Choices, Event, Reply, object_text
from receipt.auditors.dialects.streams import DONE, Payload, is_event_stream, json_lines, server_sent_events
from receipt.schemas import limits

# A dialect indexes and iterates as its API allows, so one of these errors means that the body is not that API's.
WRONG_SHAPE = (AttributeError, KeyError, IndexError, TypeError, ValueError, OverflowError, RecursionError)


def decode_reply(dialect: Dialect, body: bytes, full_tokens: float = math.inf) -> Reply:
    """Read a body that has no content encoding. If it can't be read, the reply says why.

    Only the first `full_tokens` of each choice are sure to keep their alternatives.
    """
    reply = Reply(Choices(full_tokens))
    try:
        if is_event_stream(body):
            _read_events(reply, dialect, server_sent_events(body), len(body))
        elif dialect.json_lines and b"}\n{" in body.replace(b"\r", b""):
            _read_events(reply, dialect, json_lines(body), len(body))
        elif body and not body.isspace():
            _read_whole(reply, dialect, body)
        reply.add_up_parts()
        _check_types(reply)
    except TooLong as limit:
        return Reply(unreadable=f"too long: it passes the limit {limit} of {getattr(limits, str(limit)):,}")
    except WRONG_SHAPE as error:
        cause = f"not JSON ({error})" if isinstance(error, ValueError) else "not shaped like a reply of this API"
        try:
            _check_types(reply)  # what came before a cut is still worth showing
        except WRONG_SHAPE:
            reply = Reply()
        reply.unreadable = cause
    for index, choice in reply.choices.items():
        if choice.ended_at not in (None, sum(map(len, choice.content))):  # a client may have stopped reading there
            reply.remainder.keep_envelope(("choices", index), {"first_end": choice.ended_at})
        if choice.finish in FAILED_FINISHES:
            reply.error = reply.error or f"the finish reason is {choice.finish}"
    return reply


def _read_events(reply: Reply, dialect: Dialect, payloads: Iterable[Payload], size: int) -> None:
    read = dialect.read
    # A body this small can't pass the limit on values, so its events skip that check.
    parse: Callable[[bytes], Any] = msgspec.json.decode if size <= limits.RECORD_VALUES else reply_json
    done = False
    for text, end in payloads:
        try:
            event = parse(text)
        except (ValueError, RecursionError):
            if text.lstrip().startswith(DONE):  # OpenAI's clients accept anything after it.
                reply.ended |= dialect.ends_with_done or reply.last_finished is not None
                done = True
                continue
            event = _lenient_json(text, reply)
        if type(event) is not dict and reply.has_finished():
            continue
        if "error" in event or event.get("type") == "error":
            if done and reply.has_finished():  # No client reads this far.
                continue
            _read_error(reply, event)
        (chat.read if "choices" in event else read)(reply, event)
        if reply.first_output_end is None and reply.has_output():
            reply.first_output_end = end


def _lenient_json(text: bytes, reply: Reply) -> Any:
    """An event that strict JSON refuses. Litter after the reply has finished is None, and no fault of the reply."""
    try:
        return reply_json(text)
    except ValueError:
        if reply.has_finished():
            return None
        raise


def _read_whole(reply: Reply, dialect: Dialect, body: bytes) -> None:
    whole = reply_json(body)
    for index, event in enumerate(whole if isinstance(whole, list) else [whole]):  # a batch of prompts
        if "error" in event or "error" in (event.get("type"), event.get("object")):
            _read_error(reply, event)
        (chat.read if "choices" in event else dialect.read)(reply, {"index": index, **event})
    if reply.has_output():
        reply.first_output_end = len(body)
    if not (reply.choices or reply.error or whole in ({}, []) or "choices" in whole):
        raise TypeError
    reply.ended |= not dialect.json_lines or "choices" in whole


def _read_error(reply: Reply, event: Event) -> None:
    if error := event.get("error", event):
        reply.error = object_text(error.get("message") or error if isinstance(error, dict) else error)


def _check_types(reply: Reply) -> None:
    """Dialects take values on trust, for speed. This checks their types once, at the end."""
    for choice in reply.ordered():
        choice.content, choice.reasoning = ["".join(choice.content)], ["".join(choice.reasoning)]
        for call in choice.calls.values():
            "".join([call.name, call.comparable_arguments()])
        if set(map(type, choice.token_ids())) - {int}:
            raise TypeError
    if not isinstance(reply.engine_fingerprint, str | None):
        raise TypeError
