"""Sorts servers by their setups, and names each kind after what sets it apart. A policy may rely on these names."""

import hashlib
import re
from collections import Counter, defaultdict
from collections.abc import Sequence

from receipt.auditors.run.servers import Server
from receipt.auditors.run.setup import PROGRAM, Setting, Setup, Value, last_name

Traits = dict[Setting, Value]  # what sets one server apart from the others
BUILD = Setting("build")
UNIDENTIFIED = {Setting("process"): Value("", "", "unidentified")}
SHORT_HASH = 8


def traits(servers: Sequence[Server]) -> list[Traits]:
    """For each server, its build and those of its options that the others don't all share."""
    # A server whose process couldn't be read isn't known to differ, so it can't be what makes the others differ.
    known = [server for server in servers if server.process.command] or list(servers)
    scratch = _lone_paths(servers)
    differences = Setup.diff([Setup.of([server], scratch) for server in known])
    by_server = dict(zip(known, map(_traits, differences), strict=True))
    otherwise = UNIDENTIFIED if any(by_server.values()) else {}
    found = [dict(by_server.get(server, otherwise)) for server in servers]
    _add_what_no_setting_shows(servers, found)
    _tell_apart(found)
    return found


def signature(own: Traits) -> frozenset[tuple[Setting, str]]:
    """A value that is equal for servers that were set up alike."""
    return frozenset((setting, value.identity) for setting, value in own.items())


def _lone_paths(servers: Sequence[Server]) -> set[str]:
    """The paths that only one server was given. Unless it is pinned, such a path is most likely a scratch folder."""
    uses: Counter[str] = Counter()
    for server in servers:
        words = {word.partition("=")[2] if word.startswith("-") else word for word in server.process.command}
        uses.update(words.union((server.process.variables or {}).values()))
    return {word for word, number in uses.items() if number == 1 and word.startswith(("/", "./", "../", "~/"))}


def _traits(difference: Setup) -> Traits:
    own: Traits = {}
    parts = [Setting(kind) for kind in PROGRAM] + sorted(part for part in difference if part.kind == "library")
    code = [value for part in parts for _, value in sorted(difference.get(part, {}).items())]
    if code:  # All the parts of the program count as one build, which is called after the first.
        own[BUILD] = code[0]._replace(identity=" ".join(value.identity for value in code))
    for setting, values in difference.items():
        if setting.is_option:
            [own[setting]] = values.values()
    return own


def _add_what_no_setting_shows(servers: Sequence[Server], found: list[Traits]) -> None:
    """Weights and the cache can also be chosen by a file or a variable that wasn't recorded."""
    weights = [Value(" ".join(sorted(server.models)), "", _weights_label(server)) for server in servers]
    caches = [Value("off", "", "cache-off") if server.cache_is_off else Value("on", "") for server in servers]
    for setting, values in ((Setting("weights"), weights), (Setting("cache"), caches)):
        seen: dict[object, set[str]] = defaultdict(set)
        for own, value in zip(found, values, strict=True):
            seen[signature(own)] |= {value.identity} - {""}
        if any(len(identities) > 1 for identities in seen.values()):
            for own, value in zip(found, values, strict=True):
                own[setting] = value


def _weights_label(server: Server) -> str:
    return min((last_name(pin.name) for pin in server.pins if pin.kind == "model"), default="")


def _tell_apart(found: list[Traits]) -> None:
    """Two different files with one name each get the start of their hash as well."""
    meanings = defaultdict(set)
    for own in found:
        for setting, value in own.items():
            meanings[setting, value.label].add(value.identity)
    for own in found:
        for setting, value in own.items():
            if len(meanings[setting, value.label]) > 1:
                hashes = re.findall(r"[0-9a-f]{64}", value.identity)
                sha256 = hashes[0] if len(hashes) == 1 else hashlib.sha256(value.identity.encode()).hexdigest()
                own[setting] = value._replace(label=f"{value.label}@{sha256[:SHORT_HASH]}")
