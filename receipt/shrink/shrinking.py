"""From a failing audit to ever smaller lists of steps that were seen to fail on the user's server."""

import json
import secrets
import threading
import time
import tomllib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace

from receipt.auditors import Audit, Case, Finding
from receipt.schemas.errors import ReceiptError
from receipt.schemas.wording import counted
from receipt.send.budget import TimeBudget
from receipt.send.client import Client, Stopped
from receipt.send.cold import Cold
from receipt.send.controls import Controls
from receipt.send.factory import PromptFactory
from receipt.send.features import FeatureFinder
from receipt.send.operations import CHAT
from receipt.send.settings import Settings
from receipt.send.steps import Step, StepReader
from receipt.send.target import NO_TIMEOUT_S, NoVerdict, ServerLost, Target
from receipt.send.variants import TOP_LOGPROBS
from receipt.send.watchdog import LEAST_PATIENCE_S
from receipt.share.gate import Gate
from receipt.shrink.guesses import first_guesses, for_trials, overlap, without_give_ups
from receipt.shrink.search import fewer_references, fewer_requests, fewer_steps, one_at_a_time, shorter_steps
from receipt.shrink.trial import LOST, FailingCase, Failure, Trials, is_exact, kind_of, obstacle

NOT_IN_TRAFFIC = ("run", "pins", "observations", "hardware", "speed", "drift", "baseline")
MOST_FINDINGS = 3  # that are tried in turn, in case the first doesn't come back
ROUNDS = (1, 4, 16)  # Every guess gets one round before any gets more.
CONFIRMATIONS = 2
MOST_GROWTH = 4  # A case without concurrency is worth starting from even if it is this many times as large.
QUICK_START_S = 10.0  # A server that starts as quickly as this is restarted to confirm each cut.
LONGEST_GREETING_S = 5.0  # A server that answered nothing in a search longer than this is called stuck.
CONCURRENT_ROUNDS, MOST_ROUNDS = 8, 24


class NotReproduced(ReceiptError):
    """The failure didn't come back on this server."""

    exit_code = 4


def traffic_failures(audit: Audit) -> list[Finding]:
    """The findings that sending requests again could bring back. Raises ReceiptError if there are none."""
    failures = [finding for finding in audit.findings if finding.level == "fail"]
    if not audit.case or not failures:
        raise ReceiptError(
            f"This bundle's verdict is {audit.verdict}, so there is no failure to shrink.", "See `receipt audit`."
        )
    found = [finding for finding in failures if finding.check not in NOT_IN_TRAFFIC]
    if not found or not audit.case.run.generations:
        raise ReceiptError(
            f"This bundle's failure is not one that requests to one server can bring back: {failures[0].message}"
        )
    if all(generation.reported for generation in audit.case.run.generations):
        raise ReceiptError(
            "The suite reported these generations itself, so the bundle has no HTTP request to send again.",
            "`receipt audit` names the ones that failed. Run just those in your own suite.",
        )
    return [finding for finding in found if finding.check != "claims"] or found


def _named_by(findings: Iterable[Finding]) -> set[int]:
    return {number for finding in findings for number in finding.exchanges}


