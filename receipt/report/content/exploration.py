"""The report's sections on which conditions a run reached, and on what the cache buys."""

from collections.abc import Sequence

from receipt.auditors import Case
from receipt.auditors.for_reports import Condition, Reach
from receipt.report.content.section import Section
from receipt.report.content.words import seconds

MOST_NAMED = 3
WHY_NOT_SENT = {
    Condition.CROWDED: "never sent; the load was capped, or there was no time",
    Condition.LONG: "never sent; the context is too small, or there was no time",
    Condition.EVICTING: "no cached prompt was seen to be evicted",
    Condition.THINKING: "no reply had reasoning",
    Condition.SALT: "never sent; the server may have no salts",
    Condition.PROMPT_LOGPROBS: "never sent; the server may not offer them",
    Condition.FLUSH: "no flush ended during a reply; the server must have one, and it must be allowed",
    Condition.ADAPTERS: "never sent; the server may list no adapters",
    Condition.IMAGE: "never sent; the model may take no images",
}


def why_not(reach: Reach) -> str:
    """Why no cache hit under this condition was compared."""
    if not reach.sent:
        return WHY_NOT_SENT.get(reach.condition, "never sent")
    if not reach.answered:
        return "sent, but never answered"
    if not reach.compared:
        return "answered, but with no cold reference"
    if not reach.counted:
        return "compared, but nothing says how much was cached"
    return "compared, but the cache served less than half of the prompt"


def conditions(case: Case) -> Section:
    if not case.compared:
        return Section("")
    found = case.conditions
    rows: list[Sequence[object]] = [
        (reach.condition.value, f"{reach.sent:,}", f"{reach.hits:,}", "" if reach.hits else why_not(reach))
        for reach in found
    ]
    covered = sum(reach.hits > 0 for reach in found)
    lines = [f"{covered} of {len(found)} conditions were reached with a cache hit that was compared."]
    return Section("Conditions covered", lines, ("Condition", "Requests", "Compared hits", "If none, why"), rows)


def not_reached(case: Case) -> list[str]:
    """The same in a sentence, for the first screen."""
    found = case.conditions if case.compared else []
    missed = [reach.condition.value for reach in found if not reach.hits]
    if not missed:
        return []
    names = "; ".join(name[0].lower() + name[1:] for name in missed[:MOST_NAMED])
    among = ", such as" if len(missed) > MOST_NAMED else ""
    return [f"No cache hit was compared under {len(missed)} of {len(found)} conditions{among}: {names}."]


def first_token(case: Case) -> Section:
    found = case.first_tokens
    if not found:
        return Section("")
    several_modes = len({row.mode for row in found}) > 1
    rows: list[Sequence[object]] = []
    for row in found:
        tokens = f"{row.shortest:,}" if row.shortest == row.longest else f"{row.shortest:,} to {row.longest:,}"
        figures = row.prompts, seconds(row.cold_s), seconds(row.warm_s), row.ratio.words
        rows.append((f"{tokens} ({row.mode})" if several_modes else tokens, *figures))
    lines = ["The times are medians over streams that ran alone."]
    columns = ("Prompt tokens", "Prompts", "Cold s", "Warm s", "Warm against cold")
    return Section("Time to first token", lines, columns, rows)
