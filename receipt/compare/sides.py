"""The two builds, each of which is started afresh for every block of the run."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

from receipt.capture.suite.serving import DEFAULT_READY_PATH, Block
from receipt.send.client import Client
from receipt.send.in_memory import InMemoryRun
from receipt.send.operations import Label
from receipt.send.target import Target
from receipt.send.variants import TOP_LOGPROBS

BEFORE, AFTER = "before", "after"
START_S = 1800.0  # also the longest wait for a first reply, before which a server may load its model
UNTIMED = "untimed"


@dataclass
class Side:
    mode: str
    command: str
    url: str
    api_key_env: str
    model: str | None
    start_s: float = 0.0  # how long its last start took

    @contextmanager
    def started(self, untimed: bool = False) -> Iterator[tuple[Client, dict[str, str]]]:
        """A client of the fresh server, and the variables that lead a suite to it."""
        labels = {"mode": self.mode} | ({"role": "baseline"} if self.mode == BEFORE else {})
        began_s = time.monotonic()
        with Block(self.url, labels, DEFAULT_READY_PATH, START_S).serving(self.command) as variables:
            self.start_s = time.monotonic() - began_s
            memory = InMemoryRun() if untimed else None
            key = os.environ.get(self.api_key_env)
            target = Target(variables["RECEIPT_BASE_URL"], key, self.model, START_S, memory)
            client = Client(target, logprobs=True, top_logprobs=TOP_LOGPROBS)
            client.relabel = _untimed if untimed else _in_this_mode
            try:
                yield client, variables
            finally:
                client.stop()


def _in_this_mode(label: Label) -> Label:
    """Cold requests stay in the side's own mode, so that each build's hits meet only its own references."""
    return replace(label, mode="", role="")


def _untimed(label: Label) -> Label:
    workload = label.workload if label.workload.startswith("_") else UNTIMED
    return replace(_in_this_mode(label), workload=workload, trial=0, trace="")
