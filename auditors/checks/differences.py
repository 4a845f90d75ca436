"""The findings that are the same for every question. The checks `exactness` and `baseline` both give them."""

from collections.abc import Iterator, Sequence

from receipt.auditors.bundle.policy import Policy
from receipt.auditors.findings import Reason, Rule
from receipt.auditors.judge.agreement import Aspect, Strength, aspects, differing_fields
from receipt.auditors.judge.comparison import Comparison, Comparisons
from receipt.auditors.judge.divergence import Divergence
from receipt.auditors.judge.question import Grade
from receipt.auditors.run.generation import Generation, named
from receipt.schemas.wording import listed, sentence

WITHIN_TOLERANCE = Rule("within-tolerance", "warning", "Replies differ, but by no more than the policy's tolerance.")
WEAK_EVIDENCE = Rule("evidence-too-weak", "inconclusive", "Replies agree, but lack the evidence that the policy wants.")
NOT_BIT_EQUAL = Rule("not-bit-equal", "warning", "Replies have the same tokens, but their numbers differ a little.")

LEAST_STRENGTH = {"text": Strength.TEXT, "tokens": Strength.TOKEN_IDS, "logprobs": Strength.LOGPROBS}
UNREMARKABLE_GAP = 0.01  # a smaller gap is stated in the result, but is worth no warning
QUOTED = (Aspect.COMPLETION_TOKENS, Aspect.PROMPT_TOKENS, Aspect.ENGINE_FINGERPRINT)  # short enough to show


def describe_difference(comparison: Comparison, divergence: Divergence, names: tuple[str, str]) -> str:
    """Say how two replies differ, calling the reference and the candidate by these names."""
    reference, candidate = comparison.sides
    aspect, sentences = comparison.differs_in, []
    if wide := comparison.wide_gaps:
        sentences.append(f"{sentence(str(wide[0]))}, which no rounding explains.")
    if not aspect:
        sentences.append("The rest of the output is the same." if wide else "Their tokens are the same.")
    elif any(candidate.answer.texts) or any(reference.answer.texts):
        sentences.append(divergence.describe(*names))
    if aspect is Aspect.OTHER_FIELD:
        sentences.append(f"They differ in the field {listed(differing_fields(reference, candidate))}.")
    elif aspect in QUOTED:
        theirs, ours = _value_of(aspect, reference), _value_of(aspect, candidate)
        sentences.append(f"{sentence(aspect.value)}: {names[0]} {theirs}, {names[1]} {ours}.")
    elif aspect and aspect is not Aspect.TEXT:
        sentences.append(f"They differ in {aspect.value}.")
    return " ".join(sentences)


def _value_of(aspect: Aspect, generation: Generation) -> object:
    return next(value for (kind, _), value in aspects(generation, False).items() if kind is aspect)


def candidates_of(comparisons: Sequence[Comparison]) -> list[Generation]:
    """The replies that these comparisons grade."""
    return [comparison.candidate for comparison in comparisons]


def about_agreement(compared: Comparisons, policy: Policy) -> Iterator[Reason]:
    """What is worth saying of the replies that don't count as different."""
    other_side = compared.question.other_side
    if excused := candidates_of(compared.graded(Grade.WITHIN_TOLERANCE)):
        limit = f"the policy's tolerance of {policy.tolerance:g} nats"
        yield WITHIN_TOLERANCE.found(
            f"{sentence(named(excused))} differed from the {other_side}, within {limit}.", "", excused
        )
    least = LEAST_STRENGTH[policy.evidence]
    if weak := [comparison.candidate for comparison in compared.graded(Grade.EXACT) if comparison.strength < least]:
        cause = f"The policy wants {policy.evidence} as evidence, which {named(weak)} or the {other_side} lacks."
        yield WEAK_EVIDENCE.found(cause, "Ask the engine for them in every request.", weak)
