"""Measures how often the speed gate is wrong, on two real llama-servers with one configuration.

Usage: python -m tests.sweeps.speed BUNDLE. It records BUNDLE if that doesn't exist, and cuts it into short runs.
"""

import os
import subprocess
import sys
from collections import Counter
from contextlib import contextmanager
from pathlib import Path

import httpx
from tabulate import tabulate

from receipt.auditors import open_case
from receipt.auditors.judge.speed import speed_of
from receipt.auditors.run.run import grouped
from tests import support
from tests.servers import running, wait_until

RECORDED_SECONDS = 270
LIMIT = 1.05
TRIALS = (5, 10, 30)
SLOWED = (1, LIMIT, 1.5, 2.8)  # the candidate's times are multiplied by each of these


@contextmanager
def llama_server():
    port = support.free_port()
    command = [support.program("llama-server"), "-m", support.model(), "--port", port, "-c", 1024, "-t", 1]
    environment = os.environ | {"MKL_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"}
    with running([*command, "--cache-ram", 0], port, env=environment, stderr=subprocess.DEVNULL) as url:
        wait_until(lambda: httpx.get(f"{url}/health").is_success)
        yield url


def record(bundle):
    with llama_server() as base, llama_server() as new:
        client = [sys.executable, Path(__file__).with_name("speed_client.py"), base, new, RECORDED_SECONDS]
        done = support.receipt("record", "-o", bundle, "--", *client, timeout=900)
    assert done.returncode == 0, done.stderr


def runs(case, trials, in_turns):
    """The speeds of each short run. No trial is used twice.

    For a run that is not in turns, the candidate's trials are those of the next stretch of the recording.
    """
    own = (t for side in (case, case.against.baseline.case) for t in side.trials if t.generations[0] in side.hits)
    cells = grouped(own, lambda trial: (trial.workload, trial.mode))
    workloads = {workload for workload, _ in cells}
    lag = 0 if in_turns else trials
    for first in range(0, min(map(len, cells.values())) - trials - lag + 1, trials):
        sides = [(cells[w, "new"][first + lag :][:trials], cells[w, "base"][first:][:trials]) for w in workloads]
        yield [speed_of(ours, theirs, case.policy, len(workloads), one_clock=True) for ours, theirs in sides]


def verdict(speeds, slowed):
    results = {speed._replace(ratio=speed.ratio * slowed).result(LIMIT) for speed in speeds}
    if "slower" in results:
        return "fail"
    return "inconclusive" if "unknown" in results else "pass"


def main(*bundles):
    for bundle in bundles:
        if not Path(bundle).exists():
            record(bundle)
    cases, rows = [open_case(Path(bundle)) for bundle in bundles], []
    for in_turns in (True, False):
        for trials in TRIALS:
            found = [speeds for case in cases for speeds in runs(case, trials, in_turns)]
            tallies = [Counter(verdict(speeds, slowed) for speeds in found) for slowed in SLOWED]
            cells = [f"{tally['pass']} / {tally['inconclusive']} / {tally['fail']}" for tally in tallies]
            rows.append(["in turns" if in_turns else "one after the other", trials, len(found), *cells])
    print(f"Runs that pass / are inconclusive / fail, with max_slowdown = {LIMIT}:")
    print(tabulate(rows, ["Order", "Trials", "Runs", *(f"{slowed} times" for slowed in SLOWED)], tablefmt="github"))
    for case in cases:
        for speed in case.against.speeds:
            figures = f"{speed.ratio:.3f} ({speed.low:.3f} to {speed.high:.3f}), spread {speed.spread:.2f}"
            print(f"All {speed.trials} trials of {speed.workload}: {figures}")


if __name__ == "__main__":
    main(*sys.argv[1:])
