"""Finds each candidate's references, and compares it with them."""

import re
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Literal

from receipt.auditors.generations import Generation
from receipt.auditors.policy import Policy
from receipt.auditors.run import Run, same_weights

STRENGTHS = ("text", "engine fingerprint", "token IDs", "logprobs")
LEAST_STRENGTH = {"text": 0, "tokens": 2, "logprobs": 3}
SHORT_FINGERPRINT = 12

Result = Literal["exact", "within_tolerance", "diverged"]


@dataclass(eq=False)
class Group:
    """Generations of one request on the same weights, with their references."""

    members: list[Generation]
    references: list[Generation]
    comparable: bool
    unstable: tuple[Generation, Generation] | None = None

    @property
    def good_references(self) -> list[Generation]:
        return [reference for reference in self.references if reference.outcome == "complete"]


@dataclass(eq=False)
class Comparison:
    candidate: Generation
    reference: Generation
    result: Result
    strength: int
    differs_in: str = ""


@dataclass
class Pairs:
    groups: list[Group] = field(default_factory=list)
    group_of: dict[int, Group] = field(default_factory=dict)
    comparisons: dict[int, Comparison] = field(default_factory=dict)  # by the candidate's id; negative controls too
    reference_ids: set[int] = field(default_factory=set)
    other_weights: set[int] = field(default_factory=set)  # requests whose only references ran other weights


def _aspects(generation: Generation, policy: Policy) -> dict[str, object]:
    """What is compared wherever both sides have it."""
    return {
        "text": generation.fingerprint,
        "token IDs": generation.ids_sha256,
        # Lists with gaps add no strength, but two of one length must still agree.
        f"the {generation.ids_seen} token IDs that both have": generation.seen_ids_sha256,
        "engine fingerprint": generation.engine_fingerprint and generation.engine_fingerprint[:SHORT_FINGERPRINT],
        "full engine fingerprint": generation.engine_fingerprint
        if len(generation.engine_fingerprint or "") > SHORT_FINGERPRINT
        else None,
        "completion tokens": generation.completion_tokens,
        "prompt tokens": generation.prompt_tokens,
        "logprobs": generation.logprobs_sha256 if policy.evidence == "logprobs" and generation.all_logprobs else None,
    }


def compare(candidate: Generation, reference: Generation, policy: Policy) -> Comparison:
    ours, theirs = _aspects(candidate, policy), _aspects(reference, policy)
    shared = [name for name in ours if ours[name] is not None and theirs.get(name) is not None]
    if differing := [name for name in shared if ours[name] != theirs[name]]:
        return Comparison(candidate, reference, "diverged", 0, differing[0])
    bit_equal = (
        candidate.all_logprobs and reference.all_logprobs and candidate.logprobs_sha256 == reference.logprobs_sha256
    )
    strength = 3 if bit_equal else max(STRENGTHS.index(name) for name in shared if name in STRENGTHS)
    return Comparison(candidate, reference, "exact", strength)


def _disagreement(references: list[Generation], policy: Policy) -> tuple[Generation, Generation] | None:
    first_seen: dict[str, tuple[object, Generation]] = {}
    for reference in references:
        for name, value in _aspects(reference, policy).items():
            if value is not None and first_seen.setdefault(name, (value, reference))[0] != value:
                return first_seen[name][1], reference
    return None


def _repeatable(run: Run, generation: Generation, policy: Policy) -> bool:
    engine = run.engine_of(generation)
    seeded = generation.seed is not None and not (generation.seed == 0 and engine.zero_seed_is_random)
    forced = generation.server and any(
        re.search(flag, run.servers[generation.server].command) for flag in engine.greedy
    )
    return bool(policy.deterministic or generation.greedy or seeded or forced)


def pair(run: Run, policy: Policy, outside: Run | None = None) -> Pairs:
    answers: dict[str, list[tuple[Generation, frozenset[str]]]] = defaultdict(list)
    requests: dict[tuple[str, frozenset[str]], list[Generation]] = defaultdict(list)
    for source in filter(None, (run, outside)):
        for generation in source.generations:
            if generation.fingerprint and generation.role != "negative_control":
                answers[generation.request_key].append((generation, source.models_of(generation)))
    for generation in run.generations:
        requests[generation.request_key, run.models_of(generation)].append(generation)
    pairs = Pairs()
    for (key, models), members in requests.items():
        usable = [generation for generation, theirs in answers[key] if same_weights(models, theirs)]
        references = _references(usable)
        if not references and _references([generation for generation, _ in answers[key]]):
            pairs.other_weights.update(member.id for member in members)
        served = [g for g in (*members, *references) if g.server and not g.foreign] or members
        one_a_server = {g.server: g for g in served}.values()
        group = Group(members, references, all(_repeatable(run, g, policy) for g in one_a_server))
        group.unstable = _disagreement(references, policy) if group.comparable else None
        pairs.groups.append(group)
        pairs.group_of |= dict.fromkeys((member.id for member in members), group)
        pairs.reference_ids.update(reference.id for reference in references if not reference.foreign)
    for group in pairs.groups:
        if group.references and group.comparable and not group.unstable:
            _compare_group(group, policy, pairs)
    return pairs


def _references(answers: list[Generation]) -> list[Generation]:
    declared = [g for g in answers if (g.cached_tokens == 0 if g.foreign else g.role == "reference")]
    return declared or [g for g in answers if g.cached_tokens == 0 and not g.foreign]


def _compare_group(group: Group, policy: Policy, pairs: Pairs) -> None:
    # They agree, so two references differ only in what they show. One of each kind says all that they can.
    kinds: dict[object, Generation] = {}
    for reference in group.references:
        shown = tuple(name for name, value in _aspects(reference, policy).items() if value is not None)
        kinds.setdefault((shown, reference.all_logprobs, not reference.logprobs_sha256, reference.stream), reference)
    own = {reference.id for reference in group.references if not reference.foreign}
    for member in group.members:
        if member.outcome == "complete" and member.id not in own and member.role != "reference":
            options = [compare(member, reference, policy) for reference in kinds.values()]
            pairs.comparisons[member.id] = max(
                options,
                key=lambda c: (
                    c.result == "diverged",
                    c.strength,
                    bool(c.reference.logprobs_sha256),
                    c.reference.stream == member.stream,
                ),
            )
