"""Seals the policy as it was written, and tells the redactor what the policy will read."""

import re
import tomllib
from contextlib import suppress
from fnmatch import fnmatchcase
from typing import Any

from receipt.redact.edits import Reader
from receipt.redact.known import encoded
from receipt.redact.redactor import Redactor
from receipt.schemas.patterns import compile_pattern

# The audit judges nothing by these, so they may be redacted like any text.
UNJUDGED = ("record", "notes", "not_run", "title")
WILDCARDS = re.compile(r"[%*?\[\]^$()|+{}]")
SQL_STRING = re.compile(r"'((?:[^']|'')*)'|\"([^\"]*)\"")
ABOUT_THE_MACHINE = re.compile(r"(?i)\b(?:pins|steps|host_checks|blocks|file)\b")


def _tables(policy: bytes) -> dict[str, Any]:
    """The recorder has checked the policy, so only a journal that was cut short holds a broken one."""
    try:
        return tomllib.loads(policy.decode("utf-8-sig"))
    except ValueError:
        return {}


def teach_policy(redactor: Redactor, policy: bytes) -> None:
    """What a claim or a glob names is public in the policy, and has to be found in the run under the same name."""
    tables = _tables(policy)
    for claim in tables.get("claim", ()):
        literals = [single or double for single, double in SQL_STRING.findall(claim["value"])]
        for text in WILDCARDS.split("%".join([*literals, str(claim.get("equals", ""))]).replace("\\", "")):
            redactor.sought_in_evidence.add(encoded(text))
            if ABOUT_THE_MACHINE.search(claim["value"]):
                redactor.sought_on_the_machine.add(encoded(text))
    globs = [pin["name"].rpartition("/")[0] for pin in tables.get("pin", ())]
    globs += [log.get("files", "") for log in tables.get("log", ())]
    for text in WILDCARDS.split("*".join(globs)):
        redactor.sought_on_the_machine.add(encoded(text))
    redactor.learn_from(policy)


def readers_of(name: str, written: bytes, sealed: bytes) -> list[Reader]:
    """The policy's patterns that will read the bundle's file of this name."""
    readers = []
    for before, after in zip(_tables(written).get("log", ()), _tables(sealed).get("log", ()), strict=False):
        glob = after.get("files", "*")
        named = fnmatchcase(name, glob) or fnmatchcase(name.partition("/")[2], glob)
        if named and (name.startswith("logs/") or glob.startswith("files/")):
            with suppress(ValueError):
                readers.append(Reader(compile_pattern(before["pattern"]), compile_pattern(after["pattern"])))
    return readers


def sealed_policy(redactor: Redactor, policy: bytes) -> bytes:
    """It loses the secrets that replies lose. Any other redaction of a line holds only if it changes no meaning."""
    lines = redactor.secrets(policy).splitlines(keepends=True)
    meaning = _meaning(b"".join(lines))
    for number, line in enumerate(lines):
        counts = redactor.counts.copy()
        lines[number] = encoded(redactor.text(line.decode(errors="replace")))
        if lines[number] != line and _meaning(b"".join(lines)) != meaning:
            lines[number], redactor.counts = line, counts
    return b"".join(lines)


def _meaning(policy: bytes) -> dict[str, Any]:
    meaning = {}
    for key, value in _tables(policy).items():
        if key not in UNJUDGED:
            meaning[key] = value
        else:
            meaning[key] = list(value) if isinstance(value, dict) else None
    return meaning
