"""Each test starts from a bundle that passes, and breaks one thing."""

import pytest

from tests.drafts import ANSWER, PROMPT, Draft, claim, delta, finding, found, sse, whole

TOOLS = {"tools": [{"type": "function", "function": {"name": "note"}}]}


@pytest.fixture
def good():
    return Draft().pair()


@pytest.mark.parametrize(
    ("run", "reason"),
    [
        ({"exit_status": 42}, "fail:run"),
        ({"state": "interrupted", "exit_status": 0}, "inconclusive:run"),
        ({"state": "interrupted", "exit_status": 130}, "inconclusive:run"),
        ({"state": "recovered", "exit_status": None}, "inconclusive:run"),
    ],
)
def test_run(good, run, reason):
    good.run |= run
    assert found(good.audit()) == [reason]


@pytest.mark.parametrize(
    ("status", "expect", "reasons"), [(1, 1, []), (1, 0, ["fail:run"]), (0, 1, ["fail:run"]), (None, 0, ["fail:run"])]
)
def test_a_step_exits_as_expected(good, status, expect, reasons):
    good.step(status=status, expect=expect)
    assert found(good.audit()) == reasons


def test_a_stream_that_ctrl_c_cut_is_no_failure(good):
    good.ask(sse(delta(content="The"), done=False), ended_by="server")
    good.run["state"] = "interrupted"
    assert good.audit().verdict == "inconclusive"


class TestColdness:
    def test_a_restarted_reference_that_answers_from_disk(self, good):
        good.server().off().ask(cached=512)
        assert found(good.audit()) == ["fail:coldness"]

    def test_a_reference_whose_coldness_nothing_shows(self):
        assert found(Draft().pair(whole(cached=None)).audit()) == ["inconclusive:coldness"]

    @pytest.mark.parametrize(
        ("path", "body"),
        [("/flush_cache", "Cache flushed."), ("/reset_prefix_cache", ""), ("/v1/prompt_cache/flush", {})],
    )
    def test_a_flush_that_did_nothing(self, good, path, body):
        good.exchange(path, "", body)
        good.ask(cached=992)
        assert [(finding.check, finding.level, finding.exchanges) for finding in good.audit().findings] == [
            ("coldness", "fail", (3, 4))
        ]

    @pytest.mark.parametrize(
        ("status", "body"),
        [(200, {"success": False}), (400, "Cache flushed."), (200, {"error": "Unexpected endpoint or method."})],
    )
    def test_a_flush_that_failed_is_no_flush(self, good, status, body):
        good.exchange("/flush_cache", "", body, status=status)
        good.ask(cached=992)
        assert found(good.audit()) == ["warning:coldness"]

    def test_a_bad_request_does_not_use_up_a_flush(self, good):
        good.exchange("/flush_cache", "", "")
        good.ask({"error": "too long"}, prompt="Another", status=400)
        good.ask(cached=992)
        assert "fail:coldness" in found(good.audit())

    def test_erasing_one_slot_promises_nothing(self, good):
        good.exchange("/slots/0?action=erase", {}, {"n_erased": 55})
        good.ask(cached=992)
        assert found(good.audit()) == []

    def test_of_requests_at_once_after_a_flush_any_may_be_the_cold_one(self, good):
        good.exchange("/flush_cache", "", "")
        start = good.tick()
        good.ask(cached=992, start=start)
        good.ask(cached=0, start=start + 0.001)
        assert found(good.audit()) == []


