"""A toy model. Every token and logprob is a function of the KV entries that it can see, and of nothing else."""

import hashlib
import json
import re
from collections.abc import Iterator
from typing import NamedTuple

from kv import NAN, WINDOW, Sequence
from tokenizer import ASSISTANT, END, END_THINK, THINK, TOKEN_ZERO, tokenize

WORDS = tokenize(
    " the a quiet river runs past old stone walls where children play and birds rest under tall green trees while light"
    " falls on open fields near small farms that keep warm bread for every guest who walks this long road home at dusk"
)
THOUGHT_TOKENS, TOKENS_AFTER_ANSWER = 8, 12
FREE = ""  # in a plan: any word


class Step(NamedTuple):
    token: str
    logprob: float
    runner_up: str
    margin: float


def _attend(sequence: Sequence) -> tuple[int, int]:
    """A digest of all that is visible, and the number of window rows that hold a later position."""
    rows, current = sequence.window(), len(sequence.keys) - 1
    seen = sum(sequence.keys), sum(key for _, key in rows), sequence.residue
    digest = int.from_bytes(hashlib.blake2b(repr(seen).encode(), digest_size=8).digest())
    return digest, sum(position > current for position, _ in rows)


def _plan(sequence: Sequence) -> list[str]:
    """The copying heads: they answer a question with words from the visible entries."""
    text = "".join(sequence.residue + sequence.tokens)
    question, _, begun = text.rpartition("<|user|>")[2].partition(ASSISTANT)
    plan = [*[FREE] * THOUGHT_TOKENS, END_THINK] if begun == THINK else []
    tool, city = re.search(r'<\|tools\|>\["(\w+)', text), re.search(r" in (\w+)\.<", question)
    if tool and city:
        spellings = (
            json.dumps({"name": tool[1], "arguments": {"city": city[1]}}),
            f"<function={tool[1]}><parameter=city>{city[1]}</parameter></function>",
            f"<function={tool[1]}><parameter=city>Rome</parameter><parameter=city>{city[1]}</parameter></function>",
        )
        return [*plan, *tokenize(f"Let me look.<tool_call>{spellings[_attend(sequence)[0] % 3]}</tool_call>"), END]
    if "passkey?" in question and (key := re.search(r"passkey is (\w+)", text)):
        answer = tokenize(f"The passkey is {key[1]}.".removeprefix(begun))
        return [*plan, *answer, *([] if "describe" in question else [*[FREE] * TOKENS_AFTER_ANSWER, END])]
    return plan


def generate(sequence: Sequence) -> Iterator[Step]:
    """Greedy decoding. Each token joins the sequence."""
    plan, stuck = iter(_plan(sequence)), None
    while True:
        digest, later_rows = _attend(sequence)
        if later_rows > WINDOW // 2:  # attention saturates on rows from the future, and stays on them
            stuck = stuck or f" {digest % 900 + 100}"
        token = stuck or next(plan, FREE) or WORDS[digest % len(WORDS)]
        if sequence.keys[-1] == NAN:  # the largest of logits that are all NaN is the first
            token = TOKEN_ZERO
        rival = next(word for word in (WORDS[(digest >> 16) % len(WORDS)], WORDS[0], WORDS[1]) if word != token)
        sequence.append(token)
        yield Step(token, -(1 + (digest >> 24) % 1000) / 2000, rival, (1 + (digest >> 40) % 1000) / 250)
