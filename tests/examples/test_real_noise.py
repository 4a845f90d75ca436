"""The noise test on real llama-server at its default batching. `make sweep-noise` measures its error rates."""

import os
from pathlib import Path

import pytest

from tests import support
from tests.drafts import rules
from tests.recordings import Recording

pytestmark = [pytest.mark.real, pytest.mark.slow]


def example(folder, *arguments):
    settings = {
        "PATH": f"{os.environ['PATH']}{os.pathsep}{Path(support.program('llama-server')).parent}",
        "MODEL": str(support.model()),
        "PORT": str(support.free_port()),
    }
    suite = support.ROOT / "examples/llama-cpp/run_suite.sh"
    done = support.receipt("record", "--", suite, *arguments, cwd=folder, env=settings, timeout=550)
    assert done.returncode == 0, done.stderr
    return Recording(folder / "bundle")


def test_a_healthy_server_passes_and_forged_controls_are_refused(tmp_path):
    run = example(tmp_path)
    assert (run.audit.verdict, run.audit.counts["controls"] >= 16) == ("pass", True), run.audit.findings
    assert support.receipt("challenge", run.path).returncode == 0


def test_a_stale_layer_fails_against_a_suites_own_controls(tmp_path):
    audit = example(tmp_path, "stale-layer").audit
    assert (audit.verdict, audit.counts["controls"], audit.counts["canaries"]) == ("fail", 12, 6)
    assert "beyond-noise" in rules(audit)
