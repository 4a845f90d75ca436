"""Gives each generation its mode, role, block, workload and trial, from marks and from its own headers."""

import math
from bisect import bisect_right
from collections import Counter
from dataclasses import dataclass, field, replace

from receipt.auditors.exchanges import Message
from receipt.auditors.generations import Generation, Role
from receipt.auditors.reader import Record

HEADER_ROLES: dict[str, Role] = {"reference": "reference", "negative-control": "negative_control"}


@dataclass(frozen=True)
class Marked:
    """The labels in force from one mark on."""

    mode: str | None = None
    mode_number: int = 0
    mode_s: float = 0.0
    workload: str | None = None
    trial: int | None = None


@dataclass(eq=False)
class Block:
    id: int
    mode: str | None
    server: int | None
    start_s: float
    generations: list[Generation] = field(default_factory=list)


class Labels:
    def __init__(self, marks: list[Record], servers: list[Record]) -> None:
        self._server_starts = {server["id"]: server["start_s"] for server in servers}
        self._times = [mark["t_s"] for mark in marks]
        self._states = [Marked()]
        self._blocks: dict[tuple[int, int | None, str | None], Block] = {}
        self.declared: dict[str, set[Role]] = {}  # every named mode, with the roles given to it
        self._control_since: dict[str, float] = {}
        self._first_s: dict[str, float] = {}  # when each mode had its first request
        self.blocks: list[Block] = []
        trials: Counter[str] = Counter()
        for mark in marks:
            state = self._states[-1]
            if "mode" in mark:
                state = replace(state, mode=mark["mode"], mode_number=state.mode_number + 1, mode_s=mark["t_s"])
                if mark.get("role") == "negative_control":
                    self._control_since.setdefault(mark["mode"], mark["t_s"])
                self.declared.setdefault(mark["mode"], set()).update([mark["role"]] if "role" in mark else [])
            if "workload" in mark:
                trials[mark["workload"]] += 1
                state = replace(state, workload=mark["workload"], trial=trials[mark["workload"]])
            self._states.append(state)

    def role(self, mode: str | None) -> Role:
        """A role that was given once holds for every block of the mode."""
        return max(self.declared.get(mode or "", ()), default="candidate")

    def label(self, generation: Generation, request: Message) -> None:
        marked = self._states[bisect_right(self._times, generation.start_s)]
        generation.mode = mode = request.header("x-receipt-mode") or marked.mode
        if mode:
            role = HEADER_ROLES.get(request.header("x-receipt-role") or "")
            self.declared.setdefault(mode, set()).update([role] if role else [])
            self._first_s.setdefault(mode, generation.start_s)
            if role == "negative_control":
                self._control_since[mode] = min(generation.start_s, self._control_since.get(mode, math.inf))
        generation.workload = request.header("x-receipt-workload") or marked.workload
        generation.trace = request.header("x-receipt-trace") or None
        if trial := request.header("x-receipt-trial"):
            generation.trial = int(trial) if trial.isdecimal() and len(trial) < 16 else trial
        elif generation.workload == marked.workload:
            generation.trial = marked.trial
        key = marked.mode_number, generation.server, mode
        if generation.server is None:  # a refused request belongs with its neighbours, not to a block of its own
            key = next((other for other in reversed(self._blocks) if other[::2] == key[::2]), key)
        if key not in self._blocks:
            began_s = max(marked.mode_s, self._server_starts.get(generation.server, 0.0))
            start_s = min(began_s, generation.start_s) if mode == marked.mode else generation.start_s
            self._blocks[key] = Block(0, mode, generation.server, start_s)
        self._blocks[key].generations.append(generation)

    def finish(self) -> None:
        """After the last generation."""
        for mode, since_s in self._control_since.items():
            if self._first_s.get(mode, math.inf) < since_s and len(self.declared[mode]) == 1:
                self.declared[mode].add("candidate")  # a later label must not excuse what has diverged
        marks = list({state.mode_number: state for state in self._states[1:] if state.mode}.values())
        started = {
            bisect_right(marks, start_s, key=lambda mark: mark.mode_s): server
            for server, start_s in self._server_starts.items()
        }
        used = {number for number, _, _ in self._blocks}
        for mark in marks:
            if (number := mark.mode_number) not in used:  # a claim on every block must see one that sent nothing
                self._blocks[number, None, mark.mode] = Block(0, mark.mode, started.get(number), mark.mode_s)
        self.blocks = [self._blocks[key] for key in sorted(self._blocks, key=lambda key: key[0])]
        for number, block in enumerate(self.blocks, start=1):
            block.id = number
            for generation in block.generations:
                generation.block = number
