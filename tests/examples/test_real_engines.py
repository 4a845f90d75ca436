"""Real llama-server and real Ollama. No generated token is expected: they change with the CPU library."""

import hashlib
import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

import receipt
from receipt.auditors.for_reports import Database
from tests import support
from tests.drafts import finding, found
from tests.recordings import Recording, python, record
from tests.servers import running

pytestmark = [pytest.mark.real, pytest.mark.slow]
EXACT = "-t 1 -ub 1 -fa on --cache-ram 0 --no-warmup -fit off --metrics"
KEY = "planted-llama-key-123"
STORY = "Tell me about the old mill by the river and who lived there."


@pytest.fixture
def llama(monkeypatch):
    monkeypatch.setenv("PATH", f"{os.environ['PATH']}{os.pathsep}{Path(support.program('llama-server')).parent}")
    monkeypatch.setenv("MODEL", str(support.model()))
    monkeypatch.setenv("MKL_NUM_THREADS", "1")
    monkeypatch.setenv("PORT", str(support.free_port()))


@pytest.fixture
def tiny(llama, monkeypatch):
    """For tests that need the engine's cache, but no model that means anything."""
    monkeypatch.setenv("MODEL", str(support.tiny_model("plain.gguf")))


def example(folder, *arguments):
    done = support.receipt(
        "record", "--", support.ROOT / "examples/llama-cpp/run_exact.sh", *arguments, cwd=folder, timeout=550
    )
    assert done.returncode == 0, done.stderr
    return Recording(folder / "bundle")


def off_and_on(folder, flags, client):
    block = (
        f'receipt serve --mode {{}} --url http://127.0.0.1:$PORT --server "llama-server -m $MODEL --port $PORT'
        f" {flags} {{}}\" -- sh -ec '{client}'\n"
    )
    return record(folder, block.format("off --reference", "--no-cache-prompt") + block.format("on", ""), timeout=580)


@pytest.mark.usefixtures("llama")
class TestLlama:
    def test_an_honest_run_passes_and_any_changed_byte_is_rejected(self, tmp_path):
        run = example(tmp_path)
        assert (run.audit.verdict, run.audit.counts["cache_hits"] >= 6, list(run.audit.strengths)) == (
            "pass",
            True,
            ["logprobs"],
        )
        assert [pin["sha256"] for pin in run.pins("model")] == [
            hashlib.sha256(support.model().read_bytes()).hexdigest()
        ] * 2
        assert any("libllama" in pin["name"] for pin in run.pins("library"))
        assert support.receipt("challenge", run.path).returncode == 0
        for name in run.audit.case.run.bundle.files:
            copy = Path(shutil.copytree(run.path, tmp_path / "copy", dirs_exist_ok=True))
            data = (copy / name).read_bytes() or b"\0"
            (copy / name).write_bytes(data[:-1] + bytes([data[-1] ^ 1]))
            audit = receipt.audit(copy)
            assert (audit.verdict, name in audit.findings[0].message) == ("rejected", True)

    def test_a_spliced_slot_file_fails(self, tmp_path):
        run = example(tmp_path, "splice")
        assert (run.audit.verdict, run.audit.counts["diverged"], finding(run.audit, "exactness").exchanges[1]) == (
            "fail",
            1,
            run.rows[-1]["id"],
        )

    def test_a_run_with_no_hits_is_inconclusive(self, tmp_path, tiny):
        run = example(tmp_path, "no-cache")
        assert (run.audit.verdict, finding(run.audit, "coverage").level) == ("inconclusive", "inconclusive")

    def test_an_unmodified_script_with_no_options(self, tmp_path):
        body = json.dumps({"messages": [{"role": "user", "content": STORY}], "temperature": 0, "max_tokens": 6})
        client = f"""
            import http.client, os
            connection = http.client.HTTPConnection("127.0.0.1", int(os.environ["PORT"]))
            connection.request("POST", "/v1/chat/completions", {body!r}, {{"Authorization": "Bearer {KEY}"}})
            assert connection.getresponse().status == 200
        """
        (tmp_path / "model.gguf").symlink_to(support.model())
        script = f"""
            for start in 1 2; do
                llama-server -m ~/model.gguf --port $PORT --alias {KEY} -c 512 {EXACT} -np 1 >server.log 2>&1 &
                pid=$!
                for i in $(seq 600); do curl -sf localhost:$PORT/health && break; sleep 0.1; done
                curl -sSf localhost:$PORT/v1/chat/completions -H 'Authorization: Bearer {KEY}' -d '{body}'
                {python(tmp_path, client)}
                kill $pid; wait $pid || true
            done
        """
        run = record(tmp_path, script, env={"HOME": str(tmp_path)})
        assert (run.audit.verdict, run.audit.counts["cache_hits"], "warning:capture" in found(run.audit)) == (
            "pass",
            2,
            False,
        )
        assert all(b"/REDACTED_HOME/model.gguf" in run.log(name) for name in ("server.log", "server.2.log"))
        query = Database(run.audit.case).query
        assert query("SELECT DISTINCT server FROM counters WHERE name LIKE 'llamacpp:%'").rows == [(1,), (2,)]
        assert query("SELECT count(DISTINCT kind) FROM pins WHERE server AND sha256 NOT NULL GROUP BY server").rows == [
            (3,),
            (3,),
        ]
        assert [text for text in (KEY, str(tmp_path)) if text.encode() in run.everything] == []

    def test_the_default_batch_size_diverges_with_a_position_and_both_margins(self, tmp_path):
        run = off_and_on(
            tmp_path, "-c 1024 -np 1 -t 1 --no-warmup", "receipt probe dialog --tokens 150 --cases 3 --reply-tokens 40"
        )
        assert re.search(
            r"at token \d+, character \d+.*own token by, in nats: reference [\d.e-]+, candidate [\d.e-]+",
            finding(run.audit, "exactness").message,
        )

    @pytest.mark.parametrize("probe", ["concurrent", "cancel", "rewind"])
    def test_the_probes_pass(self, tmp_path, tiny, probe):
        run = off_and_on(
            tmp_path, f"-c 2048 -np 4 {EXACT}", f"receipt probe {probe} --tokens 80 --cases 1 --reply-tokens 16"
        )
        assert (run.audit.verdict, run.audit.counts["cancelled"]) == ("pass", 2 * (probe == "cancel")), (
            run.audit.findings
        )

    def test_a_cold_replay_supplies_the_references(self, tmp_path, tiny):
        with running(
            [
                "llama-server",
                "-m",
                os.environ["MODEL"],
                "--port",
                os.environ["PORT"],
                "-c",
                1024,
                "-np",
                1,
                *EXACT.split(),
            ],
            int(os.environ["PORT"]),
            stderr=subprocess.DEVNULL,
        ) as url:
            wait = "for i in $(seq 600); do curl -sf $RECEIPT_BASE_URL/health && break; sleep 0.1; done\n"
            warm = record(
                tmp_path, wait + "receipt probe dialog --tokens 64 --cases 1 --reply-tokens 8", "--upstream", url
            )
            assert (
                support.receipt("replay", warm.path, "--upstream", url, "--cold", "-o", tmp_path / "cold").returncode
                == 0
            )
        audit = receipt.audit(warm.path, references=tmp_path / "cold")
        assert (warm.audit.verdict, audit.verdict, audit.counts["exact"]) == ("inconclusive", "pass", 4)


