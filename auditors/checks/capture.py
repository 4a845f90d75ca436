"""The recorder saw the traffic, and didn't slow it."""

from collections.abc import Iterator
from itertools import pairwise

from receipt.auditors.case import Case
from receipt.auditors.findings import Reason, Rule
from receipt.auditors.run.generation import Generation, named
from receipt.auditors.run.run import grouped
from receipt.schemas.wording import counted, sentence

BYPASSED = Rule("traffic-bypassed", "warning", "A client reached the engine without passing through the recorder.")
RECORDED_TWICE = Rule("recorded-twice", "warning", "A request seems to have been recorded on both sides of a router.")
RELAY_BEHIND = Rule(
    "relay-behind", "warning", "Over 1% of the relay's reads waited 25 ms, which may have slowed the run."
)


def check(case: Case) -> Iterator[Reason]:
    """Warn of traffic that was missed or recorded twice, and of a relay that fell behind."""
    capture = case.run.manifest.capture
    for bypass in capture.bypassed:
        cause = f"{counted(bypass['connections'], 'connection')} to {bypass['address']} bypassed the recorder."
        yield BYPASSED.found(cause, "Point that client at $RECEIPT_BASE_URL or a --listen port.")
    requests = grouped(case.run.generations, lambda generation: generation.asked.key)
    if copies := [copy for equal in requests.values() for copy in _passed_on(equal)]:
        cause = f"{sentence(named(copies))} may be a router's copy of another request, and would then count twice."
        advice = "Start the router without the recorder's variables, or with `receipt serve`."
        yield RECORDED_TWICE.found(cause, advice, copies)
    if capture.saturated:
        lag_ms = 1000 * capture.max_lag_s
        cause = f"The recorder's relay fell behind by up to {lag_ms:,.0f} ms, and may have slowed the run."
        yield RELAY_BEHIND.found(cause, "Leave one CPU core free for it.")


def _passed_on(equal: list[Generation]) -> Iterator[Generation]:
    """Of equal requests, those that went to another server while the one before was still in flight."""
    for outer, inner in pairwise(equal):
        if inner.server != outer.server and inner.server and inner.end_s <= outer.end_s:
            yield inner
