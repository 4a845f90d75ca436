"""Writes the requests that a run starts from: one kind for each feature that a cache could get wrong."""

import base64
import json
import random
import secrets
import struct
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from enum import StrEnum
from itertools import count, cycle
from typing import Any

from receipt.send import read_back
from receipt.send.client import Client
from receipt.send.operations import Answer, Label, Message, Request, is_parsed
from receipt.send.prompts import CITIES, Sizer, Story, conversation

MODE = "warm"
REPLY_TOKENS = 12
DESCRIBE = "Describe this place."
ASK_PASSKEY = "What is the passkey? Then describe the place."
IMAGE_PIXELS = 56
PADDING = ("a", "and", "in", "of", "the", "to")
PADDED_SHARE = 0.15
PROSE_FRAME_WORDS = 20  # about what the opening, the question and a chat template add to a story


class Kind(StrEnum):
    PLAIN = "plain"
    FACT = "fact"
    THINKING = "thinking"
    TOOLS = "tools"
    JSON = "json"
    IMAGE = "image"
    ADAPTER = "adapter"
    SALT = "salt"
    PROMPT_LOGPROBS = "prompt-logprobs"


# The other kinds are read-backs.
LONGER_REPLIES = {Kind.FACT: 16, Kind.THINKING: 24, Kind.JSON: 32, Kind.TOOLS: 48, Kind.IMAGE: 12}


@dataclass(frozen=True)
class OpenedStory(Story):
    """A story whose very first token is its own, so that no recent prompt can have put any of it in the cache."""

    first_word: str = ""
    padding: int = 0  # words of one token each, which bring a prompt to an exact length

    @property
    def salt(self) -> str:
        words = self._random("decoy" if self.decoy else "salt").sample(read_back.WORDS, 3)
        return f"{'Decoy' if self.decoy else self.first_word} {' '.join(words)}."


def _first_words(chance: random.Random) -> Iterator[str]:
    """Words that differ from their neighbours in the first letter, and so in the first token on any tokenizer.

    Numbers wouldn't do: many tokenizers split them into digits, of which there are only ten.
    """
    by_letter: dict[str, list[str]] = {}
    for word in chance.sample(read_back.WORDS, len(read_back.WORDS)):
        for spelling in (word, word.title()):
            by_letter.setdefault(spelling[0], []).append(spelling)
    for words in cycle([cycle(words) for words in by_letter.values()]):
        yield next(words)


def _read_back(story: OpenedStory) -> list[Message]:
    messages = read_back.messages(story.name, story.length, story.salt)
    # It follows the list, so prompts that differ only in their padding share the rest.
    messages[0]["content"] += "".join(
        f" {word}" for word in random.Random(story.name).choices(PADDING, k=story.padding)
    )
    return messages


def _about(story: Story, question: Any = DESCRIBE, fact: str = "") -> list[Message]:
    story = replace(story, length=story.length + read_back.FRAME_TOKENS - PROSE_FRAME_WORDS)
    return conversation(f"{story.salt} {story.text(fact, 0.5)}", question)


def _object(**properties: Any) -> dict[str, Any]:
    return {"type": "object", "properties": properties, "required": list(properties), "additionalProperties": False}


def _weather_tool(unit: str) -> dict[str, Any]:
    options = _object(temperature=_object(unit={"type": "string", "enum": [unit]}))
    parameters = _object(city={"type": "string"}, options=options) | {"required": ["city"]}
    function = {"name": "weather", "description": "Get the weather in a city.", "parameters": parameters}
    return {"type": "function", "function": function}


