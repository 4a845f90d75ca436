"""Asks a reference again before the cache is blamed, because the cold reply may be the wrong one."""

from receipt.auditors import Case
from receipt.send.client import Client
from receipt.send.controls import Controls
from receipt.send.in_memory import InMemoryRun

MOST_DOUBTED = 4  # If the cache differs from more references than this, the others show its fault anyway.
REPEATS = 2  # so that a majority shows which reply is the odd one


def ask_references_again(client: Client, memory: InMemoryRun, case: Case) -> bool:
    """`case` is the latest audit of `memory`. Returns whether anything was sent."""
    target = client.target
    doubted = sorted({comparison.reference.id for comparison in case.unconfirmed})
    requests = [memory.request_of(number, target.base_path) for number in doubted[:MOST_DOUBTED]]
    requests = [request for request in requests if target.can_be_cold(request.path) or target.engine.displaced_by]
    for request in requests * REPEATS:
        Controls(client).reference(request)
    return bool(requests)
