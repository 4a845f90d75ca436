"""A reply that the engine was to hold to JSON is JSON."""

from collections.abc import Iterator

from receipt.auditors.bundle.text import engine_json
from receipt.auditors.case import Case
from receipt.auditors.checks.blame import split_by_blame
from receipt.auditors.findings import Reason, Rule
from receipt.auditors.run.generation import Generation, named
from receipt.schemas.wording import sentence

BROKEN = Rule("json-broken", "fail", "A reply that the engine was to hold to JSON is broken, and its reference is not.")
BROKEN_ANYWAY = Rule(
    "json-broken-anyway", "warning", "Such a reply is broken, and no reference shows that the cache caused it."
)


def check(case: Case) -> Iterator[Reason]:
    """Fail broken JSON where the reference's is whole. Without such a reference, warn of it."""
    blamed, excused = split_by_blame(case, _is_broken)
    failed = [g for g in blamed if not all(map(_is_broken, case.pairs.group_of[g.id].good_references))]
    cause = "ended normally but with broken JSON, although the request asked the engine to enforce JSON"
    if failed := [generation for generation in failed if generation not in case.pairs.references]:
        yield BROKEN.found(f"{sentence(named(failed))} {cause}. The reference's JSON is whole.", generations=failed)
    if others := {*blamed, *excused} - set(failed):
        cause = f"{sentence(named(others))} {cause}. No reference shows that the cache caused this."
        yield BROKEN_ANYWAY.found(cause, generations=others)


def _is_broken(generation: Generation) -> bool:
    answer = generation.answer
    if not generation.asked.wants_json or answer.finish_reason != "stop" or answer.tool_calls or not answer.content:
        return False
    try:
        engine_json(answer.content[answer.echoed :].encode())
    except ValueError:
        return True
    return False
