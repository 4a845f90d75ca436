"""An honest run that an audit would refuse gets a warning while it is recorded, and again when it is sealed."""

import json
import re

import pytest

from receipt.capture import growth
from receipt.journal import notes
from receipt.journal.folder import NOTES, RUN, journal_folder
from receipt.schemas import limits
from tests import support
from tests.bench.soaking import killed_journal
from tests.recordings import Live, post, read_until
from tests.servers import Scripted


def with_limits(folder, lowered):
    lines = "".join(f"limits.{name} = {value}\n" for name, value in lowered.items())
    (folder / "sitecustomize.py").write_text(f"from receipt.schemas import limits\n{lines}")
    return {"PYTHONPATH": str(folder)}


@pytest.fixture
def sealing_says(tmp_path, monkeypatch):
    def seal(**lowered):
        killed_journal(tmp_path / "bundle", seconds=2)
        journal = journal_folder(tmp_path / "bundle") / RUN
        (journal / "files").mkdir()
        (journal / "files/s.json").write_text('{"observations": [{"check": "c", "actual": 1, "expected": 1}]}')
        step = (
            notes.StepBegin("s", ["s"], 0, "logs/server.log"),
            notes.StepEnd("logs/server.log", 0, [], "files/s.json"),
        )
        with (journal / NOTES).open("a") as file:
            file.writelines(f"\n{json.dumps(note.to_json())}" for note in step)
        for name, value in lowered.items():
            monkeypatch.setattr(limits, name, value)
        return support.in_process("seal", "bundle", cwd=tmp_path).stderr

    return seal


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
def test_past_each_limit(sealing_says, name):
    assert f"past the limit {name} " in sealing_says(EXPANSION_FREE_BYTES=1, **{name: 1})


def test_near_a_limit_is_not_past_it(sealing_says):
    assert "warning" not in sealing_says(EXPANSION=1)


@pytest.mark.slow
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
