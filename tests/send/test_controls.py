from collections import Counter
from dataclasses import replace

import pytest

from receipt.auditors.dialects.reply import Token
from receipt.probes.workloads import PROBES, Plan
from receipt.schemas.engines import UNKNOWN
from receipt.send.client import Client
from receipt.send.controlled import ENOUGH_PROMPTS, ControlledRun
from receipt.send.controls import Controls
from receipt.send.operations import Label, Request
from receipt.send.target import SendError
from receipt.send.variants import continued, limited, with_block_replaced
from tests.simulated import Simulator

TEXT = " ".join(f"word{number}" for number in range(100))
BEGUN = [Token(" once", 7, -1.0, None), Token(" upon", 8, -1.0, None)]


def request(path="/v1/chat/completions", **body):
    return Request(body, Label("w", 1), path)


def probed(name, *options, top_up=True, **facts):
    client = Client(Simulator("--noise", 1, *options).target(), logprobs=True)
    client.target.engine = replace(client.target.engine, **facts)
    controlled = ControlledRun(client, 0)
    PROBES[name].run(Plan(name, client, 0, [128], 12, 1))
    controlled.complete(client.answers, top_up)
    return client.answers


@pytest.mark.parametrize(
    ("body", "field", "expected"),
    [
        ({"prompt": "It was"}, "prompt", "It was once upon"),
        ({"prompt": [1, 2]}, "prompt", [1, 2, 7, 8]),
        (
            {"messages": [{"role": "user"}]},
            "messages",
            [{"role": "user"}, {"role": "assistant", "content": " once upon"}],
        ),
        (
            {"messages": [{"role": "assistant", "content": "A"}]},
            "messages",
            [{"role": "assistant", "content": "A once upon"}],
        ),
    ],
)
def test_a_control_moves_the_first_tokens_into_the_prompt(body, field, expected):
    assert continued(request(**body), BEGUN, {}).body[field] == expected


@pytest.mark.parametrize("text", ["\n", "a ", "\ufffd", ""])
def test_a_control_never_ends_where_a_template_would_change_it(text):
    assert continued(request(prompt="It was"), [Token(text, 1, -1.0, None)], {}) is None


def test_a_canary_replaces_one_block_in_the_middle():
    words = with_block_replaced(request(prompt=TEXT), 100).body["prompt"].split()
    changed = [place for place, word in enumerate(words) if word != f"word{place}"]
    assert (len(words), changed) == (100, list(range(changed[0], changed[0] + 16)))
    assert 38 < changed[0] < 46
    ids = with_block_replaced(request(prompt=list(range(100))), 100).body["prompt"]
    assert (ids[:42], ids[58:], ids != list(range(100))) == (list(range(42)), list(range(58, 100)), True)


def test_the_limit_is_set_where_the_api_reads_it():
    assert limited(request("/completion", n_predict=99), 3).body == {"n_predict": 3}
    assert limited(request("/api/chat", options={"seed": 1}), 3).body == {"options": {"seed": 1, "num_predict": 3}}


@pytest.mark.parametrize(
    "facts", [{}, {"cold_request": {}}, {"cold_request": {}, "salt_field": None}], ids=["switch", "salt", "flush"]
)
def test_a_small_probe_is_topped_up_and_everything_cold_is_cold(facts):
    answers = probed("dialog", **facts)
    sent = Counter(answer.request.label.workload for answer in answers)
    assert [sent[name] for name in ("_reference", "_control", "_canary")] == [ENOUGH_PROMPTS] * 3
    assert {answer.cached_tokens for answer in answers if answer.request.label.mode == "cold"} == {0}


def test_nothing_is_added_when_the_user_chose_the_size():
    assert sum(answer.request.label.workload == "_reference" for answer in probed("dialog", top_up=False)) == 3


def test_an_engine_with_no_logprobs_is_refused_before_the_run():
    with pytest.raises(SendError, match="needs the logprobs"):
        probed("dialog", "--without", "logprobs")


def test_so_is_an_engine_that_cannot_be_made_cold():
    with pytest.raises(SendError, match="needs cold requests"):
        probed("dialog", cold_request={}, salt_field=None, flush=None)


def test_the_cold_switch_of_an_unknown_engine_is_found_by_trying():
    client = Client(Simulator().target(), logprobs=True)
    client.target.engine = UNKNOWN
    Controls(client).prepare()
    assert client.target.cold_switch("/v1/chat/completions") == {"cache_prompt": False}


def test_a_canary_finds_the_text_among_a_messages_parts():
    image = {"type": "image_url", "image_url": {"url": "data:,"}}
    original = request(messages=[{"role": "user", "content": [image, {"type": "text", "text": TEXT}]}])
    parts = with_block_replaced(original, 100).body["messages"][0]["content"]
    assert (parts[0], parts[1]["text"] == TEXT, original.body["messages"][0]["content"][1]["text"]) == (
        image,
        False,
        TEXT,
    )
