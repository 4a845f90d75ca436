"""Measures how often the speed gate is wrong, on one build of real llama-server that is started again and again.

Usage: python -m tests.sweeps.speed FILE. It records FILE if that doesn't exist, and cuts it into runs that share no
start. A slower candidate is made by multiplying its times. Run it on a busy machine.
"""

import json
import sys
from collections import Counter
from pathlib import Path

from tabulate import tabulate

from receipt.auditors.judge.speed import compare_speed
from tests.generations import generation
from tests.sweeps import speed_starts

STARTS = 400
LIMIT = 1.1
ORDERS = ("ba", "baab", "baabbaab", "baabbaabbaabbaab")  # b is a start of the baseline, and a one of the candidate
SLOWED = (1, 1.5, 2.5, 6)


def generations(start, block, slowed=1):
    for number, request in enumerate(start):
        times = {name: request[name] * slowed for name in ("wall_s", "ttft_s")}
        sizes = {"prompt_tokens": request["prompt"] // 4, "reply_tokens": request["tokens"]}
        yield generation(request["start_s"], key=number, block=block, trial=1, **times, **sizes)


def result(order, starts, slowed):
    sides = {"a": [], "b": []}
    for block, (side, start) in enumerate(zip(order, starts, strict=True)):
        sides[side] += generations(start, block, slowed if side == "a" else 1)
    return compare_speed(sides["a"], sides["b"]).result(LIMIT)


def main(path):
    if not Path(path).exists():
        speed_starts.main(path, STARTS)
    starts, rows = list(map(json.loads, Path(path).read_text().splitlines())), []
    for order in ORDERS:
        runs = [starts[at : at + len(order)] for at in range(0, len(starts) - len(order) + 1, len(order))]
        tallies = [Counter(result(order, run, slowed) for run in runs) for slowed in SLOWED]
        rows.append([order, len(runs), *(f"{t['within']} / {t['unknown']} / {t['slower']}" for t in tallies)])
    print(f"Runs that are within the limit of {LIMIT} / unsettled / failed:")
    print(tabulate(rows, ["Starts", "Runs", *(f"{slowed} times" for slowed in SLOWED)], tablefmt="github"))


if __name__ == "__main__":
    main(*sys.argv[1:])
