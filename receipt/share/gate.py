"""The one gate through which anything meant for other people passes: a text, a JSON value or a zip.

A text loses its credentials. A signed bundle can't be edited, so one that holds a credential is not zipped.
"""

import html
import json
import re
from collections.abc import Collection, Iterable, Iterator
from itertools import islice
from typing import Any

from receipt.auditors import Audit, Run
from receipt.redact.edits import Edit, applied
from receipt.redact.known import encoded
from receipt.redact.patterns import Stripped
from receipt.redact.redactor import REMOVED
from receipt.redact.values import MIN_SECRET_LENGTH
from receipt.schemas import MANIFEST
from receipt.schemas.errors import printable
from receipt.schemas.search import TextSearch
from receipt.share.scan import BLOCK_BYTES, Suspect, credentials_in, is_distinctive, scan_for_credentials, unescaped

MOST_LISTED = 30
# A report cuts long texts short, and shows a reply from where it diverges, so a part of a secret counts too.
SHORTEST_PART = 10
# What Markdown, HTML and a terminal put inside a word: an escape, an invisible joiner, a highlight, a colour.
MARKUP = re.compile(rb"\\(?=[\W_])|\xe2\x81\xa0|</?(?:mark|span)\b[^>]*>|\x1b\[[\d;]*m")


class Gate:
    """Takes credentials out of what it is given. Each keeps its own placeholder for as long as the gate lives.

    A text shows some credentials by itself. Teach the gate the text's sources first, so that it also knows one that
    is quoted in part, or without its name.
    """

    def __init__(self, suspects: Iterable[Suspect] = ()) -> None:
        self._placeholders: dict[str, bytes] = {}
        for suspect in suspects:
            self._add(suspect.secret)

    @classmethod
    def of(cls, audit: Audit) -> "Gate":
        """A gate for what an audit says. It reads only the exchanges that the findings cite, to stay quick."""
        gate = cls()
        if case := audit.case:
            cited = {number for finding in audit.findings for number in finding.exchanges}
            gate.learn_run(case.run, cited)
            for other in (case.outside, case.against and case.against.baseline.case.run):
                if other and other.bundle is not case.run.bundle:
                    gate.learn_run(other, None if cited else ())
        return gate

    def learn_run(self, run: Run, exchanges: Collection[int] | None = None) -> None:
        """Learns from a run's manifest, and from the requests and replies of these exchanges, or of all."""
        self.learn(b"".join(dict(run.bundle.contents())[MANIFEST]))
        if exchanges is not None and not exchanges:
            return
        self._learn_each(exchange.request.text() for exchange in run.bundle.exchanges(exchanges, replies=False))
        cited = (generation for generation in run.generations if exchanges is None or generation.id in exchanges)
        self._learn_each(text for generation in cited for text in generation.answer.searchable_texts)

    def _learn_each(self, texts: Iterable[str]) -> None:
        """A search has a fixed cost, so texts are searched a block at a time, and a repeated one only once."""
        block: dict[str, None] = {}
        size = 0
        for text in texts:
            if text not in block:
                block[text], size = None, size + len(text)
            if size > BLOCK_BYTES:
                self.learn("\n\n".join(block))
                block, size = {}, 0
        self.learn("\n\n".join(block))

    def learn(self, source: str | bytes) -> None:
        data = encoded(source) if isinstance(source, str) else source
        for _, suspect in credentials_in(unescaped(data)):
            if is_distinctive(suspect.secret):
                self._add(suspect.secret)

    def join(self, other: "Gate") -> None:
        for secret in other._placeholders:
            self._add(secret)

    def _add(self, secret: str) -> None:
        if secret and secret not in self._placeholders:
            number = len(self._placeholders) + 1
            self._placeholders[secret] = encoded(REMOVED if number == 1 else f"{REMOVED}{number}")

    def text(self, text: str) -> str:
        """The text without any credential."""
        self.learn(Stripped(encoded(text), MARKUP).text)
        return _Remover(self._placeholders).clean(text)

    def value(self, value: Any) -> Any:
        """A JSON value, such as a request's body, with every string in it cleaned."""
        self.learn(json.dumps(value, ensure_ascii=False, default=str))
        return _Remover(self._placeholders).clean_value(value) if self._placeholders else value


class _Remover:
    """Replaces known secrets, whole or in part."""

    def __init__(self, placeholders: dict[str, bytes]) -> None:
        self._parts: dict[bytes, bytes] = {}
        for secret, placeholder in placeholders.items():
            for spelling in map(encoded, {secret, html.escape(secret, quote=False)}):
                self._parts[spelling] = placeholder  # whole, it outranks the parts that it shares with another secret
                for at in range(len(spelling) - SHORTEST_PART + 1):
                    self._parts.setdefault(spelling[at : at + SHORTEST_PART], placeholder)
        self._search = TextSearch(self._parts)

    def clean(self, text: str) -> str:
        plain = Stripped(encoded(text), MARKUP)
        edits = [Edit(*plain.original(start, end), mark) for start, end, mark in self._places(plain.text)]
        return applied(encoded(text), edits).decode(errors="replace") if edits else text

    def clean_value(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {self.clean_value(key): self.clean_value(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [self.clean_value(item) for item in value]
        return self.clean(value) if isinstance(value, str) else value

    def _places(self, text: bytes) -> Iterator[tuple[int, int, bytes]]:
        for start, part in self._search.occurrences(text):
            end = start + len(part)
            inside_a_word = text[start - 1 : start].isalnum() or text[end : end + 1].isalnum()
            if len(part) >= MIN_SECRET_LENGTH or not inside_a_word:
                yield start, end, self._parts[part]


def checked_report(text: str, audit: Audit) -> tuple[str, list[Suspect]]:
    """A report's text without any credential, and the credentials that it or its bundle held."""
    return checked_with(text, list(scan_for_credentials(audit.case.run.bundle)) if audit.case else [])


def checked_with(text: str, in_bundle: list[Suspect]) -> tuple[str, list[Suspect]]:
    """The same as `checked_report`, for a bundle that has already been scanned."""
    suspects = list(in_bundle)
    # A report also quotes what is not in the bundle, such as a reviewer's policy.
    plain = Stripped(encoded(text), MARKUP).text
    for at, suspect in credentials_in(plain):
        if is_distinctive(suspect.secret) and not any(suspect.secret in known.secret for known in suspects):
            line = 1 + plain.count(b"\n", 0, at)
            suspects.append(suspect._replace(place=f"the report, line {line}"))
    return Gate(suspects).text(text), suspects


def listing(suspects: Iterable[Suspect]) -> list[str]:
    """One line for each of the first suspects. Even a file's name may hold a credential, so those are taken out."""
    first = list(islice(suspects, MOST_LISTED + 1))
    gate = Gate(first)
    lines = [printable(gate.text(str(suspect))) for suspect in first[:MOST_LISTED]]
    return [*lines, "there are more, which are not listed."] if len(first) > MOST_LISTED else lines
