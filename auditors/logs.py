"""Finds lines in a bundle's logs, with the times between which each was written."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

import re2

from receipt.auditors.run import Run
from receipt.schemas import limits

NUMBER = re.compile(r"[-+]?(?:\d{1,3}(?:,\d{3})+|\d+)?(?:\.\d+)?(?:[eE][-+]?\d+)?")


class Piece(NamedTuple):
    text: bytes  # whole lines
    first_line: int
    after_s: float
    until_s: float


class Line(NamedTuple):
    groups: dict[str, Any]
    text: str
    number: int
    after_s: float
    until_s: float


def compile_pattern(pattern: str, lines: bool = True) -> Any:
    """RE2 takes time in proportion to the text, whatever a stranger's pattern is. Raises ValueError."""
    options = re2.Options()
    options.log_errors, options.never_nl = False, lines
    try:
        compiled = re2.compile(f"(?m){pattern}".encode(errors="replace"), options)
    except re2.error as error:
        raise ValueError(
            error.args[0].decode(errors="replace") if isinstance(error.args[0], bytes) else error.args[0]
        ) from None
    if compiled.programsize > limits.PATTERN_STEPS:
        raise ValueError(f"it is past the limit PATTERN_STEPS of {limits.PATTERN_STEPS:,}")
    return compiled


def group_names(pattern: Any) -> list[str]:
    return [
        name.decode() if isinstance(name, bytes) else name
        for name in sorted(pattern.groupindex, key=pattern.groupindex.get)
    ]


def _typed(value: bytes | None) -> int | float | str | None:
    text = value and value.decode(errors="replace")
    if text and len(text) < 25 and NUMBER.fullmatch(text):
        digits = text.replace(",", "")
        try:
            number = int(digits) if digits.lstrip("+-").isdecimal() else float(digits)
        except ValueError:
            return text
        return number if abs(number) < 2**63 else text
    return None if value is None else text or ""


class Logs:
    def __init__(self, run: Run) -> None:
        self._run = run
        self._growth = defaultdict(list)
        for event in run.events["log"]:
            self._growth[event["file"]].append((int(event["end"]), event["after_s"], event["t_s"]))
        self.names = sorted(name for name in run.bundle.files if name.startswith("logs/"))
        self.owners = {name: server.id for server in run.servers.values() for name in server.record.get("logs", ())}

    def named(self, glob: str) -> list[str]:
        """Attachments only if the glob says `files/`."""
        names = sorted(self._run.bundle.files) if glob.startswith("files/") else self.names
        return [name for name in names if fnmatchcase(name, glob) or fnmatchcase(name.partition("/")[2], glob)]

    def pieces(self, name: str) -> Iterator[Piece]:
        growth = self._growth[name]
        last_s = growth[-1][2] if growth else 0.0
        spans = iter(
            [*growth, (self._run.bundle.storage.sizes[name] + 1, last_s, self._run.predicate["run"]["duration_s"])]
        )
        end, after_s, until_s = next(spans)
        held, position, line = b"", 0, 1
        for block in self._run.bundle.blocks(name):
            start = 0
            while start < len(block):
                while position >= end:
                    end, after_s, until_s = next(spans)
                size = min(end - position, len(block) - start, limits.LOG_LINE_BYTES)
                held += block[start : start + size]
                start, position = start + size, position + size
                cut = held.rfind(b"\n") + 1 or (len(held) if len(held) >= limits.LOG_LINE_BYTES else 0)
                if cut:
                    yield Piece(held[:cut], line, after_s, until_s)
                    line, held = line + held.count(b"\n", 0, cut), held[cut:]
        if held:
            yield Piece(held, line, after_s, until_s)

    def search(self, name: str, pattern: Any, check_time: Callable[[], None] = lambda: None) -> Iterator[Line]:
        """Each match of a compiled pattern. Groups that are numbers become numbers."""
        groups = dict(zip(group_names(pattern), sorted(pattern.groupindex.values()), strict=True))
        for piece in self.pieces(name):
            check_time()
            text = piece.text.replace(b"\r\n", b"\n")
            if not text.isascii():
                text = text.decode(errors="replace").encode()
            number, position = piece.first_line, 0
            for match in pattern.finditer(text):
                if match.end() > match.start():
                    number, position = number + text.count(b"\n", position, match.start()), match.start()
                    values = {group: _typed(match[index]) for group, index in groups.items()}
                    yield Line(values, match[0].decode(errors="replace"), number, piece.after_s, piece.until_s)
                check_time()
