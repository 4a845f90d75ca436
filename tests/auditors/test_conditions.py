"""The conditions that a run covered, and its first-token times, come from the traffic and not from its labels."""

import pytest

from receipt.auditors.for_reports import Condition
from receipt.report.content.exploration import why_not
from tests.drafts import PROMPT, Draft, delta, sse, usage, whole

ALWAYS = {Condition.ALONE, Condition.REPEAT, Condition.WHOLE}
FLAT = {"type": "object", "properties": {"city": {"type": "string"}}}
NESTED = {"type": "object", "properties": {"place": FLAT}}
PICTURE = [{"type": "image_url", "image_url": {"url": "data:,"}}, {"type": "text", "text": PROMPT}]


def covered(draft):
    return {reach.condition for reach in draft.audit().case.conditions if reach.hits}


def reason(draft, condition):
    return why_not(next(reach for reach in draft.audit().case.conditions if reach.condition is condition))


@pytest.mark.parametrize(
    ("fields", "conditions"),
    [
        ({}, set()),
        ({"tools": [{"function": {"parameters": FLAT}}]}, set()),
        ({"tools": [{"function": {"parameters": NESTED}}]}, {Condition.NESTED_TOOLS}),
        ({"response_format": {"json_schema": {"schema": FLAT}}}, {Condition.JSON_SCHEMA}),
        ({"cache_salt": "a"}, {Condition.SALT}),
        ({"messages": [{"role": "user", "content": PICTURE}]}, {Condition.IMAGE}),
        ({"messages": [7, None, {"content": [3]}], "tools": "none"}, set()),
    ],
)
def test_a_requests_fields_give_its_conditions(fields, conditions):
    assert covered(Draft().pair(fields=fields, labels={"Workload": "thinking-crowd"})) == ALWAYS | conditions


@pytest.mark.parametrize(
    ("tokens", "at_edge"), [(1022, False), (1023, True), (1024, True), (1025, True), (1026, False)]
)
def test_an_edge_is_within_one_token(tokens, at_edge):
    draft = Draft().pair(whole(prompt=tokens), whole(prompt=tokens, cached=999))
    assert (Condition.EDGE in covered(draft)) == at_edge


@pytest.mark.parametrize(
    ("output", "condition"),
    [(sse(delta(content="The"), done=False), Condition.CANCELLED_DECODE), ("", Condition.CANCELLED_PREFILL)],
)
def test_a_cancel_counts_for_the_hit_that_follows_it(output, condition):
    draft = Draft().pair()
    draft.ask(output, ended_by="client")
    assert covered(draft) == ALWAYS
    draft.ask(cached=999)
    assert covered(draft) == ALWAYS | {condition}


@pytest.mark.parametrize(
    ("reply", "options", "said"),
    [
        ("no", {"status": 400}, "never answered"),
        (None, {"prompt": "Another prompt altogether.", "cached": 999}, "no cold reference"),
        (whole(cached=None), {}, "nothing says how much"),
        (whole(cached=3), {}, "less than half"),
    ],
)
def test_it_says_why_a_condition_was_not_reached(reply, options, said):
    draft = Draft().pair()
    assert "never sent" in reason(draft, Condition.SALT)
    draft.ask(reply, fields={"cache_salt": "a"}, **options)
    assert said in reason(draft, Condition.SALT)


def test_first_token_times_pair_each_hit_with_its_reference_and_leave_out_crowded_ones():
    def stream(ttft_s, tokens, cached):
        return [(ttft_s, sse(delta("stop", content="Yes."), usage(cached, tokens, 1)))]

    draft = Draft()
    for number, tokens in enumerate([100] * 7 + [1000]):
        asked = {"prompt": f"{number} {PROMPT}", "fields": {"stream": True}}
        draft.ask(stream(tokens / 100 + number / 10, tokens, 0), **asked)
        draft.ask(stream(0.5, tokens, tokens - 1), **asked)
        if number == 6:
            draft.ask(prompt="Something beside it.", start=draft.now - 0.2)
    case = draft.audit().case
    short, long = case.first_tokens
    assert (short.prompts, short.cold_s, short.ratio.words) == (6, 1.25, "2.5 times as fast (2.1 to 3.0)")
    assert (long.shortest, long.prompts, long.warm_s, long.ratio.low) == (1000, 1, 0.5, None)


@pytest.mark.parametrize(("second", "reached"), [(0, False), (1, True)])
def test_adapters_that_a_request_chooses_with_lora(second, reached):
    draft = Draft()
    for number in (0, second):
        draft.pair(fields={"lora": [{"id": number, "scale": 1}]})
    assert (Condition.ADAPTERS in covered(draft)) == reached
