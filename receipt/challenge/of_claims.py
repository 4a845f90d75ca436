"""Corruptions that break a claim. Claims are free SQL, so each is first tried on the tables in memory."""

from collections.abc import Iterable
from dataclasses import replace
from itertools import islice
from typing import Any

from receipt.auditors import Case, Generation
from receipt.auditors.for_reports import Database, tested_claims
from receipt.auditors.for_senders import try_claims
from receipt.challenge.copies import Copy
from receipt.challenge.edits import cut_short, set_cached, set_completion
from receipt.challenge.kinds import kind
from receipt.schemas.patterns import compile_pattern

EXTREMES = (10**12, 0)
MOST_TRIED = 60


def _with(case: Case, **changes: Any) -> Case:
    """The case as it would be if these parts of its run were otherwise."""
    return replace(case, run=replace(case.run, **changes))


def _breaks(case: Case, database: Database | None = None) -> bool:
    return any(claim.result == "fails" for claim in try_claims(database or Database(case), case.policy))


def _weak_spot(case: Case, word: str, generations: Iterable[Generation], part: str, **changes: Any) -> list[Generation]:
    """A generation that breaks a claim when that part of it is changed. One of each mode and workload is tried."""
    if not any(word in claim.value.lower() for claim in case.policy.claims):
        return []
    kinds = {(g.labels.mode, g.labels.workload, case.is_hit(g)): g for g in generations if g.complete}
    queries = " ".join(claim.value for claim in case.policy.claims)
    likely = sorted(
        kinds.values(),
        key=lambda g: (
            g.labels.role != "candidate",
            -sum(f"'{label}'" in queries for label in (g.labels.mode, g.labels.workload)),
        ),
    )
    for generation in likely[:MOST_TRIED]:
        changed = replace(generation, **{part: getattr(generation, part)._replace(**changes)})
        if _breaks(_with(case, generations=[changed if g is generation else g for g in case.run.generations])):
            return [generation]
    return []


@kind("a cached count set to 1, against a claim", "claims")
def _cached(copy: Copy, case: Case) -> bool:
    found = _weak_spot(case, "cached", (g for g in case.run.judged if g.cached.source == "reply"), "cached", tokens=1)
    copy.edit_replies(found, set_cached(1))
    return bool(found)


@kind("a token count that breaks a claim", "claims")
def _completion(copy: Copy, case: Case) -> bool:
    for tokens in EXTREMES:
        if found := _weak_spot(
            case,
            "completion_tokens",
            (g for g in case.run.judged if g.answer.completion_tokens),
            "answer",
            completion_tokens=tokens,
        ):
            copy.edit_replies(found, set_completion(tokens))
            return True
    return False


@kind("one more disconnect, against a claim", "claims")
def _disconnect(copy: Copy, case: Case) -> bool:
    found = _weak_spot(case, "cancelled", case.run.judged, "answer", outcome="cancelled")
    copy.edit_exchanges((generation.id for generation in found), cut_short("client"))
    return bool(found)


@kind("a log line that breaks a claim", "claims")
def _log_line(copy: Copy, case: Case) -> bool:
    for log in case.policy.logs:
        pattern, table = compile_pattern(log.pattern), log.table.lower()
        lines = (
            (name, line) for name in case.run.logs.named(log.files) for line in case.run.logs.search(name, pattern)
        )
        for name, line in islice(lines, 1):
            match = next(pattern.finditer(text := line.text), None)
            numbers = [
                (index, group) for index, group in enumerate(line.groups) if isinstance(line.groups[group], int | float)
            ]
            if not match:
                continue
            for (index, group), value in ((number, value) for value in EXTREMES for number in numbers):
                database = Database(case)
                database.size(table)
                columns = database.sandbox.tables[table]
                row = list(database.query(f'SELECT * FROM "{table}" LIMIT 1').rows[0])
                row[list(columns).index(group)] = value
                database.sandbox.insert(table, [row])
                start, end = match.span(index + 1)
                forged = f"{text[:start]}{value:d}{text[end:]}"
                read_back = pattern.regex.search(forged)
                if read_back and read_back[index + 1] == f"{value:d}" and _breaks(case, database):
                    # Before the first, so that it falls in the same block.
                    copy.write(name, copy.read(name).replace(text.encode(), f"{forged}\n{text}".encode(), 1))
                    return True
    return False


@kind("a sample that breaks a claim", "claims")
def _sample(copy: Copy, case: Case) -> bool:
    samples = [sample for sample in case.run.events["sample"] if sample["server"]][-1:]
    for sample in samples if any("samples" in claim.tables for claim in tested_claims(case)) else ():
        changes = dict.fromkeys(("rss_bytes", "swap_bytes", "accelerator_bytes"), 10**15)
        copy.edit_event(sample, **changes)
        events = case.run.events.copy()
        events["sample"] = [other | changes if other is sample else other for other in events["sample"]]
        return _breaks(_with(case, events=events))
    return False
