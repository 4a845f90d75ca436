"""An engine that is written in Python, installed in each of the usual ways."""

import base64
import json
import subprocess
import time
import venv

import pytest

from receipt.pins import python_sources, system
from receipt.pins.python_environment import PythonEnvironment
from receipt.pins.python_sources import Source, SourceFiles, read_ahead
from tests import support
from tests.pins.stand_ins import ENGINE, WAIT, Pinned, served, sha256, waiting, warnings, write_files
from tests.recordings import record

SOURCES = {
    "engine/__init__.py": "",
    "engine/cli.py": f"import os, kernels\nfrom engine.core import cache\ndef main():\n    {WAIT}\n",
    "engine/core/cache.py": "BLOCK = 16\n",
    "engine/attention.cu": "// a kernel\n",
}
DEPENDENCY = {"kernels/__init__.py": "", "kernels/gemm.py": "TILE = 8\n"}
TREE = "engine (Python sources)"


class Environment:
    def __init__(self, folder):
        venv.create(folder / "venv", symlinks=True)
        self.python, self.command = folder / "venv/bin/python", folder / "venv/bin/engine"
        (self.site,) = folder.glob("venv/lib/*/site-packages")
        write_files(folder, {"venv/bin/engine": f"#!{self.python}\nfrom engine.cli import main\nmain()\n"})
        self.install("kernels", DEPENDENCY)

    def install(self, name, files):
        """As an installer does: the files, and then their RECORD."""
        digests = {path: base64.urlsafe_b64encode(bytes.fromhex(sha256(text))) for path, text in files.items()}
        rows = [f"{path},sha256={digests[path].decode().rstrip('=')},{len(files[path])}\r\n" for path in files]
        write_files(self.site, {**files, f"{name}-1.0.dist-info/RECORD": "".join(rows)})


@pytest.fixture
def environment(tmp_path):
    return Environment(tmp_path)


def pinned(folder, *command):
    with waiting(command, cwd=folder) as server:
        return Pinned(folder, server.pid)


def changes(pins):
    return {pin.name: (pin.as_installed, pin.sha256 or pin.value) for pin in pins.pins if pin.as_installed}


def test_edited_added_and_deleted_files_of_an_installed_engine(tmp_path, environment):
    environment.install("engine", SOURCES)
    before = pinned(tmp_path, environment.command)
    assert (before.of("module"), changes(before)) == ({name: sha256(text) for name, text in SOURCES.items()}, {})
    listing = subprocess.check_output(["sha256sum", *sorted(SOURCES)], cwd=environment.site, text=True)
    assert before.of("library")[TREE] == sha256(listing)

    edits = {"engine/core/cache.py": "BLOCK = 32\n", "engine/extra.py": "new", "kernels/gemm.py": "TILE = 9\n"}
    write_files(environment.site, edits)
    (environment.site / "engine/attention.cu").unlink()
    after = pinned(tmp_path, environment.command)
    assert changes(after) == {
        "engine/core/cache.py": (sha256("BLOCK = 16\n"), sha256("BLOCK = 32\n")),
        "engine/extra.py": ("absent", sha256("new")),
        "engine/attention.cu": (sha256("// a kernel\n"), "absent"),
        "kernels/gemm.py": (sha256("TILE = 8\n"), sha256("TILE = 9\n")),
    }
    assert after.of("library")[TREE] != before.of("library")[TREE]


@pytest.mark.parametrize("style", ["path file", "setuptools hook", "another hook"])
def test_an_editable_install(tmp_path, environment, style):
    source = tmp_path / "checkout/src"
    write_files(source, SOURCES)
    hook = f"import sys; sys.path.append({str(source)!r})\n"
    origin = {"dir_info": {"editable": True}, "url": source.parent.as_uri()}
    files = {
        "path file": {"engine.pth": f"{source}\n"},
        "setuptools hook": {
            "engine.pth": hook,
            "__editable___engine_finder.py": f"MAPPING: dict[str, str] = {{'engine': '{source}/engine'}}\n",
        },
        "another hook": {"engine.pth": hook, "engine-1.0.dist-info/direct_url.json": json.dumps(origin)},
    }
    environment.install("engine", files[style])
    pins = pinned(tmp_path, environment.command)
    assert (pins.of("module"), changes(pins)) == ({name: sha256(text) for name, text in SOURCES.items()}, {})


