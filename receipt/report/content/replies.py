"""Which replies were compared with which, how they came out, and which were left out."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping

from receipt.auditors import Case, Generation, Grade
from receipt.auditors.for_reports import ROUNDING_NATS
from receipt.report.content import noise
from receipt.report.content.section import Section
from receipt.report.content.words import joined, quoted, verb
from receipt.schemas.wording import counted

EVIDENCE = {
    "logprobs": "bit-equal logprobs",
    "token IDs": "token IDs",
    "engine fingerprint": "the engine's fingerprint",
    "text": "text only",
}
# Every grade but `exact`, by its key in the counts, in the order in which they are shown.
GRADES = {
    "diverged": "diverged",
    "unsettled": "unsettled",
    "inherited": "inherited from the baseline",
    "fixed": "fixed, where only the baseline diverges",
    "within_noise": "within noise",
    "within_tolerance": "within the policy's tolerance",
}


def tally(counts: Mapping[str, int], evidence: str = "") -> str:
    """How many comparisons got each grade."""
    parts = [f"{counts['exact']:,} of {counts['compared']:,} exact{evidence}"]
    parts += [f"{counts[key]:,} {words}" for key, words in GRADES.items() if counts.get(key)]
    return "; ".join(parts)


def compared(case: Case) -> Iterator[str]:
    """What was compared with what."""
    if against := case.against:
        baseline = "the bundle given with --baseline"
        if against.baseline.is_mode:
            baseline = f"the baseline, mode {joined(map(quoted, against.baseline.modes))}"
        modes = list(dict.fromkeys(comparison.candidate.labels.mode for comparison in against.compared))
        yield f"{_modes(modes) or 'This run'} against {baseline}."
    modes_by_reference: dict[str, dict[str | None, None]] = defaultdict(dict)
    for comparison in case.compared:
        modes_by_reference[_reference(case, comparison.reference)][comparison.candidate.labels.mode] = None
    for reference, its_modes in modes_by_reference.items():
        yield f"{_modes(list(its_modes)) or 'Repeated requests'} against {reference}."
    if case.run.inferred:
        yield "The suite named no modes, so they were inferred from how its servers differ."


def _modes(modes: list[str | None]) -> str:
    names = [quoted(mode) for mode in modes if mode]
    unlabelled = ", and unlabelled requests," if None in modes else ""
    return f"{verb(len(names), 'Mode', 'Modes')} {joined(names)}{unlabelled}" if names else ""


def _reference(case: Case, reference: Generation) -> str:
    if reference.foreign:
        return "the cold replay given with --references"
    if reference.labels.role == "reference" and (mode := reference.labels.mode):
        return f"the cache-off reference, mode {quoted(mode)}"
    return "the same requests when none of the prompt was cached"


def agreement(case: Case) -> Iterator[str]:
    """How the compared replies came out, and on what evidence."""
    against, counts = case.against, case.counts
    if against and against.counts.compared:
        yield f"Against the baseline: {tally(against.counts._asdict())}. {_hits(against.counts.cache_hits)}"
        if gaps := [gap for gap in against.unmeasured_gaps.values() if gap.size > ROUNDING_NATS]:
            replies = counted(len(gaps), "reply has", "replies have")
            yield f"{replies} the baseline's tokens, but {max(gaps, key=lambda gap: gap.size)}."
    if counts.compared:
        said = f"{tally(counts._asdict(), _evidence(case))}. {_hits(counts.cache_hits)}"
        yield f"Against the cold references: {said}" if against else said
    elif not against or not against.counts.compared:
        yield "No reply was compared."
    if case.over_time:
        yield f"The yardstick against its first round: {tally(case.over_time.count((), case.policy)._asdict())}."
    if not case.pools:  # The noise test says more about the same gaps.
        for gap, _ in case.compared.largest_gaps.values():
            yield f"Where exact replies are not bit-equal to their references, {gap}."
    yield from _negative_controls(case)


def _hits(number: int) -> str:
    return f"They include {counted(number, 'cache hit')}." if number else "None was a cache hit."


def _evidence(case: Case) -> str:
    """What shows the exact replies to be exact."""
    kinds: Counter[str] = Counter()
    for comparison in sorted(case.compared.graded(Grade.EXACT), key=lambda comparison: -comparison.strength):
        kind = EVIDENCE[comparison.strength.label]
        if comparison.gaps:
            kind = f"{kind.removesuffix(' only')} with unequal {comparison.gaps[0].measure.value}"
        elif comparison.candidate.answer.vectors:
            kind = "bit-equal numbers"
        kinds[kind] += 1
    if len(kinds) == 1:
        return f", by {next(iter(kinds))}"
    return f" ({joined(f'{number:,} by {kind}' for kind, number in kinds.items())})" if kinds else ""


def _negative_controls(case: Case) -> Iterator[str]:
    controls = [comparison.candidate for comparison in case.negative_controls]
    diverged = Counter(c.candidate.labels.mode for c in case.negative_controls.graded(Grade.DIVERGED, Grade.UNSETTLED))
    for mode, total in Counter(control.labels.mode for control in controls).items():
        name = quoted(mode or "")
        yield f"The negative control {name}, which is broken on purpose, diverged in {diverged[mode]:,} of {total:,}."


def left_out(case: Case) -> Iterator[str]:
    """How much of what the suite tried was not compared, or not seen."""
    against, counts = case.against, case.counts
    if not case.policy.required:
        yield "The policy doesn't require exactness, so this bundle proves only its claims."
    if against and not counts.compared:
        yield "No reply was compared with a cold reference, so this doesn't show that the cache is exact."
    if case.unanswered_count:
        yield f"{counted(case.unanswered_count, 'request')} got no complete reply, and so could not be compared."
    if counts.not_compared:
        yield _why_not_compared(case)
    if reported := sum(bool(generation.reported) for generation in case.run.judged):
        yield f"The suite reported {counted(reported, 'reply', 'replies')} itself, unseen by the recorder."


def reach(case: Case) -> Iterator[str]:
    """The length and the load beyond which nothing was compared."""
    tried = [comparison.candidate for comparison in case.compared]
    tried += case.against.compared.by_candidate if case.against else []
    if longest := max((generation.cached.prompt_tokens or 0 for generation in tried), default=0):
        load = counted(max(generation.history.live for generation in tried), "request")
        yield f"Nothing was compared beyond prompts of {longest:,} tokens and {load} at a time."


def _why_not_compared(case: Case) -> str:
    total, hits = case.counts.not_compared, case.counts.uncompared_hits
    others = [generation for generation in case.not_compared if generation not in case.pairs.only_timed]
    sampled = sum(not case.pairs.group_of[generation.id].comparable for generation in others)
    lacking = "had no like reply in the baseline" if case.rests_on_baseline else "had no stable reference"
    reasons = {"came from random sampling": sampled, lacking: len(others) - sampled}
    reasons["were only timed, and greedy resends were compared in their place"] = total - len(others)
    why = joined(f"{'all' if 1 < number == total else number} {reason}" for reason, number in reasons.items() if number)
    including = f", including {counted(hits, 'cache hit')}" if hits else ""
    return f"{counted(total, 'reply was', 'replies were')} not compared{including}: {why}."


def section(case: Case) -> Section:
    """How much evidence there is, and what a comparison covers."""
    judged = case.run.judged
    if not judged:
        return Section("")
    sample = f"{counted(len(judged), 'request')} with {counted(len({g.asked.prompt_digest for g in judged}), 'prompt')}"
    if lengths := [g.cached.prompt_tokens for g in judged if g.cached.prompt_tokens]:
        sample += f" of {' to '.join(dict.fromkeys([f'{min(lengths):,}', f'{max(lengths):,}']))} tokens"
    complete = [generation for generation in judged if generation.complete]
    reasoning = sum(bool(generation.answer.reasoning) for generation in complete)
    logs = {name for server in case.run.servers.values() for name in server.process.logs}
    lines = [
        f"The bundle holds {sample}; {counted(len(complete), 'complete reply', 'complete replies')},"
        f" {reasoning:,} with reasoning; {counted(sum(g.cancelled for g in judged), 'cancelled stream')};"
        f" {counted(len(logs), 'native log')}.",
        *noise.sentences(case),
    ]
    if case.counts.compared:
        references = counted(sum(g in case.pairs.references for g in complete), "cold reference")
        if case.outside:
            references += f" and {sum(g.foreign for g in case.pairs.references):,} from another bundle"
        lines += [
            f"{counted(case.counts.compared, 'reply was', 'replies were')} compared with {references}.",
            "A comparison covers everything in a reply except its ids, its times, its cached counts and how it was"
            " cut into chunks. Token IDs and logprobs are compared wherever both sides have them.",
        ]
    if any(c.strength.label == "text" and not c.gaps for c in case.compared.graded(Grade.EXACT)):
        lines.append("Equal text doesn't prove equal tokens, so ask the engine for token IDs or logprobs.")
    if case.against and (pools := [pool for pool in case.against.pools if pool.ratio]):
        pool = max(pools, key=lambda pool: pool.ratio)
        lines.append(f"The logprobs differ from the baseline's by {pool.ratio:.2f} times the noise.")
    return Section("Exactness", lines)
