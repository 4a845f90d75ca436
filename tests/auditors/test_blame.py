"""Every attempt is accounted for, and the cache is blamed only for what it could have done."""

import pytest

from receipt.schemas import PROBE_AGENT
from tests.auditors import samples
from tests.drafts import ANSWER, CHAT, PROMPT, Draft, claim, finding, found, whole

PROMPTS = [f"{number} {PROMPT}" for number in range(20)]


class TestAccounting:
    @pytest.mark.parametrize("labelled", [True, False])
    def test_an_engine_that_dies_after_one_hit(self, labelled):
        draft = Draft().off() if labelled else Draft()
        for prompt in PROMPTS[:10]:
            draft.ask(prompt=prompt)
        (draft.on() if labelled else draft).ask(prompt=PROMPTS[0], cached=999)
        draft.event("server_exit", server=1, exit_status=None)
        for _ in range(9):
            draft.event("refused", address="127.0.0.1:8080")
        audit = draft.audit()
        said = " ".join(finding.message for finding in audit.findings)
        assert (audit.verdict, "refused 9 connections" in said) == ("inconclusive", True)

    def test_waiting_for_a_server_and_checking_that_it_has_gone_are_no_attempts(self):
        draft = Draft().off()
        draft.ask()
        for _ in range(30):
            draft.event("refused", address="127.0.0.1:8080")
        draft.server().on().ask()
        draft.ask(cached=999)
        draft.event("refused", address="127.0.0.1:8080")
        assert (found(draft.audit()), draft.audit().counts["unanswered"]) == ([], 0)

    @pytest.mark.parametrize(
        ("met", "reasons"), [(1, ["inconclusive:coverage"]), (9, ["inconclusive:coverage"]), (10, [])]
    )
    def test_half_of_the_references_requests_must_meet_a_candidate(self, met, reasons):
        draft = Draft().off()
        for prompt in PROMPTS:
            draft.ask(prompt=prompt)
        for prompt in PROMPTS[:met]:
            draft.on().ask(prompt=prompt, cached=999)
        assert found(draft.audit()) == reasons

    def test_most_prompts_get_an_error_in_both_modes(self):
        draft = Draft().pair()
        for prompt in PROMPTS[1:]:
            draft.pair("", "", prompt=prompt, status=500)
        audit = draft.audit()
        assert (audit.verdict, audit.counts["unanswered"]) == ("inconclusive", 38)
        assert "38 of 40 requests" in finding(audit, "responses").message

    def test_repeats_of_one_prompt_do_not_outvote_the_broken_ones(self):
        draft = Draft()
        for prompt in PROMPTS[1:]:
            draft.pair().pair().pair("", "", prompt=prompt, status=500)
        assert "19 of 20 different requests" in str(draft.audit().findings[0])

    def test_a_mode_that_rides_on_anothers_coverage_is_named(self):
        draft = Draft()
        for prompt in PROMPTS:
            draft.pair(prompt=prompt)
        draft.mark("new").ask(prompt=PROMPTS[0], cached=999)
        assert found(draft.audit()) == ["warning:coverage"]

    def test_warm_ups_count_on_neither_side(self):
        draft = Draft().pair()
        for prompt in PROMPTS[:10]:
            draft.pair(prompt=prompt, labels={"Workload": "_warmup"})
        assert found(draft.audit()) == []
        for number in range(10):
            draft.ask(prompt=f"{PROMPT}{number}", cached=990)
        assert len(finding(draft.audit(), "coverage").exchanges) == 10

    def test_warm_ups_with_no_reference_do_not_count_against_a_run(self):
        draft = Draft().pair()
        for number in range(10):
            draft.ask(prompt=f"{PROMPT}{number}", cached=990, labels={"Workload": "_warmup"})
            draft.ask("", prompt=f"Too long {number}", status=400, labels={"Workload": "_warmup"})
        assert draft.audit().verdict == "pass"


@pytest.mark.parametrize("status", [307, 400, 401, 403, 404, 422, 502, 504])
def test_a_request_that_was_turned_away_is_no_failure(status):
    draft = Draft().off()
    draft.ask()
    draft.on().ask("", status=status)
    assert found(draft.audit()) == ["inconclusive:coverage", "inconclusive:responses"]
    draft.ask(cached=999)
    draft.ask("", status=status, fields={"top_logprobs": 999})
    assert found(draft.audit()) == ["warning:responses"]


