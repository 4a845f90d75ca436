"""A base against a candidate from the command line: on the simulator, and in examples/baseline on real llama-server."""

import json
import os
import sys
from pathlib import Path

import pytest

import receipt
from tests import support
from tests.recordings import record
from tests.servers import SIMULATOR

pytestmark = pytest.mark.slow
ANY_SPEED = "[baseline]\nmax_slowdown = 1000"  # The machine's load may change between the two sides.


def test_serve_and_mark_name_a_baseline(tmp_path):
    port = support.free_port()
    serve = f"receipt serve --url http://127.0.0.1:{port} --server '{sys.executable} {SIMULATOR} --port {port}'"
    probe = "receipt probe dialog --cases 1 --tokens 64 --reply-tokens 4"
    (tmp_path / "receipt.toml").write_text(ANY_SPEED)
    again = f"sh -c '{probe}; receipt mark --mode again --baseline; {probe}'"
    audit = record(tmp_path, f"{serve} --mode base --baseline -- {again}\n{serve} --mode new -- {probe}").audit
    assert (audit.verdict, audit.to_json()["baseline"]["modes"]) == ("pass", ["base", "again"]), audit.findings
    assert support.receipt("mark", "--mode", "m", "--baseline", "--reference").returncode == 2


@pytest.mark.real
def test_on_llama_server_an_identical_candidate_passes_and_a_damaged_one_fails(tmp_path):
    environment = {
        "PATH": f"{os.environ['PATH']}{os.pathsep}{Path(support.program('llama-server')).parent}",
        "MODEL": str(support.tiny_model("plain.gguf")),
        "PORT": str(support.free_port()),
        "CASES": "3",
    }
    suite, same, damaged = support.ROOT / "examples/baseline/run_suite.sh", tmp_path / "same", tmp_path / "damaged"
    (tmp_path / "receipt.toml").write_text(ANY_SPEED)
    for bundle, flags in ((same, []), (damaged, ["--rope-freq-base", "20000"])):
        done = support.receipt("record", "-o", bundle, "--", suite, *flags, cwd=tmp_path, env=environment, timeout=550)
        assert done.returncode == 0, done.stderr
    passed, failed = (json.loads(support.receipt("audit", bundle, "--json").stdout) for bundle in (same, damaged))
    counts = passed["baseline"]["counts"]
    assert (passed["verdict"], counts["compared"], counts["exact"], counts["cache_hits"]) == ("pass", 12, 12, 9)
    assert (failed["verdict"], failed["baseline"]["counts"]["different"] > 0) == ("fail", True)
    assert receipt.audit(damaged, baseline=same).case.against.counts.diverged > 0
    assert support.receipt("challenge", same).returncode == 0
