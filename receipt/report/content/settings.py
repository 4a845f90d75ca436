"""Breaks a server's configuration into settings, so that a report can show only those that differ, each one whole."""

import re
import shlex
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import PurePosixPath
from typing import NamedTuple

from receipt.auditors import Case, Pin, Server, sentence
from receipt.report.content import equipment
from receipt.report.content.words import joined, quoted

FLAG = re.compile(r"--?[A-Za-z][^=\s]*|--$")  # a negative number is a value, not a flag
SHORT_HASH = 12
CODE_AND_WEIGHTS = ("executable", "script", "library", "model", "image", "module")
# These say where a server listens or writes, and can't change what it computes.
PLACES = ("--port", "--host", "--log-file", "--slot-save-path")
MOST_SETTINGS = 8


class Setting(NamedTuple):
    """What a setting is called. Two servers' settings are compared if these are equal."""

    kind: str  # "flag", "variable", "program", "version" or the kind of a pin
    name: str = ""


Settings = dict[Setting, str]


def flags(command: Sequence[str]) -> Settings:
    """Each flag with the words that follow it. The words before the first flag are the program."""
    words: dict[Setting, list[str]] = defaultdict(list)
    current = Setting("program")
    for word in command:
        if flag := FLAG.match(word):
            current = Setting("flag", flag[0])
        words[current].append(word)
    return {setting: shlex.join(found) for setting, found in words.items()}


def pin_setting(pin: Pin) -> Setting:
    """Two builds lie in different folders, so a file goes by its last name. A module's name is already relative."""
    by_last_name = pin.sha256 and pin.kind not in ("module", "image") and pin.name.startswith(("/", "."))
    return Setting(pin.kind, PurePosixPath(pin.name).name if by_last_name else pin.name)


def pin_value(pin: Pin) -> str:
    return pin.sha256[:SHORT_HASH] if pin.sha256 else pin.identity


def server_settings(server: Server) -> Settings:
    """A server's flags, variables and version."""
    found = flags(server.process.command)
    for name, value in (server.process.variables or {}).items():
        found[Setting("variable", name)] = f"{name}={value}"
    if version := equipment.version(server):
        found[Setting("version")] = version
    return found


def options(server: Server) -> list[str]:
    """The flags and variables that may change what a server computes. Pinned files are told apart by hash instead."""
    pinned = {pin.name for pin in server.pins}
    return [
        value
        for setting, value in server_settings(server).items()
        if setting.kind in ("flag", "variable") and setting.name not in PLACES and value.split()[-1] not in pinned
    ]


def servers_by_mode(case: Case) -> dict[str | None, list[Server]]:
    """The servers that each mode's requests went to, in order of first use."""
    found: dict[str | None, list[Server]] = defaultdict(list)
    for mode, number in dict.fromkeys((case.run.mode_of(g), g.server) for g in case.run.generations):
        if number:
            found[mode].append(case.run.servers[number])
    return dict(found)


def differences_within(case: Case) -> Iterator[str]:
    """What sets a run's modes apart, or its servers if it has no modes."""
    sides = {quoted(mode): servers for mode, servers in servers_by_mode(case).items() if mode}
    if len(sides) < 2:
        sides = {f"server {server.id}": [server] for server in case.run.serving}
    servers = {server for found in sides.values() for server in found}
    if len(servers) < 2:
        return
    if not all(server.command for server in servers):
        yield "Unknown, because the recorder couldn't identify the process of every server."
    else:
        yield from differences(sides)


def differences(sides: dict[str, list[Server]]) -> Iterator[str]:
    """A sentence for each group of sides that has settings which the other sides lack."""
    everyone = [server for servers in sides.values() for server in servers]
    shared_libraries = set.intersection(*({pin_setting(pin) for pin in server.pins} for server in everyone))
    holders: dict[str, list[str]] = defaultdict(list)
    for side, servers in sides.items():
        for text in dict.fromkeys(text for server in servers for text in _described(server, shared_libraries)):
            holders[text].append(side)
    by_holders: dict[tuple[str, ...], list[str]] = defaultdict(list)
    for text, names in holders.items():
        if len(names) < len(sides):
            by_holders[tuple(names)].append(text)
    for group, texts in by_holders.items():
        yield f"Only {joined(group)} ran with {joined(texts, MOST_SETTINGS)}."
    if not by_holders:
        yield f"{sentence(joined(sides))} ran the same program, weights, flags and recorded variables."


def _described(server: Server, shared_libraries: set[Setting]) -> Iterable[str]:
    """Each setting of a server as a phrase. Libraries load on demand, so one counts only if every server had it."""
    if program := flags(server.process.command).get(Setting("program")):
        yield " ".join(PurePosixPath(word).name for word in program.split())
    if version := equipment.version(server):
        yield f"version {version}"
    yield from options(server)
    for pin in server.pins:
        setting = pin_setting(pin)
        if pin.kind in CODE_AND_WEIGHTS and (pin.kind != "library" or setting in shared_libraries):
            kind = "edited source file" if pin.kind == "module" else pin.kind
            yield f"the {kind} {setting.name} ({pin_value(pin)})"
