"""The untimed part of a comparison: greedy requests, with what the auditor needs to judge their replies."""

from collections.abc import Callable

from receipt.send.client import Client
from receipt.send.controlled import ControlledRun
from receipt.send.operations import Request, request_key
from receipt.send.player import Player
from receipt.send.steps import Step
from receipt.send.target import SendError, ServerLost


def gather(client: Client, requests: list[Request], seed: int, say: Callable[[str], None]) -> list[Step]:
    """Send the requests and all that the planner adds. Returns those steps, for the other side to get the same."""
    first = len(client.answers)
    try:
        controlled = ControlledRun(client, seed, requests[0])
    except ServerLost:
        raise
    except SendError:
        say("this server has no logprobs or no way to answer cold, so replies must be equal exactly.")
        _without_controls(client, requests)
    else:
        controlled.complete([client.send(request) for request in requests], top_up=True)
    steps = []
    for answer in sorted(client.answers[first:], key=lambda answer: answer.start_s):
        cold = answer.request.label.role == "reference"
        steps.append(Step(0, answer.request, answer.start_s, answer.start_s + answer.wall_s, cold))
    return steps


def repeat(client: Client, steps: list[Step]) -> None:
    for _ in Player(client).play(steps):
        client.forget()


def _without_controls(client: Client, requests: list[Request]) -> None:
    """Each request twice, so that it hits, and then cold if the server can."""
    warm = [request for request in requests for _ in range(2)]
    distinct = {request_key(request): request for request in requests}.values()
    cold = [request.labelled(workload="_reference") for request in distinct if client.target.can_be_cold(request.path)]
    steps = [Step(0, request, at, at, cold=at >= len(warm)) for at, request in enumerate([*warm, *cold])]
    for _ in Player(client).play(steps):
        pass
