import hashlib

import pytest

from tests.drafts import ANSWER, PROMPT, Draft, delta, finding, found, rules, scored, sse, usage, whole

TOLERANCE = "[exactness]\ntolerance = {}\n"
LEVEL = [("The", -0.1, {"A": -3.0}), (" cat", -0.7, {" dog": -0.7}), (" sat", -0.2, {" ran": -2.0})]
TIPPED = [("The", -0.1, {"A": -3.0}), (" dog", -0.625, {" cat": -0.75}), (" ran", -0.2, {" sat": -2.0})]


def test_an_exact_hit_passes_with_its_counts():
    audit = Draft().pair().audit()
    assert (audit.verdict, audit.findings, audit.strengths) == ("pass", [], {"text": 1})
    assert {name: number for name, number in audit.counts.items() if number} == {
        "exchanges": 2,
        "generations": 2,
        "compared": 1,
        "exact": 1,
        "cache_hits": 1,
    }


def test_a_prompt_sent_twice_proves_something_with_no_labels():
    draft = Draft()
    draft.ask(cached=0)
    draft.ask(cached=999)
    assert [row["comparison"] for row in draft.rows()] == ["reference", "exact"]
    assert draft.audit().verdict == "pass"


def test_a_divergence_names_both_exchanges():
    audit = Draft().pair(candidate=whole("The mill stood by the lake.", 999)).audit()
    assert found(audit) == ["fail:exactness"]
    assert audit.findings[0].exchanges == (1, 2)


@pytest.mark.parametrize(
    ("reference", "candidate"),
    [
        ({"reasoning": "hm"}, {"reasoning": "ha"}),
        ({"finish": "stop"}, {"finish": "length"}),
        ({"completion": 7}, {"completion": 8}),
        ({"prompt": 1000}, {"prompt": 1001}),
        ({"text": "ab", "reasoning": ""}, {"text": "b", "reasoning": "a"}),
        ({"text": "ab"}, {"text": "ab "}),
        ({"text": ""}, {"text": "something"}),
        ({"completion": 2, "choice": {"token_ids": [1, 2]}}, {"completion": 2, "choice": {"token_ids": [1, 3]}}),
        (
            {"tool_calls": [{"function": {"name": "a", "arguments": "{}"}}]},
            {"tool_calls": [{"function": {"name": "b", "arguments": "{}"}}]},
        ),
    ],
)
def test_every_aspect_is_compared(reference, candidate):
    assert "fail:exactness" in found(Draft().pair(whole(**reference), whole(cached=999, **candidate)).audit())


def test_a_later_choice_is_compared():
    replies = [whole(cached=cached) for cached in (0, 999)]
    for reply, text in zip(replies, "ab", strict=True):
        reply["choices"].append({"index": 1, "message": {"content": text}, "finish_reason": "stop"})
    assert found(Draft().pair(*replies).audit()) == ["fail:exactness"]


def test_ids_timestamps_and_streaming_are_not_compared():
    draft = Draft().off()
    draft.ask(whole() | {"id": "a", "created": 1})
    stream = sse(delta(content=ANSWER[:5]), delta(content=ANSWER[5:]), delta("stop"), usage(999))
    draft.on().ask(stream, fields={"stream": True, "cache_salt": "x", "user": "u", "temperature": 0.0})
    assert draft.audit().verdict == "pass"


def test_the_engines_own_fingerprint_is_compared_and_recomputed():
    def reply(cached, sha, ids=None):
        return whole(cached=cached, completion=4) | {"tensorfold": {"token_sha": sha, "token_ids": ids}}

    ids = [1, 23, 456, 4294967295]
    assert Draft().pair(reply(0, "59ce3a8d28d4"), reply(999, "59ce3a8d28d4")).audit().strengths == {
        "engine fingerprint": 1
    }
    assert Draft().pair(reply(0, "59ce3a8d28d4", ids), reply(999, "59ce3a8d28d4", ids)).audit().strengths == {
        "token IDs": 1
    }
    assert found(Draft().pair(reply(0, "59ce3a8d28d4"), reply(999, "e3b0c44298fc")).audit()) == ["fail:exactness"]
    false = Draft().pair(reply(0, "e3b0c44298fc", ids), reply(999, "e3b0c44298fc", ids)).audit()
    assert rules(false) == ["false-fingerprint"]


