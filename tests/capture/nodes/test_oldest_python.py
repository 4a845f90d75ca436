"""The agent that is sent to other machines runs on Python 3.8, with nothing installed."""

import hashlib
import os

import pytest

from tests import support
from tests.recordings import record


@pytest.mark.real
def test_the_agent_pins_an_engine_and_follows_its_log(tmp_path):
    for folder in ("here", "there"):
        (tmp_path / folder).mkdir()
    (tmp_path / "there/python3").symlink_to(support.oldest_python())
    # In place of ssh, which test_nodes.py covers: run the remote command here, where python3 is the old one.
    (ssh := tmp_path / "here/ssh").write_text(
        f'#!/bin/sh\nfor last; do :; done\nexec env -i PATH="{tmp_path}/there:/usr/bin:/bin" sh -c "$last"\n'
    )
    ssh.chmod(0o755)
    (tmp_path / "weights.gguf").write_text("weights")
    (tmp_path / "pinned.txt").write_text("pinned")
    (engine := tmp_path / "llama-server").write_text("import time\nprint('rank 1 is up', flush=True)\ntime.sleep(60)")
    script = f"""
        python3 {engine} -m weights.gguf > rank1.txt &
        for attempt in $(seq 600); do
            ! grep -qs 'is up' bundle.journal/run/logs/node-1-rank1.txt || break
            sleep 0.1
        done
        kill $!
    """
    path = f"{ssh.parent}{os.pathsep}{os.environ['PATH']}"
    run = record(tmp_path, script, "--node", "node.invalid", "--pin", "pinned.txt", env={"PATH": path})
    theirs = {pin.get("sha256") for pin in run.predicate["pins"] if pin.get("node")}
    assert theirs > {hashlib.sha256(content).hexdigest() for content in (b"weights", b"pinned")}
    assert run.predicate["nodes"]["node-1"]["python"].startswith("3.8.")
    assert {event.get("node") for event in run.events("sensors")} == {None, "node-1"}
    assert [gap for gap in run.predicate["unavailable"] if "NVIDIA" in gap["what"] or "sensors" in gap["what"]] == []
    assert run.log("node-1-rank1.txt") == b"rank 1 is up\n"
