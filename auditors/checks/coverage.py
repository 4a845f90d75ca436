"""The run proves something: enough of it was compared. One rule serves references and a baseline alike.

Enough means at least one, and at least the policy's `compared_share`. It is asked of each mode's replies, and of the
requests that the other side was sent.
"""

from collections.abc import Collection, Iterator

from receipt.auditors.bundle.policy import Policy
from receipt.auditors.case import Case
from receipt.auditors.findings import Reason, Rule
from receipt.auditors.judge.question import Question
from receipt.auditors.run.generation import Generation
from receipt.auditors.run.run import grouped
from receipt.schemas.wording import counted, sentence

TOO_LITTLE_COMPARED = Rule(
    "too-little-compared",
    "inconclusive",
    "Too few of a mode's replies met a reference, or a like reply of the baseline's.",
)
TOO_LITTLE_IN_COMMON = Rule(
    "too-little-in-common",
    "inconclusive",
    "The candidates and their references or baseline were sent different requests.",
)
NOTHING_REQUIRED = Rule("nothing-required", "inconclusive", "The policy requires no exactness and makes no claim.")
THIN_MODE = Rule("mode-thinly-compared", "warning", "One mode was compared on far fewer requests than another.")

THIN_SHARE = 0.25


def is_enough(part: int, whole: int, policy: Policy) -> bool:
    """Whether `part` can speak for `whole`."""
    return part > 0 and part / whole >= policy.compared_share


def can_prove(generation: Generation) -> bool:
    """Whether its agreement with another reply means anything. That of two blank replies doesn't."""
    return generation.complete and (generation.answer.has_other_output or any(map(str.strip, generation.answer.texts)))


def check(case: Case) -> Iterator[Reason]:
    """Call a run inconclusive if too few cache hits met a reference, and say what to send."""
    if len(case.compared.runs) > 1 and not any(reference.foreign for reference in case.pairs.references):
        cause = "The bundle given with --references has no cold reply to any of these requests."
        yield TOO_LITTLE_IN_COMMON.found(cause, "Make it with `receipt replay --cold`.")
    if case.rests_on_baseline:  # The check `baseline` says whether enough was compared.
        return
    if not case.policy.required:
        if not case.policy.claims:
            cause = "The policy requires no exactness and makes no claim, so nothing is proven."
            yield NOTHING_REQUIRED.found(cause, "Add a [[claim]].")
        return
    by_mode = grouped(case.candidates, lambda generation: generation.labels.mode)
    short = [found for mode in candidate_modes(case) if (found := _few_hits(case, mode, by_mode[mode]))]
    if short:
        yield from short
    elif in_all := _few_hits(case, None, case.candidates):
        yield in_all
    else:
        yield from _unmet_references(case)
        yield from _thin_modes(case)


def candidate_modes(case: Case) -> list[str]:
    """The modes that the suite named and that must each be put to the test. One with only controls need not be."""
    modes = case.run.modes
    with_controls = {request.generation.labels.mode for request in case.run.cold_requests}
    only_controls = with_controls - {generation.labels.mode for generation in case.run.judged}
    return [mode for mode in modes.declared if modes.role(mode) == "candidate" and mode not in only_controls]


def _few_hits(case: Case, mode: str | None, sent: list[Generation]) -> Reason | None:
    crossed = {crossing.hit for crossing in case.crossed}
    hits = [g for g in sent if _is_answered(g) and case.is_hit(g) and g not in case.pairs.only_timed]
    met = {hit for hit in hits if hit in case.compared and hit not in crossed}
    if any(map(can_prove, met)) and is_enough(len(met), len(hits), case.policy):
        return None
    if any(map(can_prove, hits)):
        return too_little_compared(case, Question.REFERENCE, mode, hits, set(filter(can_prove, met)))
    subject = f"The mode {mode} has no" if mode else "There is no"
    return TOO_LITTLE_COMPARED.found(
        f"{subject} cache hit that was compared with a reference.", _why_no_hit(case, sent)
    )


def too_little_compared(
    case: Case, question: Question, mode: str | None, due: list[Generation], met: Collection[Generation]
) -> Reason:
    """The finding that too few of the replies that were `due` to be compared `met` another."""
    nouns = ("cache hit", "cache hits") if question is Question.REFERENCE else ("reply", "replies")
    other_side = "a reference" if question is Question.REFERENCE else "the baseline"
    where = f" of the mode {mode}" if mode else ""
    if met:
        cause = f"Only {len(met):,} of the {counted(len(due), *nouns)}{where} could be compared with {other_side},"
        cause += f" and a pass needs {case.policy.compared_share:.0%}."
    else:
        cause = f"No {nouns[0]}{where} could be compared with {other_side}."
    rest = [generation for generation in due if generation not in met]
    return TOO_LITTLE_COMPARED.found(cause, _why_uncompared(case, question, rest), rest)


