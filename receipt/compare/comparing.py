"""The plan of a comparison: look at both builds, time one round of each, gather the evidence, and time more rounds.

The rounds go before, after, after, before and so on, each from a fresh start with the same warm-up. They end when the
time is up, or when the auditor's intervals are tight.
"""

import math
import os
import shutil
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from receipt.auditors import Audit, audit_bundle
from receipt.auditors.for_reports import Speed
from receipt.capture.child import shell_status, start
from receipt.capture.suite import control
from receipt.compare import evidence
from receipt.compare.looking import remarks
from receipt.compare.sides import AFTER, BEFORE, Side
from receipt.compare.workload import awkward_requests, dialogs
from receipt.schemas.errors import ReceiptError
from receipt.schemas.wording import counted
from receipt.seal.bundle import snapshot
from receipt.send.budget import TimeBudget
from receipt.send.client import Client
from receipt.send.factory import PromptFactory
from receipt.send.features import USUAL_CONTEXT
from receipt.send.operations import Answer, Request
from receipt.send.own_traffic import answered_requests, greedy_requests, with_evidence
from receipt.send.stated import read_stated
from receipt.send.steps import StepReader
from receipt.send.target import NoVerdict
from receipt.share.gate import Gate

WARM_UP_TOKENS, LOOK_TOKENS = 64, 256
PROMPT_LENGTHS = (1024, 512, 256, 128)  # The longest is used whose evidence fits into its share of the time.
EVIDENCE_SHARE = 0.3  # for each side
EVIDENCE_REQUESTS, COLD_REQUESTS = 80, 55  # about, for each side
COLD_FOR_EACH, LEAST_RESENT, MOST_RESENT, RESENT_REPLY_TOKENS = 5, 4, 24, 16  # of the suite's requests
PAIRS_BEFORE_ASKING = 4  # With fewer, the interval can't average over starts.
MOST_PAIRS = 40  # A server that starts at once would otherwise fill the bundle with its logs.
OWN_SHARE = 0.02  # of the time, which asking the auditor may take
TIGHT, PLAINLY_SLOWER = 1.2, 1.5  # an interval's high end over its low end; its low end over the limit
HUNG_SUITE = 20  # A round that takes this many times the longest so far, and over a minute, has hung.
JOURNAL_LAG_S = 0.25
PROGRESS_S = 5.0


class SuiteFailed(ReceiptError):
    """The user's suite didn't end well."""

    exit_code = 1


@dataclass(frozen=True)
class Settings:
    url: str
    bundle: str
    seed: int
    seconds: float
    model: str | None
    api_key_env: str


