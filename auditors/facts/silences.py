"""Finds where a server kept requests waiting and said nothing, and how long that work took it before.

Only requests that were given up count, because one that was answered in the end was merely slow. Time in which the
server was working for another request is no silence.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from dataclasses import replace
from itertools import accumulate
from typing import NamedTuple

from receipt.auditors.bundle.exchanges import Exchange
from receipt.auditors.dialects import read_reply, read_request
from receipt.auditors.run.generation import Generation
from receipt.auditors.run.run import Run, grouped
from receipt.schemas import dialect_of

GATEWAY_TIMEOUT = 504
LEAST_S = 2.0  # a shorter silence is never looked into
RECENT_REPLIES = 200  # the server's pace is taken from this many
REPLY_LIMITS = ("max_tokens", "max_completion_tokens", "max_output_tokens", "max_new_tokens", "n_predict")
UNLIMITED_TOKENS = 4096  # how long a reply is taken to be if its request sets no limit


class Wait(NamedTuple):
    """A request that was given up."""

    generation: Generation
    quiet_from_s: float
    unseen_tokens: int  # how many tokens the server may generate for it before anything arrives


class Silence(NamedTuple):
    """A stretch without output, in which these requests were waiting."""

    requests: list[Generation]
    from_s: float
    waited_s: float  # the part of it in which any of them was waiting
    usual_s: float  # a generous estimate of their work, from the replies before
    is_final: bool  # the server never generated anything again


def silences(run: Run, generations: list[Generation]) -> Iterator[Silence]:
    """Those of one server, given all its generations. One that never answered has no pace to be held against."""
    given_up = {g.id: g for g in generations if _was_given_up(g)}
    if sum(g.end_s - g.start_s for g in given_up.values()) < LEAST_S:
        return
    last_output_s = {g: g.end_s for g in generations if g.complete or g.answer.has_output}
    # A reply that has finished is complete even if its stream then stays open, but that time is no sign of life.
    left_open = {g.id: g for g in generations if g.complete and g.ended_by != "complete"}
    unseen_tokens = {}
    for exchange in run.exchanges(given_up.keys() | left_open.keys()):
        if exchange.id in left_open:
            last_output_s[left_open[exchange.id]] = exchange.start_s + sum(exchange.read_us) / 1e6
            continue
        generation = given_up[exchange.id]
        unseen_tokens[generation] = _unseen_tokens(generation, exchange)
        if generation.answer.has_output:
            last_output_s[generation] = _last_output_s(exchange)
    starts = [generation.start_s for generation in last_output_s]
    busy_until = [0.0, *accumulate(last_output_s.values(), max)]
    waits = []
    for generation in given_up.values():
        # A request may be queued behind any other. A stream that has begun has only older ones to wait for.
        ahead = bisect_left(starts, last_output_s.get(generation, generation.end_s))
        quiet_from_s = max(last_output_s.get(generation, generation.start_s), busy_until[ahead])
        if quiet_from_s < generation.end_s:
            waits.append(Wait(generation, quiet_from_s, unseen_tokens[generation]))
    outputs = sorted(last_output_s.values())
    answered = sorted((replace(g, end_s=last_output_s[g]) for g in generations if g.complete), key=lambda g: g.end_s)
    for spoken, together in grouped(waits, lambda wait: bisect_right(outputs, wait.quiet_from_s)).items():
        from_s, waited_s = min(wait.quiet_from_s for wait in together), _waited_s(together)
        before = bisect_right(answered, from_s, key=lambda g: g.end_s)
        if before and waited_s >= LEAST_S:
            first = max(
                before > 1, before - RECENT_REPLIES
            )  # The very first reply may have waited for the model to load.
            usual_s = _usual_s(together, answered[first:before])
            yield Silence([wait.generation for wait in together], from_s, waited_s, usual_s, spoken == len(outputs))


def _was_given_up(generation: Generation) -> bool:
    left = generation.ended_by in ("client", "recorder") and generation.answer.outcome in ("cancelled", "truncated")
    return left or generation.status == GATEWAY_TIMEOUT


def _unseen_tokens(generation: Generation, exchange: Exchange) -> int:
    """An engine holds back a whole reply, and may hold back a tool call in a stream."""
    if generation.asked.stream and not generation.asked.offers_tools:
        return 1
    fields = read_request(exchange).fields
    limits = [fields[name] for name in REPLY_LIMITS if type(fields.get(name)) is int and 0 <= fields[name] < 2**53]
    return max(limits, default=UNLIMITED_TOKENS)


def _last_output_s(exchange: Exchange) -> float:
    """When the reply's text stopped growing. Keep-alive comments and pings may have gone on after that."""
    body, read_ends = exchange.plain_response()
    dialect = dialect_of(exchange.method, exchange.target) or ""

    def length_at(end: int) -> int:
        return sum(len(text) for choice in read_reply(dialect, body[:end]).ordered() for text in choice.texts())

    whole = length_at(len(body))
    last_read = bisect_left(read_ends, whole, key=length_at) if whole else len(read_ends)
    return exchange.start_s + sum(exchange.read_us[: last_read + 1]) / 1e6


def _waited_s(waits: list[Wait]) -> float:
    total_s = counted_to_s = 0.0
    for wait in sorted(waits, key=lambda wait: wait.quiet_from_s):
        total_s += max(0.0, wait.generation.end_s - max(wait.quiet_from_s, counted_to_s))
        counted_to_s = max(counted_to_s, wait.generation.end_s)
    return total_s


def _usual_s(waits: list[Wait], answered: list[Generation]) -> float:
    """The work is added up, because a server may go on with a request that its client has left.

    Replies that were alone show how long the requests take in turn, and all replies how long they take together.
    """
    each_s = [_like_reply_s(wait, answered) for wait in waits]
    together_s = max(*each_s, sum(each_s) / max(reply.history.live for reply in answered))
    if alone := [reply for reply in answered if reply.history.alone]:
        return min(together_s, sum(_like_reply_s(wait, alone) for wait in waits))
    return together_s


def _like_reply_s(wait: Wait, answered: list[Generation]) -> float:
    """The slowest reply to a prompt of up to twice the size, scaled up where this request is larger than them all."""
    asked = wait.generation.asked
    largest = 2 * max(asked.prompt_bytes, min(reply.asked.prompt_bytes for reply in answered))
    alike = [reply for reply in answered if reply.asked.prompt_bytes <= largest]
    repeatable = asked.greedy and any(reply.asked.key == asked.key for reply in alike)
    longer_prompt = asked.prompt_bytes / max(1, *(reply.asked.prompt_bytes for reply in alike))
    longer_reply = wait.unseen_tokens / max(1, *(reply.answer.completion_tokens or 0 for reply in alike))
    scale = 1 if repeatable else max(1, longer_prompt, longer_reply)
    return scale * max(reply.end_s - reply.start_s for reply in alike)
