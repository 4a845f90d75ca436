"""Accounts for the requests that the suite tried to make and that got no usable reply."""

import math
from collections.abc import Callable, Iterator

from receipt.auditors.bundle.manifest import Record
from receipt.auditors.judge.pairing import Group
from receipt.auditors.run.generation import TURNED_AWAY, Generation
from receipt.auditors.run.run import Run, grouped


def never_answered(run: Run, generation: Generation) -> bool:
    """Whether the request hung, was refused or was turned away. The engine may never have worked on it."""
    if generation.complete or generation.dropped:
        return False
    stopped = generation.ended_by == "server" and not run.complete  # Ctrl-C reaches the server too
    gave_up = generation.cancelled or generation.ended_by in ("refused", "recorder")
    return stopped or gave_up or generation.status in TURNED_AWAY


def unanswered(group: Group, is_hit: Callable[[Generation], bool]) -> Iterator[Generation]:
    """The members without a complete reply, unless another reply in the same mode makes up for them.

    A later reply makes up for one, and so does a hit at any time. An earlier cold reply doesn't, because it shows
    nothing about the warm request. A stream that the client chose to drop counts only if it has a reference.
    """
    until: dict[str | None, float] = {}
    for g in group.members:
        if g.complete:
            reach = math.inf if is_hit(g) or g.labels.role == "reference" else g.id
            until[g.labels.mode] = max(until.get(g.labels.mode, 0), reach)
    for g in group.members:
        if g.id > until.get(g.labels.mode, 0) and (not g.dropped or group.good_references):
            yield g


def last_refusals(run: Run) -> list[Record]:
    """The connections that were refused after the last server at their address had gone.

    Earlier refusals are a suite's wait for a server to start. The first one afterwards may be its check that the
    server has stopped, so that one is left out.
    """
    last_s = {server.process.address: run.on_server[server.id][-1].start_s for server in run.serving}
    last_s |= {
        s.process.address: max(s.process.start_s, last_s.get(s.process.address, 0)) for s in run.servers.values()
    }
    late = (event for event in run.events["refused"] if event["t_s"] > last_s.get(event["address"], math.inf))
    return [event for refusals in grouped(late, lambda event: event["address"]).values() for event in refusals[1:]]
