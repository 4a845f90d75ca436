"""Spreads a run over all of its time, in flat memory and within the auditor's limits.

A fast server could fill a bundle in minutes. So each kind of traffic has an allowance, which is paid out over the run.
While the scenes are ahead of theirs, the server is kept busy with long prompts that cost the bundle little. Once those
are ahead too, or the server's logs are ahead of their own, it waits. Nothing that was sent is ever left out.
"""

import glob
import os
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from receipt.qualify.yardstick import Yardstick
from receipt.schemas import limits
from receipt.send.budget import TimeBudget
from receipt.send.client import Client
from receipt.send.factory import DESCRIBE, PromptFactory
from receipt.send.features import ServerFeatures
from receipt.send.in_memory import InMemoryRun
from receipt.send.operations import Request
from receipt.send.planner import OutOfTime, Planner
from receipt.send.prompts import Story, conversation

# Together, the allowances stay well under limits.EXCHANGES and limits.UNPACKED_BYTES.
SCENES_A_MINUTE, LEAST_SCENES, MOST_SCENES = 50, 10_000, 25_000  # in exchanges
LOAD_A_MINUTE, MOST_LOAD = 100, 50_000
MOST_BYTES = limits.UNPACKED_BYTES // 4  # of each, and of the server's logs
HEAD_START = 0.1  # of an allowance, which may be spent at once
REVIEW_EVERY = 2_000  # exchanges; so many are kept in memory
LOAD_TOKENS, LOAD_REPLY_TOKENS, LOAD_WIDTH = 4096, 32, 8
LONGEST_WAIT_S = 1.0


@dataclass
class Allowance:
    """What one kind of traffic may add to the bundle over the whole run."""

    most_exchanges: float
    exchanges: int = 0
    size: int = 0

    def is_ahead(self, share_of_time: float) -> bool:
        spent = max(self.exchanges / self.most_exchanges, self.size / MOST_BYTES)
        return spent > HEAD_START + (1 - HEAD_START) * share_of_time


def _bytes_in(logs: Sequence[str]) -> int:
    total = 0
    for pattern in logs:
        for path in glob.glob(os.path.expanduser(pattern)):
            with suppress(OSError):  # it was rotated away
                total += os.path.getsize(path)
    return total


class Soak:
    def __init__(
        self,
        client: Client,
        planner: Planner,
        factory: PromptFactory,
        budget: TimeBudget,
        features: ServerFeatures,
        yardstick: Yardstick,
        logs: Sequence[str],
    ) -> None:
        assert isinstance(client.target.transport, InMemoryRun)
        self._client, self._planner, self._budget, self._yardstick = client, planner, budget, yardstick
        self._factory, self._features, self._memory = factory, features, client.target.transport
        minutes = budget.seconds / 60
        self._scenes = Allowance(min(MOST_SCENES, max(LEAST_SCENES, SCENES_A_MINUTE * minutes)))
        self._load = Allowance(min(MOST_LOAD, LOAD_A_MINUTE * minutes))
        self._charged = 0
        self._logs, self._first_log_bytes = logs, _bytes_in(logs)

    def wait_for_next_scene(self) -> None:
        """Returns when the bundle has room for another scene, which it has at the latest when the time is up."""
        if len(self._memory.taped) >= REVIEW_EVERY:
            self._planner.finish()
            self._charge(self._scenes)
            self._memory.taped.clear()
            self._charged = 0
        while True:
            self._yardstick.send_if_due()
            self._charge(self._scenes)
            share_of_time = self._budget.elapsed_s / self._budget.seconds
            logged = Allowance(most_exchanges=1, size=_bytes_in(self._logs) - self._first_log_bytes)
            must_wait = logged.is_ahead(share_of_time)
            if not (must_wait or self._scenes.is_ahead(share_of_time)) or self._budget.left_s <= LONGEST_WAIT_S:
                return
            if must_wait or self._load.is_ahead(share_of_time) or not self._send_load():
                time.sleep(LONGEST_WAIT_S)

    def _charge(self, allowance: Allowance) -> None:
        """Count the exchanges since the last call, those that only read counters or count tokens included."""
        for exchange in self._memory.taped[self._charged :]:
            allowance.exchanges += 1
            allowance.size += exchange.size
        self._charged = len(self._memory.taped)

    def _send_load(self) -> bool:
        """Returns whether there was time for it. These replies are never compared, so they leave memory at once."""
        planner, kept = self._planner, self._charged
        width = min(planner.most_in_flight, LOAD_WIDTH)
        # The slots of some engines share one context.
        tokens = min(LOAD_TOKENS, planner.context // 2 // min(width, self._features.stated.slots or 1))
        planner.workload = "_load"
        with suppress(OutOfTime):
            planner.together([self._load_request(tokens) for _ in range(width)], compared=False)
        self._charge(self._load)
        was_sent = self._charged > kept
        del self._memory.taped[kept:]
        self._charged = kept
        self._client.forget()
        return was_sent

    def _load_request(self, tokens: int) -> Request:
        """Its first words are new, so it is all computed. The rest never changes, so it compresses well."""
        story = self._factory.story(tokens)
        messages = conversation(f"{story.salt} {Story('load', story.length).text()}", DESCRIBE)
        request = self._factory.request(story, stream=False).without("logprobs", "top_logprobs")
        return request.changed(messages=messages, max_tokens=LOAD_REPLY_TOKENS, temperature=1)
