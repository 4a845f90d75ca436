"""The one planner: it sends what a verdict on some candidates needs, before the time is up.

Each candidate gets a cold reference, and `Calibration` adds what measures the engine's noise. At the end the planner
has the auditor judge the traffic so far, and sends whatever `REMEDIES` has for the evidence that is still short.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from receipt.schemas import BUSY
from receipt.send.budget import MOST_KEPT_S, TimeBudget
from receipt.send.calibration import Calibration
from receipt.send.client import Client
from receipt.send.cold import Cold
from receipt.send.confirmation import ask_references_again
from receipt.send.controls import Controls
from receipt.send.edits import QUESTIONS, as_completion, can_grow, followed_up
from receipt.send.factory import REPLY_TOKENS, PromptFactory
from receipt.send.features import USUAL_CONTEXT, ServerFeatures
from receipt.send.in_memory import InMemoryRun
from receipt.send.operations import Answer, Request, reply_limit, request_key
from receipt.send.remedies import REMEDIES
from receipt.send.settings import Settings
from receipt.send.target import SendError

MARGIN = 1.25  # on predicted times
KEPT_FOR_FINISH = 0.06  # of the whole time
ARRIVING_WITHIN = 0.3  # of a prefill's predicted time
MOST_AUDITS = 3
MOST_REFUSED = 8  # references in a row that the server refused, although it had answered their candidates
MOST_REFERENCES = 200  # that are kept in memory, each with its whole reply
TOO_LONG = (400, 413)


class OutOfTime(Exception):
    """These requests and their references would not be done in time."""


class Candidate(NamedTuple):
    request: Request
    answer: Answer
    in_flight: int


class Planner:
    def __init__(
        self, client: Client, factory: PromptFactory, budget: TimeBudget, features: ServerFeatures, settings: Settings
    ) -> None:
        self._client, self._factory, self._budget, self._features = client, factory, budget, features
        self._controls = Controls(client)
        self.scale = Calibration(self._controls, budget, features.noisy)
        self.workload = ""
        self.mode: str | None = None  # if set, every candidate is labelled with it
        # A log's lines can be matched with requests only if they came one at a time.
        self.most_in_flight = settings.most_in_flight if features.has_counts else 1
        self.context = features.stated.context or max(USUAL_CONTEXT, 2 * features.shortest)
        self.compared_hits = 0
        self.uncompared_hits = sum(answer.hit and answer.request.label.workload == "look" for answer in client.answers)
        self._references: dict[str, Answer] = {}
        self._owed: dict[str, list[Candidate]] = {}  # those that have no reference yet
        self._found: set[str] = set()  # planted facts that the model has repeated
        self._refused: set[Answer] = set()
        self._kept_share = KEPT_FOR_FINISH

    def cost_s(self, request: Request) -> float:
        return self._budget.cost_s(self._factory.tokens_in(request), reply_limit(request) or REPLY_TOKENS)

    def first(self, request: Request) -> Answer:
        """Send a request so that the cache holds it. Where it can, this one request is the reference as well."""
        fills_the_cache = self._features.cold in (Cold.SWITCH, Cold.FLUSH) or not self._client.has_exact_counts
        if not fills_the_cache or request_key(request) in self._references:
            answer = self.send(request)
        else:
            self._require_time([request])
            answer = self._reference(request)
        for _ in range(self._features.sendings - 1):
            self.send(request)
        return answer

    def send(self, request: Request, on_output: Callable[[], object] | None = None) -> Answer:
        self._require_time([request])
        answer = self._client.send(self._prepared(request), on_output)
        self._budget.learn(answer)
        self._note(Candidate(request, answer, 1), compared=True)
        return answer

    def send_and_hit(self, request: Request) -> Answer:
        """Send a request, and then the plainest one that this cache should serve from it. Returns the second answer."""
        answer = self.first(request)
        if self._features.only_extends and can_grow(request):
            request = followed_up(request, answer.text, QUESTIONS[0])
        return self.send(request)

    def together(self, requests: Sequence[Request], compared: bool = True) -> list[Answer]:
        """As many at once as are allowed. Requests that aren't `compared` only fill the cache, and get no reference."""
        answers: list[Answer] = []
        while wave := requests[len(answers) : len(answers) + self.most_in_flight]:
            self._require_time(wave, compared)
            for request, answer in self._send_wave(wave):
                self._note(Candidate(request, answer, len(wave)), compared)
                answers.append(answer)
        return answers

    def during(self, load: Request, requests: Sequence[Request]) -> None:
        """The requests arrive one by one while the server computes the prompt of `load`, which gets no reference."""
        wave = [load, *requests][: self.most_in_flight]
        self._require_time(wave)
        apart_s = ARRIVING_WITHIN * self._budget.prefill_s(self._factory.tokens_in(load)) / len(wave)
        for request, answer in self._send_wave(wave, apart_s):
            self._note(Candidate(request, answer, len(wave)), compared=request is not load)

    def _send_wave(self, wave: Sequence[Request], apart_s: float = 0.0) -> Iterator[tuple[Request, Answer]]:
        arrived = self._client.together([self._prepared(request) for request in wave], apart_s)
        for request, answer in zip(wave, arrived, strict=True):
            if answer.status in BUSY:  # ask less of it from now on, and give this request another turn
                self.most_in_flight = max(1, min(self.most_in_flight, len(wave) // 2))
                answer = self._client.send(answer.request)
            yield request, answer

    def reference_again(self, request: Request, **labels: str | int) -> Answer:
        """Send a request cold, even if it has a reference already. The labels replace those of a reference."""
        self._require_time([request])
        return self._reference(request, **labels)

    def adopt(self, answers: Sequence[Answer]) -> None:
        """Take on candidates that were sent without the planner, so that `settle` sends what they need."""
        for answer, in_flight in _with_overlap(answers).items():
            self._budget.learn(answer)
            if self._client.is_reference:  # The server's cache is off, so each reply is its own reference.
                self._references[request_key(answer.request)] = answer
                self.scale.add_reference(answer)
            self._note(Candidate(answer.request, answer, in_flight), compared=True)

    def send_new_prompts(self, number: int, tokens: int) -> None:
        """That many prompts of about this length, each sent so that it hits."""
        for _ in range(number):
            self.send_and_hit(self._factory.request(self._factory.story(max(tokens, self._features.shortest))))
        self.settle()

    def finish(self) -> None:
        """Settle, and then send what the auditor still finds short. That needs a target with an InMemoryRun."""
        self.settle()
        memory, self._kept_share = self._client.target.transport, 0.0
        if not isinstance(memory, InMemoryRun) or self._client.is_reference:
            return
        with suppress(OutOfTime):
            for _ in range(MOST_AUDITS):
                if not self._remedy(memory):
                    break
        self.settle()

    def reference_of(self, exchange: int) -> Answer | None:
        """For a remedy: the reference of the request that has this number in the auditor's finding."""
        target = self._client.target
        assert isinstance(target.transport, InMemoryRun)
        return self._references.get(request_key(target.transport.request_of(exchange, target.base_path)))

    def _remedy(self, memory: InMemoryRun) -> bool:
        """Returns whether anything was sent."""
        audit, sent = memory.audit(), self._client.sent
        if audit.case and ask_references_again(self._client, memory, audit.case):
            return True
        tried = set()
        for finding in audit.findings:
            remedy = REMEDIES.get(finding.rule) or REMEDIES.get(finding.check)
            if audit.case and finding.level == "inconclusive" and remedy and remedy not in tried:
                tried.add(remedy)
                self.workload = "top-up"
                remedy(self, finding, audit.case)
        return self._client.sent > sent

    def flush(self) -> None:
        with suppress(SendError):  # the recording holds the refusal, and the auditor warns of it
            self._client.target.flush()

    def settle(self) -> None:
        """Send the references and controls that the candidates so far need."""
        while self._owed:
            candidates = self._owed.pop(next(iter(self._owed)))
            reference = self._reference(candidates[-1].request)
            for candidate in candidates:
                self._count(candidate, reference)
            if candidates[-1].answer.complete:
                self._require_references(reference)
        if self._features.cold is not Cold.FIRST_SIGHT:
            self.scale.top_up()
        for key in list(self._references)[:-MOST_REFERENCES]:  # a request that comes back after this gets another
            del self._references[key]

    def _prepared(self, request: Request) -> Request:
        # A small model often misses a planted fact, so a candidate is not told to expect it: its reference is, and the
        # auditor then looks for that text in every other reply. With no references, the model must have found it once.
        states_it = self._features.cold is Cold.FIRST_SIGHT and request.label.expect in self._found
        request = request.labelled(workload=self.workload, expect=request.label.expect if states_it else "")
        if self.mode is not None:
            request = request.labelled(mode=self.mode)
        return as_completion(request) if self._features.bare_prompts else request

    def _require_time(self, requests: Sequence[Request], compared: bool = True) -> None:
        sending_s = sum(map(self.cost_s, requests))
        unreferenced = [candidates[0].request for candidates in self._owed.values()]
        if compared and self._features.cold is not Cold.FIRST_SIGHT:
            unreferenced += [request for request in requests if request_key(request) not in self._references]
        fillers = self._client.target.engine.displaced_by * len(unreferenced)
        sending_s += fillers * self._budget.cost_s(self._features.shortest / 4, 1)
        longest = max(map(self._factory.tokens_in, [*requests, *unreferenced]))
        later_s = sum(map(self.cost_s, unreferenced)) + self.scale.owed_s(longest, len(requests))
        # Until one hit has been compared there is nothing to lose, and the prediction may be too gloomy.
        kept_s = min(self._kept_share * self._budget.elapsed_s, MOST_KEPT_S)
        if self.compared_hits and MARGIN * (sending_s + later_s) + kept_s > self._budget.left_s:
            raise OutOfTime

    def _require_references(self, reference: Answer) -> None:
        """Stop once it is plain that this server answers a request, but not when it must be cold."""
        self._refused = set() if reference.complete else self._refused | {reference}
        if len(self._refused) >= MOST_REFUSED:
            cause = reference.failure or "the reply never ended"
            raise SendError(f"The server refused {MOST_REFUSED} cold references in a row: {cause}", "See its log.")

    def _reference(self, request: Request, **labels: str | int) -> Answer:
        reference = self._references[request_key(request)] = self._controls.reference(request, **labels)
        self._budget.learn(reference)
        self._watch(reference)
        self.scale.add_reference(reference)
        return reference

    def _note(self, candidate: Candidate, compared: bool) -> None:
        request, answer, _ = candidate
        self._watch(answer)
        key = request_key(request)
        if request.label.expect in answer.text:
            self._found.add(request.label.expect)
        if request.is_dropped:
            return
        way = self._features.cold
        is_plainly_cold = way is Cold.DISPLACEMENT and candidate.in_flight == 1 and self._client.has_exact_counts
        is_first_sight = way is Cold.FIRST_SIGHT or is_plainly_cold
        if key in self._references:
            self._count(candidate, self._references[key])
            if answer.complete:
                self._require_references(self._references[key])
        elif is_first_sight and answer.complete and answer.cached_tokens == 0:
            self._references[key] = answer
        elif way is Cold.FIRST_SIGHT or not compared:
            self.uncompared_hits += answer.hit
        else:
            self._owed.setdefault(key, []).append(candidate)

    def _count(self, candidate: Candidate, reference: Answer) -> None:
        if not reference.complete:
            self.uncompared_hits += candidate.answer.hit
            return
        self.compared_hits += candidate.answer.hit or not self._features.has_counts  # the auditor will know better
        self.scale.add_comparison(candidate.answer, reference, candidate.in_flight)

    def _watch(self, answer: Answer) -> None:
        """Learn the context from a refusal."""
        tokens = self._factory.tokens_in(answer.request)
        if answer.status in TOO_LONG and tokens > 2 * self._features.shortest and not self._features.stated.context:
            self.context = min(self.context, tokens * 3 // 4)


def _with_overlap(answers: Sequence[Answer]) -> dict[Answer, int]:
    """Each answer with the most that were in flight at once while it was."""
    found: dict[Answer, int] = {}
    flying: list[Answer] = []
    for answer in sorted(answers, key=lambda answer: answer.start_s):
        flying = [other for other in flying if other.start_s + other.wall_s > answer.start_s] + [answer]
        for other in flying:
            found[other] = max(found.get(other, 1), len(flying))
    return found
