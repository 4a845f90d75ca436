"""A request that works cold doesn't break or hang warm, and most requests are answered at all."""

from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

from receipt.auditors.case import Case
from receipt.auditors.checks.outages import outages
from receipt.auditors.facts.attempts import never_answered, unanswered
from receipt.auditors.findings import Reason, Rule
from receipt.auditors.judge.pairing import Group
from receipt.auditors.run.generation import Generation, named
from receipt.auditors.run.run import grouped
from receipt.schemas.patterns import compile_pattern
from receipt.schemas.wording import counted, sentence, shortened

BROKEN = Rule("reply-broken", "fail", "A reply came back broken, although the same request has a good reference.")
UNANSWERED = Rule("unanswered", "inconclusive", "Requests that the verdict needs got no reply that could be read.")
INCOMPLETE = Rule("reply-incomplete", "warning", "A request didn't complete, or was refused after its engine stopped.")
LOGGED_FAULT = Rule("logged-fault", "warning", "A server's log has a line by which its engine reports a fault.")


class Trouble(NamedTuple):
    """What an incomplete reply means."""

    rule: Rule
    what: str
    advice: str = ""


CAME_BROKEN = Trouble(BROKEN, "came back broken, although the same request has a good reference")
NO_ANSWER = Trouble(UNANSWERED, "got no answer in that mode, although the reference did", "Wait longer, or retry.")
UNREADABLE = Trouble(UNANSWERED, "can't be read, and so can't be compared with the reference")
OTHER = Trouble(INCOMPLETE, "didn't complete, and so can't be compared or timed")


def check(case: Case) -> Iterator[Reason]:
    """Judge each request that got no complete reply. One that an outage explains is not reported again."""
    yield from outages(case)
    explained = {number for outage in outages(case) for number in outage.exchanges}
    troubles = [both for group in case.pairs.groups for both in _troubles(case, group) if both[0].id not in explained]
    for trouble in (CAME_BROKEN, NO_ANSWER, UNREADABLE, OTHER):
        if found := [generation for generation, its_own in troubles if its_own is trouble]:
            first = min(found, key=lambda generation: generation.id)
            example = f"The outcome of exchange {first.id} is {first.answer.outcome}: {first.answer.problem}"
            cause = f"{sentence(named(found))} {trouble.what}. {example.rstrip('.')}."
            yield trouble.rule.found(cause, trouble.advice, found)
    if not any(outage.level == "fail" for outage in outages(case)):
        yield from _mostly_unanswered(case)
        yield from _stopped_engines(case)
        yield from _logged_faults(case)


def _troubles(case: Case, group: Group) -> Iterator[tuple[Generation, Trouble]]:
    lost, has_reference = set(unanswered(group, case.is_hit)), bool(group.good_references)
    for g in (member for member in group.members if not member.complete and not member.dropped):
        if not has_reference or _was_crowded_out(case, g):
            yield g, OTHER
        elif never_answered(case.run, g):
            yield g, NO_ANSWER if g in lost else OTHER
        elif g.answer.outcome == "unparsed":
            yield g, UNREADABLE
        else:  # a sampled reply may end at once by chance
            yield g, OTHER if g.answer.fingerprint and not group.comparable else CAME_BROKEN


def _was_crowded_out(case: Case, generation: Generation) -> bool:
    """Its reference had the server to itself. A request that has too, and still finds no room, may show a leak."""
    if not any(error in (generation.answer.problem or "") for error in case.run.engine_of(generation).out_of_room):
        return False
    # The server may go on with a request that its client has left.
    earlier = [other for other in case.run.on_server[generation.server] if other.id < generation.id]
    return not generation.history.alone or any(other.cancelled for other in earlier[-1:])


def _mostly_unanswered(case: Case) -> Iterator[Reason]:
    """The few replies that survive may be just those that a fault spares, so they can't carry a pass."""
    good = [generation for generation in case.run.judged if generation.complete and not generation.labels.is_warm_up]
    answered, keys = len(good), {generation.asked.key for generation in good}
    lost, compared = case.unanswered_count, sum(not c.candidate.labels.is_warm_up for c in case.compared)
    warm_lost = lost - sum(generation.labels.role == "reference" for generation in case.unanswered)
    failing = len({generation.asked.key for generation in case.unanswered} - keys)
    advice = "Find out why from the engine's log, and run the suite again."
    if lost > answered:
        yield UNANSWERED.found(f"{lost:,} of {lost + answered:,} requests got no good reply.", advice, case.unanswered)
    elif failing > len(keys):  # Repeats of one request that works must not outvote the requests that don't.
        cause = f"{failing:,} of {failing + len(keys):,} different requests never got a good reply."
        yield UNANSWERED.found(cause, advice, case.unanswered)
    elif case.policy.required and compared and compared < case.policy.compared_share * (compared + warm_lost):
        cause = f"Only {counted(compared, 'reply was', 'replies were')} compared, and {warm_lost:,} more requests"
        yield UNANSWERED.found(f"{cause} got no good reply.", advice, case.unanswered)


def _stopped_engines(case: Case) -> Iterator[Reason]:
    for address, refusals in grouped(case.last_refusals, lambda event: event["address"]).items():
        cause = f"The engine at {address} had stopped by {refusals[0]['t_s']:,.1f} s into the run"
        yield INCOMPLETE.found(
            f"{cause}, and the suite was refused {counted(len(refusals) + 1, 'connection')} after it stopped."
        )


def _logged_faults(case: Case) -> Iterator[Reason]:
    judged = {generation.server for generation in case.run.judged}
    for server in case.run.serving:
        if server.engine.fault_lines and server.id in judged:
            pattern = compile_pattern("|".join(server.engine.fault_lines))
            for name in server.process.logs:
                for line in islice(case.run.logs.search(name, pattern), 1):
                    yield LOGGED_FAULT.found(
                        f"{name}, line {line.number}, reports a fault: {shortened(line.text, 120)}"
                    )
