"""Shows llama.cpp's wrong replies when many requests reach a sliding-window model. Usage: reproduce.py URL

Exits 1 if a prompt's logprobs among others differ from those that it gets alone and cold, and 0 if none do.
Exits 2 if the server gave no reply. It imports nothing of ours, so that it can be attached to a bug report alone.
"""

import json
import random
import sys
import urllib.request
from concurrent.futures import ThreadPoolExecutor

WRONG_NATS = 0.2
ROUNDS, AT_ONCE = 6, 32  # The fault depends on the order of arrival, so one round may miss it.


def likeliest(url: str, prompt: list[int], cached: bool = True) -> dict[int, float]:
    body = {"prompt": prompt, "n_predict": 16, "temperature": 0, "n_probs": 10, "cache_prompt": cached}
    with urllib.request.urlopen(f"{url}/completion", json.dumps(body).encode(), timeout=120) as reply:
        first = json.load(reply)["completion_probabilities"][0]
    return {row["id"]: row["logprob"] for row in first["top_logprobs"]}


def main(url: str) -> int:
    chance = random.Random(0)
    for _ in range(ROUNDS):
        prompts = [
            [*range(300, 304), *chance.sample(range(300, 4000), chance.randint(300, 900))] for _ in range(AT_ONCE)
        ]
        with ThreadPoolExecutor(AT_ONCE) as pool:
            together = list(pool.map(likeliest, [url] * AT_ONCE, prompts))
        for prompt, warm in zip(prompts, together, strict=True):
            cold = likeliest(url, prompt, cached=False)
            gap = max((abs(warm[token] - cold[token]) for token in warm.keys() & cold.keys()), default=float("inf"))
            if gap > WRONG_NATS:
                print(f"Among others, the first token's logprobs for a prompt were wrong by up to {gap:.2f} nats.")
                return 1
    print(f"All {ROUNDS * AT_ONCE} prompts got the same logprobs among others as alone.")
    return 0


if __name__ == "__main__":
    try:
        sys.exit(main(sys.argv[1]) if len(sys.argv) == 2 else __doc__)
    except OSError as error:
        print(f"The server gave no reply ({error}). Check the URL and the server's log.", file=sys.stderr)
        sys.exit(2)
