"""Looks at the suite's processes as it runs, to find clients that the recorder's variables don't reach.

Such a client talks to the engine directly, so the relay never hears of it. If traffic turns out to be missing, sealing
uses these notes to name the client and say what to change. A Python process without the hook also can't report its
imports, so they are read from its source. This works only on Linux.
"""

import os
import re
import time
from collections.abc import Callable, Mapping

from receipt.capture.family import Family
from receipt.capture.modules import modules_in_source, pin_modules
from receipt.capture.suite import control
from receipt.journal import notes
from receipt.journal.sink import Sink
from receipt.pins import system
from receipt.pins.hashing import Hasher

PYTHON = re.compile(r"(python|pypy)[\d.]*t?")
ISOLATING_OPTION = re.compile(r"-[bBdiOPqRsuvx]*[IES][bBdEiIOPqRsSuvxcm]*")
OPTIONS_WITH_A_VALUE = ("-W", "-X")
NODE_VERSION = re.compile(r"v(\d+)\.(\d+)\S*")
USE_A_BASE_URL = "Pass `--upstream URL` to `receipt record`, and send the requests to $RECEIPT_BASE_URL"
ONLY_PROXY_CLIENTS = "so the hook was not loaded, and clients that ignore proxies (http.client, aiohttp) go unrecorded"


class SuiteClients:
    def __init__(
        self,
        sink: Sink,
        hasher: Hasher,
        variables: Mapping[str, str | None],
        on_python: Callable[[system.Process], None],
    ) -> None:
        """`variables` are those that the recorder gave the suite. `on_python` is told of each Python process."""
        self._on_python = on_python
        self._sink, self._hasher, self._variables = sink, hasher, variables
        self._hook_folder = (variables.get("PYTHONPATH") or "").partition(os.pathsep)[0]
        self._family = Family()
        self._node_executables: set[str] = set()
        self._noted: set[str] = set()

    def look(self, suite_pid: int) -> None:
        for pid in self._family.newcomers(suite_pid):
            if process := system.describe(pid):
                self._examine(process)

    def finish(self) -> None:
        """Node is asked for its version only now, when nothing is being timed."""
        self._family.close()
        for executable in sorted(self._node_executables):
            found = NODE_VERSION.fullmatch(system.output_of([executable, "--version"]) or "")
            if found and not _node_follows_proxies(int(found[1]), int(found[2])):
                cause = f"The suite ran Node {found[0]}, whose `fetch` and `http` ignore proxy variables"
                self._note(cause, f"{USE_A_BASE_URL}, or use Node 24.5 or later")

    def _examine(self, process: system.Process) -> None:
        program, variables = os.path.basename(process.executable), process.environment
        if program in ("node", "nodejs"):
            self._node_executables.add(process.executable)
        if control.VARIABLE not in variables:  # `receipt serve` starts its server without our variables, on purpose
            return
        exempt = variables.get("no_proxy") or variables.get("NO_PROXY")
        if exempt and exempt != self._variables.get("no_proxy") and self._variables.get("http_proxy"):
            cause = f"The suite ran {program} with no_proxy={exempt}, which can keep its requests from the recorder"
            self._note(cause, "Set no_proxy before `receipt record` and not inside the suite")
        if PYTHON.fullmatch(program):
            self._on_python(process)
            self._examine_python(program, process)

    def _examine_python(self, program: str, process: system.Process) -> None:
        wanted = " " in process.environment.get("RECEIPT_HOOK", "")  # as the hook itself decides
        option = _isolating_option(process.command)
        on_path = self._hook_folder in process.environment.get("PYTHONPATH", "").split(os.pathsep)
        if wanted and on_path and not option:
            return
        if wanted and option:
            cause = f"The suite ran {program} with {option}, {ONLY_PROXY_CLIENTS}"
            self._note(cause, f"{USE_A_BASE_URL}, or leave out {option}")
        elif wanted:
            cause = f"The suite ran {program} with its own PYTHONPATH, {ONLY_PROXY_CLIENTS}"
            self._note(cause, "Add to the variable instead of replacing it, as in PYTHONPATH=.:$PYTHONPATH")
        pin_modules(self._sink, self._hasher, modules_in_source(process), time.time())

    def _note(self, cause: str, advice: str) -> None:
        if cause not in self._noted:
            self._noted.add(cause)
            self._sink.note(notes.UnroutedClient(cause, advice))


def _isolating_option(command: list[str]) -> str | None:
    """The interpreter option that makes Python ignore PYTHONPATH or sitecustomize, if the command has one."""
    words = iter(command[1:])
    for word in words:
        if ISOLATING_OPTION.fullmatch(word):
            return "-" + next(letter for letter in word if letter in "IES")
        if word in OPTIONS_WITH_A_VALUE:
            next(words, None)
        elif not word.startswith("-") or word.startswith(("-c", "-m")):
            break
    return None


def _node_follows_proxies(major: int, minor: int) -> bool:
    """NODE_USE_ENV_PROXY covers both `fetch` and `http` from Node 24.5, and was added to Node 22 in 22.21."""
    return (major, minor) >= (24, 5) or (major == 22 and minor >= 21)
