from pathlib import Path

import pytest

from receipt.auditors.run.counters import series
from receipt.report.content import reuse
from receipt.schemas.engines import recognise
from tests.drafts import PROMPT, Draft, claim, delta, found, sse, usage, whole

CAPTURES = Path(__file__).with_name("captures")
SILENT = whole(cached=None)
SLOT = 'level=DEBUG msg="loading cache slot" id=0 cache=0 prompt={} used={} remaining=1\n'


def counts(draft):
    return [(row["cached_tokens"], row["cached_source"]) for row in draft.rows()]


def vllm_counters(draft, queries, hits):
    draft.scrape(vllm__prefix_cache_queries_total=queries, vllm__prefix_cache_hits_total=hits)


def test_counters_give_the_count_of_a_request_that_was_alone():
    draft = Draft("vLLM")
    vllm_counters(draft, 0, 0)
    for queries, hits in ((1000, 0), (2000, 960)):
        draft.ask(SILENT)
        vllm_counters(draft, queries, hits)
    assert counts(draft) == [(0, "counters"), (960, "counters")]
    assert draft.audit().verdict == "pass"


@pytest.mark.parametrize(
    ("requests", "queries", "hits"),
    [(2, 2000, 960), (1, 3000, 960), (1, 1000, -5)],
    ids=["two between", "a stranger", "a restart"],
)
def test_counters_that_may_belong_to_another_request_are_not_used(requests, queries, hits):
    draft = Draft("vLLM")
    vllm_counters(draft, 0, 10)
    for _ in range(requests):
        draft.ask(SILENT)
    vllm_counters(draft, queries, 10 + hits)
    assert counts(draft) == [(None, None)] * requests


def test_the_suites_own_scrapes_count_and_sglangs_absent_series_is_zero():
    draft = Draft("SGLang")
    for total in (0, 1000):
        if total:
            draft.ask(SILENT)
        draft.exchange("/metrics", "", f'sglang:prompt_tokens_total{{is_streaming="false"}} {total}\n', method="GET")
    assert counts(draft) == [(0, "counters")]


def test_the_prometheus_format_and_its_traps():
    body = '# TYPE a:b_total counter\na:b_total{x="1, } #",y="",} 1.5e+03 1700000000\nbroken{\na:b_created 5\n'
    assert list(series(body)) == [("a:b_total", (("x", "1, } #"),), 1500.0), ("a:b_created", (), 5.0)]
    assert ("llamacpp:prompt_tokens_total", (), 124.0) in series((CAPTURES / "llama-metrics.resp").read_text())


def test_ollamas_real_debug_log_gives_the_counts():
    draft = Draft("Ollama")
    for prompt in (147, 146, 146):
        draft.ask(whole(cached=None, prompt=prompt))
    draft.log((CAPTURES / "ollama-log-debug.txt").read_text(), after_s=0)
    assert counts(draft) == [(0, "log"), (133, "log"), (145, "log")]


@pytest.mark.parametrize(
    ("engine", "line"),
    [
        ("ds4", "1225 10:00:00 ds4-server: chat ctx=16000..16377:377 TOOLS prompt start"),
        ("NInfer", "[req 4] done finish=stop prompt=16377 gen=7 cache=16000 ttft=9ms"),
        ("NInfer", "req#4 done | chat | stop | prompt 16,377 | output 7 | cache 16,000 (97.7%) | TTFT 9ms"),
        ("NInfer", '{"event":"request_done","result":{"prefix_cache_hit_tokens":16000,"prompt_tokens":16377}}'),
        ("TensorFold", "[tensorfold] done chatcmpl-1 prompt=16377 cached=16000 thinking=False"),
        ("LM Studio", "Cache reuse summary: 16000/16377 of prompt (97.7%), 16000 prefix, 0 non-prefix"),
    ],
)
def test_each_engines_log_line(engine, line):
    draft = Draft(engine)
    draft.ask(whole(cached=None, prompt=16377))
    draft.log(line + "\n")
    assert counts(draft) == [(16000, "log")]


def test_log_lines_that_may_belong_to_another_request_are_not_used():
    together, stranger, earlier = Draft("Ollama"), Draft("Ollama"), Draft("Ollama")
    for start in (1.0, 1.01):
        together.ask(SILENT, start=start)
    stranger.ask(SILENT)
    for draft in (together, stranger):
        draft.log(SLOT.format(1000, 0) + SLOT.format(1000, 999), after_s=0)
    earlier.log(SLOT.format(1000, 999))
    earlier.ask(SILENT)
    assert {count for draft in (together, stranger, earlier) for count in counts(draft)} == {(None, None)}


