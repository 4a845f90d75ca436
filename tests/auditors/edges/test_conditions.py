import pytest

from receipt.auditors.for_reports import Condition
from tests.auditors.test_conditions import ALWAYS, covered
from tests.drafts import PROMPT, Draft, delta, sse, usage, whole


def turns(*roles):
    return {"messages": [{"role": role, "content": PROMPT} for role in roles]}


def others(draft, count):
    for _ in range(count):
        draft.ask(prompt=f"{draft.now} is about something else.", labels={"Workload": "_filler"})
    return draft


@pytest.mark.parametrize(
    ("fields", "reply", "more"),
    [
        (turns("user", "assistant", "user"), {}, {Condition.FOLLOW_UP}),
        (turns("system", "user"), {}, set()),
        (turns("user", "assistant"), {}, set()),
        ({"messages": [{"role": "user", "content": [{"type": "text", "text": PROMPT}]}]}, {}, set()),
        ({"prompt_logprobs": 0}, {}, {Condition.PROMPT_LOGPROBS}),
        ({"echo": True}, {}, {Condition.PROMPT_LOGPROBS}),
        ({}, {"reasoning": "Hm."}, {Condition.THINKING}),
        ({}, {"completion": 2}, {Condition.TINY_REPLY}),
        ({}, {"completion": 3}, set()),
        ({}, {"completion": None}, set()),
        ({}, {"completion": 47}, set()),
        ({}, {"completion": 48}, {Condition.REWIND}),
        ({}, {"prompt": 2047}, {Condition.EDGE}),
        ({}, {"prompt": 2048}, {Condition.EDGE, Condition.LONG}),
        ({}, {"prompt": 1}, set()),
    ],
)
def test_a_request_and_its_reply(fields, reply, more):
    draft = Draft().pair(whole(**reply), whole(cached=reply.get("prompt", 1000), **reply), fields=fields)
    assert covered(draft) == ALWAYS | more


def test_a_stream():
    cold, warm = (sse(delta("stop", content="Yes."), usage(cached)) for cached in (0, 999))
    draft = Draft().pair(cold, warm, fields={"stream": True})
    assert covered(draft) == ALWAYS - {Condition.WHOLE} | {Condition.STREAMED}


def test_a_planted_fact():
    assert covered(Draft().pair(expect="mill")) == ALWAYS | {Condition.FACT}


@pytest.mark.parametrize(
    ("before", "after", "condition"),
    [(1, 0, Condition.TOGETHER), (0, 1, Condition.TOGETHER), (7, 0, Condition.TOGETHER), (8, 0, Condition.CROWDED)],
)
def test_requests_in_flight(before, after, condition):
    draft = Draft().off()
    draft.ask()
    start = draft.on().tick()
    for place in range(before + 1 + after):
        draft.ask(cached=999, prompt=PROMPT if place == before else f"{place}", start=start + place / 1000)
    assert covered(draft) == ALWAYS - {Condition.ALONE} | {condition}


@pytest.mark.parametrize(
    ("later", "conditions"),
    [
        ({"prompt": PROMPT + "And who lives there now?"}, {Condition.BRANCH}),
        ({"prompt": "Something else. " * 20}, set()),
        (
            {
                "fields": {
                    "messages": [*turns("user")["messages"], *[{"role": "assistant", "content": "Yes. " * 9}] * 2]
                }
            },
            {Condition.FOLLOW_UP},
        ),
    ],
)
def test_a_prompt_that_grows_from_another(later, conditions):
    draft = Draft().on()
    draft.ask()
    draft.ask(cached=999, **later)
    draft.off().ask(**later)
    assert covered(draft) - ALWAYS == conditions


@pytest.mark.parametrize(("between", "late"), [(15, False), (16, True)])
def test_a_late_revisit(between, late):
    draft = others(Draft(), 20).off()
    draft.ask()
    others(draft.on(), between).ask(cached=999)
    assert (Condition.LATE in covered(draft)) == late


def test_one_prompt_on_two_models():
    assert covered(Draft().pair().pair(fields={"model": "tuned"})) == ALWAYS | {Condition.ADAPTERS}
    draft = Draft().pair(fields={"model": "tuned"}).pair()
    assert Condition.ADAPTERS in covered(draft)


@pytest.mark.parametrize(
    ("offset_s", "status", "server", "during"),
    [(0.5, 200, 2, True), (0.5, 500, 2, False), (0.5, 200, 1, False), (2, 200, 2, False)],
)
def test_a_flush_during_the_reply(offset_s, status, server, during):
    draft = Draft().server().off()
    draft.ask()
    draft.on().ask(cached=999, start=(start := draft.tick()), wall=1)
    draft.exchange("/flush_cache", "", "", start=start + offset_s, status=status)
    draft.exchanges[-1]["server"] = server
    assert (Condition.FLUSH in covered(draft)) == during


def evicts(first=(), between=4, again=(), flush_before=False, flush_between=False):
    """Whether the run counts as evicting, once a prompt has been sent again after some others."""
    draft = others(Draft().on(), 9)
    for flushes, options, count in ((flush_before, first, between), (flush_between, again, 0)):
        if flushes:
            draft.exchange("/flush_cache", "", "")
        draft.ask(prompt="The one that comes back.", **dict(options))
        others(draft, count)
    return Condition.EVICTING in covered(draft.pair())


@pytest.mark.parametrize(
    ("change", "evicted"),
    [
        ({}, True),
        ({"flush_before": True}, True),
        ({"flush_between": True}, False),
        ({"between": 3}, False),
        ({"again": {"cached": 999}}, False),
        ({"again": {"cached": None}}, False),
        ({"again": {"fields": {"seed": 1}}}, False),
        ({"first": {"status": 500}}, False),
        ({"first": {"labels": {"Mode": "off", "Role": "reference"}}}, False),
    ],
)
def test_only_a_miss_that_nothing_else_explains_is_an_eviction(change, evicted):
    assert evicts(**change) == evicted


def test_a_schema_is_followed_only_so_far():
    def nested(levels):
        return {"a": nested(levels - 1)} if levels else {"properties": {}}

    found = [covered(Draft().pair(fields={"json_schema": nested(levels)})) - ALWAYS for levels in (24, 25)]
    assert found == [{Condition.JSON_SCHEMA}, set()]
