"""Starts one build of llama-server again and again, and times the same requests on each start.

Usage: python -m tests.sweeps.speed_starts FILE STARTS. Each line of FILE is one start.
"""

import json
import random
import subprocess
import sys
import time

import httpx

from tests import support
from tests.servers import running, wait_until

WORDS = ["the", "old", "mill", "by", "a", "river", "and", "who", "lived", "there", "in", "winter"]
REQUESTS, WARM_UPS = 60, 3


def bodies():
    """Requests of several sizes, which share four openings."""
    rng = random.Random(0)
    openings = [rng.choices(WORDS, k=words) for words in (20, 40, 80, 160)]
    for _ in range(WARM_UPS + REQUESTS):
        prompt = " ".join([*rng.choice(openings), *rng.choices(WORDS, k=10)])
        yield {"prompt": prompt, "temperature": 0, "max_tokens": rng.choice((8, 16, 32)), "stream": True}


def timed(client, url, body):
    start_s = time.time()
    with client.stream("POST", f"{url}/v1/completions", json=body) as reply:
        arrivals = [time.time() for _ in reply.raise_for_status().iter_bytes()]
    sizes = {"prompt": len(body["prompt"]), "tokens": body["max_tokens"]}
    return {"start_s": start_s, "ttft_s": arrivals[0] - start_s, "wall_s": arrivals[-1] - start_s, **sizes}


def one_start(client):
    port = support.free_port()
    command = [support.program("llama-server"), "-m", support.tiny_model("plain.gguf"), "-t", 1, "--port", port]
    with running(command, port, stderr=subprocess.DEVNULL) as url:
        wait_until(lambda: client.get(f"{url}/health").is_success)
        return [timed(client, url, body) for body in bodies()][WARM_UPS:]


def main(path, starts):
    with httpx.Client(timeout=120, headers={"Connection": "close"}) as client, open(path, "a") as file:
        for _ in range(int(starts)):
            print(json.dumps(one_start(client)), file=file, flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
