"""Collects replies from real llama-server, healthy and with faults written into its KV state through slot files.

One seed's references, controls and canaries serve all of its conditions, because they are cold and no fault reaches
them. Each condition becomes a bundle of its own.
"""

import os
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

import httpx

from receipt.send.client import Client
from receipt.send.controls import COLD_MODE, Controls
from receipt.send.operations import Label
from receipt.send.prompts import Sizer, Story, conversation
from receipt.send.target import Target
from receipt.send.variants import TOP_LOGPROBS
from tests.support import ROOT, free_port, model, program
from tests.sweeps.tap import Tap, draft_of, mode_of

sys.path.append(str(ROOT / "examples" / "llama-cpp"))

from slot_faults import FAULTS, Slot

PROMPTS, PROMPT_TOKENS, REPLY_TOKENS, SLOTS = 16, 96, 8, 4
HEALTHY = ("alone", "four-slots")
CONDITIONS = (*HEALTHY, *FAULTS)
QUESTIONS = ("Describe this place.", "Who lives here?", "Suggest a title for this text.", "What is missing here?")


@contextmanager
def llama_server():
    """Yields the URL and the slot folder of a server at its default batching."""
    with tempfile.TemporaryDirectory() as slots:
        port = free_port()
        command = [program("llama-server"), "-m", model(), "--port", port, "--slot-save-path", slots]
        command += ["-c", 2048, "-t", 1, "--cache-ram", 0, "--no-warmup", "-fit", "off"]
        environment = os.environ | {"MKL_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"}
        with subprocess.Popen(list(map(str, command)), env=environment, stderr=subprocess.DEVNULL) as server:
            try:
                _wait_for(f"http://127.0.0.1:{port}/health")
                yield f"http://127.0.0.1:{port}", Path(slots)
            finally:
                server.terminate()


def _wait_for(url):
    for _ in range(600):
        with suppress(httpx.HTTPError):
            if httpx.get(url).is_success:
                return
        time.sleep(0.2)
    raise TimeoutError("llama-server didn't start.")


def _about(question, story):
    return conversation(story.salt, f"{story.text()}\n{question}")


def collect(url, slots, seed, conditions=CONDITIONS, prompts=PROMPTS):
    """One bundle's draft for each condition."""
    tap = Tap(httpx.HTTPTransport(limits=httpx.Limits(max_keepalive_connections=0)))
    client = Client(Target(url, None, None, 600, transport=tap), logprobs=True, top_logprobs=TOP_LOGPROBS)
    controls, sizer = Controls(client), Sizer(client)

    def slot_file(action, slot):
        client.target.http.post(f"/slots/{slot}?action={action}", json={"filename": "state"}).raise_for_status()

    def restore(state, slot=0):
        (slots / "state").write_bytes(state)
        slot_file("restore", slot)

    requests, references, states = [], [], []
    for number in range(prompts):
        build = partial(_about, QUESTIONS[number % len(QUESTIONS)])
        messages = build(sizer.fit(Story(f"sweep/{seed}/{number}"), PROMPT_TOKENS, build))
        requests.append(client.request(messages, REPLY_TOKENS, Label("revisit", number + 1), id_slot=0))
        references.append(controls.reference(requests[-1]))
        slot_file("save", 0)
        states.append((slots / "state").read_bytes())
        controls.control(references[-1])
        if number % 2:
            controls.canary(references[-1])
    for condition in (name for name in conditions if name != "four-slots"):
        for number, request in enumerate(requests):
            slot = Slot(states[number])
            if condition in FAULTS:
                FAULTS[condition](slot, Slot(states[number - 1]), PROMPT_TOKENS)
            restore(slot.data)
            client.send(request.labelled(mode=condition))
    cold_alone = list(tap.exchanges)
    for first in range(0, prompts if "four-slots" in conditions else 0, SLOTS):
        for slot in range(SLOTS):
            restore(states[first + slot], slot)
        wave = [requests[first + slot].changed(id_slot=slot).labelled(mode="four-slots") for slot in range(SLOTS)]
        client.together(wave)
        if first < prompts // 2:
            for slot in range(SLOTS):
                references[first + slot].request = wave[slot]
            controls.controls_together(references[first : first + SLOTS])
    assert not client.failures, client.failures
    sent = {name: tap.exchanges if name == "four-slots" else cold_alone for name in conditions}
    return {
        name: draft_of([exchange for exchange in exchanges if mode_of(exchange) in (name, COLD_MODE)], "llama.cpp")
        for name, exchanges in sent.items()
    }
