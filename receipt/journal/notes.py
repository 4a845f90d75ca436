"""Every kind of note that the recorder writes to the journal, one JSON object a line.

A journal must stay readable by later versions, so never rename a type or a field, and give a new field a default.
This module also runs on other machines, so it uses only the standard library of Python 3.8.
"""

from __future__ import annotations

from dataclasses import dataclass, field, fields
from typing import Any, ClassVar

_CLASSES: dict[str, type[Note]] = {}


@dataclass
class Note:
    """The base of all notes. `t_s` is in seconds since the run began, and is set when the note is written."""

    TYPE: ClassVar[str]
    t_s: float = field(default=0.0, init=False)

    def __init_subclass__(cls, type: str) -> None:
        cls.TYPE = type
        _CLASSES[type] = cls

    def details(self) -> dict[str, Any]:
        """The note's own fields. An optional field is left out while it holds its default."""
        own = [each for each in fields(self) if each.name != "t_s"]
        return {each.name: vars(self)[each.name] for each in own if vars(self)[each.name] != each.default}

    def to_json(self) -> dict[str, Any]:
        return {"type": self.TYPE, "t_s": self.t_s, **self.details()}

    @staticmethod
    def from_json(record: dict[str, Any]) -> Note:
        """Raises KeyError or TypeError for a type or a field that this version doesn't know."""
        note = _CLASSES[record["type"]](**{key: value for key, value in record.items() if key not in ("type", "t_s")})
        note.t_s = record["t_s"]
        return note


# The run as a whole


@dataclass
class RunStart(Note, type="start"):
    command: list[str]
    started_at: str
    replay_of: str | None = None
    secret_env: list[str] = field(default_factory=list)
    key: str | None = None  # the path of the signing key, for `receipt seal` after a crash


@dataclass
class SuiteExit(Note, type="exit"):
    exit_status: int


@dataclass
class RunFinish(Note, type="finish"):
    """The last note. A journal without one was left by a recorder that died."""

    state: str


@dataclass
class Environment(Note, type="environment"):
    environment: dict[str, Any]
    node: str | None = None


@dataclass
class Unavailable(Note, type="unavailable"):
    """Something that could not be captured, and the reason."""

    what: str
    why: str
    server: int | None = None
    affects: str | None = None  # "identity", "pins" or "logs", if the audit should warn of it


@dataclass
class HostCheck(Note, type="host_check"):
    name: str
    phase: str
    kind: str
    value: int | str | None


@dataclass
class Cleanup(Note, type="cleanup"):
    """What was still running after `serve` stopped a server, or after the run if `server` is None."""

    server: int | None
    survivors: list[dict[str, Any]]
    open_ports: list[int]


@dataclass
class LogGrowth(Note, type="log"):
    """A log reached the length `end`. The new bytes were written between `after_s` and the note's time."""

    file: str
    end: int
    after_s: float


@dataclass
class ResultFile(Note, type="result"):
    """A small file that was written in the working folder. `file` is its copy in the journal, if it was attached."""

    name: str
    size: int
    sha256: str
    file: str | None = None


# What must be redacted. These notes never reach the bundle.


@dataclass
class Secrets(Note, type="secrets"):
    values: list[str]
    seen: dict[str, str] = field(default_factory=dict)  # the variables that the user named as secret, with their values


@dataclass
class Identity(Note, type="identity"):
    home: str = ""
    user: str = ""
    host: str = ""


# What the suite says


@dataclass
class Mark(Note, type="mark"):
    mode: str | None = None
    role: str | None = None
    workload: str | None = None


@dataclass
class StepBegin(Note, type="step_begin"):
    name: str
    command: list[str]
    expect_exit: int
    log: str
    reply: int | None = None  # with --reply, a number that names the step's output


@dataclass
class StepEnd(Note, type="step_end"):
    """It belongs to the StepBegin that has the same `log`."""

    log: str
    exit_status: int | None
    junit: list[str]
    observations: str | None = None
    wall_s: float | None = None  # with --reply, how long the command ran; None if its output is incomplete


@dataclass
class ReportedLength(Note, type="reported_length"):
    """The file $RECEIPT_GENERATIONS had this length."""

    size: int


# Servers. `server` is the recorder's own number for one; sealing numbers them again.


@dataclass
class EngineAddress(Note, type="keep"):
    """An engine is at this address, so the bundle keeps its traffic."""

    address: str
    host: str


@dataclass
class ServerStart(Note, type="server"):
    server: int
    address: str


@dataclass
class ServerDetail(Note, type="server_detail"):
    """Facts about a server, as they become known. Each goes into the server's entry in the manifest."""

    server: int
    pid: int | None = None
    command: list[str] | None = None
    variables: dict[str, str] | None = None
    engine: str | None = None


@dataclass
class ServerWorker(Note, type="worker"):
    server: int
    pid: int
    command: list[str]


@dataclass
class ServerLog(Note, type="server_log"):
    server: int
    file: str


@dataclass
class ServerExit(Note, type="server_exit"):
    server: int


@dataclass
class ServerStatus(Note, type="server_status"):
    """The exit status of the process that listened, or of the command that `receipt serve` ran."""

    server: int
    exit_status: int | None
    unasked: bool = False  # it had ended before `receipt serve` came to stop it


@dataclass
class WorkerExit(Note, type="worker_exit"):
    """One of a server's children ended with a status other than 0."""

    server: int
    pid: int
    exit_status: int


@dataclass
class Scrape(Note, type="scrape"):
    server: int
    kind: str
    path: str
    start_s: float
    status: int | None
    body: str | None
    error: str = ""


@dataclass
class Sample(Note, type="sample"):
    server: int | None
    host_swap_bytes: int | None
    load: float | None
    accelerator_bytes: int | None
    rss_bytes: int | None = None
    swap_bytes: int | None = None


@dataclass
class Sensors(Note, type="sensors"):
    """One reading of a machine's sensors: the values by device, and then by name."""

    devices: dict[str, dict[str, float | None]]
    node: str | None = None


@dataclass
class Bypassed(Note, type="bypassed"):
    """Connections to an engine that did not go through the relay."""

    address: str
    connections: int


@dataclass
class UnroutedClient(Note, type="unrouted_client"):
    """The suite ran a program in a way that may keep its requests from the relay."""

    cause: str
    advice: str


# Pins


@dataclass
class Pin(Note, type="pin"):
    """Something that the run depended on. A file has an `identity`, and a later Hash note gives its hash."""

    kind: str
    name: str
    value: str | None = None
    sha256: str | None = None
    size: int | None = None
    identity: str | None = None
    server: int | None = None
    worker: bool = False
    step: str | None = None
    node: str | None = None
    as_installed: str | None = None  # the hash that a changed module had when its package was installed


@dataclass
class Hash(Note, type="hash"):
    identity: str
    sha256: str
    fresh: bool
    node: str | None = None


# These two only travel from another machine's agent to the recorder, and are never in a journal.


@dataclass
class NodeReady(Note, type="ready"):
    """The agent has taken its first pins, so the suite may start."""


@dataclass
class NodeBytes(Note, type="bytes"):
    file: str
    data: str  # Base64
