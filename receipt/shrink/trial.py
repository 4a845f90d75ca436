"""Sends a list of steps to the server, and asks the auditor whether they still show the failure."""

import secrets
import statistics
from dataclasses import dataclass, replace

from receipt.auditors import FLOOR_NATS, LEAST_CANARIES, LEAST_PROMPTS
from receipt.schemas.engines import Engine
from receipt.send.client import Client
from receipt.send.controls import Controls
from receipt.send.factory import PromptFactory
from receipt.send.in_memory import InMemoryRun
from receipt.send.operations import CHAT, Answer, reply_limit
from receipt.send.player import Player
from receipt.send.steps import Step
from receipt.send.target import Target
from receipt.shrink.reproducer import Reply, for_round

CONTROL_PROMPT_TOKENS = 96


@dataclass(frozen=True)
class Failure:
    """What must come back: a failing finding of one of these checks, under this policy."""

    checks: list[str]
    policy: str
    noisy_length: int | None  # on an engine whose arithmetic is noisy, the prompt length at which to measure that

    def round_salt(self, engine: Engine) -> str | None:
        """The salt that keeps rounds apart, or None if each round must give its prompts a new first word instead."""
        # A claim may look for a prompt that was sent before, and must not find it in the round before.
        return None if "claims" in self.checks else engine.salt_field


def _distance(reference: Answer, control: Answer) -> float | None:
    """By the script's own measure, so that the script can compare like with like."""
    whole, rest = (Reply(200, answer.body.decode(errors="replace")) for answer in (reference, control))
    del whole.positions[: len(whole.positions) - (reply_limit(control.request) or 0)]
    return rest.distance(whole)


def is_exact(controls: Controls, factory: PromptFactory) -> bool:
    """Whether a control, which uses no cache, has the logprobs of its reference."""
    reference = controls.reference(factory.request(factory.story(CONTROL_PROMPT_TOKENS)))
    control = controls.control(reference)
    return not control or (_distance(reference, control) or 0) < FLOOR_NATS


class Trials:
    def __init__(self, target: Target, memory: InMemoryRun, failure: Failure) -> None:
        """The target must send through the in-memory run, and its engine must name only ways to be cold that work."""
        target.may_list_downloads = False  # every request names its model already
        self.client = Client(target, logprobs=False)
        self._target, self._memory, self._failure = target, memory, failure
        self._controls = Controls(self.client)
        self.can_be_cold = target.can_be_cold(CHAT)
        self._kept = len(memory.taped)  # exchanges that stay in every audit
        self.usual_distance: float | None = None
        self.answers: list[Answer | None] = []  # of the last round that failed

    def measure_noise(self, evidence: dict[str, object]) -> None:
        """Send the controls and canaries without which the auditor would take this engine's noise for a fault."""
        if not self._failure.noisy_length or not self.can_be_cold:
            return
        self.client.evidence = evidence
        factory = PromptFactory(self.client, secrets.randbits(32))
        distances = []
        for number in range(LEAST_PROMPTS + 2):
            reference = self._controls.reference(factory.request(factory.story(self._failure.noisy_length)))
            if control := self._controls.control(reference):
                distances.append(_distance(reference, control))
            if number <= LEAST_CANARIES:
                self._controls.canary(reference)
        self.usual_distance = statistics.fmean(filter(None, distances)) if any(distances) else None
        self._kept = len(self._memory.taped)

    def rounds_to_fail(self, steps: list[Step], most: int) -> int | None:
        """Send the steps until the failure shows. The rounds are judged together, as a faint fault needs."""
        del self._memory.taped[self._kept :]
        for number in range(1, most + 1):
            answers = self._round(steps)
            findings = self._memory.audit(self._failure.policy).findings
            if any(finding.level == "fail" and finding.check in self._failure.checks for finding in findings):
                self.answers = answers
                return number
        return None

    def _round(self, steps: list[Step]) -> list[Answer | None]:
        mark, salt = secrets.token_hex(6), self._failure.round_salt(self._target.engine)
        marked = []
        for step in steps:
            request = step.request and replace(step.request, body=for_round(step.request.body, mark, salt))
            marked.append(replace(step, request=request))
        return [answer for _, answer in Player(self.client).play(marked)]
