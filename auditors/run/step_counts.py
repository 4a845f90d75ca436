"""Finds the cached count of a `receipt step --reply` in the step's own log, with the policy's log patterns."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice

from receipt.auditors.bundle.policy import LogTable
from receipt.auditors.run.generation import Cached, Source
from receipt.auditors.run.run import Run
from receipt.schemas.patterns import compile_pattern

COUNTS = ("cached", "prompt", "computed")  # a group has one of these names, with or without `_tokens`
COLD = "cold"  # where a group of this name matches, nothing was cached
MOST_MATCHES = 1000


def with_step_counts(run: Run, tables: Sequence[LogTable]) -> Run:
    """The run, with a count for each step whose log gives exactly one."""
    counts = {}
    found: dict[str, dict[str, set[int]]] = defaultdict(lambda: defaultdict(set))
    for log, name, value in _logged(run, tables):
        found[log][name].add(value)
    for number, step in run.reply_steps.items():
        if (values := found.get(step.get("log", ""))) and all(len(seen) == 1 for seen in values.values()):
            counts[number] = _cached(**{name: min(seen) for name, seen in values.items()})
    if not counts:
        return run
    generations = [
        replace(g, cached=counts[g.reported.step]) if g.reported and g.reported.step in counts else g
        for g in run.generations
    ]
    return replace(run, generations=generations)


def _logged(run: Run, tables: Sequence[LogTable]) -> Iterator[tuple[str, str, int]]:
    """Each count that a pattern finds in the log of such a step: the log, the count's name and its value."""
    logs = {step.get("log") for step in run.reply_steps.values()}
    for table in tables if logs else ():
        pattern = compile_pattern(table.pattern)
        if {*COUNTS, COLD}.isdisjoint(name.removesuffix("_tokens") for name in pattern.names):
            continue
        for log in filter(logs.__contains__, run.logs.named(table.files)):
            for line in islice(run.logs.search(log, pattern), MOST_MATCHES):
                for group, value in line.groups.items():
                    if group == COLD and value is not None:
                        yield log, "cached", 0
                    elif group.removesuffix("_tokens") in COUNTS and isinstance(value, int) and abs(value) < 2**53:
                        yield log, group.removesuffix("_tokens"), value


def _cached(cached: int | None = None, prompt: int | None = None, computed: int | None = None) -> Cached:
    """Any two of the three counts give the third."""
    if cached is None and prompt is not None and computed is not None:
        cached = prompt - computed
    if prompt is None and cached is not None and computed is not None:
        prompt = cached + computed
    return Cached(cached, prompt, None if cached is None else Source.LOG)
