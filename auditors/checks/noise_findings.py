"""The noise test's part of the `exactness` check."""

from collections.abc import Iterator

from receipt.auditors.case import Case
from receipt.auditors.findings import Reason, Rule
from receipt.auditors.judge.comparison import Comparison
from receipt.auditors.judge.gaps import Measure
from receipt.auditors.judge.noise_limits import FLOOR_NATS
from receipt.auditors.judge.question import Grade
from receipt.auditors.run.generation import Generation, named
from receipt.auditors.run.run import grouped

UNUSABLE = Rule("controls-unusable", "warning", "Requests that look like controls can't serve as such.")
UNMEASURED = Rule("top-logprobs-missing", "inconclusive", "Hits on a noisy engine lack real top logprobs.")


def noise_reasons(case: Case) -> Iterator[Reason]:
    """What the test found, and what kept it from being made."""
    yield from case.noise.reasons
    for objection, alike in grouped(case.run.lookalikes, lambda lookalike: lookalike.objection).items():
        refused = [lookalike.generation for lookalike in alike]
        why, advice = objection.value
        yield UNUSABLE.found(f"The controls in {named(refused)} can't be used, because {why}.", advice, refused)
    if case.noise.distances.controls and (unmeasured := _unmeasured_hits(case)):
        cause = f"The controls can't clear {named(unmeasured)}: they or their references have no real top logprobs."
        yield UNMEASURED.found(cause, "Ask for top logprobs in every request, taken before sampling.", unmeasured)


def _unmeasured_hits(case: Case) -> list[Generation]:
    """The hits with equal text that escape the test, although there is reason to think that their logprobs moved."""
    hits = [comparison for hit in case.hits if (comparison := case.compared.get(hit))]
    escaping = [hit for hit in hits if not hit.distance and hit.grade is Grade.EXACT]
    if len(escaping) == len(hits) and any(control.largest > FLOOR_NATS for control in case.noise.distances.controls):
        return [hit.candidate for hit in escaping]
    return [
        hit.candidate
        for hit in escaping
        if any(gap.measure is Measure.LOGPROBS and gap.size > FLOOR_NATS for gap in hit.gaps)
    ]


def is_left_to_noise_test(case: Case, comparison: Comparison) -> bool:
    """Whether the noise test has a finding on this divergence, so that it needs none of its own."""
    if comparison.candidate in case.noise.beyond:
        distance = case.noise.distance_of[comparison.candidate]
        return not comparison.differs_in or distance.logprobs_explain
    return case.policy.allows_noise and case.noise.could_excuse(comparison.candidate)


def why_not_noise(case: Case, comparison: Comparison) -> str:
    """A sentence for a divergence's finding, on why the engine's arithmetic doesn't excuse it."""
    candidate = comparison.candidate
    if not case.policy.allows_noise:
        setting = 'evidence = "logprobs"' if case.policy.noise else "noise = false"
        return f"The policy demands exactness ({setting}), so no controls can excuse this."
    if candidate.reported and not case.noise.distances.controls:
        if candidate.reported.step:
            return "A step's output has no logprobs, so nothing can show this to be the engine's noise."
        return "If this engine isn't bit-exact, report controls as docs/recording.md describes."
    if not case.noise.distances.controls:
        return (
            "If this engine isn't bit-exact, run `receipt probe` or `receipt replay` with --controls to tell its noise"
            " from a fault."
        )
    if candidate not in case.noise.distance_of:
        return "The controls can't excuse this, because one of the two replies has no top logprobs."
    if not candidate.asked.greedy:
        return "The controls can't excuse a sampled reply. Send the request with temperature 0."
    return "Noise can't explain this, because the replies don't part at a token that each side's own logprobs prefer."
