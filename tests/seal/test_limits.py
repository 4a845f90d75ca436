"""An honest run that an audit would refuse gets a warning while it is recorded, and again when it is sealed."""

import re

import pytest

from receipt.capture import growth
from tests.recordings import Live, curl, post, read_until, record
from tests.servers import Scripted

pytestmark = pytest.mark.slow

OBSERVED = """receipt step s -- echo '{"observations": [{"check": "c", "actual": 1, "expected": 1}]}'"""


def with_limits(folder, lowered):
    lines = "".join(f"limits.{name} = {value}\n" for name, value in lowered.items())
    # Only in the recorder, the first process: `receipt step` has limits of its own.
    (folder / "sitecustomize.py").write_text(
        f"import os, types\nfrom receipt.schemas import limits\n"
        f"limits = types.SimpleNamespace() if 'RECEIPT_CONTROL' in os.environ else limits\n{lines}"
    )
    return {"PYTHONPATH": str(folder)}


def sealing_says(folder, **lowered):
    with Scripted() as server:
        return record(folder, curl(server.url) * 2 + OBSERVED, env=with_limits(folder, lowered)).done.stderr


@pytest.mark.parametrize(
    "name",
    [
        "FILES",
        "UNPACKED_BYTES",
        "MANIFEST_BYTES",
        "RESULT_BYTES",
        "RECORD_BYTES",
        "RECORD_VALUES",
        "EXCHANGES",
        "EVENTS",
        "KEPT_BYTES",
        "EXPANSION",
    ],
)
def test_past_each_limit(tmp_path, name):
    assert f"past the limit {name} " in sealing_says(tmp_path, EXPANSION_FREE_BYTES=1, **{name: 1})


def test_near_a_limit_is_not_past_it(tmp_path):
    assert "warning" not in sealing_says(tmp_path, EXPANSION=1)


def test_a_run_is_warned_while_it_can_still_be_stopped(tmp_path):
    lowered = dict.fromkeys(growth.WORDING, 1)
    with Scripted() as server, Live(tmp_path, "--upstream", server.url, env=with_limits(tmp_path, lowered)) as live:
        with live.connect() as sock:
            sock.sendall(post())
            read_until(sock, b"usage")
        warned = set()
        while warned != lowered.keys():
            line = live.process.stderr.readline().decode()
            assert line, warned
            warned.update(re.findall(r"this run has reached .* \(the limit (\w+)\)", line))
        assert not live.path.exists()
