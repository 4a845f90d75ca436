"""The checks, one to a file. Only this folder decides what counts against a run, and at which level.

`integrity`, `signature` and `schema` are not here: a bundle that fails one of them is rejected while it is read.
"""

from collections.abc import Callable, Iterable, Iterator
from importlib import import_module

from receipt.auditors.case import Case
from receipt.auditors.findings import Finding, Reason

# Each is the name of a module here and of its findings. Findings of one level are reported in this order.
NAMES = (
    *("run", "exactness", "baseline", "speed", "drift", "coldness", "coverage", "responses"),
    *("hardware", "degeneration", "expectations", "known_answers", "tools", "formats", "observations", "counters"),
    *("pins", "capture", "reported", "modes", "cleanup", "claims"),
)
CHECKS: dict[str, Callable[[Case], Iterable[Reason]]] = {n: import_module(f"{__name__}.{n}").check for n in NAMES}
# A baseline mode gets these checks of its own. The others are about the run as a whole.
ABOUT_REPLIES = ("exactness", "coldness", "responses", "degeneration", "expectations", "tools", "formats")


def run_checks(case: Case, names: Iterable[str] = NAMES) -> Iterator[Finding]:
    """Everything that these checks have to say about a case."""
    for name in names:
        for reason in CHECKS[name](case):
            yield reason.under(name)
