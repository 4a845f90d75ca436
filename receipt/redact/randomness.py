"""Finds the stretches of a word that look drawn at random. Standard library only, so that nodes can run it.

Each pair of neighbouring characters counts for or against. Names and prose keep to common pairs of letters, one case
and few digits, and a random string doesn't.
"""

from __future__ import annotations

import re
from functools import lru_cache

SHORTEST = 12
LEAST_SCORE = 4  # of letters and digits with nothing between them
LEAST_BROKEN_SCORE = 11  # of a stretch that may run over slashes, hyphens and underscores
# The letters that commonly follow each letter. These 309 pairs are 95% of those in the words of Python's own source.
FOLLOWERS = (
    "abcdfgiklmnprstuvwxy babceijlorsuy cacehiklmorstuy dabcdefilorstu eabcdefgilmnopqrstuvwxy fadefilorstu"
    " gaeghilnorstu haeiortu iabcdefglmnoprstvxz je kaeils lacdeilopstuy mabdeilmopsu nacdefgiklmnopstuv"
    " oabcdfgiklmnoprstuvwx padefhiloprstuy qu rabcdefgiklmnoprstuvwy sacdefghiklmnopqstuwy tabcdefhilmnoprstuwy"
    " uabcdefgilmnoprst vaei waehinors xceipt yeinpst zei"
)
COMMON_PAIRS = frozenset(letters[0] + follower for letters in FOLLOWERS.split() for follower in letters[1:])
UNBROKEN = re.compile(rf"[A-Za-z\d+]{{{SHORTEST},}}")
HEXADECIMAL = re.compile(r"(?i)[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}|[0-9a-f]{16,}")
DECIMAL = re.compile(r"\d+(?:[eE]\d{0,3})?")
BASE_64 = re.compile(r"(?:[\w+/-]|%[0-9A-Fa-f]{2})+", re.ASCII)
# What has digits beside letters for a reason: a short hash, a number format, a size or a time.
MEASURE = re.compile(
    r"(?<![A-Za-z\d])(?:g?[0-9a-f]{7,}|0x[0-9A-Fa-f]+|(?:(?i:m?avx|bf|[deftnp]p|enp|int|kv|sm|[abefikmnqsuvwx])\d+){2,}|[\dx]+|\d+T\d+Z?)(?![A-Za-z\d])"
)
PASSWORD = re.compile(r"(?=.*[a-z])(?=.*[A-Z])(?=.*\d)(?=.*\w(?:[!#$^*]|%(?![0-9A-F]{2}))+\w)[^/]{12,128}")


def _pair_score(first: str, second: str) -> float:
    if not (first.isalnum() and second.isalnum()):
        return -1
    if first.isdigit() or second.isdigit():
        return -0.25 if first.isdigit() and second.isdigit() else 1
    if first.islower() and second.isupper():
        return 1.25
    if (first + second).lower() in COMMON_PAIRS:
        return -0.75
    return 0 if first == second else 1.75


def score(text: str) -> float:
    """Above 0 for most random strings, however short, and below 0 for most words."""
    return sum(map(_pair_score, text, text[1:]))


def _best_stretch(text: str) -> tuple[float, int, int]:
    """The highest score of any stretch, with its start and end."""
    best, total, start = (0.0, 0, 0), 0.0, 0
    for at in range(1, len(text)):
        total += _pair_score(text[at - 1], text[at])
        if total <= 0:
            total, start = 0, at
        elif total > best[0]:
            best = total, start, at + 1
    return best


def _random_part(run: str) -> tuple[int, int] | None:
    """The part of a path or a name that is random. A key may hold slashes, so odd neighbours belong to it."""
    plain = re.sub(r"%2[Ff]", "///", MEASURE.sub(lambda match: "_" * len(match[0]), run))
    total, start, end = _best_stretch(plain)
    if total < LEAST_BROKEN_SCORE:
        unbroken = [piece for piece in UNBROKEN.finditer(plain) if score(piece[0]) >= LEAST_SCORE]
        if not unbroken:
            return None
        start, end = unbroken[0].span()
    parts = list(re.finditer(r"[^/]+", plain))
    odd = [part.start() < end and part.end() > start for part in parts]
    first, last = odd.index(True), len(odd) - 1 - odd[::-1].index(True)
    while first > 0 and is_odd(parts[first - 1][0]):
        first -= 1
    while last + 1 < len(parts) and is_odd(parts[last + 1][0]):
        last += 1
    return parts[first].start(), parts[last].end()


def is_odd(piece: str) -> bool:
    """Whether a piece beside a random string is more likely a part of it than a word or a number."""
    mixed_case = re.search(r"[a-z][A-Z]|[A-Z]{2}[a-z]", piece)
    return score(piece) > (-3 if mixed_case else 0.5)


@lru_cache(maxsize=1 << 16)
def random_spans(word: str) -> tuple[tuple[int, int], ...]:
    """Where each random string in a word starts and ends."""
    if PASSWORD.fullmatch(word) and score(re.sub(r"\W", "", word)) >= LEAST_SCORE:
        return ((0, len(word)),)
    spans = []
    for run in BASE_64.finditer(word):
        rest = run[0]
        while len(rest) >= SHORTEST and (span := _random_part(rest)):
            spans.append((run.start() + span[0], run.start() + span[1]))
            rest = rest[: span[0]] + "/" * (span[1] - span[0]) + rest[span[1] :]
            if len(spans) > len(word) // 100 + 3 or len(spans) > 10:  # no path, but a long stretch of base64
                return ((0, len(word)),)
    for found in HEXADECIMAL.finditer(word):
        inside_another = any(start <= found.start() < end for start, end in spans)
        if not inside_another and not DECIMAL.fullmatch(found[0]) and len(set(found[0])) > 6:
            spans.append(found.span())
    return tuple(sorted(spans))