@pytest.mark.parametrize("arguments", [["-m", "engine.run"], ["-uc", "import sys; import engine.run"], ["launch.py"]])
def test_other_ways_to_start_it(tmp_path, environment, arguments):
    environment.install("engine", SOURCES | {"engine/run.py": WAIT})
    write_files(tmp_path, {"launch.py": "from engine import run", "engine/notes.txt": "a folder of the same name"})
    pins = pinned(tmp_path, environment.python, *arguments)
    assert (pins.of("module")["engine/run.py"], pins.of("package")["engine"]) == (sha256(WAIT), "1.0")


def test_a_package_installed_into_a_folder_on_pythonpath(tmp_path, environment):
    environment.site = tmp_path / "target"
    environment.install("engine", {"engine/__init__.py": "", "engine/run.py": "pass"})
    write_files(environment.site, {"engine/run.py": WAIT})
    with waiting([environment.python, "-m", "engine.run"], env={"PYTHONPATH": str(environment.site)}) as server:
        assert changes(Pinned(tmp_path, server.pid)) == {"engine/run.py": (sha256("pass"), sha256(WAIT))}


def test_a_renamed_worker_is_not_credited_with_the_base_interpreters_packages(tmp_path, environment):
    write_files(tmp_path, {"base/lib/python3.99/site-packages/stranger-2.0.dist-info/RECORD": ""})
    worker = system.Process(1, ["VLLM::Worker"], f"{tmp_path}/base/bin/python3.99", "/", {})
    assert PythonEnvironment(worker, [f"{environment.site}/kernels/ops.so"]).versions() == {"kernels": "1.0"}


def test_an_edit_under_a_running_server_is_not_credited_to_it(tmp_path, environment):
    environment.install("engine", SOURCES)
    with waiting([environment.command]) as server:
        time.sleep(0.1)
        write_files(environment.site, {"engine/core/cache.py": "BLOCK = 32\n"})
        pins = Pinned(tmp_path, server.pid)
    assert ("engine/core/cache.py" in pins.of("module"), pins.of("library")[TREE][:10]) == (False, "not hashed")
    assert pins.unavailable == ["the hash of engine/core/cache.py"]


@pytest.mark.parametrize("edited", [[], ["engine/core/cache.py"]])
def test_sources_read_while_an_engine_starts_are_read_again_only_if_changed(tmp_path, environment, monkeypatch, edited):
    environment.install("engine", SOURCES)
    sources, hashed = SourceFiles(), []
    with waiting([environment.command]) as server:
        read_ahead(sources, system.describe(server.pid))
        time.sleep(0.1)
        write_files(environment.site, dict.fromkeys(edited, "BLOCK = 32\n"))
        monkeypatch.setattr(python_sources, "Source", lambda *fields: hashed.append(fields) or Source(*fields))
        pins = Pinned(tmp_path, server.pid, sources)
    assert (len(hashed), pins.unavailable) == (len(edited), [f"the hash of {name}" for name in edited])
    assert pins.of("module") == {name: sha256(text) for name, text in SOURCES.items() if name not in edited}


def test_the_audit_and_diff_name_the_edited_file(tmp_path, environment):
    environment.install("engine", SOURCES | {"engine/cli.py": ENGINE.read_text()})
    runs = []
    for name in ("before", "after"):
        (folder := tmp_path / name).mkdir()
        runs.append(record(folder, served(folder, environment.command)))
        write_files(environment.site, {"engine/core/cache.py": "BLOCK = 32\n"})
    assert [run.audit.verdict for run in runs] == ["pass", "pass"]
    assert (warnings(runs[0]), "engine/core/cache.py" in warnings(runs[1])[0]) == ([], True)
    difference = support.in_process("diff", runs[0].path, runs[1].path).stdout
    assert ("cache.py" in difference, "cli.py" in difference) == (True, False)
