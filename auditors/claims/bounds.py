"""Tests a policy's claims. The bound applies to every row, and nothing unknown counts as holding."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal

from receipt.auditors.bundle.policy import Claim, Policy
from receipt.auditors.case import Case, once_per_case
from receipt.auditors.claims.database import Answer, Database, database_of
from receipt.auditors.claims.sandbox import QueryError
from receipt.schemas.wording import counted, listed, shortened


@dataclass(frozen=True)
class Tested:
    """A claim with its result, and what was measured in words."""

    name: str
    query: str
    bound: str
    result: Literal["holds", "fails", "unknown"]
    measured: str
    rows: int = 0
    tables: tuple[str, ...] = ()


def _holds(claim: Claim, value: Any) -> bool | None:
    if value is None:
        return None
    if claim.equals is not None and value != claim.equals:
        return False if isinstance(value, str) == isinstance(claim.equals, str) else None
    if claim.at_least is None and claim.at_most is None:
        return True
    if not isinstance(value, int | float):
        return None
    return (claim.at_least is None or value >= claim.at_least) and (claim.at_most is None or value <= claim.at_most)


def _shown(value: Any) -> str:
    if isinstance(value, int | float):
        return format(value, "," if isinstance(value, int) else ".6g")
    return shortened(repr(value), 60)


def _range(values: list[Any]) -> str:
    if all(isinstance(value, int | float) for value in values):
        return " to ".join(dict.fromkeys([_shown(min(values)), _shown(max(values))]))
    return listed(dict.fromkeys(map(_shown, values[:1000])), 3)


def _judge(claim: Claim, answer: Answer, log_tables: set[str]) -> tuple[Literal["holds", "fails", "unknown"], str]:
    if unmatched := [name for name, size in answer.read.items() if name in log_tables and not size]:
        return "unknown", f"the pattern of {listed(unmatched)} matched nothing"
    if not answer.read:
        return "unknown", "the query reads no evidence"
    if empty := [name for name, size in answer.read.items() if not size]:  # else a count over nothing would hold
        return "unknown", f"the table {listed(empty)} is empty"
    if not answer.rows:
        return "unknown", "the query returned no rows"
    verdicts = [_holds(claim, row[0]) for row in answer.rows]
    total = counted(len(verdicts), "row")
    if broken := [row for row, holds in zip(answer.rows, verdicts, strict=True) if holds is False]:
        context = ", ".join(
            f"{name} {_shown(value)}" for name, value in list(zip(answer.columns, broken[0], strict=True))[1:6]
        )
        return "fails", f"{_range([row[0] for row in broken])} in {len(broken):,} of {total}" + (
            f", first at {context}" if context else ""
        )
    if unknown := verdicts.count(None):
        return "unknown", f"NULL or of the wrong type in {unknown:,} of {total}"
    return "holds", _range([row[0] for row in answer.rows]) + (f" in {total}" if len(verdicts) > 1 else "")


def try_claims(database: Database, policy: Policy) -> Iterator[Tested]:
    """Run each claim's query, and apply its bound to every row."""
    for claim in policy.claims:
        stated = claim.name, claim.value, claim.bound
        try:
            answer = database.query(claim.value)
        except QueryError as error:
            yield Tested(*stated, "unknown", f"its query failed. {error.cause.rstrip('.')}")
        else:
            result, measured = _judge(claim, answer, {log.table.lower() for log in policy.logs})
            yield Tested(*stated, result, measured, len(answer.rows), tuple(answer.read))


@once_per_case
def tested_claims(case: Case) -> list[Tested]:
    """The results of the case's own claims."""
    return list(try_claims(database_of(case), case.policy)) if case.policy.claims else []
