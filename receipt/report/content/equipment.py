"""What a run used, in words: the model, the engine and its version, and the hardware."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import PurePosixPath

from receipt.auditors import Case, Record, Run
from receipt.auditors.for_reports import Device, Pin, Server, devices
from receipt.report.content.words import UNKNOWN, joined, size
from receipt.schemas.wording import counted, shortened

HUB_FOLDER = re.compile(r"/models--([^/]+)/")
SHARD = re.compile(r"-\d+-of-\d+(?=\.\w+$)")
BUILD_HASH = 8
NAMELESS_WEIGHTS = ("model", "pytorch_model", "consolidated", "weights")


def models(case: Case) -> list[str]:
    """Each model that was sent a request."""
    found = [_model(case, server) for server in case.run.serving]
    found += _reported_models(case)
    return list(dict.fromkeys(found)) or [UNKNOWN]


def _reported_models(case: Case) -> list[str]:
    """The weights that were pinned for generations without a server, or else the models that their requests name."""
    reported = [generation for generation in case.run.generations if generation.reported]
    hashes = {sha256 for weights in set(map(case.run.models_of, reported)) for sha256 in weights}
    pinned = [_name_of_weights(pin) for pin in case.run.manifest.pins if pin.identity in hashes]
    named = [f"{shortened(g.asked.model, 100)} (its weights are not pinned)" for g in reported if g.asked.model]
    return pinned or named


def _model(case: Case, server: Server) -> str:
    asked_for = dict.fromkeys(g.asked.model for g in case.run.on_server[server.id] if g.asked.model)
    requested = joined((shortened(name, 100) for name in asked_for), 3)
    weights = [pin for pin in server.pins if pin.kind == "model"]
    if not weights:
        return f"{requested or UNKNOWN} (its weights are not pinned)"
    name = _name_of_weights(max(weights, key=lambda pin: pin.size or 0))
    if name.startswith("sha256-"):  # Ollama names its files by their hashes
        name = requested or name
    total = sum(pin.size or 0 for pin in weights)
    return f"{name} ({size(total)})" if total else name


def _name_of_weights(pin: Pin) -> str:
    if hub := HUB_FOLDER.search(pin.name):
        repository = hub[1].replace("--", "/")
        return f"{repository}/{PurePosixPath(pin.name).name}" if pin.name.endswith(".gguf") else repository
    path = PurePosixPath(SHARD.sub("", pin.name))
    if path.stem in NAMELESS_WEIGHTS and path.parent.name:
        return f"{path.parent.name}/{path.name}"
    return path.name


def engine(server: Server) -> str:
    name = server.engine.name
    if name == UNKNOWN:
        program = [PurePosixPath(pin.name).name for pin in server.pins if pin.kind in ("executable", "script")]
        name = f"{program[-1]}, an engine that receipt doesn't know" if program else "not identified"
    return f"{name} {server.version}" if server.version else f"{name} (version not recorded)"


def build(server: Server) -> str | None:
    """A short hash of the pin that best stands for a server's code. For Python, that is not the interpreter."""
    pins = [pin for pin in server.pins if pin.sha256 and not pin.worker]
    for pin in pins:
        if pin.kind == "library" and pin.name.endswith("(Python sources)"):
            return f"sources {pin.identity[:BUILD_HASH]}"
    for kind in ("image", "script", "executable"):
        if found := [pin for pin in pins if pin.kind == kind]:
            return f"{kind} {found[0].identity[:BUILD_HASH]}"
    return None


def engines(case: Case) -> list[str]:
    """Each engine and version that was sent a request."""
    found = list(map(engine, case.run.serving))
    programs = (PurePosixPath(word).name for step in case.run.reply_steps.values() for word in step["command"][:1])
    found += [f"{program}, whose output the suite gave as its replies" for program in programs]
    if any(generation.reported and generation.reported.line for generation in case.run.generations):
        found.append("one without a server, whose replies the suite reported")
    return list(dict.fromkeys(found)) or ["none was seen"]


def used_cards(run: Run) -> list[Device]:
    """The accelerators of every machine, but for those that are shown to have sat idle."""
    return [card for card in devices(run) if card.used is not False]


def card_names(cards: Iterable[Device]) -> str:
    """Equal cards are counted together."""
    found: Counter[str] = Counter()
    for card in cards:
        name = f"{card.vendor} {card.name.removeprefix(card.vendor).strip()}"
        found[f"{name} ({size(card.memory_bytes)})" if card.memory_bytes else name] += 1
    return joined(f"{number} x {name}" for name, number in found.items())


def drivers(cards: Iterable[Device]) -> str:
    return joined(dict.fromkeys(card.driver or UNKNOWN for card in cards))


def _accelerators(cards: list[Device]) -> str:
    return f"{card_names(cards)}, driver {drivers(cards)}" if cards else "none found"


def processor(environment: Record) -> str:
    name = environment.get("cpu") or "an unknown CPU"
    return f"{name} with {counted(environment['cores'], 'core')}" if environment.get("cores") else name


def _machines(run: Run) -> Iterator[tuple[str | None, Record, list[Device]]]:
    cards = devices(run)
    for node, environment in [(None, run.manifest.environment), *run.manifest.nodes.items()]:
        yield node, environment, [card for card in cards if card.node == node]


def hardware(run: Run) -> list[str]:
    """What the engine ran on, in a sentence for each machine. A card that it didn't use is counted and not named."""
    said = []
    for node, environment, cards in _machines(run):
        parts = [processor(environment)]
        if environment.get("memory_bytes"):
            parts[0] += f" and {size(environment['memory_bytes'])} of memory"
        if used := [card for card in cards if card.used is not False]:
            parts.insert(0, _accelerators(used))
        if idle := [card for card in cards if card.used is False]:
            parts.append(f"{counted(len(idle), 'accelerator was', 'accelerators were')} not used, as {idle[0].why}")
        machine = "; ".join(parts if cards else [*parts, "no accelerator was found"])
        said.append(f"On {node}: {machine}." if node else f"{machine}.")
    if run.serving and not any(server.command for server in run.serving):
        said[0] = f"Unknown, because the engine's process wasn't found. The recorder ran on {said[0]}"
    return said


def machine_facts(run: Run) -> dict[str, str]:
    """Everything that is known of each machine, by name. That includes the cards that sat idle."""
    found: dict[str, str] = {}
    for node, environment, cards in _machines(run):
        facts = {
            "System": ", ".join(str(environment.get(key) or UNKNOWN) for key in ("os", "kernel", "machine")),
            "CPU": processor(environment),
            "Memory": size(environment.get("memory_bytes")),
            "Accelerators": _accelerators(cards),
            **environment.get("variables", {}),
        }
        found |= {f"{node} {name}" if node else name: fact for name, fact in facts.items()}
    return found
