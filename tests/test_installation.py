"""Each way of installing gives the same files, which work outside the checkout."""

import os
import shutil
import subprocess
import sys
import tomllib
import zipfile

import pytest
from packaging.requirements import Requirement

from tests import support

pytestmark = [pytest.mark.real, pytest.mark.slow, pytest.mark.xdist_group("one environment")]
LINKS = ("receipt/auditors", "receipt/schemas")


def run(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """A git repository of the working tree as it is now."""
    if not (support.ROOT / ".git").exists():
        support.missing("a git checkout")
    copy = tmp_path_factory.mktemp("repository")
    for name in run("git", "ls-files", "--cached", "--others", "--exclude-standard", cwd=support.ROOT).splitlines():
        if os.path.lexists(support.ROOT / name):
            (copy / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(support.ROOT / name, copy / name, follow_symlinks=False)
    for step in (["init"], ["add", "-A"], ["commit", "-m", "m"]):
        run("git", "-c", "user.name=t", "-c", "user.email=t@example.com", *step, cwd=copy)
    return copy


@pytest.fixture(scope="module")
def environment(tmp_path_factory):
    """One virtual environment for every test, so that the dependencies are installed only once."""
    run(sys.executable, "-m", "venv", folder := tmp_path_factory.mktemp("environment"))
    return folder


def source_zip(repository, folder):
    run("git", "archive", "--prefix=source/", "-o", folder / "source.zip", "HEAD", cwd=repository)
    return folder / "source.zip"


def wheel(repository, folder):
    run("git", "clone", repository, folder / "source")
    run(sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", folder, folder / "source")
    return next(folder.glob("*.whl"))


def git_url(repository, _folder):
    return f"git+{repository.as_uri()}"


def zip_without_links(repository, folder):
    """pip unpacks a link in a zip as a plain file, and some other tools drop it."""
    with zipfile.ZipFile(source_zip(repository, folder)) as archive:
        archive.extractall(folder)
    for link in LINKS:
        (folder / "source" / link).unlink()
    return folder / "source"


@pytest.mark.parametrize("source", [wheel, git_url, source_zip, zip_without_links])
def test_an_install_records_and_audits_and_adds_only_receipt(tmp_path, repository, environment, source):
    pip = [environment / "bin/pip", "--quiet"]
    run(*pip, "uninstall", "--yes", "receipt-toolkit")
    run(*pip, "install", "--no-compile", "--constraint", repository / "constraints.txt", source(repository, tmp_path))
    shutil.rmtree(tmp_path / "source", ignore_errors=True)

    (record,) = environment.glob("lib/*/site-packages/receipt_toolkit-*.dist-info/RECORD")
    installed = {line.partition(",")[0] for line in record.read_text().splitlines() if "__pycache__" not in line}
    own = set(run("git", "ls-files", "receipt", cwd=repository).splitlines()) - set(LINKS)
    beside = {f"receipt/{name}" for name in run("git", "ls-files", "auditors", "schemas", cwd=repository).splitlines()}
    assert {name for name in installed if not name.startswith((record.parent.name, "../"))} == own | beside
    if source is not wheel:  # The files are the same, so they need to be run only once.
        return
    shutil.copytree(repository / "examples/simulator", tmp_path / "simulator")
    variables = {"PATH": f"{environment}/bin:/usr/bin:/bin", "PORT": str(support.free_port())}
    user = {"cwd": tmp_path, "env": os.environ | variables}
    run("receipt", "record", "--", "simulator/run_suite.sh", **user)
    assert run("receipt", "audit", "bundle", **user).startswith("PASS")
    assert "<svg" in run("receipt", "report", "bundle", "--format", "html", **user)


@pytest.mark.parametrize(
    ("python", "system", "machine", "tags"),
    [
        ("3.15", "darwin", "arm64", ["macosx_14_0_arm64"]),
        ("3.11", "darwin", "x86_64", ["macosx_14_0_x86_64"]),
        ("3.15", "linux", "x86_64", ["manylinux_2_28_x86_64", "manylinux2014_x86_64"]),
        ("3.12", "linux", "aarch64", ["musllinux_1_2_aarch64", "musllinux_1_1_aarch64"]),
    ],
)
def test_every_dependency_has_a_wheel(tmp_path, python, system, machine, tags):
    """pip reads markers as they are for the running Python, so they are applied here."""
    target = {"python_version": python, "sys_platform": system, "platform_machine": machine}
    wanted = []
    for line in tomllib.loads((support.ROOT / "pyproject.toml").read_text())["project"]["dependencies"]:
        requirement = Requirement(line)
        if not requirement.marker or requirement.marker.evaluate(target):
            wanted.append(f"{requirement.name}{requirement.specifier}")
    options = ["--dry-run", "--ignore-installed", "--target", tmp_path, "--only-binary", ":all:"]
    options += ["--python-version", python, *(f"--platform={tag}" for tag in tags)]
    assert "Would install" in run(sys.executable, "-m", "pip", "install", *options, *wanted)
