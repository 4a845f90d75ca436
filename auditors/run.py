"""Everything that one bundle shows, read in one pass. Bodies aren't kept; the few that matter are read again."""

import re
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

from receipt.auditors.consistency import check_manifest, checked_events, checked_exchanges
from receipt.auditors.exchanges import Exchange
from receipt.auditors.findings import past_limit
from receipt.auditors.generations import Generation, read_generation
from receipt.auditors.labels import Block, Labels
from receipt.auditors.reader import Bundle, Record
from receipt.schemas import EXCHANGES, dialect_of, limits
from receipt.schemas.engines import UNKNOWN, Engine, Flush, engines, recognise

RECOGNITION_TRIES = 20
SIGN_BYTES = 2048
CODE_KINDS = ("executable", "library", "script")


class Scrape(NamedTuple):
    start_s: float
    end_s: float
    body: str


class Flushed(NamedTuple):
    id: int
    server: int | None
    end_s: float
    status: int | None
    succeeded: bool
    whole: bool
    model: str | None


@dataclass(eq=False)
class Server:
    id: int
    record: Record
    engine: Engine = UNKNOWN
    pins: list[Record] = field(default_factory=list)
    generations: list[Generation] = field(default_factory=list)
    blocks: list[Block] = field(default_factory=list)
    metrics: list[Scrape] = field(default_factory=list)
    info: list[str] = field(default_factory=list)
    tries: int = 0

    @property
    def command(self) -> str:
        return " ".join(self.record.get("command", ()))

    @cached_property
    def models(self) -> frozenset[str]:
        return frozenset(pin.get("sha256") or pin["value"] for pin in self.pins if pin["kind"] == "model")

    @cached_property
    def code(self) -> dict[str, frozenset[str]]:
        """Hashes by role. Libraries go by name, since which ones are loaded varies from start to start."""
        found = defaultdict(set)
        for pin in self.pins:
            if pin["kind"] in CODE_KINDS and (pin["kind"] == "library" or not pin.get("worker")):
                role = pin["name"].rpartition("/")[2] if pin["kind"] == "library" else f"the {pin['kind']}"
                found[role].add(pin.get("sha256") or pin["value"])
        return {role: frozenset(hashes) for role, hashes in found.items()}

    def code_differences(self, other: "Server") -> list[str]:
        shared = self.code.keys() & other.code.keys()
        loaded = {role for role in shared if not role.startswith("the ")}
        return sorted(
            r
            for r in shared
            if (self.code[r].isdisjoint(other.code[r]) if r in loaded else self.code[r] != other.code[r])
        )

    @property
    def binary(self) -> str | None:
        return min(self.code.get("the executable", ()), default=None)

    def notice(self, server_header: str, body: str) -> None:
        if self.engine is UNKNOWN and self.tries < RECOGNITION_TRIES:
            self.tries += 1
            self.engine = recognise(server_header=server_header, reply=f"{body[:SIGN_BYTES]}\n{body[-SIGN_BYTES:]}")


def same_weights(first: frozenset[str], second: frozenset[str]) -> bool:
    """One server may have loaded more than another, such as a draft model; it may not have loaded other weights."""
    return first <= second or second <= first


