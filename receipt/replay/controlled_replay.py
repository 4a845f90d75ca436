"""`receipt replay --controls`: a bundle's candidates again, with top logprobs, and then their cold requests."""

import threading
from dataclasses import replace

from receipt.auditors import Exchange, Generation, Run, read_request
from receipt.replay.replaying import Replay, safe_headers, safe_target
from receipt.schemas import dialect_of
from receipt.send.client import Client
from receipt.send.controlled_run import send_controls
from receipt.send.controls import COLD_MODE, Controls
from receipt.send.operations import Label, Request
from receipt.send.target import SendError, Target
from receipt.send.variants import ASKING_FOR_LOGPROBS, with_top_logprobs


class ControlledReplay(Replay):
    """The bundle's own references, controls and canaries are left out, because new ones are made on this server."""

    def __init__(self, target: Target, model: str | None) -> None:
        super().__init__(target, cold=False, model=model)
        self._client = Client(target, logprobs=True)

    def run(self, run: Run, chosen: dict[int, Generation]) -> None:
        judged = [generation for generation in run.judged if generation.id in chosen]
        candidates = {g.id: g for g in judged if g.labels.role == "candidate"}
        if all(generation.labels.is_warm_up for generation in candidates.values()):
            # Only references or negative controls were chosen. Their requests serve as candidates here.
            as_candidates = (replace(g, labels=g.labels._replace(role="candidate", mode=None)) for g in chosen.values())
            candidates = {generation.id: generation for generation in as_candidates}
        Controls(self._client).prepare(self._sample(run, candidates))
        first = len(self._client.answers)
        super().run(run, candidates)
        sent = sorted(self._client.answers[first:], key=lambda answer: answer.start_s)
        send_controls(self._client, sent, seed=0, top_up=True)

    def _sample(self, run: Run, candidates: dict[int, Generation]) -> Request:
        """One of the requests, on which to try whether this server sends top logprobs."""
        usable = [g.id for g in candidates.values() if dialect_of("POST", g.asked.path) in ASKING_FOR_LOGPROBS]
        for exchange in run.exchanges(usable):
            if candidates[exchange.id].complete and not self._lost_a_secret(exchange):
                return self._as_request(exchange, candidates[exchange.id], {})
        raise SendError(
            "--controls needs the logprobs of the likeliest tokens, and no request of this bundle can ask for them.",
            "It needs a complete reply on a chat or completions route. Replay with --cold to get plain references.",
        )

    def _as_request(self, exchange: Exchange, g: Generation, switch: dict[str, object]) -> Request:
        body = read_request(exchange).fields | self._changes(switch)
        if body.get("stream") and dialect_of("POST", g.asked.path) in ("chat", "completions"):
            body["stream_options"] = {"include_usage": True}  # which holds the cached count
        labels = g.labels
        mode = f"{COLD_MODE}-candidates" if labels.mode == COLD_MODE else labels.mode
        texts = [" ".join((text or "").split()) for text in (labels.workload, labels.trace, g.asked.expected, mode)]
        label = Label(texts[0], labels.trial if isinstance(labels.trial, int) else 0, *texts[1:])
        hung_s = max(g.wall_s or 0, 0.001) if g.cancelled and not g.dropped else None
        path = safe_target(exchange, g, self._target)
        return with_top_logprobs(Request(body, label, path, g.dropped, hung_s, safe_headers(exchange)))

    def _send(
        self, exchange: Exchange, g: Generation, switch: dict[str, object], reference: bool, started: threading.Event
    ) -> None:
        started.set()
        self.unanswered += bool(self._client.send(self._as_request(exchange, g, switch)).failure)
