"""How far a report can be relied on: whose evidence it is, under which policy, and what it leaves unproven."""

import shlex
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from receipt.auditors import Audit, Case
from receipt.report.content.section import Entry, Section
from receipt.report.content.words import duration, size
from receipt.schemas.wording import counted, listed

if TYPE_CHECKING:
    from receipt.challenge import Outcome

NOT_PROVEN = (
    "A signature shows who vouches for these bytes and that they are unchanged. It can't show that the run happened,"
    " or that worse runs weren't dropped. To test that, replay the run on other hardware."
)
SHORT_COMMIT = 12
CHECKOUTS = {"clean": "a clean checkout", "dirty": "with uncommitted changes", None: "not known to be clean"}
POLICIES = {"reviewer": "the reviewer's", "bundle": "the bundle's own", "defaults": "the defaults"}


def signer(audit: Audit) -> str:
    who = audit.signer
    if not who.fingerprint:
        return "no valid signature was found"
    if who.trusted:
        return f"{who.fingerprint}, trusted as {who.name}"
    if audit.case:
        return f"{who.fingerprint}, unverified: anyone could have signed. Check it with --signer."
    return f"{who.fingerprint}, unverified"


def policy(audit: Audit) -> str:
    whose = POLICIES[audit.policy_source or "defaults"]
    return f"{whose}; loosened: {listed(audit.loosened, 10)}" if audit.loosened else f"{whose}; nothing loosened"


def identity(audit: Audit) -> list[Entry]:
    """The hashes, which follow the decision."""
    case = audit.case
    if not case:
        return [Entry("Bundle", [audit.bundle or "unreadable"])]
    entries = [
        Entry("Bundle", [f"{audit.bundle}; intact, {counted(len(case.run.bundle.files), 'file')}"]),
        Entry("Policy", [policy(audit)]),
    ]
    if case.outside:
        entries.append(Entry("References", [case.outside.bundle.identity]))
    if case.against and not case.against.baseline.is_mode:
        entries.append(Entry("Baseline", [case.against.baseline.case.run.bundle.identity]))
    if original := case.run.manifest.run.replay_of:
        entries.append(Entry("Replay of", [original]))
    return entries


def identity_section(audit: Audit) -> Section:
    lines = [f"{entry.label}: {' '.join(entry.sentences)}" for entry in identity(audit)]
    if audit.case:
        run = audit.case.run.manifest.run
        lines.append(f"Run: {shlex.join(run.command)}, started at {run.started_at}, for {run.duration_s:,.0f} s")
    return Section("Evidence", lines)


def commit(case: Case) -> str:
    """The checkout in which the run was started."""
    pins = {pin.name: pin.value for pin in case.run.manifest.pins if pin.kind == "source" and not pin.node}
    if not pins.get("git commit"):
        return "None, because the run was not made in a git checkout."
    said = f"{str(pins['git commit'])[:SHORT_COMMIT]}, {CHECKOUTS.get(pins.get('git state'), CHECKOUTS[None])}"
    if untracked := pins.get("git untracked files"):
        said += f"; untracked files: {untracked}"
    return f"{said}."


def date(case: Case) -> str:
    run = case.run.manifest.run
    return f"{run.started_at[:10]}, for {duration(run.duration_s)}."


def not_recorded(case: Case) -> Iterator[str]:
    if unpinned := [server.id for server in case.run.serving if not server.models]:
        yield f"No weights are pinned for {'server' if len(unpinned) == 1 else 'servers'} {listed(unpinned)}."
    yield from (f"Not captured: {gap['what']} ({gap['why']})." for gap in case.run.manifest.unavailable)


def limits(audit: Audit, case: Case, challenged: Sequence["Outcome"]) -> Section:
    lines = []
    weights = [pin for pin in case.run.manifest.pins if pin.kind == "model"]
    if stale := dict.fromkeys(pin.name for pin in weights if pin.fresh is False):
        source = "Their hashes come from an earlier run on the same files"
        lines.append(f"The weights were not hashed afresh. {source}: {listed(stale)}.")
    if resident := [sample["rss_bytes"] for sample in case.run.events["sample"] if sample.get("rss_bytes")]:
        lines.append(f"Memory is sampled, so its largest value, {size(max(resident))} resident, is not a peak.")
    if audit.verdict == "pass" and not challenged:
        lines.append("No corrupted copies were tried for this report. Run receipt challenge to try them.")
    return Section("What this doesn't prove", [*lines, NOT_PROVEN])


def corrupted_copies(outcomes: Sequence["Outcome"]) -> Section:
    tried = [outcome for outcome in outcomes if outcome.result != "not applicable"]
    if not tried:
        return Section("")
    refused = [outcome for outcome in tried if outcome.result == "refused"]
    lines = [f"The original passes, and {len(refused)} of {len(tried)} corrupted copies were refused."]
    lines += [f"SURVIVED: {outcome.kind}" for outcome in tried if outcome not in refused]
    for check in dict.fromkeys(outcome.check for outcome in refused):
        kinds = "; ".join(outcome.kind for outcome in refused if outcome.check == check)
        lines.append(f"The {check} check refused these: {kinds}.")
    if not any(outcome.resealed for outcome in outcomes):
        lines.append(
            "Only these quick kinds were tried. To also try copies that are altered and then signed again, which cost"
            " an audit each, use receipt report --challenge."
        )
    return Section("Corrupted copies", lines)