class Run:
    def __init__(self, bundle: Bundle) -> None:
        check_manifest(bundle)
        self.bundle = bundle
        self.predicate = bundle.predicate
        self.servers = {int(record["id"]): Server(int(record["id"]), record) for record in self.predicate["servers"]}
        self.events: dict[str, list[Record]] = defaultdict(list)
        self.generations: list[Generation] = []
        self.flushes: list[Flushed] = []
        self._kept_bytes = 0
        for pin in self.predicate["pins"]:
            if "server" in pin:
                self.servers[pin["server"]].pins.append(pin)
        for event in checked_events(bundle):
            self._keep(len(repr(event)))
            self.events[event["type"]].append(event)
            if event["type"] == "scrape" and event["status"] == 200 and event["body"]:
                self._scraped(
                    self.servers[event["server"]], event["kind"], Scrape(event["start_s"], event["t_s"], event["body"])
                )
        self.labels = Labels(self.events["mark"], self.predicate["servers"])
        for exchange in checked_exchanges(bundle):
            self._read(exchange)
        self.labels.finish()
        self.blocks = self.labels.blocks
        self._finish()

    @property
    def complete(self) -> bool:
        return bool(self.predicate["run"]["state"] == "complete")

    def _keep(self, size: int) -> None:
        self._kept_bytes += size + limits.RECORD_COST_BYTES
        if self._kept_bytes > limits.KEPT_BYTES:
            raise past_limit("The text of replies and scrapes", "KEPT_BYTES", "schema")

    def _scraped(self, server: Server, kind: str, scrape: Scrape) -> None:
        if kind == "metrics":
            server.metrics.append(scrape)
        else:
            server.info.append(scrape.body)
        if len(server.metrics) < 2 or kind == "info":
            server.notice("", scrape.body)

    def _read(self, exchange: Exchange) -> None:
        server, dialect = self.servers.get(exchange.server or 0), dialect_of(exchange.method, exchange.target)
        if server and server.engine is UNKNOWN and server.tries < RECOGNITION_TRIES and exchange.status == 200:
            server.notice(exchange.response.header("server") or "", exchange.response.text())
        generation = read_generation(exchange, dialect) if dialect else None
        if flush := _flush_of(exchange):
            succeeded = flush.succeeded(exchange.status, exchange.response.text())
            model = generation.model if generation else None
            self.flushes.append(
                Flushed(exchange.id, exchange.server, exchange.end_s, exchange.status, succeeded, flush.whole, model)
            )
        elif generation and generation.finish_reason != "load":  # Ollama's answer to a request with no prompt
            self.labels.label(generation, exchange.request)
            self.generations.append(generation)
            g = generation
            self._keep(
                sum(
                    len(text or "")
                    for text in (
                        *g.texts,
                        g.path,
                        g.model,
                        g.mode,
                        g.workload,
                        g.trace,
                        g.expected,
                        g.finish_reason,
                        g.engine_fingerprint,
                        str(g.trial),
                        *g.usage_keys,
                    )
                )
            )
            if server:
                server.generations.append(generation)
        elif server and exchange.method == "GET" and exchange.status == 200 and exchange.ended_by == "complete":
            kind = (
                "metrics"
                if exchange.path.endswith("/metrics")
                else "info"
                if exchange.path.endswith("server_info")
                else ""
            )
            if kind:  # the suite's own scrapes are evidence too
                self._keep(len(body := exchange.response.text()))
                self._scraped(server, kind, Scrape(exchange.start_s, exchange.end_s, body))

    def _finish(self) -> None:
        for generation in self.generations:
            generation.role = self.labels.role(generation.mode)
        for block in sorted(self.blocks, key=lambda block: block.start_s):
            if block.server:
                self.servers[block.server].blocks.append(block)
        for server in self.servers.values():
            server.metrics.sort()
            if server.engine is UNKNOWN:
                server.engine = engines().get(server.record.get("engine") or "") or recognise(command=server.command)
            ends = sorted(generation.end_s for generation in server.generations)
            for started, generation in enumerate(server.generations, start=1):
                generation.live = max(1, started - bisect_right(ends, generation.start_s))
            for generation, following in pairwise(server.generations):
                generation.overtaken = following.start_s < generation.end_s

    @cached_property
    def _blocks_in_time(self) -> list[Block]:
        return sorted(self.blocks, key=lambda block: block.start_s)

    def block_at(self, time_s: float, server: int | None = None) -> Block | None:
        """What a server did before its first block, such as starting up, belongs to that block."""
        blocks = self.servers[server].blocks if server else self._blocks_in_time
        index = bisect_right(blocks, time_s, key=lambda block: block.start_s) - 1
        return blocks[max(index, 0)] if blocks and (server or index >= 0) else None

    def engine_of(self, generation: Generation) -> Engine:
        return self.servers[generation.server].engine if generation.server else UNKNOWN

    def models_of(self, generation: Generation) -> frozenset[str]:
        if generation.server:
            return self.servers[generation.server].models
        started = [server for server in self.servers.values() if server.record["start_s"] <= generation.start_s]
        return started[-1].models if started else frozenset()  # a refused request was meant for the last one

    def exchanges(self, ids: Collection[int] | None = None) -> Iterator[Exchange]:
        if ids is None or ids:
            yield from map(Exchange, self.bundle.records(EXCHANGES, only=ids))


FLUSHES = [engine.flush for engine in engines().values() if engine.flush]


def _flush_of(exchange: Exchange) -> Flush | None:
    """By any engine's route: a flush sent to the wrong engine is worth a warning too."""
    for flush in FLUSHES:
        target = exchange.target if "?" in flush.path else exchange.path
        routed = exchange.method in flush.methods and target.endswith((flush.path, *flush.other_paths))
        if routed and re.search(flush.mark, exchange.response.text()[:SIGN_BYTES]):
            return flush
    return None
