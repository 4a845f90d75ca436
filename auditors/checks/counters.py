"""Cached counts are possible, explained by the recording, and in step with the engine's totals."""

from collections.abc import Iterator

from receipt.auditors.case import Case, ids, named, sentence
from receipt.auditors.counters import Total
from receipt.auditors.findings import Finding
from receipt.auditors.reuse import unexplained_hits

ROUNDING_SHARE = 0.01  # engines differ over end tokens, and llama.cpp prints six digits


def check(case: Case) -> Iterator[Finding]:
    counted = [g for g in case.judged if g.cached_tokens is not None]
    if impossible := [
        g
        for g in counted
        if (g.cached_tokens or 0) < 0 or (g.prompt_tokens is not None and (g.cached_tokens or 0) > g.prompt_tokens)
    ]:
        first = impossible[0]
        message = (
            f"The cached count of {named(impossible)} is impossible:"
            f" {first.cached_tokens} of {first.prompt_tokens} tokens."
        )
        yield Finding("counters", "fail", message, ids(impossible))
    if unexplained := [g for g in unexplained_hits(case.run, case.policy.hit_share) if g.role == "candidate"]:
        message = (
            f"{sentence(named(unexplained))} had a hit that the recording doesn't explain:"
            " no earlier prompt resembles it. Was the cache warmed beforehand?"
        )
        yield Finding("counters", "warning", message, ids(unexplained))
    reported = set()
    for total in case.totals:
        if total.server not in reported and total.kind != "completion" and _disagrees(total):
            reported.add(total.server)
            share = (
                f"{total.ours / total.theirs:.0%} was ours; was someone else using it?"
                if total.theirs > total.ours
                else "They should agree."
            )
            message = (
                f"On server {total.server}, {total.name} rose by {total.theirs:,} and the recorded replies account for"
                f" {total.ours:,}. {share}"
            )
            yield Finding("counters", "warning", message)


def _disagrees(total: Total) -> bool:
    slack = ROUNDING_SHARE * total.ours
    return (total.all_known and total.theirs > total.ours + slack) or total.theirs < total.ours - total.last - slack
