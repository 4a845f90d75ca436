import json
from pathlib import Path

import pytest

from receipt.auditors.facts.load import load_rows
from receipt.auditors.for_reports import TABLES
from receipt.schemas.compression import zstd
from tests.auditors.test_speed import STEADY, timed
from tests.drafts import Draft, claim, delta, found, sse
from tests.generations import generation
from tests.sides import Sides

GUIDELLM = Path(__file__).with_name("guidellm")


def rows(draft):
    return list(TABLES["load"].rows(draft.audit().case))


def test_it_agrees_with_guidellms_own_results_for_a_recorded_run():
    draft, theirs = Draft(), json.loads((GUIDELLM / "results.json").read_text())
    lines = zstd.decompress((GUIDELLM / "exchanges.jsonl.zst").read_bytes()).splitlines()
    draft.exchanges, draft.now = list(map(json.loads, lines)), 1000
    [ours] = rows(draft)
    totals = theirs["request_totals"]
    assert (ours["requests"], ours["errors"]) == (totals["total"], totals["errored"])
    expected = {
        "most_live": theirs["request_concurrency"],
        "requests_per_s": theirs["requests_per_second"],
        "output_tokens_per_s": theirs["output_tokens_per_second"],
    }
    for at in ("p50", "p95", "p99"):
        expected[f"wall_{at}_s"] = theirs["request_latency"][at]
        expected[f"ttft_{at}_s"] = theirs["time_to_first_token_ms"][at] / 1000
        expected[f"tpot_{at}_s"] = theirs["inter_token_latency_ms"][at] / 1000
    # guidellm's clock also runs while it opens its connection and parses the reply.
    assert {name: ours[name] for name in expected} == pytest.approx(expected, rel=0.03)


@pytest.mark.parametrize(
    ("requests", "percentiles"),
    [(1, [None] * 3), (19, [10, None, None]), (20, [10, 19, None]), (99, [50, 95, None]), (100, [50, 95, 99])],
)
def test_a_percentile_needs_a_request_beyond_it(requests, percentiles):
    [row] = load_rows(generation(0, wall_s) for wall_s in range(requests, 0, -1))
    assert [row[f"wall_p{at}_s"] for at in (50, 95, 99)] == percentiles
    assert (row["ttft_p50_s"], row["tpot_p50_s"]) == (None, None)


def test_the_time_between_trials_is_no_part_of_a_rate_and_overlaps_count_once():
    [row] = load_rows(generation(start_s, 2, trial=trial) for trial, start_s in enumerate([0, 1, 100]))
    assert (row["requests_per_s"], row["output_tokens_per_s"]) == (3 / 5, 24 / 5)


def test_the_yardsticks_rate_leaves_out_the_cold_requests_between_its_warm_ones():
    cold = [generation(4 * turn, 3, workload="yardstick-cold", trial=1) for turn in range(4)]
    warm = [generation(4 * turn + 3, 1, workload="yardstick", trial=1) for turn in range(4)]
    assert [row["requests_per_s"] for row in load_rows([*cold, *warm])] == [1 / 3, 1]


def test_a_failed_request_is_an_error_and_in_no_figure_but_a_dropped_stream_is_no_error():
    draft = Draft().mark("on", workload="w")
    draft.ask(start=1, wall=1)
    draft.ask(start=2, wall=1)
    draft.ask({"error": "boom"}, status=500, start=3, wall=0.5)
    draft.ask(sse(delta(content="The"), done=False), ended_by="client", start=4, wall=1)
    draft.mark(workload="_warm-up").ask()
    [row] = rows(draft)
    assert (row["requests"], row["errors"], row["requests_per_s"], row["wall_p50_s"]) == (4, 1, 0.5, 1)


def test_claims_can_state_a_service_level_and_goodput():
    draft = Draft().mark("on", workload="chat")
    for number in range(20):
        draft.ask(start=1 + number / 2, wall=2 if number % 4 == 0 else 0.5)
    goodput = (
        "SELECT requests_per_s * avg(wall_s <= 1) FROM load JOIN generations USING (mode, workload)"
        " WHERE outcome = 'complete' GROUP BY mode, workload"
    )
    audit = draft.audit(claim(goodput, equals=1.5) + claim("SELECT wall_p95_s FROM load", "p95", at_most=1))
    assert [tested.result == "holds" for tested in audit.claims] == [True, False]


@pytest.mark.parametrize("way", ["mode", "bundle"])
def test_a_claim_reads_the_baselines_rows_and_no_others(way):
    query = "SELECT l.wall_p50_s / b.wall_p50_s FROM load l, baseline_load b WHERE l.mode = 'new'"
    audit = Sides(way).run(timed(STEADY), timed(STEADY, factor=0.5)).audit(claim(query, equals=0.5))
    assert [(tested.result, tested.rows) for tested in audit.claims] == [("holds", 1)]


def test_a_claim_on_a_baseline_that_is_not_there_does_not_hold():
    assert found(Draft().pair().audit(claim("SELECT count(*) FROM baseline_generations", equals=0))) == [
        "inconclusive:claims"
    ]


@pytest.mark.parametrize("name", ["load", "baseline_timings"])
def test_a_stored_policy_keeps_the_name_of_its_log_table(name):
    draft = Draft().pair()
    draft.log("loaded 7\n")
    policy = f"[[log]]\ntable = '{name}'\npattern = 'loaded (?P<n>\\d+)'\n" + claim(f"SELECT n FROM {name}", equals=7)
    assert draft.audit(policy).verdict == "pass"
