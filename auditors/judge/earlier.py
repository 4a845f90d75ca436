"""Sets each reply to the yardstick beside the first that its server gave to the same request."""

from collections.abc import Iterator

from receipt.auditors.bundle.policy import Policy
from receipt.auditors.judge.baseline import warmth
from receipt.auditors.judge.comparison import Comparison, compare
from receipt.auditors.judge.pairing import Pairs
from receipt.auditors.judge.question import Question
from receipt.auditors.run.run import grouped


def compare_with_earlier(pairs: Pairs, policy: Policy) -> Iterator[Comparison]:
    """Only replies that were computed alike are expected to agree: alone, and with as many tokens cached."""
    for group in pairs.groups:
        if not group.comparable:
            continue
        rounds = [g for g in group.members if g.labels.is_yardstick and g.complete and g.history.alone]
        alike = grouped(rounds, lambda reply: (reply.server, reply.cached.tokens, warmth(reply, policy)))
        for first, *later in alike.values():
            for reply in later:
                yield compare(first, reply, Question.EARLIER, policy.bit_exact)