def _why_no_hit(case: Case, sent: list[Generation]) -> str:
    complete = [generation for generation in sent if can_prove(generation) and not generation.labels.is_warm_up]
    if not case.run.generations:
        return (
            "No generation was recorded. Name the engine with --upstream and send the suite to $RECEIPT_BASE_URL."
            " For an engine without HTTP, use `receipt step --reply` or $RECEIPT_GENERATIONS."
        )
    if not sent:
        return "No candidate request was sent. Run the same requests with the cache on, in a mode without --reference."
    if not complete:
        return "Apart from warm-ups, no reply was complete and had generated output."
    if unknown := [generation for generation in complete if generation.cached.share is None]:
        return _count_is_unknown(case, unknown)
    best = max(complete, key=lambda generation: generation.cached.share or 0)
    advice = "Send each prompt again, or use longer prompts that share their opening."
    if any(generation.history.shared_share >= case.policy.hit_share for generation in complete):
        advice = "Prompts were repeated, so use longer prompts: the engine may cache only whole blocks."
    if best.labels.mode and not best.cached.tokens:
        advice += " If this mode has the cache off, mark it --reference."
    return (
        f"A hit needs {case.policy.hit_share:.0%} of the prompt to be cached, and the best was"
        f" {best.cached.tokens:,} of {best.cached.prompt_tokens:,} tokens. {advice}"
    )


def _count_is_unknown(case: Case, unknown: list[Generation]) -> str:
    advice = case.run.engine_of(unknown[0]).report_advice
    return f"No reply, counter or log line says how much of {counted(len(unknown), 'prompt')} was cached. {advice}"


def _why_uncompared(case: Case, question: Question, rest: list[Generation]) -> str:
    complete = list(filter(can_prove, rest))
    groups = [case.pairs.group_of[generation.id] for generation in complete]
    if 2 * len(complete) <= len(rest):
        return "Too few of them were complete and had text."
    if not any(group.comparable for group in groups):
        return "The requests are sampled. Send temperature 0 or a seed, or set [exactness] deterministic = true."
    if unknown := [generation for generation in complete if generation.cached.tokens is None]:
        return _count_is_unknown(case, unknown)
    if question is Question.BASELINE:
        return (
            "A cache hit is compared only with a hit, and a cold reply only with a cold one. Send both sides the same"
            " requests in the same order, from an empty cache, and have both report their cached tokens."
        )
    if set(complete) <= {crossing.hit for crossing in case.crossed}:
        return "The hits came from under another salt or load. Send each prompt again under its own."
    if any(group.other_weights for group in groups):
        return "Their references ran other weights. Use one model file in every mode."
    if any(group.unstable for group in groups):
        return "Their references disagree with each other."
    how = "after `receipt mark --mode off --reference`"
    if not all(hit.reported for hit in complete):
        how += ", or use `receipt replay --cold`"
    return f"Send the same requests with the cache off, {how}."


def too_little_in_common(case: Case, side: str, sent: list[Generation], answered: Collection[str]) -> Reason | None:
    """The finding that too few of the requests that one `side` was `sent` were also `answered` by the other."""
    requests = {generation.asked.key for generation in sent}
    common = sum(key in answered for key in requests)
    if is_enough(common, len(requests), case.policy):
        return None
    cause = f"{sentence(side)} shares {common:,} of its {counted(len(requests), 'request')} with the other side,"
    cause += f" and a pass needs {'at least one' if not common else f'{case.policy.compared_share:.0%}'}."
    unmet = [generation for generation in sent if generation.asked.key not in answered and case.run.holds(generation)]
    return TOO_LITTLE_IN_COMMON.found(cause, "Run one suite on both sides, with one seed and one model name.", unmet)


def _unmet_references(case: Case) -> Iterator[Reason]:
    """A suite that stopped sending its prompts to the candidate has tested only those that it did send."""
    answered = set()
    for group in case.pairs.groups:
        if group.references and any(_is_answered(g) and g.labels.role != "reference" for g in group.members):
            answered.add(group.references[0].asked.key)
    declared = grouped(filter(_is_answered, case.run.declared_references), lambda generation: generation.labels.mode)
    for mode, references in declared.items():
        if found := too_little_in_common(case, f"the reference mode {mode}", references, answered):
            yield found


def _is_answered(generation: Generation) -> bool:
    return generation.complete and not generation.labels.is_warm_up


def _thin_modes(case: Case) -> Iterator[Reason]:
    """One mode's coverage of the references says nothing about another's, so a mode that did far less is named."""
    compared = grouped(case.compared.by_candidate, lambda candidate: candidate.labels.mode)
    sizes = {mode: len({g.asked.key for g in compared[mode]}) for mode in case.run.modes.declared if mode in compared}
    most = max(sizes.values(), default=0)
    for mode, size in sizes.items():
        if size < THIN_SHARE * most:
            cause = f"The mode {mode} was compared on only {counted(size, 'request')}, and another mode on {most:,}."
            yield THIN_MODE.found(cause, f"The verdict says much less about {mode}.")
