"""How a command inside a suite talks to the recorder. It imports little, because it runs between timed requests."""

import errno
import json
import os
import socket
from enum import StrEnum, auto
from typing import Any

VARIABLE = "RECEIPT_CONTROL"


class Action(StrEnum):
    """What a command can ask of the recorder. `SuiteRequests` has a method for each."""

    SECRETS = auto()
    MODULES = auto()
    MARK = auto()
    ROLE = auto()
    TRIAL = auto()
    STEP_BEGIN = auto()
    STEP_END = auto()
    SERVE_BEGIN = auto()
    SERVE_READY = auto()
    SERVE_STOPPING = auto()
    SERVE_END = auto()


def ask(action: Action, **arguments: Any) -> dict[str, Any] | None:
    """The recorder's answer once it has acted, or None if there is no recorder."""
    if not (path := os.environ.get(VARIABLE)):
        return None
    try:
        with socket.socket(socket.AF_UNIX) as recorder:
            recorder.connect(path)
            recorder.sendall(json.dumps([action, arguments]).encode() + b"\n")
            answer: dict[str, Any] = json.loads(recorder.makefile("rb").readline())
            return answer
    except (OSError, ValueError):
        return None


def is_gone() -> bool:
    """Whether the recorder that started us has died. One that is only too busy to accept is not gone."""
    with socket.socket(socket.AF_UNIX) as recorder:
        return recorder.connect_ex(os.environ[VARIABLE]) == errno.ECONNREFUSED
