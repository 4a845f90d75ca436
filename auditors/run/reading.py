"""Builds a run from a bundle, in stages. Each stage returns new generations and changes none."""

from dataclasses import replace

from receipt.auditors.bundle.consistency import check_manifest
from receipt.auditors.bundle.reader import Bundle
from receipt.auditors.run.cached import with_cached_counts
from receipt.auditors.run.controls import recognise
from receipt.auditors.run.history import with_history
from receipt.auditors.run.labels import label
from receipt.auditors.run.loads import with_loads
from receipt.auditors.run.logs import Logs
from receipt.auditors.run.run import Run, grouped
from receipt.auditors.run.traffic import Traffic


def read_run(bundle: Bundle, foreign: bool = False) -> Run:
    """Raises Rejected if the records contradict each other. `foreign` marks a bundle given with --references."""
    check_manifest(bundle)
    # 1. Read each exchange by itself.
    traffic = Traffic(bundle)
    generations = [replace(g, foreign=True) for g in traffic.generations] if foreign else traffic.generations
    # 2. Apply the suite's marks, and its loads of adapters.
    generations = list(with_loads(generations, traffic.loads, traffic.events["mark"])) if traffic.loads else generations
    generations, blocks, modes = label(generations, traffic.events["mark"], bundle.manifest.servers)
    logs = Logs(bundle, traffic.events["log"])
    run = Run(bundle, traffic.events, traffic.servers, generations, traffic.flushes, blocks, modes, logs)
    # 3. For each server, find the cached counts that its replies left out, and then what each request followed.
    settled = [generation for generation in run.on_server[None] if not generation.reported]
    settled += with_history([generation for generation in run.on_server[None] if generation.reported], [])
    flushes = grouped(run.flushes, lambda flush: flush.server)
    for server in run.serving:
        settled += with_history(with_cached_counts(run, server), flushes[server.id])
    run = replace(run, generations=sorted(settled, key=lambda generation: generation.id))
    # 4. Set aside the controls and canaries, which only measure the engine's noise.
    return with_controls(run)


def with_controls(run: Run) -> Run:
    """The run with its controls and canaries recognised. That must be done again whenever its labels change."""
    cold_requests, lookalikes = recognise(replace(run, cold_requests=(), lookalikes=()))
    return replace(run, cold_requests=cold_requests, lookalikes=lookalikes)
