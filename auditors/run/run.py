"""Everything that one bundle shows, before any policy is applied."""

import re
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TypeVar

from receipt.auditors.bundle.exchanges import Exchange
from receipt.auditors.bundle.manifest import Manifest, Pin, Record
from receipt.auditors.bundle.reader import Bundle
from receipt.auditors.dialects import read_exchange, read_request
from receipt.auditors.dialects.reply import Reply
from receipt.auditors.dialects.request import Request
from receipt.auditors.run.cold_requests import ColdRequest, Lookalike
from receipt.auditors.run.generation import Generation
from receipt.auditors.run.labels import Block, InferredMode, Modes
from receipt.auditors.run.logs import Logs
from receipt.auditors.run.servers import Server
from receipt.auditors.run.steps import Step, read_step
from receipt.auditors.run.traffic import Flushed
from receipt.schemas.engines import IN_A_STEP, IN_PROCESS, UNKNOWN, Engine

WEIGHTS_SUFFIXES = (".gguf", ".ggml", ".safetensors", ".pt", ".pth", ".onnx", ".npz", ".engine", ".ninfer")
Item = TypeVar("Item")
Key = TypeVar("Key", bound=Hashable)


def grouped(items: Iterable[Item], key: Callable[[Item], Key]) -> dict[Key, list[Item]]:
    """The items by their key, in their order. A key that no item has gives an empty list."""
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return groups


