"""Makes requests that somebody else wrote fit to be judged: greedy, short, and with the evidence that there is."""

from collections.abc import Iterable

from receipt.auditors import Generation, Run
from receipt.schemas import dialect_of
from receipt.send.edits import with_reply_limit
from receipt.send.factory import MODE
from receipt.send.operations import Label, Request, reply_limit, request_key
from receipt.send.steps import StepReader
from receipt.send.variants import with_top_logprobs

MOST_ADOPTED = 2000
LONGEST_REPLY = 64


def answered_requests(run: Run) -> list[Generation]:
    """One generation for each distinct request that got a reply, warm-ups aside."""
    found = {g.asked.key: g for g in reversed(run.generations) if g.complete and not g.labels.is_warm_up}
    return sorted(found.values(), key=lambda generation: generation.id)[:MOST_ADOPTED]


def greedy_requests(
    reader: StepReader, generations: Iterable[Generation], longest_reply: int = LONGEST_REPLY
) -> list[Request]:
    """The distinct requests among these, with nothing in them that keeps the cache away."""
    found = {}
    for step in reader.steps(list(generations)):
        if not step.request or not step.request.body:
            continue
        recorded = step.request.without("cache_prompt", "id_slot")
        label = Label(recorded.label.workload, 0, expect=recorded.label.expect, mode=MODE)
        request = Request(recorded.body | {"temperature": 0}, label, recorded.path, headers=recorded.headers)
        if isinstance(options := request.body.get("options"), dict):  # Ollama's own API keeps its settings there
            request = request.changed(options=options | {"temperature": 0, "num_predict": longest_reply})
        elif (reply_limit(request) or longest_reply + 1) > longest_reply:
            request = with_reply_limit(request.without("min_tokens"), longest_reply)
        found[request_key(request)] = request
    return list(found.values())


def with_evidence(request: Request) -> Request:
    """The request, asking for its cached count and its likeliest tokens."""
    if request.body.get("stream") and dialect_of("POST", request.path) in ("chat", "completions"):
        request = request.changed(stream_options={"include_usage": True})
    return with_top_logprobs(request)
