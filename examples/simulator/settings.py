"""The simulator's command-line options."""

import argparse
from collections.abc import Sequence
from typing import Any

from cache import CACHES
from faults import Fault

DESCRIPTION = "A simulator of an inference engine. It runs no model, and its figures describe no hardware."
FEATURES = ("name", "switch", "salt", "flush", "logprobs", "tokenizer", "counts", "metrics")
NOISE_KINDS = ("smooth", "bf16", "ties")


def read_settings(arguments: Sequence[str] | None = None, **defaults: Any) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "simulator", description=DESCRIPTION, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    option = parser.add_argument
    option("--port", type=int, default=8080, help="on 127.0.0.1")
    option("--cache", choices=CACHES, default="prefix", help="the cache's design")
    option("--fault", type=Fault, choices=list(Fault), action="append", default=[], help="a bug to switch on")
    option("--noise", type=float, default=0, help="how far arithmetic moves logprobs: 0 is exact, 1 is like llama.cpp")
    option("--noise-kind", choices=NOISE_KINDS, default="smooth", help="or rare, large moves: bf16 steps, expert ties")
    option("--noise-seed", type=int, default=0, help="another seed gives other noise of the same size")
    option("--without", choices=FEATURES, action="append", default=[], help="a feature to leave out")
    option("--context", type=int, default=32768, help="the most tokens in a prompt and its reply")
    option("--block-tokens", type=int, default=1, help="the prefix cache serves only whole blocks of this size")
    option("--min-tokens", type=int, default=16, help="the shortest prompt that is cached")
    option("--cache-mib", type=int, default=1280, help="the cache's budget, at 16 tokens a MiB")
    option("--entries", type=int, default=32, help="the size of the cache's catalogue")
    option("--slots", type=int, default=4, help="requests at once")
    option("--prefill-us", type=float, default=20, help="simulated time for a prompt token")
    option("--decode-ms", type=float, default=0.5, help="simulated time for a generated token")
    parser.set_defaults(**defaults)
    return parser.parse_args(arguments)
