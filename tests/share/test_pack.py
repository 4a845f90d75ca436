import gzip
import os
import random

import pytest
from click.testing import CliRunner

import receipt
from receipt.cli import main
from tests import support
from tests.drafts import Draft, whole


def test_the_zip_is_reproducible_and_audits_the_same(tmp_path):
    bundle = Draft().pair().write(tmp_path / "bundle")
    assert support.receipt("pack", "bundle/", cwd=tmp_path).returncode == 0
    (bundle / ".DS_Store").touch()
    os.utime(bundle / "manifest.json", (1e9, 1e9))
    assert support.receipt("pack", bundle, "-o", tmp_path / "again.zip").returncode == 0
    assert (tmp_path / "again.zip").read_bytes() == (tmp_path / "bundle.zip").read_bytes()
    (bundle / ".DS_Store").unlink()
    assert receipt.audit(tmp_path / "bundle.zip").to_json() == receipt.audit(bundle).to_json()
    commands = [["show"], ["report"], ["challenge"], ["diff", bundle]]
    assert [support.receipt(*command, tmp_path / "bundle.zip").returncode for command in commands] == [0] * 4


def test_it_spoils_neither_the_bundle_nor_another_zip(tmp_path):
    bundle = Draft().pair().write(tmp_path / "bundle")
    (tmp_path / "bundle.zip").write_text("another run")
    assert [support.receipt("pack", bundle, *output).returncode for output in ([], ["-o", bundle / "b.zip"])] == [2, 2]
    assert ((tmp_path / "bundle.zip").read_text(), receipt.audit(bundle).verdict) == ("another run", "pass")


@pytest.mark.parametrize(
    ("text", "what"),
    [
        ("use ghp_" + "a1" * 18, "a credential"),
        ('{"api_key": "abc123def456"}', "a credential"),
        ("postgres://me:hunter22@example.com", "a credential"),
        ("see /home/ada/models", "a home path"),
        ("from gpu-7.lab.internal, as ever", "an internal host"),
        ("http://build.corp.example.com/x", "an internal host"),
        ("at 10.20.30.40", "a private address"),
    ],
)
@pytest.mark.parametrize("place", ["exchanges.jsonl.zst, exchange 2", "logs/server.log, line 2", "files/a.gz, line 1"])
def test_it_says_what_looks_private_and_where(tmp_path, text, what, place):
    draft = Draft().pair(candidate=whole(text if "exchange" in place else "fine"))
    draft.log(f"first\n{text}\n" if "log" in place else "")
    draft.files["files/a.gz"] = gzip.compress(b" " * (2 << 20)) + gzip.compress(text.encode() * ("files" in place))
    result = CliRunner().invoke(main, ["pack", str(draft.write(tmp_path / "bundle"))])
    assert (result.exit_code, f"{place}: looks like {what}" in result.stderr, (tmp_path / "bundle.zip").exists()) == (
        1,
        True,
        False,
    )
    assert "abc123def456" not in result.stderr
    assert CliRunner().invoke(main, ["pack", str(tmp_path / "bundle"), "--force"]).exit_code == 0


def test_ordinary_text_raises_no_alarm_and_a_large_zip_gets_a_warning(tmp_path):
    draft = Draft().pair()
    draft.log(
        "threading.local() jdk.internal.misc ~/.local/bin localhost.localdomain password: required /REDACTED_HOME/x\n"
    )
    draft.pins.append({"kind": "package", "name": "nvidia_curand_cu12", "value": "10.3.9.90"})
    draft.files["files/trace.bin"] = random.Random(0).randbytes(25_100_000)
    done = support.receipt("pack", draft.write(tmp_path / "bundle"))
    assert (done.returncode, "25 MB" in done.stderr) == (0, True), done.stderr
