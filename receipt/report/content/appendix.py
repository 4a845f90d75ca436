"""The reference matter at the end of a report, which is folded away until a reader asks for it."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from receipt.auditors import Case
from receipt.auditors.for_reports import TABLES, Pin, tested_claims
from receipt.report.content.equipment import machine_facts
from receipt.report.content.section import Section
from receipt.report.content.words import UNKNOWN, joined, percent
from receipt.schemas.wording import counted, listed

PIN_COLUMNS = ("Kind", "Name", "Hash or version", "Used by")
NUMEROUS_PINS = {
    "library": ("library", "libraries"),
    "module": ("source file", "source files"),
    "package": ("package", "packages"),
}
HOST_CHECKS = {"survivors": "No process survived", "open_ports": "No port was left open"}
MOST_SCRIPTS = 2


def sections(case: Case) -> list[Section]:
    queries = [f"{claim.name}: {claim.query}" for claim in tested_claims(case)]
    return [
        _blocks(case),
        _environment(case),
        _pins(case),
        _host_checks(case),
        Section("The claims' queries", queries),
    ]


def _blocks(case: Case) -> Section:
    rows: list[Sequence[object]] = []
    for row in TABLES["blocks"].rows(case):
        server = case.run.servers.get(row["server"] or 0)
        scripts = server.scripts if server else []
        binary = " + ".join(sha256[:12] for sha256 in [row["binary"] or UNKNOWN, *scripts[:MOST_SCRIPTS]])
        if len(scripts) > MOST_SCRIPTS:
            binary += " …"
        labels = row["id"], row["mode"] or "", row["role"].replace("_", " "), row["engine"] or ""
        counts = row["generations"], row["cancelled"], row["most_live"], percent(row["cached_share"])
        rows.append((*labels, binary, *counts, row["log"] or ""))
    columns = ("Block", "Mode", "Role", "Engine", "Binary", "Requests", "Cancelled", "Most at once", "Cached", "Log")
    return Section("Blocks", columns=columns, rows=rows)


def _environment(case: Case) -> Section:
    manifest = case.run.manifest
    lines = [f"{name}: {value}" for name, value in machine_facts(case.run).items()]
    servers_by_command = defaultdict(list)
    for server in case.run.servers.values():
        variables = [f"{name}={value}" for name, value in (server.process.variables or {}).items()]
        command = " ".join([*variables, server.command]) if server.command else "not identified"
        servers_by_command[command].append(server.id)
    lines += [f"Server {listed(numbers, 8)}: {command}" for command, numbers in servers_by_command.items()]
    redacted = ", ".join(f"{kind} {number:,}" for kind, number in manifest.redacted.items())
    lines.append(f"Recorded by receipt {manifest.recorder}. Redacted: {redacted or 'nothing'}.")
    return Section("Environment", lines)


def pin_rows(pins: Sequence[Pin]) -> list[Sequence[object]]:
    """One row for each distinct pin, with everything that used it."""
    users: dict[tuple[str, str, str], list[str]] = {}
    for pin in pins:
        value = " ".join(filter(None, (pin.value, pin.sha256)))
        if pin.fresh is False:
            value += " (cached hash)"
        if pin.as_installed:
            value += " (edited since it was installed)"
        owners = [f"{key} {owner}" for key, owner in (("server", pin.server), ("step", pin.step)) if owner]
        users.setdefault((pin.kind, pin.name, value), []).extend([*owners, pin.node] if pin.node else owners)
    return [(*key, listed(dict.fromkeys(owners), 8)) for key, owners in users.items()]


def _is_numerous(pin: Pin) -> bool:
    """Whether a pin is one of the hundreds that are only counted. An edited module is always listed."""
    return pin.kind in NUMEROUS_PINS and not pin.as_installed


def _pins(case: Case) -> Section:
    pins = case.run.manifest.pins
    numerous = Counter(kind for kind, _, _ in {(p.kind, p.name, p.identity) for p in pins if _is_numerous(p)})
    lines = []
    if numerous:
        counts = (counted(numerous[kind], *nouns) for kind, nouns in NUMEROUS_PINS.items() if numerous[kind])
        lines.append(f"Also pinned: {joined(counts)}. To list them, run receipt show --pins.")
    return Section("Pins", lines, PIN_COLUMNS, pin_rows([pin for pin in pins if not _is_numerous(pin)]))


def _host_checks(case: Case) -> Section:
    results = defaultdict(list)
    for row in TABLES["host_checks"].rows(case):
        results[HOST_CHECKS.get(row["name"], row["name"])].append(row["passed"])
    lines = [f"{name}: passed {found.count(True)} of {counted(len(found), 'time')}" for name, found in results.items()]
    return Section("Clean-up and host checks", lines)
