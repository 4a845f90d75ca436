"""Writes the requests that a run starts from: one kind for each feature that a cache could get wrong."""

import base64
import json
import random
import secrets
import struct
import zlib
from dataclasses import dataclass, replace
from enum import StrEnum
from itertools import count
from typing import Any

from receipt.send.client import Client
from receipt.send.operations import Answer, Label, Message, Request
from receipt.send.prompts import CITIES, NOUNS, Sizer, Story, conversation

MODE = "warm"
REPLY_TOKENS = 12
FRAME_WORDS = 20  # about what the opening, the question and a chat template add to a story
DESCRIBE = "Describe this place."
ASK_PASSKEY = "What is the passkey? Then describe the place."
IMAGE_PIXELS = 56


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


LONGER_REPLIES = {Kind.FACT: 16, Kind.THINKING: 24, Kind.JSON: 32, Kind.TOOLS: 48}


@dataclass(frozen=True)
class NumberedStory(Story):
    """A story whose very first word is its own, so that no other prompt can have put any of it in the cache."""

    @property
    def salt(self) -> str:
        chance = self._random("decoy" if self.decoy else "salt")
        return f"{chance.randrange(10**5, 10**6)} {' '.join(chance.sample(NOUNS, 3))}."


def _about(story: Story, question: Any = DESCRIBE, fact: str = "") -> list[Message]:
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
        self.adapters = [model["id"] for model in client.target.listed if model.get("parent") == client.target.model]

    def use_other_prompts(self) -> None:
        """For a server that still has this seed's prompts in its cache."""
        self._seed += secrets.token_hex(4)

    def calibrate(self, story: Story, answer: Answer) -> None:
        """Learn the server's tokenizer roughly from a plain request about this story."""
        if answer.prompt_tokens:
            self._tokens_per_word = answer.prompt_tokens / (story.length + FRAME_WORDS)
            self._tokens_per_character = answer.prompt_tokens / len(json.dumps(answer.request.body["messages"]))

    def tokens_in(self, request: Request) -> int:
        """An estimate of the prompt's length."""
        prompt = [value for value in request.body.values() if isinstance(value, str | list)]
        return round(len(json.dumps(prompt)) * self._tokens_per_character)

    def story(self, tokens: int) -> Story:
        """A story that was never sent before, for a prompt of about that many tokens."""
        words = max(8, round(tokens / self._tokens_per_word) - FRAME_WORDS)
        return NumberedStory(f"{self._seed}/{next(self._numbers)}", words)

    def exact_story(self, tokens: int) -> Story:
        """As `story`, but the plain request has exactly that many tokens. Raises SendError if none does."""
        return self._sizer.fit(self.story(tokens), tokens, _about)

    def request(self, story: Story, kind: Kind = Kind.PLAIN, stream: bool = True, twin: bool = False) -> Request:
        """A request's twin has the same text, and differs in the one thing that makes this kind what it is."""
        chance = random.Random(f"{story.name}/{twin}")
        messages, expect = _about(story), ""
        fields: dict[str, Any] = {}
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
                models = [self._client.target.model, *self.adapters]
                fields["model"] = random.Random(story.name).sample(models, 2)[twin]
            case Kind.SALT:
                fields[self.salt_field] = chance.randbytes(8).hex()
            case Kind.PROMPT_LOGPROBS if twin:
                messages = _about(story, "What would you add to this place?")
            case Kind.PROMPT_LOGPROBS:
                fields["prompt_logprobs"], stream = 1, False
        if kind is Kind.TOOLS and self._client.has_logprobs:  # llama.cpp refuses tools with logprobs in a stream
            fields, stream = fields | self._client.evidence, False
        label = Label(kind.value, 0, expect=expect, mode=MODE)
        reply_tokens = LONGER_REPLIES.get(kind, REPLY_TOKENS)
        return self._client.request(messages, reply_tokens, label, stream=stream and self._client.streams, **fields)

    def resized(self, story: Story, words: int) -> Request:
        """The plain request about this story, made longer or shorter by a few words, and so by as many tokens."""
        return self.request(replace(story, length=story.length + words))
