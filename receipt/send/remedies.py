"""What the planner sends when the auditor says that evidence is short."""

from __future__ import annotations

from collections.abc import Callable
from statistics import median_high
from typing import TYPE_CHECKING

from receipt.auditors import Case, Finding

if TYPE_CHECKING:
    from receipt.send.planner import Planner

MORE_PROMPTS = 8


def more_hits(planner: Planner, finding: Finding, case: Case) -> None:
    """New prompts, as long as the hits that the finding names, each with its reference."""
    named = [hit for hit in case.hits if hit.id in finding.exchanges] or case.hits
    if named:  # Otherwise the cache is off, and more prompts would prove nothing.
        planner.send_new_prompts(MORE_PROMPTS, median_high(hit.cached.prompt_tokens or 0 for hit in named))


# By the rule of an inconclusive finding, or else by its check.
REMEDIES: dict[str, Callable[[Planner, Finding, Case], None]] = {"coverage": more_hits, "noise": more_hits}