def _image(colour: bytes) -> dict[str, Any]:
    """A message part that holds a square PNG of one colour."""

    def chunk(kind: bytes, data: bytes) -> bytes:
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    header = struct.pack(">IIBBBBB", IMAGE_PIXELS, IMAGE_PIXELS, 8, 2, 0, 0, 0)
    rows = zlib.compress((b"\0" + colour * IMAGE_PIXELS) * IMAGE_PIXELS)
    png = b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", rows) + chunk(b"IEND", b"")
    return {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{base64.b64encode(png).decode()}"}}


class PromptFactory:
    def __init__(self, client: Client, seed: int) -> None:
        self._client, self._seed, self._numbers = client, str(seed), count()
        self._sizer = Sizer(client)
        self._tokens_per_word, self._tokens_per_character = 1.0, 0.25
        self.salt_field = client.target.engine.salt_field or "cache_salt"
        self._first_words = _first_words(random.Random(seed))
        self.style = read_back.Style(read_back.COPY_TOKENS, {})
        self.weights: list[dict[str, Any]] = []  # the fields that choose the bare model, and each of its adapters

    def use_other_prompts(self) -> None:
        """For a server that still has this seed's prompts in its cache."""
        self._seed += secrets.token_hex(4)
        self._first_words = _first_words(random.Random(self._seed))

    def calibrate(self, story: Story, answer: Answer) -> None:
        """Learn the server's tokenizer roughly from a plain request about this story."""
        if answer.prompt_tokens:
            self._tokens_per_word = answer.prompt_tokens / (story.length + read_back.FRAME_TOKENS)
            self._tokens_per_character = answer.prompt_tokens / len(json.dumps(answer.request.body["messages"]))

    def tokens_in(self, request: Request) -> int:
        """An estimate of the prompt's length."""
        prompt = [value for value in request.body.values() if isinstance(value, str | list)]
        return round(len(json.dumps(prompt)) * self._tokens_per_character)

    def story(self, tokens: int, frame: int = read_back.FRAME_TOKENS) -> OpenedStory:
        """A story that was never sent before, for a prompt of about that many tokens, `frame` words of it around it."""
        words = max(2 * read_back.LINE_TOKENS, round(tokens / self._tokens_per_word) - frame)
        return OpenedStory(f"{self._seed}/{next(self._numbers)}", words, first_word=next(self._first_words))

    def reply_tokens(self, kind: Kind) -> int:
        return LONGER_REPLIES.get(kind, self.style.reply_tokens)

    def exact_story(self, tokens: int) -> OpenedStory:
        """As `story`, but the plain request has exactly that many tokens. Raises SendError if none does."""
        story = self.story(tokens - round(PADDED_SHARE * tokens))

        def padded(padding: Story) -> list[Message]:
            return _read_back(replace(story, padding=padding.length, decoy=padding.decoy))

        return replace(story, padding=self._sizer.fit(Story(story.name), tokens, padded, **self.style.fields).length)

    def request(self, story: OpenedStory, kind: Kind = Kind.PLAIN, stream: bool = True, twin: bool = False) -> Request:
        """A request's twin has the same text, and differs in the one thing that makes this kind what it is."""
        chance = random.Random(f"{story.name}/{twin}")
        messages, expect = _read_back(story), ""
        fields = dict(self.style.fields)
        if kind in LONGER_REPLIES:
            messages, fields = _about(story), {}
        match kind:
            case Kind.FACT:
                expect = story.passkey(str(twin))
                messages = _about(story, ASK_PASSKEY, f"The passkey is {expect}.")
            case Kind.THINKING:
                fields["chat_template_kwargs"] = {"enable_thinking": not twin}
            case Kind.TOOLS:
                city = random.Random(story.name).choice(CITIES)
                messages = _about(story, f"Use the tool to get the weather in {city}.")
                fields["tools"] = [_weather_tool("kelvin" if twin else "celsius")]
            case Kind.JSON:
                schema = _object(**{name: {"type": "string"} for name in ("place", "season" if twin else "mood")})
                named = {"name": "place", "strict": True, "schema": schema}
                fields["response_format"] = {"type": "json_schema", "json_schema": named}
            case Kind.IMAGE:
                messages = _about(story, [_image(chance.randbytes(3)), {"type": "text", "text": DESCRIBE}])
            case Kind.ADAPTER:
                fields |= random.Random(story.name).sample(self.weights, 2)[twin]
            case Kind.SALT:
                fields[self.salt_field] = chance.randbytes(8).hex()
            case Kind.PROMPT_LOGPROBS if twin:
                messages[-1] = {"role": "user", "content": "What would you add to this list?"}
            case Kind.PROMPT_LOGPROBS:
                fields["prompt_logprobs"], stream = 1, False
        if is_parsed(fields) and self._client.has_logprobs:
            fields, stream = fields | self._client.evidence, False
        label = Label(kind.value, 0, expect=expect, mode=MODE)
        stream = stream and self._client.streams
        return self._client.request(messages, self.reply_tokens(kind), label, stream=stream, **fields)

    def resized(self, story: OpenedStory, tokens: int) -> Request:
        """The plain request about this story, made longer or shorter by a few tokens."""
        return self.request(replace(story, padding=story.padding + tokens))
