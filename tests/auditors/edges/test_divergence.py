import json

import pytest

from receipt.auditors.for_reports import describe_difference
from tests.auditors.test_exactness import LEVEL, TIPPED, TOLERANCE
from tests.drafts import Draft, rules, scored, whole

LONG = "The mill stood by the river for a hundred years, until {} came and carried its great wheel off to the sea."


def call(arguments):
    return {"tool_calls": [{"function": {"name": "f", "arguments": arguments}}]}


def with_ids(*ids, text="ab"):
    return whole(text, completion=len(ids), choice={"token_ids": list(ids)})


def numbered(*steps):
    """A reply from (ID, text, logprob, {rival's ID: logprob}) steps, in which every token is spelled by `text`."""
    content = []
    for number, text, logprob, rivals in steps:
        rows = [{"id": n, "token": text, "logprob": value} for n, value in {number: logprob, **rivals}.items()]
        content.append(rows[0] | {"top_logprobs": rows})
    return whole("".join(step[1] for step in steps), completion=len(steps), choice={"logprobs": {"content": content}})


def respelled(reply, old, new):
    return json.loads(json.dumps(reply).replace(old, new))


def with_second_choice(reply, text):
    return reply | {"choices": [*reply["choices"], {"index": 1, "message": {"content": text}, "finish_reason": "stop"}]}


def as_hit(reply):
    return reply | {"usage": reply["usage"] | {"prompt_tokens_details": {"cached_tokens": 999}}}


def also_with_ids(reply, *ids):
    return reply | {"choices": [reply["choices"][0] | {"token_ids": list(ids)}]}


PARTINGS = {
    "the middle of a long text": (whole(LONG.format("a flood")), whole(LONG.format("the army"))),
    "reasoning, before the content": (whole("a", reasoning="Hm."), whole("b", reasoning="Ha.")),
    "a tool call": (whole(None, **call('{"a": 1}')), whole(None, **call('{"a": 2}'))),
    "the finish reason": (whole(), whole(finish="length")),
    "a later choice": (with_second_choice(whole(), "a"), with_second_choice(whole(), "b")),
    "a count": (whole(), whole(completion=8)),
    "an ID alone": (with_ids(1, 2), with_ids(1, 3)),
    "text, with IDs on the reference": (with_ids(1, 2), scored(("a", -0.5, {}), ("c", -0.5, {}))),
    "text, with IDs on the candidate": (scored(("a", -0.5, {}), ("c", -0.5, {})), with_ids(1, 2)),
    "an ID before the text": (also_with_ids(scored(*LEVEL), 1, 2, 3), also_with_ids(scored(*TIPPED), 9, 4, 5)),
    "two tokens of one spelling": (numbered((1, "a", -0.5, {2: -0.75})), numbered((2, "a", -0.5, {1: -1.0}))),
    "tokens with IDs on one side": (
        numbered((1, "a", -0.5, {}), (2, "b", -0.5, {})),
        scored(("a", -0.5, {}), ("c", -0.5, {"b": -1})),
    ),
    "two tokens of one spelling, after another": (
        numbered((5, "x", -0.5, {6: -2.0}), (1, "a", -0.5, {2: -0.75})),
        numbered((5, "x", -0.5, {6: -2.0}), (2, "a", -0.5, {1: -1.0})),
    ),
    "a rival that only one side knows by its ID": (
        respelled(numbered((1, "a", -0.5, {2: -0.75})), '2, "token": "a"', '2, "token": "b"'),
        scored(("b", -0.5, {"a": -1.0})),
    ),
    "a margin on one side": (scored(("a", -0.5, {})), scored(("b", -0.5, {"a": -0.75}))),
    "rivals that are not listed": (scored(("a", -0.5, {"x": -1.0, "y": -2.0})), scored(("b", -0.5, {"x": -0.75}))),
    "one reply's end": (scored(*LEVEL), scored(*LEVEL[:2])),
}


@pytest.mark.parametrize("name", PARTINGS)
def test_replies_that_part_at(snapshot, name):
    reference, candidate = PARTINGS[name]
    draft = Draft().pair(reference, as_hit(candidate))
    audit = draft.audit()
    [comparison] = compared = audit.case.compared
    assert "reply-diverged" in rules(audit)
    assert describe_difference(comparison, compared.located([comparison])[0], ("A", "B")) == snapshot


def test_a_tolerance_covers_more_replies_than_are_shown():
    draft = Draft().pair(scored(*LEVEL), tipped := scored(*TIPPED, cached=999))
    for _ in range(21):
        draft.ask(tipped)
    assert draft.audit(TOLERANCE.format(0.2)).counts["within_tolerance"] == 22


def test_a_tolerance_covers_references_from_another_bundle():
    warm, cold = Draft(), Draft()
    warm.ask(scored(*TIPPED, cached=999))
    cold.ask(scored(*LEVEL))
    assert warm.audit(TOLERANCE.format(0.2), references=cold.write()).counts["within_tolerance"] == 1


@pytest.mark.parametrize(
    "replies",
    [
        (with_second_choice(scored(*LEVEL), "a"), with_second_choice(scored(*TIPPED), "b")),
        PARTINGS["a margin on one side"],
        (
            scored(*LEVEL),
            scored(*TIPPED) | {"choices": [scored(*TIPPED)["choices"][0] | {"message": {"content": "The dog ran on"}}]},
        ),
    ],
    ids=["a second choice", "one margin", "unscored text on one side"],
)
def test_no_tolerance_excuses(replies):
    assert Draft().pair(replies[0], as_hit(replies[1])).audit(TOLERANCE.format(9)).verdict == "fail"
