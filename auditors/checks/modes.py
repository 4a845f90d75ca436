"""Says which modes were inferred, and what each of them showed. Inferred modes never decide a verdict."""

from collections.abc import Iterator

from receipt.auditors.case import Case
from receipt.auditors.findings import Reason, Rule
from receipt.auditors.run.run import grouped
from receipt.schemas.wording import counted, listed

INFERRED = Rule(
    "modes-inferred", "warning", "The suite named no modes, so they were inferred from how its servers differ."
)
UNTESTED = Rule(
    "inferred-mode-untested", "warning", "An inferred mode had no compared hit, or its cache was not really off."
)
UNKNOWN_NAME = Rule("renamed-mode-unknown", "warning", "The policy's `[modes]` renames a mode that was not inferred.")

MOST_MODES = 12


def check(case: Case) -> Iterator[Reason]:
    """Warn that modes were inferred, of a mode that proves nothing, and of a name in the policy that fits none."""
    run = case.run
    originals = list(dict.fromkeys(mode.original_name for mode in run.inferred.values()))
    if unused := [name for name in case.policy.modes or () if name not in originals]:
        cause = f"The policy renames {_names(unused)} under [modes], but there is no such mode."
        there = f"The inferred modes are {_names(originals)}." if originals else "No mode was inferred in this run."
        yield UNKNOWN_NAME.found(cause, there)
    if not run.inferred:
        return
    yield _what_was_inferred(case)
    tested = {hit.labels.mode for hit in case.hits if hit in case.compared}
    untested = dict.fromkeys(m.name for m in run.inferred.values() if not m.is_reference and m.name not in tested)
    if untested and case.policy.required:
        cause = f"No cache hit was compared in {_names(list(untested))}, so the cache there wasn't put to the test."
        yield UNTESTED.found(cause)
    if overridden := [s.id for s in run.serving if s.cache_is_off and not run.inferred[s.id].is_reference]:
        yield UNTESTED.found(
            f"Server {listed(overridden)} was started with its cache off, but is no reference: in that mode a request"
            " turned the cache back on, or a reply was a hit."
        )


def _names(names: list[str]) -> str:
    return listed(map(repr, names), MOST_MODES)


def _what_was_inferred(case: Case) -> Reason:
    described = []
    for mode, servers in grouped(case.run.inferred, case.run.inferred.__getitem__).items():
        facts = [f"{'server' if len(servers) == 1 else 'servers'} {listed(servers)}"]
        if mode.name != mode.original_name:
            facts.append(f"the policy's name for {mode.original_name!r}")
        if mode.is_reference:
            facts.append("a reference, because its cache is off")
        described.append(f"{mode.name!r} ({'; '.join(facts)})")
    cause = (
        f"The suite named no modes, so {counted(len(described), 'mode')} were inferred from how its servers differ:"
        f" {listed(described, MOST_MODES)}."
    )
    return INFERRED.found(cause, "" if case.policy.modes else "A policy can rename them under [modes].")
