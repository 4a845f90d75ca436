"""The matrix example on real llama-server, at its default batching."""

import json
import subprocess

import pytest

from tests import support
from tests.examples.test_real_engines import llama  # noqa: F401 (a fixture)

pytestmark = [pytest.mark.real, pytest.mark.slow]
STEADY = 1.25  # how far times may move by themselves before the load is blamed


def failed_checks(row):
    return {finding["check"] for finding in row["findings"] if finding["level"] != "warning"}


def is_steady(row):
    return all(speed["high"] and speed["high"] < STEADY * speed["ratio"] for speed in row["baseline"]["speeds"])


@pytest.mark.timeout(1600)  # four real runs, which a loaded machine slows down many times over
@pytest.mark.usefixtures("llama")
def test_it_marks_just_the_4_bit_cache_and_the_slow_configuration(tmp_path):
    script = support.ROOT / "examples/llama-cpp/matrix.sh"
    done = subprocess.run(script, cwd=tmp_path, capture_output=True, text=True, timeout=1500)
    assert (done.returncode, "-ctk q4_0" in done.stdout) == (1, True), done.stdout + done.stderr
    arguments = ["same", "kv4", "slow", "--baseline", "base", "--policy", "gate.toml", "--json"]
    same, kv4, slow = json.loads(support.receipt("matrix", *arguments, cwd=tmp_path).stdout)["rows"]
    about_replies = [failed_checks(row) - {"speed"} for row in (same, slow)]
    assert (about_replies, kv4["baseline"]["counts"]["different"] > 0) == ([set(), set()], True), done.stdout
    as_fast = all(speed["ratio"] and 1 / STEADY < speed["ratio"] < STEADY for speed in same["baseline"]["speeds"])
    if not (as_fast and is_steady(same) and is_steady(slow)):
        pytest.skip(
            "The replies were judged correctly, but the load changed between the runs, so their times can't be."
        )
    assert [row["verdict"] for row in (same, kv4, slow)] == ["pass", "fail", "fail"], done.stdout
    assert failed_checks(slow) == {"speed"}
