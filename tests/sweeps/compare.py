"""Runs `receipt compare` on real llama-server with tiny models, and checks each verdict.

Usage: python -m tests.sweeps.compare [--minutes N] [--model PATH] [--threads N] [--same N] [--guidellm PATH] [CASE]...

It also prints compare's own share of the time: whatever was spent while no server was starting, running or stopping.
"""

import argparse
import sys
import tempfile
import time
from pathlib import Path

import receipt
from tests import support


def cases(port, given):
    """Each has its two servers, its suite, and the check that must fail it, or None for a pass."""

    def server(model=None, build=None, flags=""):
        program = (
            support.ENGINES / f"builds/llama.cpp-{build}/bin/llama-server" if build else support.program("llama-server")
        )
        path = support.tiny_model(model) if model else given.model or support.tiny_model("plain.gguf")
        return f"{program} -m {path} -t {given.threads} --offline --port {port} {flags}"

    plain = server()
    benchmark = [
        *(given.guidellm, "run", "--backend", f"kind=openai_http,target=http://127.0.0.1:{port}"),
        *("--profile", "kind=concurrent,streams=2", "--constraint", "kind=max_requests,count=16"),
        *("--tokenizer", f"kind=huggingface_auto,model={support.ENGINES / 'tiny/plain'}"),
        *("--data", "kind=synthetic_text,prompt_tokens=200,output_tokens=32", "--disable-console"),
    ]
    return {
        "cache": (server(flags="--no-cache-prompt"), plain, [], None),
        "rope": (plain, server(flags="--rope-freq-base 5000"), [], "baseline"),
        "batch": (plain, server(flags="-ub 1"), [], "speed"),
        "release": (server("hybrid.gguf", 8606, "-np 1"), server("hybrid.gguf", 9222, "-np 1"), [], "responses"),
        "guidellm": (plain, plain, benchmark, None),
        "same": (plain, plain, [], None),
    }


def run(name, seed, given):
    """Returns whether the verdict was right."""
    port = support.free_port()
    before, after, suite, check = cases(port, given)[name]
    options = ["--url", f"http://127.0.0.1:{port}", "--before", before, "--after", after, "--seed", seed]
    with tempfile.TemporaryDirectory() as folder:
        began_s = time.monotonic()
        done = support.receipt("compare", *options, "--minutes", given.minutes, "--", *suite, cwd=folder, timeout=3600)
        wall_s = time.monotonic() - began_s
        if not Path(folder, "bundle.zip").exists():
            print(f"{name}: no bundle\n{done.stderr}")
            return False
        audit = receipt.audit(Path(folder, "bundle.zip"))
        failed = {finding.check for finding in audit.findings if finding.level == "fail"}
        right = check in failed if check else audit.verdict == "pass"
        worst = audit.case.against and audit.case.against.workloads.worst()
        own = f"own work {1 - served_s(audit.case.run) / wall_s:.1%} of {wall_s:.0f} s"
        print(f"{name:9} seed {seed}: {audit.verdict} {sorted(failed)}; {worst and worst.words}; {own}", flush=True)
        if not right:
            print(done.stdout, flush=True)
    return right


def served_s(run):
    """From the mark with which each block begins, just before its server starts, to that server's end."""
    marks = [mark["t_s"] for mark in run.events["mark"] if "mode" in mark]
    ends = [event["t_s"] for event in run.events["cleanup"]]
    return sum(end_s - start_s for start_s, end_s in zip(marks, ends, strict=False))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=["cache", "rope", "batch", "release", "guidellm", "same"])
    parser.add_argument("--minutes", type=float, default=3)
    parser.add_argument("--model", type=lambda path: Path(path).resolve(), help="in place of the plain tiny model")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--same", type=int, default=50, help="how often to run the same build on both sides")
    parser.add_argument("--first-seed", type=int, default=1000)
    parser.add_argument("--guidellm", default="guidellm")
    given = parser.parse_args()
    wrong = 0
    for name in given.names:
        for seed in range(given.first_seed, given.first_seed + (given.same if name == "same" else 1)):
            wrong += not run(name, seed, given)
    sys.exit(f"{wrong} wrong verdicts" if wrong else 0)
