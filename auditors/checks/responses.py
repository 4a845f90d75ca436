"""A request that works cold doesn't break or hang warm."""

import math
from collections.abc import Iterator
from itertools import islice

from receipt.auditors.case import Case, ids, named, sentence
from receipt.auditors.findings import Finding, Level, shortened
from receipt.auditors.generations import BUSY, Generation
from receipt.auditors.logs import compile_pattern
from receipt.auditors.pairing import Group

MESSAGES: dict[str, tuple[Level, str]] = {
    "broken": ("fail", "came back broken, though the same request has a good reference"),
    "unanswered": ("inconclusive", "got no answer in its mode, though it has a good reference; wait longer, or retry"),
    "unparsed": ("inconclusive", "can't be read, so it can't be compared with its reference"),
    "other": ("warning", "didn't complete, and is in no comparison or timing"),
}


def check(case: Case) -> Iterator[Finding]:
    found: dict[str, list[Generation]] = {kind: [] for kind in MESSAGES}
    for group in case.pairs.groups:
        answered = _answered_until(case, group)
        has_reference = bool(group.good_references)
        for generation in group.members:
            if generation.role != "negative_control" and generation.outcome != "complete" and not _dropped(generation):
                found[_kind(case, group, generation, answered) if has_reference else "other"].append(generation)
    for kind, generations in found.items():
        if generations:
            (level, what), first = MESSAGES[kind], min(generations, key=lambda generation: generation.id)
            message = (
                f"{sentence(named(generations))} {what}. Exchange {first.id} is {first.outcome}:"
                f" {first.problem.rstrip('.')}."
            )
            yield Finding("responses", level, message, ids(generations))
    yield from _logged_faults(case)


def _answered_until(case: Case, group: Group) -> dict[str | None, float]:
    """For each mode, the id up to which a hang is made good: by a later answer, or by a hit. A cold answer before it
    shows nothing about the warm request."""
    until: dict[str | None, float] = {}
    for g in group.members:
        if not _never_answered(case, g):
            until[g.mode] = max(until.get(g.mode, 0), math.inf if case.is_hit(g) or g.role == "reference" else g.id)
    return until


def _dropped(generation: Generation) -> bool:
    return generation.outcome == "cancelled" and generation.has_output


def _never_answered(case: Case, generation: Generation) -> bool:
    if generation.outcome == "complete" or _dropped(generation):
        return False
    stopped = generation.ended_by == "server" and not case.run.complete  # Ctrl-C reaches the server too
    gave_up = generation.outcome == "cancelled" or generation.ended_by in ("refused", "recorder")
    return stopped or gave_up or generation.status in BUSY


def _kind(case: Case, group: Group, generation: Generation, answered: dict[str | None, float]) -> str:
    if _never_answered(case, generation):
        return "other" if generation.id < answered.get(generation.mode, 0) else "unanswered"
    if generation.outcome == "unparsed":
        return "unparsed"
    return "other" if generation.fingerprint and not group.comparable else "broken"  # a sampled reply may be empty


def _logged_faults(case: Case) -> Iterator[Finding]:
    for server in case.run.servers.values():
        if server.engine.fault_lines and any(g.role != "negative_control" for g in server.generations):
            pattern = compile_pattern("|".join(server.engine.fault_lines))
            for name in server.record.get("logs", ()):
                for line in islice(case.logs.search(name, pattern), 1):
                    yield Finding(
                        "responses",
                        "warning",
                        f"{name}, line {line.number}, reports a fault: {shortened(line.text, 120)}",
                    )
