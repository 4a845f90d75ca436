"""The recorder's background thread: it follows servers and logs, and takes scrapes and samples."""

import os
import queue
import threading
from collections.abc import Callable
from functools import partial

from receipt.capture.addresses import Destination, parse_url
from receipt.capture.options import Options
from receipt.capture.watch.bypass import SCAN_S, Bypasses
from receipt.capture.watch.logs import LogFiles
from receipt.capture.watch.samples import sample
from receipt.capture.watch.scrapes import is_up
from receipt.capture.watch.servers import Server, Servers
from receipt.journal.folder import Journal
from receipt.pins import system
from receipt.pins.hashing import Hasher
from receipt.pins.sensors.sampler import Sampler, Source, interval_s

TICK_S = 0.05
# The time between two looks at a server. It grows, because most files and workers are loaded early.
MIN_INSPECT_S, MAX_INSPECT_S = 0.1, 5.0


class Watcher:
    def __init__(self, journal: Journal, options: Options, warn: Callable[[str], None], sensors: list[Source]) -> None:
        self._journal, self._options, self._warn = journal, options, warn
        self._lock = threading.RLock()
        self._news: queue.SimpleQueue[Callable[[], object] | None] = queue.SimpleQueue()
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._due_s = {"tick": 0.0, "interval": 0.0, "scan": SCAN_S}
        self._bypasses = Bypasses(journal)
        self._logs = LogFiles(journal, options.log, outside=str(journal.folder))
        self.own_ports = self._bypasses.own_ports
        self.hasher = Hasher(journal)
        self.servers = Servers(journal, options, self.hasher, self._logs, self._bypasses)
        self._sensors = Sampler(journal, sensors, self.servers.pids)

    def start(self) -> None:
        for destination in map(parse_url, self._options.upstream):
            self.servers.expect(destination)
            if is_up(destination, self.own_ports):
                self._guarded(partial(self.servers.reached, destination, self._journal.now()))
        self.boundary()
        self._sensors.start()
        self._thread.start()

    def hear(self, what: str, where: list[str], time_ns: int, detail: int | str) -> None:
        """Called by the relay's reader for each connection, refusal and generation request."""
        if what == "connected":
            self.own_ports.add(int(detail))
        self._news.put(partial(self._act_on, what, Destination._make(where), time_ns / 1e9, detail))

    def foresee(self, process: system.Process) -> None:
        self._news.put(partial(self.servers.foresee, process))

    def _act_on(self, what: str, destination: Destination, time_s: float, detail: int | str) -> None:
        if what == "refused":
            self.servers.refused(destination)
            if detail:
                self._warn(f"{destination.origin} was refused: {detail}. SSL_CERT_FILE names other authorities.")
            return
        if what == "generation":
            self.servers.expect(destination)
        server = self.servers.reached(destination, time_s)
        if what == "generation" and not server.generating:
            # Weights and workers may come with the first request, so look often again.
            server.generating, server.busy_since_s, server.inspect_s = True, time_s, 0.0
            sample(self._journal, [server])
            self._sensors.read_soon()
            if server.may_call_itself:
                server.early_clients = self._bypasses.new_clients(destination)

    def _run(self) -> None:
        while True:
            try:
                action = self._news.get(timeout=max(0.0, self._due_s["tick"] - self._journal.now()))
            except queue.Empty:
                action = self._tick
            if action is None:
                return
            with self._lock:
                self._due_s["tick"] = min(self._due_s["tick"], self._journal.now() + TICK_S)  # the news may end a rest
                self._guarded(action)
                if self._journal.now() > self._due_s["tick"]:
                    self._guarded(self._tick)

    def _guarded(self, action: Callable[[], object]) -> None:
        with system.attempt("part of the watch over servers and logs"):  # one odd process or file must not end it
            action()

    def _watched(self) -> list[Server]:
        return [server for server in self.servers.live if server.watched and not server.stopping]

    def _check_servers(self) -> None:
        for server in self.servers.live:
            self._guarded(partial(self.servers.check, server))
        self._guarded(self.servers.exits.collect)

    def _tick(self) -> None:
        now, due = self._journal.now(), self._due_s
        due["tick"] = now + TICK_S
        self._check_servers()
        self._guarded(self._logs.poll)
        for server in self._watched():
            if now >= server.inspect_s:
                server.inspect_s = now + min(max((now - server.busy_since_s) / 2, MIN_INSPECT_S), MAX_INSPECT_S)
                self.servers.inspect(server)
        if now >= due["interval"]:
            due["interval"] = now + (self._options.interval_s or interval_s(now))
            sample(self._journal, self._watched())
            for server in self._watched():
                server.scraper.start()
        if now >= due["scan"]:
            due["scan"] = now + SCAN_S
            self._bypasses.scan()
        if not self.servers.live and not self._logs.any_to_follow:  # rest until the next sample, or until there is news
            due["tick"] = min(due["interval"], due["scan"])

    def _catch_up(self) -> None:
        if self._thread.is_alive():
            done = threading.Event()
            self._news.put(done.set)
            done.wait()

    def boundary(self) -> None:
        """Pin, scrape and sample every live engine. The suite waits meanwhile, so none of this is in a timing."""
        self._catch_up()
        with self._lock:
            self._check_servers()
            for server in self._watched():
                self._guarded(partial(self.servers.inspect, server, boundary=True))
            scrapes = [server.scraper.start(boundary=True) for server in self._watched()]
            sample(self._journal, self._watched())
            self._guarded(partial(self._logs.poll, thorough=True))
        for scrape in scrapes:
            scrape.join()
        self.hasher.settle(weights=False)

    def starting(self, destination: Destination) -> None:
        """`receipt serve` is about to start a server there."""
        with self._lock:
            self.servers.expect(destination)
            self.servers.starting.add(destination.address)
            self._bypasses.new_clients(destination)  # these came before the server, so they are not its own

    def ready(self, destination: Destination, own_ports: list[int]) -> int:
        self.own_ports.update(own_ports)
        self._catch_up()
        with self._lock:
            server = self.servers.reached(destination, self._journal.now())
            self.servers.starting.discard(destination.address)
            # The client hasn't started yet, so the server made these connections itself.
            self.own_ports.update(self._bypasses.new_clients(destination))
        self.boundary()
        return server.id

    def stopping(self, server: int) -> None:
        self.boundary()
        self.servers.all[server - 1].stopping = True

    def stopped(self, server: int | None, own_ports: list[int]) -> None:
        self.own_ports.update(own_ports)
        self._catch_up()
        with self._lock:
            if server:
                self.servers.end(self.servers.all[server - 1])
            else:
                self.servers.starting.clear()
            self._guarded(self._logs.poll)

    def follow(self, path: str, label: str) -> str:
        with self._lock:
            name = self._logs.follow(path, label)
        self._news.put(self._tick)
        return name

    def attach(self, path: str) -> str:
        name = self._journal.new_file("files", os.path.basename(path))
        try:
            with open(path, "rb") as file:
                while block := file.read(1 << 22):
                    self._journal.append(name, block)
        except OSError as error:
            self._journal.unavailable(f"the file {path}", error.strerror or str(error))
        return name

    def finish(self) -> None:
        """Call this after the relay has stopped, so that everything it reported has arrived."""
        self.boundary()
        self._news.put(None)
        self._thread.join()
        self._sensors.finish()
        self._guarded(self.servers.finish)
        self._guarded(self._logs.finish)
        self._bypasses.finish(self.servers.engines.values())
        system.note_failures(self._journal)
