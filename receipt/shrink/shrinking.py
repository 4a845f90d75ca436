"""From a failing audit to the smallest list of steps that was seen to fail on the user's server."""

import json
import secrets
import threading
import tomllib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace

from receipt.auditors import Audit, Case, Finding, counted
from receipt.schemas.errors import ReceiptError
from receipt.send.budget import TimeBudget
from receipt.send.client import Client, Stopped
from receipt.send.controls import Controls
from receipt.send.factory import PromptFactory
from receipt.send.features import Cold, FeatureFinder, NoVerdict
from receipt.send.in_memory import InMemoryRun
from receipt.send.operations import Answer
from receipt.send.settings import Settings
from receipt.send.steps import Step, StepReader
from receipt.send.target import Target
from receipt.send.variants import TOP_LOGPROBS
from receipt.shrink.guesses import first_guesses, for_trials, overlap
from receipt.shrink.search import fewer_references, fewer_requests, fewer_steps, one_at_a_time, shorter_steps
from receipt.shrink.trial import Failure, Trials, is_exact

NOT_IN_TRAFFIC = ("run", "pins", "observations")
MOST_FINDINGS = 3  # that are tried in turn, in case the first doesn't come back
ROUNDS = (1, 4, 16)  # Every guess gets one round before any gets more.
CONFIRMATIONS = 2
MOST_GROWTH = 4  # A case without concurrency is worth starting from even if it is this many times as large.
CONCURRENT_ROUNDS, MOST_ROUNDS = 8, 24


class NotReproduced(ReceiptError):
    """The failure didn't come back on this server."""

    exit_code = 4


@dataclass(frozen=True)
class Shrunk:
    steps: list[Step]
    answers: list[Answer | None]  # what the steps got when they last failed
    rounds: int  # how many it takes to be fairly sure of seeing the failure
    failure: Failure
    evidence: dict[str, object]
    usual_distance: float | None  # how far the engine's arithmetic moves its logprobs; None if it is exact
    finished: bool  # False if the time ran out first


def traffic_failures(audit: Audit) -> list[Finding]:
    """The findings that sending requests again could bring back. Raises ReceiptError if there are none."""
    failures = [finding for finding in audit.findings if finding.level == "fail"]
    if not audit.case or not failures:
        raise ReceiptError(
            f"This bundle's verdict is {audit.verdict}, so there is no failure to shrink.", "See `receipt audit`."
        )
    found = [finding for finding in failures if finding.check not in NOT_IN_TRAFFIC]
    if not found or not audit.case.run.generations:
        raise ReceiptError(f"This bundle's failure doesn't lie in its requests: {failures[0].message}")
    if all(generation.reported for generation in audit.case.run.generations):
        raise ReceiptError(
            "The suite reported these generations itself, so the bundle has no HTTP request to send again.",
            "`receipt audit` names the ones that failed. Run just those in your own suite.",
        )
    return [finding for finding in found if finding.check != "claims"] or found


