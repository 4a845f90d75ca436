"""Finds each request's references, and compares its other replies with them."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

from receipt.auditors.bundle.policy import Policy
from receipt.auditors.judge.agreement import aspects, differing_fields
from receipt.auditors.judge.comparison import Comparison, compare
from receipt.auditors.judge.question import Question
from receipt.auditors.judge.resends import only_timed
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

    @cached_property
    def good_references(self) -> list[Generation]:
        """The references that have output."""
        return [reference for reference in self.references if reference.complete]


@dataclass(frozen=True)
class Pairs:
    """The requests of a run, each with its references."""

    groups: list[Group]
    only_timed: set[Generation]  # resends stand in for these, so their groups are not comparable

    @cached_property
    def group_of(self) -> dict[int, Group]:
        """The group of each judged generation, by its id."""
        return {member.id: group for group in self.groups for member in group.members}

    @cached_property
    def references(self) -> set[Generation]:
        """Every generation that serves as a reference, from this bundle or another."""
        return {reference for group in self.groups for reference in group.references}


def sources(run: Run, outside: Run | None) -> list[Run]:
    """The runs that references may come from. One given with --references must have run the same build and model."""
    return [run, outside] if outside and not pin_disagreements(run, outside) else [run]


def pair(generations: list[Generation], runs: list[Run], policy: Policy) -> Pairs:
    """Group these generations of the first run by their request, and find references for them in any of the runs."""
    run, timed = runs[0], only_timed(runs[0], policy) if generations else set()
    answers: dict[tuple[str, bool], list[tuple[Generation, frozenset[str]]]] = defaultdict(list)
    for source in runs if generations else ():
        for generation in source.judged:
            if generation.answer.fingerprint:
                answers[generation.asked.key, generation in timed].append((generation, source.models_of(generation)))
    groups = []
    for (key, is_timed, _), members in grouped(
        generations, lambda g: (g.asked.key, g in timed, run.models_of(g))
    ).items():
        group = _group(run, policy, members, answers[key, is_timed])
        groups.append(replace(group, comparable=False, unstable=None) if is_timed else group)
    return Pairs(groups, timed)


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
    references = _references([generation for generation, theirs in answers if same_weights(models, theirs)], run)
    other_weights = not references and bool(_references([generation for generation, _ in answers], run))
    served = [g for g in (*members, *references) if g.server and not g.foreign] or members
    comparable = policy.deterministic or all(_repeatable(run, g) for g in {g.server: g for g in served}.values())
    unstable = _disagreement(references, policy.bit_exact) if comparable else None
    if unstable and run.inferred and (off := [g for g in references if not g.foreign and g.labels.role == "reference"]):
        # While all the cold replies agree, any of them will do. Once they don't, the cache-off servers decide.
        references, unstable = off, _disagreement(off, policy.bit_exact)
    return Group(members, references, comparable, unstable, other_weights)


def _references(answers: list[Generation], run: Run) -> list[Generation]:
    """Replies of a reference mode, and cold ones from another bundle. Failing those, replies measured cold."""
    declared = [g for g in answers if (g.cached.tokens == 0 if g.foreign else run.is_declared_reference(g))]
    return declared or [g for g in answers if g.cached.tokens == 0] or _first_step(answers)


def _first_step(answers: list[Generation]) -> list[Generation]:
    """A step seldom has a cached count, so its first run stands in. That can show a fault, but never gives a pass."""
    return [g for g in answers[:1] if g.reported and g.reported.step and g.cached.tokens is None and not g.foreign]


def _repeatable(run: Run, generation: Generation) -> bool:
    engine, asked = run.engine_of(generation), generation.asked
    seeded = asked.seed is not None and not (asked.seed == 0 and engine.zero_seed_is_random)
    command = run.servers[generation.server].command if generation.server else ""
    return asked.greedy or seeded or any(re.search(flag, command) for flag in engine.greedy)


def _disagreement(references: list[Generation], bit_exact: bool) -> tuple[Generation, Generation] | None:
    first_seen: dict[object, tuple[object, Generation]] = {}
    first_asking: dict[bytes, Generation] = {}
    for reference in references:
        for key, value in aspects(reference, bit_exact).items():
            if first_seen.setdefault(key, (value, reference))[0] != value:
                return first_seen[key][1], reference
        if differing_fields(alike := first_asking.setdefault(reference.asked.reporting, reference), reference):
            return alike, reference
    return None


def compare_with_references(pairs: Pairs, policy: Policy) -> Iterator[Comparison]:
    """Compare each reply whose references agree with each other."""
    for group in pairs.groups:
        if not group.references or not group.comparable or group.unstable:
            continue
        references, kinds = set(group.references), _one_of_each_kind(group.references, policy.bit_exact)
        for member in group.members:
            if member.complete and member not in references and member.labels.role != "reference":
                options = (compare(reference, member, Question.REFERENCE, policy.bit_exact) for reference in kinds)
                yield max(options, key=_telling)


def _one_of_each_kind(references: list[Generation], bit_exact: bool) -> list[Generation]:
    """References that agree differ only in the evidence that they offer, so one of each kind is enough."""
    kinds: dict[object, Generation] = {}
    for g in references:
        evidence = *aspects(g, bit_exact), g.answer.all_logprobs, not g.answer.logprobs_sha256, g.asked.reporting
        kinds.setdefault(evidence, g)
    return list(kinds.values())


def _telling(comparison: Comparison) -> tuple[int, ...]:
    """A difference tells more than any agreement. Then comes the reference that gives the most evidence."""
    reference, candidate = comparison.sides
    alike = reference.asked.reporting == candidate.asked.reporting, reference.asked.stream == candidate.asked.stream
    return comparison.differs_in is not None, comparison.strength, bool(reference.answer.logprobs.measured), *alike
