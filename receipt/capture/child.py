"""Runs a command as it would have run without us, and copies its output."""

import os
import pty
import queue
import select
import shutil
import signal
import subprocess
import termios
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from types import FrameType, TracebackType

from receipt.schemas.errors import ReceiptError

STOPPING = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)
LONGEST_SLEEP_S = 0.25  # then we look again for a signal, or for a new size of the terminal
LAST_OUTPUT_S = 0.05  # how long to wait for more output once the command has ended
DRAIN_READS = 64  # enough to empty a pipe, and few enough that a process left running can't keep us here
WITNESS_S = 0.2
HOOKED_PROGRAMS = "receipt-bin"  # our scripts in this folder stand before the real programs, which are what is pinned

# Called again and again while a command runs, with its process id. Returns the seconds until the next call.
Meanwhile = Callable[[int], float]


def require_program(command: Sequence[str]) -> str:
    folders = [folder for folder in os.get_exec_path() if not folder.endswith(f"/hook/{HOOKED_PROGRAMS}")]
    if found := shutil.which(command[0], path=os.pathsep.join(folders)):
        return found
    if os.path.isfile(command[0]):
        if os.access(command[0], os.X_OK):
            raise ReceiptError(f"Can't run {command[0]}: it is not on PATH.", f"Run it as ./{command[0]}.")
        raise ReceiptError(f"Can't run {command[0]}: it is not executable.", f"Run: chmod +x {command[0]}")
    raise ReceiptError(f"Can't find the command {command[0]}.", "Check its spelling, and put it after `--`.")


def shell_status(returncode: int) -> int:
    return 128 - returncode if returncode < 0 else returncode


def as_arguments(command: str | Sequence[str]) -> list[str]:
    return ["/bin/sh", "-c", command] if isinstance(command, str) else list(command)


class Signals:
    """Catches the signals that stop a run, and sees that the child gets each exactly once.

    The child shares our process group, so Ctrl-C reaches it directly, but `kill PID` reaches only us and must be passed
    on. To tell the two apart, an idle witness process sits in the group: if it died too, the whole group was signalled.
    """

    def __init__(self) -> None:
        self.caught: list[int] = []
        self._handled = 0
        self._wakes: queue.SimpleQueue[None] = queue.SimpleQueue()  # safe to use in a signal handler

    def __enter__(self) -> "Signals":
        # A signal that was being ignored, as under nohup, stays ignored.
        live = [number for number in STOPPING if signal.getsignal(number) != signal.SIG_IGN]
        self._before = {number: signal.signal(number, self._catch) for number in live}
        self._witness = self._new_witness()
        return self

    def __exit__(self, _kind: object, _error: object, _trace: TracebackType | None) -> None:
        self._witness.communicate()
        for number, handler in self._before.items():
            signal.signal(number, handler)

    def _catch(self, number: int, _frame: FrameType | None) -> None:
        self.caught.append(number)
        self._wakes.put(None)

    @staticmethod
    def _new_witness() -> subprocess.Popen[bytes]:
        quiet = subprocess.DEVNULL
        return subprocess.Popen([shutil.which("cat") or "/bin/cat"], stdin=subprocess.PIPE, stdout=quiet, stderr=quiet)

    def forward(self, child: subprocess.Popen[bytes]) -> None:
        if self._handled == len(self.caught):
            return
        try:
            self._witness.wait(WITNESS_S)
        except subprocess.TimeoutExpired:
            child.send_signal(self.caught[-1])
        else:
            self._witness.communicate()
            self._witness = self._new_witness()
        self._handled = len(self.caught)

    def wait(self, child: subprocess.Popen[bytes], meanwhile: Meanwhile | None = None) -> int:
        """The child's exit status. This sleeps until something happens, to leave the processor to the run."""

        def wait_for_child() -> None:
            child.wait()
            self._wakes.put(None)

        threading.Thread(target=wait_for_child, daemon=True).start()
        self.forward(child)
        while child.returncode is None:
            with suppress(queue.Empty):
                self._wakes.get(timeout=meanwhile(child.pid) if meanwhile else LONGEST_SLEEP_S)
            self.forward(child)
        return shell_status(child.returncode)


