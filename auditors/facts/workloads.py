"""Sets each workload of one run beside the same workload of another, and says which limit applies to them."""

from collections.abc import Iterable
from typing import NamedTuple

from receipt.auditors.bundle.policy import USUAL_SLOWDOWN, Policy
from receipt.auditors.judge.speed import UNLABELLED, Speed, compare_speed
from receipt.auditors.run.crowding import Crowding
from receipt.auditors.run.generation import Generation, Labels
from receipt.auditors.run.run import Run, grouped
from receipt.auditors.run.servers import same_known_weights

MACHINE = ("kernel", "machine", "cpu", "cores", "memory_bytes", "accelerators")


class Speeds(NamedTuple):
    """Every workload that two runs share, and the names of those that only one of them has."""

    shared: list[Speed]
    only_ours: list[str]
    only_theirs: list[str]
    same_machine: bool

    def limit(self, policy: Policy) -> float | None:
        """The ratio above which the run fails. Another machine may be slower, unless the policy says otherwise."""
        return policy.max_slowdown or (USUAL_SLOWDOWN if self.same_machine else None)

    def worst(self, limit: float | None = None) -> Speed | None:
        """The workload to name first: one that is over the limit, or else the one with the largest total."""

        def badness(speed: Speed) -> tuple[bool, bool, float]:
            over = limit is not None and speed.result(limit) == "slower"
            return over, bool(speed.change and speed.figures), speed.total.value if speed.total else 0

        return max(self.shared, key=badness, default=None)


def compare_runs(ours: Run, theirs: Run, hit_share: float = Policy.hit_share) -> Speeds:
    """Time each workload of each of our modes beside theirs. Requests on other weights are left out."""
    one_clock = ours.bundle is theirs.bundle
    on_both_sides = {g.id for g in ours.judged} & {g.id for g in theirs.judged} if one_clock else set()
    sides = [[g for g in run.judged if g.id not in on_both_sides] for run in (ours, theirs)]
    yardsticks = [[g for g in side if g.labels.is_yardstick] for side in sides]
    # What else `receipt qualify` sends depends on how fast the box is.
    our_work, their_work = map(by_workload, yardsticks if all(yardsticks) else sides)
    cells = []
    for workload, generations in our_work.items():
        for own in grouped(generations, lambda g: (g.labels.mode, ours.weights_of(g))).values():
            if others := _counterparts(own[0], ours.weights_of(own[0]), theirs, their_work.get(workload, [])):
                cells.append((workload, own, others))
    shared, our_crowding, their_crowding = [], Crowding(ours), Crowding(theirs)
    for workload, own, others in cells:
        crowding = our_crowding.during(own) / their_crowding.during(others)
        speed = compare_speed(own, others, hit_share, len(cells), one_clock, crowding)
        shared.append(speed._replace(workload=workload))
    only_ours = [name for name in our_work if name not in their_work]
    only_theirs = [name for name in their_work if name not in our_work]
    return Speeds(shared, only_ours, only_theirs, one_clock or _same_machine(ours, theirs))


def is_measured(workload: str) -> bool:
    """A warm-up is not timed, and nor is a request that was sent only to be compared."""
    labels = Labels(workload=workload)
    return not labels.is_warm_up and not labels.is_resend


def by_workload(generations: Iterable[Generation]) -> dict[str, list[Generation]]:
    """The generations of each workload, warm-ups aside. One that is part of a trace is in that workload too."""
    found: dict[str, list[Generation]] = {}
    for generation in generations:
        labels = generation.labels
        for name in dict.fromkeys([labels.workload or UNLABELLED, labels.trace]):
            if name and is_measured(name) and is_measured(labels.workload or UNLABELLED):
                found.setdefault(name, []).append(generation)
    return found


def _counterparts(like: Generation, weights: frozenset[str], run: Run, options: list[Generation]) -> list[Generation]:
    """Those of their `options` that have the same weights and role and, if any has, the same mode."""
    alike = []
    for option in options:
        if option.labels.role == like.labels.role and same_known_weights(weights, run.weights_of(option)):
            alike.append(option)
    return [option for option in alike if option.labels.mode == like.labels.mode] or alike


def _same_machine(ours: Run, theirs: Run) -> bool:
    """Whether nothing tells their machines apart. A server that the recorder couldn't identify may be anywhere."""

    def description(run: Run) -> object:
        machines = [run.manifest.environment, *run.manifest.nodes.values()]
        elsewhere = {server.process.address for server in run.serving if not server.command}
        return [[machine.get(fact) for fact in MACHINE] for machine in machines], elsewhere

    return bool(ours.manifest.environment.get("cores")) and description(ours) == description(theirs)
