"""The secrets of one run, each with its placeholder, in every spelling that a program might print."""

import json
import re
import secrets
from collections import Counter
from collections.abc import Iterator
from urllib.parse import quote

from receipt.redact.edits import Edit
from receipt.redact.values import EVERYDAY_WORD, MIN_SECRET_LENGTH
from receipt.schemas.search import TextSearch

# A secret such as `opensesame` or `abc123` could also be ordinary text.
PLAIN_WORD = re.compile(r"[A-Za-z][a-z]{7,14}|\d{8,11}")
SHORT_MIX = re.compile(r"(?=.*\d)(?=.*[A-Za-z])\S{6,7}")
# What a terminal, a shell or a table puts where it breaks a long word over two lines.
AROUND_A_BREAK = " \t\r\\|│".encode()
SHORTEST_WRAPPED = 16


def encoded(text: str) -> bytes:
    return text.encode(errors="replace")


def spellings(text: str) -> list[bytes]:
    """The text as it is, and as JSON writers escape it."""
    escaped = json.dumps(text)[1:-1]
    slashed = (spelling.replace("/", "\\/") for spelling in (text, escaped))
    return list(map(encoded, dict.fromkeys([text, escaped, *slashed, json.dumps(text, ensure_ascii=False)[1:-1]])))


class KnownSecrets:
    def __init__(self) -> None:
        # Unguessable, so that no reply can already hold a placeholder and so come to equal another.
        self._nonce = secrets.token_hex(3)
        self._values: set[str] = set()
        self.placeholders: dict[bytes, bytes] = {}
        self._whole_words: set[bytes] = set()
        self._left_in_prompts: set[str] = set()
        self._searches: tuple[TextSearch, TextSearch] | None = None  # for logs, and for evidence

    def __contains__(self, value: str) -> bool:
        return value in self._values

    def add(self, value: str) -> None:
        """One that could be ordinary text is removed only as a whole word, and never from a prompt or a reply."""
        self._left_in_prompts.discard(value)
        self._searches = None
        if value in self._values or EVERYDAY_WORD.fullmatch(value):
            return
        if PLAIN_WORD.fullmatch(value) or SHORT_MIX.fullmatch(value):
            self._whole_words.update(self._spell(value))
        elif len(value) >= MIN_SECRET_LENGTH:
            self._spell(value)

    def insist_on(self, value: str) -> None:
        """The user named this secret, so it goes from everywhere even if it looks like a word."""
        self._whole_words.difference_update(self._spell(value))
        self._searches = None

    def leave_in_prompts(self, value: str) -> None:
        self._left_in_prompts.add(value)
        self._searches = None

    def _spell(self, value: str) -> list[bytes]:
        self._values.add(value)
        placeholder = f"REDACTED_SECRET_{len(self._values)}_{self._nonce}".encode()
        in_a_url = quote(encoded(value), safe="").encode()
        for spelling in spellings(value):
            self.placeholders.setdefault(spelling, placeholder)
        self.placeholders.setdefault(in_a_url, placeholder + b"_QUOTED")
        return [*spellings(value), in_a_url]

    def _search(self, evidence: bool) -> TextSearch:
        if not self._searches:
            left = {spelling for value in self._left_in_prompts for spelling in self._spell(value)}
            in_evidence = self.placeholders.keys() - self._whole_words - left
            self._searches = TextSearch(self.placeholders), TextSearch(in_evidence)
        return self._searches[evidence]

    def in_evidence(self, text: bytes) -> Iterator[Edit]:
        """The secrets that even a prompt or a reply loses."""
        for at, secret in self._search(evidence=True).occurrences(text):
            yield Edit(at, at + len(secret), self.placeholders[secret])

    def in_a_log(self, text: bytes) -> Iterator[Edit]:
        whole: Counter[bytes] = Counter()
        for at, secret in self._search(evidence=False).occurrences(text):
            whole[secret] += 1
            if secret not in self._whole_words or _stands_alone(text, at, at + len(secret)):
                yield Edit(at, at + len(secret), self.placeholders[secret])
        if self.placeholders and b"\n" in text:
            joined = text.translate(None, AROUND_A_BREAK + b"\n")
            for secret in Counter(secret for _, secret in self._search(evidence=False).occurrences(joined)) - whole:
                yield from self._wrapped(text, secret)

    def _wrapped(self, text: bytes, secret: bytes) -> Iterator[Edit]:
        """Each line's share of a secret that is broken over lines. The breaks stay, and so do the lines' numbers."""
        if len(secret) < SHORTEST_WRAPPED:
            return
        gap = rb"[%b]*+\n[%b]*+" % (re.escape(AROUND_A_BREAK), re.escape(AROUND_A_BREAK))
        pattern = (b"(?:%b)?" % gap).join(re.escape(secret[at : at + 1]) for at in range(len(secret)))
        for match in re.finditer(pattern, text):
            for share in re.finditer(rb"[^%b\n]+" % re.escape(AROUND_A_BREAK), match[0]):
                yield Edit(match.start() + share.start(), match.start() + share.end(), self.placeholders[secret])


def _stands_alone(text: bytes, start: int, end: int) -> bool:
    glued_before = re.match(rb"\w", text[start - 1 : start]) and not text.endswith((b"\\n", b"\\t"), 0, start)
    return not glued_before and not re.match(rb"\w", text[end : end + 1])
