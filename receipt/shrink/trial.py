"""Sends a list of steps to the server, and asks the auditor whether they still show the failure."""

import math
import secrets
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

from receipt.auditors import Finding
from receipt.auditors.for_senders import FLOOR_NATS, LEAST_CANARIES, LEAST_PROMPTS, ROUNDING_NATS
from receipt.schemas import BUSY
from receipt.schemas.engines import Engine
from receipt.send.client import Client, Stopped
from receipt.send.controls import Controls
from receipt.send.factory import PromptFactory
from receipt.send.in_memory import InMemoryRun
from receipt.send.operations import Answer, Label, Request
from receipt.send.player import Player
from receipt.send.steps import Step
from receipt.send.target import ServerLost, Target
from receipt.shrink.reproducer import for_round, mark_of_round

LOST, LOST_RULES = "server-lost", ("server-crashed", "server-stuck")
BACK_OFF_S = (1, 2, 4)
CONTROL_PROMPT_TOKENS = 96
HASTY_SHARE = 0.2  # of the silence that showed a hang, which was ten times what the work should take, or more


@dataclass(frozen=True)
class Failure:
    """What must come back: a failing finding of one of these kinds, under this policy."""

    checks: list[str]
    policy: str
    noisy_length: int | None  # on an engine whose arithmetic is noisy, the prompt length at which to measure that
    waited_s: float = 0.0  # if the server hung, for how long the run waited

    def round_salt(self, engine: Engine) -> str | None:
        """The salt that keeps rounds apart, or None if each round must give its prompts a new first word instead."""
        # A claim may look for a prompt that was sent before, and must not find it in the round before.
        return None if "claims" in self.checks else engine.salt_field


@dataclass(frozen=True)
class FailingCase:
    """Steps that were seen to fail."""

    steps: list[Step]
    answers: list[Answer | None]  # what the steps got in the round that failed
    rounds: int  # how many it takes to be fairly sure of seeing the failure
    failure: Failure
    greeting: Request  # a request that the server answers while it works
    healthy_nats: float  # how far the engine's own arithmetic may move a logprob


def kind_of(finding: Finding) -> str:
    """Its check, but for a crash or a hang. Those take a restart to try again, so they are a kind of their own."""
    return LOST if finding.rule in LOST_RULES else finding.check


def is_exact(controls: Controls, factory: PromptFactory) -> bool:
    """Whether a control, which uses no cache, has the logprobs of its reference."""
    reference = controls.reference(factory.request(factory.story(CONTROL_PROMPT_TOKENS)))
    control = controls.control(reference)
    return not control or control.largest_move < ROUNDING_NATS


def obstacle(answer: Answer | None) -> ServerLost | None:
    """What keeps this answer from saying anything about a fault."""
    if not answer or not answer.failure:
        return None
    if answer.status in (401, 403):
        advice = "Export its key as OPENAI_API_KEY, or name the variable with --api-key-env."
        return ServerLost(f"The server says that we are not authorised: {answer.failure}", advice)
    if answer.status in BUSY:
        return ServerLost(f"The server is busy, or limits our rate: {answer.failure}", "Try again when it is idle.")
    return None


