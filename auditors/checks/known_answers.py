"""A server that agrees with itself also gives known answers, as far as its model can give them on a short prompt.

`receipt qualify` sends the cases, one to a trial. A case plants a passkey early in a prompt, and after a miss it is
sent again with another start.
"""

from collections.abc import Iterator
from itertools import combinations

from receipt.auditors.case import Case
from receipt.auditors.findings import Reason, Rule
from receipt.auditors.run.generation import Generation, named
from receipt.auditors.run.run import grouped
from receipt.schemas import KNOWN_ANSWERS

LONGEST_SHORT = 200  # tokens
LEAST_LONG_MISSES = 6  # replies, before a model that finds every passkey of a short prompt is expected to find one

NOT_SHOWN = Rule("model-not-shown", "warning", "No known answer came back, so nothing shows that the model works.")
UNREAD = Rule(
    "prompt-unread", "inconclusive", "The server ignores or loses part of a prompt, with or without its cache."
)


def check(case: Case) -> Iterator[Reason]:
    """A weak model is not blamed: what it must do on long prompts depends on what it did on short ones."""
    replies = [g for g in case.run.generations if g.labels.workload == KNOWN_ANSWERS and g.complete]
    short = [reply for reply in replies if _tokens(reply) <= LONGEST_SHORT]
    long = [reply for reply in replies if _tokens(reply) > LONGEST_SHORT]
    recalls = _recalls(short)
    if replies and not any(map(_found, replies)):
        cause = (
            f"Nothing showed a working model: none of {len(replies):,} replies had the passkey that it was asked for."
        )
        yield NOT_SHOWN.found(cause, "A pass says only that the server agrees with itself.", replies)

    advice = (
        "The cache is not the cause. Check the model's files, and whether anything cuts prompts to a shorter context."
    )
    unchanged = _unchanged(long, recalls)
    if len(replies) > 2 and len(set(map(_output, replies))) == 1:
        yield UNREAD.found(f"The server gave one and the same reply to {len(replies):,} prompts.", advice, replies)
    elif unchanged:
        cause = (
            f"The server did not read the start of a prompt of {_tokens(unchanged[0]):,} tokens:"
            f" {named(unchanged[:2])} differ there, and got the very same reply."
        )
        yield UNREAD.found(cause, advice, unchanged)
    elif recalls and len(long) >= LEAST_LONG_MISSES and not any(map(_found, long)):
        cause = (
            f"The model finds a passkey in a short prompt, and found none in {len(long):,} prompts"
            f" of {min(map(_tokens, long)):,} tokens or more."
        )
        yield UNREAD.found(cause, advice, long)


def _tokens(reply: Generation) -> int:
    """From the request, because a server that cuts a prompt may count only what it kept."""
    return reply.asked.prompt_bytes // 4


def _found(reply: Generation) -> bool:
    return bool(reply.asked.expected and reply.answer.holds(reply.asked.expected))


def _recalls(short: list[Generation]) -> bool:
    """Whether the model finds every passkey. The first case only tries out which wording it follows."""
    later = [reply for reply in short if reply.labels.trial != short[0].labels.trial]
    return bool(later) and all(map(_found, later))


def _output(reply: Generation) -> object:
    return tuple(reply.answer.texts), reply.answer.logprobs_sha256


def _unchanged(replies: list[Generation], recalls: bool) -> list[Generation]:
    """The replies that stayed the same when the start of their prompt changed.

    A model that recalls nothing may well say the same words again, so its logprobs must be the same too.
    """
    unchanged: list[Generation] = []
    for both_starts in grouped(replies, lambda reply: reply.labels.trial).values():
        for one, other in combinations(both_starts, 2):
            telling = recalls or one.answer.all_logprobs
            if telling and one.asked.key != other.asked.key and _output(one) == _output(other):
                unchanged += [one, other]
    return unchanged
