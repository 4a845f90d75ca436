"""The Python helper for an engine without HTTP. It uses only the standard library, so it is quick to import."""

import fcntl
import json
import os
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

VARIABLE = "RECEIPT_GENERATIONS"


def report_generation(request: Mapping[str, Any], **fields: Any) -> None:
    """Add one generation to the run that is being recorded. Outside a recording this does nothing.

    `request` holds whatever decides the output, and generations with equal requests are compared. Give whichever you
    have of `content`, `token_ids`, `logprobs`, `finish_reason`, `prompt_tokens`, `cached_tokens`, `ttft_s` and
    `wall_s`. schemas/generation.schema.json describes them. Any number of threads and processes may call this at once.

    A mistake in the fields doesn't stop the suite. It makes a bad line, which the recorder and the audit both report.
    """
    if not (path := os.environ.get(VARIABLE)):
        return
    try:
        line = json.dumps({"request": request, **fields}, default=_plain)
    except (TypeError, ValueError, RecursionError) as error:
        line = f"report_generation was given a value that JSON can't hold: {' '.join(str(error).split())}"
    # The file's folder is gone if this process has outlived the recording.
    with suppress(FileNotFoundError), open(path, "ab") as file:
        with suppress(OSError):  # some network file systems have no locks
            fcntl.flock(file, fcntl.LOCK_EX)
        file.write(line.encode(errors="replace") + b"\n")


def _plain(value: Any) -> Any:
    """Arrays, tensors and their scalars become lists and numbers."""
    if isinstance(value, Mapping):
        return dict(value)
    if hasattr(value, "tolist"):
        return value.tolist()
    raise TypeError(f"an object of the type {type(value).__name__}")
