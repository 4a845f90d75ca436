"""The toy model's scores for the next token, in its two forms.

Without --noise they are a hash of every visible key, so any change to the cache changes the whole reply. With --noise
they are a weighted sum of the keys, so a small change moves them a little, and the engine's arithmetic moves them too.
"""

import hashlib
import math
import random
import struct
import zlib
from operator import itemgetter

from kv import LANES, NAN, Sequence, vector
from tokenizer import tokenize

WORDS = tokenize(
    " the a quiet river runs past old stone walls where children play and birds rest under tall green trees while light"
    " falls on open fields near small farms that keep warm bread for every guest who walks this long road home at dusk"
)
OPENING_TOKENS, RECENT_TOKENS, USUAL_TOKENS = 8, 32, 128
CERTAIN = 9.0  # the lead in nats of a token that is copied from the prompt

# These weights put the distances near those measured on llama.cpp with SmolLM2-135M. README.md lists them.
NATS_PER_UNIT = 0.000134
ARITHMETIC_NATS = {"smooth": 0.03, "bf16": 0.002, "ties": 0.006}
BF16_STEP = 0.125  # between two 16-bit logits from 16 to 32
NEAR_TIES, EXPERT_NATS = 25, 0.3  # At one position in so many, arithmetic decides which of two experts runs.
FAULT_NATS = 0.5  # by which the faults whose names end in "off" move each logit
GLOBAL_WEIGHT, RECENT_WEIGHT, PREVIOUS_WEIGHT = 2, 3, 30

_normal = random.Random(0).gauss
GAUSSIANS = [_normal() for _ in range(1 << 14)]
RANK_PENALTIES = [math.log(max(1, rank)) for rank in range(LANES)]
_key = itemgetter(1)
_lanes = struct.Struct(f"<{LANES}I")

Scores = list[tuple[str, float]]


def _digest(*values: object) -> int:
    return int.from_bytes(hashlib.blake2b(repr(values).encode(), digest_size=8).digest())


def query(sequence: Sequence, window: list[tuple[int, int]]) -> int:
    """The number that decides which words may come next."""
    if sequence.settings.noise:
        tokens = sequence.tokens
        return _digest(tokens[:OPENING_TOKENS], tokens[-2:], len(tokens), sequence.weights, sequence.residue)
    return _digest(sum(sequence.keys), sum(map(_key, window)), sequence.residue)


def logprobs(sequence: Sequence, window: list[tuple[int, int]], digest: int, copied: str) -> Scores:
    """The possible next tokens with their logprobs, the likeliest first. `copied` is one that must win, or empty."""
    words = [WORDS[(digest + rank) % len(WORDS)] for rank in range(LANES)]
    lead = -math.log((1 + (digest >> 16) % 1000) / 1001)
    if copied:
        words, lead = [copied, *(word for word in words if word != copied)][:LANES], CERTAIN + lead
    steepness = 1.2 + (digest >> 32) % 1000 / 800
    logits = [-steepness * penalty for penalty in RANK_PENALTIES]
    logits[0] += lead
    if sequence.settings.noise and sequence.keys[-1] != NAN:
        logits = [logit + shift for logit, shift in zip(logits, _shifts(sequence, window, digest), strict=True)]
    if sequence.is_off:
        logits = [logit + FAULT_NATS * error for logit, error in zip(logits, _errors("fault", digest), strict=True)]
    if sequence.settings.noise and sequence.settings.noise_kind == "bf16":
        logits = [round(logit / BF16_STEP) * BF16_STEP for logit in logits]
    total = math.log(sum(map(math.exp, logits)))
    scores = [(word, round(logit - total, 6)) for word, logit in zip(words, logits, strict=True)]
    return sorted(scores, key=lambda score: -score[1])


def _shifts(sequence: Sequence, window: list[tuple[int, int]], digest: int) -> list[float]:
    """What the keys and the arithmetic add to each word's logit."""
    keys = sequence.keys
    far = GLOBAL_WEIGHT * sum(keys) + sum(map(_key, window))
    near = RECENT_WEIGHT * sum(keys[-RECENT_TOKENS:]) + PREVIOUS_WEIGHT * sum(keys[-2:-1])
    dilution = math.sqrt(USUAL_TOKENS / max(USUAL_TOKENS, len(keys)))  # one token counts for less in a long prompt
    sums = [dilution * one + other for one, other in zip(_unpack(far), _unpack(near), strict=True)]
    turn, mean = (digest >> 8) % LANES, sum(sums) / LANES
    sums = sums[turn:] + sums[:turn]

    # Some prompts, and some positions in them, react more than others to everything.
    of_prompt = GAUSSIANS[zlib.crc32(repr(sequence.tokens[:OPENING_TOKENS]).encode()) % len(GAUSSIANS)]
    sensitivity = math.exp(0.2 * of_prompt + 0.3 * GAUSSIANS[(digest >> 48) % len(GAUSSIANS)])
    noise = ARITHMETIC_NATS[sequence.settings.noise_kind] * sequence.settings.noise
    errors = [noise * error for error in _errors(sequence.arithmetic, digest)]
    if sequence.settings.noise_kind == "ties" and digest % NEAR_TIES == 0 and errors[0] > 0:
        errors = [error + EXPERT_NATS * other for error, other in zip(errors, _errors("expert", digest), strict=True)]
    return [sensitivity * (NATS_PER_UNIT * (total - mean) + error) for total, error in zip(sums, errors, strict=True)]


def _errors(cause: object, digest: int) -> list[float]:
    """One normal deviate for each word."""
    start = _digest(cause, digest) % (len(GAUSSIANS) - LANES)
    return GAUSSIANS[start : start + LANES]


def _unpack(packed: int) -> tuple[int, ...]:
    return _lanes.unpack((packed % (1 << 32 * LANES)).to_bytes(_lanes.size, "little"))


def prompt_logprob(key: int) -> float:
    """The logprob of a prompt's token, which depends on that position's key alone."""
    return -(1 + vector(key) % 997) / 100
