"""Derives a control or a canary from a request, on each API that reports the logprobs of its likeliest tokens."""

import random
import re
from collections.abc import Callable, Iterator
from copy import deepcopy
from typing import Any, TypeGuard

from receipt.auditors.for_senders import Reply
from receipt.schemas import dialect_of
from receipt.send.edits import with_stream
from receipt.send.operations import Request, is_parsed

TOP_LOGPROBS = 10
ASKING_FOR_LOGPROBS: dict[str | None, dict[str, Any]] = {
    "chat": {"logprobs": True, "top_logprobs": TOP_LOGPROBS},
    "ollama": {"logprobs": True, "top_logprobs": TOP_LOGPROBS},
    "completions": {"logprobs": TOP_LOGPROBS},
    "llama": {"n_probs": TOP_LOGPROBS},
}
LIMIT_FIELDS = ("max_completion_tokens", "max_tokens", "n_predict")
BLOCK_TOKENS = 16  # A canary replaces this many tokens, or this share of a prompt that is long.
BLOCK_SHARE = 1 / 12
COPIED_RUN = 4  # A reply that has so many tokens or words in a row from its prompt is copying it.
# These stand for a block of somebody else's prompt. They are common words, which are nearly always one token each.
UNRELATED_WORDS = (
    *("please", "send", "invoice", "number", "before", "because", "our", "manager", "wants", "final", "prices", "and"),
    *("shipping", "dates", "error", "file", "line", "function", "returns", "value", "when", "patient", "takes", "two"),
    *("daily", "with", "water", "team", "scored", "late", "goal", "after", "tax", "rate", "rises", "next", "year"),
)


def with_top_logprobs(request: Request) -> Request:
    """The request, asking for the likeliest tokens at each position where its API can report them."""
    if request.body.get("tools") and request.body.get("stream"):  # llama.cpp refuses the three together
        return request
    if request.body.get("stream") and is_parsed(request.body):
        request = with_stream(request, False)
    return request.changed(**ASKING_FOR_LOGPROBS.get(dialect_of("POST", request.path), {}))


def limited(request: Request, reply_tokens: int) -> Request:
    """The request with another limit on the reply's length."""
    if dialect_of("POST", request.path) == "ollama":
        return request.changed(options=(request.body.get("options") or {}) | {"num_predict": reply_tokens})
    fields = [name for name in LIMIT_FIELDS if name in request.body] or ["max_tokens"]
    return request.changed(**dict.fromkeys(fields, reply_tokens))


def continued(request: Request, reply: Reply, tokens: int, continue_fields: dict[str, Any]) -> Request | None:
    """The request with the first tokens of its reply moved into the prompt. None if they can't be written there."""
    messages, prompt, choice = request.body.get("messages"), request.body.get("prompt"), reply.ordered()[0]
    if _is_token_ids(prompt):
        ids = choice.token_ids()[:tokens]
        return request.changed(prompt=[*prompt, *ids]) if len(ids) == tokens else None
    text = "".join(str(token.text or "\ufffd") for token in choice.tokens[:tokens])
    if text[-1:].isspace() or "\ufffd" in text:  # Templates trim a last space, and half a character is not text.
        return None
    if isinstance(prompt, str):
        # Ollama puts a prompt into its chat template, so added text would be part of the user's turn.
        is_templated = dialect_of("POST", request.path) == "ollama" and not request.body.get("raw")
        return None if is_templated else request.changed(prompt=prompt + text)
    if not isinstance(messages, list) or not messages:
        return None
    if messages[-1].get("role") != "assistant":
        return request.changed(messages=[*messages, {"role": "assistant", "content": text}], **continue_fields)
    if not isinstance(messages[-1].get("content"), str):
        return None
    return request.changed(messages=[*messages[:-1], messages[-1] | {"content": messages[-1]["content"] + text}])


