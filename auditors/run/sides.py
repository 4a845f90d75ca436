"""A run that has a baseline mode holds two sides: the candidates and the baseline. This turns it to the other side."""

from dataclasses import replace

from receipt.auditors.run.generation import Role
from receipt.auditors.run.labels import Modes
from receipt.auditors.run.reading import with_controls
from receipt.auditors.run.run import Run

SWAPPED: dict[Role, Role] = {"baseline": "candidate", "candidate": "baseline"}


def baseline_as_candidate(run: Run) -> Run:
    """The same run with those two roles swapped, so that the baseline is audited by the rules for a candidate."""
    generations = [
        replace(g, labels=g.labels._replace(role=SWAPPED.get(g.labels.role, g.labels.role))) for g in run.generations
    ]
    roles = {mode: SWAPPED.get(run.modes.role(mode), run.modes.role(mode)) for mode in run.modes.declared}
    declared: dict[str, set[Role]] = {mode: {role} for mode, role in roles.items() if role != "negative_control"}
    return with_controls(replace(run, generations=generations, modes=Modes(declared)))