@pytest.mark.parametrize(
    ("engine", "first"), [("vLLM", (0, "omitted")), ("SGLang", (0, "omitted")), (None, (None, None))]
)
def test_absent_means_zero_once_such_an_engine_has_reported_a_hit(engine, first):
    draft = Draft(engine)
    draft.ask(SILENT)
    draft.ask(cached=999)
    assert counts(draft) == [first, (999, "reply")]


@pytest.mark.parametrize(
    ("flag", "reasons"), [("--no-enable-prefix-caching", []), ("--seed", ["inconclusive:coldness"])]
)
def test_absent_means_zero_where_the_settings_show_the_cache_off(flag, reasons):
    draft = Draft().server("vLLM", command=["vllm", "serve", flag]).off()
    draft.ask(SILENT)
    draft.server("vLLM").on().ask(cached=0)
    draft.ask(cached=999)
    assert found(draft.audit()) == reasons


def test_sglangs_zero_beside_image_tokens_was_never_measured():
    draft, reply = Draft("SGLang"), whole()
    reply["usage"]["prompt_tokens_details"]["image_tokens"] = 256
    draft.ask(reply)
    assert counts(draft) == [(None, None)]


@pytest.mark.parametrize(
    ("signs", "name"),
    [
        ({"server_header": "llama.cpp"}, "llama.cpp"),
        ({"reply": '{"system_fingerprint":"fp_ollama"}'}, "Ollama"),
        ({"reply": '{"system_fingerprint":"vllm-0.35.0-1a2b3c4d"}'}, "vLLM"),
        ({"reply": '{"owned_by":"sglang"}', "command": "ollama serve"}, "SGLang"),
        ({"reply": '{"owned_by":"ds4.c"}'}, "ds4"),
        ({"reply": '{"owned_by":"ninfer","timings":{}}'}, "NInfer"),
        ({"reply": '{"tensorfold":{"token_sha":"x"}}'}, "TensorFold"),
        ({"reply": '{"system_fingerprint":"0.32.2-0.31.0-macOS-15.1-arm64-applegpu_g16s"}'}, "mlx-lm"),
        ({"command": "/usr/bin/python3 /opt/bin/trtllm-serve model"}, "TensorRT-LLM"),
        ({"reply": '{"timings":{},"content":"say \\"owned_by\\":\\"vllm\\""}'}, "unknown"),
    ],
)
def test_recognition(signs, name):
    assert recognise(**signs).name == name


@pytest.mark.parametrize(
    ("engine", "counted", "expected"),
    [
        ("mlx-lm", 1, [(0, "shortfall"), (999, "shortfall"), (None, None)]),
        ("mlx-lm", 1000, [(None, None)] * 3),
        (None, 1, [(None, None)] * 3),
    ],
    ids=["it counts what it computed", "it counts the whole prompt", "another engine"],
)
def test_a_reply_that_counts_fewer_prompt_tokens_than_its_reference(engine, counted, expected):
    draft = Draft(engine).off()
    draft.ask(SILENT)
    draft.on().ask(whole(cached=None, prompt=counted))
    draft.ask(whole(cached=None, prompt=5), prompt="This has no reference.")
    assert counts(draft) == expected


def test_reuse_that_stops_and_never_returns():
    draft = Draft()
    for number in range(8):
        draft.ask(prompt=f"{number} {PROMPT}")
        draft.ask(prompt=f"{number} {PROMPT}", cached=999 if number < 4 else 0)
    audit = draft.audit()
    assert (audit.verdict, audit.to_json()["reuse_stops"]) == (
        "pass",
        [{"block": 1, "mode": None, "last_hit": 8, "first_miss": 10, "misses": 4}],
    )
    assert found(draft.audit(claim("SELECT cached_tokens FROM generations WHERE shared_share = 1", at_least=900))) == [
        "fail:claims"
    ]


def test_a_cold_benchmark_whose_cases_share_an_opening():
    draft = Draft()
    draft.ask(prompt=PROMPT * 10 + "first " * 400)
    draft.ask(prompt="Unrelated " * 400)
    draft.ask(prompt=PROMPT * 10 + "other " * 400, cached=490)
    last = draft.rows()[2]
    assert (last["prefix_from"], last["shared_share"]) == (1, pytest.approx(0.5, abs=0.03))
    assert "3 from 1 (490 of 1,000 tokens)" in reuse.section(draft.audit().case).lines[0]


NO_USAGE = sse(delta(content="The mill."), delta("stop"))
DROPPED = {"reply": sse(delta(content="The"), done=False), "ended_by": "client"}


