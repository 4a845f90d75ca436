"""Sets off each bug with a few plain HTTP requests, which proves that it is there without any of receipt's code.

A trigger raises Broken, or httpx's error where the server died or hung. Lengths are in tokens.
"""

import json
import random
import re
import time
from concurrent.futures import ThreadPoolExecutor

import httpx

from tests.real_bugs.builds import TINY

WRONG_NATS = 0.1  # Sound builds stay below 0.02.
PATIENCE_S = 20
PUSHED_OUT_BY = 12  # mlx-lm keeps ten prompts


class Broken(Exception):
    pass


class Engine:
    def __init__(self, url):
        self.http = httpx.Client(base_url=url, timeout=PATIENCE_S, trust_env=False, headers={"Connection": "close"})
        self._chance = random.Random(0)
        vocabulary = json.loads((TINY / "plain" / "tokenizer.json").read_bytes())["model"]["vocab"]
        self._words = [f" {token[1:]}" for token in vocabulary if re.fullmatch("Ġ[a-z]{3,}", token)]

    def words(self, tokens):
        return "".join(self._chance.choices(self._words, k=tokens))

    def _body(self, prompt, tokens, fields):
        return {"model": "default_model", "prompt": prompt, "max_tokens": tokens, "temperature": 0, **fields}

    def complete(self, prompt, tokens=4, **fields):
        reply = self.http.post("/v1/completions", json=self._body(prompt, tokens, fields))
        if not reply.is_success:
            raise Broken(f"HTTP {reply.status_code}")
        return reply.json()["choices"][0]

    def text(self, prompt, tokens=12):
        return " " + self.complete(prompt, tokens)["text"].lstrip()  # mlx-lm drops the first space

    def leave_early(self, prompt):
        with self.http.stream("POST", "/v1/completions", json=self._body(prompt, 400, {"stream": True})) as reply:
            next(line for line in reply.iter_lines() if line.startswith("data:"))

    def at_once(self, prompts, tokens=12, apart_s=0.0):
        with ThreadPoolExecutor(len(prompts)) as pool:
            replies = []
            for prompt in prompts:
                replies.append(pool.submit(self.text, prompt, tokens))
                time.sleep(apart_s)
            return [reply.result() for reply in replies]

    def likeliest(self, prompt, tokens=1, **fields):
        choice = self.complete(prompt, tokens, logprobs=10, **fields)
        return {row["id"]: row["logprob"] for row in choice["logprobs"]["content"][0]["top_logprobs"]}

    def check_logprobs(self, prompt, warm=None, **fields):
        """On llama.cpp: the first token's likeliest logprobs must be the same with the cache and without."""
        warm = warm or self.likeliest(prompt, cache_prompt=True, **fields)
        cold = self.likeliest(prompt, cache_prompt=False, **fields)
        if warm.keys().isdisjoint(cold):
            raise Broken("none of the ten likeliest tokens is the same")
        gap = max(abs(warm[token] - cold[token]) for token in warm.keys() & cold.keys())
        if gap > WRONG_NATS:
            raise Broken(f"wrong by {gap:.2f} nats")

    def cold_text(self, prompt, tokens=12):
        """On mlx-lm, which has no switch: other prompts push this one out, before it is sent and after."""
        self._push_out()
        text = self.text(prompt, tokens)
        self._push_out()
        return text

    def _push_out(self):
        for _ in range(PUSHED_OUT_BY):
            self.text(self.words(3), 1)


def same(warm, cold):
    if warm != cold:
        raise Broken("the reply differs from the cold one")


def edit_grow_edit(engine):
    """The first prompt is long enough to leave a checkpoint, and the second too long for its own to serve the third."""
    start, first, second = engine.words(100), engine.words(700), engine.words(200)
    engine.complete(start + first)
    engine.complete(start + second + engine.words(1500))
    engine.check_logprobs(start + second + engine.words(4))


def early_branch(engine):
    start = engine.words(330)
    engine.complete(start + engine.words(1200))
    engine.check_logprobs(start + engine.words(1000))


