"""Finds the requests that are only timed, because the run sent their prompts again in a form that can be judged.

A benchmark's requests are often sampled, or ask for no logprobs. `receipt compare` times them as they are, and then
sends their prompts again, greedily and with logprobs, under a workload whose name begins with `untimed`.
"""

from receipt.auditors.bundle.policy import Policy
from receipt.auditors.run.generation import Generation
from receipt.auditors.run.run import Run, grouped

LEAST_RESENT = 8  # different requests, in each mode


def only_timed(run: Run, policy: Policy) -> set[Generation]:
    """The requests that resends stand in for. They are not compared, and count on neither side of the coverage."""
    found = set()
    for sent in grouped(run.judged, lambda generation: generation.labels.mode).values():
        resends = [generation for generation in sent if generation.labels.is_resend and generation.complete]
        if len({resend.asked.key for resend in resends}) < LEAST_RESENT:
            continue
        timed = [generation for generation in sent if not generation.labels.is_resend]
        with_logprobs = {generation.asked.key for generation in timed if generation.answer.logprobs.ranking}
        # Without logprobs, a greedy reply that differs by noise can't be told from one that differs by a fault.
        noise_is_tested = policy.allows_noise and bool(run.cold_requests)
        for generation in timed:
            is_sampled = not (generation.asked.greedy or generation.asked.seed is not None or policy.deterministic)
            lacks_logprobs = generation.asked.key not in with_logprobs and not generation.labels.is_warm_up
            if is_sampled or (noise_is_tested and lacks_logprobs):
                found.add(generation)
    return found
