"""The matrix example on real llama-server with a tiny model, at its default batching."""

import json
import subprocess

import pytest

from tests import support
from tests.examples.test_real_engines import llama  # noqa: F401 (a fixture)

pytestmark = [pytest.mark.real, pytest.mark.slow]


@pytest.mark.timeout(900)  # four real runs, which a loaded machine slows down many times over
@pytest.mark.usefixtures("llama")
def test_among_four_real_servers_the_one_with_another_rope_base_is_named(tmp_path, monkeypatch):
    """Their speeds are not asserted on, because the machine's load may change from one run to the next."""
    monkeypatch.setenv("MODEL", str(support.tiny_model("plain.gguf")))
    script = support.ROOT / "examples/llama-cpp/matrix.sh"
    done = subprocess.run(script, cwd=tmp_path, capture_output=True, text=True, timeout=850)
    assert (done.returncode, done.stdout.count("--rope-freq-base 20000")) == (1, 2), done.stdout + done.stderr
    table = support.receipt("matrix", "base", "same", "rope", "slow", "--peers", "--json", cwd=tmp_path).stdout
    assert [row["path"] for row in json.loads(table)["rows"] if "replies" in row["odd_in"]] == ["rope"], done.stdout