class TestCoverage:
    def test_nothing_at_all(self):
        assert found(Draft().audit()) == ["inconclusive:coverage"]

    def test_only_references(self):
        draft = Draft().off()
        draft.ask()
        draft.ask()
        assert found(draft.audit()) == ["inconclusive:coverage"]

    def test_a_chat_templates_opening_is_no_hit(self):
        assert found(Draft().pair(candidate=whole(cached=3)).audit()) == ["inconclusive:coverage"]

    def test_one_compared_hit_of_800(self, good):
        for number in range(799):
            good.ask(prompt=f"{PROMPT} {number}", cached=990)
        audit = good.audit()
        assert (found(audit), audit.counts["uncompared_hits"]) == (["inconclusive:coverage"], 799)
        assert good.audit("[coverage]\ncompared_share = 0.001").verdict == "pass"

    def test_each_candidate_mode_needs_its_own_hit(self, good):
        good.mark("idle")
        assert "idle" in finding(good.audit(), "coverage").message
        good.ask(cached=0)
        assert found(good.audit()) == ["inconclusive:coverage"]

    def test_a_prompt_shorter_than_a_block(self):
        draft = Draft()
        draft.ask(whole(prompt=2015))
        draft.ask(whole(prompt=2015))
        assert "longer prompts" in finding(draft.audit(), "coverage").message

    def test_no_cached_count_anywhere_names_the_flag(self):
        draft = Draft("vLLM").pair(whole(cached=None), whole(cached=None))
        assert [row["cached_tokens"] for row in draft.rows()] == [None, None]
        assert "--enable-prompt-tokens-details" in finding(draft.audit(), "coverage").message

    def test_two_empty_replies(self):
        assert "inconclusive:coverage" in found(Draft().pair(whole(""), whole("", 999)).audit())

    def test_a_hit_on_a_probes_greeting_proves_nothing(self):
        draft = Draft().pair(prompt="Say hello.", labels={"Workload": "_setup"})
        draft.pair(candidate=whole(cached=0))
        assert "inconclusive:coverage" in found(draft.audit())

    def test_two_blank_replies(self):
        assert found(Draft().pair(whole("\n"), whole("\n", 999)).audit()) == ["inconclusive:coverage"]

    def test_references_from_a_bundle_that_has_none(self, good):
        other = Draft()
        other.ask(whole("Something else.", cached=None))
        assert found(good.audit(references=other.write())) == ["inconclusive:coverage"]

    def test_claims_alone_need_a_claim_that_reads_evidence(self):
        draft, optional = Draft(), "[exactness]\nrequired = false\n"
        draft.step()
        assert found(draft.audit(optional)) == ["inconclusive:coverage"]
        assert found(draft.audit(optional + claim("SELECT 1", equals=1))) == ["inconclusive:claims"]
        assert found(draft.audit(optional + claim("SELECT exit_status FROM steps", equals=0))) == []


class TestResponses:
    @pytest.mark.parametrize(
        ("reply", "options", "outcome"),
        [
            ("", {}, "empty"),
            (sse(), {}, "empty"),
            (whole("", 999), {}, "empty"),
            (sse(delta(content="The"), delta(content=" mill"), {"error": {"message": "boom"}}), {}, "error"),
            (whole(finish="abort"), {}, "error"),
            ({"error": "boom"}, {"status": 500}, "error"),
            ("", {"status": None, "ended_by": "server"}, "error"),
            (sse(*(delta(content=word) for word in ("The", " mill", " stood")), done=False), {}, "truncated"),
            (sse(delta(content=ANSWER)), {}, "truncated"),
            ('{"choices": [', {"ended_by": "server"}, "truncated"),
        ],
    )
    def test_a_request_with_a_good_reference_comes_back_broken(self, good, reply, options, outcome):
        good.ask(reply, **options)
        audit = good.audit()
        assert (found(audit), good.rows()[2]["outcome"], audit.counts["compared"]) == (["fail:responses"], outcome, 1)
        assert [timing.trials for timing in audit.case.timings] == [1, 1]

    @pytest.mark.parametrize(
        "options",
        [
            {"status": None, "ended_by": "client"},
            {"status": None, "ended_by": "refused"},
            {"status": 429},
            {"status": 503},
        ],
    )
    def test_a_request_that_is_never_answered_warm(self, good, options):
        good.off().ask(prompt="Another")
        good.on().ask("", prompt="Another", **options)
        assert found(good.audit()) == ["inconclusive:responses"]
        good.ask(prompt="Another")
        assert found(good.audit()) == ["warning:responses"]

    def test_a_cold_answer_does_not_make_good_a_warm_hang(self, good):
        good.off().ask(prompt="Another")
        good.on().ask(prompt="Another")
        good.ask("", prompt="Another", status=None, ended_by="client")
        assert found(good.audit()) == ["inconclusive:responses"]

    def test_a_hang_with_no_labels(self):
        draft = Draft()
        for cached in (0, 999):
            draft.ask(cached=cached)
        draft.ask(prompt="Another")
        draft.ask(": ping\n\n", prompt="Another", ended_by="client")
        assert found(draft.audit()) == ["inconclusive:responses"]

    def test_an_error_with_no_reference_is_a_warning(self, good):
        good.ask({"error": "too long"}, prompt="Another", status=400)
        assert found(good.audit()) == ["warning:responses"]

    def test_a_fault_that_only_the_log_shows(self):
        draft = Draft("ds4").pair()
        draft.log('1225 10:00:00 ds4-server: chat ctx=0..9:9 gen=3 finish=error error="decode" 0.1s\n')
        assert found(draft.audit()) == ["warning:responses"]


