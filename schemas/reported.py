"""Generations that don't travel over HTTP: the form of a reported line, and how a bundle stores one.

Each is stored as an exchange, so that it has a number and is read like any other. The line's `request` is the request's
body, its labels are the usual headers, and its other fields are the reply's body.
"""

import math
from typing import Any

from receipt.schemas.validation import Violation, fast_violation, worded_violation

LINE_TARGET = "$RECEIPT_GENERATIONS"
STEP_TARGET = "step "  # followed by the step's name
LINE_HEADER = "x-receipt-line"  # the number of the line in the file
STEP_HEADER = "x-receipt-step"  # equals `reply` in the step's event
PROBLEM_HEADER = "x-receipt-problem"  # why the recorder couldn't read the line
LABELS = ("mode", "role", "workload", "trial", "expect")


def problem_with(line: Any) -> str | None:
    """What is wrong with a parsed line, in words for the person who wrote it, or None if it is good."""
    if not isinstance(line, dict):
        return "it is not a JSON object"
    if not isinstance(line.get("request"), dict):
        return "it needs a field `request` that is an object"
    line = line | {"request": {}}  # which may hold anything
    # The slow validator has the last word, because the fast one refuses text that holds half a character.
    if fast_violation("generation", line) and (violation := worded_violation("generation", line)):
        return _in_words(violation)
    for name in ("prompt_tokens", "cached_tokens", "completion_tokens", "ttft_s", "wall_s"):
        if isinstance(line.get(name), float) and not math.isfinite(line[name]):
            return f"{name}: it must be a finite number"
    ids, logprobs = line.get("token_ids"), line.get("logprobs")
    if ids and logprobs and len(ids) != len(logprobs):
        return f"it has {len(ids)} token_ids but {len(logprobs)} logprobs, and needs one of each for every token"
    if line.get("role") and not line.get("mode"):
        return "it has a role but no mode"
    return None


def _in_words(violation: Violation) -> str:
    if violation.unknown_field and len(violation.path) == 1:
        return f"it has the unknown field {violation.path[0]!r}. The fields are listed in docs/recording.md"
    return str(violation).replace("a table", "an object")
