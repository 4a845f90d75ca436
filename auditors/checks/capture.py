"""The recorder saw the traffic, and didn't slow it."""

from collections.abc import Iterator

from receipt.auditors.case import Case
from receipt.auditors.findings import Finding, counted


def check(case: Case) -> Iterator[Finding]:
    capture = case.run.predicate["capture"]
    for bypass in capture.get("bypassed", ()):
        message = (
            f"{counted(bypass['connections'], 'connection')} to {bypass['address']} bypassed the recorder."
            " Point that client at $RECEIPT_BASE_URL or a --listen port."
        )
        yield Finding("capture", "warning", message)
    if capture.get("saturated"):
        message = (
            f"The relay fell behind, by up to {1000 * capture.get('max_lag_s', 0):,.0f} ms, and may have slowed the"
            " run. Leave it a core."
        )
        yield Finding("capture", "warning", message)
