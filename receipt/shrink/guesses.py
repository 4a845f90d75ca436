"""Parts of a failing run that might show its failure again."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise

from receipt.send.client import WITNESS
from receipt.send.controls import COLD_MODE
from receipt.send.factory import MODE
from receipt.send.operations import Label
from receipt.send.steps import COLD_FIELDS, Step


def overlap(steps: list[Step]) -> bool:
    """Whether any of them run at the same time."""
    return any(before.end_s > step.start_s for before, step in pairwise(steps))


def for_trials(step: Step) -> Step:
    """The step with labels that hold for any part of the run, and without the recorded server's way to be cold."""
    if not (request := step.request):
        return step
    label = Label(request.label.workload, 0, expect=request.label.expect, mode=MODE)
    if step.cold:
        request, label = request.without(*COLD_FIELDS), replace(label, workload="_reference", mode=COLD_MODE)
    return replace(step, request=replace(request, body=dict(request.body), label=label, drop_after_bytes=0))


def without_give_ups(steps: list[Step], given_up: set[int]) -> list[Step]:
    """For a server that got stuck. A request on which the client gave up is sent as one that waits for its reply."""
    kept = []
    for step in steps:
        if step.request and step.exchange in given_up:
            step = replace(step, request=replace(step.request, drop_after_s=None))
        if not (step.request and step.request.label.workload == WITNESS):
            kept.append(step)
    return kept


def with_references(steps: list[Step], keys: set[str]) -> list[Step]:
    """Add a cold reference at the end for each request with one of these keys that has none."""
    referenced = {step.key for step in steps if step.cold}
    wanted = {step.key: step.request for step in steps if step.request and step.key in keys - referenced}
    last_s = max((step.end_s for step in steps), default=0.0)
    return steps + [
        for_trials(Step(0, replace(request, drop=False, drop_after_s=None), last_s + number, last_s + number, True))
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
