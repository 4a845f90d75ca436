"""What the planner sends when the auditor says that evidence is short."""

from __future__ import annotations

from collections.abc import Callable
from statistics import median_high
from typing import TYPE_CHECKING

from receipt.auditors import Case, Finding
from receipt.auditors.for_senders import LEAST_CANARIES
from receipt.send.operations import Answer

if TYPE_CHECKING:
    from receipt.send.planner import Planner

MORE_PROMPTS, MOST_NAMED = 8, 4


def more_hits(planner: Planner, finding: Finding, case: Case) -> None:
    """New prompts, as long as the hits that the finding names, each with its reference."""
    named = [hit for hit in case.hits if hit.id in finding.exchanges] or case.hits
    if named:  # Otherwise the cache is off, and more prompts would prove nothing.
        planner.send_new_prompts(MORE_PROMPTS, median_high(hit.cached.prompt_tokens or 0 for hit in named))


def more_controls(planner: Planner, finding: Finding, case: Case) -> None:
    """Controls of the very length of the replies that the finding names, and others to make up the number."""
    for reference in _references(planner, finding):
        planner.scale.examine(reference)
    planner.scale.measure_more(MORE_PROMPTS)


def more_canaries(planner: Planner, finding: Finding, case: Case) -> None:
    """They are as long as the longest replies that the finding names."""
    planner.scale.measure_more(LEAST_CANARIES, _references(planner, finding), with_canaries=True)


def more_of_both(planner: Planner, finding: Finding, case: Case) -> None:
    """A doubt is settled by controls that cover more positions, and by more hits."""
    planner.scale.measure_more(2 * MORE_PROMPTS)
    more_hits(planner, finding, case)


def _references(planner: Planner, finding: Finding) -> list[Answer]:
    """Those of the longest replies that it names, the longest last."""
    references = dict.fromkeys(filter(None, map(planner.reference_of, finding.exchanges)))
    return sorted(references, key=lambda reference: reference.prompt_tokens or 0)[-MOST_NAMED:]


# By the rule of an inconclusive finding, or else by its check.
REMEDIES: dict[str, Callable[[Planner, Finding, Case], None]] = {
    "coverage": more_hits,
    "too-few-hits": more_hits,
    "controls-lacking": more_controls,
    "canaries-lacking": more_canaries,
    "noise-in-doubt": more_of_both,
}
