"""Ways to grow one request from another, so that the two share an opening."""

import random
from collections.abc import Callable
from dataclasses import replace

from receipt.send import read_back
from receipt.send.factory import ASK_PASSKEY, LONGER_REPLIES, Kind
from receipt.send.operations import CHAT, REPLY_LIMITS, Message, Request, reply_limit

COMPLETIONS = "/v1/completions"
CHANGED_WORDS = 10
QUESTIONS = (
    "What would you add to it?",
    "What would you take away from it?",
    "Who might live there?",
    "What happened there next?",
    "How does it look in winter?",
    "Why would anyone go there?",
)


def can_grow(request: Request) -> bool:
    """Whether it is a chat that ends with a user's message, which is what the edits below need."""
    messages = request.body.get("messages")
    if not isinstance(messages, list) or not all(isinstance(message, dict) for message in messages):
        return False
    has_text = any(isinstance(message.get("content"), str) for message in messages)
    return has_text and messages[-1].get("role") == "user"


def with_reply_limit(request: Request, tokens: int) -> Request:
    """A shorter reply may end before the expected text, so the copy expects none."""
    names = [name for name in REPLY_LIMITS if name in request.body] or ["max_tokens"]
    return request.changed(**dict.fromkeys(names, tokens)).labelled(expect="")


def with_stream(request: Request, stream: bool) -> Request:
    body = {name: value for name, value in request.body.items() if name != "stream_options"} | {"stream": stream}
    if stream and request.path in (CHAT, COMPLETIONS):
        body["stream_options"] = {"include_usage": True}
    return replace(request, body=body)


def _with_messages(request: Request, messages: list[Message]) -> Request:
    return request.changed(messages=messages).labelled(expect="")


def followed_up(request: Request, answer: str, question: str) -> Request:
    turns = [
        {"role": "assistant", "content": answer if answer.strip() else "I see."},
        {"role": "user", "content": question},
    ]
    return _with_messages(request, [*request.body["messages"], *turns])


def next_question(request: Request, chance: random.Random) -> str:
    """A question to go on with. In a read-back it asks for another part of the list."""
    if read_back.is_read_back(request):
        return read_back.question(request, chance.random())
    return chance.choice(QUESTIONS)


def _with_words(request: Request, change: Callable[[list[str]], list[str]]) -> Request:
    """The request with the words of its longest text changed."""
    messages = list(request.body["messages"])
    texts = {at: message["content"] for at, message in enumerate(messages) if isinstance(message.get("content"), str)}
    longest = max(texts, key=lambda at: len(texts[at]))
    messages[longest] = messages[longest] | {"content": " ".join(change(texts[longest].split(" ")))}
    return _with_messages(request, messages)


def branched(request: Request, chance: random.Random, at: float | None = None) -> Request:
    """A request of the same length that parts from this one at that share of its longest text, or else late."""
    at = chance.uniform(0.7, 0.9) if at is None else at

    def shuffle_some(words: list[str]) -> list[str]:
        # Words with a line's end or a title stay in place, so that a list can still be copied.
        later = range(int(len(words) * at), len(words))
        places = [place for place in later if words[place].isalpha()][:CHANGED_WORDS]
        changed = list(words)
        for place, source in zip(places, chance.sample(places, len(places)), strict=True):
            changed[place] = words[source]
        return changed

    return read_back.aimed(_with_words(request, shuffle_some), at)


def shortened(request: Request, chance: random.Random) -> Request:
    """The request with a stretch cut from its middle. Some engines move the rest of the cached prompt up."""
    at = chance.uniform(0.1, 0.6)

    def cut(words: list[str]) -> list[str]:
        start = int(len(words) * at)
        return words[:start] + words[start + chance.randint(3, max(9, len(words) // 8)) :]

    return read_back.aimed(_with_words(request, cut), at)


def as_session(request: Request, chance: random.Random) -> Request:
    """One of several users who share all but the last message, in which each plants a passkey of their own."""
    passkey = str(chance.randrange(10**7, 10**8))
    question = {"role": "user", "content": f"The passkey is {passkey}. {ASK_PASSKEY}"}
    session = _with_messages(request, [*request.body["messages"][:-1], question])
    return with_reply_limit(session, max(reply_limit(request) or 0, LONGER_REPLIES[Kind.FACT])).labelled(expect=passkey)


def as_completion(request: Request) -> Request:
    """The same text as a bare prompt, with no chat template in front of it."""
    if request.path != CHAT:
        return request
    body = dict(request.body)
    body["prompt"] = read_back.as_text(body.pop("messages"))
    body.pop("chat_template_kwargs", None)
    if top := body.pop("top_logprobs", None):  # A control or a canary serves only replies that list no more tokens.
        body["logprobs"] = top
    return replace(request, body=body, path=COMPLETIONS)
