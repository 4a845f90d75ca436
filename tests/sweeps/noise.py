"""Measures the error rates of the noise test. `make sweep-noise` runs this.

Each run prints a line, and a table follows. The limits were chosen on seeds under 1,000.
"""

import argparse
import time
from collections import Counter, defaultdict
from pathlib import Path

from tabulate import tabulate

import receipt
from tests.support import model, tiny_model
from tests.sweeps import noise_llama, noise_simulator

VERDICTS = ("pass", "inconclusive", "fail")


def on_simulator(given, seeds):
    """Every seed is run healthy, and one in ten with each fault."""
    for kind in given.only or noise_simulator.KINDS:
        for seed in seeds:
            yield kind, seed, noise_simulator.probed(seed, kind)
        for fault in noise_simulator.FAULTS:
            for seed in seeds[: len(seeds) // 10]:
                yield f"{kind}, {fault}", seed, noise_simulator.probed(seed, kind, fault)


def on_llama(given, seeds):
    for name in given.only or noise_llama.HEALTHY:
        with noise_llama.llama_server(_model(given), noise_llama.HEALTHY[name], given.threads) as (url, _, _):
            for seed in seeds:
                yield name, seed, _kept(given, name, seed, noise_llama.qualified(url, seed, given.seconds))


def with_stale_token(given, seeds):
    with noise_llama.llama_server(_model(given), noise_llama.STALE_TOKEN, given.threads) as (url, slots, server):
        for seed in seeds:
            harmful, before_s = noise_llama.StaleToken(url, slots, seed), sum(server.cpu_times()[:2])
            traffic = noise_llama.qualified(url, seed, given.seconds, harmful)
            print(f"The server worked for {sum(server.cpu_times()[:2]) - before_s:.0f} s.")
            yield "stale-token", seed, _kept(given, "stale-token", seed, traffic)


def _model(given):
    return model() if given.model == "smollm2" else tiny_model(f"{given.model}.gguf")


def _kept(given, name, seed, traffic):
    (folder := given.out / f"{given.model}-{name}-{seed}").mkdir(parents=True, exist_ok=True)
    return receipt.audit(traffic.write(folder))


def main():
    sweeps = {"simulator": on_simulator, "llama": on_llama, "stale-token": with_stale_token}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sweep", choices=sweeps)
    parser.add_argument("--first", type=int, default=1000, help="the first seed")
    parser.add_argument("--seeds", type=int, default=20, help="how many seeds for each condition")
    parser.add_argument("--only", action="append", help="one kind of noise, or one set of llama-server's flags")
    parser.add_argument("--model", choices=("smollm2", "plain", "window", "hybrid"), default="plain")
    parser.add_argument("--seconds", type=float, default=10, help="of each run on llama-server")
    parser.add_argument("--threads", type=int, default=1, help="of llama-server")
    parser.add_argument("--out", type=Path, default=Path("out/sweep"), help="where llama-server's bundles are kept")
    given = parser.parse_args()
    counts, began_s = defaultdict(Counter), time.monotonic()
    for condition, seed, audit in sweeps[given.sweep](given, range(given.first, given.first + given.seeds)):
        counts[condition][audit.verdict] += 1
        rules = sorted({finding.rule for finding in audit.findings if finding.level != "warning"})
        took_s, began_s = time.monotonic() - began_s, time.monotonic()
        hits = f"{audit.counts['cache_hits']} hits in {took_s:.0f} s"
        print(f"{condition}, seed {seed}: {audit.verdict}, {hits}", *rules, flush=True)
    rows = [(name, found.total(), *(found[verdict] for verdict in VERDICTS)) for name, found in counts.items()]
    print(tabulate(rows, ("Condition", "Runs", *map(str.title, VERDICTS)), tablefmt="github"))


if __name__ == "__main__":
    main()
