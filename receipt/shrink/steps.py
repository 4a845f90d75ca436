"""A failing run as a list of steps that can be cut down and sent again."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import pairwise

from receipt.auditors import Generation, Run
from receipt.send.operations import Request
from receipt.send.planner import request_key
from receipt.send.recorded import read_requests

COLD_FIELDS = ("cache_prompt", "cache_salt")
LONGEST_DELAY_S = 30.0


@dataclass(frozen=True, eq=False)
class Step:
    """A step waits for every earlier one that had ended by its start, and runs beside the others."""

    exchange: int  # its number in the failing bundle, or 0 for a reference that was added
    request: Request | None  # None for a flush
    start_s: float
    end_s: float
    cold: bool = False  # it is a reference, and is sent without the cache
    delay_s: float = 0.0  # after the step before it, if that one is still running

    @property
    def key(self) -> str:
        return request_key(self.request) if self.request else ""


def overlap(steps: list[Step]) -> bool:
    """Whether any of them run at the same time."""
    return any(before.end_s > step.start_s for before, step in pairwise(steps))


def read_steps(run: Run, server: int | None, base_path: str) -> list[Step]:
    """The requests and flushes that one server got, in order."""
    generations = [g for g in run.on_server[server] if g.labels.role != "negative_control"]
    found = {g.id: (g, request) for g, request in read_requests(run, generations, base_path)}
    steps = [
        _step(*found[g.id], before)
        for before, g in zip([None, *generations], generations, strict=False)
        if g.id in found
    ]
    flushes = {flush.id for flush in run.flushes if flush.server == server and flush.succeeded and flush.route.whole}
    for exchange in run.exchanges(flushes):
        running = [g for g in generations if g.start_s < exchange.start_s < g.end_s]
        delay_s = _delay_s(exchange.start_s, running[-1]) if running else 0.0
        steps.append(Step(exchange.id, None, exchange.start_s, exchange.end_s, delay_s=delay_s))
    return sorted(steps, key=lambda step: step.exchange)


def _step(generation: Generation, request: Request, before: Generation | None) -> Step:
    cold = generation.labels.role == "reference"
    if cold:  # this server may have another way to be cold
        request = replace(
            request, body={name: value for name, value in request.body.items() if name not in COLD_FIELDS}
        )
    if generation.dropped:
        request = replace(request, drop=True)
    elif generation.cancelled:
        request = replace(request, drop_after_s=generation.wall_s)
    delay_s = _delay_s(generation.start_s, before) if before else 0.0
    return Step(generation.id, request, generation.start_s, generation.end_s, cold, delay_s)


def _delay_s(start_s: float, before: Generation) -> float:
    """Requests that came in one burst get no delay. One that came in the middle of a reply keeps its place in it."""
    offset_s, ttft_s = start_s - before.start_s, before.answer.ttft_s
    in_reply = ttft_s is not None and ttft_s < offset_s < before.end_s - before.start_s
    return min(offset_s, LONGEST_DELAY_S) if in_reply else 0.0


def with_references(steps: list[Step], keys: set[str]) -> list[Step]:
    """Add a cold reference at the end for each request with one of these keys that has none."""
    referenced = {step.key for step in steps if step.cold}
    wanted = {step.key: step.request for step in steps if step.request and step.key in keys - referenced}
    last_s = max((step.end_s for step in steps), default=0.0)
    return steps + [
        Step(0, replace(request, drop=False, drop_after_s=None), last_s + number, last_s + number, cold=True)
        for number, request in enumerate(wanted.values(), start=1)
    ]


def first_guesses(steps: list[Step], culprits: set[int], relatives: set[int]) -> Iterator[list[Step]]:
    """Ever larger parts of the run that might show the failure, which came in the `culprits`.

    Most faults need only the requests that share a prompt with the culprit, or those that came just before it.
    """
    warm = [at for at, step in enumerate(steps) if step.exchange in culprits and not step.cold]
    places = warm or [at for at, step in enumerate(steps) if step.exchange in culprits]
    if not places:
        return
    last, keys = max(places), {steps[at].key for at in places}
    end_s = steps[last].end_s
    # A leaked text may be declared only by a later reference, though it came from an earlier request for that prompt.
    named = [step for step in steps if step.exchange in culprits]
    named_keys = {step.key for step in named}
    history = [step for at, step in enumerate(steps) if at <= last or step.start_s < end_s or step in named]
    related = [step for step in history if step.exchange in relatives or step.key in named_keys]
    reach, tried = 0, 0
    while tried < len(history):
        near = {*related, *history[max(0, last - reach) :]} if reach else set(related)
        if len(near) > tried:
            guess = [step for step in history if step in near]
            # Among requests that run together, the fault may strike another one this time.
            beside = {step.key for step in guess if step.end_s > steps[last].start_s and not step.cold}
            yield with_references(guess, keys | beside)
        reach, tried = max(2, 4 * reach), len(near)
