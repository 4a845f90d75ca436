"""Whole commands: sealing, auditing, hashing and starting."""

import json
import os
import shutil
import statistics
import subprocess
import sys
from collections import defaultdict

from receipt.journal import frames, notes
from receipt.journal.folder import Journal
from tests import support
from tests.bench import peers
from tests.bench.relaying import EVENTS, stream
from tests.bench.upstream import chunks, drain, request
from tests.recordings import Live, Recording, curl, post, read_until, write_suite
from tests.servers import Scripted

# What an audit must do at the least: read each event, and hash each reply's text.
ADDON = """
import hashlib, json
def response(flow):
    events = [json.loads(line[6:]) for line in flow.response.content.split(b"\\n") if line.startswith(b"data: {")]
    hashlib.sha256("".join(event["choices"][0]["delta"].get("content", "") for event in events).encode()).digest()
"""
AUDIT_LIBRARIES = "click, cryptography.hazmat.primitives.serialization, jsonschema_rs, msgspec, tabulate"
# A child's peak memory starts from its parent's size, so the measuring is done from a small process.
MEASURE = """
import os, subprocess, sys, time
began = time.perf_counter()
_, status, usage = os.wait4(subprocess.Popen(sys.argv[1:], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL).pid, 0)
print(time.perf_counter() - began, usage.ru_maxrss * 1024 / 1e6, os.waitstatus_to_exitcode(status))
"""


def measured(*command, status=0, **options):
    """Seconds, and peak megabytes."""
    seconds, megabytes, exited = subprocess.check_output(
        [sys.executable, "-Sc", MEASURE, *map(str, command)], **options
    ).split()
    assert int(exited) == status, command
    return float(seconds), float(megabytes)


def interleaved(rounds, **runs):
    """The median seconds and the largest peak of each."""
    results = defaultdict(list)
    for _ in range(rounds):
        for name, run in runs.items():
            results[name].append(run())
    return [(statistics.median(s for s, _ in rows), max(mb for _, mb in rows)) for rows in results.values()]


def _sealed(bundle, replies):
    """Seals a journal in which every event had a read of its own, as at a real engine's pace."""
    shutil.rmtree(bundle, ignore_errors=True)
    journal = Journal(bundle.with_suffix(".journal"))
    journal.note(notes.RunStart(command=["bench"], started_at="2026-01-01T00:00:00Z", replay_of=None, key=None))
    journal.note(notes.SuiteExit(exit_status=0))
    journal.note(notes.RunFinish(state="complete"))
    writer, now = frames.FrameWriter(journal.traffic), 0
    writer.write(frames.OPEN, 1, 0, b'["proxy", "127.0.0.1:1"]')
    writer.write(frames.CONNECTED, 1, 0)
    for number in range(replies):
        head, _, body = request(number, EVENTS).partition(b"\r\n\r\n")
        for kind, part in [
            (frames.HEAD, head + b"\r\n\r\n"),
            (frames.BODY, body),
            *((frames.REPLY, c) for c in chunks(number, EVENTS)),
        ]:
            writer.write(kind, 1, now := now + 33_000_000 + now % 999_983, part)
    writer.flush()
    os.close(journal.lock)
    return measured("receipt", "seal", bundle)


def audit(folder):
    with peers.engine() as port, peers.mitmdump(folder, port) as mitmdump, mitmdump.connect() as sock:
        for number in range(8000):
            sock.sendall(request(number, EVENTS))
            drain([sock])
    (folder / "addon.py").write_text(ADDON)
    reading = [
        peers.PEERS / "mitmdump",
        "-qn",
        f"--set=confdir={folder}/mitmproxy",
        "-r",
        folder / "flows",
        "-s",
        folder / "addon.py",
    ]
    sealing = interleaved(
        1, small=lambda: _sealed(folder / "small", 800), large=lambda: _sealed(folder / "large", 8000)
    )
    *auditing, (theirs, _) = interleaved(
        2,
        small=lambda: measured("receipt", "audit", folder / "small"),
        large=lambda: measured("receipt", "audit", folder / "large"),
        mitmdump=lambda: measured(*reading),
    )
    yield (
        "Audit of 8,000 replies",
        f"{auditing[1][0]:.2f} s",
        f"mitmdump {theirs:.2f} s",
        f"{theirs / auditing[1][0]:.2f}x faster",
    )
    for name, ((small, _), (large, peak)) in {"Sealing": sealing, "Auditing": auditing}.items():
        yield (
            f"{name}, 800 to 8,000 replies",
            f"{small:.2f} to {large:.2f} s, peak {peak:.0f} MB",
            "",
            f"{large / small:.1f}x the time",
        )


