"""The fleet example: its job array on a real Slurm, and its Kubernetes Jobs against their schema."""

import json
import shlex
import subprocess
from pathlib import Path
from tempfile import TemporaryDirectory

import click
import kubernetes_validate
import pytest
import yaml

from receipt.cli import main
from tests import support
from tests.examples.slurm import cluster

FLEET = support.ROOT / "examples/fleet"
KUBERNETES = "1.33"  # the first in which backoffLimitPerIndex is stable


@pytest.mark.parametrize("name", ["qualify", "matrix"])
def test_a_job_fits_its_schema_and_its_command_parses(name):
    job = yaml.safe_load((FLEET / f"{name}.yaml").read_text())
    kubernetes_validate.validate(job, KUBERNETES, strict=True)
    [container] = job["spec"]["template"]["spec"]["containers"]
    words = container["command"] + container.get("args", [])
    words = shlex.split(words[2]) if words[0] == "sh" else words
    assert words[:2] == ["receipt", name]
    main.get_command(click.Context(main), name).make_context(name, words[2:])
    container["workingDirectory"] = container.pop("workingDir")
    with pytest.raises(kubernetes_validate.ValidationError):
        kubernetes_validate.validate(job, KUBERNETES, strict=True)


@pytest.mark.real
@pytest.mark.slow
def test_the_job_array_names_the_node_with_another_rope_base(tmp_path):
    """Their speeds are not asserted on, because the four nodes share this machine."""
    nodes = ["node1", "node2", "node3", "node4"]
    server = f"{support.program('llama-server')} -m {support.tiny_model('plain.gguf')} -t 1 -c 2048 --port $PORT"
    server += " $(test $SLURMD_NODENAME = node3 && echo --rope-freq-base 20000)"
    # Slurm keeps sockets in its folder, and their paths may have only 108 bytes.
    with TemporaryDirectory() as short, cluster(Path(short, "slurm"), nodes) as env:
        command = [FLEET / "slurm.sh", "node[1-4]", server]
        done = subprocess.run(command, cwd=tmp_path, env=env | {"MINUTES": "0.5"}, capture_output=True, text=True)
    assert (done.returncode, "'node3.zip' (in replies" in done.stdout) == (1, True), done.stdout + done.stderr
    zips = [f"{node}.zip" for node in nodes]
    rows = json.loads(support.receipt("matrix", "--peers", "--json", *zips, cwd=tmp_path / "fleet").stdout)["rows"]
    assert [row["path"] for row in rows if "replies" in row["odd_in"]] == ["node3.zip"]
