"""Cached counts are possible, explained by the recording, and in step with the engine's totals."""

from collections.abc import Iterator

from receipt.auditors.case import Case
from receipt.auditors.facts.reuse import unexplained
from receipt.auditors.facts.totals import Total
from receipt.auditors.findings import Reason, Rule
from receipt.auditors.run.generation import named
from receipt.auditors.run.run import grouped
from receipt.schemas.wording import sentence

ROUNDING_SHARE = 0.01  # engines differ over counting end tokens, and llama.cpp prints only six digits

IMPOSSIBLE = Rule("count-impossible", "fail", "A cached count is below 0 or above the prompt's length.")
UNEXPLAINED = Rule("hit-unexplained", "warning", "No earlier prompt in the recording explains a hit.")
TOTALS_DIFFER = Rule(
    "counters-differ",
    "warning",
    "The engine's totals disagree with the recorded replies, as when somebody else uses the server.",
)


def check(case: Case) -> Iterator[Reason]:
    """Fail an impossible count. Warn of signs that somebody else used the server."""
    if impossible := [g for g in case.run.judged if (g.cached.tokens or 0) < 0 or (g.cached.computed or 0) < 0]:
        first = impossible[0].cached
        cause = f"The cached count of {named(impossible)} is impossible"
        yield IMPOSSIBLE.found(f"{cause}: {first.tokens} of {first.prompt_tokens} tokens.", generations=impossible)
    if odd := list(unexplained(case.run, list(filter(case.is_hit, case.candidates)))):
        cause = f"{sentence(named(odd))} had a hit that the recording doesn't explain: no earlier prompt resembles it."
        yield UNEXPLAINED.found(cause, "Was the cache warmed before the recording began?", odd)
    disagreeing = [total for total in case.totals if total.kind != "completion" and _disagrees(total)]
    for total, *_ in grouped(disagreeing, lambda total: total.server).values():
        cause = f"On server {total.server}, {total.name} rose by {total.theirs:,}"
        cause += f" and the recorded replies account for {total.ours:,}."
        if total.theirs > total.ours:
            cause += f" Only {total.ours / total.theirs:.0%} was ours."
            yield TOTALS_DIFFER.found(cause, "Was someone else using the server?")
        else:
            yield TOTALS_DIFFER.found(cause, "The engine's counter and its replies should agree.")


def _disagrees(total: Total) -> bool:
    slack = ROUNDING_SHARE * total.ours
    return (total.all_known and total.theirs > total.ours + slack) or total.theirs < total.ours - total.last - slack
