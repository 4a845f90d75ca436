"""A request that works cold doesn't break or hang warm, and most requests are answered at all."""

import signal
from collections.abc import Iterator
from enum import Enum
from itertools import islice

from receipt.auditors.bundle.patterns import compile_pattern
from receipt.auditors.case import Case
from receipt.auditors.checks.reasons import Reason, fail, inconclusive, warning
from receipt.auditors.judge.attempts import never_answered, unanswered
from receipt.auditors.judge.pairing import Group
from receipt.auditors.run.generation import Generation, named
from receipt.auditors.run.run import grouped
from receipt.auditors.wording import counted, sentence, shortened

CRASHES = {128 + crash: crash.name for crash in (signal.SIGABRT, signal.SIGFPE, signal.SIGILL, signal.SIGSEGV)}


class Trouble(Enum):
    """What an incomplete reply means: the level of its finding, and what the message says of it."""

    BROKEN = fail, "came back broken, although the same request has a good reference"
    UNANSWERED = inconclusive, "got no answer in that mode, although the reference did. Wait longer, or retry"
    UNPARSED = inconclusive, "can't be read, and so can't be compared with the reference"
    OTHER = warning, "didn't complete, and so can't be compared or timed"


def check(case: Case) -> Iterator[Reason]:
    """Judge each request that got no complete reply, and warn of faults that only the engine's log or exit shows."""
    troubles = {g: trouble for group in case.pairs.groups for g, trouble in _troubles(case, group)}
    for trouble in Trouble:
        if found := [generation for generation in troubles if troubles[generation] is trouble]:
            (level, what), first = trouble.value, min(found, key=lambda generation: generation.id)
            example = (
                f"The outcome of exchange {first.id} is {first.answer.outcome}: {first.answer.problem.rstrip('.')}"
            )
            yield level(f"{sentence(named(found))} {what}. {example}.", found)
    yield from _mostly_unanswered(case)
    yield from _stopped_engines(case)
    yield from _logged_faults(case)


def _troubles(case: Case, group: Group) -> Iterator[tuple[Generation, Trouble]]:
    lost, has_reference = set(unanswered(group, case.is_hit)), bool(group.good_references)
    for g in (member for member in group.members if not member.complete and not member.dropped):
        if not has_reference:
            yield g, Trouble.OTHER
        elif never_answered(case.run, g):
            yield g, Trouble.UNANSWERED if g in lost else Trouble.OTHER
        elif g.answer.outcome == "unparsed":
            yield g, Trouble.UNPARSED
        else:  # a sampled reply may end at once by chance
            yield g, Trouble.OTHER if g.answer.fingerprint and not group.comparable else Trouble.BROKEN


def _mostly_unanswered(case: Case) -> Iterator[Reason]:
    """The few replies that survive may be just those that a fault spares, so they can't carry a pass."""
    good = [generation for generation in case.run.judged if generation.complete and not generation.labels.is_warm_up]
    answered, keys = len(good), {generation.asked.key for generation in good}
    lost, compared = case.counts.unanswered, sum(not c.candidate.labels.is_warm_up for c in case.pairs.compared)
    warm_lost = lost - sum(generation.labels.role == "reference" for generation in case.unanswered)
    failing = len({generation.asked.key for generation in case.unanswered} - keys)
    advice = "Find out why from the engine's log, and run the suite again."
    if lost > answered:
        yield inconclusive(f"{lost:,} of {lost + answered:,} requests got no good reply. {advice}", case.unanswered)
    elif failing > len(keys):  # Repeats of one request that works must not outvote the requests that don't.
        cause = f"{failing:,} of {failing + len(keys):,} different requests never got a good reply."
        yield inconclusive(f"{cause} {advice}", case.unanswered)
    elif case.policy.required and compared and compared < case.policy.compared_share * (compared + warm_lost):
        cause = f"Only {counted(compared, 'reply was', 'replies were')} compared, and {warm_lost:,} more requests"
        yield inconclusive(f"{cause} got no good reply. {advice}", case.unanswered)


def _stopped_engines(case: Case) -> Iterator[Reason]:
    for address, refusals in grouped(case.last_refusals, lambda event: event["address"]).items():
        cause = f"The engine at {address} had stopped by {refusals[0]['t_s']:,.1f} s into the run"
        yield warning(
            f"{cause}, and the suite was refused {counted(len(refusals) + 1, 'connection')} after it stopped."
        )
    judged = {generation.server for generation in case.run.judged}
    for event in case.run.events["server_exit"]:
        if event.get("exit_status") in CRASHES and event["server"] in judged:
            cause = f"Server {event['server']} crashed with {CRASHES[event['exit_status']]}"
            yield warning(f"{cause}, {event['t_s']:,.1f} s into the run. See its log.")


def _logged_faults(case: Case) -> Iterator[Reason]:
    judged = {generation.server for generation in case.run.judged}
    for server in case.run.serving:
        if server.engine.fault_lines and server.id in judged:
            pattern = compile_pattern("|".join(server.engine.fault_lines))
            for name in server.process.logs:
                for line in islice(case.run.logs.search(name, pattern), 1):
                    yield warning(f"{name}, line {line.number}, reports a fault: {shortened(line.text, 120)}")
