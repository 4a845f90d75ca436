"""Pins the source files of an engine that is written in Python.

The engine's own packages are those that its entry point imports, and any that these import from a checkout. All their
files are hashed. Of the installed packages that they depend on, only files changed since installation are pinned.
"""

from __future__ import annotations

import hashlib
import math
import os
import re
import sys
from collections.abc import Iterable
from contextlib import suppress
from typing import Any, NamedTuple

from receipt.journal import notes
from receipt.journal.sink import Discard, Sink
from receipt.pins.arguments import entry_point, script_files
from receipt.pins.hashing import CHANGED_LATE, changed_at, identity
from receipt.pins.python_environment import InstalledFile, PythonEnvironment
from receipt.pins.system import Process

# Python, and the kernels and templates that engines compile while they run.
SOURCE_SUFFIXES = (
    *(".py", ".c", ".cc", ".cpp", ".cxx", ".h", ".hpp", ".inc", ".inl"),
    *(".cu", ".cuh", ".ptx", ".hip", ".metal", ".cl", ".jinja", ".j2"),
)
IMPORT = re.compile(rb"[\n;][ \t]*(?:from +(\w+)[\w.]* +import\b|import +([\w., ]+))")
STANDARD_LIBRARY: frozenset[str] = getattr(sys, "stdlib_module_names", frozenset())
ABSENT = "absent"
MAX_NAMED = 20  # a reinstall changes every file of a package


class Source(NamedTuple):
    sha256: str
    imports: frozenset[str]
    changed_at: float


def imported_names(code: bytes) -> frozenset[str]:
    """The top-level packages that this code imports."""
    listed = (name for module, modules in IMPORT.findall(b"\n" + code) for name in (module or modules).split(b","))
    names = {found[0].decode() for found in (re.search(rb"\w+", name) for name in listed) if found}
    return frozenset(names - STANDARD_LIBRARY)


class SourceFiles:
    """The source files of a whole run. Each is read once and listed once, however many servers use it."""

    def __init__(self) -> None:
        self._sources: dict[tuple[str, int], Source] = {}
        self._listed: set[tuple[Sink, str, str]] = set()  # by sink, because what `read_ahead` lists is thrown away

    def read(self, path: str) -> Source:
        status = os.stat(path)
        key = identity(status), status.st_ctime_ns
        if key not in self._sources:
            with open(path, "rb") as file:
                data = file.read()
                status = os.fstat(file.fileno())  # after reading, so that an edit meanwhile shows
            imports = imported_names(data) if path.endswith(".py") else frozenset()
            self._sources[key] = Source(hashlib.sha256(data).hexdigest(), imports, changed_at(status))
        return self._sources[key]

    def list_once(self, sink: Sink, name: str, sha256: str) -> None:
        if (sink, name, sha256) not in self._listed:
            self._listed.add((sink, name, sha256))
            sink.note(notes.Pin(kind="module", name=name, sha256=sha256))


def read_ahead(files: SourceFiles, process: Process) -> None:
    """Read the sources of an engine that is still starting, and pin nothing yet.

    Its first requests may be timed. Pinning it then has only to check that no file has changed since.
    """
    sources = PythonSources(Discard(), files, process, math.inf, {})
    sources.pin(PythonEnvironment(process, []), script_files(process), set())


