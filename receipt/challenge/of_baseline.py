"""Corruptions that only the comparison with a baseline can catch."""

import hashlib
from bisect import bisect_right
from itertools import accumulate

from receipt.auditors import Case, Generation, Grade, Record
from receipt.challenge.copies import Copy
from receipt.challenge.edits import cut_short, rewrite_text, set_cached
from receipt.challenge.kinds import kind

SLOWED_TIMES = 100
TIME_KEYS = ("t_s", "start_s", "end_s", "after_s", "duration_s")


def _same_as_baseline(case: Case) -> list[Generation]:
    """The replies that are exactly the baseline's, and that the baseline gives every time."""
    same = case.against.compared.graded(Grade.EXACT) if case.against else []
    return [comparison.candidate for comparison in same if not comparison.rival]


@kind("a reply made to differ from the baseline's", "baseline")
def _differs(copy: Copy, case: Case) -> bool:
    found = _same_as_baseline(case)[-1:]
    copy.edit_replies(found, rewrite_text("~{}".format))
    return bool(found)


@kind("a reply that the baseline gave cut off", "baseline")
def _cut(copy: Copy, case: Case) -> bool:
    # Where a request has a reference, the check `responses` refuses this.
    found = [g for g in _same_as_baseline(case) if set(case.pairs.group_of[g.id].references) <= {g}][-1:]
    copy.edit_exchanges((generation.id for generation in found), cut_short("server"))
    return bool(found)


@kind("the baseline's hits missed", "baseline")
def _missed(copy: Copy, case: Case) -> bool:
    if not (case.against and case.against.counts.cache_hits) or any(g.cached.source != "reply" for g in case.hits):
        return False
    copy.edit_replies(case.hits, set_cached(0))
    return True


@kind("other weights than the baseline's", "baseline")
def _other_weights(copy: Copy, case: Case) -> bool:
    if not case.against:
        return False
    servers = {generation.server for generation in case.against.compared.by_candidate}
    servers -= {generation.server for generation in case.run.baseline_side}
    pins = [pin for pin in copy.predicate["pins"] if pin["kind"] == "model" and pin.get("server", 0) in servers]
    for pin in pins:
        pin["sha256"] = hashlib.sha256(b"another model").hexdigest()
    return bool(pins)


@kind("the candidate slowed past max_slowdown", "speed")
def _slowed(copy: Copy, case: Case) -> bool:
    """Stretches the run's clock while the candidate had a request in flight, so that everything keeps its order."""
    limit = case.policy.max_slowdown
    if not case.against or limit is None:
        return False
    busy = _busy_spans(case.against.matches.ours.generations)
    starts = [start_s for start_s, _ in busy]
    before = [0.0, *accumulate(end_s - start_s for start_s, end_s in busy)]

    def busy_until(time_s: float) -> float:
        begun = bisect_right(starts, time_s)
        return before[begun] - max(0.0, busy[begun - 1][1] - time_s) if begun else 0.0

    def stretch(record: Record) -> None:
        times = {key: record[key] for key in TIME_KEYS if record.get(key) is not None}
        record |= {key: round(time_s + SLOWED_TIMES * limit * busy_until(time_s), 6) for key, time_s in times.items()}

    # This clock doesn't time reported replies, and would slow a baseline that ran at the same moment too.
    if not before[-1] or any(busy_until(g.end_s) > busy_until(g.start_s) for g in case.run.baseline_side):
        return False
    copy.edit_exchanges(range(1, copy.predicate["counts"]["exchanges"] + 1), stretch)
    copy.edit_events(stretch)
    for record in (copy.predicate["run"], *copy.predicate["servers"]):
        stretch(record)
    return True


def _busy_spans(generations: list[Generation]) -> list[tuple[float, float]]:
    spans: list[tuple[float, float]] = []
    for generation in generations:
        if spans and generation.start_s <= spans[-1][1]:
            spans[-1] = spans[-1][0], max(spans[-1][1], generation.end_s)
        else:
            spans.append((generation.start_s, generation.end_s))
    return spans