def start(command: Sequence[str], environment: Mapping[str, str] | None, *streams: int) -> subprocess.Popen[bytes]:
    stdout, stderr = streams or (None, None)
    try:
        # Inherited descriptors stay open, as make's jobserver needs.
        return subprocess.Popen(command, env=environment, stdout=stdout, stderr=stderr, close_fds=False)
    except OSError as error:
        advice = "A script needs a first line such as #!/bin/sh, with Unix line endings."
        raise ReceiptError(f"Can't run {command[0]}: {error.strerror}.", advice) from None


class Copier:
    """Copies one of the child's output streams to ours. The child gets a terminal if ours is one, or else a pipe."""

    def __init__(self, target: int, keep: Callable[[bytes], None], afterwards: int) -> None:
        self._target, self._keep, self._afterwards = target, keep, afterwards
        self._terminal = os.isatty(target)
        self._source, self.inlet = pty.openpty() if self._terminal else os.pipe()
        if self._terminal:
            modes = termios.tcgetattr(self.inlet)
            modes[1] &= ~termios.OPOST  # the real terminal will translate newlines
            termios.tcsetattr(self.inlet, termios.TCSANOW, modes)
            self._copy_size()
        self._ended, self._ending = os.pipe()  # closing one end wakes the thread that waits on the other
        self._thread = threading.Thread(target=self._copy, daemon=True)

    def _copy_size(self) -> None:
        with suppress(termios.error, OSError):
            termios.tcsetwinsize(self._source, termios.tcgetwinsize(self._target))

    def begin(self) -> None:
        os.close(self.inlet)
        self._thread.start()

    def finish(self) -> None:
        os.close(self._ending)
        self._thread.join()
        os.close(self._ended)

    def _copy(self) -> None:
        reads_left, finishing = DRAIN_READS, False
        timeout_ms = LONGEST_SLEEP_S * 1000 if self._terminal else None
        waiting = select.poll()
        for descriptor in (self._source, self._ended):
            waiting.register(descriptor, select.POLLIN)
        while reads_left:
            ready = dict(waiting.poll(timeout_ms))
            if self._ended in ready:
                waiting.unregister(self._ended)
                finishing, timeout_ms = True, LAST_OUTPUT_S * 1000
                continue
            if not ready:
                if finishing:
                    break
                self._copy_size()
                continue
            try:
                data = os.read(self._source, 1 << 16)
            except OSError:  # how a terminal reports its end
                data = b""
            if not data:
                os.close(self._source)
                return
            self._keep(data)
            self._show(data)
            reads_left -= finishing
        # A process that the command left running still writes here, and would die of SIGPIPE if nobody read it.
        quiet = subprocess.DEVNULL
        subprocess.Popen(["cat"], stdin=self._source, stdout=self._afterwards, stderr=quiet, start_new_session=True)
        os.close(self._source)

    def _show(self, data: bytes) -> None:
        with suppress(OSError):  # a dropped terminal or a closed pipe must not cost the run
            while data:
                try:
                    data = data[os.write(self._target, data) :]
                except BlockingIOError:
                    time.sleep(0.005)


def run_copied(
    command: Sequence[str],
    environment: Mapping[str, str] | None,
    signals: Signals,
    keepers: Sequence[Callable[[bytes], None]],
    started: Callable[[], None] = lambda: None,
    afterwards: int = subprocess.DEVNULL,
    meanwhile: Meanwhile | None = None,
    apart: bool = False,
) -> int:
    """Run to the end with stdout and stderr live, giving a copy of each to its keeper.

    If the command leaves a process running, what that process writes later goes to the descriptor `afterwards`.
    Where both of our streams go to one place, the first keeper gets both, unless they are to be kept `apart`.
    """
    if os.path.sameopenfile(1, 2) and not apart:  # two copiers would mix up the order of lines
        keepers = keepers[:1]
    copiers = [Copier(target, keep, afterwards) for target, keep in enumerate(keepers, start=1)]
    child = start(command, environment, copiers[0].inlet, copiers[-1].inlet)
    for copier in copiers:
        copier.begin()
    started()
    status = signals.wait(child, meanwhile)
    for copier in copiers:
        copier.finish()
    return status
