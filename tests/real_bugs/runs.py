"""Runs `receipt qualify` and `receipt shrink` on real servers, and keeps what they leave under out/real-bugs."""

import json
import os
import secrets
import shlex
import time
from typing import NamedTuple

import receipt
from receipt.send.client import WITNESS
from receipt.shrink.script import run_script
from tests import support
from tests.real_bugs.builds import ENVIRONMENT, TINY

OUT = support.ROOT / "out" / "real-bugs"
LOG = OUT / "runs.jsonl"
SCRIPT_SAYS = ("doesn't show it", "shows it", "can't tell")  # by its exit status


class Outcome(NamedTuple):
    server: str
    seed: int
    verdict: str
    rules: list[str]
    scenes: dict[str, list[str]]  # by the check that failed, those of the requests that it names
    requests: int
    sending_s: int  # from the first request to the end of the last
    load: float  # of the machine, because a crowded one gets less far in the same time
    bundle: str

    def catches(self, bug):
        named = {scene for check in bug.checks for scene in self.scenes.get(check, ())}
        return bool(named - {bug.other_bugs_scene})


def earlier_outcomes():
    return [Outcome(**json.loads(line)) for line in LOG.read_text().splitlines()] if LOG.exists() else []


def qualified(server, seed, minutes):
    server.install()
    OUT.mkdir(parents=True, exist_ok=True)
    bundle = OUT / f"{server.engine}-{server.version}-{server.model}-{secrets.token_hex(3)}"
    with open(f"{bundle}.log", "w") as log, server.running(log) as url:
        options = ("--url", url, "--minutes", minutes, "--seed", seed, "-o", bundle)
        done = support.receipt("qualify", *options, timeout=None)
    bundle.with_name(f"{bundle.name}.txt").write_text(done.stderr + done.stdout)

    audit = receipt.audit(bundle)
    sent = audit.case.run.generations
    rules, scenes = set(), {}
    for finding in audit.findings:
        if finding.level != "warning":
            rules.add(finding.rule)
        if finding.level == "fail":
            named = {g.labels.workload for g in sent if g.id in finding.exchanges} - {WITNESS, "_reference"}
            scenes[finding.check] = sorted({*named, *scenes.get(finding.check, ())})
    sending_s, load = round(sent[-1].end_s - sent[0].start_s), round(os.getloadavg()[0], 1)
    outcome = Outcome(str(server), seed, audit.verdict, sorted(rules), scenes, len(sent), sending_s, load, bundle.name)
    with open(LOG, "a") as log:
        print(json.dumps(outcome._asdict()), file=log)
    print(f"{server}, seed {seed}: {audit.verdict} after {sending_s} s, {scenes or outcome.rules}", flush=True)
    return outcome


def shrunk(bug, outcome, minutes):
    """What came of shrinking that failure, and of running its script on a fresh server of each kind."""
    port, small, start_s = support.free_port(), OUT / f"small-{secrets.token_hex(3)}", time.monotonic()
    server = ("--upstream", f"http://127.0.0.1:{port}", "--server", shlex.join(bug.broken.command(port)))
    options = (OUT / outcome.bundle, *server, "--minutes", minutes, "-o", small)
    done = support.receipt("shrink", *options, cwd=TINY, env=ENVIRONMENT, timeout=None)
    small.with_suffix(".txt").write_text(done.stderr + done.stdout)
    if not (script := small.with_suffix(".py")).exists():
        return f"no script; see {small.name}.txt"
    steps = script.read_text().count('"number": ')
    said = [f"{script.name} has {steps} steps after {time.monotonic() - start_s:.0f} s"]
    for side, fresh in {"broken": bug.broken, "sound": bug.sound}.items():
        with fresh.running() as url:
            said.append(f"on the {side} server it {SCRIPT_SAYS[run_script(script, url, None).returncode]}")
    return "; ".join(said)
