"""Finds the people and machines that a text names, whoever they are: addresses, accounts, folders and hosts."""

import re
from collections.abc import Iterator
from enum import IntEnum
from functools import cache
from typing import NamedTuple

from receipt.redact.patterns import fast_pattern
from receipt.schemas.engines import engines

# Names that say nothing of their owner, and mean something else in most logs.
COMMON_NAMES = (
    "admin all bin build cache checkpoints client cuda data datasets debian default dev docker engine false gpu guest"
    " hf home homes host huggingface lib linux llama local localhost logs main model models name node none null output"
    " project projects prompt public python results root runner scratch server shared software src str temp test tmp"
    " true ubuntu unknown user users value weights work worker"
)
NAME_LETTER = rb"[\w\x80-\xff]|\\u[0-9a-f]{4}"
FOLDER = rb"(?:%b)(?:[.-]*(?:%b))*" % (NAME_LETTER, NAME_LETTER)
OTHER_HOMES = rb"(?:/home/|/Users/|C:\\{1,4}Users\\{1,4})" + FOLDER
# On a cluster, each user has a folder in one of these.
USERS_FOLDER = rb"/(?:scratch\d*|users?|homes|home\d+|people|lustre\d*|gpfs\d*|nfs|fsx|cephfs|beegfs)/(%b)" % FOLDER

OCTET = rb"(?:25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d)"
PRIVATE_ADDRESS = (
    rb"\b(?:10\.%b|192\.168|169\.254|172\.(?:1[6-9]|2\d|3[01])|100\.(?:6[4-9]|[7-9]\d|1[01]\d|12[0-7]))\.%b\.%b\b"
    rb"|\bf(?:[cd][0-9a-f]{2}|e80):[0-9a-f]{0,4}:[0-9a-f:]*[0-9a-f]\b"
) % (OCTET, OCTET, OCTET)
# NVIDIA numbers its software like 10.1.0.243, so it is the word before such a number that tells.
BEFORE_A_VERSION = re.compile(
    rb"""(?ix)(?: == | "value":\ " | (?:version|release|build|driver|firmware|toolkit|runtime|nccl|rocm|trt|lib[\w.+-]+
    | (?:cuda|cudnn|cublas|cufft|curand|cusolver|cusparse|tensorrt|nvidia|nvcc)[\w-]*) [\s"':=(|/_,]{1,60} )\Z"""
)

ACCOUNT = rb"[\w.+-]+@[A-Za-z\d][A-Za-z\d-]*(?:\.[A-Za-z\d-]+)*"
MAIL_DOMAIN = re.compile(rb".*\.(?!(?:gguf|jpg|js|json|png|py|service|slice|so|svg)$)[A-Za-z]{2,}")

INTERNAL = rb"(?:internal|intranet|corp|lan|local|localdomain|home\.arpa)"
# After :// or @ any such name counts. Elsewhere it must end there and not be a call, as `threading.local()` is.
INTERNAL_HOST = (
    rb"(?i)(?:://|@)((?:[a-z0-9-]+\.)+%b(?:\.[a-z0-9-]+)*)\b"
    rb"|\b((?:[a-z0-9-]+\.)+%b|(?:[a-z0-9-]+\.)+(?:corp|internal)\.[a-z0-9-]+\.(?:com|net|org|io))"
    rb"(?:[^\w(.-]|\.\s|\.?$)"
) % (INTERNAL, INTERNAL)
HOST = rb"([A-Za-z][A-Za-z\d-]*(?:\.[A-Za-z\d-]+)*)"
QUOTE = rb"""\\*["']?"""
# The places where a host's name stands, in the order of `Place`. In each, the one group is the name.
HOST_BY_PLACE = b"|".join(
    [
        rb"%b:\d+:\d+ \[\d+\] (?:\S+ ){0,4}[NR]CCL " % HOST,
        rb"\b(?:https?|wss?|tcp|grpc|ssh|redis|ray|nats|etcd)://(?:[^\s/@]+@)?%b" % HOST,
        rb"(?i:host_?name|node_?name|(?:master|init)[_-]addr)%b(?:=|: *)%b%b" % (QUOTE, QUOTE, HOST),
        rb"(?i:\b(?:host|node|peer)%b *[=:] *%b|(?:--host|on host|(?:master|init)[_-]addr) )%b" % (QUOTE, QUOTE, HOST),
        rb"\b(?:to|from|at|on) \[?%b\]?:\d{4,5}\b" % HOST,
    ]
)
MACHINE_LIKE = re.compile(rb"(?i)(?!(?:cpu|cuda|numa|arm|aarch|amd|x|ipv|ip)\d+(?:\.|$))[a-z-]+\d.*")
SOURCE_FILE = re.compile(rb"\.(?:c|cc|cpp|cu|h|py)$")
Place = IntEnum("Place", "NCCL_LINE URL HOST_NAME_FIELD VAGUE_FIELD BEFORE_A_PORT")


