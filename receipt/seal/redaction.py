"""Replaces what must not be published with stable placeholders, and counts the replacements.

Placeholders are plain words, so that they break no JSON, XML, TOML or pattern that they land in.
"""

import ipaddress
import json
import re
import secrets
from collections import Counter
from collections.abc import Iterable
from itertools import pairwise
from typing import Any
from urllib.parse import quote

import re2

from receipt.seal.secrets import (
    ANNOUNCED,
    BEARER,
    BODY_FIELD,
    CREDENTIAL,
    QUOTED,
    SECRET_FLAG,
    SECRET_QUERY,
    SECRET_WORD,
    URL_CREDENTIALS,
    WELL_KNOWN,
    is_literal,
    looks_random,
    text_secrets,
)

REMOVED = "REDACTED"
MIN_SECRET_LENGTH = 8
ORDINARY_WORD = re.compile(rb"[A-Za-z][a-z]{0,14}|\d{1,11}")
# Names that say nothing of their owner, and mean something else in most logs.
COMMON_NAMES = frozenset(
    b"admin build cache client cuda debian default dev docker engine gpu home host linux llama local localhost main"
    b" model name node ollama prompt python root runner server sglang test ubuntu user value vllm worker".split()
)
OTHER_HOMES = rb"/(?:home|Users)/[\w][\w.-]*"
OCTET = rb"(?:25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d)"
PRIVATE_ADDRESS = (
    rb"\b(?:10\.%b|192\.168|169\.254|172\.(?:1[6-9]|2\d|3[01])|100\.(?:6[4-9]|[7-9]\d|1[01]\d|12[0-7]))\.%b\.%b\b"
    rb"|\bf(?:[cd][0-9a-f]{2}|e80):[0-9a-f]{0,4}:[0-9a-f:]*[0-9a-f]\b"
) % (OCTET, OCTET, OCTET)
# Not part of a longer version number, nor the time that opens a llama.cpp log line.
LONE_ADDRESS = re.compile(rb"(?<![.-])(?:%b)(?!\.\d| [DIWE] )" % PRIVATE_ADDRESS)
PRIVATE_KEY = rb"(?s)-----BEGIN [A-Z ]*PRIVATE KEY-----.*?(?:-----END [A-Z ]*PRIVATE KEY-----|$)"


def fast_pattern(pattern: str | bytes) -> Any:
    """RE2 scans a large log many times faster than `re`."""
    options = re2.Options()
    options.encoding = re2.Options.Encoding.LATIN1
    return re2.compile(pattern.encode() if isinstance(pattern, str) else pattern, options)


GIVEAWAYS = [fast_pattern(pattern) for pattern in (ANNOUNCED, BEARER, WELL_KNOWN)]
MAY_BE_GIVEN = fast_pattern(
    rf"""[A-Z_]*(?:KEY|TOKEN|SECRET|PASS|CRED|AUTH)[A-Z_\d]*=['"]?\S+"""
    rf"|(?i:--[\w-]*{SECRET_WORD}[= ]|[?&][\w-]*{SECRET_WORD}=|{CREDENTIAL}=)\S+"
    r"|://[^/\s@:]*:[^/\s@]+@"
)
IN_QUOTES, IN_A_BODY = fast_pattern(QUOTED), fast_pattern(BODY_FIELD)
ANY_ADDRESS = fast_pattern(PRIVATE_ADDRESS)


def encoded(text: str) -> bytes:
    return text.encode(errors="replace")


def _as_word(name: bytes) -> bytes:
    """The name comes first so that `re` can search for it; what precedes it is checked afterwards."""
    word = re.escape(name)
    if len(name) >= MIN_SECRET_LENGTH:
        return word
    joiners = b"A-Za-z0-9" + b"_" * (len(name) < 4)
    escape_before = rb"(?<=\\[nt]%b)|(?<=[\[;]\dm%b)|(?<=[\[;]\d\dm%b)" % (word, word, word)  # a newline, a colour
    return rb"%b(?:(?<![%b.]%b)|%b)(?![%b])" % (word, joiners, word, escape_before, joiners)


