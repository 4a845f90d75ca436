"""The relay's process. Stdin gives its settings and then any further upstreams, and it stops when stdin closes."""

import gc
import json
import os
import socket
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

from receipt.capture.addresses import parse_url
from receipt.capture.relay.ends import trusted
from receipt.capture.relay.link import Context, Link
from receipt.capture.relay.loop import EVENT_READ, KERNEL_STAMPS, Loop, listen, prepare
from receipt.capture.relay.proxy import ProxyLink
from receipt.capture.relay.refusals import Refusals
from receipt.capture.relay.routes import Routes, fixed_route
from receipt.journal import frames
from receipt.pins.system import allow_many_files

FLUSH_S = 0.2
TALLY_S = 2.0
DRAIN_S = 0.5
SATURATED_SHARE = 0.01  # the relay fell behind if more than this share of its reads were late
SATURATED_READS = 20


def _notify(*message: Any) -> None:
    with suppress(OSError):  # a busy or dead recorder must not hold up the traffic
        os.write(sys.stdout.fileno(), json.dumps(message).encode() + b"\n")


def _accept(listener: socket.socket, welcome: Callable[[socket.socket], object], _events: int) -> None:
    with suppress(OSError):
        welcome(prepare(listener.accept()[0]))


def _fixed_link(context: Context, way: str, url: str, sock: socket.socket) -> None:
    route = fixed_route(url)
    link = Link(context, sock, way)
    link.rewrites = route.renames_host
    link.open(route)


def _serve(context: Context, listener: socket.socket, way: str, url: str | None) -> int:
    listener.setblocking(False)
    port: int = listener.getsockname()[1]
    welcome = partial(_fixed_link, context, way, url) if url else partial(ProxyLink, context)
    context.loop.watch(listener, EVENT_READ, partial(_accept, listener, welcome))
    if url:
        context.routes.own[f"127.0.0.1:{port}"] = way, url
        context.routes.upstreams[parse_url(url).address] = url
        if parse_url(url).tls:
            trusted()  # loading certificates takes longer than a request
    return port


def main() -> int:
    settings = json.loads(sys.stdin.buffer.readline())
    os.set_blocking(sys.stdout.fileno(), False)
    allow_many_files()
    loop = Loop(settings["origin_ns"])
    journal = frames.FrameWriter(Path(settings["journal"]))
    context = Context(loop, Routes(**settings["routes"]), journal, _notify, Refusals(loop))
    for descriptor, way, url in settings["listeners"]:
        _serve(context, socket.socket(fileno=descriptor), way, url)

    def flush() -> None:
        journal.flush()
        loop.sync_clocks()
        loop.later(FLUSH_S, flush)

    def report() -> None:
        _notify("tally", asdict(context.tally))
        loop.later(TALLY_S, report)

    stopping = False

    def obey(_events: int) -> None:
        nonlocal stopping
        if url := sys.stdin.buffer.readline().decode().strip():
            _notify("listening", _serve(context, listen(), "base_url", url))
        else:
            stopping = True

    loop.watch(sys.stdin, EVENT_READ, obey)
    flush()
    loop.later(TALLY_S, report)
    gc.freeze()
    _notify("ready")
    try:
        while not stopping:
            loop.turn(FLUSH_S)
        loop.watch(sys.stdin, 0)
        deadline = time.monotonic() + DRAIN_S
        while loop.turn(0.01) and time.monotonic() < deadline:
            pass
        stats = {
            "saturated": loop.late_reads > max(SATURATED_READS, SATURATED_SHARE * loop.reads),
            "max_lag_s": loop.max_lag_ns / 1e9,
            "clock": "kernel" if KERNEL_STAMPS else "relay",
        }
        journal.write(frames.STATS, 0, loop.now(), json.dumps(stats).encode())
    finally:
        journal.flush()
    return 1 if journal.failure else 0


if __name__ == "__main__":
    sys.exit(main())
