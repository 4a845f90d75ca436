"""Runs the corpus of real bugs, or hunts for more. Each run of `receipt qualify` is kept under out/real-bugs.

triggers   proves each bug with its own trigger, on the broken server and the sound one
qualify    points `receipt qualify` at every server for each seed that it hasn't run yet, with nothing but the URL
table      counts the runs of those seeds that are kept, even if `qualify` was cut short
shrink     shrinks each bug's latest failure, and runs the script on fresh servers
hunt       points `receipt qualify` at the newest builds, with each kind of model and pair of cache flags
"""

import argparse
import random
import secrets
from concurrent.futures import ThreadPoolExecutor
from itertools import combinations

from tests.real_bugs.builds import llama, mlx
from tests.real_bugs.corpus import BUGS
from tests.real_bugs.runs import earlier_outcomes, qualified, shrunk
from tests.real_bugs.triggers import symptom

SHRINK_MINUTES = 3  # One trial of a server that hangs takes 40 seconds.
NEWEST_LLAMA, NEWEST_MLX = 9222, "0.32.2"
# --cache-reuse loses information by design in a model of several layers, so only the flat model gets it.
LLAMA_FLAGS = (
    *("-np 1", "-np 3", "-kvu", "-fa off", "-ctk q8_0", "-ub 32", "--swa-full", "--cache-ram 0", "--cache-ram 1"),
    *("--ctx-checkpoints 2", "--checkpoint-every-n-tokens 64", "--context-shift", "--spec-type ngram-simple"),
)
MLX_FLAGS = ("--prompt-cache-size 3", "--prefill-step-size 48", "--decode-concurrency 2", "--prompt-concurrency 1")


def chosen_bugs(options):
    return {name: BUGS[name] for name in options.names or BUGS}


def seeds_of(options):
    return range(options.first_seed, options.first_seed + options.seeds)


def run_triggers(options):
    for name, bug in chosen_bugs(options).items():
        for side, server in {"broken": bug.broken, "sound": bug.sound}.items():
            server.install()
            with server.running() as url:
                print(f"{name}, {side} ({server}): {symptom(bug.trigger, url) or 'nothing wrong'}", flush=True)


def run_qualify(options):
    servers = dict.fromkeys(server for bug in chosen_bugs(options).values() for server in (bug.broken, bug.sound))
    for server in servers:
        server.install()
    done = {(outcome.server, outcome.seed) for outcome in earlier_outcomes()}
    runs = [(server, seed) for seed in seeds_of(options) for server in servers if (str(server), seed) not in done]
    with ThreadPoolExecutor(options.jobs) as pool:
        list(pool.map(lambda run: qualified(*run, options.minutes), runs))
    run_table(options)


def run_table(options):
    outcomes = [outcome for outcome in earlier_outcomes() if outcome.seed in seeds_of(options)]
    print(
        "| Bug | Report | Broken server | Failed | Caught | Longest | Sound server | Passed |",
        "|---" * 8 + "|",
        sep="\n",
    )
    for name, bug in chosen_bugs(options).items():
        broken = [outcome for outcome in outcomes if outcome.server == str(bug.broken)]
        sound = [outcome for outcome in outcomes if outcome.server == str(bug.sound)]
        caught_s = [outcome.sending_s for outcome in broken if outcome.catches(bug)]
        passed = sum(outcome.verdict == "pass" for outcome in sound)
        longest = f"{max(caught_s)} s" if caught_s else ""
        failed = sum(outcome.verdict == "fail" for outcome in broken)
        cells = name, bug.report, bug.broken, f"{failed} of {len(broken)}", len(caught_s), longest, bug.sound
        print("", *cells, f"{passed} of {len(sound)}", "", sep=" | ")


def run_shrink(options):
    for name, bug in chosen_bugs(options).items():
        caught = [run for run in earlier_outcomes() if run.server == str(bug.broken) and run.catches(bug)]
        said = shrunk(bug, caught[-1], SHRINK_MINUTES) if caught else "no run of qualify has caught it"
        print(f"{name}: {said}", flush=True)


def run_hunt(options):
    servers = [llama(NEWEST_LLAMA, "flat", f"--cache-reuse 8 {flag}") for flag in LLAMA_FLAGS]
    for model in ("plain", "window", "hybrid"):
        servers += [llama(NEWEST_LLAMA, model, " ".join(pair)) for pair in combinations(LLAMA_FLAGS, 2)]
        servers += [mlx(NEWEST_MLX, model, " ".join(pair)) for pair in combinations(MLX_FLAGS, 2)]
    for seed in seeds_of(options):
        qualified(random.Random(seed).choice(servers), seed, options.minutes)


if __name__ == "__main__":
    jobs = {
        "triggers": run_triggers,
        "qualify": run_qualify,
        "table": run_table,
        "shrink": run_shrink,
        "hunt": run_hunt,
    }
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("job", choices=jobs)
    parser.add_argument("names", nargs="*", metavar="BUG", help=f"any of {', '.join(BUGS)}; by default all")
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--first-seed", type=int, default=secrets.randbelow(10**9))
    parser.add_argument("--minutes", type=float, default=1)
    parser.add_argument("--jobs", type=int, default=1, help="how many servers `qualify` tests at once")
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - BUGS.keys():
        parser.error(f"no such bug: {', '.join(unknown)}")
    jobs[arguments.job](arguments)
