"""One recorded run, from the checks before the suite to the journal's last note."""

import getpass
import os
import pwd
import shutil
import signal
import socket
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

from receipt import reporting
from receipt.capture.child import Signals, as_arguments, require_program, run_copied
from receipt.capture.clients import SuiteClients
from receipt.capture.growth import Growth
from receipt.capture.nodes.ssh import Node
from receipt.capture.options import Options
from receipt.capture.relay.client_routing import Changes, Relay
from receipt.capture.results import note_results
from receipt.capture.suite import control
from receipt.capture.suite.actions import SuiteRequests, serve_requests
from receipt.capture.watch.followers import Follower
from receipt.capture.watch.leftovers import check_host, leftovers, marked_processes
from receipt.capture.watch.logs import matches
from receipt.capture.watch.watcher import Watcher
from receipt.journal import notes
from receipt.journal.folder import Journal, journal_folder
from receipt.journal.sink import Stream
from receipt.pins import host, system
from receipt.pins.hashing import Hasher, files_under
from receipt.pins.sensors.sampler import sources
from receipt.pins.source import pin_machine
from receipt.redact.secrets import secrets_note
from receipt.schemas import POLICY

PIPE_DELAY_S = 0.02
# How often to look at the suite's processes. Until a generation is recorded, even a brief client must be seen, so that
# it can be named if nothing ever is. After that, the run is being timed.
OFTEN_S, SELDOM_S = 0.05, 0.25
PROGRESS_BAR_BYTES = 64 << 20
EXITING_S = 0.5  # time for a server that the suite killed on its last line to exit, before it counts as left running
TERMINATED = (
    "SIGTERM stopped the run, so it is sealed as interrupted. If the suite sent that signal itself with `kill 0`, have"
    " it stop its servers by process id instead, or start them with `receipt serve`. `kill 0` can also hide a failure."
)


