"""Picks the lines to show from the log of a server that failed. Shutting down often buries the cause under noise."""

import os
import re
from collections.abc import Sequence

from receipt.schemas.deaths import CRASH, ERROR, EXCEPTION, PART_OF_TRACEBACK

SEARCHED_BYTES = 8 << 20
LAST_LINES = 20
FIRST_ERRORS = LAST_ERRORS = 4
LINE_CHARACTERS = 500


def log_excerpt(path: str, fault_lines: Sequence[str]) -> tuple[list[str], list[str]]:
    """The lines before the log's end that report errors, and its last lines."""
    with open(path, "rb") as log:
        log.seek(max(0, os.path.getsize(path) - SEARCHED_BYTES))
        lines = [line[:LINE_CHARACTERS] for line in log.read().decode(errors="replace").splitlines()]
    earlier, ending = lines[:-LAST_LINES], lines[-LAST_LINES:]
    errors = _matching(earlier, "|".join([CRASH, EXCEPTION, *fault_lines])) or _matching(earlier, ERROR)
    # The first errors are usually the cause. The last ones are shown too, in case the first were harmless.
    if len(errors) > FIRST_ERRORS + LAST_ERRORS:
        errors = [*errors[:FIRST_ERRORS], "...", *errors[-LAST_ERRORS:]]
    return errors, ending


def _matching(lines: list[str], pattern: str) -> list[str]:
    """Lines that differ only in their numbers, as those of several workers do, are given once."""
    found: dict[str, str] = {}
    for line in filter(re.compile(pattern).search, lines):
        if not re.search(PART_OF_TRACEBACK, line):
            found.setdefault(re.sub(r"\d+", "", line), line)
    return list(found.values())