def test_token_ids_count_only_when_they_are_all_there():
    short = {"completion": 7, "choice": {"token_ids": [1, 2]}}
    draft = Draft().pair(whole(**short), whole(cached=999, **short))
    assert draft.audit().strengths == {"text": 1}
    assert found(draft.audit('[exactness]\nevidence = "tokens"')) == ["inconclusive:exactness"]


def test_the_fingerprint_has_its_documented_encoding():
    draft = Draft()
    draft.ask(
        whole("é", reasoning="r", finish="tool_calls", tool_calls=[{"function": {"name": "f", "arguments": "{}"}}])
    )
    assert draft.rows()[0]["fingerprint"] == hashlib.sha256(b'[["\\u00e9","r",[["f","{}"]],"tool_calls"]]').hexdigest()


@pytest.mark.parametrize(
    ("first", "second", "pairs"),
    [
        ({"seed": 1}, {"seed": 2}, False),
        ({}, {"never_heard_of": 1}, False),
        ({"tools": [{"a": 1, "b": 2}]}, {"tools": [{"b": 2, "a": 1}]}, False),
        ({"response_format": {"x": {"a": 1, "b": 2}}}, {"response_format": {"x": {"b": 2, "a": 1}}}, False),
        ({"options": {"a": 1, "b": 2, "temperature": 0}}, {"options": {"temperature": 0, "b": 2, "a": 1}}, True),
        ({"system": [{"text": "s"}]}, {"system": [{"text": "s", "cache_control": {"type": "ephemeral"}}]}, True),
        ({"cache_prompt": False, "id_slot": 1, "n_probs": 2}, {}, True),
    ],
)
def test_which_requests_pair(first, second, pairs):
    draft = Draft().off()
    draft.ask(fields=first)
    draft.on().ask(cached=999, fields=second)
    assert draft.audit().counts["compared"] == pairs


def test_requests_never_pair_across_weights():
    draft = Draft().off()
    draft.ask()
    draft.server(model="d").on().ask(cached=999)
    assert not draft.audit().case.compared


@pytest.mark.parametrize(
    ("fields", "policy", "verdict"),
    [
        ({"temperature": 0.7}, "", "inconclusive"),
        ({"temperature": None}, "", "inconclusive"),
        ({"temperature": 0.7, "seed": -1}, "", "inconclusive"),
        ({"options": {"num_ctx": 4096}}, "", "pass"),
        ({"temperature": 0.7, "seed": 3}, "", "pass"),
        ({"temperature": 0.7, "top_k": 1}, "", "pass"),
        ({"temperature": 0.7}, "[exactness]\ndeterministic = true", "pass"),
    ],
)
def test_only_repeatable_requests_are_compared(fields, policy, verdict):
    assert Draft().pair(fields=fields).audit(policy).verdict == verdict


def test_seed_zero_is_no_seed_on_ds4():
    assert Draft("ds4").pair(fields={"temperature": 0.7, "seed": 0}).audit().counts["not_compared"] == 1


def test_references_that_disagree_blame_nobody():
    words = [f" w{number}" for number in range(120)]

    def parting_at(at, cached=0):
        return scored(*((" x" if index == at else word, -0.5, {}) for index, word in enumerate(words)), cached=cached)

    draft = Draft().off()
    draft.ask(parting_at(None))
    draft.ask(parting_at(42))
    draft.on().ask(parting_at(99, cached=999))
    audit = draft.audit()
    assert audit.verdict == "inconclusive"
    assert (audit.findings[0].rule, "token 42" in audit.findings[0].advice) == ("engine-unstable", True)


def test_a_near_tie_fails_with_both_margins_unless_tolerated():
    draft = Draft().pair(scored(*LEVEL), scored(*TIPPED, cached=999))
    assert found(draft.audit()) == ["fail:exactness"]
    assert all(part in draft.audit().findings[0].message for part in ("token 1", "reference 0, candidate 0.125"))
    assert draft.audit(TOLERANCE.format(0.124)).verdict == "fail"
    tolerated = draft.audit(TOLERANCE.format(0.125))
    assert (tolerated.verdict, tolerated.counts["within_tolerance"], tolerated.counts["exact"]) == ("pass", 1, 0)


