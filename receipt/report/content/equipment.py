"""What a run used, in words: the model, the engine and its version, and the hardware."""

import re
from collections import Counter
from pathlib import PurePosixPath

from receipt.auditors import Case, Pin, Record, Server, counted, shortened
from receipt.report.content.words import UNKNOWN, joined, size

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


def cards(environment: Record) -> list[str]:
    """The accelerators of one machine, with equal ones counted together."""
    found: Counter[str] = Counter()
    for card in environment.get("accelerators", ()):
        name = f"{card['vendor']} {card['name'].removeprefix(card['vendor']).strip()}"
        found[f"{name} ({size(card['memory_bytes'])})" if card.get("memory_bytes") else name] += 1
    return [f"{number} x {card}" for card, number in found.items()]


def drivers(environment: Record) -> list[str]:
    return list(dict.fromkeys(card.get("driver") or UNKNOWN for card in environment.get("accelerators", ())))


def accelerators(environment: Record) -> str:
    found = cards(environment)
    return f"{joined(found)}, driver {joined(drivers(environment))}" if found else "none found"


def processor(environment: Record) -> str:
    name = environment.get("cpu") or "an unknown CPU"
    return f"{name} with {counted(environment['cores'], 'core')}" if environment.get("cores") else name


def hardware(environment: Record) -> str:
    """One machine in one line."""
    host = processor(environment)
    if environment.get("memory_bytes"):
        host += f" and {size(environment['memory_bytes'])} of memory"
    if cards(environment):
        return f"{accelerators(environment)}; {host}"
    return f"{host}; no accelerator was found"


def machines(case: Case) -> list[str]:
    """A sentence for each machine of the run."""
    manifest = case.run.manifest
    said = [f"{hardware(manifest.environment)}."]
    if case.run.serving and not any(server.command for server in case.run.serving):
        said = [f"Unknown, because the engine's process wasn't found. The recorder ran on {said[0]}"]
    return [*said, *(f"On {name}: {hardware(node)}." for name, node in manifest.nodes.items())]


def machine_facts(environment: Record) -> dict[str, str]:
    """Everything that is known of one machine, by name."""
    return {
        "System": ", ".join(str(environment.get(key) or UNKNOWN) for key in ("os", "kernel", "machine")),
        "CPU": processor(environment),
        "Memory": size(environment.get("memory_bytes")),
        "Accelerators": accelerators(environment),
        **environment.get("variables", {}),
    }
