"""Reads the action's inputs as people type them in a workflow. What can't be understood is an error."""

import os
import posixpath
import re
from collections.abc import Iterator
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath

from receipt.schemas.errors import ReceiptError

TRUE, FALSE = ("true", "yes", "y", "on", "1"), ("false", "no", "n", "off", "0")
PATTERN_ADVICE = "Give folders or globs inside the repository, one to a line, such as receipts/ or receipts/*.zip."
# A regular expression, a shell's extended glob or variable, or a bracket that is never closed.
NO_GLOB = re.compile(r"^[~^]|[$|{}]|[@!+*?]\(|\\|[^/*]*/\.\*(?:/|$)|\[(?![^/]+\])")


def text(name: str, default: str = "") -> str:
    return os.environ.get(f"RECEIPT_{name.upper()}", "").strip() or default


def boolean(name: str, default: bool) -> bool:
    value = text(name, str(default))
    if value.lower() not in (*TRUE, *FALSE):
        raise ReceiptError(f"The input {name} is {value!r}, which is neither true nor false.", "Write true or false.")
    return value.lower() in TRUE


def in_repository(path: str) -> str | None:
    """A path as git spells it, from the root of the checkout, or None if it leads outside."""
    root = Path.cwd().as_posix()
    if path == root or path.startswith(f"{root}/"):
        path = f".{path.removeprefix(root)}"
    elif path.startswith("/") and Path(path.split("/")[1] or ".").exists():  # as in .gitignore
        path = f".{path}"
    path = posixpath.normpath(path)
    return None if path.startswith("/") or path.partition("/")[0] == ".." else path


class Patterns:
    """Which paths may be bundles. A pattern covers everything below what it matches, and one after `!` excludes."""

    def __init__(self, typed: str) -> None:
        self._globs: list[tuple[str, bool]] = []
        for pattern in _separated(typed):
            for spelled in _without_braces(pattern.removeprefix("!")):
                glob = in_repository(spelled)
                if glob is None or NO_GLOB.search(glob):
                    raise ReceiptError(
                        f"The pattern {pattern!r} in the input bundles is not understood.", PATTERN_ADVICE
                    )
                # `*` already matches slashes, and `**/` may also stand for no folder at all.
                self._globs.append((glob.lower().replace("**/", "*"), not pattern.startswith("!")))
        if not any(included for _, included in self._globs):
            raise ReceiptError("The input bundles has no pattern that includes anything.", PATTERN_ADVICE)

    def cover(self, path: PurePosixPath) -> bool:
        """The last pattern that matches decides."""
        for glob, included in reversed(self._globs):
            if any(fnmatchcase(str(place).lower(), glob) for place in (path, *path.parents)):
                return included
        return False


def _separated(typed: str) -> Iterator[str]:
    """Patterns may be on lines of their own, in a YAML list, or have commas or spaces between them."""
    for line in typed.splitlines():
        line = re.sub(r"(?:^|\s)#.*", "", line).strip().removeprefix("- ")
        if line.startswith("[") and line.endswith("]") and "/" in line.partition("]")[0]:
            line = line[1:-1]
        for item in re.split(r"[,;](?![^{]*\})", line):
            words = item.split()
            # A folded YAML block joins its lines with spaces, but a folder's name may hold one too.
            for pattern in dict.fromkeys([*words, item.strip()] if len(words) > 1 else words):
                if pattern := pattern.strip("'\""):
                    yield pattern


def _without_braces(pattern: str) -> Iterator[str]:
    braces = re.search(r"\{([^{}]*,[^{}]*)\}", pattern)
    if not braces:
        yield pattern
        return
    for choice in braces[1].split(","):
        yield from _without_braces(pattern[: braces.start()] + choice.strip() + pattern[braces.end() :])