class Recorder:
    def __init__(self, options: Options, say: Callable[[str], None]) -> None:
        self._options, self._say = options, say
        self._relay = Relay(options.upstream, options.ports)
        self.journal = Journal(journal_folder(options.bundle))
        self._started = self._relay_lasted = self._interrupted = False
        self.exit_status: int | None = None

    def run(self, signals: Signals) -> bool:
        """Run the suite, and return whether everything was journaled. If it never starts, the journal is removed."""
        try:
            with ExitStack() as ending:
                self._run(signals, ending)
        finally:
            if not self._started:
                shutil.rmtree(self.journal.folder.parent)
        whole = self._relay_lasted and not self.journal.failure
        state = "interrupted" if self._interrupted else "complete"
        self.journal.note(notes.RunFinish(state if whole else "recovered"))
        return whole and not self.journal.failure

    def _run(self, signals: Signals, ending: ExitStack) -> None:
        journal, options = self.journal, self._options
        self._note_start()
        machine = host.environment(options.env)
        journal.note(notes.Environment(environment=machine))
        for number, destination in enumerate(options.node, start=1):
            ending.callback(Node(journal, options, f"node-{number}", destination).stop)
        watcher = Watcher(journal, options, self._say, sources(machine["accelerators"]))
        self._pin_inputs(watcher.hasher)
        check_host(journal, options.host_check, "before", watcher.own_ports)
        for name, command in options.follow.items():
            require_program(as_arguments(command))
            ending.callback(Follower(journal, name, command).stop)
        self._relay.start(journal, watcher.hear)
        ending.callback(self._relay.stop)
        changes: Changes = {}
        requests = SuiteRequests(journal, watcher, self._relay, changes, options.secret_variables)
        ending.callback(requests.reported.look)
        path, stop_requests = serve_requests(requests)
        ending.callback(stop_requests)
        # PYTHONPATH can't hold a folder with a colon in its name, and a bundle named after the time of day has one.
        hook_home = Path(path).parent if os.pathsep in str(journal.folder) else journal.folder
        changes |= self._relay.variables(journal, hook_home / "hook" if options.hook else None)
        changes[control.VARIABLE] = path
        changes[reporting.VARIABLE] = str(requests.reported.path)
        watcher.start()
        if signals.caught:
            raise KeyboardInterrupt

        keepers = [partial(self._keep, Stream(journal, f"suite.{name}.log")) for name in ("stdout", "stderr")]
        clients = SuiteClients(journal, watcher.hasher, changes, watcher.foresee)
        growth = Growth(journal, self._relay, self._say)

        def meanwhile(suite_pid: int) -> float:
            clients.look(suite_pid)
            growth.check()
            requests.reported.look()
            return SELDOM_S if self._relay.tally.largest_exchange_bytes else OFTEN_S

        self.exit_status = run_copied(
            options.command, _changed(changes), signals, keepers, self._suite_started, meanwhile=meanwhile
        )
        self._interrupted = bool(signals.caught)
        journal.note(notes.SuiteExit(exit_status=self.exit_status))
        if signal.SIGTERM in signals.caught:
            self._say(TERMINATED)

        self._relay_lasted = self._relay.stop()
        check_host(journal, options.host_check, "after", watcher.own_ports)
        watcher.finish()
        clients.finish()
        self._note_leftovers(watcher, path)
        for pattern in options.attach:
            if not [watcher.attach(file) for file in matches([pattern], str(journal.folder))]:
                journal.unavailable(f"the attachment {pattern}", "no file matched")
        if options.lists_results and not options.replay_of:
            note_results(journal)
        _hash_the_rest(watcher.hasher)

    def _suite_started(self) -> None:
        self._started = True
        system.allow_many_files()  # not earlier, or the suite would inherit the higher limit

    def _keep(self, stream: Stream, data: bytes) -> None:
        stream.write(data, max(0.0, self.journal.now() - PIPE_DELAY_S))

    def _note_start(self) -> None:
        journal, options = self.journal, self._options
        journal.note(
            notes.RunStart(
                command=options.command,
                started_at=datetime.now(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z"),
                replay_of=options.replay_of,
                secret_env=options.secret_env,
                key=options.key and os.path.abspath(os.path.expanduser(options.key)),
            )
        )
        journal.append(POLICY, options.policy)
        words = [*options.command, *options.upstream]
        journal.note(notes.Secrets(values=[self._relay.token]))
        journal.note(notes.Secrets(**secrets_note(words, os.environ, options.secret_variables)))
        journal.note(notes.Identity(home=os.path.expanduser("~"), host=socket.gethostname()))
        journal.note(notes.Identity(home=os.path.realpath(os.path.expanduser("~"))))
        with suppress(OSError, KeyError):  # a container's user may have no name
            journal.note(notes.Identity(user=getpass.getuser()))
            account = pwd.getpwuid(os.getuid())  # the variables may name another
            journal.note(notes.Identity(user=account.pw_name, home=account.pw_dir))

    def _pin_inputs(self, hasher: Hasher) -> None:
        options = self._options
        pin_machine(self.journal, {name: as_arguments(command) for name, command in options.pin_commands.items()})
        for path in dict.fromkeys([require_program(options.command), *filter(os.path.isfile, options.command[1:])]):
            hasher.pin("script", path)
        for path in map(os.path.expanduser, options.pin):
            for file in files_under(path):
                hasher.pin("file", file)

    def _note_leftovers(self, watcher: Watcher, marker: str) -> None:
        started = [server.listener for server in watcher.servers.live if not server.older_than_run]
        pids = [*marked_processes(control.VARIABLE, marker), *(listener.pid for listener in started if listener)]
        deadline = time.monotonic() + EXITING_S
        while (left := leftovers(pids))["survivors"] and time.monotonic() < deadline:
            time.sleep(0.05)
        self.journal.note(notes.Cleanup(server=None, **left))
        if left["survivors"]:
            self._say(f"the suite left processes running: {', '.join(str(row['pid']) for row in left['survivors'])}")


def _hash_the_rest(hasher: Hasher) -> None:
    waiting = hasher.waiting_bytes()
    if waiting < PROGRESS_BAR_BYTES or not os.isatty(2):
        return hasher.settle(weights=True)
    from tqdm import tqdm  # importing it takes longer than hashing a few small files

    with tqdm(total=waiting, desc="receipt: hashing", unit="B", unit_scale=True, delay=0.5) as bar:
        return hasher.settle(weights=True, advance=bar.update)


def _changed(changes: Changes) -> dict[str, str]:
    return {name: value for name, value in {**os.environ, **changes}.items() if value is not None}
