"""Gives each generation its mode, role, block, workload and trial, from the suite's marks and its own headers."""

import math
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from receipt.auditors.bundle.manifest import Process, Record
from receipt.auditors.run.generation import Generation, Labels, Role


class Marked(NamedTuple):
    """The labels that are in force from one mark until the next."""

    mode: str | None = None
    mode_number: int = 0  # how many marks have named a mode so far
    mode_s: float = 0.0
    workload: str | None = None
    trial: int | None = None


class Block(NamedTuple):
    """A stretch of one mode on one server."""

    id: int
    mode: str | None
    server: int | None
    start_s: float


class InferredMode(NamedTuple):
    """A mode that the suite didn't name: the servers that had one configuration. See `inferred_modes.py`."""

    name: str
    original_name: str  # before the policy renamed it
    is_reference: bool


class Modes(NamedTuple):
    """Every named mode, with the roles that it was given. More than one role is a contradiction."""

    declared: dict[str, set[Role]]
    inferred_references: frozenset[str] = frozenset()  # in a run that named no mode

    def role(self, mode: str | None) -> Role:
        """A role that was given once holds for every block of the mode."""
        if mode in self.inferred_references:
            return "reference"
        return max(self.declared.get(mode or "", ()), default="candidate")


def label(
    generations: list[Generation], marks: list[Record], servers: list[Process]
) -> tuple[list[Generation], list[Block], Modes]:
    """The generations with their labels settled, and the blocks and modes that they fall into."""
    states, times = list(_states(marks)), [mark["t_s"] for mark in marks]
    marked = [states[bisect_right(times, generation.start_s)] for generation in generations]
    labels = [_merged(generation.labels, state) for generation, state in zip(generations, marked, strict=True)]
    modes = _modes(marks, [(g.start_s, own) for g, own in zip(generations, labels, strict=True)])
    blocks, numbers = _blocks(generations, marked, states, {server.id: server.start_s for server in servers})
    labelled = [
        replace(generation, labels=own._replace(role=modes.role(own.mode), block=number))
        for generation, own, number in zip(generations, labels, numbers, strict=True)
    ]
    return labelled, blocks, modes


def _states(marks: list[Record]) -> Iterator[Marked]:
    trials: Counter[str] = Counter()
    yield (state := Marked())
    for mark in marks:
        if "mode" in mark:
            state = state._replace(mode=mark["mode"], mode_number=state.mode_number + 1, mode_s=mark["t_s"])
        if "workload" in mark:
            trials[mark["workload"]] += 1
            state = state._replace(workload=mark["workload"], trial=trials[mark["workload"]])
        yield state


def _merged(own: Labels, marked: Marked) -> Labels:
    """A request's own headers count for more than the marks."""
    workload = own.workload or marked.workload
    trial = marked.trial if own.trial is None and workload == marked.workload else own.trial
    return own._replace(mode=own.mode or marked.mode, workload=workload, trial=trial)


def _modes(marks: list[Record], requests: list[tuple[float, Labels]]) -> Modes:
    declared: dict[str, set[Role]] = defaultdict(set)
    exempt_since: dict[str, float] = defaultdict(lambda: math.inf)
    given = [(mark["t_s"], mark["mode"], mark.get("role", "candidate")) for mark in marks if "mode" in mark]
    for time_s, mode, role in given + [(time_s, own.mode, own.role) for time_s, own in requests if own.mode]:
        declared[mode] |= {role} - {"candidate"}
        if role in ("baseline", "negative_control"):
            exempt_since[mode] = min(time_s, exempt_since[mode])
    for time_s, own in requests:
        # A mode that is called a baseline or a negative control only after it has sent requests can't excuse them.
        if own.mode and declared[own.mode] in ({"baseline"}, {"negative_control"}) and time_s < exempt_since[own.mode]:
            declared[own.mode].add("candidate")
    return Modes(dict(declared))


def _blocks(
    generations: list[Generation], marked: list[Marked], states: list[Marked], server_starts: dict[int, float]
) -> tuple[list[Block], list[int]]:
    """The blocks in order, and the number of each generation's block."""
    found: dict[tuple[int, int | None, str | None], Block] = {}
    keys = []
    for generation, state in zip(generations, marked, strict=True):
        mode, server = generation.labels.mode or state.mode, generation.server
        key = state.mode_number, server, mode
        if server is None:  # a refused request belongs with its neighbours, not in a block of its own
            key = next((other for other in reversed(found) if other[::2] == key[::2]), key)
        began_s = max(state.mode_s, server_starts.get(server or 0, 0.0)) if mode == state.mode else math.inf
        found.setdefault(key, Block(0, mode, server, min(began_s, generation.start_s)))
        keys.append(key)
    # A block that was sent nothing is listed too, so that a claim about every block can't overlook it.
    marks = list({state.mode_number: state for state in states if state.mode}.values())
    started = {bisect_right(marks, at_s, key=lambda m: m.mode_s): server for server, at_s in server_starts.items()}
    used = {number for number, _, _ in found}
    for mark in marks:
        if (number := mark.mode_number) not in used:
            found[number, None, mark.mode] = Block(0, mark.mode, started.get(number), mark.mode_s)
    numbers = {key: number for number, key in enumerate(sorted(found, key=lambda key: key[0]), start=1)}
    return [found[key]._replace(id=number) for key, number in numbers.items()], [numbers[key] for key in keys]
