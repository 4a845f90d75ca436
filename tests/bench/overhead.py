"""What recording costs a real llama.cpp suite, measured finely enough to show 1% on a noisy machine.

The speed of a shared machine drifts by several percent between two runs of a suite, but hardly between two short
requests. So one client takes turns: a request through the recorder, and the same request sent directly while the
recorder's processes are stopped. The recorder catches up on its timed work (scrapes, samples) when it is resumed, so
the recorded requests pay for that work twice over, and the figure errs on the high side.

Even so, the engine's own speed varies by several percent from one request to the next. The finer measure leaves that
out: it counts only the part of a request in which the engine's threads were not computing, by the kernel's own clock.
"""

import http.client
import json
import os
import statistics
import subprocess
import time
from contextlib import closing, contextmanager
from typing import NamedTuple

import psutil

from receipt.capture.relay.hook.receipt_hook import Hook
from receipt.pins import system
from tests import support
from tests.bench.peers import Path
from tests.recordings import Live
from tests.servers import running, wait_until

SECONDS = float(os.environ.get("BENCH_SECONDS", "40"))
BODY = json.dumps({"prompt": "Once upon a time", "n_predict": 8, "ignore_eos": True, "temperature": 0, "stream": True})


def llama(folder):
    return _overhead(folder, max(1, os.cpu_count() - 1), "a core to spare")


def llama_busy(folder):
    return _overhead(folder, os.cpu_count(), "every core busy")


def _timed_request(path):
    """Seconds, or None if the server isn't ready."""
    began = time.perf_counter()
    with closing(http.client.HTTPConnection("127.0.0.1", path.port)) as connection:
        connection.sock = path.connect()
        connection.request("POST", "/completion", BODY)
        reply = connection.getresponse()
        reply.read()
    return time.perf_counter() - began if reply.status == 200 else None


@contextmanager
def _stopped(processes):
    try:
        for process in processes:
            process.suspend()
        yield
    finally:
        for process in processes:
            process.resume()


class Timed(NamedTuple):
    wall_s: float
    lost_s: float  # in which a thread of the engine wasn't running, added up over its threads


def _running_s(engine):
    """How long each of its threads has run."""
    files = {thread.id: f"/proc/{engine.pid}/task/{thread.id}/schedstat" for thread in engine.threads()}
    return {thread: int(system.read_text(file).partition(" ")[0] or 0) / 1e9 for thread, file in files.items()}


def _measured(path, engine, threads):
    before = _running_s(engine)
    wall_s = _timed_request(path)
    busiest = sorted(seconds - before.get(thread, 0) for thread, seconds in _running_s(engine).items())[-threads:]
    return Timed(wall_s, threads * wall_s - sum(busiest))


def _extra(recorded, plain, request_s):
    """The mean difference as a share of a request, with its 95% interval."""
    extra = [(sum(recorded[at : at + 2]) - sum(plain[at : at + 2])) / 2 for at in range(0, len(plain), 2)]
    margin = 1.96 * statistics.stdev(extra) / len(extra) ** 0.5
    return f"{100 * statistics.mean(extra) / request_s:+.2f}% +- {100 * margin / request_s:.2f}"


def _overhead(folder, threads, title):
    port, plain, recorded = support.free_port(), [], []
    server = [support.program("llama-server"), "-m", support.model(), "--port", port, "-t", threads]
    server += ["-c", 1024, "-np", 1, "--metrics"]
    with running(server, port, stderr=subprocess.DEVNULL, env=os.environ | {"MKL_NUM_THREADS": str(threads)}):
        direct, engine = Path(port), psutil.Process(system.listener("127.0.0.1", port).pid)
        wait_until(lambda: _timed_request(direct))
        with Live(folder, "--upstream", f"http://127.0.0.1:{port}") as live:
            main = psutil.Process(live.process.pid)
            family = [main, *(child for child in main.children() if "receipt.capture.relay" in child.cmdline())]
            hooked = Path(port, family, hook=Hook(live.environment["RECEIPT_HOOK"]))
            cpu_before_s, deadline = hooked.cpu_s(), time.monotonic() + SECONDS
            while time.monotonic() < deadline:  # in this order, a steady drift cancels out
                recorded.append(_measured(hooked, engine, threads))
                with _stopped(family):
                    plain += [_measured(direct, engine, threads) for _ in range(2)]
                recorded.append(_measured(hooked, engine, threads))
            cpu_s = hooked.cpu_s() - cpu_before_s
    request_s, total_s = statistics.mean(each.wall_s for each in plain), sum(each.wall_s for each in recorded)
    names = f"A real llama.cpp suite, {title} ({len(plain)} requests each way)", "The time in which the engine waited"
    for name, ours, theirs in zip(names, zip(*recorded, strict=True), zip(*plain, strict=True), strict=True):
        means = [f"{1000 * statistics.mean(side):.1f} ms" for side in (ours, theirs)]
        yield name, f"{means[0]} a request", f"unrecorded {means[1]}", _extra(ours, theirs, request_s)
    yield (
        "CPU time of the recorder and the relay meanwhile",
        f"{cpu_s:.2f} s",
        f"the recorded requests took {total_s:.1f} s",
        f"{100 * cpu_s / total_s:.2f}% of one core",
    )