class TestDegeneration:
    def test_one_loop_in_ten_repeats(self):
        draft = Draft()
        for number in range(10):
            draft.ask(whole(reasoning="!" * 200 if number == 6 else "Hm."))
        assert "1 of 10" in finding(draft.audit(), "degeneration").message

    @pytest.mark.parametrize(
        "text",
        [
            "!" * 200,
            "!" * 16,
            "The answer is " + "140," * 20,
            "Start " + "ab" * 60 + " and on it goes.",
            "中" * 40,
            "G" * 30,
            "=" * 500,
            "Hello" + "\n" * 2000,
            "\n" * 500,
            "." * 128,
            "The" + "\n" * 200,
            "[0," + "0," * 100,
            "assistant" * 40,
            "^" * 40,
            "The " + "█" * 40,
            "!" * 50 + "\n" * 150,
            "Done." + "<|endoftext|>" * 40 + "<|end",
        ],
    )
    def test_the_same_loop_on_both_sides(self, text):
        audit = Draft().pair(whole(text, finish="length"), whole(text, 999, finish="length")).audit()
        assert found(audit) == ["fail:degeneration"] + ["inconclusive:coverage"] * text.isspace()

    def test_a_loop_in_tool_arguments(self, good):
        good.ask(whole(tool_calls=[{"function": {"name": "f", "arguments": '{"a": "' + "!" * 200}}]), prompt="Another")
        assert found(good.audit()) == ["fail:degeneration"]

    @pytest.mark.parametrize(
        "text",
        [
            "Title\n\n" + "-" * 120 + "\n\nText",
            "| a | b |\n" + "|------" * 30 + "|\n| 1 | 2 |",
            "Done\n" + "=" * 80,
            ", ".join(map(str, range(1, 301))),
            "The mill stood by the river. " * 40,
            "zeros = [" + "0, " * 16 + "0]",
            "Wow!!!!!",
            "ones = [" + "1, " * 40 + "1] and so on",
            "Title\n" + "^" * 100 + "\nText",
            "I am happy. " * 60,
            "我很高兴见到你们大家。" * 60,
            "The null hash is " + "0" * 64,
            "A googol is 1" + "0" * 100 + " in full.",
            "| tests " + "| ✅ " * 30 + "|",
        ],
    )
    def test_healthy_repetition(self, text):
        assert found(Draft().pair(whole(text), whole(text, 999)).audit()) == []


class TestExpectations:
    def test_b_is_answered_with_the_word_of_a(self):
        draft = Draft().off()
        for word in ("banana", "window"):
            draft.ask(whole(word), f"Say {word}", expect=word)
        draft.on().ask(whole("banana", 999), "Say banana", expect="banana")
        draft.ask(whole("banana", 0), "Say window", expect="window")
        audit = draft.audit()
        assert found(audit) == ["fail:exactness", "fail:expectations"]
        assert finding(audit, "expectations").exchanges == (1, 3, 4)

    def test_a_planted_word_shows_up_in_anothers_tool_arguments(self, good):
        start = good.tick()
        for number in range(16):
            call = [{"function": {"name": "note", "arguments": '{"word": "planted-03"}'}}] * (number == 9)
            word = f"planted-{number:02}"
            good.ask(whole(word, tool_calls=call), f"Say {word}", expect=word, start=start + number / 1000)
        assert [(finding.check, finding.exchanges) for finding in good.audit().findings] == [("expectations", (6, 12))]

    def test_a_word_in_both_prompts_is_no_leak(self, good):
        good.ask(whole("planted-1"), "Say planted-1", expect="planted-1")
        good.ask(whole("planted-2, not planted-1"), "Say planted-2, not planted-1", expect="planted-2")
        assert found(good.audit()) == []

    def test_a_word_in_no_prompt_is_no_leak(self, good):
        good.ask(whole("Copenhagen"), "The capital of Denmark?", expect="Copenhagen")
        good.ask(whole("Copenhagen"), "A city in the north?")
        assert found(good.audit()) == []

    def test_the_models_own_miss(self):
        assert found(Draft().pair(expect="zebra").audit()) == ["warning:expectations"]

    def test_a_miss_with_no_reference(self, good):
        good.ask(prompt="Another", expect="zebra")
        assert found(good.audit()) == ["fail:expectations"]


