"""What tests in every folder need: the command, free ports, and the real programs."""

import os
import shutil
import socket
import subprocess
import sys
from contextlib import chdir
from pathlib import Path

import pytest

from tests import forked

ROOT = Path(__file__).resolve().parent.parent
ENGINES = ROOT / ".engines"


def receipt(*args, cwd=".", env=None, timeout=300, **options):
    """Run the command as a user would. No input may give a traceback."""
    arguments, environment = list(map(str, args)), os.environ | (env or {})
    changes_the_start = options or any(name.startswith(("PYTHON", "LC_", "LANG", "LD_")) for name in env or ())
    if changes_the_start or "PYTEST_CURRENT_TEST" not in os.environ:  # A measurement must include the start.
        options |= {"capture_output": True, "text": True, "errors": "replace", "timeout": timeout}
        done = subprocess.run([sys.executable, "-m", "receipt", *arguments], cwd=cwd, env=environment, **options)
    else:
        done = forked.run(arguments, cwd, environment, timeout)
    assert "Traceback (most recent call last)" not in done.stderr, done.stderr
    return done


def in_process(*args, cwd="."):
    """The same without the cost of a new Python, for a command that runs no suite."""
    from click.testing import CliRunner

    from receipt.cli import main

    with chdir(cwd):
        result = CliRunner().invoke(main, list(map(str, args)), catch_exceptions=False)
    return subprocess.CompletedProcess(args, result.exit_code, result.stdout, result.stderr)


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def missing(what):
    """Skip on a user's machine. CI installs everything, so there it is a failure."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {what}")


def program(name):
    search = os.pathsep.join([os.environ["PATH"], *map(str, ENGINES.glob("*/bin")), "/usr/sbin"])
    return shutil.which(name, path=search) or missing(f"{name} on PATH")


def program_of_version(name, version):
    """The first program of this name whose `--version` holds `version`, among all that are on PATH or in .engines."""
    pyenv = Path.home().glob(".pyenv/versions/*/bin")
    for folder in [*ENGINES.glob("*/*/bin"), *pyenv, *os.environ["PATH"].split(os.pathsep)]:
        path = shutil.which(name, path=folder)
        if path and version in subprocess.run([path, "--version"], capture_output=True, text=True).stdout:
            return path
    return missing(f"{name} {version}, which .ci/run installs")


def oldest_python():
    """The oldest Python that the hook and the node agent support."""
    return program_of_version("python3", "Python 3.8.")


def model():
    path = Path(os.environ.get("MODEL") or ENGINES / "smollm2-135m-q8_0.gguf")
    return path if path.exists() else missing("the model: run `make model`")


def tiny_model(name):
    """A model with random weights, such as `plain.gguf`. tests/real_bugs/models.py lists them."""
    path = ENGINES / "tiny" / name
    return path if path.exists() else missing("the tiny models: run `make tiny-models`")
