"""The wheel, and an install from a git URL, outside the checkout."""

import os
import shutil
import subprocess
import sys

import pytest

from tests import support


def run(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.real
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_install_records_and_audits_and_adds_only_receipt(tmp_path, source):
    if not (support.ROOT / ".git").exists():
        support.missing("a git checkout")
    copy = tmp_path / "source"
    for name in run("git", "ls-files", "--cached", "--others", "--exclude-standard", cwd=support.ROOT).splitlines():
        if os.path.lexists(support.ROOT / name):
            (copy / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(support.ROOT / name, copy / name, follow_symlinks=False)
    run(sys.executable, "-m", "venv", tmp_path / "venv")
    pip = [tmp_path / "venv/bin/pip", "--quiet"]
    if source == "wheel":
        run(*pip, "wheel", "--no-deps", "--wheel-dir", tmp_path, copy)
        (target,) = tmp_path.glob("*.whl")
    else:
        for step in (["init"], ["add", "-A"], ["commit", "-m", "m"]):
            run("git", "-c", "user.name=t", "-c", "user.email=t@example.com", *step, cwd=copy)
        target = f"git+{copy.as_uri()}"
    run(*pip, "install", "--constraint", copy / "constraints.txt", target)
    (record,) = tmp_path.glob("venv/lib/*/site-packages/receipt_toolkit-*.dist-info/RECORD")
    assert {line.split("/")[0] for line in record.read_text().splitlines()} == {"receipt", record.parent.name, ".."}
    shutil.move(copy / "examples/simulator", tmp_path)
    shutil.rmtree(copy)
    user = {
        "cwd": tmp_path,
        "env": os.environ | {"PATH": f"{tmp_path}/venv/bin:/usr/bin:/bin", "PORT": str(support.free_port())},
    }
    run("receipt", "record", "--", "simulator/run_suite.sh", **user)
    assert run("receipt", "audit", "bundle", **user).startswith("PASS")
    assert "<svg" in run("receipt", "report", "bundle", "--format", "html", **user)
