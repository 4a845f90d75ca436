"""Finds each request's references, and compares its other replies with them."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from receipt.auditors.bundle.policy import Policy
from receipt.auditors.judge.agreement import Comparison, aspects, compare_pair, differing_fields
from receipt.auditors.run.generation import Generation
from receipt.auditors.run.run import Run, grouped
from receipt.auditors.run.servers import same_weights


@dataclass(frozen=True, eq=False)
class Group:
    """The generations of one request on one set of weights, with their references."""

    members: list[Generation]
    references: list[Generation]
    comparable: bool  # the request is greedy or seeded, so its replies should be equal
    unstable: tuple[Generation, Generation] | None  # two references that disagree
    other_weights: bool  # its only references ran other weights

    @property
    def good_references(self) -> list[Generation]:
        """The references that have output."""
        return [reference for reference in self.references if reference.complete]


@dataclass(frozen=True)
class Pairs:
    """The groups and comparisons of a run. Negative controls are compared too, but kept apart."""

    groups: list[Group]
    compared: list[Comparison]  # in order of the candidate's id
    negative_controls: list[Comparison]

    @cached_property
    def group_of(self) -> dict[int, Group]:
        """The group of each judged generation, by its id."""
        return {member.id: group for group in self.groups for member in group.members}

    @cached_property
    def comparisons(self) -> dict[int, Comparison]:
        """Every comparison by its candidate's id, negative controls included."""
        return {comparison.candidate.id: comparison for comparison in (*self.compared, *self.negative_controls)}

    @cached_property
    def references(self) -> set[Generation]:
        """Every generation that serves as a reference, from this bundle or another."""
        return {reference for group in self.groups for reference in group.references}


def pair(run: Run, policy: Policy, outside: Run | None = None) -> Pairs:
    """Pair a run's requests. References may also come from `outside`, unless it ran another build or model."""
    sources = [run, outside] if outside and not pin_disagreements(run, outside) else [run]
    answered = [(g, source.models_of(g)) for source in sources for g in source.judged if g.answer.fingerprint]
    answers = grouped(answered, lambda answer: answer[0].asked.key)

    def groups_of(generations: list[Generation]) -> list[Group]:
        requests = grouped(generations, lambda generation: (generation.asked.key, run.models_of(generation)))
        return [_group(run, policy, members, answers[key]) for (key, _), members in requests.items()]

    def comparisons_in(groups: list[Group]) -> list[Comparison]:
        found = (comparison for group in groups for comparison in _comparisons(group, policy.evidence == "logprobs"))
        return sorted(found, key=lambda comparison: comparison.candidate.id)

    groups = groups_of(run.judged)
    return Pairs(groups, comparisons_in(groups), comparisons_in(groups_of(run.negative_controls)))


def pin_disagreements(run: Run, outside: Run) -> list[str]:
    """What keeps another bundle's servers from standing in for this one's. Empty if nothing does."""
    reasons: set[str] = set()
    for theirs in outside.serving:
        options: list[list[object]] = [
            [*([] if same_weights(ours.models, theirs.models) else ["the weights"]), *ours.code_differences(theirs)]
            for ours in run.serving
        ]
        closest: list[object] = min(options, key=len, default=[])
        reasons.update(map(str, closest))
    return sorted(reasons)


def _group(
    run: Run, policy: Policy, members: list[Generation], answers: list[tuple[Generation, frozenset[str]]]
) -> Group:
    models = run.models_of(members[0])
    references = _references([generation for generation, theirs in answers if same_weights(models, theirs)])
    other_weights = not references and bool(_references([generation for generation, _ in answers]))
    served = [g for g in (*members, *references) if g.server and not g.foreign] or members
    comparable = policy.deterministic or all(_repeatable(run, g) for g in {g.server: g for g in served}.values())
    unstable = _disagreement(references, policy.evidence == "logprobs") if comparable else None
    if (
        unstable
        and run.inferred
        and (off := [g for g in references if not g.foreign and run.role_of(g) == "reference"])
    ):
        # While all the cold replies agree, any of them will do. Once they don't, the cache-off servers decide.
        references, unstable = off, _disagreement(off, policy.evidence == "logprobs")
    return Group(members, references, comparable, unstable, other_weights)


def _references(answers: list[Generation]) -> list[Generation]:
    """Replies of a reference mode, and cold ones from another bundle. Failing those, replies measured cold."""
    declared = [g for g in answers if (g.cached.tokens == 0 if g.foreign else g.labels.role == "reference")]
    return declared or [g for g in answers if g.cached.tokens == 0] or _first_step(answers)


def _first_step(answers: list[Generation]) -> list[Generation]:
    """A step seldom has a cached count, so its first run stands in. That can show a fault, but never gives a pass."""
    return [g for g in answers[:1] if g.reported and g.reported.step and g.cached.tokens is None and not g.foreign]


def _repeatable(run: Run, generation: Generation) -> bool:
    engine, asked = run.engine_of(generation), generation.asked
    seeded = asked.seed is not None and not (asked.seed == 0 and engine.zero_seed_is_random)
    command = run.servers[generation.server].command if generation.server else ""
    return asked.greedy or seeded or any(re.search(flag, command) for flag in engine.greedy)


def _disagreement(references: list[Generation], with_logprobs: bool) -> tuple[Generation, Generation] | None:
    first_seen: dict[object, tuple[object, Generation]] = {}
    first_asking: dict[bytes, Generation] = {}
    for reference in references:
        for key, value in aspects(reference, with_logprobs).items():
            if first_seen.setdefault(key, (value, reference))[0] != value:
                return first_seen[key][1], reference
        if differing_fields(alike := first_asking.setdefault(reference.asked.reporting, reference), reference):
            return alike, reference
    return None


def _comparisons(group: Group, with_logprobs: bool) -> Iterator[Comparison]:
    if not group.references or not group.comparable or group.unstable:
        return
    # The references agree, so one comparison for each kind of evidence is enough.
    kinds: dict[object, Generation] = {}
    for g in group.references:
        evidence = *aspects(g, with_logprobs), g.answer.all_logprobs, not g.answer.logprobs_sha256, g.asked.reporting
        kinds.setdefault(evidence, g)
    references = set(group.references)
    for member in group.members:
        if member.complete and member not in references and member.labels.role != "reference":
            yield max((compare_pair(member, reference, with_logprobs) for reference in kinds.values()), key=_telling)


def _telling(comparison: Comparison) -> tuple[int, ...]:
    """A difference tells more than any agreement. Then comes the reference that gives the most evidence."""
    candidate, reference, differs_in, strength = comparison
    alike = reference.asked.reporting == candidate.asked.reporting, reference.asked.stream == candidate.asked.stream
    return differs_in is not None, strength, bool(reference.answer.logprobs.measured), *alike
