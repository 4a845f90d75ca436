"""What ran is what the policy expects, and it is known what ran."""

from collections.abc import Iterator
from typing import Any

from receipt.auditors.bundle.manifest import Pin
from receipt.auditors.case import Case
from receipt.auditors.findings import Reason, Rule
from receipt.auditors.judge.pairing import pin_disagreements
from receipt.auditors.run.run import Run, grouped
from receipt.schemas.wording import counted, listed, sentence, shortened

ABSENT = "absent"
MOST_CAUSES = 20
CAUSE_CHARACTERS = 1000
UNKNOWN_CAUSE = "if it runs in a container or on another machine, use --pin or --node"

WRONG_HASH = Rule("pin-differs", "fail", "A file has another hash than the policy expects.")
NO_HASH = Rule("pin-missing", "inconclusive", "The policy expects a hash that was not recorded.")
OTHER_REFERENCES = Rule(
    "references-unlike", "inconclusive", "The bundle given with `--references` ran another build or other weights."
)
TWO_BINARIES = Rule("mode-ran-two-binaries", "warning", "The servers of one mode ran different code.")
ONE_SIDED = Rule(
    "weights-on-one-side", "warning", "Only one side of a comparison had loaded some weights, such as a draft model."
)
PATCHED = Rule("engine-patched", "warning", "Source files of the engine changed after installation.")
UNPINNED = Rule("not-pinned", "warning", "A server could not be identified, or a pin or a part of a log is missing.")


def check(case: Case) -> Iterator[Reason]:
    """Fail a hash that the policy doesn't expect. Warn where it isn't clear what ran."""
    run = case.run
    used = dict.fromkeys((block.mode, run.servers[block.server]) for block in run.blocks if block.server)
    by_mode = {mode: [server for _, server in both] for mode, both in grouped(used, lambda both: both[0]).items()}
    for expected in case.policy.pins:
        scopes = [run.manifest.pins]
        if "mode" in expected:
            scopes = [server.pins for server in by_mode.get(expected["mode"], ())] or [[]]
        yield from dict.fromkeys(reason for pins in scopes for reason in _expected_hash(expected, pins))
    for mode, servers in by_mode.items():
        known = [server for server in servers if server.code]
        if mode and (differing := sorted({str(part) for other in known for part in known[0].code_differences(other)})):
            yield TWO_BINARIES.found(f"The mode {mode} ran two binaries: its servers differ in {listed(differing)}.")
    yield from _one_sided_weights(case)
    yield from _unidentified(run, "")
    if case.outside:
        yield from _unidentified(case.outside, " of the references bundle")
    yield from _changed_since_installation(run)
    yield from _gaps(run)
    if case.outside and (differences := pin_disagreements(run, case.outside)):
        cause = f"The bundle given with --references wasn't used, because its pins differ in {listed(differences)}."
        yield OTHER_REFERENCES.found(cause, "Replay on the same build and weights.")


def _expected_hash(expected: dict[str, Any], pins: list[Pin]) -> Iterator[Reason]:
    glob, allowed = expected["name"], expected["sha256"]
    allowed = [sha256.lower() for sha256 in ([allowed] if isinstance(allowed, str) else allowed)]
    what = f"{glob} in the mode {expected['mode']}" if "mode" in expected else glob
    hashes = [pin.sha256 for pin in pins if pin.is_named(glob)]
    if wrong := [sha256 for sha256 in hashes if sha256 and sha256 not in allowed]:
        yield WRONG_HASH.found(f"{what} has the hash {wrong[0]}; the policy expects {listed(allowed)}.")
    elif not hashes or None in hashes:
        cause = f"The policy expects a hash for {what}, and none was recorded."
        yield NO_HASH.found(cause, "Name the file with --pin.")


def _one_sided_weights(case: Case) -> Iterator[Reason]:
    both = (comparison.sides for comparison in case.compared if not comparison.reference.foreign)
    weights = {(case.run.models_of(reference), case.run.models_of(candidate)) for reference, candidate in both}
    if extra := {sha256 for ours, theirs in weights if ours and theirs for sha256 in ours ^ theirs}:
        names = listed(dict.fromkeys(pin.name for pin in case.run.manifest.pins if pin.sha256 in extra))
        cause = f"Replies were compared although only one side had loaded {names}."
        yield ONE_SIDED.found(cause, "Is that a draft model?")


def _unidentified(run: Run, whose: str) -> Iterator[Reason]:
    """One warning for each cause that the recorder gave. Bundles of format 1 give none."""
    causes = {gap.get("server"): gap["why"] for gap in run.manifest.unavailable if gap.get("affects") == "identity"}
    unseen = [server for server in run.serving if not server.binary]
    for cause, servers in grouped(unseen, lambda server: causes.get(server.id, UNKNOWN_CAUSE)).items():
        addresses = listed(dict.fromkeys(server.process.address for server in servers))
        yield UNPINNED.found(
            f"The server{whose} at {addresses} couldn't be identified, so its binary and weights aren't pinned.",
            _as_sentence(cause),
        )


def _changed_since_installation(run: Run) -> Iterator[Reason]:
    """The package's version number doesn't describe a patched engine, so the reviewer must hear of the patch."""
    changed = [pin for pin in run.manifest.pins if pin.as_installed not in (None, pin.identity)]
    if descriptions := dict.fromkeys(map(_change, changed)):
        yield PATCHED.found(
            f"The engine ran with {counted(len(descriptions), 'source file')} changed since installation:"
            f" {listed(descriptions)}.",
            "Check that this is the change under review, or reinstall the package.",
        )


def _change(pin: Pin) -> str:
    name = f"{pin.name} on {pin.node}" if pin.node else pin.name
    if pin.as_installed == ABSENT:
        return f"{name} (added)"
    return f"{name} (deleted)" if pin.identity == ABSENT else f"{name} (edited)"


def _gaps(run: Run) -> Iterator[Reason]:
    """What the recorder could not pin, and the parts of logs that it could not read."""
    gaps = [gap for gap in run.manifest.unavailable if gap.get("affects") in ("pins", "logs")]
    for cause, alike in list(grouped(gaps, lambda gap: gap["why"]).items())[:MOST_CAUSES]:
        lacking = listed(dict.fromkeys(gap["what"] for gap in alike))
        yield UNPINNED.found(f"The bundle lacks {lacking}.", _as_sentence(cause))


def _as_sentence(cause: str) -> str:
    return sentence(shortened(cause, CAUSE_CHARACTERS)).removesuffix(".") + "."
