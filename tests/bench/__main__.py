"""`make bench`, or `make bench ONLY="cpu audit"`. It prints figures beside their peers', and asserts none of them."""

import os
import sys
import tempfile
import time
import traceback
from pathlib import Path

from receipt.pins import host, system
from tests.bench import (
    chunk_shapes,
    commands,
    logprob_runs,
    long_replies,
    overhead,
    qualifying,
    relaying,
    reviewing,
    soaking,
)

BENCHMARKS = {
    benchmark.__name__: benchmark
    for benchmark in (
        *(logprob_runs.logprobs, logprob_runs.keys, commands.audit, chunk_shapes.shapes, commands.start),
        *(relaying.first_byte, relaying.cpu, relaying.clock, relaying.size),
        *(overhead.llama, overhead.llama_busy, commands.hashing, commands.hashing_shards),
        *(reviewing.reviewing, reviewing.matrix, reviewing.fleet, qualifying.qualify),
        *(long_replies.long_reply, commands.extremes),  # These measure memory, so they need no quiet machine.
        *(soaking.soak, soaking.sensors),
    )
}

if unknown := set(sys.argv[1:]) - BENCHMARKS.keys():
    sys.exit(f"There is no benchmark {min(unknown)}. There are: {', '.join(BENCHMARKS)}.")
system.allow_many_files()
machine = host.environment([])
print(f"{machine['cpu']}, {machine['cores']} cores, {machine['kernel']}, Python {machine['python']}\n")
print("| Figure | receipt | Peer | Ratio |\n|---|---|---|---|", flush=True)
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # an installed program starts from bytecode
os.environ["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
failed = []
for name in sys.argv[1:] or BENCHMARKS:
    began = time.monotonic()
    with tempfile.TemporaryDirectory() as folder:
        os.environ["XDG_CONFIG_HOME"] = f"{folder}/config"
        try:
            for row in BENCHMARKS[name](Path(folder)):
                print(f"| {' | '.join(row)} |", flush=True)
        except Exception:  # One broken benchmark must not cost the figures of the others.
            traceback.print_exc()
            failed.append(name)
    print(f"{name} took {time.monotonic() - began:.0f} s.", file=sys.stderr)
sys.exit(f"These benchmarks failed: {', '.join(failed)}." if failed else 0)
