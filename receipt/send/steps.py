"""A step is a request or a flush with its place in time. This is the one place that reads them out of a bundle.

The bundle may be a stranger's. It may choose a generation route on the user's server, a body, and the few headers
that select an API's version. It supplies no address and no credential, and changes nothing on the server without leave.
"""

import re
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from enum import Enum

from receipt.auditors import Exchange, Generation, Run
from receipt.auditors.for_senders import read_request
from receipt.redact.redactor import REMOVED
from receipt.schemas.wording import listed
from receipt.send.operations import Label, RecordedBody, Request, request_key
from receipt.send.target import Target
from receipt.share.gate import Gate

SAFE_PATH = re.compile(r"(?:/[A-Za-z0-9_][\w-]*)+/?", re.ASCII)
SAFE_QUERY = re.compile(r"[\w-]+=(?!REDACTED)[\w.-]*", re.ASCII)
SENT_HEADERS = re.compile(r"anthropic-(version|beta)|x-sglext-[\w-]+", re.IGNORECASE)
COLD_FIELDS = ("cache_prompt", "cache_salt")
UNLOADING_FIELDS = ("keep_alive", "ttl")  # Ollama and LM Studio unload the model when this time is up.
LOADING_FIELDS = ("adapters", "draft_model")  # mlx-lm loads the files that these name.
LONGEST_DELAY_S = 30.0


@dataclass(frozen=True, eq=False)
class Step:
    """A step waits for every earlier one that had ended by its start, and runs beside the others."""

    exchange: int  # its number in the bundle, or 0 if it comes from none
    request: Request | None  # None for a flush
    start_s: float
    end_s: float
    cold: bool = False  # it is a reference, and is sent without the cache
    delay_s: float = 0.0  # after the step before it, if that one is still running

    @property
    def key(self) -> str:
        return request_key(self.request) if self.request else ""


class LeftOut(Enum):
    """Why a recorded request isn't sent again."""

    LOST_A_SECRET = "A secret was taken out of the request, so it is no longer what the engine was asked."
    LOADS = "It would make your server load a model or an adapter. Give --allow-flush to let it, or choose a --model."


def can_be_sent(generation: Generation) -> bool:
    """Whether it went over HTTP, by a path that is safe to use again, and reached its server."""
    is_safe = bool(SAFE_PATH.fullmatch(generation.asked.path))
    return is_safe and not generation.reported and generation.ended_by != "refused"


class StepReader:
    def __init__(
        self, run: Run, target: Target, model: str | None = None, may_load: bool = False, gate: Gate | None = None
    ) -> None:
        """With `model`, every request asks for that one. With `gate`, credentials become placeholders."""
        self._gate = gate
        if gate:
            gate.learn_run(run)
        self._run, self._target, self._model, self._may_load = run, target, model, may_load
        self.left_out: dict[LeftOut, list[int]] = defaultdict(list)

    def steps(self, generations: Collection[Generation]) -> Iterator[Step]:
        """These generations and the flushes before them, in their order. One body is in memory at a time."""
        chosen = {generation.id: generation for generation in generations if can_be_sent(generation)}
        before = None
        for exchange in self._run.exchanges(chosen.keys() | self._flushes_before(chosen)):
            delay_s = _delay_s(exchange.start_s, before) if before else 0.0
            if exchange.id not in chosen:
                yield Step(exchange.id, None, exchange.start_s, exchange.end_s, delay_s=delay_s)
                continue
            generation = before = chosen[exchange.id]
            if request := self._request(exchange, generation):
                cold = generation.labels.role == "reference"
                yield Step(exchange.id, request, generation.start_s, generation.end_s, cold, delay_s)

    def omissions(self) -> Iterator[str]:
        """A message for each reason for which requests were left out."""
        for reason, numbers in self.left_out.items():
            yield f"left out exchange {listed(sorted(set(numbers)))}. {reason.value}"

    def _flushes_before(self, chosen: Collection[int]) -> set[int]:
        found = set()
        for flush in self._run.flushes:
            served = self._run.on_server[flush.server]
            following = bisect_right(served, flush.id, key=lambda generation: generation.id)
            if flush.succeeded and flush.route.whole and following < len(served) and served[following].id in chosen:
                found.add(flush.id)
        return found

    def _request(self, exchange: Exchange, generation: Generation) -> Request | None:
        text = exchange.request.text()
        headers = {name: _plain(value) for name, value in exchange.request.headers if SENT_HEADERS.fullmatch(name)}
        body = RecordedBody(read_request(exchange).fields, text)
        request = Request(body, _label(generation), self._path(exchange, generation), headers=headers)
        if self._gate:
            body, expect = self._gate.value([dict(body), request.label.expect])
            request = replace(request, body=body).labelled(expect=expect)
        if self._model:
            request = request.changed(model=self._model)
        if f"{REMOVED}_SECRET_" in text:
            self.left_out[LeftOut.LOST_A_SECRET].append(exchange.id)
            return None
        if not self._may_load:
            if self._loads(request):
                self.left_out[LeftOut.LOADS].append(exchange.id)
                return None
            request = request.without(*UNLOADING_FIELDS)
        if generation.dropped:
            return replace(request, drop=True, drop_after_bytes=len(exchange.response.body))
        if generation.cancelled:
            return replace(request, drop_after_s=max(generation.wall_s or 0, 0.001))
        return request

    def _loads(self, request: Request) -> bool:
        target = self._target
        # mlx-lm loads, and even downloads, whatever model a request names.
        loads_any_model = target.may_list_downloads and target.engine.default_model
        if loads_any_model and request.body.get("model", target.model) != target.model:
            return True
        return any(request.body.get(name) for name in LOADING_FIELDS)

    def _path(self, exchange: Exchange, generation: Generation) -> str:
        """The recorded route below the target's own address, with only the plain parts of its query."""
        path = generation.asked.path.removeprefix(self._target.base_path)
        query = "&".join(filter(SAFE_QUERY.fullmatch, exchange.target.partition("?")[2].split("&")))
        return f"{path}?{query}" if query else path


def _plain(value: object) -> str:
    """Text that is safe in a header."""
    return " ".join(str(value or "").split())


def _label(generation: Generation) -> Label:
    """The recorded labels. One server gets every step, so a baseline's or a negative control's mode isn't kept."""
    labels = generation.labels
    mode = labels.mode if labels.role in ("candidate", "reference") else None
    return Label(*map(_plain, (labels.workload, labels.trial, labels.trace, generation.asked.expected, mode)))


def _delay_s(start_s: float, before: Generation) -> float:
    """A request that came while another was under way keeps its place in it, be that its prompt or its reply."""
    return min(start_s - before.start_s, LONGEST_DELAY_S) if start_s < before.end_s else 0.0
