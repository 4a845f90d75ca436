"""Finds the keys that show themselves by their format. Where random strings are ordinary, as in a prompt, it takes this
or a name to tell a key from them."""

import re
from collections.abc import Iterator

from receipt.redact.patterns import fast_pattern
from receipt.redact.randomness import HEXADECIMAL, random_spans
from receipt.redact.unexplained import is_explained
from receipt.redact.values import STAND_IN
from receipt.redact.wording import Found

FAMILIAR_FORMAT = (
    rb"\b(?:sk-[\w-]{20,}|(?:hf|gh[pousr])_[A-Za-z0-9]{30,}|github_pat_\w{30,}|(?:glpat|xox[abeprs]|xapp)-[\w-]{20,}"
    rb"|A[KS]IA[A-Z0-9]{16}|AIza[\w-]{35}|eyJ[\w-]{10,}\.eyJ[\w-]{10,}\.[\w-]{10,}|(?:ya29|hvs|SG)\.[\w.-]{40,}"
    rb"|(?:do[opr]_v1_|shp[a-z]{2}_|dapi|lsv2_[a-z]{2}_|rubygems_|sbp_|sk_|pul-|SK)[0-9a-f]{32,}"
    rb"|(?:bot)?\d{8,10}:AA[\w-]{33}|hooks\.slack\.com/[\w/]{40,}|api/webhooks/\d+/[\w-]{60,})"
)
# Most other providers put a short name of theirs before a long random string, as in `gsk_…` and `nvapi-…`.
PREFIXED = rb"\b[a-z][a-z0-9]{1,9}[_-][\w-]{24,300}\b"
PRIVATE_KEY = rb"(?s)-----BEGIN [A-Z ]*PRIVATE KEY-----.*?(?:-----END [A-Z ]*PRIVATE KEY-----|$)"
ORDINARY = re.compile(r"[a-z]{1,12}(?:[-_][a-z]{1,12})+|.*REDACTED.*")


def find(data: bytes) -> Iterator[Found]:
    for match in fast_pattern(FAMILIAR_FORMAT).finditer(data):
        value = match[0].decode()
        if not ORDINARY.fullmatch(value) and not STAND_IN.fullmatch(value):
            yield Found(match.start(), match.end(), value, "a key in a provider's format")
    prefixed = fast_pattern(PREFIXED)
    keys = {word for word in set(prefixed.findall(data)) if _has_a_random_body(word.decode())}
    for match in prefixed.finditer(data) if keys else ():
        start, end = match.span()
        # Inside a longer word, it is a chance stretch of base64.
        alone = not re.fullmatch(rb"[\w+/-]{8}", data[max(0, start - 8) : start])
        prefix = match[0].replace(b"_", b"-").rpartition(b"-")[0]
        if match[0] in keys and alone and not is_explained(data, start, end):
            labelled = len(prefix) < 20 and is_explained(data, start + len(prefix) + 1, end)
            if not labelled:
                yield Found(start, end, match[0].decode(), "a key with a provider's prefix")


def _has_a_random_body(word: str) -> bool:
    mixed_case = word != word.lower()
    return mixed_case and not HEXADECIMAL.search(word) and "REDACTED" not in word and bool(random_spans(word))
