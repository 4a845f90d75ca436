"""The three plans of `receipt replay`: as recorded, cold, and with controls."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

from tqdm import tqdm

from receipt.auditors import Generation, Run
from receipt.schemas import dialect_of
from receipt.schemas.errors import ReceiptError
from receipt.schemas.wording import counted, listed
from receipt.send.client import Client
from receipt.send.controlled import ControlledRun
from receipt.send.controls import COLD_MODE
from receipt.send.operations import Answer, Request
from receipt.send.own_traffic import with_evidence
from receipt.send.player import Player
from receipt.send.steps import Step, StepReader, can_be_sent
from receipt.send.target import SendError
from receipt.send.variants import ASKING_FOR_LOGPROBS

NOT_OVER_HTTP = "the suite reported them itself, so the bundle has no HTTP request to send"
TIMEOUT_S = 3600


def selection(run: Run, mode: str | None, cold: bool) -> list[Generation]:
    """The generations to send again. Raises ReceiptError if there is none."""
    in_mode = [generation for generation in run.generations if mode in (None, generation.labels.mode)]
    chosen = [generation for generation in in_mode if can_be_sent(generation) and not (cold and generation.cancelled)]
    if not chosen and any(generation.reported for generation in in_mode):
        raise ReceiptError(
            f"These generations can't be replayed: {NOT_OVER_HTTP}.",
            "Record the same suite on your own machine, and compare the two runs with `receipt audit --baseline`.",
        )
    if not chosen:
        raise ReceiptError(
            "There is no generation to replay.", f"The bundle's modes are: {listed(run.modes.declared) or 'none'}."
        )
    return chosen


class Replay:
    def __init__(self, client: Client, reader: StepReader, say: Callable[[str], None]) -> None:
        self._client, self._reader, self._say = client, reader, say

    def as_recorded(self, chosen: list[Generation]) -> None:
        for _ in self._play(self._reader.steps(chosen), len(chosen)):
            self._client.forget()

    def cold(self, chosen: list[Generation]) -> None:
        """Each request alone, and without the cache."""

        def in_turn() -> Iterator[Step]:
            for place, step in enumerate(self._reader.steps(chosen)):
                if step.request:
                    yield Step(step.exchange, step.request.labelled(mode=COLD_MODE), place, place, cold=True)

        warm, cold = [], 0
        for step, answer in self._play(in_turn(), len(chosen)):
            self._client.forget()
            if answer.cached_tokens:
                warm.append(step.exchange)
            else:
                cold += answer.complete
        if warm:
            cause = f"This server has no way to answer exchange {listed(warm)} cold, and answered from its cache."
            advice = (
                "For a reference to those too, start it with the cache off, or give --allow-flush if it has a flush."
            )
            if not cold:
                raise SendError(cause, advice)
            self._say(f"warning: {cause} {advice}")

    def with_controls(self, run: Run, chosen: list[Generation]) -> None:
        """The bundle's own references, controls and canaries are left out, because new ones are made on this server."""
        judged = set(run.judged)
        candidates = [g for g in chosen if g in judged and g.labels.role == "candidate"]
        if all(generation.labels.is_warm_up for generation in candidates):
            # Only references or negative controls were chosen. Their requests serve as candidates here.
            candidates = [replace(g, labels=g.labels._replace(role="candidate", mode=None)) for g in chosen]
        controlled = ControlledRun(self._client, seed=0, sample=self._sample(candidates))
        steps = (replace(s, request=s.request and _as_candidate(s.request)) for s in self._reader.steps(candidates))
        controlled.complete([answer for _, answer in self._play(steps, len(candidates))], top_up=True)

    def _sample(self, candidates: list[Generation]) -> Request:
        """One of the requests, on which to try whether this server sends top logprobs."""
        usable = [g for g in candidates if g.complete and dialect_of("POST", g.asked.path) in ASKING_FOR_LOGPROBS]
        for step in self._reader.steps(usable):
            if step.request:
                return _as_candidate(step.request)
        raise SendError(
            "--controls needs the logprobs of the likeliest tokens, and no request of this bundle can ask for them.",
            "It needs a complete reply on a chat or completions route. Replay with --cold to get plain references.",
        )

    def _play(self, steps: Iterable[Step], total: int) -> Iterator[tuple[Step, Answer]]:
        """Yields each request's answer. At the end it says what was left out, and refuses a reference that was warm."""
        answered = uncounted = flushes = 0
        warm = []
        played = Player(self._client).play(steps)
        for step, answer in tqdm(played, "receipt: replaying", total, leave=False, disable=None):
            if not answer:
                flushes += 1
                continue
            answered += not answer.failure
            if answer.request.label.role == "reference" and answer.complete:
                uncounted += answer.cached_tokens is None
                if answer.cached_tokens:
                    warm.append(step.exchange)
            yield step, answer
        for omission in self._reader.omissions():
            self._say(omission)
        if flushes and not self._client.target.may_flush:
            left_out = counted(flushes, "flush", "flushes")
            self._say(
                f"left out {left_out}, because somebody else signed the bundle. To send them, give --allow-flush."
            )
        if warm:
            raise SendError(
                f"The server answered from its cache for exchange {listed(warm)}, which was meant to be cold.",
                "Start it with the cache off, and replay again.",
            )
        if not answered:
            raise SendError(
                "The server answered no request.",
                "`receipt show` prints its errors. If it serves the model under another name, give that with --model.",
            )
        if uncounted:
            replies = counted(uncounted, "cold reply has", "cold replies have")
            self._say(f"{replies} no cached count. The audit will look for it in counters and logs.")


def _as_candidate(request: Request) -> Request:
    if request.label.mode == COLD_MODE:
        request = request.labelled(mode=f"{COLD_MODE}-candidates")
    return with_evidence(request)
