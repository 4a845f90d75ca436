"""A server: which engine it is, what it had loaded, and what it said about itself."""

import re
from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from receipt.auditors.bundle.manifest import Pin, Process
from receipt.auditors.run.generation import Generation
from receipt.schemas.engines import Engine

# llama.cpp calls its version `build_info`. The others that state one call it `version`.
STATED_VERSIONS = [re.compile(rf'"{key}"\s*:\s*"([^"]{{1,80}})"') for key in ("build_info", "version")]


class Scrape(NamedTuple):
    """One reading of a server's counters."""

    start_s: float
    end_s: float
    body: str


class Code(NamedTuple):
    """A part of a server's program. Only libraries go by name, because a server has many."""

    kind: str
    name: str = ""

    def __str__(self) -> str:
        return self.name or f"the {self.kind}"


EXECUTABLE, SCRIPT, IMAGE = Code("executable"), Code("script"), Code("image")


@dataclass(frozen=True, eq=False)
class Server:
    """One start of an engine. A restart on the same port is another server."""

    id: int
    process: Process
    engine: Engine
    pins: list[Pin]
    metrics: list[Scrape]  # in order of time
    info: list[str]  # the bodies of its replies about its own settings

    @property
    def command(self) -> str:
        """Its command line; empty if the recorder couldn't identify the process."""
        return " ".join(self.process.command)

    @cached_property
    def models(self) -> frozenset[str]:
        """The hashes of its weights."""
        return frozenset(pin.identity for pin in self.pins if pin.kind == "model")

    @cached_property
    def code(self) -> dict[Code, set[str]]:
        """The hashes of each part of its program."""
        found = defaultdict(set)
        for pin in self.pins:
            if pin.kind == "library":
                found[Code(pin.kind, pin.name.rpartition("/")[2])].add(pin.identity)
            elif Code(pin.kind) in (EXECUTABLE, SCRIPT, IMAGE) and not pin.worker:
                found[Code(pin.kind)].add(pin.identity)
        return dict(found)

    @cached_property
    def version(self) -> str | None:
        """The version that it states, or else that of its Python package."""
        for pattern in STATED_VERSIONS:
            for body in self.info:
                if stated := pattern.search(body):
                    return stated[1]
        package = self.engine.name.lower().replace("-", "_")
        packages = (pin for pin in self.pins if pin.kind == "package")
        return next((pin.value for pin in packages if pin.name.lower().replace("-", "_") == package), None)

    @property
    def binary(self) -> str | None:
        """The hash of its executable."""
        return min(self.code.get(EXECUTABLE, ()), default=None)

    @property
    def scripts(self) -> list[str]:
        """The hashes of the scripts that its executable ran."""
        return sorted(self.code.get(SCRIPT, ()))

    def same_build(self, other: "Server") -> bool:
        """Whether no pin shows that the two ran other weights or other code."""
        return same_weights(self.models, other.models) and not self.code_differences(other)

    @cached_property
    def has_other_tier(self) -> bool:
        """Whether its settings or counters show a cache outside its own memory, such as on a disk or another host."""
        return self._shows(self.engine.other_tier)

    @cached_property
    def cache_is_off(self) -> bool:
        """Whether its settings show that it has no cache at all."""
        return self._shows(self.engine.cache_off) and not (self.has_other_tier or self._shows(self.engine.cache_on))

    def is_overridden(self, generation: Generation) -> bool:
        """Whether the request asks for the cache in a way that counts for more than this server's settings."""
        return any(name in generation.asked.cache_on_fields for name in self.engine.cache_on_fields)

    def _shows(self, patterns: list[str]) -> bool:
        settings = [self.command, *self.info, *(scrape.body for scrape in (*self.metrics[:1], *self.metrics[-1:]))]
        settings += [f"{name}={value}" for name, value in (self.process.variables or {}).items()]
        return any(re.search(pattern, text) for pattern in patterns for text in settings)

    def code_differences(self, other: "Server") -> list[Code]:
        """The parts that both have and that differ.

        The libraries that get loaded vary from start to start, so two of one name differ only if they share no hash.
        """
        both = ((part, ours, other.code[part]) for part, ours in self.code.items() if part in other.code)
        return [part for part, ours, theirs in both if (ours.isdisjoint(theirs) if part.name else ours != theirs)]


def same_weights(first: frozenset[str], second: frozenset[str]) -> bool:
    """Whether two servers ran one model. One of them may have loaded more, such as a draft model."""
    return first <= second or second <= first


def same_known_weights(first: frozenset[str], second: frozenset[str]) -> bool:
    """Like `same_weights`, but False if only one side's weights are known."""
    return bool(first) == bool(second) and same_weights(first, second)
