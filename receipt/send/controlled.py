"""`--controls`: turns requests that a probe or a replay has sent into a run that can be judged against noise."""

import math
from statistics import median_high

from receipt.auditors.for_senders import OPEN_LOGPROB
from receipt.send.budget import TimeBudget
from receipt.send.client import Client
from receipt.send.cold import Cold
from receipt.send.controls import Controls
from receipt.send.factory import REPLY_TOKENS, PromptFactory
from receipt.send.features import ServerFeatures
from receipt.send.operations import CHAT, Answer, Request, request_key
from receipt.send.planner import Planner
from receipt.send.settings import Settings
from receipt.send.stated import Stated

ENOUGH_PROMPTS = 16  # With this many, the test on llama.cpp catches a fault of about twice its noise.
LEAST_OPEN_POSITIONS = 2
SHORTEST_PROMPT = 96
CACHE_FIELDS = ("cache_prompt", "cache_salt", "extra_key")


class ControlledRun:
    """It has no deadline, and takes every engine for a noisy one, so that two runs of it send the same requests."""

    def __init__(self, client: Client, seed: int, sample: Request | None = None) -> None:
        """Raises SendError at once if controls can't work on this server. `sample` is a request to try that with."""
        Controls(client).prepare(sample)
        target = self._target = client.target
        if sample:  # The auditor holds a reply only to controls that named the same model.
            target.model = sample.body.get("model") or target.model
        factory = PromptFactory(client, seed)
        story = factory.story(SHORTEST_PROMPT)
        sizing = client.send(factory.request(story).labelled(workload="_setup", mode=""))
        factory.calibrate(story, sizing)
        self._has_chat, self._is_reference = sizing.complete, client.is_reference
        self.planner = Planner(client, factory, TimeBudget(math.inf), self._features(), Settings(seed, math.inf))

    def _features(self) -> ServerFeatures:
        """What the engine's file says, untried: trying would put requests of our own among the user's."""
        engine, cold = self._target.engine, Cold.FLUSH
        if self._target.cold_switch(CHAT):
            cold = Cold.SWITCH if engine.cold_request else Cold.SALT
        return ServerFeatures(
            Stated(None, None, None),
            shortest=SHORTEST_PROMPT,
            block=None,
            cold=cold,
            has_salts=bool(engine.salt_field),
            can_flush=self._target.has_whole_flush,
            has_counts=True,
            noisy=True,
            bare_prompts=False,
        )

    def complete(self, sent: list[Answer], top_up: bool) -> None:
        """Send what these need. With `top_up`, add candidates if too few were hits with open continuations."""
        candidates = [
            answer for answer in sent if answer.complete and not answer.request.label.workload.startswith("_")
        ]
        self.planner.adopt(candidates)
        if top_up and candidates and not self._is_reference:
            self.planner.workload, self.planner.mode = "revisit", candidates[-1].request.label.mode
            candidates += self._revisits(candidates)
            lengths = [answer.prompt_tokens or 0 for answer in filter(_may_be_hit, candidates)]
            if lengths and self._has_chat:  # With no hit the cache is off, and more prompts would prove nothing.
                self.planner.send_new_prompts(_lacking(candidates), median_high(lengths))
                self.planner.finish()
        self.planner.settle()

    def _revisits(self, candidates: list[Answer]) -> list[Answer]:
        """Requests that never met the cache, sent again, and once more if that only filled the cache."""
        met = {request_key(answer.request) for answer in filter(_may_be_hit, candidates)}
        requests = {request_key(answer.request): answer.request for answer in candidates}
        missed = [request.without(*CACHE_FIELDS) for key, request in requests.items() if key not in met]
        answers = []
        for request in missed[: _lacking(candidates)]:
            answers.append(self.planner.send(request.labelled(trial=0, trace="")))
            if not answers[-1].hit:
                answers.append(self.planner.send(answers[-1].request))
        return [answer for answer in answers if answer.complete]


def _may_be_hit(answer: Answer) -> bool:
    return answer.hit or answer.cached_tokens is None  # The auditor may find the count in a counter or a log.


def _lacking(candidates: list[Answer]) -> int:
    """How many more prompts need a hit whose continuation the model was unsure of."""
    enough = set()
    for answer in filter(_may_be_hit, candidates):
        if sum(token.logprob < OPEN_LOGPROB for token in answer.tokens[:REPLY_TOKENS]) >= LEAST_OPEN_POSITIONS:
            enough.add(request_key(answer.request))
    return max(0, ENOUGH_PROMPTS - len(enough))
