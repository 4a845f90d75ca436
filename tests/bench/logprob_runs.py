"""Audits of runs in which every reply carries logprobs, and of runs with many planted keys.

The bundles are written directly, because recording and sealing gigabytes would take far longer than auditing them.
"""

import json
import math
import random
import sys

import msgspec

from receipt.schemas import EXCHANGES
from receipt.schemas.compression import zstd
from receipt.seal.writer import sign_manifest, write_manifest
from tests.bench.commands import interleaved, measured
from tests.bench.upstream import WORDS
from tests.drafts import CHAT, KEY, Draft, delta, sse, usage, whole

REPLIES, TOKENS, LISTED, PROMPT_WORDS, CONTROL_TOKENS = 2000, 256, 10, 120, 12
NOISE_NATS, CANARY_NATS = 0.05, 0.2
SITUATIONS = 2000  # Replies are strung together from this many lists of likeliest tokens.
TOPICS_WITH_CONTROLS = 40
KEYS = 20_000
EVENT = (
    'data: {"choices":[{"finish_reason":null,"index":0,"delta":{"content":%s},"logprobs":{"content":[%s]}}],'
    '"created":1798166485,"id":"chatcmpl-rjTKnDP78P5Q83MaUWQO7Ruy0SblciZv","model":"smollm2",'
    '"system_fingerprint":"b1-3c585b3","object":"chat.completion.chunk"}\n\n'
)
BARE_LOOP = """
import sys, msgspec
from receipt.schemas.compression import zstd
with zstd.open(sys.argv[1]) as lines:
    for line in lines:
        for event in msgspec.json.decode(line)["response"]["body"].split("\\n\\n"):
            if event.startswith("data: {"):
                msgspec.json.decode(event[6:])
"""


def compact(value):
    return json.dumps(value, separators=(",", ":"))


class Position:
    """One position's likeliest tokens, as the llama.cpp event that a reference, a hit and a canary each get."""

    def __init__(self, rng):
        logits = {token: rng.gauss(0, 1.2) for token in rng.sample(range(len(WORDS)), LISTED)}
        logits[max(logits, key=logits.get)] += rng.choice([0, 1, 2, 3])
        self.cold, self.noisy, self.canary = (self._sent(rng, logits, nats) for nats in (0, NOISE_NATS, CANARY_NATS))

    @staticmethod
    def _sent(rng, logits, nats):
        moved = {token: logit + rng.gauss(0, nats) for token, logit in logits.items()}
        total = math.log(sum(map(math.exp, moved.values())))
        rows = [
            {"id": token, "token": (text := f" {WORDS[token]}"), "bytes": list(text.encode()), "logprob": logit - total}
            for token, logit in sorted(moved.items(), key=lambda item: -item[1])
        ]
        return rows[0]["token"], EVENT % (compact(rows[0]["token"]), compact(rows[0] | {"top_logprobs": rows}))


class NoisyRun(Draft):
    """Every reference is sent first, then every hit. As on a real engine, most hits part from their reference."""

    def __init__(self, replies):
        super().__init__()
        self._replies, rng = replies, random.Random(0)
        self._positions = [Position(rng) for _ in range(SITUATIONS)]

    def save(self, folder):
        """Like `write`, but with one exchange in memory at a time, and with the quickest compression."""
        folder.mkdir()
        with zstd.ZstdFile(folder / "streamed", "w", level=1) as file:
            for number, _ in enumerate(self._send_all(), start=1):
                file.write(msgspec.json.encode(self.exchanges.pop() | {"id": number}) + b"\n")
        self.write(folder)
        (folder / "streamed").replace(folder / EXCHANGES)
        predicate = json.loads((folder / "manifest.json").read_text())["predicate"]
        predicate["counts"]["exchanges"] = number
        write_manifest(folder, predicate)
        sign_manifest(folder, KEY)
        return folder

    def _send_all(self):
        topics = range(self._replies // 2)
        self.off()
        for topic in topics:
            prompt, positions = self._topic(topic)
            yield self._send(prompt, [position.cold for position in positions])
            if topic < TOPICS_WITH_CONTROLS:
                yield self._send(prompt, [p.noisy for p in positions[1:CONTROL_TOKENS]], begun=positions[0].cold[0])
                prompt[52:68] = self._topic(-topic - 1)[0][52:68]
                yield self._send(prompt, [position.canary for position in positions[:CONTROL_TOKENS]])
        self.on()
        for topic in topics:
            prompt, positions = self._topic(topic)
            parted = next((at for at, p in enumerate(positions) if p.noisy[0] != p.cold[0]), TOKENS)
            positions[parted + 1 :] = self._topic(-topic - 1)[1][parted + 1 :]
            yield self._send(prompt, [position.noisy for position in positions], cached=PROMPT_WORDS - 1)

    def _topic(self, number):
        rng = random.Random(f"topic {number}")
        return rng.choices(WORDS, k=PROMPT_WORDS), rng.choices(self._positions, k=TOKENS)

    def _send(self, prompt, sent, begun="", cached=0):
        messages = [{"role": "user", "content": " ".join(prompt)}]
        messages += [{"role": "assistant", "content": begun}] if begun else []
        request = {"messages": messages, "temperature": 0, "stream": True, "logprobs": True, "top_logprobs": LISTED}
        last = sse(delta("length") | usage(cached, PROMPT_WORDS + bool(begun), len(sent)))
        events = [*(event for _, event in sent), last]
        self.exchange(CHAT, request, "".join(events), wall=len(events) / 100)
        self.exchanges[-1]["response"] |= {"read_bytes": list(map(len, events)), "read_us": [10_000] * len(events)}


def logprobs(folder):
    small = NoisyRun(REPLIES).save(folder / "small")
    (ours, peak), (bare, _) = interleaved(
        2,
        ours=lambda: measured("receipt", "audit", small),
        bare=lambda: measured(sys.executable, "-c", BARE_LOOP, small / EXCHANGES),
    )
    title = f"Audit of {REPLIES:,} replies of {TOKENS} tokens with top-{LISTED} logprobs"
    yield title, f"{ours:.2f} s, {peak:.0f} MB", f"a bare loop {bare:.2f} s", f"{ours / bare:.2f}x the time"
    seconds, peak = measured("receipt", "audit", NoisyRun(10 * REPLIES).save(folder / "large"))
    yield "Ten times that run", f"{seconds:.1f} s, {peak:.0f} MB", f"{ours:.2f} s", f"{seconds / ours:.1f}x the time"


def planted(keys):
    """Each key is in one prompt and is expected in its reply. Every other request is sent again, and hits."""
    draft = Draft()
    for number, key in enumerate(keys):
        for cached in (0, 999)[: 1 + number % 2]:
            draft.ask(whole(f"The key is {key}.", cached), f"Remember {key}. What is the key?", expect=key)
    return draft


def keys(folder):
    shared = planted(f"PASSKEY-{number:06}" for number in range(KEYS)).write(folder / "shared")
    distinct = planted(f"{number:06}-PASSKEY" for number in range(KEYS)).write(folder / "distinct")
    (ours, _), (floor, _) = interleaved(
        2, shared=lambda: measured("receipt", "audit", shared), distinct=lambda: measured("receipt", "audit", distinct)
    )
    title = f"Audit of {KEYS:,} planted keys with one opening"
    yield title, f"{ours:.2f} s", f"distinct openings {floor:.2f} s", f"{ours / floor:.2f}x the time"
