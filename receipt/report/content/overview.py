"""The first screen under the headline. The terminal, Markdown and HTML all show these entries, in this order."""

from collections import Counter, defaultdict
from collections.abc import Iterator

from receipt.auditors import Audit, Case, Generation, Grade, counted
from receipt.report.content import baseline, equipment, noise, speed
from receipt.report.content.differences import between, within
from receipt.report.content.section import Entry
from receipt.report.content.words import joined, quoted, verb

MOST_SENTENCES = 6  # under one label; the report's later sections have the rest
EVIDENCE = {
    "logprobs": "bit-equal logprobs",
    "token IDs": "token IDs",
    "engine fingerprint": "the engine's fingerprint",
    "text": "text only",
}


def overview(audit: Audit) -> list[Entry]:
    """A label with nothing to say is left out. A rejected bundle has no entries, because nothing in it counts."""
    case = audit.case
    if not case:
        return []
    said = {
        "Compared": compared(case),
        "Differences": differences(case),
        "Model": model(case),
        "Engine": engine(case),
        "Hardware": hardware(case),
        "Agreement": agreement(case),
        "Noise": noise.sentences(case),
        "Speed": speeds(case),
        "Sample": sample(case),
    }
    entries = (Entry(label, _first_few(list(sentences))) for label, sentences in said.items())
    return [entry for entry in entries if entry.sentences]


def _first_few(sentences: list[str]) -> list[str]:
    if len(sentences) <= MOST_SENTENCES + 1:
        return sentences
    return [*sentences[:MOST_SENTENCES], f"{len(sentences) - MOST_SENTENCES:,} more are left out here."]


def compared(case: Case) -> Iterator[str]:
    """What was compared with what."""
    yield from baseline.compared(case)
    modes_by_reference: dict[str, dict[str | None, None]] = defaultdict(dict)
    for comparison in case.pairs.compared:
        modes_by_reference[_reference(case, comparison.reference)][case.run.mode_of(comparison.candidate)] = None
    for reference, modes in modes_by_reference.items():
        yield f"{_candidates(list(modes))} against {reference}."
    if not modes_by_reference and not case.against:
        yield "No reply was compared with a cold reference."
    if case.run.inferred:
        yield "The suite named no modes, so they were inferred from how its servers differ."


def _candidates(modes: list[str | None]) -> str:
    names = [quoted(mode) for mode in modes if mode]
    if not names:
        return "Repeated requests"
    unlabelled = ", and unlabelled requests," if None in modes else ""
    return f"{verb(len(names), 'Mode', 'Modes')} {joined(names)}{unlabelled}"


def _reference(case: Case, reference: Generation) -> str:
    if reference.foreign:
        return "the cold replay given with --references"
    if case.run.role_of(reference) == "reference" and (mode := case.run.mode_of(reference)):
        return f"the cache-off reference, mode {quoted(mode)}"
    return "the same requests when none of the prompt was cached"


def differences(case: Case) -> Iterator[str]:
    """What differs between the sides that were compared."""
    said = [*baseline.differences(case), *within(case)]
    if case.outside and case.run.serving and case.outside.serving:
        said += between({"this run": case.run.serving, "the replay": case.outside.serving})
    if not said and len(case.run.serving) == 1 and case.pairs.compared and not case.against:
        said.append("None in the setup: one server answered both sides.")
    yield from said


def model(case: Case) -> Iterator[str]:
    yield joined(equipment.models(case))


def engine(case: Case) -> Iterator[str]:
    yield joined(equipment.engines(case))


def hardware(case: Case) -> Iterator[str]:
    manifest = case.run.manifest
    machine = equipment.hardware(manifest.environment)
    if case.run.serving and not any(server.command for server in case.run.serving):
        yield f"{machine}. That is the recorder's machine; the engine may have run on another."
    else:
        yield f"{machine}." if manifest.nodes else machine
    for name, node in manifest.nodes.items():
        yield f"On {name}: {equipment.hardware(node)}."


def agreement(case: Case) -> Iterator[str]:
    """How the compared replies came out, and on what evidence."""
    yield from baseline.agreement(case)
    counts = case.counts
    if counts.compared:
        others = {
            "within noise": counts.within_noise,
            "within tolerance": counts.within_tolerance,
            "inherited": counts.inherited,
            "diverged": counts.diverged,
        }
        parts = [f"{counts.exact:,} of {counts.compared:,} exact{_evidence(case)}"]
        parts += [f"{number:,} {words}" for words, number in others.items() if number]
        tally = "; ".join(parts)
        yield f"Against the cold references: {tally}." if case.against else f"{tally}."
    for gap, _ in case.largest_gaps.values():
        yield f"Where exact replies are not bit-equal to their references, {gap}."
    if any(c.strength.label == "text" and c.candidate.id not in case.gaps for c in case.graded(Grade.EXACT)):
        yield "Equal text doesn't prove equal tokens, so ask the engine for token IDs or logprobs."
    yield from negative_controls(case)


def _evidence(case: Case) -> str:
    """What shows the exact replies to be exact."""
    kinds: Counter[str] = Counter()
    for comparison in sorted(case.graded(Grade.EXACT), key=lambda comparison: -comparison.strength):
        kind = EVIDENCE[comparison.strength.label]
        if comparison.candidate.id in case.gaps:
            kind = f"{kind.removesuffix(' only')} with unequal {case.gaps[comparison.candidate.id][0].measure.value}"
        elif comparison.candidate.answer.vectors:
            kind = "bit-equal numbers"
        kinds[kind] += 1
    if len(kinds) == 1:
        return f", by {next(iter(kinds))}"
    return f" ({joined(f'{number:,} by {kind}' for kind, number in kinds.items())})" if kinds else ""


def negative_controls(case: Case) -> Iterator[str]:
    controls = [comparison.candidate for comparison in case.pairs.negative_controls]
    diverged = Counter(control.labels.mode for control in controls if case.grades[control.id] == "diverged")
    for mode, total in Counter(control.labels.mode for control in controls).items():
        name = quoted(mode or "")
        yield f"The negative control {name}, which is broken on purpose, diverged in {diverged[mode]:,} of {total:,}."


def speeds(case: Case) -> Iterator[str]:
    yield from list(baseline.speed(case)) or speed.sentences(case)


def sample(case: Case) -> Iterator[str]:
    """How much evidence there is."""
    judged = case.run.judged
    if not judged:
        yield "No generation was recorded."
        return
    said = f"{counted(len(judged), 'request')} with {counted(len({g.asked.prompt_digest for g in judged}), 'prompt')}"
    if lengths := [g.cached.prompt_tokens for g in judged if g.cached.prompt_tokens]:
        said += f" of {_span(lengths)} tokens"
    if case.counts.compared:
        said += f"; {counted(case.counts.cache_hits, 'cache hit')} compared"
    if trials := [timing.trials for timing in case.timings]:
        said += f"; {_span(trials)} {verb(max(trials), 'trial', 'trials')} for each timing"
    yield f"{said}."


def _span(numbers: list[int]) -> str:
    least, most = min(numbers), max(numbers)
    return f"{least:,}" if least == most else f"{least:,} to {most:,}"
