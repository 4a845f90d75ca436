"""The process that `receipt qualify` runs under the recorder. It sends, shows its progress, and keeps to its time."""

import glob
import json
import os
import sys
import threading
from concurrent.futures import Future, wait
from contextlib import suppress
from pathlib import Path

from receipt.auditors import Policy, open_case
from receipt.capture.suite.serving import LOG_VARIABLE
from receipt.qualify.explore import Explorer
from receipt.schemas.errors import ReceiptError
from receipt.send.budget import TimeBudget, as_minutes
from receipt.send.client import Client, Stopped
from receipt.send.in_memory import InMemoryRun
from receipt.send.own_traffic import answered_requests, greedy_requests
from receipt.send.settings import Settings
from receipt.send.steps import StepReader
from receipt.send.target import NO_TIMEOUT_S, Target
from receipt.send.variants import TOP_LOGPROBS
from receipt.share.gate import Gate

PROGRESS_LINES, LEAST_PROGRESS_S = 12, 5.0
INTERRUPTED = 130


def say(message: str) -> None:
    print(f"receipt: {message}", file=sys.stderr, flush=True)


class Sender:
    def __init__(self, settings: Settings, source: str | None) -> None:
        self._settings, self._source, self._budget = settings, source, TimeBudget(settings.seconds)
        self._client: Client | None = None
        self._explorer: Explorer | None = None

    def run(self) -> int:
        """The exit status, which is 0 unless the server was lost. What the run proves is the auditor's call."""
        # The sending has a thread of its own, so that no request can keep this one past the deadline.
        done: Future[None] = Future()
        threading.Thread(target=self._send, args=(done,), daemon=True).start()
        interval_s = max(LEAST_PROGRESS_S, self._budget.seconds / PROGRESS_LINES)
        while not wait([done], min(interval_s, max(0.0, self._budget.seconds - self._budget.elapsed_s))).done:
            if self._budget.elapsed_s >= self._budget.seconds:
                say("the time is up. What is in flight is dropped once the server shows that it isn't stuck.")
                if self._client:
                    self._client.stop_once_heard()
                break
            say(self._progress())
        if self._client and self._client.lost:
            say(self._client.lost.explain())
            return 1
        try:
            if done.done():
                done.result()
        except ReceiptError as error:
            say(error.explain() if self._explorer else f"no verdict is possible. {error.explain()}")
            return 0
        self._summarise()
        return 0

    def _send(self, done: Future[None]) -> None:
        settings, url = self._settings, os.environ["RECEIPT_BASE_URL"]
        try:
            target = Target(url, os.environ.get(settings.api_key_env), settings.model, NO_TIMEOUT_S, InMemoryRun())
            self._client = Client(target, logprobs=True, top_logprobs=TOP_LOGPROBS)
            recorded = []
            if self._source:
                run = open_case(Path(self._source), Policy()).run
                reader = StepReader(run, target, settings.model, settings.may_flush, Gate())
                recorded = greedy_requests(reader, answered_requests(run))
            with suppress(Stopped):
                self._explorer = Explorer(self._client, self._budget, settings, recorded, say)
                self._explorer.run()
                self._explorer.planner.finish()
            done.set_result(None)
        except Exception as error:
            done.set_exception(error)

    def _progress(self) -> str:
        time = self._budget.clock
        if not self._client or not self._explorer:
            return f"{time}: still finding out what the server can do."
        planner = self._explorer.planner
        sent = f"{self._client.sent:,} requests, {planner.compared_hits:,} cache hits with a reference"
        return f"{time}: {sent}; now sending {planner.workload}."

    def _summarise(self) -> None:
        if not self._client or not self._explorer:
            say("the server was too slow to be tested in this time. Give it more --minutes.")
            return
        say(f"sent {self._client.sent:,} requests in {as_minutes(self._budget.elapsed_s)}.")
        if capacity := self._explorer.stage.capacity:
            survived, evicted = capacity
            ending = f", and was gone after {evicted:,}." if evicted else "; its capacity was not reached."
            say(f"a prompt stayed cached through {survived:,} tokens of other traffic{ending}")


if __name__ == "__main__":
    given = json.loads(sys.argv[1])
    if LOG_VARIABLE in os.environ:
        given["settings"]["logs"].append(glob.escape(os.environ[LOG_VARIABLE]))
    try:
        status = Sender(Settings(**given["settings"]), given["from"]).run()
    except KeyboardInterrupt:
        status = INTERRUPTED
    os._exit(status)  # without waiting for the requests in flight
