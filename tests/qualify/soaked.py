"""Runs `qualify` against the simulator on a clock that jumps, so that hours take only the time to compute them."""

import os
import threading
import time
from types import SimpleNamespace
from unittest import mock

import receipt
from receipt.qualify import soak
from receipt.qualify.claims import policy_with_claims
from receipt.qualify.explore import Explorer
from receipt.send import budget, client, in_memory
from receipt.send.settings import Settings
from receipt.send.target import Target
from receipt.send.variants import TOP_LOGPROBS
from tests.simulated import Simulator

LOGGED_BYTES = 1 << 22  # for each generation, if there is a log; the file is sparse


class Clock:
    def __init__(self):
        self.now_s, self._lock = 0.0, threading.Lock()

    def sleep(self, seconds):
        with self._lock:
            self.now_s += seconds

    def monotonic(self):
        self.sleep(2e-6)  # so that no two things happen at one time
        return self.now_s

    def module(self):
        return SimpleNamespace(monotonic=self.monotonic, process_time=lambda: 0.0, sleep=self.sleep)


class Paced(Simulator):
    """Each generation takes `request_s`, and from the time `slows[0]` on, `slows[1]` times as long."""

    def __init__(self, clock, request_s, slows, log):
        super().__init__()
        self._clock, self._request_s, self._slows, self._log = clock, request_s, slows, log

    def handle_request(self, request):
        from_s, times = self._slows
        usual_s = self._request_s if request.url.path.endswith("completions") else 0.0001
        self._clock.sleep(usual_s * (times if self._clock.now_s > from_s else 1))
        if self._log and usual_s == self._request_s:
            os.truncate(self._log, self._log.stat().st_size + LOGGED_BYTES)
        return super().handle_request(request)


class Watched(in_memory.InMemoryRun):
    """The run's own memory. The InMemoryRun inside it stands for the recorder."""

    def __init__(self, inner):
        super().__init__(inner)
        self.most_in_memory = 0

    def handle_request(self, request):
        self.most_in_memory = max(self.most_in_memory, len(self.taped))
        return super().handle_request(request)


class Soaked:
    def __init__(self, path, minutes, request_s, slows=(0, 1), seed=0, log=None):
        clock = Clock()
        with (
            mock.patch.object(budget, "time", clock.module()),
            mock.patch.object(client, "time", clock.module()),
            mock.patch.object(in_memory, "time", clock.module()),
            mock.patch.object(soak, "time", clock.module()),
        ):
            recorder = in_memory.InMemoryRun(Paced(clock, request_s, slows, log))
            memory = Watched(recorder)
            sender = client.Client(
                Target("http://127.0.0.1:1", None, None, 600, memory), True, top_logprobs=TOP_LOGPROBS
            )
            settings = Settings(seed, 60 * minutes, may_flush=True, logs=[str(log)] if log else [])
            explorer = Explorer(sender, budget.TimeBudget(settings.seconds), settings, [], lambda said: None)
            explorer.run()
            explorer.planner.finish()
            path.mkdir()
            self.path = recorder.write(path, policy_with_claims())
        self.most_in_memory = memory.most_in_memory
        began_s = time.process_time()
        self.audit = receipt.audit(self.path)
        self.audit_s = time.process_time() - began_s