def _failure(case: Case, findings: list[Finding], noisy: bool) -> Failure:
    checks = sorted({finding.check for finding in findings})
    policy = case.policy.text
    if "claims" not in checks:  # the claims are about the whole run, and say nothing about a few of its requests
        settings = tomllib.loads(policy).get("exactness", {})
        policy = "".join(["[exactness]\n", *(f"{name} = {json.dumps(value)}\n" for name, value in settings.items())])
    named = {number for finding in findings[:1] for number in finding.exchanges}
    lengths = sorted(g.cached.prompt_tokens or 0 for g in case.run.generations if g.id in named or not named)
    return Failure(checks, policy, lengths[len(lengths) // 2] if noisy and lengths else None)


def _leads(audit: Audit, case: Case, findings: list[Finding]) -> Iterator[set[int]]:
    """The exchanges in which the failure might show again, the likeliest first."""
    candidates = {generation.id for generation in case.candidates}
    for finding in findings[:MOST_FINDINGS]:
        if finding.check == "expectations":  # a leak needs the request that it came from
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
    def __init__(self, target: Target, memory: InMemoryRun, settings: Settings, say: Callable[[str], None]) -> None:
        self._target, self._memory, self._settings, self._say = target, memory, settings, say
        self._budget = TimeBudget(settings.seconds)
        self._best: tuple[list[Step], list[Answer | None]] | None = None
        self._rounds = 1

    def shrink(self, audit: Audit) -> Shrunk:
        """Raises NotReproduced if the failure doesn't come back."""
        findings = traffic_failures(audit)
        assert audit.case
        noisy, evidence = self._look(audit.case)
        failure = _failure(audit.case, findings, noisy)
        self._trials = Trials(self._target, self._memory, failure)
        finished = False
        with self._until_time_is_up(self._trials.client):
            self._trials.measure_noise(evidence)
            self._search(audit.case, list(_leads(audit, audit.case, findings)))
            finished = True
        if not self._best:
            raise NotReproduced("The failure didn't come back on this server.", self._advice(finished))
        return Shrunk(*self._best, self._rounds, failure, evidence, self._trials.usual_distance, finished)

    @contextmanager
    def _until_time_is_up(self, client: Client) -> Iterator[None]:
        deadline = threading.Timer(max(0.0, self._budget.seconds - self._budget.elapsed_s), client.stop)
        deadline.start()
        try:
            with suppress(Stopped):
                yield
        finally:
            deadline.cancel()
            client.stop()

    def _look(self, case: Case) -> tuple[bool, dict[str, object]]:
        """Leave the target with the ways to be cold that work. Returns whether it is noisy, and its evidence fields."""
        # A run that flushed can only be repeated by flushing.
        flushed = any(flush.succeeded and flush.route.whole for flush in case.run.flushes)
        settings = replace(self._settings, may_flush=self._settings.may_flush or flushed, needs_counts=False)
        client = Client(self._target, logprobs=True, top_logprobs=TOP_LOGPROBS)
        factory, noisy = PromptFactory(client, secrets.randbits(32)), False
        try:
            with self._until_time_is_up(client):
                features = FeatureFinder(client, factory, self._budget, settings).features()
                if features.cold is not Cold.FIRST_SIGHT and client.has_logprobs:
                    # On an exact engine a different text is enough. A smaller change has to be set against controls.
                    text_differs = any(comparison.differs_in for comparison in case.pairs.compared)
                    noisy = not is_exact(Controls(client), factory) or (features.noisy and not text_differs)
        except NoVerdict as error:
            self._say(f"warning: {error.cause}")
            if not settings.may_flush:
                self._target.engine = replace(self._target.engine, flush=None)
        del self._memory.taped[1:]  # the list of models stays, so that the auditor knows the engine
        return noisy, dict(client.evidence)

    def _advice(self, finished: bool) -> str:
        if not finished:
            return "The time ran out before the whole run had been tried. Give it more --minutes."
        if not self._trials.can_be_cold:
            return "This server has no switch or salt for a cold reply. If it has a flush, add --allow-flush."
        return "It may be rare, or need another build, model or setting. `receipt replay` sends the whole run again."

    def _search(self, case: Case, leads: list[set[int]]) -> None:
        guesses = [guess for culprits in leads for guess in self._guesses(case, culprits)]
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

    def _guesses(self, case: Case, culprits: set[int]) -> Iterator[list[Step]]:
        by_id = {generation.id: generation for generation in case.run.generations}
        blamed = [by_id[number] for number in sorted(culprits) if number in by_id]
        warm = [generation for generation in blamed if generation.labels.role == "candidate"] or blamed
        relatives: set[int] = set()
        for generation in warm:
            while generation.history.prefix_from and generation.history.shared_share >= 0.25:
                generation = by_id[generation.history.prefix_from]
                relatives.add(generation.id)
        for server in dict.fromkeys(generation.server for generation in warm):
            reader = StepReader(case.run, self._target, self._settings.model, self._settings.may_flush)
            served = [g for g in case.run.on_server[server] if g.labels.role != "negative_control"]
            steps = [for_trials(step) for step in reader.steps(served)]
            yield from first_guesses(steps, culprits, relatives)

    def _reproduce(self, guesses: list[list[Step]]) -> list[Step] | None:
        # Several rounds of a small guess cost less than one round of a large one.
        tries = sorted(((guess, rounds) for guess in guesses for rounds in ROUNDS), key=lambda t: len(t[0]) * t[1])
        for steps, most in tries:
            if most * len(steps) > 2 * max(map(len, guesses)) + 200:
                continue
            if needed := self._trials.rounds_to_fail(steps, most):
                self._best, self._rounds = (steps, self._trials.answers), MOST_ROUNDS
                if self._is_dependable(steps, needed):
                    return steps
        return None  # A case that failed once and never again is kept as it is, because no cut could be tested.

    def _is_dependable(self, steps: list[Step], needed: int) -> bool:
        """Send a failing case again, to learn how many rounds a trial needs before its silence means anything."""
        worst = needed
        for _ in range(CONFIRMATIONS):
            if not (again := self._trials.rounds_to_fail(steps, min(MOST_ROUNDS, 4 * worst + 2))):
                return False
            worst = max(worst, again)
        self._rounds = 1 if worst == 1 else min(MOST_ROUNDS, 2 * worst)
        return True

    def _fails(self, steps: list[Step]) -> bool:
        # It must fail twice. The first round may only have met what the trial before it left in the server.
        if all(self._trials.rounds_to_fail(steps, self._rounds) for _ in range(2)):
            self._best = steps, self._trials.answers
            return True
        return False
