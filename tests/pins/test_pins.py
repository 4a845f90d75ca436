import hashlib
import os
import resource
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

import psutil
import pytest

from receipt.journal import notes
from receipt.journal.folder import Journal, read_notes
from receipt.journal.notes import Hash
from receipt.pins import hashing, system
from receipt.pins.system.mappings import parse_maps
from tests import support
from tests.drafts import finding
from tests.pins.stand_ins import sha256, write_files
from tests.recordings import Recording, curl, record, write_suite
from tests.servers import SIMULATOR, Scripted

LAUNCHER = (
    f"import ctypes, sys\nctypes.CDLL('./libkernel.so')\nsys.path.insert(0, {str(SIMULATOR)!r})\ndel"
    " sys.argv[1:3]\nimport server\nserver.main()"
)


@pytest.mark.slow
@pytest.mark.real
@pytest.mark.parametrize("rebuild", ["mv", "cp"], ids=["replaced", "overwritten"])
def test_one_launcher_with_two_builds_of_its_library_is_two_identities(tmp_path, rebuild):
    for build in (1, 2):
        compiling = [support.program("cc"), "-shared", "-xc", "-", "-o", f"build{build}.so"]
        subprocess.run(compiling, input=f"int build = {build};".encode(), cwd=tmp_path, check=True)
    builds = [sha256(tmp_path / f"build{build}.so") for build in (1, 2)]
    (tmp_path / "launcher.py").write_text(LAUNCHER)
    (tmp_path / "model.gguf").write_text("weights")
    port = support.free_port()
    block = (
        f"receipt serve --mode on --url http://127.0.0.1:{port} --server 'python3 launcher.py -m model.gguf --port"
        f" {port}' -- receipt probe dialog --cases 1"
    )
    run = record(
        tmp_path,
        "".join(f"{rebuild} build{build}.so libkernel.so\n{block}\n" for build in (1, 2)),
        "--pin",
        "launcher.py",
    )
    assert [pin["sha256"] for pin in run.pins("library") if "libkernel" in pin["name"]] == builds
    assert "libkernel.so" in finding(run.audit, "pins").message
    expected = {"executable": Path(sys.executable), "model": tmp_path / "model.gguf", "file": tmp_path / "launcher.py"}
    assert {kind: {pin["sha256"] for pin in run.pins(kind)} for kind in expected} == {
        kind: {sha256(path)} for kind, path in expected.items()
    }
    assert {pin["sha256"] for pin in run.pins("script")} == {
        sha256(tmp_path / name) for name in ("launcher.py", "suite.sh")
    }
    assert {pin["value"] for pin in run.pins("package") if pin["name"] == "pytest"} == {pytest.__version__}


def test_large_weights_wait_for_the_end_and_are_cached_by_identity(tmp_path, monkeypatch):
    monkeypatch.setattr(hashing, "SMALL_BYTES", 0)
    monkeypatch.setattr(hashing, "CACHED_BYTES", 0)
    (weights := tmp_path / "model.gguf").write_text("one")
    before = weights.stat()

    def hashed(name, meanwhile=lambda: None):
        hasher = hashing.Hasher(journal := Journal(tmp_path / name))
        hasher.pin("model", str(weights))
        hasher.settle(weights=False)
        assert hasher.waiting_bytes() == 3
        meanwhile()
        hasher.settle(weights=True)
        return [(note.sha256, note.fresh) for note in read_notes(journal.folder) if isinstance(note, Hash)]

    assert [hashed("first"), hashed("second")] == [[(sha256(weights), True)], [(sha256(weights), False)]]
    weights.write_text("two")
    os.utime(weights, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert hashed("disguised") == [(sha256(weights), True)]
    assert hashed("overwritten", lambda: weights.write_text("new")) == []


def test_the_host_the_checkout_and_the_policys_commands(tmp_path):
    (tmp_path / "receipt.toml").write_text(
        "[record]\nenv = ['MINE_*']\n[record.pin_commands]\nsdk = 'echo 1.2'\nbroken = 'false'"
    )
    (tmp_path / "code.c").write_text("old")
    git = ["git", "-C", tmp_path, "-c", "user.name=t", "-c", "user.email=t@example.com"]
    for step in (["init"], ["add", "."], ["commit", "-m", "first"]):
        subprocess.run([*git, *step], check=True, capture_output=True)
    (tmp_path / "code.c").write_text("new")
    run = record(tmp_path, "true", env={"ACME_CRED": "x", "OMP_NUM_THREADS": "3", "MINE_TOO": "y"})
    pins, environment = {pin["name"]: pin for pin in run.predicate["pins"]}, run.predicate["environment"]
    assert pins["git commit"]["value"] == subprocess.check_output([*git, "rev-parse", "HEAD"], text=True).strip()
    assert (
        pins["git state"]["sha256"]
        == hashlib.sha256(subprocess.check_output([*git, "diff", "--binary", "HEAD"])).hexdigest()
    )
    assert (pins["sdk"]["value"], "broken" in pins, environment["cores"]) == ("1.2", False, os.cpu_count())
    assert {"OMP_NUM_THREADS": "3", "MINE_TOO": "y"}.items() <= environment["variables"].items()
    assert b"ACME_CRED" not in run.everything
    assert ("cc" in pins) == bool(shutil.which("cc"))


def test_a_pinned_folder_is_followed_through_links_under_a_low_limit_on_open_files(tmp_path):
    files = write_files(tmp_path, {f"{'data' if n else 'elsewhere'}/{n}.txt": str(n) for n in range(601)})
    (tmp_path / "data/linked").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "elsewhere/loop").symlink_to(tmp_path / "data")
    run = record(
        tmp_path, "true", "--pin", "data", preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
    )
    expected = {name.replace("elsewhere", "data/linked"): sha256(tmp_path / name) for name in files}
    assert {pin["name"]: pin["sha256"] for pin in run.pins("file")} == expected


