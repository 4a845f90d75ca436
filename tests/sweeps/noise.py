"""Measures the error rates of the noise test. `make sweep-noise` runs this, and docs/noise.md holds the results.

The bundles from llama-server are kept, and a seed that already has them is only audited again.
"""

import argparse
from collections import Counter, defaultdict
from pathlib import Path
from statistics import median

from tabulate import tabulate
from tqdm import tqdm

import receipt
from tests.sweeps import noise_llama, noise_simulator

SIMULATED_FAULTS = ("stale-block", "rounded-cache", "stale-token")
COLUMNS = ("Condition", "Runs", "Pass", "Inconclusive", "Fail", "Text differs", "Ratio (median, range)", "Catches")


def on_llama(seeds, folder):
    if wanted := [seed for seed in seeds if not (folder / f"{noise_llama.CONDITIONS[-1]}-{seed}").exists()]:
        folder.mkdir(parents=True, exist_ok=True)
        with noise_llama.llama_server() as (url, slots):
            for seed in tqdm(wanted, "llama-server", disable=None):
                for condition, draft in noise_llama.collect(url, slots, seed).items():
                    draft.write(folder / f"{condition}-{seed}")
    return ((name, receipt.audit(folder / f"{name}-{seed}")) for name in noise_llama.CONDITIONS for seed in seeds)


def on_simulator(seeds, _folder):
    for seed in tqdm(seeds, "simulator", disable=None):
        yield "healthy", noise_simulator.collect(seed).audit()
    for fault in SIMULATED_FAULTS:
        for seed in seeds[: len(seeds) // 20]:
            yield fault, noise_simulator.collect(seed, "--fault", fault).audit()


def summary(audits):
    counts, pools = defaultdict(Counter), defaultdict(list)
    for condition, audit in audits:
        differing = sum(bool(comparison.differs_in) for comparison in audit.case.compared)
        counts[condition].update({"runs": 1, audit.verdict: 1, "differing": differing})
        counts[condition]["compared"] += audit.counts["compared"]
        pools[condition] += audit.case.noise.pools
    for condition, counted in counts.items():
        ratios = [pool.ratio for pool in pools[condition]]
        yield (
            condition,
            *(counted[name] for name in ("runs", "pass", "inconclusive", "fail")),
            f"{counted['differing'] / counted['compared']:.0%}",
            f"{median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})",
            f"{median(pool.catches for pool in pools[condition] if pool.catches):.1f}",
        )


if __name__ == "__main__":
    engines = {"llama": (on_llama, 20), "simulator": (on_simulator, 1000)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("engine", choices=engines)
    parser.add_argument("--first", type=int, default=1, help="the first seed")
    parser.add_argument("--seeds", type=int, help="how many seeds; by default 20 for llama and 1,000 for the simulator")
    parser.add_argument("--out", type=Path, default=Path("out/sweep"), help="where the bundles are kept")
    given = parser.parse_args()
    sweep, usual = engines[given.engine]
    audits = sweep(range(given.first, given.first + (given.seeds or usual)), given.out)
    print(tabulate(summary(audits), COLUMNS, tablefmt="github", disable_numparse=True))
