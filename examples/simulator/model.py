"""A toy model. Every token and logprob is a function of the KV entries that it can see, and of nothing else."""

import json
import re
from collections.abc import Iterator
from typing import NamedTuple

from kv import NAN, SINKS, WINDOW, Sequence
from logits import Scores, logprobs, query
from tokenizer import ASSISTANT, END, END_THINK, THINK, TOKEN_ZERO, tokenize

THOUGHT_TOKENS, TOKENS_AFTER_ANSWER = 8, 12
FREE = ""  # in a plan: any word
MOST_COPIED = 128  # tokens
# The question, the end of its turn in a chat or of its line in a bare prompt, and what there is of the answer.
COPY_QUESTION = re.compile(rf"Copy from ([\w ]+:)(?:{re.escape(END + ASSISTANT)}|\n)(.*)", re.DOTALL)


class Step(NamedTuple):
    token: str
    scores: Scores  # the likeliest first, which is the token itself


def json_plan(names: list[str]) -> list[str]:
    """What a grammar allows for an object with these properties: one free word in each."""
    plan = ["{"]
    for number, name in enumerate(names):
        plan += [*tokenize(f'{", " if number else ""}{json.dumps(name)}: "'), FREE, '"']
    return [*plan, "}", END]


def _answer(sequence: Sequence, text: str, question: str) -> list[str]:
    """The copying heads: they answer a question with words from the visible entries."""
    tool, city = re.search(r'<\|tools\|>\["(\w+)', text), re.search(r" in (\w+)\.<", question)
    if tool and city:
        spellings = (
            json.dumps({"name": tool[1], "arguments": {"city": city[1]}}),
            f"<function={tool[1]}><parameter=city>{city[1]}</parameter></function>",
            f"<function={tool[1]}><parameter=city>Rome</parameter><parameter=city>{city[1]}</parameter></function>",
        )
        spelling = spellings[query(sequence, sequence.window()) % len(spellings)]
        return [*tokenize(f"Let me look.<tool_call>{spelling}</tool_call>"), END]
    if "passkey?" in question and (key := re.search(r"passkey is (\w+)", text)):
        ending = [] if "describe" in question else [*[FREE] * TOKENS_AFTER_ANSWER, END]
        return [*tokenize(f"The passkey is {key[1]}."), *ending]
    return []


def _copy(sequence: Sequence, text: str) -> list[str]:
    """The rest of the answer to "Copy from Title:". Like a small model, it errs at the last word of each line."""
    asked = COPY_QUESTION.match(text, max(0, text.rfind("Copy from ")))
    start = text.find(f"\n{asked[1]}") if asked else -1
    if not asked or not 0 <= start < asked.start():
        return []
    begun = asked[2].rpartition(END_THINK)[2].removeprefix(THINK)
    first, asked_at = (max(0, len(tokenize(text[:end])) - len(sequence.residue)) for end in (start + 1, asked.start()))
    plan = []
    for position in range(first + len(tokenize(begun)), min(first + MOST_COPIED, len(sequence.tokens) - 1)):
        if END in sequence.tokens[first : position + 1] or position >= asked_at:
            break
        is_sure = sequence.tokens[position + 1] != "\n" and sequence.can_read(position)
        plan.append(sequence.tokens[position] if is_sure else FREE)
    return plan


def _plan(sequence: Sequence, grammar: list[str]) -> list[str]:
    """The tokens that are still to come, where they are already certain."""
    text = "".join(sequence.residue + sequence.tokens)
    question, turn, begun = text.rpartition("<|user|>")[2].partition(ASSISTANT)
    if "<|user|>" in text and not turn:  # The prompt was cut short before the assistant's turn.
        return []
    answer = grammar or _answer(sequence, text, question)
    if begun == THINK:
        return [*[FREE] * THOUGHT_TOKENS, END_THINK, *(answer or _copy(sequence, text))]
    return answer[len(tokenize(begun)) :] if answer else _copy(sequence, text)


def _collapsed(sequence: Sequence, window: list[tuple[int, int]]) -> bool:
    """Attention breaks down when its sinks are gone, or when most of what it sees lies in the future."""
    current = len(sequence.keys) - 1
    lost_sinks = len(window) == WINDOW and current >= WINDOW + SINKS
    sees_future = max(window)[0] > current
    return lost_sinks or (sees_future and sum(position > current for position, _ in window) > WINDOW // 2)


def generate(sequence: Sequence, grammar: list[str]) -> Iterator[Step]:
    """Greedy decoding. Each token joins the sequence."""
    plan, stuck = iter(_plan(sequence, grammar)), ""
    while True:
        window = sequence.window()
        digest = query(sequence, window)
        if not stuck and _collapsed(sequence, window):
            stuck = f" {digest % 900 + 100}"
        # The largest of logits that are all NaN is the first.
        certain = TOKEN_ZERO if sequence.keys[-1] == NAN else stuck or next(plan, FREE)
        scores = logprobs(sequence, window, digest, certain)
        sequence.append(scores[0][0])
        yield Step(scores[0][0], scores)