@pytest.mark.parametrize("value", [None, float("nan"), -9999, "placeholders", "unlisted"])
def test_no_tolerance_without_real_logprobs(value):
    sides = [LEVEL, [(*TIPPED[0][:1], value, {}), *TIPPED[1:]]]
    if value == "placeholders":
        sides = [[(token, 0.0, {}) for token, _, _ in side] for side in (LEVEL, TIPPED)]
    if value == "unlisted":
        sides = [[(token, logprob, {" cow": logprob - 0.01}) for token, logprob, _ in side] for side in (LEVEL, TIPPED)]
    assert Draft().pair(scored(*sides[0]), scored(*sides[1], cached=999)).audit(TOLERANCE.format(9)).verdict == "fail"


def test_a_tie_in_the_answer_does_not_excuse_reasoning_that_parted_before_it():
    replies = scored(*LEVEL), scored(*TIPPED, cached=999)
    for reply, thought in zip(replies, ("one thought", "another"), strict=True):
        reply["choices"][0]["message"]["reasoning"] = thought
    assert Draft().pair(*replies).audit(TOLERANCE.format(9)).verdict == "fail"


def test_one_logprob_off_matters_only_when_logprobs_are_the_evidence():
    draft = Draft().pair(scored(*LEVEL), scored(("The", -0.101, {"A": -3.0}), *LEVEL[1:], cached=999))
    assert draft.audit().verdict == "pass"
    assert found(draft.audit('[exactness]\nevidence = "logprobs"\ntolerance = 1')) == ["fail:exactness"]
    assert Draft().pair(scored(*LEVEL), scored(*LEVEL, cached=999)).audit().strengths == {"logprobs": 1}


def test_a_cut_tool_call_that_ends_otherwise_when_streamed():
    call = [{"index": 0, "function": {"name": "f", "arguments": '{"city": "Par'}}]
    draft = Draft().off()
    draft.ask(whole(None, finish="length", tool_calls=call))
    draft.on().ask(sse(delta(tool_calls=call), delta("tool_calls"), usage(999)), fields={"stream": True})
    assert "streaming too" in finding(draft.audit(), "exactness").message
    assert [row["tool_calls"] for row in draft.rows()] == [[{"name": "f", "arguments": '{"city": "Par'}]] * 2


def test_a_resend_that_starts_where_a_dropped_stream_stopped():
    words = [f" w{number}" for number in range(10)]
    draft = Draft().off()
    draft.ask(whole("".join(words)))
    draft.on().ask(sse(*(delta(content=word) for word in words[:5]), done=False), ended_by="client")
    draft.ask(whole("".join(words[5:]), 999))
    audit, dropped = draft.audit(), draft.rows()[1]
    assert (dropped["outcome"], dropped["content"], audit.counts["cancelled"]) == ("cancelled", "".join(words[:5]), 1)
    assert [(finding.check, finding.exchanges) for finding in audit.findings] == [("exactness", (1, 3))]


def test_a_negative_control_must_diverge_and_stays_out_of_everything_else():
    draft = Draft().pair().mark("broken", "negative_control")
    assert found(draft.audit()) == ["fail:exactness"]
    draft.ask(cached=999)
    assert found(draft.audit()) == ["fail:exactness"]
    draft.ask(whole("!" * 300, 5000), expect="mill")
    audit = draft.audit()
    assert (audit.findings, audit.counts["compared"], audit.counts["diverged"]) == ([], 1, 0)
    assert {timing.mode for timing in audit.case.timings} == {"off", "on"}


@pytest.mark.parametrize("mode", ["off", "on"])
def test_a_mode_cannot_become_a_negative_control_afterwards(mode):
    assert "inconclusive:exactness" in found(Draft().pair().mark(mode, "negative_control").audit())


def test_a_dropped_stream_that_had_gone_astray_is_a_warning():
    draft = Draft().pair()
    draft.ask(sse(delta(content="Wrong"), done=False), ended_by="client")
    assert found(draft.audit()) == ["warning:exactness"]


def test_tolerance_uses_the_reference_that_has_logprobs():
    draft = Draft().off()
    draft.ask(whole("The cat sat", completion=3))
    assert draft.pair(scored(*LEVEL), scored(*TIPPED, cached=999)).audit(TOLERANCE.format(0.2)).verdict == "pass"