@dataclass(frozen=True, eq=False)
class Run:
    """A recorded run. Bodies aren't kept in memory; `exchanges` reads again the few that a finding needs."""

    bundle: Bundle
    events: dict[str, list[Record]]  # by type
    servers: dict[int, Server]
    generations: list[Generation]  # in order of start
    flushes: list[Flushed]
    blocks: list[Block]
    modes: Modes
    logs: Logs
    cold_requests: Sequence[ColdRequest] = ()  # the controls and canaries
    lookalikes: Sequence[Lookalike] = ()
    inferred: dict[int, InferredMode] = field(default_factory=dict)  # by server; empty if the suite named any mode

    @property
    def manifest(self) -> Manifest:
        """What the bundle says about the run."""
        return self.bundle.manifest

    @property
    def complete(self) -> bool:
        """Whether the suite ran to its end, and was neither interrupted nor recovered after a crash."""
        return self.manifest.run.state == "complete"

    @cached_property
    def negative_controls(self) -> list[Generation]:
        """The generations of modes that were broken on purpose."""
        return [generation for generation in self.generations if generation.labels.role == "negative_control"]

    @cached_property
    def baseline_side(self) -> list[Generation]:
        """The generations of baseline modes, with the references and controls that are the baseline's alone.

        Those are the ones on its own servers. If the run has no other references, they serve the candidates too.
        """
        by_role = grouped(self.generations, lambda generation: generation.labels.role)
        own_servers = {g.server for g in by_role["baseline"]} - {g.server for g in by_role["candidate"]} - {None}
        own_references = [g for g in by_role["reference"] if g.server in own_servers]
        shared = len(own_references) == len(by_role["reference"])
        return by_role["baseline"] if shared else [*by_role["baseline"], *own_references]

    @cached_property
    def judged(self) -> list[Generation]:
        """All but negative controls, controls, canaries and the baseline's. Checks and counts start from this list."""
        exempt = {*self.negative_controls, *self.baseline_side, *(request.generation for request in self.cold_requests)}
        return [generation for generation in self.generations if generation not in exempt]

    @cached_property
    def declared_references(self) -> list[Generation]:
        """The generations that the suite said were cold."""
        return list(filter(self.is_declared_reference, self.judged))

    def is_declared_reference(self, generation: Generation) -> bool:
        """Whether the suite said that it was cold. A mode that was only inferred promises nothing."""
        return generation.labels.role == "reference" and not self.inferred

    @cached_property
    def _own(self) -> set[Generation]:
        return set(self.generations)

    def holds(self, generation: Generation) -> bool:
        """Whether it is one of this run's, so that its number means something here."""
        return generation in self._own

    @cached_property
    def on_server(self) -> dict[int | None, list[Generation]]:
        """The generations by their server's id."""
        return grouped(self.generations, lambda generation: generation.server)

    @cached_property
    def serving(self) -> list[Server]:
        """The servers that were sent at least one generation."""
        return [server for server in self.servers.values() if self.on_server[server.id]]

    @cached_property
    def steps(self) -> list[Step]:
        """The suite's recorded commands, with their results counted again."""
        return [read_step(self.bundle, event) for event in self.events["step"]]

    @cached_property
    def reply_steps(self) -> dict[int | None, Record]:
        """The event of each `receipt step --reply`, by the number that its generation has in `reported.step`."""
        return {event["reply"]: event for event in self.events["step"] if "reply" in event}

    @cached_property
    def _weight_files(self) -> list[Pin]:
        return [pin for pin in self.manifest.pins if pin.kind == "file" and pin.name.endswith(WEIGHTS_SUFFIXES)]

    @cached_property
    def pinned_weights(self) -> frozenset[str]:
        """The hashes of the weights that were named with --pin or in a step's command."""
        return frozenset(pin.identity for pin in self._weight_files)

    @cached_property
    def _step_weights(self) -> dict[int | None, frozenset[str]]:
        """A step ran the weights that its own command names."""
        pins = grouped(self._weight_files, lambda pin: (pin.step, pin.name.rpartition("/")[2]))
        found = {}
        for number, event in self.reply_steps.items():
            files = (re.split("[/=]", word)[-1] for word in event["command"])
            if weights := frozenset(pin.identity for file in files for pin in pins.get((event["name"], file), ())):
                found[number] = weights
        return found

    @cached_property
    def _blocks_in_time(self) -> dict[int | None, list[Block]]:
        blocks = sorted(self.blocks, key=lambda block: block.start_s)
        return grouped(blocks, lambda block: block.server) | {None: blocks}

    def blocks_on(self, server: int | None) -> list[Block]:
        """One server's blocks in order of time, or those of all servers if none is named."""
        return self._blocks_in_time[server]

    def block_at(self, time_s: float, server: int | None = None) -> Block | None:
        """The block in force at a time. What a server did while it started up belongs to its first block."""
        blocks = self.blocks_on(server or None)
        index = bisect_right(blocks, time_s, key=lambda block: block.start_s) - 1
        return blocks[max(index, 0)] if blocks and (server or index >= 0) else None

    def engine_of(self, generation: Generation) -> Engine:
        """What is known about the engine that was asked."""
        if generation.reported:
            return IN_A_STEP if generation.reported.step else IN_PROCESS
        return self.servers[generation.server].engine if generation.server else UNKNOWN

    def weights_of(self, generation: Generation) -> frozenset[str]:
        """The hashes of its server's weights, or else of the weights that were named with --pin."""
        return self.models_of(generation) or self.pinned_weights

    def models_of(self, generation: Generation) -> frozenset[str]:
        """The hashes of the weights that were asked. A refused request was meant for the last server to start."""
        if generation.server:
            return self.servers[generation.server].models
        if generation.reported:
            return self._step_weights.get(generation.reported.step, self.pinned_weights)
        started = [server for server in self.servers.values() if server.process.start_s <= generation.start_s]
        return started[-1].models if started else frozenset()

    def exchanges(self, ids: Collection[int] | None = None) -> Iterator[Exchange]:
        """Read these exchanges from the bundle again, or all of them."""
        if ids is None or ids:
            yield from self.bundle.exchanges(ids)

    def requests(self, ids: Collection[int]) -> Iterator[tuple[int, Request]]:
        """Read the requests of these generations again, each with its id. This is quicker than `exchanges`."""
        for exchange in self.bundle.exchanges(ids, replies=False) if ids else ():
            yield exchange.id, read_request(exchange)

    def from_replies(
        self, wanted: Collection[Generation], reduce: Callable[[Generation, Reply], Item]
    ) -> dict[Generation, Item]:
        """Read again the replies of those generations that are this run's, and keep what `reduce` makes of each.

        Only one reply is in memory at a time.
        """
        own = {generation.id: generation for generation in wanted if self.holds(generation)}

        def reduced(exchange: Exchange) -> tuple[Generation, Item]:
            return own[exchange.id], reduce(own[exchange.id], read_exchange(exchange)[1])

        return dict(map(reduced, self.exchanges(own.keys())))
