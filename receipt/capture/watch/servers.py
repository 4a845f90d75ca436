"""Keeps track of the server at each address: when it started and stopped, what it is made of, and its workers."""

import os
import re
import time
from dataclasses import dataclass, field

from receipt.capture.addresses import Destination
from receipt.capture.options import Options
from receipt.capture.watch.bypass import Bypasses
from receipt.capture.watch.container_output import ContainerExit, ContainerLogs
from receipt.capture.watch.exits import Exits
from receipt.capture.watch.finding import Found, Search
from receipt.capture.watch.logs import LogFiles
from receipt.capture.watch.scrapes import Scraper
from receipt.journal import notes
from receipt.journal.sink import Sink
from receipt.pins import host, system
from receipt.pins.arguments import with_readable_files
from receipt.pins.containers import is_in_container
from receipt.pins.hashing import Hasher
from receipt.pins.process import ProcessPins
from receipt.pins.python_sources import SourceFiles, read_ahead
from receipt.redact.secrets import process_secrets, secrets_note
from receipt.schemas.engines import UNKNOWN, recognise

LOOK_AGAIN_S = 1.0
DYING_S = 0.5  # a dying process's port may still accept connections when the process no longer shows it
# Engines run these to describe their surroundings or to compile a kernel. They take no part in generating.
NOT_A_WORKER = re.compile(
    r"(^|[ /])((pip[\d.]*|conda) (list|freeze|show)|(nvidia|amd|rocm)-smi|lscpu)( |$)"
    r"|^(\S*/)?(cc|gcc|g\+\+|c\+\+|clang(\+\+)?|cc1(plus)?|collect2|as|ld|ninja|nvcc|cicc|ptxas|hipcc)( |$)"
)


@dataclass
class Server:
    id: int
    destination: Destination
    start_s: float
    scraper: Scraper
    pins: ProcessPins
    search: Search
    served: bool  # `receipt serve` started it, and will tell us before it stops it
    found: Found | None = None
    in_container: bool = False
    container_noted: bool = False
    container_exit: ContainerExit | None = None
    older_than_run: bool = False
    outputs: system.Outputs = field(default_factory=lambda: system.Outputs([]))
    workers: set[int] = field(default_factory=set)
    settled: set[int] = field(default_factory=set)  # processes that need no look until the next boundary
    early_clients: set[int] = field(default_factory=set)  # ports that connected before its first generation
    watched: bool = False  # it is known to be an engine, so we may scrape it
    generating: bool = False
    stopping: bool = False  # `serve` has had its last scrape
    end_s: float | None = None
    busy_since_s: float = 0.0
    inspect_s: float = 0.0

    @property
    def listener(self) -> system.Listener | None:
        """None if its process couldn't be found."""
        return self.found.listener if self.found else None

    @property
    def may_call_itself(self) -> bool:
        """Whether its early connections may be its own warm-up. Under `serve`, those are known exactly."""
        return not self.served and (self.scraper.engine is UNKNOWN or self.scraper.engine.calls_itself)