class PythonSources:
    """Pins the sources of one process. A file that changed after `loaded_at` may not be the one that it runs."""

    def __init__(
        self, sink: Sink, files: SourceFiles, process: Process, loaded_at: float, owner: dict[str, Any]
    ) -> None:
        self._sink, self._files, self._process, self._loaded_at, self._owner = sink, files, process, loaded_at, owner
        self._root = process.root

    def pin(self, environment: PythonEnvironment, scripts: list[str], done: set[str]) -> None:
        """`scripts` have pins already. `done` holds the packages that were pinned for this server, and is added to."""
        first = self._entry_imports(scripts)
        waiting, seen = sorted(first), set(first)
        for name in waiting:
            place = environment.find(name)
            if not place or place in done:
                continue
            done.add(place)
            installed = environment.as_installed(place)
            if environment.is_installed(place) and name not in first:
                self._pin_changes(place, installed)
                continue
            top = name + ".py" if place.endswith(".py") else name
            named = {top + path[len(place) :]: path for path in self._root.files_under(place)}
            paths = {file: path for file, path in named.items() if _is_source(file)}
            if not installed and set(paths.values()) <= set(scripts):
                imports = self._imports_of(paths.values())
            else:
                imports = self._pin_package(name, place, paths, installed)
            waiting += sorted(imports - seen)
            seen |= imports

    def _entry_imports(self, scripts: list[str]) -> set[str]:
        entry = entry_point(self._process)
        names = set(imported_names(entry.code.encode(errors="replace")))
        names.update({entry.module.partition(".")[0]} - STANDARD_LIBRARY - {""})
        if title := re.match(r"(\w+)::", self._process.command[0]):  # as in VLLM::Worker and sglang::scheduler
            names.add(title[1].lower())
        return names | self._imports_of(scripts if entry.path else [])

    def _imports_of(self, paths: Iterable[str]) -> set[str]:
        names: set[str] = set()
        for path in paths:
            with suppress(OSError), open(self._root.locate(path), "rb") as file:
                names |= imported_names(file.read())
        return names

    def _pin_package(
        self, top: str, place: str, paths: dict[str, str], installed: dict[str, list[InstalledFile]]
    ) -> set[str]:
        """Pin each file, and one hash for them all. Returns what they import."""
        sources, doubtful = {}, []
        for name, path in paths.items():
            try:
                sources[name] = self._files.read(self._root.locate(path))
            except OSError:
                doubtful.append(name)
        doubtful += [name for name, source in sources.items() if source.changed_at > self._loaded_at]
        hashes = {name: source.sha256 for name, source in sorted(sources.items()) if name not in doubtful}
        if not os.path.exists(self._root.locate(place)):  # its container has ended, so files may have been missed
            hashes, doubtful = {}, [top]
        for name, sha256 in hashes.items():
            if not self._note_if_changed(name, sha256, installed):
                self._files.list_once(self._sink, name, sha256)
        label = f"{top} (Python sources)"
        if doubtful:
            self._note_doubt(doubtful)
            value = f"not hashed: changed after process {self._process.pid} started"
            self._sink.note(notes.Pin(kind="library", name=label, value=value, **self._owner))
        else:
            for name in sorted(installed.keys() - hashes.keys()):
                if _is_source(name):
                    self._note_if_changed(name, ABSENT, installed)
            listing = "".join(f"{sha256}  {name}\n" for name, sha256 in hashes.items())
            sha256 = hashlib.sha256(os.fsencode(listing)).hexdigest()
            self._sink.note(notes.Pin(kind="library", name=label, sha256=sha256, **self._owner))
        return {name for source in sources.values() for name in source.imports}

    def _pin_changes(self, place: str, installed: dict[str, list[InstalledFile]]) -> None:
        """Only a file with another size, or one written after its package was installed, is read."""
        doubtful = []
        for name, versions in installed.items():
            if _is_source(name):
                with suppress(OSError):
                    path = self._root.locate(os.path.join(os.path.dirname(place), name))
                    status = os.stat(path)
                    if any(status.st_size == old.size and status.st_mtime <= old.installed_at for old in versions):
                        continue
                    source = self._files.read(path)
                    if source.changed_at > self._loaded_at:
                        doubtful.append(name)
                    else:
                        self._note_if_changed(name, source.sha256, installed)
        self._note_doubt(doubtful)

    def _note_if_changed(self, name: str, now: str, installed: dict[str, list[InstalledFile]]) -> bool:
        """Pin a file for this server, with both hashes, if it is not what its package was installed with."""
        before = [version.sha256 for version in installed.get(name, ())] or [ABSENT]
        if not installed or now in before:
            return False
        content: dict[str, Any] = {"value": ABSENT} if now == ABSENT else {"sha256": now}
        self._sink.note(notes.Pin(kind="module", name=name, as_installed=before[0], **content, **self._owner))
        return True

    def _note_doubt(self, names: list[str]) -> None:
        for name in names[:MAX_NAMED]:
            self._sink.unavailable(f"the hash of {name}", CHANGED_LATE, self._owner.get("server"), affects="pins")


def _is_source(name: str) -> bool:
    """A package's top-level `include` folder holds headers for building other programs, thousands in PyTorch's case."""
    return name.endswith(SOURCE_SUFFIXES) and not name.partition("/")[2].startswith("include/")
