"""Changes to a reply that work on any API, by the names that the APIs give their fields."""

from collections.abc import Callable

from receipt.auditors import Record
from receipt.auditors.for_senders import read_reply
from receipt.challenge.copies import plain_body, set_body
from receipt.schemas import dialect_of

Edit = Callable[[Record], None]
TEXT_KEYS = ("content", "text", "response", "delta", "thinking", "reasoning", "reasoning_content", "name")
COMPLETION_KEYS = ("completion_tokens", "output_tokens", "predicted_n", "tokens_predicted", "eval_count")
# A cached count, and the count beside it that leaves the cached tokens out.
CACHED_KEYS = {
    "cached_tokens": None,
    "prompt_eval_cached_count": None,
    "cache_n": "prompt_n",
    "cache_read_input_tokens": "input_tokens",
}


def rewrite_text(change: Callable[[str], str]) -> Edit:
    def edit(part: Record) -> None:
        part |= {key: change(part[key]) for key in TEXT_KEYS if isinstance(part.get(key), str) and part[key]}

    return edit


def set_cached(tokens: int) -> Edit:
    def edit(part: Record) -> None:
        for key, rest in CACHED_KEYS.items():
            if isinstance(part.get(key), int):
                if rest in part:
                    part[rest] += part[key] - tokens
                part[key] = tokens

    return edit


def set_completion(tokens: int) -> Edit:
    def edit(part: Record) -> None:
        part |= {key: tokens for key in COMPLETION_KEYS if key in part}

    return edit


def cut_short(ended_by: str) -> Edit:
    """For an exchange's record: keep a stream up to its first output, and half of a whole reply."""

    def edit(record: Record) -> None:
        body = plain_body(record)
        end = read_reply(
            dialect_of(record["request"]["method"], record["request"]["target"]) or "", body
        ).first_output_end
        set_body(record, body[: end if end and end < len(body) else len(body) // 2])
        record["ended_by"] = ended_by

    return edit


def add_field(part: Record) -> None:
    """Put a field that no API has beside the output, in a chunk, a message or an item."""
    if any(isinstance(part.get(key), str) and part[key] for key in TEXT_KEYS):
        part["receipt_challenge"] = "added"


def lower_logprobs(part: Record) -> None:
    """Make every token far less likely, and leave the tokens as they are."""
    if isinstance(part.get("logprob"), int | float):
        part["logprob"] -= 20
    if isinstance(part.get("token_logprobs"), list):
        part["token_logprobs"] = [None if value is None else value - 20 for value in part["token_logprobs"]]
    for row in part.get("output_token_logprobs") or ():
        row[0] -= 20


def reverse_scores(part: Record) -> None:
    """Point each vector the other way, and move each score far."""
    for key in ("embedding", "probs"):
        if isinstance(part.get(key), list) and all(isinstance(number, int | float) for number in part[key]):
            part[key] = [-number for number in part[key]]
    part |= {key: -1 - abs(part[key]) * 2 for key in ("score", "relevance_score") if isinstance(part.get(key), float)}