def test_more_large_files_than_may_be_held_open(tmp_path, monkeypatch):
    monkeypatch.setattr(hashing, "SMALL_BYTES", 0)
    monkeypatch.setattr(system, "open_file_limit", lambda: 8)
    names = write_files(tmp_path, {f"{n}.gguf": str(n) for n in range(20)})
    hasher = hashing.Hasher(journal := Journal(tmp_path / "journal"))
    open_before = psutil.Process().num_fds()
    for name in names:
        hasher.pin("model", str(tmp_path / name))
    assert psutil.Process().num_fds() - open_before <= 2
    (tmp_path / names.pop()).write_text("replaced before its turn")
    hasher.settle(weights=True)
    hashes = {note.sha256 for note in read_notes(journal.folder) if isinstance(note, notes.Hash)}
    assert hashes == {sha256(tmp_path / name) for name in names}


def test_probes_of_the_machine_that_raise_are_recorded_as_unavailable(tmp_path):
    code = """
        import os, platform, sys, psutil
        from receipt.cli import main

        def broken(*_):
            raise RuntimeError("host_statistics64 failed")

        psutil.swap_memory = psutil.Process.memory_info = os.getloadavg = platform.machine = broken
        main(sys.argv[1:])
    """
    with Scripted() as server:
        suite = write_suite(
            tmp_path, curl("$RECEIPT_BASE_URL") + "receipt mark --mode on\n" + curl("$RECEIPT_BASE_URL")
        )
        command = [sys.executable, "-c", textwrap.dedent(code), "record", "--upstream", server.url, "--", suite]
        subprocess.run(command, cwd=tmp_path, check=True)
    run = Recording(tmp_path / "bundle")
    assert (run.audit.verdict, run.predicate["environment"]["machine"]) == ("pass", None)
    assert {gap["what"] for gap in run.predicate["unavailable"] if "host_statistics64" in gap["why"]} == {
        "the machine's swap",
        "the machine's load",
        "the machine's architecture",
        "a server's memory",
    }
    assert {sample["host_swap_bytes"] for sample in run.events("sample")} == {None}


def test_a_real_servers_maps():
    process = system.Process(7, [], "", "/", {})
    maps = Path(__file__).with_name("llama-maps.txt").read_text()
    mapped = {file.name.rpartition("/")[2]: file for file in parse_maps(process, maps)}
    assert not mapped["model-q8_0.gguf"].code
    assert any(file.code for name, file in mapped.items() if name.startswith("libggml-cpu"))
    (deleted,) = parse_maps(process, "7f00-7f10 r-xp 00000000 fe:00 12   /opt/lib a.so (deleted)\n")
    assert deleted == ("/opt/lib a.so", "/proc/7/map_files/7f00-7f10", True)