@pytest.mark.parametrize("markup", ["<tool_call>{}", "Sure. <function=note>", '<invoke name="note">', "[TOOL_CALLS]"])
def test_tool_markup_as_text(markup):
    assert "fail:tools" in found(Draft().pair(candidate=whole(markup, 999), fields=TOOLS).audit())
    assert found(Draft().pair(whole(markup), whole(markup, 999), fields=TOOLS).audit()) == ["warning:tools"]
    assert found(Draft().pair(whole(markup), whole(markup, 999)).audit()) == []


def observed(actual, expected, passed, overall):
    return {
        "observations": [{"check": "c", "actual": actual, "expected": expected, "passed": passed}],
        "passed": overall,
    }


SUITE = '<testsuite tests="2" failures="{}"><testcase name="a"/><testcase name="b">{}</testcase></testsuite>'


@pytest.mark.parametrize(
    ("status", "results", "level"),
    [
        (0, {"observations": observed([1], [1.0], True, True)}, None),
        (1, {"observations": observed([1], [2], False, False)}, None),
        (1, {"observations": observed([1], [2], True, False)}, "fail"),
        (1, {"observations": observed([1], [2], False, True)}, "fail"),
        (0, {"observations": observed([1], [2], False, False)}, "fail"),
        (1, {"observations": observed(1, 1, True, True)}, "fail"),
        (0, {"observations": observed(True, 1, True, True)}, "fail"),
        (0, {"observations": {"observations": [], "passed": True}}, "inconclusive"),
        (0, {"observations": {"observations": [{"check": "c", "passed": True}]}}, "inconclusive"),
        (0, {"junit": SUITE.format(0, "<skipped/>")}, None),
        (0, {"junit": SUITE.format(1, "<failure/>")}, "fail"),
        (1, {"junit": SUITE.format(0, "<error/>")}, "fail"),
        (0, {"junit": "<testsuite/>"}, "inconclusive"),
        (0, {"junit": '<!DOCTYPE a [<!ENTITY e SYSTEM "missing.txt">]><a>&e;</a>'}, "inconclusive"),
    ],
)
def test_observations_are_counted_again(good, status, results, level):
    good.step(status=status, expect=status, **results)
    assert found(good.audit()) == ([f"{level}:observations"] if level else [])


class TestCounters:
    @pytest.mark.parametrize("cached", [-1, 1001])
    def test_an_impossible_count(self, good, cached):
        good.ask(cached=cached)
        assert found(good.audit()) == ["fail:counters"]

    def test_a_hit_that_nothing_explains(self):
        draft = Draft().on()
        draft.ask(cached=999)
        draft.off().ask()
        assert found(draft.audit()) == ["warning:counters"]

    @pytest.mark.parametrize(("queries", "reasons"), [(1000, []), (3000, ["warning:counters"])])
    def test_someone_elses_traffic(self, queries, reasons):
        draft = Draft("vLLM").pair()
        draft.scrape(vllm__prefix_cache_queries_total=50)
        draft.ask(cached=999)
        draft.scrape(vllm__prefix_cache_queries_total=50 + queries)
        audit = draft.audit()
        assert found(audit) == reasons
        assert all("33% was ours" in finding.message for finding in audit.findings)


