"""Takes out what identifies a person or a network: those of the run itself, and any others that its logs name."""

import ipaddress
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain

from receipt.redact import machines
from receipt.redact.edits import Edit
from receipt.redact.known import spellings
from receipt.redact.placeholders import Placeholders
from receipt.redact.values import MIN_SECRET_LENGTH
from receipt.schemas.search import TextSearch


def _as_word(name: bytes) -> bytes:
    """A pattern for the name where it is no part of a longer word. A long name needs no such care."""
    word = re.escape(name)
    if len(name) >= MIN_SECRET_LENGTH:
        return word
    if len(name) < 4:  # the user `ai` must leave ollama.ai alone
        before, after = b"A-Za-z0-9_.", b"A-Za-z0-9_"
    else:
        before = after = b"A-Za-z0-9"
    # The name comes first so that `re` can search for it quickly, and what precedes it is checked afterwards.
    return rb"%b(?:(?<![%b]%b)|(?<=\\[nt]%b))(?![%b])" % (word, before, word, word, after)


def _host_names(host: str) -> list[str]:
    """The ways in which a log may spell the host: in either case, and with or without its domain."""
    with suppress(ValueError):
        ipaddress.ip_address(host)
        return []
    cases = [host, host.lower(), host.upper()] if len(host) >= MIN_SECRET_LENGTH else [host, host.lower()]
    return [name for cased in cases for name in (cased, cased.partition(".")[0])]


class Identities:
    def __init__(self, placeholders: Placeholders) -> None:
        self._placeholders = placeholders
        self._homes: dict[bytes, bytes] = {}  # each spelling of the run's own homes, and its plain one
        self._names: dict[bytes, str] = {}  # of users and hosts, each with its kind
        self._search: TextSearch | None = None

    def learn(self, home: str = "", user: str = "", host: str = "") -> None:
        if home := home.rstrip("/"):
            for spelling in [*spellings(home), *spellings(home.replace("/", "%2F"))]:
                self._homes.setdefault(spelling, spellings(home)[0])
        for kind, names in (("user", [user]), ("host", _host_names(host))):
            for name in chain.from_iterable(map(spellings, filter(None, names))):
                if name not in self._names and name.lower() not in machines.common_names() and not name.isdigit():
                    self._names[name], self._search = kind, None

    def learn_peers(self, text: bytes) -> None:
        """A peer's name goes from wherever else it stands too, unless it could be an ordinary word."""
        for name in {text[start:end] for start, end, _ in machines.peers(text)}:
            if machines.MACHINE_LIKE.match(name) or b"-" in name:
                self.learn(host=name.decode())

    def distinctive(self) -> dict[bytes, str]:
        """The homes and names that are too long to turn up by chance, each with its kind."""
        names = {name: kind for name, kind in self._names.items() if len(name) >= MIN_SECRET_LENGTH}
        return dict.fromkeys(self._homes, "home") | names

    def own_homes(self, text: bytes) -> Iterator[Edit]:
        for spelling, home in self._homes.items():
            for match in re.finditer(re.escape(spelling) + rb"(?![\w-])", text) if spelling in text else ():
                yield Edit(*match.span(), self._placeholders.of("home", home), "home")

    def homes(self, text: bytes) -> Iterator[Edit]:
        yield from self.own_homes(text)
        yield from _edits(machines.homes(text))

    def folders(self, path: bytes) -> Iterator[Edit]:
        """What the folders of a path give away. One that is a plain word may be named after a model, as its host is."""
        yield from self.homes(path)
        yield from _edits(machines.users_folders(path))
        for named in self._known_names(path):
            if b"/" in path[named.end :] and (named.kind == "user" or not path[named.start : named.end].isalpha()):
                yield from _edits([named])

    def everything(self, text: bytes, short_names: bool = True, addresses: bool = True) -> Iterator[Edit]:
        yield from self.homes(text)
        for named in self._known_names(text):
            if short_names or named.end - named.start >= MIN_SECRET_LENGTH:
                yield from _edits([named])
        for find in (machines.users_folders, machines.accounts, machines.internal_hosts, machines.peers):
            yield from _edits(find(text))
        if addresses:
            yield from _edits(machines.private_addresses(text))

    def _known_names(self, text: bytes) -> Iterator[machines.Named]:
        self._search = self._search or TextSearch(self._names)
        for name in sorted(self._search.held_by(text)):
            for match in re.finditer(_as_word(name), text):
                yield machines.Named(*match.span(), self._names[name])


def _edits(found: Iterable[machines.Named]) -> Iterator[Edit]:
    for start, end, kind in found:
        yield Edit(start, end, b"", kind, certain=False)
