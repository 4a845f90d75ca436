import pytest

from receipt.auditors.facts.reuse import shared_openings
from tests.drafts import PROMPT, Draft, found, whole

ABOUT = {"counters"}


@pytest.mark.parametrize(("why", "warned"), [("", True), ("overtaken", False), ("follows", False)])
def test_a_hit_with_no_earlier_prompt_may_have_another_explanation(why, warned):
    draft = Draft()
    draft.ask(cached=999, start=1, fields={"previous_response_id": "earlier"} if why == "follows" else {})
    draft.ask(start=1.01 if why == "overtaken" else 2)
    assert ("warning:counters" in found(draft.audit())) == warned


@pytest.mark.parametrize(
    ("second", "shared"),
    [
        ({}, True),
        ({"cached": 64}, False),
        ({"prompt": PROMPT + "One ending, " * 30}, False),
        ({"prompt": "Nothing alike."}, False),
        ({"labels": {"Workload": "w", "Trial": 1}}, False),
        ({"labels": {"Workload": "w", "Trial": 2}}, True),
    ],
)
def test_a_hit_on_another_trials_opening(second, shared):
    draft = Draft()
    draft.ask(prompt=PROMPT + "One ending, " * 30, labels={"Workload": "w", "Trial": 1} if "labels" in second else {})
    draft.ask(**{"prompt": PROMPT + "Another way to end. " * 30, "cached": 65} | second)
    assert [generation.id for generation in shared_openings(draft.audit().case.run)] == [2] * shared


def stops(*later, policy=None, flush=False):
    """After two hits, of 1,000 and 2,000 tokens, the prompt comes again with these cached and prompt counts."""
    draft = Draft()
    for cached, tokens in ((0, 1000), (1000, 1000), (2000, 2000), *later):
        if flush and len(draft.exchanges) == 3:
            draft.exchange("/flush_cache", "", "")
        draft.ask(whole(cached=cached, prompt=tokens))
    return [(stop.last_hit, stop.misses) for stop in draft.audit(policy).case.reuse_stops]


def test_reuse_has_stopped_after_three_misses_on_prompts_as_long_as_a_hit():
    miss = (0, 900)
    assert stops(miss, miss, miss) == stops(miss, miss, miss, policy="[coverage]\nhit_share = 1") == [(3, 3)]
    assert stops(miss, miss) == stops(miss, miss, (0, 899)) == stops(miss, miss, (None, 900)) == []
    assert stops(miss, miss, miss, flush=True) == []


def totals(*replies, **rises):
    draft = Draft("vLLM")
    counters = {"queried": "vllm__prefix_cache_queries_total", "cached": "vllm__prefix_cache_hits_total"}
    draft.scrape(**{counters[kind]: 0 for kind in rises})
    for reply in replies:
        draft.ask(**reply)
    draft.scrape(**{counters[kind]: rise for kind, rise in rises.items()})
    return draft.audit()


@pytest.mark.parametrize(
    ("replies", "rises", "rows"),
    [
        ([{}], {"queried": 0, "cached": 0}, [("cached", 0, 0, 0)]),
        ([{}, {"reply": whole(prompt=70)}], {"queried": 1000}, [("queried", 1000, 1070, 70)]),
        ([], {"queried": 50}, [("queried", 50, 0, 0)]),
        ([{"reply": "", "status": None, "ended_by": "client"}], {"queried": 50}, []),
    ],
)
def test_which_counters_are_set_beside_the_replies(replies, rises, rows):
    assert [(t.kind, t.theirs, t.ours, t.last) for t in totals(*replies, **rises).case.totals] == rows


@pytest.mark.parametrize(("rise", "warned"), [(2020, False), (2021, True), (980, False), (979, True)])
def test_a_counter_may_be_a_percent_off_and_one_reply_behind(reads, rise, warned):
    audit = totals({}, {"cached": 999}, queried=rise)
    assert bool(audit.findings) == warned
    reads(audit, "pass")


def test_a_reply_without_a_count_may_account_for_any_surplus(reads):
    reads(totals({}, {"cached": 999}, {"reply": "", "status": None, "ended_by": "client"}, queried=9000), "pass")


def test_the_count_of_generated_tokens_is_not_held_against_a_run(reads):
    draft = Draft("vLLM")
    draft.scrape(vllm__generation_tokens_total=0)
    draft.pair().scrape(vllm__generation_tokens_total=500)
    reads(draft.audit(), "pass")