class Servers:
    def __init__(self, sink: Sink, options: Options, hasher: Hasher, logs: LogFiles, bypasses: Bypasses) -> None:
        self._sink, self._options, self._hasher, self._logs, self._bypasses = sink, options, hasher, logs, bypasses
        self._sources = SourceFiles()
        self._container_logs = ContainerLogs(sink, options, logs)
        self.exits = Exits(sink)
        self._latest: dict[str, Server] = {}
        self._looked_s: dict[str, float] = {}
        self.engines: dict[str, Destination] = {}
        self.starting: set[str] = set()  # the addresses at which `receipt serve` is waiting for its server
        self.all: list[Server] = []

    @property
    def live(self) -> list[Server]:
        return [server for server in self._latest.values() if server.end_s is None]

    def pids(self) -> set[int]:
        """Of the running engines and their workers. Any thread may call this."""
        running = [server for server in list(self.all) if server.watched and server.end_s is None]
        return {pid for server in running if server.listener for pid in (server.listener.pid, *server.workers.copy())}

    def expect(self, destination: Destination) -> None:
        """This address is an engine's: the user said so, or it was sent a generation request."""
        if destination.address not in self.engines:
            self.engines[destination.address] = destination
            self._bypasses.engine_ports.add(destination.port)
            self._sink.note(notes.EngineAddress(address=destination.address, host=destination.host))

    def foresee(self, process: system.Process) -> None:
        """The suite has started this Python process. If it is an engine, use the time that it takes to load."""
        if recognise(command=" ".join(process.command)) is not UNKNOWN:
            read_ahead(self._sources, process)

    def reached(self, destination: Destination, time_s: float) -> Server:
        """The server that accepted a connection at that time."""
        address = destination.address
        server = self._latest.get(address)
        if server:
            self.check(server)
        if not server or server.end_s is not None or self._worth_another_look(server):
            self._looked_s[address] = self._sink.now()
            search = Search(destination)
            found = search.on_host(min_age_s=self._sink.now() - time_s)
            if found or not server or _was_gone(server, time_s):
                if server:
                    self.end(server)
                server = self._begin(self.engines.get(address, destination), time_s, search, found)
        if not server.watched and (address in self.engines or server.scraper.engine is not UNKNOWN):
            self._begin_watching(server)
        if server.watched and server.end_s is None:
            self._look_in_container(server)
            if not server.scraper.answered:
                server.scraper.start()
        return server

    def refused(self, destination: Destination) -> None:
        """For a server whose process we can't see, a refused connection is the sign that it has stopped."""
        if (server := self._latest.get(destination.address)) and not server.found:
            self.end(server)

    def _worth_another_look(self, server: Server) -> bool:
        due = self._sink.now() > self._looked_s[server.destination.address] + LOOK_AGAIN_S
        return due and not server.found and not server.search.container

    def _begin(self, destination: Destination, time_s: float, search: Search, found: Found | None) -> Server:
        number = len(self.all) + 1
        key = os.environ.get(self._options.api_key_env or "")
        scraper = Scraper(self._sink, number, destination, self._bypasses.own_ports, key)
        pins = ProcessPins(self._sink, self._hasher, self._sources, server=number)
        server = Server(number, destination, time_s, scraper, pins, search, destination.address in self.starting)
        server.busy_since_s = time_s
        self.all.append(server)
        self._latest[destination.address] = server
        self._sink.note(notes.ServerStart(server=number, address=destination.address), t_s=time_s)
        if found:
            self._identify(server, found)
        return server

    def _identify(self, server: Server, found: Found) -> None:
        server.found, process = found, found.process
        self.exits.watch(server.id, process.pid)
        server.in_container = is_in_container(process)
        server.outputs = system.outputs_of(process.pid)
        server.older_than_run = system.process_age_s(process.pid) > self._sink.now()
        if server.destination.address in self.starting:
            server.pins.started_by = time.time()
        secrets = secrets_note(with_readable_files(process), {}, (), process.cwd)
        self._sink.note(notes.Secrets(**secrets))
        self._describe(server, process.command, process.environment)
        self._sink.note(notes.ServerDetail(server=server.id, pid=process.pid))
        server.pins.inspect(process)

    def _describe(self, server: Server, command: list[str], environment: dict[str, str]) -> None:
        options = self._options
        self._sink.note(notes.Secrets(**secrets_note(command, environment, options.secret_variables)))
        variables = host.allowed_variables(environment, options.env)
        self._sink.note(notes.ServerDetail(server=server.id, command=command, variables=variables))
        server.scraper.key = environment.get(options.api_key_env or "", server.scraper.key)
        if server.scraper.engine is UNKNOWN:
            server.scraper.name(recognise(command=" ".join(command)))

    def _begin_watching(self, server: Server) -> None:
        server.watched = True
        self._logs.adopt(server.outputs.files, server.id, server.older_than_run)
        server.pins.pin_sources()
        with system.attempt("the server's container"):
            server.search.ask_runtimes(server.found)
        if server.search.container or self._options.log or self._options.follow:
            return
        if server.outputs.lost:
            why = "its output goes into a pipe that could not be followed; name the file with --log"
            self._sink.unavailable("the server's log", why, server.id, affects="logs")
        elif server.older_than_run and not server.outputs.files:
            why = "its output goes to no file; name one with --log, or a command that prints it with --follow"
            self._sink.unavailable("the server's log", why, server.id)

    @system.optional("the server's container")
    def _look_in_container(self, server: Server) -> None:
        if not server.found and (found := server.search.in_container()):
            self._identify(server, found)
            self._logs.adopt(server.outputs.files, server.id, server.older_than_run)
            server.pins.pin_sources()
        container = server.search.container
        if container and not server.container_noted:
            server.container_noted = True
            self._sink.note(notes.Secrets(**secrets_note(container.command, container.environment, ())))
            if not server.found:
                self._describe(server, container.command, container.environment)
                server.container_exit = ContainerExit(container)
            self._sink.note(container.image_pin(server=server.id))
            self._container_logs.keep(container, server.id)

    def inspect(self, server: Server, boundary: bool = False) -> None:
        """Pin what the server and its workers have loaded since the last look.

        Between boundaries requests may be timed, so only what could be gone by the next boundary is read.
        """
        self._look_in_container(server)
        if not server.listener or server.end_s is not None or server.scraper.in_slow_request:
            return
        own = server.listener.pid
        # If the server is also what started us, we and the suite are its children but not its workers.
        for pid in [own, *system.descendants(own, leave_out=os.getpid())]:
            if not boundary and (pid in server.settled or not server.pins.may_have_loaded_more(pid)):
                continue
            process = system.describe(pid)
            if not process or server.scraper.in_slow_request or NOT_A_WORKER.search(" ".join(process.command)):
                continue
            server.pins.inspect(process, worker=pid != own)
            if boundary and server.served:
                server.settled.add(pid)
            if pid != own and pid not in server.workers:
                server.workers.add(pid)
                self.exits.watch(server.id, pid, is_worker=True)
                self._sink.note(notes.Secrets(process_secrets(with_readable_files(process), {}, (), process.cwd)))
                self._sink.note(notes.ServerWorker(server=server.id, pid=pid, command=process.command))
                self._logs.adopt(system.outputs_of(pid).files, server.id, server.older_than_run)
        server.pins.pin_sources()

    def check(self, server: Server) -> None:
        """End the server if it has stopped."""
        if server.listener:
            stopped = not system.still_listens(server.listener)
        else:
            stopped = bool(server.container_exit and server.container_exit.happened())
        if stopped:
            self.end(server)

    def end(self, server: Server) -> None:
        if server.end_s is None:
            server.end_s = self._sink.now()
            self._sink.note(notes.ServerExit(server=server.id))
            self._logs.release(server.id)
            if server.watched and not server.stopping:
                server.scraper.missed()
            if server.watched and server.may_call_itself:
                self._bypasses.new_clients(server.destination)  # so that they aren't taken for the next server's own

    def finish(self) -> None:
        """Say what could not be pinned, and stop the programs that follow containers."""
        self._container_logs.stop()
        self.exits.finish({server.id for server in self.all if server.end_s is not None})
        for server in self.all:
            search = server.search
            if server.scraper.engine.calls_itself:
                self._bypasses.own_ports.update(server.early_clients)
            if server.container_exit:
                server.container_exit.stop()
            if server.generating and not server.found:
                self._sink.unavailable("the server's binary and weights", search.why_not, server.id, "identity")
            elif server.watched and server.in_container and not search.container:
                why = "; ".join(search.problems) or "neither Docker nor Podman lists its container"
                self._sink.unavailable("the container's image and log", why, server.id, affects="pins")


def _was_gone(server: Server, time_s: float) -> bool:
    return server.end_s is not None and server.end_s + (DYING_S if server.found else 0) < time_s
