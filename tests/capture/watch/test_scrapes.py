from contextlib import ExitStack

import pytest

from receipt.auditors.for_reports import Database
from tests.drafts import whole
from tests.recordings import curl, record
from tests.servers import Scripted, reply, simulator

ROUTES = {
    "sglang": {"/v1/models", "/metrics", "/server_info", "/model_info"},
    "tensorrt_llm": {"/v1/models", "/prometheus/metrics", "/version"},
    "vllm": {"/v1/models", "/metrics", "/version", "/server_info?config_format=json"},
    "ds4.c": {"/v1/models"},
}


def engine_of(owner):
    return Scripted(lambda request: request.send(reply(whole() if request.method == "POST" else {"owned_by": owner})))


def test_only_routes_that_do_not_disturb_the_engine_are_scraped(tmp_path):
    with ExitStack() as running:
        servers = {owner: running.enter_context(engine_of(owner)) for owner in ROUTES}
        script = "".join(curl(server.url) for server in servers.values()) + "receipt mark --mode on"
        record(tmp_path, script, *(f"--upstream={server.url}" for server in servers.values()))
    for owner, server in servers.items():
        assert {request.target for request in server.requests if request.method == "GET"} == ROUTES[owner]


def test_counters_and_memory_at_each_blocks_edges_and_between(tmp_path):
    (tmp_path / "receipt.toml").write_text("[record]\ninterval_s = 0.1")
    with simulator() as url:
        run = record(
            tmp_path,
            f"receipt mark --mode a\n{curl(url)}receipt mark --mode b\n{curl(url)}sleep 0.5",
            "--upstream",
            url,
        )
    query = Database(run.audit.case).query
    totals = query("SELECT DISTINCT value FROM counters WHERE name = 'simulator_requests_total' ORDER BY 1").rows
    assert (totals, len(run.events("scrape")) > 10) == ([(0,), (1,), (2,)], True)
    assert query("SELECT min(rss_bytes) > 1e6, count(load) > 5 FROM samples").rows == [(1, 1)]


@pytest.mark.parametrize(("options", "statuses"), [([], {401}), (["--api-key-env", "ENGINE_CRED"], {200})])
def test_scrapes_carry_a_named_key_or_say_that_they_need_one(tmp_path, options, statuses):
    with simulator(env={"SIMULATOR_API_KEY": "engine-key-12345"}) as url:
        run = record(tmp_path, "true", "--upstream", url, *options, env={"ENGINE_CRED": "engine-key-12345"})
    assert {scrape["status"] for scrape in run.events("scrape")} == statuses
    assert any("--api-key-env" in gap["why"] for gap in run.predicate["unavailable"]) == (statuses == {401})
