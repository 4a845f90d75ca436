"""Asks git about the pull request. Its file names are a stranger's text, and reach git only as arguments."""

import os
import re
import subprocess
from pathlib import Path, PurePosixPath
from typing import Any

from receipt.pull_request.inputs import Patterns
from receipt.schemas import EXCHANGES, MANIFEST
from receipt.schemas.errors import ReceiptError

COMMIT = re.compile(r"[0-9a-f]{40}(?:[0-9a-f]{24})?")


def _run(*arguments: str) -> subprocess.CompletedProcess[bytes]:
    return subprocess.run(["git", "--literal-pathspecs", *arguments], capture_output=True)


def git(*arguments: str) -> bytes:
    done = _run(*arguments)
    if done.returncode:
        raise ReceiptError(f"git {arguments[0]} failed.", "Check out the pull request with `fetch-depth: 0`.")
    return done.stdout


def _paths(*arguments: str) -> list[PurePosixPath]:
    return [PurePosixPath(name) for name in os.fsdecode(git(*arguments)).split("\0") if name]


def files_in(commit: str, path: str) -> list[PurePosixPath]:
    return _paths("ls-tree", "-r", "-z", "--name-only", commit, "--", path)


def content(commit: str, path: str | PurePosixPath) -> bytes:
    return git("cat-file", "blob", f"{commit}:{path}")


def _changed(*commits: str) -> list[PurePosixPath]:
    return _paths("diff", "--name-only", "--no-renames", "--ignore-submodules=none", "-z", *commits, "--")


def is_ancestor(commit: str | None, of: str) -> bool:
    return bool(commit and COMMIT.fullmatch(commit) and not _run("merge-base", "--is-ancestor", commit, of).returncode)


class Checkout:
    """A pull request, and its base branch as that is now."""

    def __init__(self, request: dict[str, Any], patterns: Patterns) -> None:
        self.head: str = request["head"]["sha"]
        self.base: str = request["base"]["sha"]
        if not (COMMIT.fullmatch(self.base) and COMMIT.fullmatch(self.head)):
            raise ReceiptError("The event doesn't name two commits.")
        self._patterns = patterns
        self._files = set(files_in(self.head, "."))
        # The event names the base as it was at some earlier time, and a rerun gets the same event again.
        for place in ("refs/remotes/origin", "refs/heads"):
            tip = _run("rev-parse", "--verify", "--quiet", f"{place}/{request['base'].get('ref', '')}^{{commit}}")
            commit = tip.stdout.decode().strip()
            if commit and not is_ancestor(self.head, commit):  # a fork's own branch may have the base's name
                self.base = commit
                break

    def _bundle(self, path: PurePosixPath, files: set[PurePosixPath]) -> PurePosixPath | None:
        """The zip or the folder that a file belongs to, if the patterns cover it."""
        covered = {place for place in (path, *path.parents[:-1]) if self._is_covered(place)}
        for folder in reversed(path.parents[:-1]):
            # Either file marks a folder, so that removing the manifest doesn't hide a bundle.
            if folder in covered and (folder / MANIFEST in files or folder / EXCHANGES in files):
                return folder
        stands_for_a_folder = Path(path, MANIFEST).exists()  # as a link does
        is_a_bundle = path in files and (path.suffix.lower() == ".zip" or stands_for_a_folder)
        return path if is_a_bundle and path in covered else None

    def _is_covered(self, place: PurePosixPath) -> bool:
        """A pattern may name a folder by its manifest."""
        return self._patterns.cover(place if place.suffix.lower() == ".zip" else place / MANIFEST)

    def changed_bundles(self) -> list[Path]:
        bundles = {self._bundle(path, self._files) for path in _changed(f"{self.base}...{self.head}")}
        return sorted(Path(bundle) for bundle in bundles if bundle)

    def code_changed_since(self, commit: str) -> list[PurePosixPath]:
        """The files in which the head differs from an ancestor, apart from bundles and the reports beside them."""
        earlier = set(files_in(commit, "."))
        changed = []
        for path in _changed(commit, self.head):
            files = self._files if path in self._files else earlier
            belongs_to = [path]
            if path.suffix in (".md", ".html"):
                belongs_to += [path.with_suffix(".zip"), path.with_suffix("") / MANIFEST]
            if not any(self._bundle(place, files) for place in belongs_to):
                changed.append(path)
        return changed
