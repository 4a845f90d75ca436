"""Each of the policy's claims holds."""

from collections.abc import Iterator

from receipt.auditors.case import Case
from receipt.auditors.findings import Finding, listed
from receipt.auditors.sandbox import QueryError


def check(case: Case) -> Iterator[Finding]:
    for claim in case.claims:
        if claim.result == "fails":
            yield Finding(
                "claims",
                "fail" if case.run.complete else "inconclusive",  # it may count on what was never sent
                f"The claim {claim.name!r} is false: its bound is {claim.bound}, and its value {claim.measured}.",
            )
        elif claim.result == "unknown":
            message = (
                f"The claim {claim.name!r} can't be tested: {claim.measured}. Try its query with `receipt show --sql`."
            )
            yield Finding("claims", "inconclusive", message)
    reported = {name for claim in case.claims for name in claim.tables}
    for log in case.policy.logs:
        try:
            if log.table.lower() not in reported and not case.database.size(log.table):
                searched = listed(case.logs.named(log.files)) or f"any file, as none is called {log.files}"
                yield Finding(
                    "claims",
                    "inconclusive",
                    f"The pattern of {log.table} matched nothing in {searched}. Correct it or remove it.",
                )
        except QueryError as error:
            yield Finding("claims", "inconclusive", f"The table {log.table} can't be made. {error.cause}")
    baseline = case.policy.baseline
    if baseline and baseline not in case.run.labels.declared:
        yield Finding(
            "claims",
            "warning",
            f"The policy's baseline, {baseline}, is not a mode of this run, so no reduction is given.",
        )