def test_references_from_another_bundle():
    warm, cold = Draft(), Draft().mark("cold", "reference")
    warm.ask(cached=0, prompt=PROMPT + "?")
    warm.ask(cached=999)
    cold.ask()
    assert warm.audit().verdict == "inconclusive"
    assert warm.audit(references=cold.write()).verdict == "pass"
    cold.run["exit_status"] = 1
    assert found(warm.audit(references=cold.write())) == ["inconclusive:run"]


@pytest.mark.parametrize(
    ("server", "reply", "reasons"),
    [
        ({}, whole("Another reply."), ["fail:exactness"]),
        ({}, whole(cached=999), ["inconclusive:coverage"]),
        ({"model": "d"}, None, ["inconclusive:coverage", "inconclusive:pins"]),
        ({"binary": "e"}, None, ["inconclusive:coverage", "inconclusive:pins"]),
    ],
)
def test_outside_references_must_be_cold_and_of_the_same_build(server, reply, reasons):
    warm, cold = Draft(), Draft().server(**server).mark("cold", "reference")
    warm.ask(cached=999, prompt="Hi")
    cold.ask(reply, prompt="Hi")
    assert [reason for reason in found(warm.audit(references=cold.write())) if "warning" not in reason] == reasons


@pytest.mark.parametrize(("ids", "verdict"), [([1, 2, 3], "pass"), ([1, 9, 3], "fail"), ([1, 3], "pass")])
def test_token_ids_with_gaps_are_compared_at_one_length_and_add_no_strength(ids, verdict):
    audit = Draft().pair(whole(choice={"token_ids": [1, 2, 3]}), whole(cached=999, choice={"token_ids": ids})).audit()
    assert (audit.verdict, audit.strengths.keys() - {"text"}) == (verdict, set())


@pytest.mark.parametrize("by_header", [True, False])
def test_a_role_given_later_excuses_nothing(by_header):
    draft = Draft().pair()
    draft.ask(whole("Wrong.", 999), labels={"Mode": "new"})
    if by_header:
        draft.ask(whole("Wrong.", 999), labels={"Mode": "new", "Role": "negative-control"})
    else:
        draft.mark("new", "negative_control")
    assert found(draft.audit()) == ["inconclusive:exactness"]


def test_repeats_that_differ_with_no_reference_are_inconclusive():
    draft = Draft().pair()
    draft.ask(prompt=PROMPT + "?", cached=3)
    draft.ask(whole("Wrong.", 999), prompt=PROMPT + "?")
    assert found(draft.audit()) == ["inconclusive:exactness"]


def test_a_flag_that_forces_greedy_must_be_on_both_servers():
    draft, sampled = Draft().server("NInfer", command=["ninfer-serve", "--greedy"]), {"temperature": 0.8}
    draft.off().ask(fields=sampled)
    draft.server("NInfer").on().ask(whole("Sampled.", 999), fields=sampled)
    assert draft.audit().counts["compared"] == 0


def test_weights_that_only_one_side_loaded_are_named():
    draft = Draft()
    draft.off().ask()
    draft.server().pins.append({"kind": "model", "name": "/opt/extra.gguf", "sha256": "e" * 64, "server": 2})
    draft.on().ask(cached=999)
    assert "/opt/extra.gguf" in finding(draft.audit(), "pins").message


def test_the_whole_of_an_engines_long_fingerprint_is_compared():
    cold, warm = (
        whole(cached=n) | {"tensorfold": {"token_sha256": "a" * 63 + end}} for n, end in ((0, "a"), (999, "b"))
    )
    assert "full engine fingerprint" in finding(Draft().pair(cold, warm).audit(), "exactness").message


def test_a_difference_from_one_reference_outweighs_agreement_with_another():
    draft = Draft().off()
    draft.ask(whole(completion=2))
    draft.ask(whole(completion=2, choice={"token_ids": [1, 2]}), fields={"return_token_ids": True})
    draft.on().ask(whole(cached=999, completion=2, choice={"token_ids": [1, 3]}))
    assert (found(draft.audit()), draft.rows()[2]["reference_id"]) == (["fail:exactness"], 2)


def test_a_tie_does_not_excuse_replies_to_prompts_of_different_lengths():
    longer = scored(*TIPPED, cached=999) | usage(999, prompt=1001, completion=3)
    assert Draft().pair(scored(*LEVEL), longer).audit(TOLERANCE.format(9)).verdict == "fail"