def _failure(case: Case, findings: list[Finding], noisy: bool) -> Failure:
    checks = sorted(set(map(kind_of, findings)))
    policy = case.policy.text
    if "claims" not in checks:  # the claims are about the whole run, and say nothing about a few of its requests
        settings = tomllib.loads(policy).get("exactness", {})
        policy = "".join(["[exactness]\n", *(f"{name} = {json.dumps(value)}\n" for name, value in settings.items())])
    named = _named_by(findings[:1])
    lengths = sorted(g.cached.prompt_tokens or 0 for g in case.run.generations if g.id in named or not named)
    stuck = _named_by(finding for finding in findings if finding.rule == "server-stuck")
    waits_s = [max(LEAST_PATIENCE_S, g.end_s - g.start_s) for g in case.run.generations if g.id in stuck]
    return Failure(checks, policy, lengths[len(lengths) // 2] if noisy and lengths else None, max(waits_s, default=0))


def _leads(audit: Audit, case: Case, findings: list[Finding]) -> Iterator[set[int]]:
    """The exchanges in which the failure might show again, the likeliest first."""
    candidates = {generation.id for generation in case.candidates}
    for finding in findings[:MOST_FINDINGS]:
        if (
            kind_of(finding) == LOST
        ):  # Any request that was in flight may have done it, or the last one that was answered.
            yield set(finding.exchanges) or {generation.id for generation in case.run.judged[-1:]}
        elif finding.check == "expectations":  # a leak needs the request that it came from
            yield set(finding.exchanges)
        elif finding.check == "coldness":  # the flush, and the request after it
            yield set(finding.exchanges[:2])
        elif finding.exchanges:
            yield {min(candidates.intersection(finding.exchanges) or finding.exchanges)}
    # A claim names no exchanges. Its query may name their workload, or a warning may be about the same ones.
    queries = " ".join(claim.query for claim in audit.claims if claim.result == "fails")
    if queries:
        named = [g.id for g in case.candidates if g.labels.workload and f"'{g.labels.workload}'" in queries]
        yield from ({number} for number in named[:1] + named[1:][-1:])
        yield from ({finding.exchanges[0]} for finding in audit.findings if finding.check == "tools")
    yield {generation.id for generation in case.run.judged[-1:]}


class Shrinker:
    def __init__(
        self, target: Target, settings: Settings, say: Callable[[str], None], restart: Callable[[], None] | None = None
    ) -> None:
        """The target must send through an InMemoryRun. `restart` gives a fresh server, where that is ours to do."""
        self._target, self._settings, self._say, self._restart = target, settings, say, restart
        self._budget = TimeBudget(settings.seconds)
        self._rounds, self._restart_s = 1, 0.0
        self.found: list[FailingCase] = []  # each is smaller than the one before; it survives any exception
        self.evidence: dict[str, object] = {}
        self.finished = self._needs_flush = False
        self._looking = Client(target, logprobs=True, top_logprobs=TOP_LOGPROBS)
        self._trials = Trials(target, restart)
        target.timeout_s = NO_TIMEOUT_S  # From here on the deadline and the watchdog end a wait.

    def shrink(self, audit: Audit) -> None:
        """Fills `found`. Raises NotReproduced if it stays empty, and ServerLost if the server is unfit to tell."""
        findings = traffic_failures(audit)
        assert audit.case
        given_up = _named_by(finding for finding in audit.findings if finding.check == "responses")
        with self._until_time_is_up():
            noisy = self._look(audit.case, expects_loss=LOST in map(kind_of, findings))
            self._trials.begin(_failure(audit.case, findings, noisy))
            self._search(audit.case, list(_leads(audit, audit.case, findings)), given_up)
            self.finished = True
        if loss := self._trials.other_loss:
            self._say(f"warning: some trials met another fault, and the server was restarted. {loss.cause}")
        if not self.found:
            raise NotReproduced("The failure didn't come back on this server.", self._advice())

    @contextmanager
    def _until_time_is_up(self) -> Iterator[None]:
        deadline = threading.Timer(max(0.0, self._budget.seconds - self._budget.elapsed_s), self._stop)
        deadline.daemon = True
        deadline.start()
        try:
            yield
        except Stopped:
            if not (self._looking.sent or self._trials.was_answered) and self._budget.elapsed_s > LONGEST_GREETING_S:
                cause = f"The server is stuck, or very slow: it answered nothing in {self._budget.elapsed_s:.0f} s."
                raise ServerLost(cause, "See its log.") from None
        except KeyboardInterrupt:
            self._looking.stop()
            self._trials.client.stop()
            raise
        finally:
            deadline.cancel()

    def _stop(self) -> None:
        self._looking.stop_once_heard()
        self._trials.stop()

    def _look(self, case: Case, expects_loss: bool) -> bool:
        """Leave the target with the ways to be cold that work. Returns whether the engine is noisy."""
        client = self._looking
        if expects_loss:  # Looking might bring the server down before any trial has.
            return False
        factory, noisy = PromptFactory(client, secrets.randbits(32)), False
        try:
            features = FeatureFinder(
                client, factory, self._budget, replace(self._settings, needs_counts=False)
            ).features()
            if features.cold is not Cold.FIRST_SIGHT and client.has_logprobs:
                # On an exact engine a different text is enough. A smaller change has to be set against controls.
                text_differs = any(comparison.differs_in for comparison in case.compared)
                noisy = not is_exact(Controls(client), factory) or (features.noisy and not text_differs)
        except NoVerdict as error:
            if not any(map(obstacle, client.answers)):  # The trials will name such a state, if it lasts.
                self._say(f"warning: {error.cause}")
        self.evidence = dict(client.evidence)
        return noisy

    def _advice(self) -> str:
        if not self.finished:
            return "The time ran out before the whole run had been tried. Give it more --minutes."
        if not self._target.may_flush and (self._needs_flush or not self._target.can_be_cold(CHAT)):
            return "It may need the server's cache to be emptied, which shrink does only with --allow-flush."
        return "It may be rare, or need another build, model or setting. `receipt replay` sends the whole run again."

    def _search(self, case: Case, leads: list[set[int]], given_up: set[int]) -> None:
        self._needs_flush = bool(case.run.flushes)
        reader = StepReader(case.run, self._target, self._settings.model, self._settings.may_flush, Gate())
        guesses = [guess for culprits in leads for guess in self._guesses(case, reader, culprits, given_up)]
        for omission in reader.omissions():
            self._say(omission)
        if LOST in self._trials.failure.checks:  # Even a second greeting may be what brings the server down.
            self._trials.restart()
        self._trials.greet(next((step.request for guess in guesses for step in guess if step.request), None))
        self._trials.measure_noise(self.evidence)
        if not (steps := self._reproduce(guesses)):
            return
        self._say(f"the failure came back with {counted(len(steps), 'request')}. Cutting them down.")
        if overlap(steps := self._without_overlap(steps, guesses)):
            # Any one of the requests that run together may be struck, so the last cuts need more rounds to show it.
            steps = fewer_steps(steps, self._fails)
            self._rounds = max(self._rounds, CONCURRENT_ROUNDS)
        steps = fewer_steps(fewer_references(steps, self._fails), self._fails)
        while len(cut := fewer_requests(steps, self._fails)) < len(steps):
            steps = fewer_steps(cut, self._fails)
        self._say(f"{counted(len(steps), 'request')} left. Shortening them.")
        shorter_steps(steps, self._fails)

    def _without_overlap(self, steps: list[Step], guesses: list[list[Step]]) -> list[Step]:
        """If the failure needs no concurrency, every trial goes the same way, and the reproducer is simpler too."""
        larger = sorted((guess for guess in guesses if len(steps) < len(guess) <= MOST_GROWTH * len(steps)), key=len)
        for guess in [steps, *larger[:2]] if overlap(steps) else ():
            if self._fails(in_turn := one_at_a_time(guess)):
                self._is_dependable(in_turn, 1)  # it may need fewer rounds now
                return in_turn
        return steps

    def _guesses(self, case: Case, reader: StepReader, culprits: set[int], given_up: set[int]) -> Iterator[list[Step]]:
        by_id = {generation.id: generation for generation in case.run.generations}
        blamed = [by_id[number] for number in sorted(culprits) if number in by_id]
        warm = [generation for generation in blamed if generation.labels.role == "candidate"] or blamed
        relatives: set[int] = set()
        for generation in warm:
            while generation.history.prefix_from and generation.history.shared_share >= 0.25:
                generation = by_id[generation.history.prefix_from]
                relatives.add(generation.id)
        for server in dict.fromkeys(generation.server for generation in warm):
            served = [g for g in case.run.on_server[server] if g.labels.role != "negative_control"]
            steps = [for_trials(step) for step in reader.steps(served) if step.request or self._target.has_whole_flush]
            if LOST in self._trials.failure.checks:
                steps = without_give_ups(steps, given_up)
            yield from first_guesses(steps, culprits, relatives)

    def _reproduce(self, guesses: list[list[Step]]) -> list[Step] | None:
        # Several rounds of a small guess cost less than one round of a large one.
        tries = sorted(((guess, rounds) for guess in guesses for rounds in ROUNDS), key=lambda t: len(t[0]) * t[1])
        for steps, most in tries:
            if most * len(steps) > 2 * max(map(len, guesses)) + 200:
                continue
            if case := self._trials.failing(steps, most):
                self._trials.failure = case.failure  # From now on only this failure counts, and no other of the run's.
                self.found[:] = [replace(case, rounds=MOST_ROUNDS)]
                if LOST in case.failure.checks and not self._restart:
                    cause = f"The failure came back. {self._trials.client.lost and self._trials.client.lost.cause}"
                    raise ServerLost(cause, "To have the case cut down, let shrink start the server with --server.")
                if self._is_dependable(steps, case.rounds):
                    self.found[:] = [replace(case, rounds=self._rounds)]
                    return steps
        return None  # A case that failed once and never again is kept as it is, because no cut could be tested.

    def _is_dependable(self, steps: list[Step], needed: int) -> bool:
        """Send a failing case again, to learn how many rounds a trial needs before its silence means anything."""
        worst = needed
        for _ in range(CONFIRMATIONS):
            self._restart_if_quick()
            if not (again := self._trials.failing(steps, min(MOST_ROUNDS, 4 * worst + 2))):
                return False
            worst = max(worst, again.rounds)
        self._rounds = 1 if worst == 1 else min(MOST_ROUNDS, 2 * worst)
        return True

    def _fails(self, steps: list[Step]) -> bool:
        case = self._trials.failing(steps, self._rounds)
        if case and LOST not in case.failure.checks:
            # It must fail twice. The first round may only have met what the trial before it left in the server.
            self._restart_if_quick()
            case = self._trials.failing(steps, self._rounds)
        if case:
            self.found.append(replace(case, rounds=self._rounds))
        return bool(case)

    def _restart_if_quick(self) -> None:
        if self._restart_s < QUICK_START_S and LOST not in self._trials.failure.checks:
            start_s = time.monotonic()
            self._trials.start_afresh()
            self._restart_s = time.monotonic() - start_s
