"""Shows that llama.cpp's shift of cached keys goes wrong under YaRN. Usage: reproduce.py URL

Exits 1 if the logprobs after a shift differ from the cold ones, and 0 if they don't.
Exits 2 if the server gave no reply. It imports nothing of ours, so that it can be attached to a bug report alone.
"""

import json
import random
import sys
import urllib.request

WRONG_NATS = 0.1


def likeliest(url: str, prompt: list[int], cached: bool) -> dict[int, float]:
    body = {"prompt": prompt, "n_predict": 1, "temperature": 0, "n_probs": 10, "cache_prompt": cached}
    with urllib.request.urlopen(f"{url}/completion", json.dumps(body).encode(), timeout=60) as reply:
        first = json.load(reply)["completion_probabilities"][0]
    return {row["id"]: row["logprob"] for row in first["top_logprobs"]}


def main(url: str) -> int:
    chance = random.Random(0)
    start, middle, rest, more = (chance.sample(range(300, 4000), length) for length in (20, 40, 200, 4))
    likeliest(url, start + middle + rest, cached=False)
    warm = likeliest(url, start + rest + more, cached=True)  # The keys of `rest` move up by 40 positions.
    cold = likeliest(url, start + rest + more, cached=False)
    gap = max((abs(warm[token] - cold[token]) for token in warm.keys() & cold.keys()), default=float("inf"))
    print(f"After the shift, the first token's logprobs differ from the cold ones by up to {gap:.3f} nats.")
    return int(gap > WRONG_NATS)


if __name__ == "__main__":
    try:
        sys.exit(main(sys.argv[1]) if len(sys.argv) == 2 else __doc__)
    except OSError as error:
        print(f"The server gave no reply ({error}). Check the URL and the server's log.", file=sys.stderr)
        sys.exit(2)
