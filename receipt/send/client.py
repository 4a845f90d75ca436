"""The one place that sends a request for a generation. It asks for the strongest evidence that the engine offers."""

import math
import re
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from itertools import count
from typing import Any, NoReturn, TypeVar

import httpx

from receipt.auditors.for_senders import read_reply
from receipt.capture.suite import control
from receipt.schemas import BUSY, dialect_of
from receipt.schemas.engines import UNKNOWN, recognise
from receipt.send.line import Callback, Line
from receipt.send.meter import Meter
from receipt.send.operations import CHAT, MESSAGES, Answer, Label, Message, Request
from receipt.send.target import ServerLost, Target
from receipt.send.watchdog import POLL_S, Watchdog

__all__ = ["CHAT", "MESSAGES", "Answer", "Client", "Label", "Message", "Stopped", "at_once"]

LOGPROBS = {"logprobs": True, "top_logprobs": 2}
# Comments and pings hold a stream open, and a server that is stuck may go on sending them.
KEEP_ALIVE = re.compile(rb'(?:\s|:[^\n]*+|event: ?ping|data: ?\{"type": ?"ping"\})*+')
WITNESS = "_alive"
MOST_FAILURES, MOST_HANGS = 3, 2
Result = TypeVar("Result")


class Stopped(Exception):
    """The client was told to stop, so it sends nothing more."""


