"""Runs `probe dialog --controls` against the simulator in this process, with no recorder."""

from receipt.probes.workloads import PROBES, Plan
from receipt.send.client import Client
from receipt.send.controlled import ControlledRun
from receipt.send.in_memory import InMemoryRun
from receipt.send.target import Target
from tests.simulated import Simulator

KINDS = ("smooth", "bf16", "ties")
FAULTS = ("first-token-off", "late-tokens-off", "eighth-hit-off")
PROMPT_TOKENS, REPLY_TOKENS, DIALOGS = 128, 16, 12  # Each dialog has three hits.


def probed(seed, kind="smooth", fault=None):
    """One run's audit. The seed chooses both the prompts and the arithmetic."""
    options = ("--noise", 1, "--noise-kind", kind, "--noise-seed", seed, *(("--fault", fault) if fault else ()))
    memory = InMemoryRun(Simulator(*options))
    client = Client(Target("http://127.0.0.1:1", None, None, 60, memory), logprobs=True)
    client.streams = False  # Whole replies cost less to make, and hold the same.
    controlled = ControlledRun(client, seed)
    PROBES["dialog"].run(Plan("dialog", client, seed, [PROMPT_TOKENS], REPLY_TOKENS, DIALOGS))
    controlled.complete(client.answers, top_up=True)
    return memory.audit()
