"""Corruptions that leave a reply's text alone, or that lose requests, or that put a hit where none may be."""

import json
import re
from contextlib import suppress

from receipt.auditors import Case, Generation, Grade, Record
from receipt.auditors.for_senders import engine_json
from receipt.challenge.copies import Copy
from receipt.challenge.edits import add_field, lower_logprobs, reverse_scores, rewrite_text
from receipt.challenge.kinds import kind
from receipt.schemas import dialect_of

PLAIN_SCORES = re.compile(r'"(embedding|probs)":\s*\[\s*[-\d]|score":\s*-?\d+\.')  # those that the edit can reach


def _exact_pairs(case: Case) -> list[tuple[Generation, Generation]]:
    """References and exact candidates that asked for the same fields, so that any change to one is a difference."""
    sides = (comparison.sides for comparison in case.compared.graded(Grade.EXACT))
    return [(a, b) for a, b in sides if a.asked.reporting == b.asked.reporting and a.answer.ended and b.answer.ended]


@kind("a field added to a reply", "exactness")
def _field(copy: Copy, case: Case) -> bool:
    # In a reported line an unknown field is no difference to compare: it makes the line bad.
    found = [g for _, g in _exact_pairs(case) if g.answer.content and not g.reported][-1:]
    copy.edit_replies(found, add_field)
    return bool(found)


@kind("a reply's logprobs changed, with its tokens kept", "exactness")
def _logprobs(copy: Copy, case: Case) -> bool:
    found = [b for a, b in _exact_pairs(case) if a.answer.all_logprobs and b.answer.all_logprobs][-1:]
    copy.edit_replies(found, lower_logprobs)
    return bool(found) and (case.policy.tolerance or 0) < 19


@kind("an embedding or a score changed", "exactness")
def _scores(copy: Copy, case: Case) -> bool:
    def is_plain(generation: Generation) -> bool:
        (exchange,) = case.run.exchanges({generation.id})
        return bool(PLAIN_SCORES.search(exchange.response.text()))

    found = list(filter(is_plain, [b for _, b in _exact_pairs(case) if b.answer.vectors][-1:]))
    copy.edit_replies(found, reverse_scores)
    return bool(found)


@kind("a reply's JSON broken", "formats")
def _json(copy: Copy, case: Case) -> bool:
    def is_object(generation: Generation) -> bool:
        answer = generation.answer
        with suppress(ValueError):
            is_json = isinstance(engine_json(answer.content.encode()), dict)
            return generation.asked.wants_json and is_json and answer.finish_reason == "stop" and not answer.tool_calls
        return False

    found = [candidate for _, candidate in _exact_pairs(case) if is_object(candidate)][-1:]
    copy.edit_replies(found, rewrite_text("~{}".format))
    return bool(found)


@kind("every candidate refused", "responses")
def _refused(copy: Copy, case: Case) -> bool:
    found = [comparison.candidate for comparison in case.compared if comparison.reference.labels.role == "reference"]
    over_http = [generation.id for generation in found if dialect_of("POST", generation.asked.path)]
    copy.edit_exchanges(over_http, lambda record: record.update(response=None, server=None, ended_by="refused"))
    return bool(over_http)


@kind("a hit moved to a salt that was never used", "coldness")
def _salt(copy: Copy, case: Case) -> bool:
    by_id = {generation.id: generation for generation in case.run.generations}

    def is_clear(hit: Generation) -> bool:
        source = by_id.get(hit.history.prefix_from or 0)
        alone = hit.history.live == 1 and not hit.history.overtaken and hit.answer.parts == 1 and not hit.asked.follows
        salted = source and source.asked.salt and source.asked.model == hit.asked.model
        return bool(alone and salted and case.run.engine_of(hit).salt_fields)

    def resalt(record: Record) -> None:
        body = json.loads(record["request"]["body"]) | {"cache_salt": "receipt-challenge"}
        record["request"]["body"] = json.dumps(body)

    found = [hit.id for hit in case.hits if is_clear(hit)][-1:]
    found = [exchange.id for exchange in case.run.exchanges(found) if not exchange.request.header("content-encoding")]
    copy.edit_exchanges(found, resalt)
    return bool(found)
