"""Which reference a reply is compared with, on what, and how strong the agreement is."""

import pytest

from tests.auditors.test_exactness import LEVEL
from tests.drafts import ANSWER, CHAT, PROMPT, Draft, delta, found, scored, sse, usage, whole

BIT_EQUAL = '[exactness]\nevidence = "logprobs"'
ROUNDED = [("The", -0.101, {"A": -3.0}), *LEVEL[1:]]
SAMPLED = {"temperature": 0.8}


def test_another_bundle_needs_to_match_only_one_of_the_servers():
    warm, cold = Draft(), Draft().mark("cold", "reference")
    warm.ask(cached=999)
    warm.server(binary="e").ask(prompt="Another")
    cold.ask()
    assert warm.audit(references=cold.write()).verdict == "pass"


@pytest.mark.parametrize(("reference_flags", "compared"), [(["--greedy"], 1), ([], 0)])
def test_a_flag_that_forces_greedy_counts_where_the_reference_had_it_too(reference_flags, compared):
    draft = Draft().server("NInfer", command=["ninfer-serve", *reference_flags]).off()
    draft.ask(fields=SAMPLED)
    draft.server("NInfer", command=["ninfer-serve", "--greedy"]).on().ask(cached=999, fields=SAMPLED)
    draft.ask("", fields=SAMPLED, status=None, ended_by="refused")
    assert draft.audit().counts["compared"] == compared


@pytest.mark.parametrize(("engine", "seed"), [("ds4", 1), (None, 0)])
def test_only_a_zero_on_such_an_engine_is_no_seed(engine, seed):
    assert Draft(engine).pair(fields=SAMPLED | {"seed": seed}).audit().counts["compared"] == 1


def test_sampled_references_may_differ():
    draft = Draft().pair()
    for text in ("One.", "Two."):
        draft.off().ask(whole(text), fields=SAMPLED)
    draft.on().ask(whole("Three."), fields=SAMPLED)
    assert found(draft.audit()) == []


@pytest.mark.parametrize(("policy", "verdict"), [(None, "pass"), (BIT_EQUAL, "inconclusive")])
def test_references_must_be_bit_equal_only_where_that_is_demanded(policy, verdict):
    draft = Draft().pair(scored(*LEVEL), scored(*LEVEL, cached=999))
    draft.off().ask(scored(*ROUNDED))
    assert draft.audit(policy).verdict == verdict


def test_no_reference_is_compared_as_a_candidate():
    draft = Draft()
    for cached in (0, 0, 999):
        draft.ask(cached=cached)
    assert [row["comparison"] for row in draft.rows()] == ["reference", "reference", "exact"]


def test_a_difference_outweighs_a_stronger_agreement():
    draft = Draft().off()
    draft.ask(scored(*LEVEL))
    draft.ask(whole("The cat sat", completion=3) | {"prompt_token_ids": [1]}, fields={"return_token_ids": True})
    draft.on().ask(scored(*LEVEL, cached=999) | {"prompt_token_ids": [2]}, fields={"return_prompt_token_ids": True})
    assert [(row["comparison"], row["reference_id"]) for row in draft.rows()[2:]] == [("diverged", 2)]


@pytest.mark.parametrize(("fields", "chosen"), [({"stream": True}, 2), ({"stream": True, "n_probs": 0}, 2), ({}, 1)])
def test_the_reference_that_was_asked_most_alike_is_chosen(fields, chosen):
    def reply(cached, stream):
        return sse(delta("stop", content=ANSWER), usage(cached)) if stream else whole(cached=cached)

    draft = Draft().off()
    for stream in (False, True):
        draft.ask(reply(0, stream), fields={"stream": True} if stream else {})
    draft.on().ask(reply(999, "stream" in fields), fields=fields)
    assert draft.rows()[2]["reference_id"] == chosen


