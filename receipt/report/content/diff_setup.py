"""Finds the flags, pins and machine facts in which two runs differ, for `receipt diff`."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from receipt.auditors import Case, Pin, Server
from receipt.report.content import settings
from receipt.report.content.equipment import machine_facts
from receipt.report.content.settings import Setting, Settings
from receipt.report.content.words import joined, quoted

ABSENT = "(none)"
EDITED = "(edited since it was installed)"
KIND_NAMES = {
    "flag": "server flag",
    "variable": "server variable",
    "program": "server program",
    "version": "engine version",
    "module": "source file",
}


class Change(NamedTuple):
    """One setting with its value in each run."""

    setting: Setting
    a: str
    b: str
    modes: tuple[str, ...] = ()  # empty if it holds for the whole run

    @property
    def title(self) -> str:
        name = " ".join(filter(None, [KIND_NAMES.get(self.setting.kind, self.setting.kind), self.setting.name]))
        return f"{name}, in {joined(map(quoted, self.modes))}" if self.modes else name


def changes(a: Case, b: Case) -> list[Change]:
    """The servers' differences first, because they are the likeliest cause of any other."""
    return [*_server_changes(a, b), *_changes(_run_settings(a), _run_settings(b))]


def _changes(a: Settings, b: Settings) -> Iterator[Change]:
    for setting in a | b:
        if a.get(setting) != b.get(setting):
            yield Change(setting, a.get(setting, ABSENT), b.get(setting, ABSENT))


def _server_changes(a: Case, b: Case) -> Iterator[Change]:
    """Compare mode with mode if both runs have the same modes. Otherwise compare all the servers together."""
    in_a, in_b = settings.servers_by_mode(a), settings.servers_by_mode(b)
    if len(in_a) < 2 or in_a.keys() != in_b.keys():
        yield from _changes(_of_servers(a.run.servers.values()), _of_servers(b.run.servers.values()))
        return
    modes_with = defaultdict(list)
    for mode in in_a:
        for change in _changes(_of_servers(in_a[mode]), _of_servers(in_b[mode])):
            modes_with[change].append(mode or "(unlabelled)")
    for change, modes in modes_with.items():
        yield change if len(modes) == len(in_a) else change._replace(modes=tuple(modes))


def _of_servers(servers: Iterable[Server]) -> Settings:
    """Every value that these servers had for each setting."""
    servers = list(servers)
    each = [settings.server_settings(server) or {Setting("program"): "not identified"} for server in servers]
    names = dict.fromkeys(setting for found in each for setting in found)
    merged = {setting: " or ".join(sorted({found.get(setting, ABSENT) for found in each})) for setting in names}
    return merged | _of_pins(pin for server in servers for pin in server.pins if pin.kind != "module")


def _of_pins(pins: Iterable[Pin]) -> Settings:
    values = defaultdict(set)
    for pin in pins:
        setting = settings.pin_setting(pin)
        if pin.node:
            setting = setting._replace(name=f"{setting.name} on {pin.node}")
        value = settings.pin_value(pin)
        values[setting].add(f"{value} {EDITED}" if pin.as_installed else value)
    return {setting: " or ".join(sorted(found)) for setting, found in values.items()}


def _run_settings(case: Case) -> Settings:
    """Everything that belongs to the run as a whole. That includes a Python engine's source files."""
    manifest = case.run.manifest
    found = _of_pins(pin for pin in manifest.pins if not pin.server or pin.kind == "module")
    for node, machine in {"": manifest.environment, **manifest.nodes}.items():
        for name, value in machine_facts(machine).items():
            found[Setting("machine", f"{node} {name}".strip())] = value
    # A suite's command may hold a server's whole command in one word, so its words are split again.
    for setting, value in settings.flags(" ".join(manifest.run.command).split()).items():
        found[Setting("suite flag" if setting.name else "suite command", setting.name)] = value
    return found
