"""Prompts from a seed, salted per case, and sized to an exact number of tokens."""

import random
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from receipt.send.client import Client, Label, Message
from receipt.send.target import SendError

CITIES = ("Paris", "Lima", "Oslo", "Cairo", "Tokyo")
# Common words, so that nearly every tokenizer spends one token on each.
NOUNS = (
    *("river", "house", "garden", "road", "boat", "tree", "door", "window", "table", "horse", "bird", "stone", "field"),
    *("bridge", "tower", "market", "school", "train", "hill", "lake", "wall", "book", "light", "ship", "farm", "dog"),
    *("cat", "box", "bell", "chair", "cloud", "forest", "island", "king", "queen", "doctor", "teacher", "child"),
)
ADJECTIVES = ("old", "new", "red", "green", "blue", "small", "large", "quiet", "dark", "bright", "cold", "warm", "tall")
VERBS = ("stood", "waited", "moved", "stayed", "turned", "appeared", "remained", "stopped", "fell", "rose")
PLACES = ("near", "behind", "under", "above", "beside", "beyond", "inside", "before")
SALT_WORDS = 6
MOST_MEASUREMENTS = 12


@dataclass(frozen=True)
class Story:
    """The text of one case. The same name always gives the same text, and no two names share an opening."""

    name: str
    length: int = 0  # in words and full stops
    decoy: bool = False

    def _random(self, purpose: str) -> random.Random:
        return random.Random(f"{self.name}/{purpose}")

    @property
    def salt(self) -> str:
        words = self._random("salt").sample(NOUNS, SALT_WORDS)
        # A decoy has the same words in reverse, so it is as long as the real prompt but shares no opening with it.
        return f"Notes {' '.join(reversed(words) if self.decoy else words)}."

    def passkey(self, purpose: str = "") -> str:
        return str(self._random(f"passkey/{purpose}").randrange(10**7, 10**8))

    def text(self, needle: str = "", depth: float = 0.0) -> str:
        """`needle` goes between two sentences, at that share of the length."""
        pick, words = self._random("text").choice, list[str]()
        while len(words) < self.length:
            words += (
                " The",
                f" {pick(ADJECTIVES)}",
                f" {pick(NOUNS)}",
                f" {pick(VERBS)}",
                f" {pick(PLACES)}",
                " the",
                f" {pick(NOUNS)}",
                ".",
            )
        del words[self.length :]
        if needle:
            words.insert(int(depth * self.length) // 8 * 8, f" {needle}")
        return "".join(words).strip()


Build = Callable[[Story], list[Message]]


def conversation(system: str, *turns: str) -> list[Message]:
    roles = ("user", "assistant")
    return [
        {"role": "system", "content": system},
        *({"role": roles[at % 2], "content": text} for at, text in enumerate(turns)),
    ]


class Sizer:
    """Fits a story to an exact number of tokens.

    It counts with the engine's tokenizer. If there is none, it sends a decoy and reads the reply's usage.
    """

    def __init__(self, client: Client) -> None:
        self._client = client
        self._can_tokenize = True
        self._overhead = 0

    def fit(self, story: Story, tokens: int, build: Build, **fields: Any) -> Story:
        seen: dict[int, int] = {}
        length = max(0, tokens - self._overhead)
        while length not in seen and len(seen) < MOST_MEASUREMENTS:
            seen[length] = measured = self._count(replace(story, length=length), build, fields)
            if measured == tokens:
                self._overhead = tokens - length
                return replace(story, length=length)
            per_word = max(1.0, measured / length) if length > 10 * self._overhead > 0 else 1.0
            length = max(0, length + (round((tokens - measured) / per_word) or (1 if measured < tokens else -1)))
        if seen.get(0, 0) > tokens:
            raise SendError(f"This probe's shortest prompt has {seen[0]} tokens.", f"Give --tokens more than {tokens}.")
        if story.name.count("+") < MOST_MEASUREMENTS:  # a word of two tokens overshot, so try another text
            return self.fit(replace(story, name=f"{story.name}+"), tokens, build, **fields)
        raise SendError(
            f"No prompt came to exactly {tokens} tokens.", "Does the server cut prompts to its context size?"
        )

    def _count(self, story: Story, build: Build, fields: dict[str, Any]) -> int:
        target = self._client.target
        if self._can_tokenize and (ids := target.tokenize({"model": target.model, "messages": build(story), **fields})):
            return len(ids)
        self._can_tokenize = False
        label = Label("_sizing", self._client.trial("_sizing"))
        answer = self._client.chat(build(replace(story, decoy=True)), 2, label, stream=False, **fields)
        if answer.prompt_tokens is None:
            cause = answer.failure or "it reports no usage"
            raise SendError(f"The server can't count a prompt: {cause}", "Try fewer --tokens, or a larger context.")
        return answer.prompt_tokens
