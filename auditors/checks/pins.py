"""What ran is what the policy expects, and it is known what ran."""

from collections import defaultdict
from collections.abc import Iterator
from fnmatch import fnmatchcase
from typing import Any

from receipt.auditors.case import Case
from receipt.auditors.findings import Finding, listed
from receipt.auditors.run import Server


def check(case: Case) -> Iterator[Finding]:
    by_mode: dict[str | None, dict[Server, None]] = defaultdict(dict)
    for block in case.run.blocks:
        if block.server:
            by_mode[block.mode][case.run.servers[block.server]] = None
    for expected in case.policy.pins:
        scopes = (
            [server.pins for server in by_mode[expected["mode"]]]
            if "mode" in expected
            else [case.run.predicate["pins"]]
        )
        yield from dict.fromkeys(finding for pins in scopes or [[]] for finding in _check_pin(expected, pins))
    for mode, servers in by_mode.items():
        first = next((server for server in servers if server.code), None)
        if (
            mode
            and first
            and (differing := sorted({role for other in servers for role in first.code_differences(other)}))
        ):
            yield Finding(
                "pins", "warning", f"The mode {mode} ran two binaries: its servers differ in {listed(differing)}."
            )
    both = ((c.reference, c.candidate) for c in case.compared if not c.reference.foreign)
    weights = {(case.run.models_of(reference), case.run.models_of(candidate)) for reference, candidate in both}
    if extra := {sha256 for ours, theirs in weights if ours and theirs for sha256 in ours ^ theirs}:
        names = dict.fromkeys(pin["name"] for pin in case.run.predicate["pins"] if pin.get("sha256") in extra)
        message = f"Replies were compared though only one side had loaded {listed(names)}. Is that a draft model?"
        yield Finding("pins", "warning", message)
    sources = {"": case.run, " of the references bundle": case.outside}
    for whose, run in sources.items():
        unseen = [server for server in run.servers.values() if server.generations and not server.binary] if run else []
        if unseen:
            places = listed(dict.fromkeys(server.record["address"] for server in unseen))
            message = (
                f"The server{whose} at {places} couldn't be identified (a container?"
                " another machine?), so its binary and weights aren't pinned. See --pin and --node."
            )
            yield Finding("pins", "warning", message)
    if case.outside_differs:
        message = (
            f"The bundle given with --references wasn't used: its pins differ in {listed(case.outside_differs)}."
            " Replay on the same build and weights."
        )
        yield Finding("pins", "inconclusive", message)


def is_named(pin: dict[str, Any], glob: str) -> bool:
    return fnmatchcase(pin["name"], glob) or fnmatchcase(pin["name"], f"*/{glob.removeprefix('./')}")


def _check_pin(expected: dict[str, Any], pins: list[dict[str, Any]]) -> Iterator[Finding]:
    glob, allowed = expected["name"], expected["sha256"]
    allowed = [sha256.lower() for sha256 in ([allowed] if isinstance(allowed, str) else allowed)]
    what = glob + (f" in the mode {expected['mode']}" if "mode" in expected else "")
    named = [pin for pin in pins if is_named(pin, glob)]
    if wrong := [pin for pin in named if pin.get("sha256", allowed[0]) not in allowed]:
        yield Finding(
            "pins", "fail", f"{what} has the hash {wrong[0]['sha256']}; the policy expects {listed(allowed)}."
        )
    elif not named or any("sha256" not in pin for pin in named):
        yield Finding(
            "pins",
            "inconclusive",
            f"The policy expects a hash for {what}, and none was recorded. Name the file with --pin.",
        )