def _pinning(folder):
    """A recording that only pins the folder `weights`, with no cached hashes."""
    for name in ("bundle", "cache/receipt/sha256"):  # The compiled rules for secrets stay, as after a first run.
        shutil.rmtree(folder / name, ignore_errors=True)
    variables = os.environ | {"XDG_CACHE_HOME": str(folder / "cache")}
    return measured("receipt", "record", "--pin", "weights", "--", "true", cwd=folder, env=variables)


def _hashing_times(folder, shards, repeats, theirs):
    """Our seconds and the peer's for 2 GB, each less its time with empty files."""
    (folder / "weights").mkdir()
    files = [folder / f"weights/{shard}.safetensors" for shard in range(shards)]
    times = []
    for blocks in (0, 200 // shards):
        for path in files:
            with path.open("wb") as file:
                file.writelines([os.urandom(10**7)] * blocks)
        os.sync()
        rounds = interleaved(repeats, ours=lambda: _pinning(folder), theirs=lambda: measured(*theirs, cwd=folder))
        times.append([seconds for seconds, _ in rounds])
    return [full - empty for empty, full in zip(*times, strict=True)]


def hashing(folder):
    ours, theirs = _hashing_times(folder, 1, 5, ["openssl", "sha256", "weights/0.safetensors"])
    yield (
        "Hashing 2 GB in one file",
        f"{ours:.2f} s",
        f"openssl sha256 {theirs:.2f} s",
        f"{ours / theirs:.2f}x the time",
    )


def hashing_shards(folder):
    subprocess.run(["openssl", "genpkey", "-algorithm", "ed25519", "-out", folder / "key.pem"], check=True)
    in_toto = [peers.PEERS / "in-toto-run", "-n", "step", "--signing-key", "key.pem", "-m", "weights", "--", "true"]
    ours, theirs = _hashing_times(folder, 4, 3, in_toto)
    yield "Hashing 2 GB in four files", f"{ours:.2f} s", f"in-toto-run {theirs:.2f} s", f"{theirs / ours:.2f}x faster"


def start(folder):
    small = support.ROOT / "tests/golden/llama-cpp"
    (audit_s, _), (libraries_s, _) = interleaved(
        5,
        audit=lambda: measured("receipt", "audit", small),
        libraries=lambda: measured(sys.executable, "-c", f"import {AUDIT_LIBRARIES}"),
    )
    peer = f"importing its libraries {libraries_s * 1000:.0f} ms"
    yield "Audit of a small bundle", f"{audit_s * 1000:.0f} ms", peer, f"{audit_s / libraries_s:.2f}x"
    with Live(folder) as live:
        (click_s, _), (help_s, _), (mark_s, _) = interleaved(
            20,
            click=lambda: measured(sys.executable, "-c", "import click"),
            help=lambda: measured("receipt", "--help"),
            mark=lambda: measured("receipt", "mark", "--workload", "w", env=live.environment),
        )
    for name, seconds in {"receipt --help": help_s, "receipt mark, while recording": mark_s}.items():
        yield name, f"{seconds * 1000:.0f} ms", f"import click {click_s * 1000:.0f} ms", f"{seconds / click_s:.2f}x"


def extremes(folder):
    def audited(title, place, expected, status):
        assert len(Recording(place / "bundle").rows) == expected
        seconds, megabytes = measured("receipt", "audit", place / "bundle", status=status)
        return title, f"none lost; audit {seconds:.1f} s, {megabytes:.0f} MB", "", ""

    for name in ("prompt", "streams", "log"):
        (folder / name).mkdir()
    body = json.dumps({"messages": [{"role": "user", "content": " ".join(map(str, range(10**6)))}], "temperature": 0})
    with Scripted() as server, Live(folder / "prompt", "--upstream", server.url) as live, live.connect() as sock:
        for _ in range(2):
            sock.sendall(post(body))
            read_until(sock, b"usage")
    yield audited("A prompt of a million words, twice", folder / "prompt", 2, 0)
    with peers.engine() as port, peers.recorder(folder / "streams", port) as ways:
        stream(ways["hook"], 512)
    yield audited("512 streams at once", folder / "streams", 512, 0)
    (folder / "log/receipt.toml").write_text("[[log]]\ntable = 'last'\npattern = 'task (?P<task>14999999) '")
    with Scripted() as server:
        lines = "seq -f '0.14.352.637 I slot release: id 1 | task %.0f | stop processing' 15000000 > big.log\n"
        seconds, megabytes = measured(
            "receipt",
            "record",
            "--log",
            "big.log",
            "--",
            write_suite(folder / "log", curl(server.url) + lines + curl(server.url)),
            cwd=folder / "log",
        )
    size = (folder / "log/bundle/logs/big.log").stat().st_size
    yield audited(
        f"A log of {size / 1e9:.2f} GB (recorded in {seconds:.0f} s, {megabytes:.0f} MB)", folder / "log", 2, 0
    )
