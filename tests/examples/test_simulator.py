"""The simulator's noise behaves as a real engine's does. Run this file as a module to print the distances."""

import math
import random
from functools import cache
from statistics import mean

import pytest

from receipt.send.prompts import NOUNS
from tests.simulated import Simulator

PROMPTS, WORDS = 60, 125


def ask(simulator, words, begun="", **fields):
    messages = [{"role": "user", "content": " ".join(words)}]
    if begun:
        messages.append({"role": "assistant", "content": begun})
    reply = simulator.chat({"messages": messages, "max_tokens": 10, "logprobs": True, "top_logprobs": 10, **fields})
    return reply["choices"][0]["logprobs"]["content"]


def distance(first, second):
    """Mean total variation, up to and including the first token that differs."""
    distances = []
    for one, other in zip(first, second, strict=False):
        p, q = ({top["token"]: math.exp(top["logprob"]) for top in step["top_logprobs"]} for step in (one, other))
        distances.append(sum(abs(p[token] - q[token]) for token in p.keys() & q.keys()) / 2)
        if one["token"] != other["token"]:
            break
    return mean(distances)


def text(steps):
    return "".join(step["token"] for step in steps)


@cache
def measure(kind, noise=1):
    """The mean distance from the cold reference, and the share of replies whose text differs."""
    is_fault = kind not in ("repeat", "control", "canary", "hit")
    simulator, pairs = Simulator("--noise", noise, *(["--fault", kind] if is_fault else [])), []
    for seed in range(PROMPTS):
        words = random.Random(seed).choices(NOUNS, k=WORDS)
        reference = ask(simulator, words, cache_prompt=False)
        if kind == "control":
            pairs.append((reference[2:], ask(simulator, words, text(reference[:2]), cache_prompt=False, max_tokens=8)))
            continue
        if kind == "canary":
            words[54:70] = random.Random(-seed - 1).choices(NOUNS, k=16)
        pairs.append((reference, ask(simulator, words, cache_prompt=kind not in ("repeat", "canary"))))
    return mean(distance(*pair) for pair in pairs), mean(text(one) != text(other) for one, other in pairs)


@pytest.mark.parametrize(("kind", "noise"), [("repeat", 1), ("control", 0), ("hit", 0)])
def test_the_same_arithmetic_gives_the_same_logprobs(kind, noise):
    assert measure(kind, noise) == (0, 0)


@pytest.mark.parametrize(
    ("kind", "least", "most"),
    [
        ("hit", 0.85, 1.15),
        ("stale-token", 1.1, 1.7),
        ("stale-block", 2, 3.5),
        ("rounded-cache", 2, 3.5),
        ("canary", 3, 5),
    ],
)
def test_distances_stand_to_the_controls_as_on_a_real_engine(kind, least, most):
    moved, flipped = measure(kind)
    assert least < moved / measure("control")[0] < most
    assert 0 < flipped < 0.8


def test_the_noise_depends_on_its_seed_alone():
    first, again, other = (ask(Simulator("--noise", 1, "--noise-seed", seed), NOUNS) for seed in (1, 1, 2))
    assert first == again != other


if __name__ == "__main__":
    for name in ("control", "hit", "stale-token", "rounded-cache", "stale-block", "canary"):
        moved, flipped = measure(name)
        print(f"{name:14} {moved:.3f}  {moved / measure('control')[0]:.2f} times  text differs in {flipped:.0%}")
