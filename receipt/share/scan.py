"""The last check before a bundle or its report becomes public.

It reads the sealed bytes, prompts and replies included, and trusts nothing that the recorder says it removed.
"""

import json
import os
import re
import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import lru_cache
from itertools import chain
from typing import NamedTuple

from receipt.auditors import Bundle, Exchange
from receipt.redact import machines
from receipt.redact.archives import GZIP, MAGIC
from receipt.redact.known import encoded
from receipt.redact.patterns import Stripped, fast_pattern
from receipt.redact.providers import PRIVATE_KEY
from receipt.redact.redactor import recognised
from receipt.redact.secrets import variable_secrets
from receipt.redact.values import MIN_SECRET_LENGTH, Look, look
from receipt.schemas import EVENTS, EXCHANGES

BLOCK_BYTES = 1 << 20
CREDENTIAL = "a credential"
ROOTS_HOME = rb"[\s\"'=:]/root/"


class Suspect(NamedTuple):
    place: str
    what: str
    clue: str  # never holds a credential
    secret: str = ""

    def __str__(self) -> str:
        return f"{self.place}: looks like {self.what}" + (f": {self.clue}" if self.clue else "")


# Each of these yields the suspects in a text with their offsets. The caller fills in the place.
Finder = Callable[[bytes], Iterator[tuple[int, Suspect]]]


def credentials_in(text: bytes) -> Iterator[tuple[int, Suspect]]:
    for found in recognised(text):
        yield found.start, Suspect("", CREDENTIAL, found.clue, found.value)
    if b"PRIVATE KEY-----" in text:
        for key in re.finditer(PRIVATE_KEY, text):
            yield key.start(), Suspect("", CREDENTIAL, "a private key", key[0][:4096].decode(errors="replace"))
    own = _own_secrets(tuple(os.environ.items()))
    for secret, name in own.items():
        if (at := text.find(encoded(secret))) >= 0:
            yield at, Suspect("", CREDENTIAL, f"the value of your variable {name}", secret)


@lru_cache(maxsize=1)
def _own_secrets(variables: tuple[tuple[str, str], ...]) -> dict[str, str]:
    """The secrets in this shell, which need no wording around them to be found, each with its variable."""
    own: dict[str, str] = {}
    for name, value in variables:
        own |= dict.fromkeys(filter(is_distinctive, variable_secrets(name, value)), name)
    return own


def is_distinctive(secret: str) -> bool:
    """Too long and too odd to be a word or a number that stands there by chance."""
    return len(secret) >= MIN_SECRET_LENGTH and look(secret) >= Look.ODD and not secret.isdigit()


def _anything_private_in(text: bytes) -> Iterator[tuple[int, Suspect]]:
    yield from credentials_in(text)
    roots = (machines.Named(match.start(), match.end(), "home") for match in fast_pattern(ROOTS_HOME).finditer(text))
    found = {
        "a home path": chain(machines.homes(text), roots),
        "an internal host": machines.internal_hosts(text),
        "a private address": machines.private_addresses(text),
    }
    for what, places in found.items():
        for start, end, _ in places:
            yield start, Suspect("", what, text[start:end].decode(errors="replace").strip())


def _readable_records(bundle: Bundle, name: str) -> Iterator[bytes]:
    """One line for each record, with its compressed bodies unpacked, in blocks of whole lines."""
    block = bytearray()
    for line in bundle.lines(name):
        block += line.rstrip(b"\n")
        if name == EXCHANGES and b'"base64"' in line:
            with suppress(ValueError, LookupError, TypeError):  # the audit rejects a malformed record
                exchange = Exchange(json.loads(line))
                block += json.dumps([exchange.request.text(), exchange.response.text()]).encode()
        block += b"\n"
        if len(block) >= BLOCK_BYTES:
            yield unescaped(bytes(block))
            block.clear()
    yield unescaped(bytes(block))


def unescaped(records: bytes) -> bytes:
    """Bodies are JSON within JSON, and a prompt may hold more. A line break within a record becomes a CR."""
    return records.replace(b"\\\\", b"\\").replace(b"\\\\", b"\\").replace(b'\\"', b'"').replace(b"\\n", b"\r")


def _gunzipped(blocks: Iterator[bytes]) -> Iterator[bytes]:
    decoder = zlib.decompressobj(zlib.MAX_WBITS + 16)
    with suppress(zlib.error):
        for block in blocks:
            while block:
                yield decoder.decompress(block, BLOCK_BYTES)
                block = decoder.unused_data if decoder.eof else decoder.unconsumed_tail
                if decoder.eof:  # another member may follow
                    decoder = zlib.decompressobj(zlib.MAX_WBITS + 16)


def _whole_lines(blocks: Iterator[bytes]) -> Iterator[tuple[int, bytes]]:
    """The same bytes cut between lines, or else between words, each piece with the number of its first line."""
    held, line = b"", 1
    for block in blocks:
        text = held + block
        cut = text.rfind(b"\n") + 1 or text.rfind(b" ") + 1 or len(text)
        yield line, text[:cut]
        held, line = text[cut:], line + text.count(b"\n", 0, cut)
    yield line, held


def _in_blocks(find: Finder, name: str, blocks: Iterator[bytes]) -> Iterator[Suspect]:
    noun = "exchange" if name == EXCHANGES else "line"
    seen = set()
    for first_line, block in _whole_lines(blocks):
        text = Stripped(block).text
        for at, suspect in find(text):
            # Models write `password = "swordfish"` in every other coding answer.
            only_an_example = name == EXCHANGES and suspect.secret and not is_distinctive(suspect.secret)
            identity = suspect.secret or suspect.clue
            if identity not in seen and not only_an_example:
                seen.add(identity)
                line = first_line + text.count(b"\n", 0, at)
                yield suspect._replace(place=f"{name}, {noun} {line}")


def _scan(bundle: Bundle, find: Finder) -> Iterator[Suspect]:
    for name, blocks in bundle.contents():
        if name in (EXCHANGES, EVENTS):
            yield from _in_blocks(find, name, _readable_records(bundle, name))
            continue
        first = next(blocks, b"")
        whole = chain([first], blocks)
        if first.startswith(MAGIC) and not first.startswith(GZIP):
            yield Suspect(name, "an archive, which this check can't open", "")
        yield from _in_blocks(find, name, _gunzipped(whole) if first.startswith(GZIP) else whole)


def scan(bundle: Bundle) -> Iterator[Suspect]:
    """Credentials, home paths, internal hosts and private addresses, each once a file, at its first place."""
    return _scan(bundle, _anything_private_in)


def scan_for_credentials(bundle: Bundle) -> Iterator[Suspect]:
    return (suspect for suspect in _scan(bundle, credentials_in) if suspect.secret)
