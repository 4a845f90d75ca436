"""The part of the check `responses` that finds a server which died, got stuck, or let a request hang.

A silence is overdue once it lasts `TIMES_USUAL` times as long as the same work took before. That leaves room for a busy
machine, which a server that has logged a fatal line doesn't get. It shows a stuck server only if it also lasts
`STUCK_S`, which a pause to collect garbage doesn't, and has a second witness, since one lost request may be the fault
of its client or its network.
"""

import re
from collections.abc import Iterator, Sequence

from receipt.auditors.bundle.manifest import Record
from receipt.auditors.case import Case, once_per_case
from receipt.auditors.facts.silences import Silence, silences
from receipt.auditors.findings import Reason, Rule
from receipt.auditors.run.generation import TURNED_AWAY, Generation, named
from receipt.auditors.run.run import Run, grouped
from receipt.auditors.run.servers import Server
from receipt.schemas import deaths
from receipt.schemas.patterns import compile_pattern
from receipt.schemas.wording import sentence, shortened

DIED = Rule("server-crashed", "fail", "A server crashed, or ended by itself while it was still in use.")
STUCK = Rule("server-stuck", "fail", "A server stopped generating, or stalled in the middle of a reply.")
HUNG = Rule("request-hung", "inconclusive", "A request waited far longer than usual, and was given up.")

TIMES_USUAL = 5
STUCK_S = 10.0
LEAST_ERRORS = 3  # in a row, with which a server must end to count as having stopped generating; its log may be one
NOTICED_S = 2.0  # the recorder sees a process end within this time
UNAVAILABLE = {502, 503}
OWN_SUITE = re.compile(r" -m receipt\.\w")  # as under `qualify`, which never stops a server that it found
ENGINE_AT_FAULT = "The fault is in the engine or its machine; `receipt show` prints the requests."


@once_per_case
def outages(case: Case) -> list[Reason]:
    """What became of each server whose replies are judged. A death explains the silence before it."""
    run, found = case.run, []
    judged = {generation.server for generation in run.judged}
    for server in run.serving:
        if server.id in judged:
            history = ServerHistory(run, server)
            found += [*history.death()] or [*history.hangs()] or [*history.only_errors()]
    return found


