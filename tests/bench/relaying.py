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
        for _ in range(300):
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


def stream(path, streams=STREAMS, first=0, **options):
    with ExitStack() as stack:
        socks = [stack.enter_context(path.connect()) for _ in range(streams)]
        for number, sock in enumerate(socks, start=first):
            sock.sendall(path.request(number, EVENTS, 1 / TOKENS_PER_S, **options))
        drain(socks)


def cpu(folder):
    costs, memory = defaultdict(list), []
    with every_path(folder) as paths:
        del paths["direct"]
        for _ in range(3):
            for name, path in paths.items():
                before = path.cpu_s()
                stream(path)
                costs[name].append((path.cpu_s() - before) / (STREAMS * EVENTS) * 1e6)
            memory.append(paths["hook"].processes[1].memory_info().rss / 2**20)
    yield from against_peers(
        "CPU per streamed event", {name: statistics.median(cost) for name, cost in costs.items()}, "us"
    )
    yield "The relay's memory after each of three rounds", ", ".join(f"{mib:.1f}" for mib in memory) + " MiB", "", ""


def size(folder):
    with peers.engine() as port, peers.mitmdump(folder, port) as mitmdump, peers.recorder(folder, port) as ways:
        for batch in range(3):
            for path in (mitmdump, ways["base URL"]):
                stream(path, first=batch * STREAMS)
    ours = sum(path.stat().st_size for path in (folder / "bundle").rglob("*") if path.is_file())
    theirs = (folder / "flows").stat().st_size
    assert theirs > 3 * STREAMS * len(b"".join(chunks(0, EVENTS))) / 2, "mitmdump didn't store the bodies"
    yield (
        f"Bundle of {3 * STREAMS} streams",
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