class Redactor:
    """Learn everything first, then replace."""

    def __init__(self) -> None:
        self.counts: Counter[str] = Counter()
        # Unguessable, so that no reply can already hold a placeholder and so come to equal another.
        self._nonce = secrets.token_hex(3)
        self._secrets: dict[bytes, bytes] = {}
        self._homes: set[bytes] = set()
        self._names: dict[bytes, tuple[str, bytes]] = {}
        self._addresses: dict[bytes, bytes] = {}

    def learn_secrets(self, values: Iterable[str]) -> None:
        for value in values:
            if len(value) >= MIN_SECRET_LENGTH and encoded(value) not in self._secrets:
                placeholder = f"{REMOVED}_SECRET_{len(self._secrets) + 1}_{self._nonce}".encode()
                escaped = json.dumps(value)[1:-1]
                for spelling in (
                    value,
                    escaped,
                    escaped.replace("/", "\\/"),
                    json.dumps(value, ensure_ascii=False)[1:-1],
                ):
                    self._secrets.setdefault(encoded(spelling), placeholder)
                self._secrets.setdefault(quote(encoded(value), safe="").encode(), placeholder + b"_QUOTED")

    def learn_from(self, metadata: bytes) -> None:
        for pattern in GIVEAWAYS:
            values = {match[1].decode("latin-1").rstrip(".") for match in pattern.finditer(metadata)}
            self.learn_secrets(filter(looks_random, sorted(values)))
        for match in MAY_BE_GIVEN.finditer(metadata):  # as `set -x` and usage messages print them
            values = {value.rstrip(",;)]}") for value in text_secrets(match[0].decode(errors="replace"))}
            self.learn_secrets(value for value in sorted(values) if looks_random(value) and is_literal(value))
        self._learn_literals(IN_QUOTES, metadata)

    def learn_from_body(self, body: bytes) -> None:
        self._learn_literals(IN_A_BODY, body)

    def _learn_literals(self, pattern: Any, data: bytes) -> None:
        values = {match[1].decode(errors="replace") for match in pattern.finditer(data)}
        self.learn_secrets(filter(is_literal, sorted(values)))

    def learn_identity(self, home: str = "", user: str = "", host: str = "") -> None:
        if home.strip("/"):
            self._homes.add(encoded(home.rstrip("/")))
        try:
            ipaddress.ip_address(host)
            hosts = []
        except ValueError:
            hosts = [host, host.partition(".")[0]]
        for kind, names in (("user", [user]), ("host", hosts)):
            number = 1 + len({placeholder for known, placeholder in self._names.values() if known == kind})
            for name in map(encoded, filter(None, names)):
                if name.lower() not in COMMON_NAMES and not name.isdigit():
                    self._names.setdefault(name, (kind, f"{REMOVED}_{kind.upper()}_{number}".encode()))

    def generated_secrets(self) -> dict[bytes, bytes]:
        """Those that are taken out of prompts and replies too. A key such as `password` is also just a word."""
        ordered = sorted(self._secrets.items(), key=lambda item: -len(item[0]))
        return {secret: placeholder for secret, placeholder in ordered if not ORDINARY_WORD.fullmatch(secret)}

    def secrets(self, data: bytes, words_too: bool = False) -> bytes:
        for secret in sorted((secret for secret in self._secrets if secret in data), key=len, reverse=True):
            if words_too or not ORDINARY_WORD.fullmatch(secret):
                self.counts["secret"] += data.count(secret)
                data = data.replace(secret, self._secrets[secret])
        return data

    def binary(self, data: bytes) -> bytes:
        """Masks in place, so that offsets hold. A short name or an address here is more likely chance than a leak."""
        names = [name for name in self._names if len(name) >= MIN_SECRET_LENGTH]
        patterns = {
            "secret": [*map(re.escape, sorted(self._secrets, key=len, reverse=True)), PRIVATE_KEY],
            "home": [*(re.escape(home) + rb"(?![\w-])" for home in self._homes), OTHER_HOMES],
        }
        for name in sorted(names, key=len, reverse=True):
            patterns.setdefault(self._names[name][0], []).append(re.escape(name))
        for kind, kinds_patterns in patterns.items():
            for pattern in kinds_patterns:
                data = self._replace(kind, pattern, lambda match: b"X" * len(match[0]), data)
        return data

    def metadata(self, data: bytes, names: bool = True, addresses: bool = True) -> bytes:
        """For logs and whatever else is neither a prompt nor a reply."""
        data = self.homes(self.secrets(data, words_too=True))
        if b"PRIVATE KEY-----" in data:
            data = self._replace("secret", PRIVATE_KEY, f"{REMOVED}_PRIVATE_KEY".encode(), data)
        for name, (kind, placeholder) in sorted(self._names.items(), key=lambda item: -len(item[0])):
            if name in data and (names or len(name) >= MIN_SECRET_LENGTH):
                data = self._replace(kind, _as_word(name), placeholder, data)
        if addresses and ANY_ADDRESS.search(data):
            data = self._replace("address", LONE_ADDRESS, self._address, data)
        return data

    def holds_home(self, data: bytes) -> bool:
        return any(home in data for home in (*self._homes, b"/home/", b"/Users/"))

    def homes(self, data: bytes) -> bytes:
        for home in sorted(self._homes, key=len, reverse=True):
            for spelling in (home, home.replace(b"/", b"\\/"), home.replace(b"/", b"%2F")):
                if spelling in data:
                    data = self._replace("home", re.escape(spelling) + rb"(?![\w-])", b"/REDACTED_HOME", data)
        if b"/home/" in data or b"/Users/" in data:
            data = self._replace("home", OTHER_HOMES, b"/REDACTED_HOME", data)
        return data

    def text(self, text: str, addresses: bool = True) -> str:
        """For a command line, a URL or a label, where even a short key is known by its place."""
        text = self.metadata(encoded(text), addresses=addresses).decode(errors="replace")
        for pattern in (SECRET_FLAG, SECRET_QUERY, URL_CREDENTIALS):
            text = pattern.sub(self._remove_last_group, text)
        return text

    def label(self, text: str) -> str:
        """For a route, a mode or a workload, which must go on meaning what it meant."""
        return self.homes(self.secrets(encoded(text))).decode()

    def command(self, words: Iterable[str]) -> list[str]:
        return [
            self._counted(REMOVED) if SECRET_FLAG.fullmatch(f"{before} x") and word[:1] != "-" else self.text(word)
            for before, word in pairwise(["", *words])
        ]

    def _remove_last_group(self, match: re.Match[str]) -> str:
        *kept, value = match.groups()
        return "".join(kept) + (value if value.startswith((REMOVED, "$")) else self._counted(REMOVED))

    def _counted(self, placeholder: str) -> str:
        self.counts["secret"] += 1
        return placeholder

    def _address(self, match: re.Match[bytes]) -> bytes:
        return self._addresses.setdefault(match[0], f"{REMOVED}_ADDRESS_{len(self._addresses) + 1}".encode())

    def _replace(self, kind: str, pattern: bytes | re.Pattern[bytes], placeholder: Any, data: bytes) -> bytes:
        data, count = re.subn(pattern, placeholder, data)
        self.counts[kind] += count
        return data
