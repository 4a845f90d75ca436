"""What a check is given, and the little that several checks share."""

from collections.abc import Callable, Iterable
from functools import cached_property

from receipt.auditors.claims import Tested, try_claims
from receipt.auditors.database import Database
from receipt.auditors.evidence import Evidence
from receipt.auditors.findings import listed
from receipt.auditors.generations import Generation


class Case(Evidence):
    @cached_property
    def database(self) -> Database:
        return Database(self)

    @cached_property
    def claims(self) -> list[Tested]:
        return try_claims(self.database, self.policy) if self.policy.claims else []

    def split_by_blame(self, flawed: Callable[[Generation], bool]) -> tuple[list[Generation], list[Generation]]:
        """The complete replies with a flaw: those that it counts against, and those where the reference has it too."""
        blamed: list[Generation] = []
        excused: list[Generation] = []
        for group in self.pairs.groups:
            complete = [g for g in group.members if g.outcome == "complete" and g.role != "negative_control"]
            if found := list(filter(flawed, complete)):
                references = group.good_references
                # A lone cold reply can't excuse itself, unless its mode was declared the reference.
                witnessed = len({*complete, *references}) > 1 or complete[0].role == "reference"
                # Sampled replies differ by chance, so one reference with the flaw is enough.
                alike = any if not group.comparable else all
                (excused if references and witnessed and alike(map(flawed, references)) else blamed).extend(found)
        return sorted(blamed, key=lambda g: g.id), sorted(excused, key=lambda g: g.id)


def ids(generations: Iterable[Generation]) -> tuple[int, ...]:
    return tuple(sorted({generation.id for generation in generations if not generation.foreign}))


def named(generations: Iterable[Generation]) -> str:
    numbers = ids(generations)
    return f"exchange{'s' * (len(numbers) != 1)} {listed(numbers)}"


def titled(generation: Generation) -> str:
    label = "of the references bundle" if generation.foreign else f"({generation.mode})" if generation.mode else ""
    return f"exchange {generation.id} {label}".strip()


def sentence(text: str) -> str:
    return text[:1].upper() + text[1:]
