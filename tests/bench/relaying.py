"""What recording adds to a request."""

import random
import re
import statistics
import time
from collections import defaultdict
from contextlib import ExitStack, contextmanager
from itertools import accumulate

from tests.bench import peers
from tests.bench.upstream import chunks, drain, stamp_us
from tests.recordings import Recording

STREAMS, TOKENS_PER_S, EVENTS = 256, 30, 200


@contextmanager
def every_path(folder):
    with (
        peers.engine() as port,
        peers.nginx(folder, port) as nginx,
        peers.mitmdump(folder, port) as mitmdump,
        peers.recorder(folder, port) as ways,
    ):
        yield {"direct": peers.Path(port), "nginx": nginx, "mitmdump": mitmdump, **ways}


def against_peers(title, figures, unit):
    nginx, mitmdump = figures.pop("nginx"), figures.pop("mitmdump")
    for way, figure in figures.items():
        ratios = f"{mitmdump / figure:.1f}x below mitmdump, {figure / nginx:.2f}x nginx"
        yield f"{title}, {way}", f"{figure:.0f} {unit}", f"nginx {nginx:.0f}, mitmdump {mitmdump:.0f}", ratios


def first_byte(folder):
    times = defaultdict(list)
    with every_path(folder) as paths, ExitStack() as stack:
        turns = [(name, stack.enter_context(path.connect()), path.request(0, 2)) for name, path in paths.items()]
        for _ in range(150):
            random.shuffle(turns)
            for name, sock, data in turns:
                for _ in range(10):
                    time.sleep(0.0005)  # so that each peer has gone back to sleep, as between real requests
                    began = time.perf_counter_ns()
                    sock.sendall(data)
                    sock.recv(1)
                    times[name].append((time.perf_counter_ns() - began) / 1000)
                    drain([sock])
    direct = statistics.median(times.pop("direct"))
    yield from against_peers(
        "Added time to first byte", {n: statistics.median(t) - direct for n, t in times.items()}, "us"
    )


def stream(path, streams=STREAMS):
    with ExitStack() as stack:
        socks = [stack.enter_context(path.connect()) for _ in range(streams)]
        for number, sock in enumerate(socks):
            sock.sendall(path.request(number, EVENTS, 1 / TOKENS_PER_S))
        drain(socks)


def _cpu_parts(path):
    return [seconds for process in path.processes for seconds in process.cpu_times()[:2]]


def cpu(folder):
    costs, parts, memory = defaultdict(list), defaultdict(list), []
    with peers.engine() as port, peers.nginx(folder, port) as nginx, peers.recorder(folder, port) as ways:
        for _ in range(3):
            for name, path in {"nginx": nginx, **ways}.items():
                before = _cpu_parts(path)
                stream(path)
                spent = [
                    (now - then) / (STREAMS * EVENTS) * 1e6 for now, then in zip(_cpu_parts(path), before, strict=True)
                ]
                costs[name].append(sum(spent))
                parts[name == "nginx"].append(spent)
            memory.append(ways["hook"].processes[1].memory_info().rss / 2**20)
    theirs = statistics.mean(costs.pop("nginx"))
    for way, ours in zip(costs, map(statistics.mean, costs.values()), strict=True):
        yield (
            f"CPU per streamed event, {way}",
            f"{ours:.0f} us",
            f"nginx {theirs:.0f} us",
            f"{ours / theirs:.2f}x",
        )
    ours, theirs = (
        " + ".join(f"{statistics.mean(part):.1f}" for part in zip(*parts[side], strict=True)) for side in (False, True)
    )
    yield (
        "Of that, each process's own code and its kernel time, the recorder first",
        f"{ours} us",
        f"nginx {theirs} us",
        "",
    )
    yield "The relay's memory after each round", ", ".join(f"{mib:.1f}" for mib in memory) + " MiB", "", ""


def size(folder):
    with peers.engine() as port, peers.mitmdump(folder, port) as mitmdump, peers.recorder(folder, port) as ways:
        for path in (mitmdump, ways["base URL"]):
            stream(path)
    ours = sum(path.stat().st_size for path in (folder / "bundle").rglob("*") if path.is_file())
    theirs = (folder / "flows").stat().st_size
    assert theirs > STREAMS * len(b"".join(chunks(0, EVENTS))) / 2, "mitmdump didn't store the bodies"
    yield (
        f"Bundle of {STREAMS} streams",
        f"{ours / 1e6:.2f} MB",
        f"mitmdump {theirs / 1e6:.1f} MB",
        f"{theirs / ours:.0f}x smaller",
    )


def clock(folder):
    """Each event carries the time at which the server sent it. The error includes the sending itself."""
    sent_us = []
    with peers.engine() as port, peers.recorder(folder, port) as ways, ExitStack() as stack:
        socks = [stack.enter_context(ways["base URL"].connect()) for _ in range(32)]
        for number, sock in enumerate(socks):
            data = ways["base URL"].request(number, EVENTS, 1 / TOKENS_PER_S, stamped=True)
            time.sleep(0.002)
            sent_us.append(stamp_us())
            sock.sendall(data)
        drain(socks)
    errors = []
    for began_us, exchange in zip(sent_us, Recording(folder / "bundle").exchanges, strict=True):
        response, start = exchange["response"], 0
        for end, recorded_us in zip(accumulate(response["read_bytes"]), accumulate(response["read_us"]), strict=True):
            errors += [
                abs(recorded_us - (int(stamp) - began_us))
                for stamp in re.findall(r'"created":(\d+)', response["body"][start:end])
            ]
            start = end
    p99 = statistics.quantiles(errors, n=100)[98]
    yield "Error of recorded times, 32 streams", f"p99 {p99:.0f} us, median {statistics.median(errors):.0f}", "", ""