class Comparer:
    def __init__(
        self, settings: Settings, before: str, after: str, suite: Sequence[str], say: Callable[[str], None]
    ) -> None:
        self._settings, self._suite, self._say = settings, suite, say
        self._budget = TimeBudget(settings.seconds)
        self._before = Side(BEFORE, before, settings.url, settings.api_key_env, settings.model)
        self._after = Side(AFTER, after, settings.url, settings.api_key_env, settings.model)
        self._warm_up: list[Request] = []
        self._timed: list[Request] = []  # empty if there is a suite
        self._awkward: list[Request] = []
        self._pairs = 0
        self._pair_s = self._longest_suite_s = self._said_s = 0.0
        self._asking_s = self._last_ask_s = 0.0
        self._token_s = 1e-9  # the slower side's time for a token of a cold prompt
        self._reply_s = 0.0  # and for a reply

    def run(self) -> None:
        self._look()
        self._time_a_pair()
        # Timing keeps its share even where the evidence will overrun, because one start of each side shows little.
        kept_s = 2 * EVIDENCE_SHARE * self._budget.seconds
        while self._pairs < PAIRS_BEFORE_ASKING and self._has_time_for_a_pair(kept_s):
            self._time_a_pair()
        self._gather_evidence()
        ask_at = PAIRS_BEFORE_ASKING
        while self._pairs < MOST_PAIRS and self._has_time_for_a_pair():
            if self._pairs >= ask_at and self._asking_s + self._last_ask_s < OWN_SHARE * self._budget.elapsed_s:
                if self._is_settled():
                    break
                ask_at = self._pairs * 2
            self._time_a_pair()
        self._progress(f"timed {counted(self._pairs, 'round')} of each side.")

    def _has_time_for_a_pair(self, kept_s: float = 0) -> bool:
        return self._budget.elapsed_s + self._pair_s + kept_s < self._budget.seconds

    def _look(self) -> None:
        with self._before.started() as (client, _):
            self._before.model = self._after.model = client.target.model  # Requests pair only under one name.
            factory = PromptFactory(client, self._settings.seed)
            short, story = factory.story(WARM_UP_TOKENS), factory.story(LOOK_TOKENS)
            # These are sampled, so that they aren't compared. No control will be as short as they are.
            self._warm_up = [factory.request(short).changed(temperature=1).labelled(workload="_warm-up")] * 2
            measure = factory.request(story).changed(temperature=1).labelled(workload="_look")
            factory.calibrate(story, self._try(client, BEFORE, measure))
        with self._after.started() as (client, _):
            self._try(client, AFTER, measure)
            context = read_stated(client.target).context or USUAL_CONTEXT
        with self._run_so_far() as audit:
            for remark in remarks(audit.case.run) if audit.case else ():
                self._say(remark)
        self._write_requests(factory, context)

    def _write_requests(self, factory: PromptFactory, context: int) -> None:
        share_s, room = EVIDENCE_SHARE * self._budget.seconds, 0.7 * context
        fitting = [n for n in PROMPT_LENGTHS if n <= room and self._one_sides_evidence_s(n) <= share_s]
        tokens = max(fitting, default=PROMPT_LENGTHS[-1])
        self._awkward = awkward_requests(factory, tokens, self._settings.seed)
        if not self._suite:
            # Where a start takes longer than a round, a longer round costs little more and tells much more.
            prompts = 4 if self._after.start_s > 8 * tokens * self._token_s else 2
            self._timed = dialogs(factory, prompts, tokens)
            if tokens == PROMPT_LENGTHS[-1] and 2 * tokens <= room:
                minutes = math.ceil(self._one_sides_evidence_s(2 * tokens) / EVIDENCE_SHARE / 60)
                self._say(
                    f"there is time only for prompts of about {tokens} tokens, on which a cache gains little."
                    f" With --minutes {minutes} they would be twice as long."
                )
        if (overrun_s := 2 * (self._one_sides_evidence_s(tokens) - share_s)) > 0:
            minutes = math.ceil((self._budget.seconds + overrun_s) / 60)
            self._say(f"gathering enough evidence may overrun --minutes. Expect about {counted(minutes, 'minute')}.")

    def _one_sides_evidence_s(self, tokens: int) -> float:
        return COLD_REQUESTS * tokens * self._token_s + EVIDENCE_REQUESTS * self._reply_s

    def _try(self, client: Client, mode: str, measure: Request) -> Answer:
        """Warm the server up, and learn its speed from a cold request."""
        answers = [client.send(request) for request in (*self._warm_up, measure)]
        if not answers[0].complete:
            cause = answers[0].failure or "the reply never ended"
            advice = "See its log. Both sides must speak OpenAI's chat API, and serve the model under one name."
            raise NoVerdict(f"'{mode}' didn't answer a short chat request: {cause}", advice)
        cold = answers[-1] if answers[-1].complete else answers[0]
        self._token_s = max(self._token_s, (cold.first_output_s or cold.wall_s) / (cold.prompt_tokens or LOOK_TOKENS))
        self._reply_s = max(self._reply_s, cold.wall_s - (cold.first_output_s or cold.wall_s))
        return answers[-1]

    def _time_a_pair(self) -> None:
        began_s = time.monotonic()
        self._pairs += 1
        for side in (self._before, self._after) if self._pairs % 2 else (self._after, self._before):
            if self._pairs == 1 or self._budget.elapsed_s - self._said_s > max(PROGRESS_S, self._budget.seconds / 20):
                self._progress(f"timing round {self._pairs} of '{side.mode}'.")
            with side.started() as (client, variables):
                for request in self._warm_up:
                    client.send(request)
                for request in self._timed:
                    client.send(request.labelled(trial=self._pairs))
                if self._suite:
                    self._run_suite(client, variables, side.mode)
        self._pair_s = time.monotonic() - began_s

    def _run_suite(self, client: Client, variables: dict[str, str], mode: str) -> None:
        control.ask(control.Action.MARK, workload="suite")
        began_s, suite = time.monotonic(), start(self._suite, os.environ | variables)
        patience_s = max(60.0, HUNG_SUITE * self._longest_suite_s) if self._longest_suite_s else None
        try:
            status = shell_status(suite.wait(patience_s))
        except subprocess.TimeoutExpired:
            suite.kill()
            client.require_alive()
            raise SuiteFailed(f"The suite hung against '{mode}' for {patience_s:.0f} s.", "See its output.") from None
        self._longest_suite_s = max(self._longest_suite_s, time.monotonic() - began_s)
        if status:
            client.require_alive()
            raise SuiteFailed(f"The suite exited {status} against '{mode}'.", "See its output above.")

    def _gather_evidence(self) -> None:
        self._progress("sending 'after' greedy requests, with cold references and controls.")
        with self._after.started(untimed=True) as (client, _):
            requests = self._timed or self._suites_requests(client)
            steps = evidence.gather(client, [*requests, *self._awkward], self._settings.seed, self._say)
        self._progress(f"sending 'before' the same {len(steps):,} requests.")
        with self._before.started(untimed=True) as (client, _):
            evidence.repeat(client, steps)

    def _suites_requests(self, client: Client) -> list[Request]:
        """Its first requests, in their order, so that those which shared an opening still do."""
        with self._run_so_far() as audit:
            answered = answered_requests(audit.case.run)[:MOST_RESENT] if audit.case else []
            if not audit.case or not answered:
                advice = f"Point it at {self._settings.url}, or at $RECEIPT_BASE_URL."
                raise NoVerdict("The suite sent no request that the server answered.", advice)
            reader = StepReader(audit.case.run, client.target, may_load=True, gate=Gate())
            tokens = max(generation.cached.prompt_tokens or 1 for generation in answered)
            affordable = EVIDENCE_SHARE * self._budget.seconds / (COLD_FOR_EACH * tokens * self._token_s)
            chosen = answered[: max(LEAST_RESENT, int(affordable))]
            return [with_evidence(request) for request in greedy_requests(reader, chosen, RESENT_REPLY_TOKENS)]

    def _is_settled(self) -> bool:
        with self._run_so_far() as audit:
            if not audit.case or not audit.case.against:
                return False
            if any(finding.level == "fail" and finding.check != "speed" for finding in audit.findings):
                return True
            speeds = audit.case.against.workloads
            limit = speeds.limit(audit.case.policy)
            if worst := speeds.worst(limit):
                self._progress(f"after {self._pairs} rounds of each side: {worst.words}.")
            return bool(limit) and all(_is_tight(speed, limit or 0) for speed in speeds.shared)

    @contextmanager
    def _run_so_far(self) -> Iterator[Audit]:
        """The auditor's view of what has been recorded. Nothing may be timed meanwhile."""
        time.sleep(JOURNAL_LAG_S)
        began_s, folder = time.monotonic(), Path(tempfile.mkdtemp(prefix="receipt-"))
        try:
            snapshot(Path(self._settings.bundle), folder)
            yield audit_bundle(folder)
        finally:
            shutil.rmtree(folder)
            self._last_ask_s = time.monotonic() - began_s
            self._asking_s += self._last_ask_s

    def _progress(self, doing: str) -> None:
        self._said_s = self._budget.elapsed_s
        self._say(f"{self._budget.clock}: {doing}")


def _is_tight(speed: Speed, limit: float) -> bool:
    """Whether more rounds would tell little more about this workload."""
    if speed.result(limit) == "unknown":
        return speed.more_needed(limit) is None and bool(speed.our_edge or speed.their_edge)
    if any(ratio.surely_above(PLAINLY_SLOWER * limit) for ratio in speed.figures.values()):
        return True
    return bool(speed.total and speed.total.low and speed.total.high and speed.total.high < TIGHT * speed.total.low)
