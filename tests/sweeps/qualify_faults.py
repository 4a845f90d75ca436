"""Measures how often `qualify` catches each of the simulator's faults, and how far `shrink` cuts each one down.

Usage: python -m tests.sweeps.qualify_faults [--seeds N] [--first-seed N] [--noise] [--shrink] [FAULT | healthy]...
"""

import argparse
import statistics
import tempfile
import time
from collections import Counter
from pathlib import Path

from receipt.shrink.script import run_script, script_text
from receipt.shrink.shrinking import NotReproduced
from tests.qualify.rehearsed import PROMISES, Qualified, faulty
from tests.servers import simulator
from tests.simulated import FAULTS

SHRINK_S = 300  # as `receipt shrink` has by default
SHRINK_DELAY = ("--decode-ms", 2)  # so that requests which are sent together overlap, as they do on a real engine


def shrunk_size(run):
    try:
        shrunk = run.shrunk(*run.options, *SHRINK_DELAY, seconds=SHRINK_S)
    except NotReproduced:
        return "didn't come back"
    requests = sum(bool(step.request) for step in shrunk.steps)
    unfinished = "" if run.shrinker.finished else f", out of time after: {run.said[-1]}"
    return f"{requests} requests in {shrunk.rounds} rounds{unfinished}; its script exits {script_statuses(run, shrunk)}"


def script_statuses(run, shrunk):
    """On a freshly started faulty server, and then on a healthy one."""
    at = run.options.index("--fault")
    statuses = []
    with tempfile.TemporaryDirectory() as folder:
        (script := Path(folder, "small.py")).write_text(script_text(shrunk, run.target))
        for options in (run.options, [*run.options[:at], *run.options[at + 2 :]]):
            with simulator(*options, *SHRINK_DELAY) as url:
                statuses.append(run_script(script, url, None).returncode)
    return statuses


def sweep(name, arguments):
    options = [*(() if name == "healthy" else faulty(name)), *(("--noise", 1) if arguments.noise else ())]
    verdicts, checks, sent, seconds, odd, size = Counter(), Counter(), [], [], [], ""
    for seed in range(arguments.first_seed, arguments.first_seed + arguments.seeds):
        start_s = time.monotonic()
        limits = {"most_requests": arguments.requests, "until_caught": name != "healthy" and not arguments.noise}
        run = Qualified(*options, seed=seed, policy=PROMISES.get(name, ""), **limits)
        seconds.append(time.monotonic() - start_s)
        sent.append(run.client.sent)
        verdicts[run.audit.verdict] += 1
        checks.update({finding.check for finding in run.audit.findings if finding.level == "fail"})
        if run.audit.verdict != ("pass" if name == "healthy" else "fail"):
            odd.append((seed, *(finding.message for finding in run.audit.findings[:1])))
        elif arguments.shrink and not size and name != "healthy":
            size = f"; shrunk to {shrunk_size(run)}"
    cost = f"{statistics.median(sent):.0f} requests and {statistics.median(seconds):.1f} s a run"
    print(f"{name:24} {dict(verdicts)} by {dict(checks)}; {cost}{size}", *odd, sep="\n    ", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=["healthy", *FAULTS])
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--first-seed", type=int, default=1000)
    parser.add_argument("--requests", type=int, default=0, help="explore after the core until this many were sent")
    parser.add_argument("--noise", action="store_true", help="give the simulator arithmetic noise")
    parser.add_argument("--shrink", action="store_true", help="also shrink the first failure of each fault")
    given = parser.parse_args()
    for name in given.names:
        sweep(name, given)
