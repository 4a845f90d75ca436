"""Judges a value by its look, and weighs that with its name. Standard library only, so that nodes can run it."""

from __future__ import annotations

import re
from enum import IntEnum

from receipt.redact.names import Hint, hint, last_word

# A shorter value turns up by chance too often to be searched for everywhere.
MIN_SECRET_LENGTH = 8


class Look(IntEnum):
    """How much a value looks like a secret. It is one when this and its name's `Hint` add up to `Hint.CERTAIN`."""

    ORDINARY = 0  # 4096, chatcmpl-8Zk2…, <|im_end|>
    WORD = 1  # opensesame
    ODD = 2  # hunter2, correct-horse
    HASH = 3  # hexadecimal or a UUID, as both keys and checksums are
    RANDOM = 4


# These are no secret under any name.
NEVER_SECRET = re.compile(
    r"""(?x)
      (?i:none|null|nil|true|false|yes|no|on|off|undefined) | \W*
    | .*REDACTED.* | [Xx]{4,} | [\w-]{0,8}0{16,}                                # already removed
    | .*\ufffd.*                                                      # bytes that are no text
    | \$\{.* | \$\(.* | \$[A-Za-z_]+\d?                               # a shell variable
    | (?:~|\.{1,2})/.* | /[A-Za-z_.][a-z_.-]+\d{0,2}(?:/.*)?          # a path
    | [\w./-]+\.(?:json|jsonl|txt|pem|key|crt|ya?ml|toml|env|py|sh|log|gguf|bin|safetensors)
    | [a-z][a-z\d+]*://.*                                             # a URL, whose parts are judged one by one
    | [-+]?\d+\.\d+(?:e[-+]?\d+)?[a-zµ%/]{0,8}                        # a measurement
    | v?\d+(?:\.\d+){2,}(?:[.+-]?[a-z]+\d*)?                          # a version
    """
)
# What a log or a manual prints in the place of a secret.
STAND_IN = re.compile(
    r"""(?x)
      .*(?:\*{3}|\.{3}|…|[Xx]{6}).* | <.*> | \[.*\] | \{.*\} | %\(\w+\)s | %[A-Z_]+%
    | (?i:(?:your|my)[-_ ]?(?:\w+[-_ ])?(?:key|token|secret|password)(?:[-_ ]here)?)
    | (?:[A-Z]+_)*(?:KEYS?|TOKEN|SECRET|PASSWORD|STRING|VALUE|FNAME)
    """
)
# What follows `password:` or `api_key=` in messages, type hints and examples.
EVERYDAY_WORD = re.compile(
    r"(?i)absent|accepted|api_?key|auto|bool|configured|default|denied|disabled|dummy|empty|enabled|error|expired|failed"
    r"|found|hidden|incorrect|invalid|loaded|masked|missing|optional|passed|password|present|provided|rejected|required"
    r"|secret|skipped|string|test|token|unauthorized|unknown|unset|valid"
)
# Tokens of a model that look nothing like words: markers, ids, and text in escapes.
SPECIAL_TOKEN = re.compile(r"<[^<>]+>|\[/?[A-Z_]+\d*\]|token_id:\d+|.*\\(?:n|u[0-9a-f]{4}).*")
REQUEST_ID = re.compile(r"(?:chatcmpl|cmpl|req|request|resp|msg|call|toolu|fc|rs)[-_][\w-]+")
FIELD_NAME = re.compile(r"[a-z]+\d{0,2}(?:[_./][a-z]+\d{0,2}|[_.]\d{1,3})+")
MODEL_NAME = re.compile(r"[\w.-]+/[\w.-]+")
# As a model's token does, a word may have punctuation around it and be in any script.
WORD = re.compile(r"[\W_]*[^\W\d_]{1,14}[\W_]*")
HASH = re.compile(r"(?i)[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}|(?<![a-z\d])[0-9a-f]{16,}(?![a-z\d])")
RUN = re.compile(r"[A-Za-z\d]{10,}")
SYLLABLE = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+")


def _is_random(run: str) -> bool:
    """Random text changes between cases and digits every few characters, or lacks the vowels that words have."""
    pieces = SYLLABLE.findall(run)
    if len(run) <= 2.8 * len(pieces) or sum(map(str.isdigit, pieces)) >= 2:
        return True
    return len(run) >= 20 and not run.isdigit() and len(re.findall("(?i)[aeiou]", run)) < len(run) / 4


def look(value: str) -> Look:
    if REQUEST_ID.fullmatch(value) or SPECIAL_TOKEN.fullmatch(value):
        return Look.ORDINARY
    if value.isdigit():
        return Look.ODD if len(value) >= MIN_SECRET_LENGTH else Look.ORDINARY
    without_hashes, hashes = HASH.subn(" ", value)
    if any(map(_is_random, RUN.findall(without_hashes))):
        return Look.RANDOM
    if hashes:
        return Look.HASH
    return Look.WORD if WORD.fullmatch(value) else Look.ODD


def is_stand_in(value: str) -> bool:
    return bool(STAND_IN.fullmatch(value) or EVERYDAY_WORD.fullmatch(value))


def is_secret(name: str, value: str, strength: int) -> bool:
    """Whether `value` is a secret under `name`, which hints at one with the given strength where it stands."""
    if not strength or NEVER_SECRET.fullmatch(value):
        return False
    kind = last_word(name)
    if kind == "token" and SPECIAL_TOKEN.fullmatch(value):
        return False
    if kind in ("key", "keys") and strength < Hint.CERTAIN and FIELD_NAME.fullmatch(value):
        return False
    return strength + look(value) >= Hint.CERTAIN


def is_given_secret(name: str, value: str) -> bool:
    """For a variable or an argument. Programs are given their secrets that way, so the name counts for more."""
    strength = hint(name)
    if strength == Hint.NONE:
        return False
    if strength == Hint.FAINT and MODEL_NAME.fullmatch(value) and look(value) < Look.HASH:  # MODEL_KEY=Qwen/Qwen3-8B
        return False
    if strength == Hint.LIKELY and last_word(name) not in ("key", "keys"):
        return is_secret(name, value, Hint.CERTAIN)
    if strength == Hint.FAINT and last_word(name) in ("key", "keys", "pass"):
        strength = Hint.LIKELY
    return is_secret(name, value, strength + 1)
