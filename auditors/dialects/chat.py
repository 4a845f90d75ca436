"""OpenAI's chat API, with what vLLM, SGLang, llama.cpp and TensorFold add to it."""

from itertools import repeat
from typing import Any

from receipt.auditors.bundle.long_json import LongList
from receipt.auditors.dialects.dialect import Dialect
from receipt.auditors.dialects.reply import Choice, Event, Reply, object_text
from receipt.auditors.dialects.tokens import Token, read_token
from receipt.schemas.engines import engines

FINGERPRINT_KEYS = [engine.fingerprint_key for engine in engines().values() if engine.fingerprint_key]
PLAIN_KEYS = frozenset(["choices", "id", "object", "created", "model", "system_fingerprint"])
READ_KEYS = PLAIN_KEYS | {"sglext", "prompt_logprobs", "error", *FINGERPRINT_KEYS}
PLAIN_CHOICE_KEYS = frozenset(["index", "delta", "message", "finish_reason", "logprobs"])
READ_CHOICE_KEYS = PLAIN_CHOICE_KEYS | {"text", "token_ids", "response_token_ids", "prompt_logprobs"}
READ_MESSAGE_KEYS = ("role", "content", "refusal", "reasoning_content", "reasoning", "tool_calls", "function_call")
REASONING_KEYS = ("reasoning_content", "reasoning")
CONTENT_KEY = frozenset(["content"])
CALL_BODIES = ("function", "custom")
READ_LOGPROB_KEYS = ("content", "tokens", "token_logprobs", "top_logprobs", "text_offset")


def read(reply: Reply, event: Event) -> None:
    """Add a chunk or a whole reply. The commonest chunk, which holds only text, takes the shortest path.

    vLLM and SGLang send many fields that are null in every chunk. Passing over those saves most of their cost.
    """
    for sent in event.get("choices") or ():
        choice = reply.choices[index := sent.get("index") or 0]
        if message := sent.get("delta") or sent.get("message"):
            name = "content" if len(message) == 1 and "content" in message else _only_field(message)
            if name == "content" and type(text := message[name]) is str:
                choice.content.append(text)
            elif name in REASONING_KEYS and type(text := message[name]) is str:
                choice.reasoning.append(text)
            else:
                _read_message(reply, index, message)
        if logprobs := sent.get("logprobs"):
            if type(logprobs) is dict and len(logprobs) == 1 and "content" in logprobs:
                choice.add_logprobs(logprobs["content"])
            else:
                _read_logprobs(reply, index, logprobs)
        if not PLAIN_CHOICE_KEYS.issuperset(sent) and _has_other(sent, PLAIN_CHOICE_KEYS):
            choice.content.append(sent.get("text") or "")
            choice.ids += sent.get("token_ids") or sent.get("response_token_ids") or ()
            if scored := sent.get("prompt_logprobs"):
                _read_prompt_logprobs(choice, scored)
            reply.remainder.keep_envelope(("choices", index), sent, READ_CHOICE_KEYS)
        if finish := sent.get("finish_reason"):
            choice.end(finish)
            reply.last_finished = index
    if not PLAIN_KEYS.issuperset(event) and _has_other(event, PLAIN_KEYS):
        _read_envelope(reply, event)


def _has_other(fields: Event, plain: frozenset[str]) -> bool:
    """Whether any field but the plain ones has a value."""
    for name in fields:  # noqa: SIM110 - with any() this takes twice as long
        if name not in plain and fields[name] is not None:
            return True
    return False


def _only_field(message: Event) -> str:
    """The name of the one field that a message holds, apart from nulls and the usual role. Empty if it holds more."""
    only = ""
    for name, value in message.items():
        if value is not None and not (name == "role" and value == "assistant"):
            if only or not name:
                return ""
            only = name
    return only


def _read_message(reply: Reply, index: int, message: Event) -> None:
    choice, place, content = reply.choices[index], ("choices", index, "message"), message.get("content") or ""
    choice.content.append(content if isinstance(content, str) else "")
    for part in () if isinstance(content, str) else content:
        choice.content.append(part.get("text") or "")
        if part.get("type") != "text" or len(part) > 2:
            reply.remainder.keep_output((*place, "content"), part, ("text", "type"))
    choice.content.append(message.get("refusal") or "")
    first, second = message.get("reasoning_content"), message.get("reasoning")
    choice.reasoning.append(first or second or "")
    legacy = [{"index": 0, "function": message["function_call"]}] if message.get("function_call") else []
    for sent in message.get("tool_calls") or legacy:
        _read_call(reply, index, sent)
    reply.remainder.keep_output(place, message, READ_MESSAGE_KEYS)
    reply.remainder.keep_role(place, message)
    if first and second and first != second:  # some engines send the reasoning under both names
        reply.remainder.keep_output(place, {"reasoning": second})


