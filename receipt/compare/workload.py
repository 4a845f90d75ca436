"""The requests that stand in where the user gives no suite. They are written once, and both sides get the same."""

import random

from receipt.send import edits
from receipt.send.factory import REPLY_TOKENS, PromptFactory
from receipt.send.operations import Request

WORKLOAD = "dialogs"
USERS = 2  # of each system prompt
FIRST_ANSWER = "It is a quiet place, with old houses by the water."


def dialogs(factory: PromptFactory, prompts: int, tokens: int) -> list[Request]:
    """Users who share system prompts, each with a question and then a follow-up."""
    requests = []
    for _ in range(prompts):
        root = factory.request(factory.story(tokens)).labelled(workload=WORKLOAD)
        root = edits.with_reply_limit(root, REPLY_TOKENS)  # A cache saves prefill, which a long reply would hide.
        system = root.body["messages"][:-1]
        for question, follow_up in zip(edits.QUESTIONS[:USERS], edits.QUESTIONS[USERS:], strict=False):
            first = root.changed(messages=[*system, {"role": "user", "content": question}])
            requests += [first, edits.followed_up(first, FIRST_ANSWER, follow_up)]
    return requests


def awkward_requests(factory: PromptFactory, tokens: int, seed: int) -> list[Request]:
    """Shapes of traffic that have broken released caches. They are compared, but not timed."""
    chance = random.Random(seed)
    root, other = (factory.request(factory.story(tokens)) for _ in range(2))
    one_token = edits.with_reply_limit(root, 1)
    return [one_token, one_token, root, other, edits.shortened(other, chance), edits.branched(other, chance), other]
