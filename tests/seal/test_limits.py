"""An honest run that an audit would refuse is warned of when it is sealed."""

import pytest

from tests.recordings import curl, record
from tests.servers import Scripted

OBSERVED = """receipt step s -- echo '{"observations": [{"check": "c", "actual": 1, "expected": 1}]}'"""


def sealing_says(folder, **lowered):
    lines = "".join(f"limits.{name} = {value}\n" for name, value in lowered.items())
    # Only in the recorder, the first process: `receipt step` has limits of its own.
    (folder / "sitecustomize.py").write_text(
        f"import os, types\nfrom receipt.schemas import limits\n"
        f"limits = types.SimpleNamespace() if 'RECEIPT_CONTROL' in os.environ else limits\n{lines}"
    )
    with Scripted() as server:
        return record(folder, curl(server.url) * 2 + OBSERVED, env={"PYTHONPATH": str(folder)}).done.stderr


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