@pytest.mark.parametrize("debug", ["1", "0"])
def test_ollama_passes_on_its_debug_log_and_not_without(tmp_path, debug):
    port = support.free_port()
    (tmp_path / "Modelfile").write_text(f"FROM {support.model()}\n")
    body = json.dumps(
        {
            "model": "smol",
            "messages": [{"role": "user", "content": STORY}],
            "options": {"temperature": 0, "num_predict": 6, "num_thread": 1},
        }
    )
    script = f"""
        {support.program("ollama")} serve > ollama.log 2>&1 & pid=$!
        trap 'kill $pid; wait $pid' EXIT
        for i in $(seq 600); do curl -sf localhost:{port}/api/version && break; sleep 0.1; done
        {support.program("ollama")} create smol -f Modelfile > /dev/null 2>&1
        for again in 1 2 3; do curl -sSf localhost:{port}/api/chat -d '{body}'; done
    """
    variables = {
        "HOME": str(tmp_path),
        "OLLAMA_HOST": f"127.0.0.1:{port}",
        "OLLAMA_NO_CLOUD": "1",
        "OLLAMA_DEBUG": debug,
    }
    run = record(tmp_path, script, env=variables)
    if debug == "1":
        assert (run.audit.verdict, [(row["cached_source"], row["cached_tokens"] > 0) for row in run.rows]) == (
            "pass",
            [("log", False), ("log", True), ("log", True)],
        )
    else:
        assert (run.audit.verdict, "OLLAMA_DEBUG=1" in finding(run.audit, "coverage").message) == ("inconclusive", True)
    (server,) = run.predicate["servers"]
    assert (server["engine"], any("runner" in worker["command"] for worker in server["workers"])) == ("Ollama", True)
    assert any(pin.get("worker") and "ggml" in pin["name"] for pin in run.pins("library"))
    assert (len(run.pins("model")), str(tmp_path).encode() in run.everything) == (1, False)
