"""What a server, or a group of servers, was set up with: its program, its weights, its flags and its variables.

`Setup.diff` is the one answer to "how do these differ?". Inferred modes, reports, `diff` and `matrix` all use it.
Where a server listens and where it logs are no part of a setup, because a suite changes those at every start.
"""

import re
import shlex
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

from receipt.auditors.bundle.manifest import Pin
from receipt.auditors.run.servers import Server

FLAG = re.compile(r"(--?[A-Za-z][^=]*)(?:=(.*))?", re.DOTALL)  # a negative number is a value, not a flag
# The name of a flag or a variable that says where a server listens or logs, or who may ask it.
PLACE_NAME = re.compile(
    r"(^|-)(port|host|hostname|listen|bind|addr|address|uds|api-key|pid|(pid|log)s?-?(file|dir|path|to)|logs?)$"
)
LOG_SUFFIXES = (".log", ".pid", ".sock")
PROGRAM = ("image", "script", "executable")  # the kinds of pin that are compared whatever their names
SHORT_HASH = 12


class Setting(NamedTuple):
    """What a setting is called. Two values are compared if their settings are equal."""

    kind: str  # "flag", "variable", "version" or the kind of a pin
    name: str = ""  # The arguments before the first flag count as a flag with no name.

    @property
    def is_option(self) -> bool:
        """Whether the user chose it when starting the server."""
        return self.kind in ("flag", "variable")


class Value(NamedTuple):
    """One value of a setting."""

    identity: str  # equal for equal values; a file's is its hash
    text: str  # the whole value, as a report shows it
    label: str = ""  # the short form that names an inferred mode
    edited: bool = False  # it is a source file that was changed after it was installed


class Setup(dict[Setting, dict[str, Value]]):
    """For each setting, every value that it had, by the value's identity."""

    @classmethod
    def of(cls, servers: Iterable[Server], scratch: Collection[str] = ()) -> "Setup":
        """The setup of these servers together. The paths in `scratch` all count as one value."""
        setup, count, uses = cls(), 0, defaultdict[Setting, int](int)
        for server in servers:
            count += 1
            for setting, values in cls._of_server(server, scratch).items():
                setup.setdefault(setting, {}).update(values)
                uses[setting] += 1
        for setting, number in uses.items():
            if setting.is_option and number < count:  # some of the servers ran without it
                setup.add(setting, Value("", ""))
        return setup

    @classmethod
    def _of_server(cls, server: Server, scratch: Collection[str]) -> "Setup":
        setup = cls()
        if server.version:
            setup.add(Setting("version"), Value(server.version, server.version))
        scripts = {last_name(pin.name) for pin in server.pins if pin.kind == "script"}
        options = read_flags(server.process.command[1:], scripts)
        for name, value in (server.process.variables or {}).items():
            options[Setting("variable", name)] = [value]
        files = {last_name(pin.name): pin.identity for pin in server.pins if pin.kind not in ("library", "package")}
        setup.add_options(options, server.process.address.rpartition(":")[2], files, scratch)
        # A file that an option names is already in that option's value.
        named = {last_name(word) for words in options.values() for word in words}
        for pin in server.pins:
            is_named = pin.kind in ("model", "file") and last_name(pin.name) in named
            if not is_named and not (pin.worker and pin.kind in PROGRAM):
                setup.add_pin(pin)
        return setup

    def add(self, setting: Setting, value: Value) -> None:
        """Note one more value that the setting had."""
        self.setdefault(setting, {})[value.identity] = value

    def add_pin(self, pin: Pin) -> None:
        """Two builds lie in different folders, so a file goes by its last name. A module's name is already relative."""
        is_file = pin.sha256 and pin.kind not in ("module", "image") and pin.name.startswith(("/", "."))
        label = last_name(pin.name)
        name = label if is_file else pin.name
        text = pin.sha256[:SHORT_HASH] if pin.sha256 else pin.identity
        if pin.kind in PROGRAM:
            name, text = "", f"{name} ({text})"
        if pin.node:
            name = f"{name} on {pin.node}".strip()
        self.add(Setting(pin.kind, name), Value(pin.identity, text, label, bool(pin.as_installed)))

    def add_options(
        self,
        options: Mapping[Setting, list[str]],
        port: str = "",
        files: Mapping[str, str] | None = None,
        scratch: Collection[str] = (),
    ) -> None:
        """Add flags and variables, but for places. `files` holds the hash of each pinned file, by its last name."""
        for setting, words in options.items():
            kept = [word for word in words if not _is_place(setting.name, word, port)]
            if kept or (setting.name and not words):
                self.add(setting, _option(setting, kept, files or {}, scratch))

    def text(self, setting: Setting, absent: str = "(none)") -> str:
        """Every value of a setting, whole."""
        return " or ".join(sorted(value.text or absent for value in self.get(setting, {}).values())) or absent

    @staticmethod
    def diff(setups: Sequence["Setup"]) -> list["Setup"]:
        """Each setup, reduced to the settings on which they don't all agree."""
        settings = {setting for setup in setups for setting in setup}
        differing = {setting for setting in settings if _differs(setting, setups)}
        return [Setup({setting: setup[setting] for setting in setup if setting in differing}) for setup in setups]


def _differs(setting: Setting, setups: Sequence[Setup]) -> bool:
    each = [set(setup.get(setting, ())) for setup in setups]
    if setting.kind in ("library", "module"):
        # These load on demand, so one counts only if every setup had it, or if it was edited.
        if all(each):
            return not set.intersection(*each)
        return any(value.edited for setup in setups for value in setup.get(setting, {}).values())
    return any(identities != each[0] for identities in each)


def last_name(path: str) -> str:
    """The name of a file or a folder, without the folders above it."""
    return path.rstrip("/").rpartition("/")[2]


def read_flags(arguments: Sequence[str], scripts: Collection[str] = ()) -> dict[Setting, list[str]]:
    """Each flag with the words that follow it."""
    found: dict[Setting, list[str]] = defaultdict(list)
    setting = Setting("flag")
    for word in arguments:
        if flag := FLAG.fullmatch(word):
            setting = Setting("flag", flag[1])
            found[setting] += [] if flag[2] is None else [flag[2]]
        elif last_name(word) in scripts:  # it is part of the program, and what follows it is its own
            setting = Setting("flag")
        else:
            found[setting].append(word)
    return found


def _is_place(name: str, word: str, port: str) -> bool:
    """Whether this value of a flag or a variable only says where the server listens or logs."""
    if PLACE_NAME.search(name.lower().replace("_", "-")):
        return True
    # Under most flags, a number that happens to equal the port is still a setting, as a context of 8192 is.
    is_port = (word == port and name in ("", "-p")) or word.endswith(f":{port}")
    return (bool(port) and is_port) or word.endswith(LOG_SUFFIXES)


def _option(setting: Setting, words: list[str], files: Mapping[str, str], scratch: Collection[str]) -> Value:
    identities, texts, labels = [], [], []
    for word in words:
        if sha256 := files.get(last_name(word)):
            identities.append(sha256)
            texts.append(f"{last_name(word)} ({sha256[:SHORT_HASH]})")
            labels.append(last_name(word))
        elif word in scratch:
            identities.append("a path")
        else:
            identities.append(word)
            texts.append(shlex.quote(word))
            labels.append(word)
    separator = "=" if setting.kind == "variable" else " "
    text = separator.join(filter(None, [setting.name, *texts]))
    label = "=".join(filter(None, [setting.name.lstrip("-"), ",".join(labels)]))
    return Value(repr(identities), text, label)
