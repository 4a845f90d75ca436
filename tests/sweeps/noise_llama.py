"""Runs `qualify` against real llama-server in this process: healthy, and with one stale token in its saved state."""

import os
import random
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
import psutil

from receipt.qualify.explore import Explorer
from receipt.schemas import dialect_of
from receipt.send.budget import TimeBudget
from receipt.send.client import Client
from receipt.send.in_memory import InMemoryRun
from receipt.send.settings import Settings
from receipt.send.target import Target
from receipt.send.variants import TOP_LOGPROBS
from tests.support import ROOT, free_port, program

sys.path.append(str(ROOT / "examples" / "llama-cpp"))

from slot_faults import Slot

HEALTHY = {
    "default": (),
    "small-batches": ("-fa", "off", "-ub", 32),
    "four-slots": ("-np", 4, "--kv-unified"),
    "quantised": ("-ctk", "q8_0", "-ctv", "q8_0", "-fa", "on"),
    "batch-edges": ("-np", 1, "-ub", 128, "-fa", "on"),  # `qualify` sends prompts of 128, 256 and 512 tokens
}
STALE_TOKEN = ("-np", 1, "-fa", "on", "--cache-ram", 0)
MOST_REQUESTS = 10_000  # With a limit, a run keeps all its traffic in memory and sends no filler.
NO_KEEP_ALIVE = httpx.Limits(max_connections=None, max_keepalive_connections=0)


@contextmanager
def llama_server(model, flags, threads=1):
    """Yields the server's URL, its folder of saved slots, and its process."""
    with tempfile.TemporaryDirectory() as slots:
        url = f"http://127.0.0.1:{(port := free_port())}"
        command = [program("llama-server"), "-m", model, "--port", port, "--slot-save-path", slots]
        command += ["-c", 4096, "-t", threads, "--no-warmup", "--offline", "-fit", "off", *flags]
        environment = os.environ | dict.fromkeys(("MKL_NUM_THREADS", "OMP_NUM_THREADS"), str(threads))
        with subprocess.Popen(list(map(str, command)), env=environment, stderr=subprocess.DEVNULL) as server:
            try:
                _wait_for(f"{url}/health")
                yield url, Path(slots), psutil.Process(server.pid)
            finally:
                server.terminate()


def _wait_for(url):
    for _ in range(600):
        with suppress(httpx.HTTPError):
            if httpx.get(url).is_success:
                return
        time.sleep(0.2)
    raise TimeoutError("llama-server didn't start.")


class StaleToken(httpx.HTTPTransport):
    """Before each request that may use the cache, a random token in the server's state becomes another's."""

    def __init__(self, url, slots, seed):
        super().__init__(limits=NO_KEEP_ALIVE)
        self._http, self._file = httpx.Client(base_url=url, timeout=600, limits=NO_KEEP_ALIVE), slots / "state"
        self._chance, self._lock = random.Random(seed), threading.Lock()
        words = " ".join(map(str, range(300)))
        self._http.post("/completion", json={"prompt": words, "n_predict": 1, "grammar": 'root ::= "a"'})
        self._other = self._saved()

    def _saved(self):
        self._http.post("/slots/0?action=save", json={"filename": self._file.name}).raise_for_status()
        return Slot(self._file.read_bytes())

    def handle_request(self, request):
        if dialect_of(request.method, request.url.path) and b'"cache_prompt":false' not in request.read():
            with self._lock:
                slot = self._saved()
                if positions := sorted(set(slot.positions) & set(self._other.positions)):
                    position = self._chance.choice(positions)
                    slot.copy_from(self._other, range(len(slot.tensors)), range(position, position + 1))
                    self._file.write_bytes(slot.data)
                    self._http.post("/slots/0?action=restore", json={"filename": self._file.name}).raise_for_status()
        return super().handle_request(request)


class Failed(Exception):
    pass


def qualified(url, seed, seconds, transport=None):
    """The traffic of one run. With a transport that does harm, the run ends as soon as the auditor fails it."""
    memory = InMemoryRun(transport)

    class Watched(Explorer):
        def _play(self, wanted):
            if transport and client.sent > self.looked_at:
                self.looked_at = client.sent
                if any(finding.rule == "beyond-noise" for finding in memory.audit().findings):
                    raise Failed
            return super()._play(wanted)

        looked_at = 0

    client = Client(Target(url, None, None, 600, memory), logprobs=True, top_logprobs=TOP_LOGPROBS)
    settings = Settings(seed, seconds, most_requests=MOST_REQUESTS)
    explorer = Watched(client, TimeBudget(seconds), settings, [], lambda _: None)
    with suppress(Failed):
        explorer.run()
        explorer.planner.finish()
    return memory
