"""Reads one HTTP exchange into a generation."""

import hashlib

from receipt.auditors.bundle.exchanges import Exchange, Message
from receipt.auditors.bundle.text import well_formed
from receipt.auditors.dialects import read_exchange
from receipt.auditors.dialects.reply import Reply
from receipt.auditors.dialects.request import Request, digest
from receipt.auditors.run.generation import (
    Answer,
    Asked,
    Cached,
    Generation,
    History,
    Labels,
    Outcome,
    Reported,
    Role,
    Source,
)
from receipt.auditors.run.logprobs import HELD_POSITIONS, read_logprobs
from receipt.auditors.run.prefixes import prefix_checksums
from receipt.schemas import PROBE_AGENT, REPORTED_METHOD
from receipt.schemas.engines import engines
from receipt.schemas.reported import LINE_HEADER, STEP_HEADER
from receipt.schemas.wording import shortened

CACHE_ON_FIELDS = sorted({name for engine in engines().values() for name in engine.cache_on_fields})
HEADER_ROLES: dict[str | None, Role] = {
    "reference": "reference",
    "baseline": "baseline",
    "negative-control": "negative_control",
}


def read_generation(exchange: Exchange) -> Generation:
    """What the exchange shows by itself. Later stages add what the rest of the run shows."""
    request, reply = read_exchange(exchange, full_tokens=HELD_POSITIONS)
    source = None if reply.cached_tokens is None else Source.REPLY
    return Generation(
        *(exchange.id, exchange.server, exchange.start_s, exchange.end_s, exchange.status, exchange.ended_by),
        _asked(exchange, request),
        _answer(exchange, request, reply),
        Cached(reply.cached_tokens, reply.prompt_tokens, source, reply.usage_keys),
        _own_labels(exchange.request),
        History(),
        _reported(exchange.request, reply) if exchange.method == REPORTED_METHOD else None,
    )


def _reported(request: Message, reply: Reply) -> Reported:
    numbers = (request.header(name) or "" for name in (LINE_HEADER, STEP_HEADER))
    line, step = (int(number) if number.isdecimal() and len(number) < 16 else None for number in numbers)
    return Reported(line, step, reply.wall_s)


def _own_labels(request: Message) -> Labels:
    trial = request.header("x-receipt-trial") or None
    return Labels(
        mode=request.header("x-receipt-mode"),
        role=HEADER_ROLES.get(request.header("x-receipt-role"), "candidate"),
        workload=request.header("x-receipt-workload"),
        trace=request.header("x-receipt-trace") or None,
        trial=int(trial) if trial and trial.isdecimal() and len(trial) < 16 else trial,
    )


def _asked(exchange: Exchange, request: Request) -> Asked:
    prompt, expected = request.prompt(), exchange.request.header("x-receipt-expect") or None
    data = prompt.encode(errors="replace")
    toolless = request.prompt(with_tools=False).encode(errors="replace") if request.fields.get("tools") else None
    adapter = request.fields.get("lora_path")
    return Asked(
        path=exchange.path,
        key=request.key,
        model=request.model,
        stream=request.stream,
        greedy=request.greedy,
        seed=request.seed,
        offers_tools=request.offers_tools,
        prompt_bytes=len(data),
        prompt_digest=hashlib.sha256(data).digest(),
        prefix_checksums=prefix_checksums(data),
        expected=expected,
        expected_in_prompt=bool(expected and expected in prompt),
        reporting=request.reporting,
        toolless=(len(toolless), prefix_checksums(toolless)) if toolless else None,
        wants_json=request.wants_json,
        from_probe=exchange.request.header("user-agent") == PROBE_AGENT,
        salt=request.salt,
        follows=request.follows,
        adapter=adapter if isinstance(adapter, str) else None,
        cache_on_fields=tuple(filter(request.fields.get, CACHE_ON_FIELDS)),
    )


def _answer(exchange: Exchange, request: Request, reply: Reply) -> Answer:
    outcome, problem = _outcome(exchange, request, reply)
    own_fingerprint = reply.engine_fingerprint and well_formed(reply.engine_fingerprint)
    known = outcome, well_formed(shortened(problem, 200)), reply.ttft_s, reply.completion_tokens, own_fingerprint
    if not reply.choices:
        return Answer(*known)
    first, *others = reply.ordered()
    token_ids, content = reply.token_ids(), well_formed("".join(first.content))
    return Answer(
        *known,
        content=content,
        reasoning=well_formed("".join(first.reasoning)),
        tool_calls=tuple(
            {"name": well_formed(call.name), "arguments": well_formed(call.arguments)} for call in first.calls.values()
        ),
        finish_reason=first.finish and well_formed(first.finish),
        other_choices=tuple(well_formed(text) for choice in others for text in choice.texts()),
        fingerprint=reply.fingerprint() if outcome == "complete" or (outcome == "empty" and first.finish) else None,
        ids_seen=len(token_ids),
        # This is TensorFold's encoding, so that the fingerprint which it reports can be checked against ours.
        seen_ids_sha256=hashlib.sha256(",".join(map(str, token_ids)).encode()).hexdigest() if token_ids else None,
        logprobs=read_logprobs(reply, token_ids, content),
        vectors=reply.vectors,
        remainder=reply.remainder.digests(),
        echoed=first.echoed,
        parts=len(reply.choices),
        ended=reply.ended,
        name=digest(reply.name) if reply.name else None,
    )


def _outcome(exchange: Exchange, request: Request, reply: Reply) -> tuple[Outcome, str]:
    if exchange.status not in (None, 200):
        return "error", f"HTTP {exchange.status} {exchange.response.ends(200)[0].strip()}".strip()
    if reply.error:
        return "error", reply.error
    # Once every choice has finished, a client has the whole reply, however the stream then ends.
    finished = reply.has_finished() and (reply.ended or len(reply.choices) >= request.parts)
    finished |= reply.ended and exchange.method == REPORTED_METHOD  # a suite need not give a finish reason
    if finished and not reply.vectors and len(reply.choices) < len(request.prompts):
        return "truncated", f"it answers {len(reply.choices)} of {len(request.prompts)} prompts"
    if finished and not reply.unreadable:
        return ("complete", "") if reply.has_output() else ("empty", "it ended with no text")
    if exchange.ended_by == "client":
        return "cancelled", "the client left"
    if exchange.ended_by == "recorder":
        return "truncated", "the recording ended first"
    if exchange.status is None:
        return "error", "the connection was refused" if exchange.ended_by == "refused" else "closed with no reply"
    if exchange.ended_by != "complete" or (reply.unreadable and _is_cut_object(exchange.response)):
        return "truncated", "the server closed the connection"
    if reply.unreadable:
        return "unparsed", reply.unreadable
    return ("truncated", "it stopped before its end") if reply.has_output() else ("empty", "it had no output")


def _is_cut_object(response: Message) -> bool:
    """A body of no stated length ends when the server closes, so only its unfinished JSON shows a crash."""
    framed = any(map(response.header, ("content-length", "transfer-encoding", "content-encoding")))
    return not framed and response.body.startswith(b'{"') and not response.body.rstrip().endswith(b"}")
