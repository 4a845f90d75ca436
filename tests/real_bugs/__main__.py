"""Runs the corpus of real bugs, or hunts for more. Each run of `receipt qualify` is kept under out/real-bugs.

triggers   proves each bug with its own trigger, on the broken server and the sound one
qualify    points `receipt qualify` at both servers, and tells it nothing but the URL
hunt       points it at the newest builds, with each kind of model and pair of cache flags
"""

import argparse
import json
import random
import secrets
import time
from collections import Counter
from itertools import combinations

import receipt
from tests import support
from tests.real_bugs.builds import llama, mlx
from tests.real_bugs.corpus import BUGS
from tests.real_bugs.triggers import symptom

OUT = support.ROOT / "out" / "real-bugs"
NEWEST_LLAMA, NEWEST_MLX = 9222, "0.32.2"
# --cache-reuse loses information by design in a model of several layers, so only the flat model gets it.
LLAMA_FLAGS = (
    *("-np 1", "-np 3", "-kvu", "-fa off", "-ctk q8_0", "-ub 32", "--swa-full", "--cache-ram 0", "--cache-ram 1"),
    *("--ctx-checkpoints 2", "--checkpoint-every-n-tokens 64", "--context-shift", "--spec-type ngram-simple"),
)
MLX_FLAGS = ("--prompt-cache-size 3", "--prefill-step-size 48", "--decode-concurrency 2", "--prompt-concurrency 1")


def qualified(server, seed, minutes):
    """Returns the audit, and leaves a line about it in runs.jsonl."""
    server.install()
    OUT.mkdir(parents=True, exist_ok=True)
    bundle = OUT / f"{server.engine}-{server.version}-{server.model}-{secrets.token_hex(3)}"
    with open(f"{bundle}.log", "w") as log, server.running(log) as url:
        start_s = time.monotonic()
        done = support.receipt(
            "qualify", "--url", url, "--minutes", minutes, "--seed", seed, "-o", bundle, timeout=None
        )
        seconds = round(time.monotonic() - start_s)
    bundle.with_name(f"{bundle.name}.txt").write_text(done.stderr + done.stdout)
    audit = receipt.audit(bundle)
    rules = sorted({finding.rule or finding.check for finding in audit.findings if finding.level != "warning"})
    line = {"server": str(server), "seed": seed, "verdict": audit.verdict, "rules": rules, "seconds": seconds}
    with open(OUT / "runs.jsonl", "a") as runs:
        print(json.dumps(line | {"bundle": bundle.name}), file=runs)
    print(f"  {server}, seed {seed}: {audit.verdict} in {seconds} s {rules} {bundle.name}", flush=True)
    return audit


def names_the_cause(audit, bug):
    return any(finding.level == "fail" and finding.check in bug.checks for finding in audit.findings)


def run_triggers(options):
    for name in options.names or BUGS:
        bug = BUGS[name]
        for side, server in {"broken": bug.broken, "sound": bug.sound}.items():
            if server:
                server.install()
                with server.running() as url:
                    print(f"{name}, {side} ({server}): {symptom(bug.trigger, url) or 'nothing wrong'}", flush=True)


def run_qualify(options):
    seeds = range(options.first_seed, options.first_seed + options.seeds)
    for name in options.names or BUGS:
        bug = BUGS[name]
        caught = sum(names_the_cause(qualified(bug.broken, seed, options.minutes), bug) for seed in seeds)
        sound = Counter(qualified(bug.sound, seed, options.minutes).verdict for seed in seeds if bug.sound)
        print(f"{name}: caught on {caught} of {len(seeds)} seeds; the sound server got {dict(sound)}", flush=True)


def run_hunt(options):
    servers = [llama(NEWEST_LLAMA, "flat", f"--cache-reuse 8 {flag}") for flag in LLAMA_FLAGS]
    for model in ("plain", "window", "hybrid"):
        servers += [llama(NEWEST_LLAMA, model, " ".join(pair)) for pair in combinations(LLAMA_FLAGS, 2)]
        servers += [mlx(NEWEST_MLX, model, " ".join(pair)) for pair in combinations(MLX_FLAGS, 2)]
    for seed in range(options.first_seed, options.first_seed + options.seeds):
        qualified(random.Random(seed).choice(servers), seed, options.minutes)


if __name__ == "__main__":
    jobs = {"triggers": run_triggers, "qualify": run_qualify, "hunt": run_hunt}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("job", choices=jobs)
    parser.add_argument("names", nargs="*", metavar="BUG", help=f"any of {', '.join(BUGS)}; by default all")
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--first-seed", type=int, default=secrets.randbelow(10**9))
    parser.add_argument("--minutes", type=float, default=1)
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - BUGS.keys():
        parser.error(f"no such bug: {', '.join(unknown)}")
    jobs[arguments.job](arguments)