def full_hit(engine):
    prompt = engine.words(200)
    engine.complete(prompt, 1)
    engine.check_logprobs(prompt)


def removed_middle(engine):
    start, middle, rest = engine.words(20), engine.words(40), engine.words(200)
    engine.complete(start + middle + rest)
    engine.check_logprobs(start + rest + engine.words(4))


def adapter_after_eviction(engine):
    prompt = engine.words(200)
    first, second = ([{"id": number, "scale": 1}] for number in (0, 1))
    engine.complete(prompt, lora=first)
    engine.complete(engine.words(200), lora=second)
    engine.check_logprobs(prompt, lora=second)


def adapter_then_none(engine):
    prompt = engine.words(200)
    engine.complete(prompt, lora=[{"id": 0, "scale": 1}])
    engine.check_logprobs(prompt)


def mixed_lengths_at_once(engine):
    """It depends on the order of arrival, so one round may miss it."""
    start = engine.words(4)
    for _ in range(6):
        prompts = [start + engine.words(300 + 131 * number % 600) for number in range(32)]
        with ThreadPoolExecutor(len(prompts)) as pool:
            together = list(pool.map(engine.likeliest, prompts, [16] * len(prompts)))
        for prompt, warm in zip(prompts, together, strict=True):
            engine.check_logprobs(prompt, warm)


def lower_slot_joins(engine):
    """A batch takes replies before prompts, so the second slot's token comes ahead of the first slot's prompt."""
    first, second = engine.words(50), engine.words(50)
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(engine.complete, first, 900, id_slot=1)
        time.sleep(0.03)
        engine.complete(second, id_slot=0)
        running.result()


def edit_after_other_slots(engine):
    """The other slots' windows take cells that the first prompt's checkpoint needs in order to be restored."""
    start = engine.words(1000)
    engine.complete(start + engine.words(100))
    for _ in range(3):
        engine.complete(engine.words(300))
    engine.check_logprobs(start + engine.words(4))


def prompt_and_its_reply(engine):
    prompt = engine.words(50)
    engine.text(prompt + engine.text(prompt))


def long_conversations_at_once(engine):
    prompts = [engine.words(length) for length in (90, 130, 170)]
    longer = [prompt + engine.text(prompt) + engine.words(9) for prompt in prompts]
    warm = engine.at_once(longer)
    same(warm, [engine.cold_text(prompt) for prompt in longer])


def follow_up_within_the_window(engine):
    prompt = engine.words(20)
    longer = prompt + engine.text(prompt) + engine.words(5)
    same(engine.text(longer), engine.cold_text(longer))


def warm_and_cold_at_once(engine):
    """The long prompt keeps the server busy, so the follow-up and the new prompt start in one batch."""
    prompt = engine.words(50)
    prompts = [engine.words(2000), prompt + engine.text(prompt) + engine.words(5), engine.words(40)]
    together = engine.at_once(prompts, apart_s=0.05)
    same(together[1:], [engine.cold_text(prompt) for prompt in prompts[1:]])


def joining_a_batch(engine):
    prompts = [engine.words(length) for length in (900, 130, 40, 600, 70, 200)]
    together = engine.at_once(prompts, apart_s=0.02)
    same(together, [engine.cold_text(prompt) for prompt in prompts])


def cancel_then_extend(engine):
    prompt = engine.words(50)
    longer = prompt + engine.words(9)
    cold = engine.cold_text(longer)
    engine.leave_early(prompt)
    time.sleep(1)
    same(engine.text(longer), cold)


def follow_up_at_the_limit(engine):
    prompt = engine.words(50)
    longer = prompt + engine.text(prompt) + engine.words(3)
    same(engine.text(longer), engine.cold_text(longer))


def symptom(trigger, url):
    """What went wrong, or None."""
    try:
        trigger(Engine(url))
    except Broken as error:
        return str(error)
    except httpx.TimeoutException:
        return "the server stops answering"
    except httpx.HTTPError:
        return "the server dies, or drops the connection"
    return None