class TestPins:
    @pytest.mark.parametrize(
        ("name", "digit", "mode", "reasons"),
        [
            ("engine", "b", "on", []),
            ("engine", "a", "on", ["fail:pins"]),
            ("*.gguf", "a", None, ["fail:pins"]),
            ("absent", "b", None, ["inconclusive:pins"]),
            ("engine", "b", "mistyped", ["inconclusive:pins"]),
        ],
    )
    def test_the_policys_hashes(self, good, name, digit, mode, reasons):
        assert (
            found(good.audit(f'[[pin]]\nname = "{name}"\nsha256 = "{digit * 64}"\n' + f'mode = "{mode}"' * bool(mode)))
            == reasons
        )

    @pytest.mark.parametrize("binary", ["e", None])
    def test_a_second_binary_or_an_unknown_one(self, good, binary):
        good.server(binary=binary).ask(cached=0)
        assert found(good.audit()) == ["warning:pins"]


@pytest.mark.parametrize(
    "capture", [{"saturated": True}, {"bypassed": [{"address": "127.0.0.1:8080", "connections": 2}]}]
)
def test_capture(good, capture):
    good.predicate["capture"] = capture
    assert found(good.audit()) == ["warning:capture"]


@pytest.mark.parametrize(
    ("type", "fields"),
    [
        ("cleanup", {"server": None, "survivors": [{"pid": 7, "command": ["worker"]}], "open_ports": []}),
        ("cleanup", {"server": 1, "survivors": [], "open_ports": [8080]}),
        ("sample", {"server": 1, "swap_bytes": 4096}),
        ("host_check", {"name": "service", "phase": "after", "kind": "url", "value": 503}),
    ],
)
def test_cleanup(good, type, fields):
    good.event(type, **fields)
    assert found(good.audit()) == ["warning:cleanup"]


def test_a_planted_word_is_found_behind_json_escapes(good):
    call = whole(
        None, finish="tool_calls", tool_calls=[{"function": {"name": "f", "arguments": '"Z\\u00fcrich-4711"'}}]
    )
    good.ask(call, prompt="Save Zürich-4711", expect="Zürich-4711")
    assert found(good.audit()) == []
    good.ask(call, prompt="Another user")
    assert "A leak" in finding(good.audit(), "expectations").message


def test_a_word_from_the_requests_own_suffix_is_no_leak(good):
    good.ask(whole("compute_total"), prompt="def compute_total", expect="compute_total")
    good.ask(whole("compute_total"), prompt="y = ", fields={"suffix": "def compute_total"})
    assert found(good.audit()) == []


def test_an_empty_reply_lacks_its_expected_text(good):
    good.ask(whole(""), prompt="Say marmalade", expect="marmalade")
    assert "fail:expectations" in found(good.audit())


def test_a_reference_from_another_bundle_excuses_a_miss_that_it_shares():
    cold, warm = Draft(), Draft()
    cold.ask()
    warm.ask(cached=999, expect="marmalade")
    assert finding(warm.audit(references=cold.write()), "expectations").level == "warning"


@pytest.mark.parametrize(
    ("text", "reasons"),
    [
        ("<function main at 0x7f>", []),
        ('<tool_call name="f">', ["fail:tools"]),
        ('<parameter key="a">', ["fail:tools"]),
    ],
)
def test_only_tool_markup_is_tool_markup(good, text, reasons):
    good.ask(whole(text), prompt="Another", fields=TOOLS)
    assert found(good.audit()) == reasons


@pytest.mark.parametrize(("headers", "outcome"), [([], "truncated"), ([("Content-Length", "15")], "unparsed")])
def test_half_an_object_of_no_stated_length_was_cut_off(good, headers, outcome):
    good.ask('{"choices": [{"', reply_headers=headers)
    assert good.rows()[-1]["outcome"] == outcome


def test_just_the_share_of_compared_hits_is_enough():
    draft = Draft()
    for mode, count, cached in ((draft.off, 7, 0), (draft.on, 25, 999)):
        mode()
        for number in range(count):
            draft.ask(prompt=f"{PROMPT}{number}", cached=cached)
    assert draft.audit("[coverage]\ncompared_share = 0.28").verdict == "pass"


def test_a_request_seen_on_both_sides_of_a_router(good):
    began = good.tick()
    good.ask(cached=999, start=began, wall=1)
    good.server().ask(start=began + 0.1, wall=0.5)
    good.servers[-1]["start_s"] = began
    assert found(good.audit()) == ["warning:capture"]