class Named(NamedTuple):
    start: int
    end: int
    kind: str


@cache
def common_names() -> frozenset[bytes]:
    """With the words by which the audit knows an engine, its counters and its log lines."""
    facts = re.findall(r"[a-z\d]+", repr(engines()).lower())
    return frozenset(name.encode() for name in [*COMMON_NAMES.split(), *facts])


def homes(text: bytes) -> Iterator[Named]:
    for match in fast_pattern(OTHER_HOMES).finditer(text):
        if b"REDACTED" not in match[0]:
            yield Named(match.start(), match.end(), "home")


def users_folders(text: bytes) -> Iterator[Named]:
    at = 0
    while match := fast_pattern(USERS_FOLDER).search(text, at):
        at = match.start(1) - 1  # as in /lustre/scratch/ada
        in_a_url = re.search(rb"(?:https?://|[A-Z]{3} /)\S*\Z", text[max(0, match.start() - 200) : match.start() + 1])
        if re.fullmatch(rb"[a-z][\w-]*(?:\.[a-z]{5,})?", match[1]) and not in_a_url and match[1] not in common_names():
            yield Named(match.start(1), match.end(1), "user")


def private_addresses(text: bytes) -> Iterator[Named]:
    for match in fast_pattern(PRIVATE_ADDRESS).finditer(text):
        start, end = match.span()
        before, after = text[max(0, start - 100) : start].rpartition(b"\n")[2], text[end : end + 3]
        # Part of a longer version number, or the time that opens a llama.cpp log line.
        if before.endswith((b".", b"-")) or re.match(rb"\.\d| [DIWE] ", after):
            continue
        if not match[0].startswith(b"10.") or re.match(rb":\d", after) or not BEFORE_A_VERSION.search(before):
            yield Named(start, end, "address")


def accounts(text: bytes) -> Iterator[Named]:
    """E-mail addresses, and logins such as `ssh ada@box`."""
    for match in fast_pattern(ACCOUNT).finditer(text) if b"@" in text else ():
        start, end = match.span()
        before = text[max(0, start - 200) : start].rpartition(b"\n")[2]
        start += before.endswith(b"\\") and match[0][:1] in b"nrt"
        if match[0].startswith(b"git@") or b"REDACTED" in match[0] or re.search(rb"://[^\s/]*\Z", before):
            continue
        is_a_login = re.search(rb"\b(?:ssh|scp|rsync) ", before) or text.startswith((b":~", b":/"), end)
        if is_a_login or MAIL_DOMAIN.fullmatch(match[0].partition(b"@")[2]):
            yield Named(start, end, "account")


def internal_hosts(text: bytes) -> Iterator[Named]:
    for match in fast_pattern(INTERNAL_HOST).finditer(text):
        if not re.search(rb"localhost|docker\.internal|REDACTED", match[0]):
            yield Named(match.start(match.lastindex), match.end(match.lastindex), "host")


def peers(text: bytes) -> Iterator[Named]:
    """The hosts that a text names, apart from public web sites."""
    for match in fast_pattern(HOST_BY_PLACE).finditer(text):
        place = match.lastindex
        name, (start, end) = match[place], match.span(place)
        if name.partition(b".")[0].lower() in common_names() or text[end : end + 1] in (b"_", b"(", b"="):
            continue
        if place in (Place.NCCL_LINE, Place.HOST_NAME_FIELD):
            is_a_peer = True
        elif place == Place.URL:
            is_a_peer = b"." not in name or bool(re.match(rb":\d{4}", text[end : end + 5]))
        else:  # A word of prose, or a file and its line, may stand there too.
            is_a_peer = bool(MACHINE_LIKE.match(name.partition(b".")[0])) and not SOURCE_FILE.search(name)
        if is_a_peer and b"REDACTED" not in name:
            yield Named(start, end, "host")
