from receipt.auditors.for_reports import Database
from tests.recordings import curl, record
from tests.servers import SIMULATOR
from tests.support import free_port

SETTLE = "receipt mark --mode m\n"  # the recorder reads every log before it answers


def test_logs_through_creation_truncation_and_rotation(tmp_path):
    (tmp_path / "old.log").write_text("before the run\n")
    script = f"""
        echo during >> old.log; echo first > new.log; {SETTLE}
        echo "truncated and longer" > new.log; {SETTLE}
        exec 3>> new.log; mv new.log new.log.1; echo "after the rotation" >&3; echo fresh > new.log
    """
    run = record(tmp_path, script, "--log", "**/*.log*", "--log", "never-*")
    logs = {path.name: path.read_text() for path in (run.path / "logs").iterdir() if "suite" not in path.name}
    assert logs == {
        "old.log": "during\n",
        "new.log": "first\n",
        "new.2.log": "truncated and longer\nafter the rotation\n",
        "new.3.log": "fresh\n",
    }
    assert {"what": "the logs never-*", "why": "no file matched"} in run.predicate["unavailable"]


def test_a_follower_is_stored_and_stopped(tmp_path):
    (tmp_path / "source").touch()
    run = record(tmp_path, "echo line >> source; sleep 1.2", "--follow", "tail -f source", "--follow", "exit 3")
    assert (run.log("follow-1.log"), run.events("cleanup")[0]["survivors"]) == (b"line\n", [])
    assert any("exited 3" in gap["why"] for gap in run.predicate["unavailable"])


def restarting(redirect, count=2):
    port = free_port()
    start = f"sh -c 'echo $$ > pid; exec python3 {SIMULATOR} --port {port} 2>&1' {redirect} &\n"
    wait = f"for i in $(seq 600); do curl -sf -o /dev/null localhost:{port}/health && break; sleep 0.05; done\n"
    # A step waits for the watcher, which on a busy machine may still be pinning the server.
    stop = "sleep 0.2; receipt step seen -- true; sleep 0.2; kill $(cat pid); wait\n"
    return (start + wait + curl(f"localhost:{port}") * 2 + stop) * count


def test_each_servers_own_log_is_found_and_tied_to_its_block(tmp_path):
    (tmp_path / "receipt.toml").write_text("[[log]]\ntable = 'done'\npattern = 'done .* cached=(?P<cached>\\d+)'")
    run = record(tmp_path, restarting("> server.log"))
    assert [server["logs"] for server in run.predicate["servers"]] == [["logs/server.log"], ["logs/server.2.log"]]
    assert Database(run.audit.case).query("SELECT block, cached > 0 FROM done ORDER BY 1, 2").rows == [
        (1, 0),
        (1, 1),
        (2, 0),
        (2, 1),
    ]
    assert run.audit.verdict == "pass"
    assert {
        scrape["server"] for scrape in run.events("scrape") if scrape["kind"] == "metrics" and scrape["status"] == 200
    } == {1, 2}
    assert [scrape["server"] for scrape in run.events("scrape") if scrape.get("error") == "the server had stopped"] == [
        1,
        2,
    ]


def test_a_log_that_is_appended_to_starts_where_the_run_did(tmp_path):
    (tmp_path / "server.log").write_text("an earlier run\n")
    assert (
        record(tmp_path, restarting(">> server.log", 1)).log("server.log").startswith(b"[simulator] not a real engine")
    )


def test_a_log_behind_tee(tmp_path):
    assert b"done prompt=" in record(tmp_path, restarting("| tee piped.log > /dev/null", 1)).log("piped.log")


def test_a_new_log_ends_the_rest_of_a_watcher_that_had_nothing_to_follow(tmp_path):
    (tmp_path / "receipt.toml").write_text("[record]\ninterval_s = 600\n")
    copied = "grep -qs hello *.journal/*/logs/step-s.log"
    wait = f"echo hello; for try in $(seq 200); do {copied} && exit 0; sleep 0.1; done; exit 1"
    assert record(tmp_path, f"receipt step s -- sh -c '{wait}'").done.returncode == 0
