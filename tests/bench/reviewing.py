"""What a reviewer's commands cost, each beside the audits that it needs."""

import json
import os
import resource
import shutil
import statistics
import subprocess
import time
from collections import defaultdict

from tests.bench.long_replies import reply_parts
from tests.drafts import PROMPT, Draft, whole

REPLIES, TOKENS = 10, 2000
BUNDLES = 50
FLEETS = (125, 500)


def long_replies_with_logprobs(folder, stream):
    """A passing bundle of five prompts, each sent with the cache off and then on."""
    body = b"".join(reply_parts(TOKENS, stream))
    draft = Draft()
    for enter, cached in ((draft.off, 0), (draft.on, 9)):
        counts = b'"usage":{"prompt_tokens_details":{"cached_tokens":%d},' % cached
        enter()
        for number in range(REPLIES // 2):
            draft.ask(body.replace(b'"usage":{', counts), f"{number} {PROMPT}", fields={"stream": stream})
    return draft.write(folder)


def _cost(commands, status=0):
    """The wall and CPU seconds of running these `receipt` commands one after another."""
    before, began = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter()
    for command in commands:
        done = subprocess.run(["receipt", *map(str, command)], capture_output=True)
        assert done.returncode == status, done.stderr
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.perf_counter() - began, after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def _medians(rounds, runs):
    """The median wall and CPU seconds of each run, taken in turns."""
    costs = defaultdict(list)
    for _ in range(rounds):
        for name, commands in runs.items():
            costs[name].append(_cost(commands))
    return {name: tuple(map(statistics.median, zip(*found, strict=True))) for name, found in costs.items()}


def _row(title, ours, peer_name, peer):
    ratio = f"{ours[0] / peer[0]:.2f}x ({ours[1] / peer[1]:.2f}x the CPU)"
    return title, f"{ours[0]:.2f} s", f"{peer_name} {peer[0]:.2f} s", ratio


def reviewing(folder):
    for form, stream in {"whole": False, "streamed": True}.items():
        bundle = long_replies_with_logprobs(folder / form, stream)
        twin = shutil.copytree(bundle, folder / f"{form}-twin")
        costs = _medians(
            2,
            {
                "audit": [["audit", bundle]],
                "report": [["report", bundle]],
                "report --format html": [["report", bundle, "--format", "html"]],
                "pack": [["pack", bundle, "--force"]],
                "diff": [["diff", bundle, twin]],
            },
        )
        audit = costs.pop("audit")
        for name, cost in costs.items():
            title = f"`{name}` on {REPLIES} {form} replies of {TOKENS:,} tokens with top-20 logprobs"
            if name == "diff":
                yield _row(title, cost, "two audits", [2 * seconds for seconds in audit])
            else:
                yield _row(title, cost, "its audit", audit)


def matrix(folder):
    """Each bundle has 400 replies, so that start-up is not all that the separate audits are charged with."""
    bundles = []
    for number in range(BUNDLES):
        draft = Draft()
        for prompt in range(200):
            draft.pair(prompt=f"{prompt} {PROMPT}", wall=0.1 + number / 1000)
        bundles.append(draft.write(folder / f"box-{number}"))
    table = json.loads(subprocess.check_output(["receipt", "matrix", "--json", *bundles]))
    assert [row["verdict"] for row in table["rows"]] == ["pass"] * BUNDLES
    audits = _cost([["audit", bundle] for bundle in bundles])
    held_against = [["matrix", *bundles, "--baseline", bundles[0]]]
    for name, cost in _medians(1, {"matrix": [["matrix", *bundles]], "matrix --baseline": held_against}).items():
        title = f"`{name}` of {BUNDLES} bundles, using {cost[1] / cost[0]:.2f} of {os.cpu_count()} cores"
        yield _row(title, cost, "auditing each once", audits)


def fleet(folder):
    """Four times the boxes should cost four times as much. One of them gives other replies."""
    bundles = []
    for number in range(max(FLEETS)):
        draft, text = Draft(), "Another reply." if number == 1 else "The usual reply."
        for prompt in range(20):
            for cached in (0, 999):
                draft.ask(whole(text, cached=cached), f"{prompt} {PROMPT}", wall=0.1 + number / 1e6)
        bundles.append(draft.write(folder / f"box-{number}"))
    few, many = (_cost([["matrix", "--peers", *bundles[:n], "-o", folder / "matrix.md"]], status=1) for n in FLEETS)
    assert f"{FLEETS[1] - 1} of {FLEETS[1]} bundles pass" in (folder / "matrix.md").read_text()
    title = f"`matrix --peers` of {FLEETS[1]} bundles, using {many[1] / many[0]:.2f} of {os.cpu_count()} cores"
    yield _row(title, many, f"{FLEETS[0]} bundles", few)
