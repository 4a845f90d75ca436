"""What changed between two runs."""

import statistics
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

from receipt.auditors.case import Case
from receipt.auditors.divergence import locate
from receipt.auditors.findings import EXIT_CODES, counted
from receipt.auditors.generations import BUSY, LANDMARK_BYTES, LANDMARKS, Generation
from receipt.auditors.pairing import compare
from receipt.auditors.policy import Policy
from receipt.auditors.text import shared_length
from receipt.report.sections import machine_facts
from receipt.report.summary import percent, seconds
from receipt.report.terminal import table
from receipt.schemas.errors import printable

MOST_SHOWN = 10
SHARED_OPENING = 0.25


@dataclass
class Replies:
    shared: int = 0
    differences: list[str] = field(default_factory=list)

    @property
    def exit_code(self) -> int:
        return EXIT_CODES["fail" if self.differences else "pass" if self.shared else "inconclusive"]


def _by_request(case: Case) -> dict[str, list[Generation]]:
    found = defaultdict(list)
    for generation in case.judged:
        if generation.outcome != "cancelled" and generation.ended_by != "refused" and generation.status not in BUSY:
            found[generation.request_key].append(generation)
    return found


def _unmatched(ours: list[Generation], theirs: list[Generation]) -> Generation | None:
    """One of ours that ended in a way, or with a reply, that none of theirs did."""
    outcomes = {generation.outcome for generation in theirs}
    if broken := [g for g in ours if g.outcome not in (*outcomes, "complete")]:
        return broken[0]
    kinds = [
        {(g.fingerprint, g.ids_sha256): g for g in side if g.outcome == "complete"}.values() for side in (ours, theirs)
    ]
    return next((g for g in kinds[0] if all(compare(g, other, Policy()).result != "exact" for other in kinds[1])), None)


def compare_replies(a: Case, b: Case) -> Replies:
    replies, second = Replies(), _by_request(b)
    for key, left in _by_request(a).items():
        right = second.get(key, [])
        if not right or not any(generation.outcome == "complete" for generation in (*left, *right)):
            continue
        replies.shared += 1
        odd = _unmatched(left, right), _unmatched(right, left)
        if any(odd):
            x, y = (
                g or max(side, key=lambda g: g.outcome == "complete")
                for g, side in zip(odd, (left, right), strict=True)
            )
            if x.outcome == y.outcome:
                how = locate(x, y, (None, None)).describe("A", "B")
                how += f" They differ in {compare(x, y, Policy()).differs_in}." * (x.fingerprint == y.fingerprint)
            else:
                how = f"A is {x.outcome} and B is {y.outcome}."
            sampled = " The request is sampled, so it may differ by chance." * (not a.pairs.group_of[x.id].comparable)
            replies.differences.append(f"A's exchange {x.id} and B's {y.id}: {how}{sampled}")
    return replies


def _facts(case: Case) -> dict[str, str]:
    predicate = case.run.predicate
    values = defaultdict(set)
    for pin in predicate["pins"]:
        name = pin["name"].rpartition("/")[2] if "sha256" in pin else pin["name"]  # builds differ in folder
        values[" ".join(filter(None, [pin.get("node"), pin["kind"], name]))].add(
            pin.get("sha256", "")[:16] or pin["value"]
        )
    for server in case.run.servers.values():
        values["server command"].add(server.command or "not identified")
        for name, value in server.record.get("variables", {}).items():
            values[f"server {name}"].add(value)
    nodes = {
        f"{node} {name}": value
        for node, machine in predicate.get("nodes", {}).items()
        for name, value in machine_facts(machine).items()
    }
    pins = {name: ", ".join(sorted(found)) for name, found in values.items()}
    return {
        "Command": " ".join(predicate["run"]["command"]),
        **machine_facts(predicate["environment"]),
        **nodes,
        **pins,
    }


def _prompts(a: Case, b: Case) -> str:
    """A new seed that moves only a needle leaves the haystack, and the cache, as they were."""
    first, second = ({g.prompt_digest: g for g in case.run.generations if g.prompt_bytes} for case in (a, b))
    openings = sorted(generation.opening for generation in first.values())
    shares = []
    for g in (generation for digest, generation in second.items() if digest not in first):
        place = bisect_left(openings, g.opening)
        shared = max((shared_length(g.opening, other) for other in openings[max(0, place - 1) : place + 1]), default=0)
        shares.append([0, *LANDMARKS][shared // LANDMARK_BYTES] / g.prompt_bytes)
    said = (
        f"Of B's {counted(len(second), 'prompt')}, {len(second) - len(shares):,} are the same as in A and"
        f" {len(shares):,} are different."
    )
    if alike := [share for share in shares if share >= SHARED_OPENING]:
        return (
            f"{said} But {len(alike):,} of those share their opening with one of A's ({statistics.median(alike):.0%}"
            " of the prompt at the median)."
        )
    return said


def render(a: Case, b: Case, replies: Replies) -> Iterator[str]:
    yield from (f"A  {a.run.bundle.identity}", f"B  {b.run.bundle.identity}", "")
    if replies.shared:
        yield (
            f"Replies: {counted(replies.shared, 'shared request')}, {len(replies.differences):,} with different"
            " replies."
        )
    else:
        yield "Replies: the runs share no answered request."
    yield from (f"  {printable(difference)}" for difference in replies.differences[:MOST_SHOWN])
    yield from (f"Prompts: {_prompts(a, b)}", "")
    left, right = _facts(a), _facts(b)
    changed = [
        (name, left.get(name, "-"), right.get(name, "-"))
        for name in {**left, **right}
        if left.get(name) != right.get(name)
    ]
    yield table(("Pin or setting", "A", "B"), changed, widest=160) if changed else "Pins and environment are the same."
    before = {(timing.workload, timing.mode): timing for timing in a.timings}
    rows = [
        (
            t.workload,
            t.mode,
            seconds(old.median_s),
            seconds(t.median_s),
            f"{t.median_s / old.median_s:.2f}",
            percent(old.cached_share),
            percent(t.cached_share),
        )
        for t in b.timings
        if (old := before.get((t.workload, t.mode))) and old.median_s
    ]
    if rows:
        yield from ("", table(("Workload", "Mode", "A median s", "B median s", "B / A", "A cached", "B cached"), rows))
