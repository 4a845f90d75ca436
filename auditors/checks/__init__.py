"""One check to a file. `integrity`, `signature` and `schema` are the reader's, which hands over nothing else."""

from collections.abc import Callable, Iterable

from receipt.auditors.case import Case
from receipt.auditors.checks import (
    capture,
    claims,
    cleanup,
    coldness,
    counters,
    coverage,
    degeneration,
    exactness,
    expectations,
    observations,
    pins,
    responses,
    run,
    tools,
)
from receipt.auditors.findings import Finding

CHECKS: dict[str, Callable[[Case], Iterable[Finding]]] = {
    module.__name__.rpartition(".")[2]: module.check
    for module in (
        run,
        exactness,
        coldness,
        coverage,
        responses,
        degeneration,
        expectations,
        tools,
        observations,
        counters,
        pins,
        capture,
        cleanup,
        claims,
    )
}
