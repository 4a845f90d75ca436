"""What the first requests to both builds show: how they differ, and whether a verdict is possible."""

import re
from collections.abc import Iterator

from receipt.auditors import Run
from receipt.auditors.for_reports import Server, Setup
from receipt.compare.sides import AFTER, BEFORE
from receipt.report.content.differences import between
from receipt.send.target import NoVerdict

# As in llama.cpp's "b9222-9a532ae4b" and in a Python package's "0.11.1.dev3+g1a2b3c4d5".
STATED_COMMIT = re.compile(r"[-+(]g?([0-9a-f]{7,40})\b")


def remarks(run: Run) -> Iterator[str]:
    """For the user. Raises NoVerdict if no amount of traffic would give one."""
    sides = {mode: _server(run, mode) for mode in (BEFORE, AFTER)}
    before, after = sides.values()
    if before.command and not any(Setup.diff([Setup.of([before]), Setup.of([after])])):
        yield "warning: both sides are the same binary with the same flags. Did you rebuild, or mean another path?"
    else:
        yield from between({f"'{mode}'": [server] for mode, server in sides.items()})
    yield from _stale_build(run, after)
    if before.models and after.models and before.models.isdisjoint(after.models):
        raise NoVerdict("The two sides ran different weights, so their replies can't be compared.", "Use one model.")
    answered = [generation for generation in run.on_server[after.id] if generation.complete]
    if all(generation.cached.tokens is None for generation in answered) and not after.engine.omits_zero:
        raise NoVerdict("'after' doesn't say how much of a prompt was cached.", after.engine.report_advice)


def _server(run: Run, mode: str) -> Server:
    return next(run.servers[g.server] for g in run.generations if g.labels.mode == mode and g.server)


def _stale_build(run: Run, after: Server) -> Iterator[str]:
    stated = STATED_COMMIT.search(after.version or "")
    for pin in run.manifest.pins:
        if stated and pin.name == "git commit" and not pin.node and not str(pin.value).startswith(stated[1]):
            yield (
                f"warning: 'after' says that it was built from {stated[1]}, but this checkout is at"
                f" {str(pin.value)[: len(stated[1])]}. If this is the engine's repository, the build is stale."
            )