def _read_call(reply: Reply, index: int, sent: Event) -> None:
    body = sent.get("function") or sent.get("custom") or {}
    call = reply.choices[index].call_for(sent.get("index"), sent.get("id"), body.get("name"))
    if (arguments := body.get("arguments", body.get("input"))) is not None:
        call.arguments += object_text(arguments)
    place = "choices", index, "message", "tool_calls", call.number
    reply.remainder.keep_output(place, body, ("name", "arguments", "input"))
    reply.remainder.keep_output(place, sent, ("function", "type") if sent.get("type") == "function" else CALL_BODIES)


def _read_logprobs(reply: Reply, index: int, logprobs: Any) -> None:
    choice = reply.choices[index]
    if isinstance(logprobs, (list, LongList)):  # Some engines send the entries, or only their numbers, in a bare list.
        has_entries = any(isinstance(item, dict) for item in logprobs)
        logprobs = {"content" if has_entries else "token_logprobs": logprobs}
    choice.add_logprobs(logprobs.get("content"))
    if "content" not in logprobs or (len(logprobs) > 1 and _has_other(logprobs, CONTENT_KEY)):
        choice.add_logprobs(logprobs.get("refusal"))
        texts, values = logprobs.get("tokens") or repeat(None), logprobs.get("token_logprobs") or ()
        for token in map(_listed_token, texts, values, logprobs.get("top_logprobs") or repeat(None)):
            choice.add_token(token)
        reply.remainder.keep_envelope(("choices", index, "logprobs"), logprobs, (*READ_LOGPROB_KEYS, "refusal"))


def _listed_token(name: Any, logprob: Any, alternatives: Any) -> Token:
    """An old mlx-lm names a token by its ID, and each alternative by a pair of an ID and a logprob."""
    if type(name) is not int:
        return read_token(name, None, logprob, alternatives)
    rows = [{"id": number, "logprob": value} for number, value in alternatives or ()]
    return read_token(None, name, logprob, rows or None)


def _read_prompt_logprobs(choice: Choice, positions: list[Any]) -> None:
    """Each position is a logprob, or maps token IDs to theirs. The prompt's own token is first, or ranks below all."""
    for position in (position for position in positions if position is not None):
        if not isinstance(position, dict):
            choice.add_token(read_token(None, None, position, None), of_prompt=True)
        elif position:
            listed = [(number, row if isinstance(row, dict) else {"logprob": row}) for number, row in position.items()]
            number, own = next((both for both in listed if (both[1].get("rank") or 0) > len(listed)), listed[0])
            rows = [{"id": number, "logprob": row["logprob"]} for number, row in listed]
            choice.add_token(read_token(number, None, own["logprob"], rows), of_prompt=True)


def _read_envelope(reply: Reply, event: Event) -> None:
    sent, timings = event.get("choices") or [], event.get("timings")
    # Counts belong to one choice where they come with its own chunk, or follow its end as llama.cpp's timings do.
    part = reply.last_finished if timings and not sent else None
    if len(sent) == 1:
        part = sent[0].get("index") or 0
    read_timings(reply, timings, part)
    if usage := event.get("usage"):
        details = usage.get("prompt_tokens_details") or {}
        reply.count(usage.get("prompt_tokens"), details.get("cached_tokens"), usage.get("completion_tokens"), part)
        reply.usage_keys = tuple(key for key, value in details.items() if value is not None) or reply.usage_keys
        reply.usage = usage
    if isinstance(event.get("logprobs"), list | LongList | dict) and event["logprobs"]:
        _read_logprobs(reply, 0, event["logprobs"])
    if event.get("prompt_logprobs"):
        _read_prompt_logprobs(reply.choices[0], event["prompt_logprobs"])
    if extension := event.get("sglext"):
        for index, ids in enumerate(extension.get("output_ids") or ()):
            reply.choices[index].ids = list(ids)
        if tiers := extension.get("cached_tokens_details"):  # SGLang sends this without --enable-cache-report
            reply.count(cached=sum(tiers.get(tier) or 0 for tier in ("device", "host", "storage")), part=part)
        reply.remainder.keep_envelope(("sglext",), extension, ("output_ids", "cached_tokens_details"))
    for own in filter(None, map(event.get, FINGERPRINT_KEYS)):
        reply.engine_fingerprint = own.get("token_sha256") or own.get("token_sha") or reply.engine_fingerprint
        if own.get("token_ids"):
            reply.choices[0].ids = list(own["token_ids"])
    reply.remainder.keep_envelope((), event, READ_KEYS)


def read_timings(reply: Reply, timings: Event | None, part: int | None) -> None:
    """Take the counts from llama.cpp's `timings`, in which `prompt_n` is only the part that wasn't cached."""
    if timings and "cache_n" in timings:
        reply.count(timings["cache_n"] + timings["prompt_n"], timings["cache_n"], timings.get("predicted_n"), part)


DIALECT = Dialect(read, ends_with_done=True)
