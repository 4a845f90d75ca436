"""What a long run costs the recorder: the memory to seal it, and the processor time to read its sensors."""

import json
import os
import time

import psutil

from receipt.journal import frames, notes
from receipt.journal.folder import Journal, journal_folder
from receipt.journal.sink import Discard
from receipt.pins import accelerators
from receipt.pins.sensors import sampler
from receipt.pins.sensors.nvidia import NvidiaSensors
from tests.bench.commands import measured
from tests.drafts import whole
from tests.pins.test_sensors import driver
from tests.recordings import Live, post, read_until
from tests.servers import Scripted, reply

LOG_WRITES_PER_S = 10
COUNTERS = "".join(f'vllm:time_bucket{{le="{number}",model_name="m"}} 1234.0\n' for number in range(1000))
SENSING_S = 60
BATCHES, BATCH = 8, 3600


def killed_journal(bundle, seconds):
    """What SIGKILL leaves of a run with a request each second, a busy log, vLLM's counters and eight cards."""
    journal = Journal(journal_folder(bundle))
    journal.note(notes.RunStart(["soak"], "2026-01-01T00:00:00Z"), 0)
    journal.note(notes.ServerStart(1, "127.0.0.1:1"), 0)
    writer, log, sample_s = frames.FrameWriter(journal.traffic), journal.new_file("logs", "server.log"), 0
    head, gap, body = post().partition(b"\r\n\r\n")
    cards, line = NvidiaSensors(driver(), ["card"] * 8).read(()), b"slot 0 is idle\n"
    parts = [(frames.OPEN, json.dumps(["hook", "127.0.0.1:1"]).encode()), (frames.CONNECTED, b"")]
    parts += [(frames.HEAD, head + gap), (frames.BODY, body), (frames.REPLY, reply(whole())), (frames.DONE, b"")]
    journal.append(log, line * LOG_WRITES_PER_S * seconds)
    for write in range(LOG_WRITES_PER_S * seconds):
        journal.note(notes.LogGrowth(log, len(line) * (write + 1), write / LOG_WRITES_PER_S), write / LOG_WRITES_PER_S)
    for second in range(seconds):
        for kind, payload in parts:
            writer.write(kind, second + 1, second * 10**9, payload)
        if second >= sample_s:
            sample_s = second + sampler.interval_s(second)
            journal.note(notes.Scrape(1, "metrics", "/metrics", second, 200, COUNTERS), second)
            journal.note(notes.Sensors(cards), second)
    writer.write(frames.OPEN, 0, 0, b"cut short")
    writer.flush()
    os.truncate(journal.traffic, journal.traffic.stat().st_size - 1)
    os.close(journal.lock)


def _recorder_mb(folder):
    """The recorder and its relay together, after each batch of requests on new connections."""
    sizes_mb = []
    with (
        Scripted(lambda request: request.send(reply(whole()))) as server,
        Live(folder, "--upstream", server.url) as live,
    ):
        recorder = psutil.Process(live.process.pid)
        ours = [recorder, *(child for child in recorder.children() if "receipt.capture.relay" in child.cmdline())]
        for _ in range(BATCHES):
            for _ in range(BATCH):
                with live.connect() as sock:
                    sock.sendall(post())
                    read_until(sock, b"}}}")
            sizes_mb.append(sum(process.memory_info().rss for process in ours) / 1e6)
    return sizes_mb


def soak(folder):
    first, *_, last = _recorder_mb(folder)
    title = f"The recorder's memory after {BATCHES * BATCH:,} requests"
    yield title, f"{last:.0f} MB", f"after {BATCH:,} {first:.0f} MB", f"{last / first:.2f}x"
    peaks_mb = []
    for hours in (1, 8):
        killed_journal(folder / f"{hours}h", hours * 3600)
        peaks_mb.append(measured("receipt", "seal", folder / f"{hours}h")[1])
    short, long = peaks_mb
    yield (
        "Peak memory to seal a killed run of 8 hours",
        f"{long:.0f} MB",
        f"1 hour {short:.0f} MB",
        f"{long / short:.2f}x",
    )


def sensors(_folder):
    class Clock(Discard):
        now = staticmethod(time.monotonic)

    real = sampler.sources(accelerators.accelerators())
    with_stand_ins = [*real, NvidiaSensors(driver(), ["card"] * 8)]
    for title, sources in {"this machine's": real, "those and 8 stand-in cards'": with_stand_ins}.items():
        reader = sampler.Sampler(Clock(), sources, set)
        before = sum(os.times()[2:4]) + time.process_time()
        reader.start()
        time.sleep(SENSING_S)
        reader.finish()
        share = (sum(os.times()[2:4]) + time.process_time() - before) / SENSING_S
        yield f"Reading {title} sensors", f"{share:.2%} of a core", "the limit 1%", f"{share / 0.01:.2f}x"