class Trials:
    def __init__(self, target: Target, restart: Callable[[], None] | None = None) -> None:
        """The target must send through an InMemoryRun."""
        assert isinstance(target.transport, InMemoryRun)
        self._target, self._memory, self._restart = target, target.transport, restart
        self.failure, self.client = Failure([], "", None), Client(target, logprobs=False)
        hello = [{"role": "user", "content": "Say hello."}]
        self.greeting = self.client.request(hello, 2, Label("_setup", 0), stream=False)
        self._kept = 1  # exchanges that stay in every audit; the list of models tells the auditor the engine
        self._healthy_nats, self._stopped = FLOOR_NATS, False
        self.was_answered = False
        self.other_loss: ServerLost | None = None

    def begin(self, failure: Failure) -> None:
        """By now the target's engine must name only ways to be cold that work."""
        self.failure = failure
        del self._memory.taped[self._kept :]
        if failure.waited_s:
            self._connect(failure.waited_s)

    def stop(self) -> None:
        """Any thread may call this. A server that is stuck is still found to be."""
        self._stopped = True
        self.client.stop_once_heard()

    def greet(self, recorded: Request | None = None) -> None:
        """Raises ServerLost unless the server answers. `recorded` stands in on a server that has no chat."""
        answer = self._patiently(lambda: [self.client.send(self.greeting)])[0]
        self.was_answered = True
        if answer and answer.status in (404, 405) and recorded:
            self.greeting = replace(recorded, label=self.greeting.label, drop=False, drop_after_s=None)
            self.greet()
        elif answer and not answer.complete:
            state = "has died, or can't be reached" if answer.status is None else "fails even a greeting"
            raise ServerLost(f"The server {state}: {answer.failure or 'no reply'}", "See its log, and check --model.")

    def start_afresh(self) -> None:
        """Restart the server, if it is ours to restart."""
        if self.restart():
            self.greet()

    def restart(self) -> bool:
        if not self._restart:
            return False
        self._restart()
        # The search waits less, as it meets the hang many times. The script waits in full, and so exposes a false one.
        self._connect(HASTY_SHARE * (self.failure.waited_s or math.inf))
        return True

    def _connect(self, most_patience_s: float) -> None:
        self.client = Client(self._target, logprobs=False, most_patience_s=most_patience_s)
        if self._stopped:
            raise Stopped

    def measure_noise(self, evidence: dict[str, object]) -> None:
        """Send the controls and canaries without which the auditor would take this engine's noise for a fault."""
        if not self.failure.noisy_length or not self._target.can_be_cold(self.greeting.path):
            return
        self.client.evidence = evidence
        factory, controls = PromptFactory(self.client, secrets.randbits(32)), Controls(self.client)
        for number in range(LEAST_PROMPTS + 2):
            reference = controls.reference(factory.request(factory.story(self.failure.noisy_length)))
            if control := controls.control(reference):
                self._healthy_nats = max(self._healthy_nats, 2 * control.largest_move)
                if number <= LEAST_CANARIES:
                    controls.canary(control)
        self._kept = len(self._memory.taped)

    def failing(self, steps: list[Step], most_rounds: int) -> FailingCase | None:
        """Send the steps until the failure shows. The rounds are judged together, as a faint fault needs."""
        if LOST in self.failure.checks:  # What an earlier trial left in the server may be half of what brings it down.
            self.start_afresh()
        del self._memory.taped[self._kept :]
        for number in range(1, most_rounds + 1):
            self.client.forget()
            try:
                answers = self._patiently(partial(self._round, steps, number))
            except ServerLost:
                if self.client.lost and LOST in self.failure.checks:
                    return self._found(steps, [], number, [LOST])
                if not (self.client.lost and self._restart):
                    raise
                self.other_loss = self.client.lost  # It is a second fault, which must not end the search for the first.
                self.start_afresh()
                return None
            audit = self._memory.audit(self.failure.policy)
            failed = {kind_of(finding) for finding in audit.findings if finding.level == "fail"} - {LOST}
            # The run has shown that such a reply is a fault, so a trial needs no controls of each new length.
            if audit.case and audit.case.noise.outlying:
                failed.add("exactness")
            if checks := sorted(failed.intersection(self.failure.checks)):
                return self._found(steps, answers, number, checks)
        return None

    def _found(self, steps: list[Step], answers: list[Answer | None], rounds: int, checks: list[str]) -> FailingCase:
        failure = replace(self.failure, checks=checks)
        return FailingCase(steps, answers, rounds, failure, self.greeting, self._healthy_nats)

    def _patiently(self, send: Callable[[], list[Answer | None]]) -> list[Answer | None]:
        """A round that was turned away shows nothing, so it is sent again after a pause."""
        pauses_s = list(BACK_OFF_S)
        while True:
            answers = send()
            if not (error := next(filter(None, map(obstacle, answers)), None)):
                return answers
            if not pauses_s:
                raise error
            time.sleep(pauses_s.pop(0))

    def _round(self, steps: list[Step], number: int) -> list[Answer | None]:
        mark, salt = mark_of_round(number, self.failure.checks), self.failure.round_salt(self._target.engine)
        marked = []
        for step in steps:
            request = step.request and replace(step.request, body=for_round(step.request.body, mark, salt))
            marked.append(replace(step, request=request))
        answers = [answer for _, answer in Player(self.client).play(marked)]
        if LOST in self.failure.checks or any(answer and answer.failure for answer in answers):
            self.client.require_alive()
        return answers