class Client:
    def __init__(
        self,
        target: Target,
        logprobs: bool,
        advance: Callable[[], object] = lambda: None,
        top_logprobs: int = 2,
        most_patience_s: float = math.inf,
    ) -> None:
        self.target = target
        self.answers: list[Answer] = []
        self.sent = 0
        self.relabel: Callable[[Label], Label] = lambda label: label  # has the last word on what the recording is told
        self.lost: ServerLost | None = None
        self._watchdog = Watchdog(self._give_up, most_patience_s)
        self._counting, self._recovering = threading.Lock(), threading.Lock()
        self._witness: Request | None = None  # the quickest request that the server has answered
        self._failures = self._hangs = self._sending = 0
        self._witness_s = 0.0
        self._alive_s = 0.0  # when the witness was last answered
        self._heard_s = 0.0  # when a request other than the witness last made progress
        self.is_reference = bool((control.ask(control.Action.ROLE) or {}).get("reference"))
        self._advance, self._trials = advance, count(1)
        self._lines: set[Line] = set()
        self._stopped, self._meter = False, Meter(target)
        if target.engine is UNKNOWN and target.may_list_downloads:
            self._greet({})
            target.model = target.engine.default_model or target.model
            target.may_list_downloads = target.engine is not UNKNOWN  # so that no later client asks again
        # This is asked in a request of its own, because the refusal of a real one would count as the server's fault.
        offered = logprobs and target.engine is UNKNOWN and self._greet({"model": target.model, **LOGPROBS})
        self.evidence = dict(target.engine.evidence_request or (LOGPROBS if offered else {}))
        if not logprobs:
            self.evidence = _without_logprobs(self.evidence)
        if "top_logprobs" in self.evidence:
            self.evidence["top_logprobs"] = top_logprobs
        self.streams = target.engine.evidence_in_streams or not self.evidence
        self.can_stream = True  # even if its streams lack the evidence, they serve for a request that is dropped

    @property
    def has_exact_counts(self) -> bool:
        """False if cached counts are worked out by comparing the sendings of one prompt."""
        return not self._meter.lengths

    @property
    def has_logprobs(self) -> bool:
        return bool(self.evidence.get("logprobs"))

    @property
    def failures(self) -> list[str]:
        return [answer.failure for answer in self.answers if answer.failure]

    def forget(self) -> None:
        """Let go of the answers so far, which a long run has no room for."""
        self.answers = []

    def summary(self) -> str:
        counted = [answer for answer in self.answers if answer.cached_tokens is not None]
        if not counted:
            return f"The probe sent {self.sent} requests; no reply said how much was cached."
        hits = sum(answer.hit for answer in counted)
        return f"The probe sent {self.sent} requests; {hits} were served mostly from the cache."

    def _greet(self, fields: dict[str, Any]) -> bool:
        """Whether the server accepts these fields. Some engines can be recognised only from such a reply."""
        greeting = {"messages": [{"role": "user", "content": "Say hello."}], "max_tokens": 2, "temperature": 0}
        answer = Answer(Request(greeting | fields, Label("_setup", self.trial("_setup"))))
        self._exchange(answer)
        self.target.engine = recognise(reply=answer.body.decode(errors="replace"))
        return not answer.failure

    def trial(self, workload: str) -> int:
        return int((control.ask(control.Action.TRIAL, workload=workload) or {"number": next(self._trials)})["number"])

    def request(
        self,
        messages: list[Message],
        reply_tokens: int,
        label: Label,
        *,
        path: str = CHAT,
        stream: bool | None = None,
        drop: bool = False,
        **fields: Any,
    ) -> Request:
        """A greedy chat request. With `drop`, the stream will be closed once output has begun."""
        stream = (drop or self.streams) if stream is None else stream
        body = {
            "model": self.target.model,
            "messages": messages,
            "max_tokens": reply_tokens,
            "temperature": 0,
            "stream": stream,
        }
        if path == MESSAGES:
            if messages[0]["role"] == "system":
                body |= {"system": messages[0]["content"], "messages": messages[1:]}
            return Request(body | fields, label, path, drop, headers={"anthropic-version": "2023-06-01"})
        if stream:
            body["stream_options"] = {"include_usage": True}
        # llama.cpp and TensorFold refuse tools and logprobs together.
        body |= _without_logprobs(self.evidence) if "tools" in fields else self.evidence
        return Request(body | fields, label, path, drop)

    def chat(self, messages: list[Message], reply_tokens: int, label: Label, **options: Any) -> Answer:
        return self.send(self.request(messages, reply_tokens, label, **options))

    def send(self, request: Request, on_output: Callback | None = None, on_sent: Callback | None = None) -> Answer:
        """A server's error is returned in the answer's `failure`.

        Raises Stopped after `stop`, and ServerLost once the server has died or is stuck. `on_sent` is called when the
        request has left, and `on_output` when a streamed reply has begun.
        """
        with self._counting:
            self._sending += 1
        try:
            answer = self._send_once(request, on_output, on_sent)
            if self._casts_doubt(answer):
                self.require_alive(answer.start_s + answer.wall_s, answer.hung)
            if answer.hung and (answer := self._send_once(request, on_output)).hung:
                self._lose(f"The server is stuck on one request, which hung twice: {answer.failure}.")
            return answer
        finally:
            with self._counting:
                self._sending -= 1

    def together(self, requests: Sequence[Request], apart_s: float = 0.0) -> list[Answer]:
        def send(number: int) -> Answer:
            time.sleep(number * apart_s)
            return self.send(requests[number])

        return at_once([partial(send, number) for number in range(len(requests))])

    def stop(self) -> None:
        """Hang up on every request in flight, and refuse to send more. Any thread may call this."""
        self._stopped = True
        for line in list(self._lines):
            line.hang_up()

    def stop_once_heard(self) -> None:
        """Stop as soon as the server shows that it is only slow. If it is stuck, `lost` says so afterwards."""
        since_s = time.monotonic()
        while self._sending and self._watchdog.knows_the_speed and self._heard_s < since_s and not self.lost:
            time.sleep(POLL_S / 4)
        self.stop()

    def _send_once(
        self, request: Request, on_output: Callback | None = None, on_sent: Callback | None = None
    ) -> Answer:
        answer, watchdog = Answer(request), self._watchdog
        with self._meter.around(answer), watchdog.watching(request):
            alone = watchdog.in_flight == 1
            self._exchange(answer, on_output, on_sent)
            if alone and watchdog.in_flight == 1:
                watchdog.learn(answer)
        with self._counting:
            self.sent += 1
            self.answers.append(answer)
            if answer.complete and (not self._witness or answer.wall_s < self._witness_s):
                self._witness, self._witness_s = replace(request, drop=False, drop_after_s=None), answer.wall_s
        self._advance()
        return answer

    def _casts_doubt(self, answer: Answer) -> bool:
        """Whether the server may no longer work at all. A refusal of one request is no sign of that."""
        if (
            answer.complete
            or answer.dropped
            or answer.status in BUSY
            or httpx.codes.is_client_error(answer.status or 0)
        ):
            self._failures = 0
            return False
        self._failures += 1
        return answer.hung or answer.status is None or self._failures >= MOST_FAILURES

    def require_alive(self, since_s: float = math.inf, after_a_hang: bool = False) -> None:
        """Raises ServerLost unless the server has answered a witness since that time, or does so now.

        The witness is a request that was answered before. Its fate is the auditor's evidence of a crash or a hang.
        """
        with self._recovering:
            if not self._witness or self._alive_s > since_s:
                return
            answer = self._send_once(replace(self._witness, label=Label(WITNESS, 0)))
            if answer.hung:
                self._lose(f"The server is stuck: {answer.failure}, even for a request that it had answered.")
            if answer.failure and answer.status is None:
                self._lose(f"The server died: {answer.failure.rstrip('.')}.")
            if not answer.complete and answer.status not in (*BUSY, 401, 403):
                cause = answer.failure or "the reply never ended"
                self._lose(f"The server now fails even a request that it had answered: {cause}")
            self._failures, self._alive_s = 0, time.monotonic()
            self._hangs += after_a_hang
            if self._hangs >= MOST_HANGS:
                self._lose("The server got stuck for the second time.")

    def _lose(self, cause: str) -> NoReturn:
        self.lost = self.lost or ServerLost(cause, "See its log, and restart it.")
        self.stop()
        raise self.lost

    def _give_up(self, silent_s: float) -> None:
        for line in list(self._lines):
            line.silent_s = silent_s
            line.hang_up()

    def _exchange(self, answer: Answer, on_output: Callback | None = None, on_sent: Callback | None = None) -> None:
        request, received = answer.request, bytearray()
        answer.start_s = time.monotonic()
        self._lines.add(line := Line(request.drop_after_s, on_sent))
        try:
            if not self._stopped:
                self._receive(answer, received, line, on_output)
        except httpx.HTTPError as error:
            answer.failure = None if line.hung_up else str(error) or type(error).__name__
        finally:
            line.close()
            self._lines.remove(line)
        if self._stopped:
            raise self.lost or Stopped
        answer.wall_s, answer.body = time.monotonic() - answer.start_s, bytes(received)
        if line.silent_s:
            answer.hung, answer.failure = True, f"no output came for {line.silent_s:.0f} s"
        elif answer.status and not httpx.codes.is_success(answer.status):
            answer.failure = f"HTTP {answer.status} {received[:300].decode(errors='replace')}"
        elif not answer.failure:
            answer.reply = read_reply(dialect_of("POST", request.path) or "", answer.body)
            answer.dropped = line.hung_up and not answer.reply.ended
            answer.failure = None if answer.dropped else answer.reply.error or answer.reply.unreadable

    def _receive(self, answer: Answer, received: bytearray, line: Line, on_output: Callback | None) -> None:
        request = answer.request
        dialect = dialect_of("POST", request.path) or ""
        label = self.relabel(request.label)
        headers = {"Content-Type": "application/json"} | label.headers() | request.headers
        with self.target.http.stream(
            "POST",
            request.path,
            content=request.content,
            headers={name.encode(): value.encode(errors="replace") for name, value in headers.items()},
            timeout=self.target.timeout_s,
            extensions={"trace": line.trace, "line": line},
        ) as response:
            answer.status = response.status_code
            for data in response.iter_bytes():
                received += data
                if not KEEP_ALIVE.fullmatch(data):
                    self._watchdog.hear()
                    if label.workload != WITNESS:
                        self._heard_s = time.monotonic()
                awaits_output = (request.drop or request.body.get("stream")) and answer.first_output_s is None
                if awaits_output and read_reply(dialect, bytes(received)).has_output():
                    answer.first_output_s = time.monotonic() - answer.start_s
                    if on_output:
                        on_output()
                if request.drop and answer.first_output_s is not None and len(received) >= request.drop_after_bytes:
                    line.hang_up()
                    return


def _without_logprobs(fields: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if name not in LOGPROBS}


def at_once(tasks: Sequence[Callable[[], Result]]) -> list[Result]:
    """Run the tasks on a thread each, all starting together."""
    ready = threading.Barrier(len(tasks) or 1)

    def run(task: Callable[[], Result]) -> Result:
        ready.wait()
        return task()

    pool = ThreadPoolExecutor(ready.parties)
    try:
        return list(pool.map(run, tasks))
    finally:
        pool.shutdown(wait=False)  # after Ctrl-C, nothing waits for the requests in flight
