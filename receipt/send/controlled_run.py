"""Turns the requests that a probe or a replay has sent into a run that can be judged against the engine's noise."""

import json
import math
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from statistics import median_high

from receipt.auditors import NEUTRAL, OPEN_LOGPROB
from receipt.send.client import Client
from receipt.send.controls import Controls
from receipt.send.operations import Answer, Label, Message, Request
from receipt.send.prompts import Sizer, Story, conversation
from receipt.send.target import SendError

ENOUGH_PROMPTS = 16  # With this many, the test on llama.cpp catches a fault of about twice its noise.
CASES_WITH_CONTROLS = {"dialog": 6, "concurrent": 4, "cancel": 4, "rewind": 6}  # which give these probes as many
LEAST_OPEN_POSITIONS = 2
SHORTEST_PROMPT, REPLY_TOKENS = 96, 12
CACHE_FIELDS = ("cache_prompt", "cache_salt", "extra_key")

Repeats = list[Answer]  # the answers to one request


def send_controls(client: Client, sent: list[Answer], seed: int, top_up: bool) -> None:
    """Send a reference for each request in `sent`, and controls and canaries for enough of them.

    With `top_up`, first send more candidates if too few of these were cache hits with open continuations.
    """
    controls = Controls(client)
    candidates = [a for a in sent if a.complete and not a.request.label.workload.startswith("_")]
    if top_up and candidates and not client.is_reference:
        candidates += _revisits(client, candidates)
        with suppress(SendError):  # The server can't size a chat prompt. The audit will say what is lacking.
            candidates += _open_prompts(client, candidates, seed)
    requests = sorted(_by_request(candidates), key=lambda repeats: not _is_open_hit(repeats))
    concurrent = _overlapping(candidates)
    of_length: dict[int, int] = defaultdict(int)
    for_batches = []
    for repeats in requests:
        reference = repeats[0] if client.is_reference else controls.reference(repeats[0].request)
        # The auditor uses only controls whose prompts are about as long as a candidate's.
        band = int(2 * math.log2(reference.prompt_tokens or 1))
        if not reference.tokens or of_length[band] >= ENOUGH_PROMPTS:
            continue
        controls.control(reference)
        controls.canary(reference)
        of_length[band] += 1
        if any(answer in concurrent for answer in repeats):
            for_batches.append(reference)
    width = max(concurrent.values(), default=1)
    for first in range(0, len(for_batches), width):
        controls.controls_together(for_batches[first : first + width])


def _by_request(answers: Iterable[Answer]) -> list[Repeats]:
    found = defaultdict(list)
    for answer in answers:
        fields = {name: value for name, value in answer.request.body.items() if name not in NEUTRAL}
        found[answer.request.path, json.dumps(fields)].append(answer)
    return list(found.values())


def _may_be_hit(answer: Answer) -> bool:
    return answer.hit or answer.cached_tokens is None  # The auditor may find the count in a counter or a log.


def _is_open_hit(repeats: Repeats) -> bool:
    return any(
        sum(token.logprob < OPEN_LOGPROB for token in answer.tokens[:REPLY_TOKENS]) >= LEAST_OPEN_POSITIONS
        for answer in filter(_may_be_hit, repeats)
    )


def _lacking(candidates: list[Answer]) -> int:
    return max(0, ENOUGH_PROMPTS - sum(map(_is_open_hit, _by_request(candidates))))


def _overlapping(answers: list[Answer]) -> dict[Answer, int]:
    """The answers that were in flight beside others, each with how many were in flight at once."""
    found: dict[Answer, int] = {}
    flying: list[Answer] = []
    for answer in sorted(answers, key=lambda answer: answer.start_s):
        flying = [*(other for other in flying if other.start_s + other.wall_s > answer.start_s), answer]
        if len(flying) > 1:
            found |= dict.fromkeys(flying, len(flying))
    return found


def _until_hit(client: Client, request: Request) -> list[Answer]:
    """Send a request, and once more if that only filled the cache."""
    request = replace(request, label=Label("revisit", client.trial("revisit"), mode=request.label.mode))
    first = client.send(request)
    return [answer for answer in ([first] if first.hit else [first, client.send(request)]) if answer.complete]


def _revisits(client: Client, candidates: list[Answer]) -> list[Answer]:
    """Requests that never met the cache, sent again."""
    missed = [repeats[0] for repeats in _by_request(candidates) if not any(map(_may_be_hit, repeats))]
    answers = []
    for answer in missed[: _lacking(candidates)]:
        body = {name: value for name, value in answer.request.body.items() if name not in CACHE_FIELDS}
        answers += _until_hit(client, replace(answer.request, body=body))
    return answers


def _open_prompts(client: Client, candidates: list[Answer], seed: int) -> list[Answer]:
    """New prompts of the candidates' usual length, whose continuations are open."""
    hits = list(filter(_may_be_hit, candidates))
    if not hits:  # The cache is off, and more prompts would prove nothing.
        return []
    tokens = max(SHORTEST_PROMPT, median_high(hit.prompt_tokens or 0 for hit in hits))
    sizer, usual, answers = Sizer(client), hits[-1].request, []
    # The auditor holds a reply only to controls that named the same model.
    client.target.model = usual.body.get("model") or client.target.model
    for number in range(_lacking(candidates)):
        story = sizer.fit(Story(f"{seed}/open/{tokens}/{number}"), tokens, _open_question)
        request = client.request(_open_question(story), REPLY_TOKENS, usual.label)
        if "model" not in usual.body:
            del request.body["model"]
        answers += _until_hit(client, request)
    return answers


def _open_question(story: Story) -> list[Message]:
    return conversation(story.salt, f"{story.text()}\nDescribe this place.")
