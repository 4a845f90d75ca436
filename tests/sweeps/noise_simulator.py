"""Runs `probe --controls` against the simulator in this process, with no recorder."""

from receipt.probes.workloads import CASES_WITH_CONTROLS, PROBES, Plan
from receipt.send.client import Client
from receipt.send.controlled import ControlledRun
from receipt.send.target import Target
from tests.simulated import Simulator
from tests.sweeps.tap import Tap, draft_of


def collect(seed, *options, name="dialog", tokens=128, reply_tokens=8):
    """The draft of one run's bundle. The seed chooses both the prompts and the arithmetic."""
    tap = Tap(Simulator("--noise", 1, "--noise-seed", seed, *options))
    client = Client(Target("http://127.0.0.1:1", None, None, 60, transport=tap), logprobs=True)
    client.streams = False  # Whole replies cost less to make, and hold the same.
    controlled = ControlledRun(client, seed)
    probe = PROBES[name]
    probe.run(Plan(name, client, seed, [tokens], reply_tokens, CASES_WITH_CONTROLS.get(name, probe.cases)))
    controlled.complete(client.answers, top_up=True)
    return draft_of(tap.exchanges, "simulator")