def resized(request: Request, tokens: int) -> Request | None:
    """The request with about that many tokens put into the middle of its prompt, or taken out if it is negative."""

    def change(parts: list[Any], filler: list[Any]) -> list[Any]:
        start = max(0, len(parts) + min(0, tokens)) // 2
        return [*parts[:start], *random.Random(0).choices(filler, k=max(0, tokens)), *parts[start - min(0, tokens) :]]

    prompt = request.body.get("prompt")
    if _is_token_ids(prompt):
        return request.changed(prompt=change(prompt, prompt[len(prompt) // 3 : 2 * len(prompt) // 3]))
    return _with_text(request, lambda text, _: " ".join(change(text.split(" "), list(UNRELATED_WORDS))))


def with_copied_token_replaced(request: Request, reply: Reply) -> Request | None:
    """The request with one token replaced that its reply copied. None if the reply copied nothing."""
    prompt, choice = request.body.get("prompt"), reply.ordered()[0]
    if _is_token_ids(prompt):
        at = _end_of_copy(choice.token_ids(), prompt)
        return request.changed(prompt=[*prompt[:at], prompt[at - 2], *prompt[at + 1 :]]) if at else None

    def change(text: str, _: int) -> str:
        words = text.split(" ")
        at = _end_of_copy("".join(choice.content).split(" "), words)
        return " ".join([*words[:at], UNRELATED_WORDS[0], *words[at + 1 :]]) if at else text

    changed = _with_text(request, change)
    return changed if changed != request else None


def _end_of_copy(reply: list[Any], prompt: list[Any]) -> int | None:
    """The place in the prompt of the last of the first few parts that the reply took from it, well before its end."""
    ends = {tuple(prompt[at - COPIED_RUN : at]): at - 1 for at in range(len(prompt) - 2 * COPIED_RUN, COPIED_RUN, -1)}
    runs = (tuple(reply[at : at + COPIED_RUN]) for at in range(COPIED_RUN, 2 * COPIED_RUN + 1))
    return next((ends[run] for run in runs if run in ends), None)


def with_block_replaced(request: Request, prompt_tokens: int) -> Request | None:
    """The request with a block in the middle of its prompt replaced. None if it has no text that we can edit."""
    tokens = min(round(max(BLOCK_TOKENS, prompt_tokens * BLOCK_SHARE)), prompt_tokens // 3)
    prompt = request.body.get("prompt")
    if not tokens:
        return None
    if _is_token_ids(prompt):
        start = (len(prompt) - tokens) // 2
        # Only IDs that the prompt already holds are known to be in the model's vocabulary.
        others = random.Random(str(prompt)).choices(prompt, k=tokens)
        return request.changed(prompt=[*prompt[:start], *others, *prompt[start + tokens :]])
    return _with_text(request, lambda text, characters: _replace_middle(text, tokens, characters / prompt_tokens))


def _with_text(request: Request, change: Callable[[str, int], str]) -> Request | None:
    """The request with its longest text changed. `change` is also told the length of all its texts together."""
    prompt = request.body.get("prompt")
    if isinstance(prompt, str):
        return request.changed(prompt=change(prompt, len(prompt)))
    messages = deepcopy(request.body.get("messages"))
    if not (places := list(_text_places(messages))):
        return None
    holder, key = max(places, key=lambda place: len(place[0][place[1]]))
    holder[key] = change(holder[key], sum(len(other[name]) for other, name in places))
    return request.changed(messages=messages)


def _text_places(messages: Any) -> Iterator[tuple[dict[str, Any], str]]:
    """Each object that holds some of the messages' text, with its key there. Content may be a list of parts."""
    for message in messages if isinstance(messages, list) else ():
        content = message.get("content")
        if isinstance(content, str):
            yield message, "content"
        elif isinstance(content, list):
            yield from (
                (part, "text") for part in content if isinstance(part, dict) and isinstance(part.get("text"), str)
            )


def _is_token_ids(prompt: Any) -> TypeGuard[list[int]]:
    return isinstance(prompt, list) and bool(prompt) and all(type(item) is int for item in prompt)


def _replace_middle(text: str, tokens: int, characters_per_token: float) -> str:
    length = min(round(tokens * characters_per_token), len(text) // 2)
    start = (len(text) - length) // 2
    # Cut between words, where the text has any nearby.
    start, end = (max(text.find(" ", place, place + 12), place) for place in (start, start + length))
    # A stale block leaves every later token in its place, so put in about as many tokens as were taken out.
    taken_out = max(len(re.findall(r"\w+|[^\w\s]", text[start:end])), tokens * 3 // 4)
    words = random.Random(text).choices(UNRELATED_WORDS, k=min(taken_out, 2 * tokens))
    return f"{text[:start]} {' '.join(words)}{text[end:]}"
