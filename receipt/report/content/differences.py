"""How setups differ, in words and as rows. `Setup.diff` decides what differs."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from receipt.auditors import Case, Run
from receipt.auditors.for_reports import Server, Setting, Setup, Value, read_flags
from receipt.report.content.equipment import hardware, machine_facts
from receipt.report.content.words import joined, quoted
from receipt.schemas.wording import sentence

KIND_NAMES = {
    "flag": "server flag",
    "variable": "server variable",
    "version": "engine version",
    "module": "source file",
}
MOST_SETTINGS = 5


class Change(NamedTuple):
    """One setting with its value in each of two runs."""

    setting: Setting
    a: str
    b: str
    edited: bool
    modes: tuple[str, ...] = ()  # empty if it holds for the whole run

    @property
    def title(self) -> str:
        name = f"{KIND_NAMES.get(self.setting.kind, self.setting.kind)} {self.setting.name}".strip()
        if self.edited:
            name += " (edited since it was installed)"
        return f"{name}, in {joined(map(quoted, self.modes))}" if self.modes else name


def options(own: Setup) -> list[str]:
    """A setup's flags and variables, as they were typed."""
    return [value.text for setting in own if setting.is_option for value in own[setting].values() if value.text]


def phrases(own: Setup) -> list[str]:
    """What sets one setup apart. Its options come first, because they are the likeliest cause of anything else."""
    said = options(own)
    for setting, values in own.items():
        for value in () if setting.is_option else values.values():
            kind = "edited source file" if value.edited else KIND_NAMES.get(setting.kind, setting.kind)
            said.append(f"the {kind} {setting.name} ({value.text})" if setting.name else f"the {kind} {value.text}")
    return said


def beside(setup: Setup, base: Setup) -> list[str]:
    """The options and libraries in which a setup departs from another, in few words."""
    own, theirs = Setup.diff([setup, base])
    dropped = Setup({setting: values for setting, values in theirs.items() if setting not in own})
    said = options(own) + [f"without {text}" for text in options(dropped)]
    if rebuilt := [setting.name for setting in own if setting.kind == "library"]:
        said.append(f"another build of {joined(rebuilt, 2)}")
    return said


def between(sides: dict[str, list[Server]]) -> Iterator[str]:
    """A sentence for each group of sides that has settings which the other sides lack."""
    if not all(server.command for servers in sides.values() for server in servers):
        yield "Unknown, because the recorder couldn't identify the process of every server."
        return
    holders = defaultdict(list)
    for side, own in zip(sides, Setup.diff([Setup.of(servers) for servers in sides.values()]), strict=True):
        for phrase in phrases(own):
            holders[phrase].append(side)
    by_holders = defaultdict(list)
    for phrase, names in holders.items():
        by_holders[tuple(names)].append(phrase)
    for group, own_phrases in by_holders.items():
        if len(group) < len(sides):
            yield f"Only {joined(group)} ran with {joined(own_phrases, MOST_SETTINGS)}."
        else:  # Each side had it, but one of them only on some of its servers.
            yield f"The sides differ in how many of their servers ran with {joined(own_phrases, MOST_SETTINGS)}."
    if not by_holders:
        yield f"{sentence(joined(sides))} ran the same program, weights, flags and recorded variables."


def servers_by_mode(run: Run) -> dict[str | None, list[Server]]:
    """The servers that each mode's requests went to, in order of first use."""
    found: dict[str | None, list[Server]] = defaultdict(list)
    for mode, number in dict.fromkeys((g.labels.mode, g.server) for g in run.generations):
        if number:
            found[mode].append(run.servers[number])
    return dict(found)


def of_sides(case: Case) -> list[str]:
    """What differs between the sides that were compared."""
    run = case.run
    said: list[str] = []
    if case.against and not case.against.baseline.is_mode:
        theirs = case.against.baseline.case.run
        sides = {"this run": _judged_servers(run), "the baseline": _judged_servers(theirs)}
        said += between(sides) if all(sides.values()) else []
        if (machines := hardware(theirs)) != hardware(run):
            said.append(f"The baseline ran on other hardware: {' '.join(machines)}")
    said += _within(case)
    if case.outside and run.serving and case.outside.serving:
        said += between({"this run": run.serving, "the replay": case.outside.serving})
    if not said and len(run.serving) == 1 and case.compared and not case.against:
        said.append("Nothing in the setup: one server answered both sides.")
    return said


def _judged_servers(run: Run) -> list[Server]:
    """Those that took part in the comparison. A run's own baseline modes and negative controls did not."""
    used = {generation.server for generation in run.judged}
    return [server for server in run.serving if server.id in used]


def _within(case: Case) -> Iterator[str]:
    """What sets a run's modes apart, or its servers if it has no modes."""
    sides = {quoted(mode): servers for mode, servers in servers_by_mode(case.run).items() if mode}
    if len(sides) < 2:
        sides = {f"server {server.id}": [server] for server in case.run.serving}
    if len({server for servers in sides.values() for server in servers}) > 1:
        yield from between(sides)


def changes(a: Run, b: Run) -> list[Change]:
    """Everything in which two runs differ. The servers come first, mode by mode if both runs have the same modes."""
    in_a, in_b = servers_by_mode(a), servers_by_mode(b)
    if len(in_a) < 2 or in_a.keys() != in_b.keys():
        in_a, in_b = {None: list(a.servers.values())}, {None: list(b.servers.values())}
    modes_with = defaultdict(list)
    for mode in in_a:
        for change in _changes(Setup.of(in_a[mode]), Setup.of(in_b[mode])):
            modes_with[change].append(mode or "(unlabelled)")
    found = []
    for change, modes in modes_with.items():
        found.append(change if len(modes) == len(in_a) else change._replace(modes=tuple(modes)))
    return [*found, *_changes(_around_the_servers(a), _around_the_servers(b))]


def _changes(a: Setup, b: Setup) -> Iterator[Change]:
    own_a, own_b = Setup.diff([a, b])
    for setting in own_a | own_b:
        values = [*a.get(setting, {}).values(), *b.get(setting, {}).values()]
        yield Change(setting, a.text(setting), b.text(setting), any(value.edited for value in values))


def _around_the_servers(run: Run) -> Setup:
    """The pins that belong to no server, the machines and the suite's command."""
    setup, manifest = Setup(), run.manifest
    for pin in manifest.pins:
        if not pin.server:
            setup.add_pin(pin)
    for name, fact in machine_facts(run).items():
        setup.add(Setting("machine", name), Value(fact, fact))
    # A suite's command may hold a server's whole command in one word, so its words are split again.
    for command in " ".join(manifest.run.command).split(" -- "):
        flags = read_flags(command.split())
        setup.add_options({Setting("suite's command", flag.name): words for flag, words in flags.items()})
    return setup