class TestConversations:
    @staticmethod
    def turn(draft, text, said, name, expect=None, **fields):
        reply = samples.responses(0)[0] | {"id": name, "output": [{"type": "message", "content": [{"text": said}]}]}
        headers = [("X-Receipt-Expect", expect)] if expect else []
        draft.exchange("/v1/responses", {"input": text, **fields}, reply, headers=headers)

    @pytest.mark.parametrize(("follows", "reasons"), [("second", []), ("other", ["fail:expectations"])])
    def test_a_follow_up_may_repeat_its_own_history(self, follows, reasons):
        draft = Draft().pair()
        self.turn(draft, "Remember marmalade.", "marmalade", "first", expect="marmalade")
        self.turn(draft, "Wait.", "Yes.", "second", previous_response_id="first")
        self.turn(draft, "Hello.", "Hello.", "other")
        self.turn(draft, "What was it?", "marmalade", "last", previous_response_id=follows)
        assert found(draft.audit()) == reasons

    @pytest.mark.parametrize(("joins", "reasons"), [("ours", []), ("theirs", ["fail:expectations"])])
    def test_a_named_conversation(self, joins, reasons):
        draft = Draft().pair()
        self.turn(draft, "Remember marmalade.", "marmalade", "first", expect="marmalade", conversation="ours")
        self.turn(draft, "What was it?", "marmalade", "last", conversation=joins)
        assert found(draft.audit()) == reasons


@pytest.mark.parametrize(("agent", "level"), [(PROBE_AGENT, "inconclusive"), ("curl", "fail")])
def test_a_miss_with_no_reference(agent, level):
    draft = Draft().pair()
    draft.exchange(CHAT, {"messages": []}, whole(), headers=[("User-Agent", agent), ("X-Receipt-Expect", "4711")])
    assert found(draft.audit()) == [f"{level}:expectations"]


@pytest.mark.parametrize("tools_first", [True, False])
def test_a_template_may_drop_the_tools(tools_first):
    draft, tools = Draft().pair(), {"tools": [{"name": "f", "description": "It does things. " * 30}]}
    draft.ask(prompt="Another. " * 40, fields=tools if tools_first else {})
    draft.ask(prompt="Another. " * 40, fields={} if tools_first else tools, cached=999)
    assert found(draft.audit()) == []


def test_the_column_agrees_with_the_check_on_escaped_text():
    draft = Draft()
    draft.ask(whole(None, tool_calls=[{"function": {"name": "f", "arguments": '"Z\\u00fcrich"'}}]), expect="Zürich")
    assert (draft.rows()[0]["expectation_met"], found(draft.audit())) == (True, ["inconclusive:coverage"])


@pytest.mark.parametrize(
    "fields", [{"response_format": {"type": "json_schema"}}, {"json_schema": {"type": "object"}}, {"guided_json": "{}"}]
)
@pytest.mark.parametrize(
    ("cold", "warm", "finish", "reasons"),
    [
        ("{}", "{}", "stop", []),
        ('{"a', '{"a', "length", []),
        ('{"a', '{"a', "stop", ["warning:formats"]),
        ("{}", '{"a', "stop", ["fail:formats"]),
    ],
)
def test_broken_json_under_a_schema(fields, cold, warm, finish, reasons):
    audit = Draft().pair(whole(cold, finish=finish), whole(warm, 999, finish=finish), fields=fields).audit()
    assert [reason for reason in found(audit) if "formats" in reason] == reasons


@pytest.mark.parametrize(
    ("expression", "value"),
    [
        ("'É' LIKE 'é'", 0),
        ("'A' LIKE 'a'", 1),
        (r"'5' GLOB '[\d]'", 0),
        (r"'d' GLOB '[\d]'", 1),
        ("'b' GLOB '[^a]'", 1),
    ],
)
def test_like_and_glob_are_sqlites(expression, value):
    assert Draft().pair().audit(claim(f"SELECT {expression} FROM generations", equals=value)).verdict == "pass"


@pytest.mark.parametrize(
    ("text", "kind"), [("1234e5", "text"), ("1.5e5", "real"), ("1e-05", "real"), ("12", "integer")]
)
def test_a_hash_in_a_log_stays_text(text, kind):
    draft = Draft().pair()
    draft.log(f"sha={text} {ANSWER}\n")
    policy = "[[log]]\ntable = 't'\npattern = 'sha=(?P<sha>\\S+)'\n" + claim("SELECT typeof(sha) FROM t", equals=kind)
    assert draft.audit(policy).verdict == "pass"
