"""Gives modes to a suite that named none, by what differs between its servers.

The modes are kept beside the suite's own labels and never replace them. So they set no condition for a pass, and a
claim that was written against the unlabelled bundle reads the same rows as before.
"""

from collections.abc import Mapping
from dataclasses import replace

from receipt.auditors.run.labels import InferredMode
from receipt.auditors.run.mode_names import Traits, signature, traits
from receipt.auditors.run.run import Run, grouped
from receipt.auditors.run.servers import Server
from receipt.auditors.wording import shortened

PLAIN = "default"  # the name of the mode that has none of the settings which differ
LONGEST_LABEL = 60


def with_inferred_modes(run: Run, new_names: Mapping[str, str] | None) -> Run:
    """The run with a mode for each configuration, if it has no mode and more than one configuration.

    `new_names` is the policy's table `[modes]`. A policy that has one was written with these modes in mind, so its
    claims and pins find them on the blocks too.
    """
    if run.modes.declared or len(run.serving) < 2:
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
    run = replace(run, inferred=inferred)
    if new_names is None:
        return run
    return replace(run, blocks=[block._replace(mode=run.mode_of(block)) for block in run.blocks])


def _name(own: Traits) -> str:
    labels = (shortened(value.label, LONGEST_LABEL) for value in own.values())
    return " ".join(filter(None, labels)) or PLAIN


def _ran_without_cache(run: Run, server: Server) -> bool:
    """Its settings show the cache off, no request turned it back on, and no reply was a hit."""
    return server.cache_is_off and not any(g.cached.tokens or server.is_overridden(g) for g in run.on_server[server.id])