class ServerHistory:
    """One server's requests, and how they came to an end."""

    def __init__(self, run: Run, server: Server) -> None:
        self._run, self._server, self._generations = run, server, run.on_server[server.id]
        self._name = "the server" if len(run.serving) == 1 else f"server {server.id}"
        self._last_answer = max((g for g in self._generations if g.complete), key=lambda g: g.end_s, default=None)
        self._answered_s = self._last_answer.end_s if self._last_answer else 0.0
        self._failed = [g for g in self._generations if not g.complete and not g.cancelled]

    def death(self) -> Iterator[Reason]:
        """A crash always counts. Any other exit counts only where the suite can't have meant it."""
        for event in self._events("worker_exit"):
            lost = [g for g in self._failed if g.start_s <= event["t_s"] and event["t_s"] - NOTICED_S <= g.end_s]
            if event["exit_status"] in deaths.CRASHES and lost:
                yield self._died(f"a worker of {self._name}", event, lost)
                return
        for event in self._events("server_exit"):
            status = event.get("exit_status")
            lost = [g for g in self._failed if g.end_s >= max(self._answered_s, event["t_s"] - NOTICED_S)]
            by_itself = status in deaths.CRASHES or event.get("unasked")
            if by_itself or (self._run.complete and self._was_in_use(status, lost)):
                yield self._died(self._name, event, lost)

    def _was_in_use(self, status: int | None, lost: list[Generation]) -> bool:
        cut = any(generation.ended_by == "server" for generation in lost)
        refused = self._was_refused()
        if (cut or refused) and OWN_SUITE.search(" ".join(self._run.manifest.run.command)):
            return True
        if status == 0 or status in deaths.STOPS:
            return False
        has_fault = status not in (None, deaths.KILLED) or bool(self._fatal_line(self._server.process.logs))
        return cut or (has_fault and (bool(lost) or refused))

    def _was_refused(self) -> bool:
        """Whether it was asked for again after it had gone, and no other server took its place."""
        process, last = self._server.process, self._generations[-1]
        if any(other.address == process.address for other in self._run.manifest.servers[process.id :]):
            return False
        times = [event["t_s"] for event in self._run.events["refused"] if event["address"] == process.address]
        times += [g.start_s for g in self._run.on_server[None] if g.ended_by == "refused"]
        return sum(time_s > last.start_s for time_s in times) > 1  # one may be the suite's check that it has stopped

    def _died(self, who: str, event: Record, lost: list[Generation]) -> Reason:
        when = f"during {named(lost)}" if lost else f"after {named(self._generations[-1:])}"
        cause = f"{sentence(who)} {deaths.ending(event.get('exit_status'))} {when}, {event['t_s']:,.1f} s into the run."
        return DIED.found(cause + self._last_words(), ENGINE_AT_FAULT, lost)

    def hangs(self) -> Iterator[Reason]:
        """The first silence that shows the server to be stuck, or else the requests that hung."""
        overdue = list(filter(self._is_overdue, silences(self._run, self._generations)))
        long = [silence for silence in overdue if silence.waited_s >= STUCK_S]
        same_request = grouped(long, lambda silence: silence.requests[0].asked.key)
        for silence in long:
            again = same_request[silence.requests[0].asked.key]
            if what := self._how_stuck(silence, again):
                cause = f"{sentence(self._name)} {what}, {silence.from_s:,.1f} s into the run. {_measured(silence)}"
                lost = [generation for each in again for generation in each.requests]
                yield STUCK.found(cause + self._last_words(), ENGINE_AT_FAULT, lost)
                return
        # A client's own short time-out is no fault if its next try was answered.
        last_answer = {generation.asked.key: generation.id for generation in self._generations if generation.complete}
        hung = long or [s for s in overdue if any(g.id > last_answer.get(g.asked.key, 0) for g in s.requests)]
        if lost := [generation for silence in hung for generation in silence.requests]:
            advice = f"To tell a stuck server from a slow one, wait at least {STUCK_S:g} s and then send it again."
            yield HUNG.found(f"{sentence(named(lost))} hung. {_measured(hung[0])}", advice, lost)

    def _is_overdue(self, silence: Silence) -> bool:
        has_died = silence.is_final and self._fatal_line(self._server.process.logs)
        return silence.waited_s >= (1 if has_died else TIMES_USUAL) * silence.usual_s

    def _how_stuck(self, silence: Silence, again: list[Silence]) -> str | None:
        first = silence.requests[:1]
        for stream in (generation for generation in silence.requests if generation.answer.has_output):
            if stream.end_s - silence.from_s >= max(STUCK_S, TIMES_USUAL * silence.usual_s):
                return f"stalled in the middle of its reply to {named([stream])}"
        if silence.is_final and (len(silence.requests) > 1 or self._fatal_line(self._server.process.logs)):
            return f"stopped generating at {named(first)}"
        if len(again) > 1:
            return f"hung {len(again)} times on the request of {named(first)}"
        return None

    def only_errors(self) -> Iterator[Reason]:
        """A request may itself be the cause of an error, so the last ones must include one that had worked."""
        lost = [g for g in self._failed if g.end_s >= self._answered_s and g.answer.outcome in ("error", "empty")]
        has_raised = bool(self._fatal_line(self._server.process.logs))
        # Once its generating thread has died, mlx-lm answers 404.
        refusals = TURNED_AWAY - UNAVAILABLE - ({404} if has_raised else set())
        lost = [generation for generation in lost if generation.status not in refusals]
        is_brief = bool(lost) and lost[-1].end_s - lost[0].start_s < STUCK_S
        if is_brief and not has_raised:  # it may only have been busy, or restarting
            lost = [generation for generation in lost if generation.status not in UNAVAILABLE]
        worked = {generation.asked.key for generation in self._generations if generation.complete}
        if len(lost) + has_raised >= LEAST_ERRORS and any(g.asked.key in worked for g in lost) and self._run.complete:
            cause = (
                f"{sentence(self._name)} stopped generating at {named(lost[:1])}, {lost[0].start_s:,.1f} s into the"
                f" run. Its last {len(lost):,} requests failed, even one that had worked before"
                f" ({lost[0].answer.problem.rstrip('.')})."
            )
            yield STUCK.found(cause + self._last_words(), ENGINE_AT_FAULT, lost)

    def _events(self, kind: str) -> list[Record]:
        return [event for event in self._run.events[kind] if event["server"] == self._server.id]

    def _last_words(self) -> str:
        """A server with no log of its own may have written to the suite's, where an exception may be the client's."""
        logs, own = self._run.logs, self._server.process.logs
        others = [name for name in logs.names if name not in logs.owners]
        named_logs = [name for name in others if not name.startswith(("logs/suite.", "logs/step-"))]
        line = self._fatal_line(own or named_logs) or self._line(own, deaths.ERROR) or self._line(others, deaths.CRASH)
        return f" {line}" if line else ""

    def _fatal_line(self, logs: Sequence[str]) -> str | None:
        return self._line(logs, "|".join([deaths.CRASH, deaths.EXCEPTION, *self._server.engine.fault_lines]))

    def _line(self, logs: Sequence[str], pattern: str) -> str | None:
        """The first such line since the last good reply began. Shutting down often buries it under noise."""
        since_s = self._last_answer.start_s if self._last_answer else 0.0
        for name in logs:
            for line in self._run.logs.search(name, compile_pattern(f"^.*(?:{pattern}).*"), since_s=since_s):
                if not re.search(f"^receipt: |{deaths.PART_OF_TRACEBACK}", line.text[:500]):
                    return f'Line {line.number:,} of {name} says "{shortened(line.text.strip(), 200)}".'
        return None


def _measured(silence: Silence) -> str:
    return f"Nothing came for {silence.waited_s:,.0f} s, where such work had taken at most {silence.usual_s:,.2f} s."
