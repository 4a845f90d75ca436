"""Cuts a failing list of steps down: first the number of steps, by delta debugging, and then their length."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

from receipt.send.edits import with_reply_limit
from receipt.send.operations import reply_limit
from receipt.send.steps import Step

SHORTEST_CUT_WORDS = 6
KEPT_WORDS = 4  # at each end of a text: its opening tells prompts apart, and its end is the question
PARTS = 4

Fails = Callable[[list[Step]], bool]


def one_at_a_time(steps: list[Step]) -> list[Step]:
    """The same steps, each waiting for the one before it. They go in the order in which the server finished them."""
    in_order = sorted(steps, key=lambda step: step.end_s)
    return [replace(step, start_s=at, end_s=at, delay_s=0.0) for at, step in enumerate(in_order)]


def fewer_references(steps: list[Step], fails: Fails) -> list[Step]:
    """One reference is usually enough, and the others can go without a search through the whole list."""

    def keeping(references: list[Step]) -> list[Step]:
        return [step for step in steps if not step.cold or step in references]

    return keeping(fewer_steps([step for step in steps if step.cold], lambda kept: fails(keeping(kept))))


def fewer_steps(steps: list[Step], fails: Fails) -> list[Step]:
    """Try leaving out halves, then quarters and so on, until no single step can go."""
    size = max(1, len(steps) // 2)
    while True:
        before, start = len(steps), 0
        while start < len(steps) > 1:
            trial = steps[:start] + steps[start + size :]
            if trial and fails(trial):
                steps = trial
            else:
                start += size
        if size == 1 and len(steps) == before:
            return steps
        size = max(1, min(size, len(steps)) // 2)


def fewer_requests(steps: list[Step], fails: Fails) -> list[Step]:
    """Try leaving out each request together with its repeats and its reference, which no single cut can do."""
    for key in dict.fromkeys(step.key for step in steps):
        trial = [step for step in steps if step.key != key]
        if 0 < len(trial) < len(steps) - 1 and fails(trial):
            steps = trial
    return steps


def shorter_steps(steps: list[Step], fails: Fails) -> list[Step]:
    """Shorten replies and texts for as long as the failure stays. A text changes alike in every request that has it."""
    while (halved := _with_halved_replies(steps)) and fails(halved):
        steps = halved
    refused: set[str] = set()
    while cut := next((cut for cut in _cuts(steps) if cut not in refused), None):
        trial = [_without(step, cut) for step in steps]
        if fails(trial):
            steps = trial
        else:
            refused.add(cut)
    return steps


def _with_halved_replies(steps: list[Step]) -> list[Step] | None:
    limits = [reply_limit(step.request) or 0 if step.request else 0 for step in steps]
    longest = max(limits)
    if longest <= 2 * KEPT_WORDS:
        return None
    return [
        replace(step, request=with_reply_limit(step.request, longest // 2))
        if step.request and limit == longest
        else step
        for step, limit in zip(steps, limits, strict=True)
    ]


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for inner in value.values() if isinstance(value, dict) else value:
            yield from _texts(inner)


def _cuts(steps: list[Step]) -> list[str]:
    """Stretches of text that might go, the longest first."""
    requests = [step.request for step in steps if step.request]
    expected = [request.label.expect for request in requests if request.label.expect]
    cuts = []
    for text in dict.fromkeys(text for request in requests for text in _texts(request.body)):
        words = text.split(" ")[KEPT_WORDS:-KEPT_WORDS]
        for parts in (1, 2, PARTS):
            size = len(words) // parts
            if size >= SHORTEST_CUT_WORDS:
                cuts += [" " + " ".join(words[at * size : (at + 1) * size]) for at in range(parts)]
    return sorted((cut for cut in cuts if not any(text in cut for text in expected)), key=len, reverse=True)


def _removed(value: Any, cut: str) -> Any:
    if isinstance(value, dict):
        return {name: _removed(inner, cut) for name, inner in value.items()}
    if isinstance(value, list):
        return [_removed(inner, cut) for inner in value]
    return value.replace(cut, "", 1) if isinstance(value, str) else value


def _without(step: Step, cut: str) -> Step:
    return replace(step, request=replace(step.request, body=_removed(step.request.body, cut))) if step.request else step
