"""The rule for logs and command lines: a string that looks random goes, unless we can say what it is."""

import re
from collections.abc import Iterator

from receipt.redact.columns import cells
from receipt.redact.names import CERTAIN_WORDS, MAKES_IT_HARMLESS, words
from receipt.redact.patterns import fast_pattern
from receipt.redact.randomness import HEXADECIMAL, SHORTEST, is_odd, random_spans

WORD = rb"[\w+/%%!#$^&*@-]{%d,}" % SHORTEST
ESCAPE = re.compile(rb"u[0-9a-fA-F]{4}|x[0-9a-fA-F]{2}|.")
CONTEXT_BYTES = 120

# After one of these words, a string of any alphabet is a hash or an id.
HASH_WORDS = frozenset(
    "blake checksum checksums commit commits crc digest digests etag fingerprint hash hashes integrity md oid rev"  # noqa: SIM905
    " revision sha sha256 xxh".split()
)
ID_WORDS = frozenset("base guid id ids marker media nonce req reqid request rid salt traceparent uuid".split())  # noqa: SIM905
# These name a hash too, but are too common to vouch for anything but hexadecimal right after them.
HOLDS_A_HASH = frozenset(
    "actual blob blobs block build cache container expected got image job manifest parent ref run snapshot snapshots"  # noqa: SIM905
    " span trace tree version".split()
)
ID_PREFIX = re.compile(
    r"(?:batch|call|chatcmpl|cmpl|conv|ctc|embd|fc|file|item|msg|req|request|resp|rs|sha\d+|srvtoolu|toolu)[-_]"
    r"|_Z[A-Za-z]{0,4}\d"  # a C++ symbol
    r"|_*media_"  # llama.cpp's marker for an image in a prompt
)
# An address, a card, a commit in a package's URL or version, a public key, and a temporary or cached file.
ANNOUNCED = re.compile(
    r"(?:\b0x|\b(?:GPU|MIG)-|\.git@|\+g|\b(?:ssh|ecdsa)-[\w-]+ |[./_]cache/"
    r"|(?:\b(?:file|ipc|unix)://|(?<![\w.])/(?:tmp|dev/shm|var/folders)/)[\w./-]*)$"
)
BETWEEN_NAME_AND_VALUE = re.compile(
    r"""\\[nt]|&quot;|\bb(?=['"])|\b(?:Some|UUID)\(|: str\b|\s*\bvalue\b|[:\\]\r?\n +"""
)
# What sha256sum and git print after a hash, and the ending of a file that is named after its content.
AFTER_A_HASH = re.compile(rb" [ *][\w/.-]*[/.]\w|\s+(?:refs/|HEAD\b|\(HEAD\b)|\.(?:bin|gguf|kv|lock|safetensors|so)\b")


def is_label(name: str) -> bool:
    """Whether a name says that its value is a hash or an id."""
    parts = words(name)
    if not parts or CERTAIN_WORDS.intersection(parts):
        return False
    if parts[-1] in ("key", "keys"):
        return len(parts) > 1 and parts[-2] in MAKES_IT_HARMLESS
    return parts[-1] in HASH_WORDS or parts[-1] in ID_WORDS


def is_explained(text: bytes, start: int, end: int) -> bool:
    """Whether the text around a random string says what it is."""
    value = text[start:end].decode()
    before = BETWEEN_NAME_AND_VALUE.sub(" ", text[max(0, start - CONTEXT_BYTES) : start].decode("latin-1"))
    before = before.rpartition("\n")[2]
    if ID_PREFIX.match(value) or ANNOUNCED.search(before):
        return True
    names = re.findall(r"[A-Za-z][\w.-]*", before)
    # A label is for the value right after it. In `id 3 | X`, it has had its value.
    name = names[-1] if names and not re.search(r"[\d})]", before.rpartition(names[-1])[2]) else ""
    if is_label(name) or (name.endswith(("-", "_")) and ID_PREFIX.match(name)):
        return True
    if not HEXADECIMAL.fullmatch(value):
        return False
    if AFTER_A_HASH.match(text, end) or HOLDS_A_HASH.intersection(words(name)[-1:]):
        return True
    if name == "key":  # of a cache, as a rule, if it is as long as a SHA-256
        return "cache" in before.lower() or (len(value) == 64 and not re.search("(?i)login|client|auth", before))
    for earlier in reversed(names[-5:]):  # "the hash of the prompt is X"
        if HEXADECIMAL.search(earlier):
            break
        if HASH_WORDS.intersection(words(earlier)):
            return not HEXADECIMAL.search(before, before.rindex(earlier))
    return False


class Unexplained:
    """Remembers what has been explained, so that an id needs its label only once."""

    def __init__(self) -> None:
        self._explained: set[bytes] = set()

    def explain(self, text: bytes) -> None:
        """Every random string in this text is public, as a pin's hash is."""
        self._explained.update(text[start:end] for start, end in _random_strings(text))

    def learn_from(self, log: bytes) -> None:
        for _, start, end in cells(log, is_label):
            self.explain(log[start:end])

    def find(self, text: bytes) -> Iterator[tuple[int, int]]:
        list_end = None  # of the last explained string, which also explains the next item of its list
        for start, end in _random_strings(text):
            value = text[start:end]
            listed = list_end and start - list_end < 8 and re.fullmatch(rb"""['"], ?b?['"]|, """, text[list_end:start])
            if value in self._explained or listed or is_explained(text, start, end):
                self._explained.add(value)
                list_end = end
            else:
                yield start, end


def _random_strings(text: bytes) -> Iterator[tuple[int, int]]:
    pattern = fast_pattern(WORD)
    suspects = {word for word in set(pattern.findall(text)) if b"REDACTED" not in word and random_spans(word.decode())}
    for word in pattern.finditer(text) if suspects else ():
        if word[0] in suspects:
            at = word.start()
            if text.endswith(b"\\", 0, at) and not text.endswith(b"\\\\", 0, at) and (escape := ESCAPE.match(text, at)):
                at = escape.end()  # the `n` of `\n` has to stay, or JSON would break
            for start, end in random_spans(text[at : word.end()].decode()):
                yield at + start, at + end


def wrapped_parts(text: bytes, start: int, end: int) -> Iterator[tuple[int, int]]:
    """The odd pieces that continue a secret on the next line, or begin it on the one before."""
    after = re.compile(rb"[ \\]{0,3}\r?\n[ \t]*([\w+/=-]+)(?![^\s'\",)])").match(text, end)
    before = re.search(rb"([\w+/-]+)[ \\]{0,3}\r?\n[ \t]*\Z", text[max(0, start - 40) : start])
    if after and len(after[1]) < 20 and is_odd(after[1].decode()):
        yield after.span(1)
    if before and len(before[1]) < 20 and is_odd(before[1].decode()):
        yield max(0, start - 40) + before.start(1), max(0, start - 40) + before.end(1)
