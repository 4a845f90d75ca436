"""Gives modes to a suite that named none, by what differs between its servers.

They become the requests' modes, as if the suite had marked them. Unlike modes that it declared, they set no condition
for a pass.
"""

from collections.abc import Mapping
from dataclasses import replace

from receipt.auditors.run.labels import InferredMode, Modes
from receipt.auditors.run.mode_names import Traits, signature, traits
from receipt.auditors.run.reading import with_controls
from receipt.auditors.run.run import Run, grouped
from receipt.auditors.run.servers import Server
from receipt.schemas.wording import shortened

PLAIN = "default"  # the name of the mode that has none of the settings which differ
LONGEST_LABEL = 60


def with_inferred_modes(run: Run, new_names: Mapping[str, str] | None) -> Run:
    """The run with a mode for each configuration, if it has no mode and more than one configuration.

    `new_names` is the policy's table `[modes]`.
    """
    if run.modes.declared or run.inferred or len(run.serving) < 2:
        return run
    alike = grouped(zip(run.serving, traits(run.serving), strict=True), lambda both: signature(both[1]))
    if len(alike) < 2:
        return run
    inferred: dict[int, InferredMode] = {}
    taken: set[str] = set()
    for members in alike.values():
        servers, name = [server for server, _ in members], _name(members[0][1])
        if name in taken:
            name = f"{name} (server {servers[0].id})"
        taken.add(name)
        mode = InferredMode((new_names or {}).get(name, name), name, all(_ran_without_cache(run, s) for s in servers))
        inferred |= {server.id: mode for server in servers}
    return _labelled(run, inferred)


def _labelled(run: Run, inferred: dict[int, InferredMode]) -> Run:
    names: dict[int | None, str] = {server: mode.name for server, mode in inferred.items()}
    cache_on = {mode.name for mode in inferred.values() if not mode.is_reference}
    modes = Modes({}, frozenset(names.values()) - cache_on)
    generations = []
    for generation in run.generations:
        mode = names.get(generation.server)
        generations.append(replace(generation, labels=generation.labels._replace(mode=mode, role=modes.role(mode))))
    blocks = [block._replace(mode=names.get(block.server)) for block in run.blocks]
    return with_controls(replace(run, generations=generations, blocks=blocks, modes=modes, inferred=inferred))


def _name(own: Traits) -> str:
    labels = (shortened(value.label, LONGEST_LABEL) for value in own.values())
    return " ".join(filter(None, labels)) or PLAIN


def _ran_without_cache(run: Run, server: Server) -> bool:
    """Its settings show the cache off, no request turned it back on, and no reply was a hit."""
    return server.cache_is_off and not any(g.cached.tokens or server.is_overridden(g) for g in run.on_server[server.id])