def logged(engine, line, *requests):
    """Back to back, each request with its cached count and its own options."""
    draft = Draft(engine)
    for cached, options in requests:
        began = draft.now
        draft.ask(**{"reply": SILENT, "wall": 1} | options)
        draft.log(line.format(1000, cached, 1000 - cached), after_s=began + 0.02)
        draft.events[-1]["t_s"] = round(began + 0.07, 6)
    return draft


@pytest.mark.parametrize("middle", [DROPPED, {"reply": NO_USAGE}])
def test_a_request_of_unknown_length_has_its_turn_in_the_log(middle):
    draft = logged("Ollama", SLOT, (0, {}), (998, middle), (999, {}))
    assert [(row["prompt_tokens"], row["cached_tokens"]) for row in draft.rows()] == [(1000, n) for n in (0, 998, 999)]


def test_turns_say_nothing_once_a_line_is_missing():
    draft = logged("Ollama", SLOT, *[(cached, {"reply": NO_USAGE}) for cached in (0, 999)])
    draft.ask(NO_USAGE)
    assert counts(draft) == [(None, None)] * 3


def test_a_line_that_gives_the_prompt_in_two_parts():
    line = "Prompt cache restore: cached_tokens={1} uncached_tokens={2} lifetime_efficiency=0.0%\n"
    assert counts(logged("LM Studio", line, (0, {}), (999, {}))) == [(0, "log"), (999, "log")]


def test_a_hit_in_another_tier_is_counted():
    draft = Draft("vLLM").off()
    for prompt, external in ((0, 0), (1000, 960)):
        draft.ask(SILENT) if prompt else None
        draft.scrape(
            vllm__prompt_tokens_total=prompt,
            vllm__prefix_cache_hits_total=0,
            vllm__external_prefix_cache_hits_total=external,
        )
    assert (counts(draft), "fail:coldness" in found(draft.audit())) == ([(960, "counters")], True)


@pytest.mark.parametrize(("more", "cached"), [([], 0), (["--kv-transfer-config", "{}"], None)])
def test_settings_show_a_stream_with_no_usage_cold_unless_another_tier_is_on(more, cached):
    draft = Draft().server("vLLM", command=["vllm", "serve", "--no-enable-prefix-caching", *more])
    draft.ask(NO_USAGE)
    assert draft.rows()[0]["cached_tokens"] == cached


def test_running_usage_of_a_dropped_stream_is_no_omitted_zero():
    draft = Draft("vLLM").pair()
    draft.ask(sse(delta(content="The") | usage(None), done=False), ended_by="client")
    draft.exchange(
        "/v1/completions", {"prompt": "Hi"}, {"choices": [{"text": "a", "finish_reason": "stop"}]} | usage(None)
    )
    assert counts(draft)[2:] == [(None, None), (0, "omitted")]


@pytest.mark.parametrize("status", [429, 503])
def test_a_request_that_was_turned_away_does_not_use_up_a_flush(status):
    draft = Draft("SGLang").pair()
    draft.exchange("/flush_cache", "", "Cache flushed.")
    draft.ask({"error": "busy"}, status=status)
    draft.ask(cached=992)
    assert "fail:coldness" in found(draft.audit())


@pytest.mark.parametrize(("path", "model"), [("/api/chat", "m"), ("/api/generate", "m:latest")])
def test_ollama_unloads_by_either_route_and_either_name(path, model):
    draft = Draft("Ollama").pair()
    draft.exchange(path, {"model": model, "keep_alive": 0}, {"done": True, "done_reason": "unload"})
    draft.ask(cached=992)
    assert found(draft.audit()) == ["fail:coldness"]


def test_requests_sent_together_are_all_cold_if_the_counter_of_hits_stood_still():
    draft = Draft("vLLM")
    vllm_counters(draft, 0, 10)
    draft.ask(SILENT)
    draft.ask(SILENT, start=draft.now - 0.05)
    vllm_counters(draft, 2000, 10)
    assert counts(draft) == [(0, "counters")] * 2


@pytest.mark.parametrize(
    ("queries", "gap_s", "expected"),
    [(1000, 0.001, [0, 960]), (1500, 0.001, [None, None]), (1000, -0.5, [None, None])],
    ids=["one at a time", "a stranger", "overlapping"],
)
def test_a_scrape_during_a_reply_parts_requests_that_came_back_to_back(queries, gap_s, expected):
    draft = Draft("vLLM")
    vllm_counters(draft, 0, 0)
    draft.ask(SILENT, start=1, wall=2)
    draft.ask(SILENT, start=3 + gap_s, wall=2)
    draft.now = 2
    vllm_counters(draft, queries, 0)
    draft.now = 6
    vllm_counters(draft, 2000, 960)
    assert [cached for cached, _ in counts(draft)] == expected
