"""Where a Python process finds its packages, and what they were installed with.

All of it is read from files. Asking the interpreter would mean running code inside somebody's container.
"""

from __future__ import annotations

import ast
import base64
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property, lru_cache
from typing import NamedTuple
from urllib.parse import unquote

from receipt.pins.arguments import entry_point, python_path
from receipt.pins.system import Process

SITE_PACKAGES = re.compile(r".*/(?:site|dist)-packages(?=/)")
RECORD_ROW = re.compile(r"^([^,\n]+),sha256=([\w-]{43})=?,(\d+)\r?$", re.MULTILINE)
EDITABLE_PROJECT = re.compile(r'(?=.*"editable":\s*true).*"url":\s*"file://([^"]+)"', re.DOTALL)


class InstalledFile(NamedTuple):
    """A row of a package's RECORD, which the installer writes after all the other files."""

    sha256: str
    size: int
    installed_at: float


def is_python(process: Process) -> bool:
    return os.path.basename(process.executable).lower().startswith(("python", "pypy"))


class PythonEnvironment:
    def __init__(self, process: Process, libraries: list[str]) -> None:
        self._process, self._root, self._libraries = process, process.root, libraries
        self._records: dict[str, dict[str, str]] = {}

    def _launcher(self) -> str:
        """The path that the interpreter was started by. Unlike its executable, that lies in the virtual environment."""
        process = self._process
        name = process.environment.get("__PYVENV_LAUNCHER__") or process.command[0]
        folders = [""] if os.sep in name else process.environment.get("PATH", os.defpath).split(os.pathsep)
        candidates = (process.path(os.path.join(folder, name)) for folder in folders)
        return next(filter(self._root.is_file, candidates), process.executable)

    def _site_folders_under(self, prefix: str) -> list[str]:
        version = re.search(r"\d+\.\d+t?$", self._process.executable)
        libraries = self._root.entries(os.path.join(prefix, "lib"), f"python{version[0]}" if version else "python3.*")
        libraries.append(os.path.join(prefix, "lib", "python3"))  # Debian's
        return [folder for library in libraries for folder in self._root.entries(library, "*-packages")]

    @cached_property
    def site_folders(self) -> list[str]:
        """The folders of installed packages, in the order in which Python searches them."""
        process = self._process
        own, base = (os.path.dirname(os.path.dirname(path)) for path in (self._launcher(), process.executable))
        settings = self._root.read_text(os.path.join(own, "pyvenv.cfg"))
        prefixes = [own] if settings else []
        if not re.search(r"include-system-site-packages\s*=\s*false", settings):
            prefixes += [os.path.join(process.environment.get("HOME", "/root"), ".local"), f"{base}/local", own, base]
        usual = [os.path.normpath(folder) for prefix in prefixes for folder in self._site_folders_under(prefix)]
        loaded = [found[0] for found in map(SITE_PACKAGES.match, self._libraries) if found]
        # A process that renames itself hides its launcher. Its loaded libraries still show which environment it uses.
        renamed = not re.search("python|pypy", process.command[0], re.IGNORECASE)
        # `pip install --target` makes a site folder of any folder.
        targets = [os.path.normpath(path) for path in python_path(process) if self._root.entries(path, "*.dist-info")]
        return list(dict.fromkeys(targets + (loaded if renamed and loaded else usual + loaded)))

    def _in_site_folders(self, pattern: str) -> list[str]:
        return [path for folder in self.site_folders for path in self._root.entries(folder, pattern)]

    def versions(self) -> dict[str, str]:
        """Each installed package's version. Where a package is installed twice, the first on the path counts."""
        names = map(os.path.basename, reversed(self._in_site_folders("*.dist-info")))
        found = filter(None, (re.match(r"(.+?)-(.+)\.dist-info", name) for name in names))
        return dict(sorted({match[1]: match[2] for match in found}.items()))

    def _added_folders(self, site: str) -> list[str]:
        """What the .pth files of a site folder add to the path. Most editable installs work this way."""
        lines = (
            line.strip()
            for file in self._root.entries(site, "*.pth")
            for line in self._root.read_text(file).splitlines()
        )
        return [os.path.join(site, line) for line in lines if line and not line.startswith(("#", "import "))]

    @cached_property
    def _search_path(self) -> list[str]:
        entry, root = entry_point(self._process), self._root
        first = self._process.cwd
        if entry.path:
            first = entry.path if root.is_folder(entry.path) else os.path.dirname(entry.path)
        sites = [folder for site in self.site_folders for folder in (site, *self._added_folders(site))]
        return [os.path.normpath(folder) for folder in (first, *python_path(self._process), *sites)]

    @cached_property
    def _editable_packages(self) -> dict[str, str]:
        """Where the import hooks of setuptools send each name."""
        places: dict[str, str] = {}
        for finder in self._in_site_folders("__editable__*finder.py"):
            mapping = re.search(r"^MAPPING[^=]*= *(\{.*\})", self._root.read_text(finder), re.MULTILINE)
            with suppress(ValueError, SyntaxError):
                places.update(ast.literal_eval(mapping[1]) if mapping else {})
        return places

    @cached_property
    def _editable_projects(self) -> list[str]:
        """For the import hooks of other build tools: the folders in which such projects usually keep their packages."""
        texts = (self._root.read_text(f"{info}/direct_url.json") for info in self._in_site_folders("*.dist-info"))
        projects = [unquote(found[1]) for found in map(EDITABLE_PROJECT.match, texts) if found]
        return [project + inner for project in projects for inner in ("", "/src", "/python")]

    def _candidates(self, name: str) -> Iterator[str]:
        yield from (os.path.join(folder, name) for folder in self._search_path)
        if name in self._editable_packages:
            yield self._editable_packages[name]
        yield from (os.path.join(folder, name) for folder in self._editable_projects)

    def find(self, name: str) -> str | None:
        """The folder or file that `import name` loads."""
        for place in self._candidates(name):
            if self._root.is_file(os.path.join(place, "__init__.py")):
                return place
            if self._root.is_file(f"{place}.py"):
                return f"{place}.py"
        # As in Python, a folder without __init__.py counts only if nothing else has that name.
        return next(filter(self._root.is_folder, self._candidates(name)), None)

    def is_installed(self, place: str) -> bool:
        """False for a package that runs from a checkout or another plain folder."""
        return os.path.dirname(place) in self.site_folders

    def as_installed(self, place: str) -> dict[str, list[InstalledFile]]:
        """A package's files, by their paths in the site folder. Two packages may each claim the same file."""
        site, top = os.path.split(place)
        if site not in self._records:
            infos = self._root.entries(site, "*.dist-info")
            self._records[site] = {f"{info}/RECORD": "\n" + self._root.read_text(f"{info}/RECORD") for info in infos}
        opening = f"{top}," if top.endswith(".py") else f"{top}/"
        files: dict[str, list[InstalledFile]] = {}
        for record, text in self._records[site].items():
            if f"\n{opening}" in text:
                for name, file in _rows(text, opening, os.stat(self._root.locate(record)).st_mtime):
                    files.setdefault(name, []).append(file)
        return files


@lru_cache(maxsize=1024)  # Every start of an engine meets the same tens of thousands of rows.
def _rows(record: str, opening: str, installed_at: float) -> list[tuple[str, InstalledFile]]:
    return [
        (row[1], InstalledFile(base64.urlsafe_b64decode(row[2] + "=").hex(), int(row[3]), installed_at))
        for row in RECORD_ROW.finditer(record)
        if row[0].startswith(opening)
    ]
