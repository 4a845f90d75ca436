"""Runs `qualify` and `shrink` against the simulator in this process, which spares the cost of starting a recorder."""

import tempfile
from collections import defaultdict
from contextlib import suppress
from pathlib import Path
from unittest import mock

import receipt
from receipt.qualify import explore
from receipt.qualify.claims import policy_with_claims
from receipt.qualify.explore import Explorer
from receipt.send.budget import TimeBudget
from receipt.send.client import Client
from receipt.send.in_memory import InMemoryRun
from receipt.send.operations import request_key
from receipt.send.settings import Settings
from receipt.send.target import NoVerdict, Target
from receipt.send.variants import TOP_LOGPROBS
from receipt.shrink.shrinking import Shrinker
from tests.drafts import claim
from tests.simulated import Simulator

# These two faults are in code that only the live cache runs.
DESIGNS = {"unguarded-rewind": ("--cache", "live"), "future-admitted": ("--cache", "live")}
# Evicting the least recently used prompt is what healthy engines do, so it is a fault only against a stated promise.
PROMISES = {
    "short-evicts-long": claim(
        "SELECT cached_share FROM generations WHERE workload = 'revisit-long' AND shared_share = 1", at_least=0.5
    )
}
# To save time, these faults skip the scenes before theirs. `make sweep-qualify` plays the whole core for each.
LATE_SCENES = {
    "flood": ("crowded-queue", "preemption-loses-block"),
    "crowd": ("session-leak",),
    "rewind": ("sinks-evicted",),
    "edge": ("batch-edge",),
    "twins": (
        *("schema-not-in-key", "image-not-in-key", "grammar-not-reset", "tools-unparsed", "salt-ignored"),
        *("prompt-logprobs-unset", "thinking-forgotten"),
    ),
    "cancel-prefill": ("half-prefill-kept",),
    "flush-while-busy": ("flush-frees-running", "flush-ignored"),
    "churn": ("short-evicts-long", "catalogue-full", "evicted-still-indexed"),
}
DELAYS = ("--prefill-us", 10, "--decode-ms", 0.2)  # enough for requests to overlap


def target_of(options, server=None):
    """`server` is a URL or a transport. By default it is the simulator with these options."""
    if isinstance(server, str):
        return Target(server, None, None, 600, memory := InMemoryRun()), memory
    memory = InMemoryRun(server or Simulator(*DELAYS, *options))
    return Target("http://127.0.0.1:1", None, None, 600, memory), memory


def faulty(fault):
    return ("--fault", fault, *DESIGNS.get(fault, ()))


def core_of(monkeypatch, *scenes, opening=()):
    """Leaves out the other scenes, the long known answers and the yardstick."""
    monkeypatch.setattr(explore, "OPENING", opening)
    monkeypatch.setattr(explore, "CORE", scenes)
    monkeypatch.setattr(explore.KnownAnswers, "_long_cases", lambda *_: None)
    monkeypatch.setattr(explore.Yardstick, "send_if_due", lambda _: None)


def skip_to_the_scene_for(monkeypatch, fault):
    for pattern, faults in LATE_SCENES.items():
        if fault in faults:
            core_of(monkeypatch, *(scene for scene in explore.CORE if scene.pattern == pattern))


class Caught(Exception):
    pass


class Impatient(Explorer):
    """Ends the run after the first scene that makes the audit fail, because the rest only costs time."""

    fails = None
    looked_at = 0

    def _play(self, wanted):
        played = super()._play(wanted)
        replies = defaultdict(set)
        for answer in self._client.answers[self.looked_at :]:
            if not answer.dropped:
                replies[request_key(answer.request)].add(answer.reply.fingerprint())
        self.looked_at = self._client.sent
        # An audit costs time too, so it is tried when replies differ, and once before the longest scenes.
        differ = any(len(fingerprints) > 1 for fingerprints in replies.values())
        if (differ or wanted.pattern == "flush-while-busy") and self.fails():
            raise Caught
        return played


class Qualified:
    """By default only the core is sent, and time is no limit, so that a busy machine changes nothing."""

    # No recorder reads the load here, so other tests' work would count as the server slowing down.
    @mock.patch("receipt.auditors.checks.drift.slowdowns", mock.Mock(return_value=()))
    def __init__(
        self, *options, seed=0, policy="", recorded=(), seconds=36_000, until_caught=False, server=None, **settings
    ):
        self.options, self.said, self.refusal = options, [], None
        finishes = settings.pop("finishes", False)  # whether the auditor is asked what is still lacking
        target, memory = target_of(options, server)
        self.client = Client(target, logprobs=True, top_logprobs=TOP_LOGPROBS)
        settings = Settings(seed, seconds, **{"may_flush": True, "most_requests": 0} | settings)
        try:
            explorer = Impatient if until_caught else Explorer
            self.explorer = explorer(self.client, TimeBudget(seconds), settings, list(recorded), self.said.append)
            self.explorer.fails = lambda: memory.audit(policy_with_claims(policy)).verdict == "fail"
            with suppress(Caught):
                self.explorer.run()
                if finishes:
                    self.explorer.planner.finish()
        except NoVerdict as refusal:
            self.refusal = refusal
        self._scratch = tempfile.TemporaryDirectory()
        self.path = memory.write(Path(self._scratch.name), policy_with_claims(policy))
        self.audit = receipt.audit(self.path)

    def shrunk(self, *options, seconds=600, may_flush=True):
        """Shrink on a new server, by default of the same kind."""
        self.target, _ = target_of(options or self.options)
        self.shrinker = Shrinker(self.target, Settings(0, seconds, may_flush), self.said.append)
        self.shrinker.shrink(self.audit)
        return self.shrinker.found[-1]