@pytest.mark.parametrize(("choices", "verdict"), [(1, "fail"), (2, "pass")])
def test_counts_are_compared_across_streaming_only_for_one_choice(choices, verdict):
    def reply(cached, completion):
        parts = [{"index": index, "text": "a", "finish_reason": "stop"} for index in range(choices)]
        return {"choices": parts, **usage(cached, completion=completion)}

    draft = Draft().off()
    draft.exchange(CHAT, {"prompt": PROMPT, "temperature": 0}, reply(0, 1))
    draft.on().exchange(CHAT, {"prompt": PROMPT, "temperature": 0, "stream": True}, sse(reply(999, 2)))
    assert draft.audit().verdict == verdict


def test_a_short_fingerprint_agrees_with_the_long_one_that_it_begins():
    cold = whole() | {"tensorfold": {"token_sha": "a" * 12}}
    warm = whole(cached=999) | {"tensorfold": {"token_sha256": "a" * 64}}
    assert Draft().pair(cold, warm).audit().strengths == {"engine fingerprint": 1}


def with_prompt_logprobs(reply, logprob):
    return reply | {"prompt_logprobs": [None, logprob]}


@pytest.mark.parametrize(("logprob", "verdict"), [(-1.5, "pass"), (-1.501, "fail")])
def test_demanding_bit_equality_covers_the_prompts_logprobs(logprob, verdict):
    draft = Draft().pair(
        with_prompt_logprobs(scored(*LEVEL), -1.5), with_prompt_logprobs(scored(*LEVEL, cached=999), logprob)
    )
    assert (draft.audit(BIT_EQUAL).verdict, "logprobs" in draft.audit().strengths) == (verdict, verdict == "pass")


@pytest.mark.parametrize("asker", [0, 1])
def test_prompt_logprobs_that_only_one_side_asked_for_take_nothing_away(asker):
    draft = Draft()
    for side, cached in enumerate((0, 999)):
        reply = scored(*LEVEL, cached=cached)
        draft.ask(
            *((with_prompt_logprobs(reply, -1.5),) if side == asker else (reply,)), fields={"prompt_logprobs": side}
        )
    assert draft.audit(BIT_EQUAL).strengths == {"logprobs": 1}


def test_equal_prompt_logprobs_do_not_make_unscored_text_bit_equal():
    cold, warm = (with_prompt_logprobs(whole(cached=cached), -1.5) for cached in (0, 999))
    assert Draft().pair(cold, warm).audit().strengths == {"text": 1}


def test_logprobs_for_only_some_tokens_are_not_bit_equal_evidence():
    cold, warm = (scored(*steps) | usage(cached) for steps, cached in ((LEVEL, 0), (ROUNDED, 999)))
    assert found(Draft().pair(cold, warm).audit(BIT_EQUAL)) == ["inconclusive:exactness"]


def test_more_alternatives_on_one_side_are_still_bit_equal():
    draft = Draft()
    draft.ask(scored(("The", -0.1, {"A": -3.0})), fields={"top_logprobs": 2})
    draft.ask(scored(("The", -0.1, {"A": -3.0, "An": -4.0}), cached=999), fields={"top_logprobs": 3})
    assert draft.audit().strengths == {"logprobs": 1}


@pytest.mark.parametrize(("last", "strength"), [(0.0, "logprobs"), (1e-6, "text")])
def test_only_equal_vectors_are_bit_equal(last, strength):
    draft = Draft()
    for cached, vector in ((0, [1.0, 0.0]), (99, [1.0, last])):
        draft.exchange("/v1/embeddings", {"input": PROMPT}, {"embedding": vector, **usage(cached, 100, None)})
    assert draft.audit().strengths == {strength: 1}


@pytest.mark.parametrize("leaver", [0, 1])
def test_what_a_client_did_not_stay_for_is_no_difference(leaver):
    draft = Draft()
    for side, cached in enumerate((0, 999)):
        events = [delta("stop", content=ANSWER) | usage(cached), {"choices": [], "region": "north"}]
        if side == leaver:
            draft.ask(sse(events[0], done=False), ended_by="client")
        else:
            draft.ask(sse(*events))
    assert found(draft.audit()) == []
