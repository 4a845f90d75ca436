"""Asks questions whose answer we know, because a server can agree with itself and still be wrong.

Each case plants a passkey early in a prompt. If the reply misses it, the case is sent again with another start, so
that the auditor can tell a weak model, whose reply then changes, from a server that never read that part.
auditors/checks/known_answers.py judges the replies.
"""

from receipt.schemas import KNOWN_ANSWERS
from receipt.send import read_back
from receipt.send.budget import TimeBudget
from receipt.send.client import Client
from receipt.send.factory import ASK_PASSKEY, MODE, PromptFactory
from receipt.send.features import ServerFeatures
from receipt.send.operations import CHAT, Label, Request
from receipt.send.prompts import Story, conversation

SHORT_CASES, SHORT_TOKENS = 3, 72
LONG_CASES, LONG_TOKENS, LONGEST_TOKENS = 8, 1400, 8192
CONTEXT_SHARE = 0.75
SHARE_OF_TIME = 0.12
REPLY_TOKENS, FRAME_WORDS = 20, 32
SHARED_SHARE, CHANGED_SHARE = 0.1, 0.15  # Both prompts of a case open alike, so a router sends them the same way.


class KnownAnswers:
    def __init__(self, client: Client, factory: PromptFactory, budget: TimeBudget, features: ServerFeatures) -> None:
        self._client, self._factory, self._budget, self._features = client, factory, budget, features
        self._as_copy = False

    def ask_short(self) -> bool:
        """Returns whether the model found any passkey."""
        found = [self._case(SHORT_TOKENS)]
        self._as_copy = not found[0]  # A small model copies a line more readily than it answers a question.
        found += [self._case(SHORT_TOKENS) for _ in range(SHORT_CASES - 1)]
        return any(found)

    def ask_long(self, context: int) -> None:
        """As many cases as their share of the time allows."""
        self._long_cases(LONG_CASES, min(LONG_TOKENS, int(CONTEXT_SHARE * context)))

    def ask_longest(self, context: int) -> None:
        """For late in a run, because so long a prompt may take up most of the cache."""
        self._long_cases(1, min(LONGEST_TOKENS, int(CONTEXT_SHARE * context)))

    def _long_cases(self, number: int, tokens: int) -> None:
        until_s = self._budget.elapsed_s + SHARE_OF_TIME * self._budget.seconds
        for _ in range(number):
            cost_s = 2 * self._features.sendings * self._budget.cost_s(tokens, REPLY_TOKENS)
            if cost_s < min(until_s - self._budget.elapsed_s, self._budget.left_s / 2):
                self._case(tokens)

    def _case(self, tokens: int) -> bool:
        """Returns whether every replica found the passkey."""
        story, trial = self._factory.story(tokens, frame=FRAME_WORDS), self._client.trial(KNOWN_ANSWERS)
        found = self._finds(self._request(story, "first", trial))
        if not found:
            self._finds(self._request(story, "second", trial))
        return found

    def _finds(self, request: Request) -> bool:
        found = True
        for _ in range(self._features.sendings):
            answer = self._client.send(request.changed(**self._client.target.cold_switch(CHAT)))
            self._budget.learn(answer)
            found &= request.label.expect in answer.text
        return found

    def _request(self, story: Story, start: str, trial: int) -> Request:
        passkey = story.passkey(start)
        shared, changed = (int(share * story.length) // 8 * 8 for share in (SHARED_SHARE, CHANGED_SHARE))
        lines = [
            f"{story.salt} {Story(f'{story.name}/shared', shared).text()}",
            f"Passkey: {passkey}" if self._as_copy else f"The passkey is {passkey}.",
            Story(f"{story.name}/{start}", changed).text(),
            Story(f"{story.name}/rest", story.length - shared - changed).text(),
        ]
        turns = [ASK_PASSKEY]
        if self._as_copy:
            lines.append("Colour: dark green")
            turns = [f"{read_back.ASK}Colour:", lines[-1], f"{read_back.ASK}Passkey:"]
        label, style = Label(KNOWN_ANSWERS, trial, expect=passkey, mode=MODE), self._factory.style
        reply_tokens = style.reply_tokens - read_back.COPY_TOKENS + REPLY_TOKENS
        return self._client.request(
            conversation("\n".join(filter(None, lines)), *turns), reply_tokens, label, **style.fields
        )
