"""The recorder saw the traffic, and didn't slow it."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import pairwise

from receipt.auditors.case import Case, ids, named, sentence
from receipt.auditors.findings import Finding, counted
from receipt.auditors.generations import Generation


def check(case: Case) -> Iterator[Finding]:
    capture = case.run.predicate["capture"]
    for bypass in capture.get("bypassed", ()):
        message = (
            f"{counted(bypass['connections'], 'connection')} to {bypass['address']} bypassed the recorder."
            " Point that client at $RECEIPT_BASE_URL or a --listen port."
        )
        yield Finding("capture", "warning", message)
    requests = defaultdict(list)
    for generation in case.run.generations:
        requests[generation.request_key].append(generation)
    if inner := [g for equal in requests.values() for g in _passed_on(equal)]:
        message = (
            f"{sentence(named(inner))} may be a router's copy of another request, and so count twice."
            " Start the router without the recorder's variables, or with `receipt serve`."
        )
        yield Finding("capture", "warning", message, ids(inner))
    if capture.get("saturated"):
        message = (
            f"The relay fell behind, by up to {1000 * capture.get('max_lag_s', 0):,.0f} ms, and may have slowed the"
            " run. Leave it a core."
        )
        yield Finding("capture", "warning", message)


def _passed_on(equal: list[Generation]) -> Iterator[Generation]:
    """Those that lie within the one before them, on another server."""
    for outer, inner in pairwise(equal):
        if inner.server != outer.server and inner.server and inner.end_s <= outer.end_s:
            yield inner
