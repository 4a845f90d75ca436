"""Each of the policy's claims holds."""

from collections.abc import Iterator

from receipt.auditors.case import Case
from receipt.auditors.claims.bounds import tested_claims
from receipt.auditors.claims.database import database_of
from receipt.auditors.claims.sandbox import QueryError
from receipt.auditors.findings import Reason, Rule
from receipt.schemas.wording import listed

FALSE = Rule("claim-false", "fail", "One of the policy's claims is false.")
UNTESTED = Rule(
    "claim-untested", "inconclusive", "A claim has no rows to test, or is false in a run that did not finish."
)
NO_LOG_TABLE = Rule("log-table-empty", "inconclusive", "A `[[log]]` pattern matched nothing, or ran past a limit.")
UNKNOWN_MODE = Rule("timing-mode-unknown", "warning", "`[timings] baseline` names a mode that the run lacks.")


def check(case: Case) -> Iterator[Reason]:
    """Fail a false claim. One that can't be tested, or a log pattern that matches nothing, is inconclusive."""
    for claim in tested_claims(case):
        if claim.result == "fails":
            cause = f"The claim {claim.name!r} is false: it asks for {claim.bound}, but found {claim.measured}."
            # In a run that didn't finish, the claim may rest on requests that were never sent.
            yield (FALSE if case.run.complete else UNTESTED).found(cause)
        elif claim.result == "unknown":
            cause = f"The claim {claim.name!r} can't be tested: {claim.measured}."
            yield UNTESTED.found(cause, "Try its query with `receipt show --sql`.")
    reported = {name for claim in tested_claims(case) for name in claim.tables}
    for log in case.policy.logs:
        try:
            if log.table.lower() not in reported and not database_of(case).size(log.table):
                searched = listed(case.run.logs.named(log.files)) or f"any file, because none is called {log.files}"
                cause = f"The pattern of {log.table} matched nothing in {searched}."
                yield NO_LOG_TABLE.found(cause, "Correct or remove it.")
        except QueryError as error:
            yield NO_LOG_TABLE.found(f"The table {log.table} can't be made. {error.cause}")
    if (baseline := case.policy.baseline) and baseline not in case.run.modes.declared:
        cause = f"The policy times each mode against {baseline}, but this run has no such mode."
        yield UNKNOWN_MODE.found(cause, "Check the name.")
