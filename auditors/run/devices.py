"""Which of each machine's accelerators the engine really used.

The engine's own word that it stayed on the CPU counts first, because such an engine may still open a card. Then come
the driver's lists of processes. The variables that hide cards count last, because a driver may number cards otherwise.
"""

import math
import re
from collections.abc import Mapping
from typing import NamedTuple

from receipt.auditors.bundle.manifest import Record
from receipt.auditors.run.run import Run, grouped
from receipt.auditors.run.sensors import Reading, readings
from receipt.auditors.run.servers import Server
from receipt.schemas.patterns import compile_pattern

OFFLOADED = r"offloaded (?P<layers>\d+)(?:/| of )\d+ layers"
CPU_FLAG = re.compile(r" ((-ngl|--gpu-layers|--n-gpu-layers)[ =]0|(-dev|--device)[ =](none|cpu))(?= |$)")
# The variables that hide a vendor's cards, in layers. In each layer, the first that is set chooses among what is left.
MASKS = {
    "NVIDIA": [["CUDA_VISIBLE_DEVICES"]],
    "AMD": [["ROCR_VISIBLE_DEVICES"], ["HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES"]],
}
LOOPBACK = ("127.", "localhost:", "[::1]")


class Device(NamedTuple):
    """One accelerator."""

    node: str | None  # None for the recorder's own machine
    id: str  # as in the table `sensors`
    vendor: str
    name: str
    driver: str | None
    memory_bytes: int | None
    used: bool | None  # None if nothing shows either
    why: str  # what shows that it was not used, as a clause


def devices(run: Run) -> list[Device]:
    """The accelerators of every machine."""
    found = []
    signs = grouped(readings(run, ("engine_processes", "processes", "busy_percent")), lambda reading: reading.node)
    for node, machine in [(None, run.manifest.environment), *run.manifest.nodes.items()]:
        cards = machine.get("accelerators", [])
        servers = run.serving if cards and node is None else []
        on_cpu = [_why_on_cpu(run, server) for server in servers]
        opened = {sign.device for sign in signs[node] if sign.name == "engine_processes" and sign.value}
        by_device = grouped(signs[node], lambda reading: reading.device)
        for index, card in enumerate(cards):
            name = f"gpu{index}"
            excluded = [why or _why_hidden(cards, index, server) for why, server in zip(on_cpu, servers, strict=True)]
            if servers and all(on_cpu):
                why = on_cpu[0]
            elif name in opened:
                why = ""
            elif servers and all(excluded):
                why = excluded[0]
            elif opened or _sat_idle(run, by_device[name]):
                why = "no process of the engine's opened it"
            else:
                why = ""
            used = False if why else (name in opened or None)
            facts = card["vendor"], card["name"], card.get("driver"), card.get("memory_bytes")
            found.append(Device(node, name, *facts, used, why))
    return found


def _why_on_cpu(run: Run, server: Server) -> str:
    """Why this server used none of the recorder's cards, or nothing."""
    if not server.command and not server.process.address.startswith(LOOPBACK):
        return "the engine ran on another machine"
    unowned = [name for name in run.logs.names if name not in run.logs.owners and len(run.serving) == 1]
    pattern = compile_pattern(OFFLOADED)
    layers = {
        line.groups["layers"] for name in server.process.logs or unowned for line in run.logs.search(name, pattern)
    }
    if layers:
        return "the engine offloaded no layer to it" if layers == {0} else ""
    flag = CPU_FLAG.search(server.command)
    return f"the engine was started with {flag[1]}" if flag else ""


def _why_hidden(cards: list[Record], index: int, server: Server) -> str:
    vendor = cards[index]["vendor"]
    variables: Mapping[str, str] = server.process.variables or {}
    visible = [place for place, card in enumerate(cards) if card["vendor"] == vendor]
    for layer in MASKS.get(vendor, ()):
        if variable := next((name for name in layer if name in variables), None):
            if re.search("GPU-|MIG-", variables[variable]):  # the bundle doesn't hold the cards' serial numbers
                return ""
            visible = _chosen(visible, variables[variable])
            if index not in visible:
                return f"{variable} hid it"
    return ""


def _chosen(visible: list[int], listed: str) -> list[int]:
    """The list ends at its first entry that is no card's number, so -1 hides them all."""
    by_number = {str(number): place for number, place in enumerate(visible)}
    chosen = []
    for entry in map(str.strip, listed.split(",")):
        if entry not in by_number:
            break
        chosen.append(by_number[entry])
    return chosen


def _sat_idle(run: Run, signs: list[Reading]) -> bool:
    """In a container the driver may list no process for a card that works, so the card must also have done nothing."""
    first_s = min((generation.start_s for generation in run.generations[:1]), default=math.inf)
    last_s = max((server.process.end_s or math.inf for server in run.serving), default=math.inf)
    known = [sign for sign in signs if first_s <= sign.time_s <= last_s and sign.value is not None]
    return {"processes", "busy_percent"} <= {sign.name for sign in known} and not any(sign.value for sign in known)
