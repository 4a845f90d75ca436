import sys
from collections import Counter
from dataclasses import replace

import pytest

from receipt.auditors.dialects.reply import Reply, Token
from receipt.probes.workloads import PROBES, Plan
from receipt.schemas.engines import UNKNOWN
from receipt.send import calibration, read_back
from receipt.send.budget import TimeBudget
from receipt.send.client import Client
from receipt.send.controlled import ENOUGH_PROMPTS, ControlledRun
from receipt.send.controls import Controls
from receipt.send.factory import Kind, PromptFactory
from receipt.send.operations import Label, Request
from receipt.send.own_traffic import with_evidence
from receipt.send.target import SendError
from receipt.send.variants import continued, limited, with_block_replaced, with_copied_token_replaced
from tests.qualify.rehearsed import target_of
from tests.simulated import Simulator

TEXT = " ".join(f"word{number}" for number in range(100))


def reply(*texts, first_id=7):
    made = Reply()
    made.choices[0].tokens += [Token(text, first_id + at, -1.0) for at, text in enumerate(texts)]
    made.choices[0].content += texts
    return made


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
    assert continued(request(**body), reply(" once", " upon", " a"), 2, {}).body[field] == expected


@pytest.mark.parametrize("text", ["\n", "a ", "\ufffd", ""])
def test_a_control_never_ends_where_a_template_would_change_it(text):
    assert continued(request(prompt="It was"), reply(text), 1, {}) is None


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
    assert [sent[name] for name in ("_reference", "_control", "_canary")] == [ENOUGH_PROMPTS, 2 * ENOUGH_PROMPTS, 8]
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


@pytest.mark.parametrize("prompt", [TEXT, list(range(100))], ids=["text", "IDs"])
def test_where_a_reply_copies_the_canary_replaces_one_of_the_copied_tokens(prompt):
    copying = reply(*(f" word{number}" for number in range(30, 44)), first_id=30)
    changed = with_copied_token_replaced(request(prompt=prompt), copying).body["prompt"]
    both = zip(*(text.split() if isinstance(text, str) else text for text in (prompt, changed)), strict=True)
    [place] = (at for at, (before, after) in enumerate(both) if before != after)
    assert 33 < place < 44
    assert with_copied_token_replaced(request(prompt=prompt), reply(" other", first_id=500)) is None


def control_for(messages, *options, **facts):
    client = Client(Simulator("--noise", 1, *options).target(), logprobs=True, top_logprobs=10)
    client.target.engine = replace(client.target.engine, **facts)
    controls = Controls(client)
    reference = controls.reference(client.request(messages, 8, Label("w", 1)))
    control = controls.control(reference)
    assert (control.answer.prompt_tokens, control.largest_move > 0) == (reference.prompt_tokens, True)
    return control.answer.request.body


OURS, THEIRS = read_back.messages("one", 60, "Notes."), [{"role": "user", "content": f"{TEXT} hunter2"}]


def test_a_control_has_the_hits_own_length_and_is_made_of_token_ids_where_the_engine_allows():
    assert {type(part) for part in control_for(OURS)["prompt"]} == {int}
    assert "messages" in control_for(OURS, "--without", "tokenizer")


def test_a_users_text_is_never_turned_into_token_ids_which_no_redaction_could_read():
    assert "hunter2" in control_for(THEIRS)["messages"][0]["content"]


@pytest.mark.parametrize(("options", "kind"), [((), list), (("--without", "tokenizer"), str)])
def test_a_template_that_changes_a_continued_chat_is_avoided(monkeypatch, options, kind):
    def closes_every_turn(request):
        is_continued = request.get("messages", [{}])[-1].get("role") == "assistant"
        return render(request) + ["<|end|>"] * is_continued

    render = sys.modules["job"].render
    monkeypatch.setattr("job.render", closes_every_turn)
    assert type(control_for(THEIRS, *options)["prompt"]) is kind


@pytest.mark.parametrize(("fields", "streams"), [({}, True), ({"response_format": {"type": "json_object"}}, False)])
def test_a_reply_that_the_engine_parses_is_asked_for_whole(fields, streams):
    request = Request({"messages": [], "stream": True, **fields}, Label("test", 1))
    body = with_evidence(request).body
    assert (body["stream"], "stream_options" in body, body["top_logprobs"]) == (streams, streams, 10)


def test_qualify_asks_for_json_and_tool_calls_whole():
    factory = PromptFactory(Client(target_of(())[0], logprobs=True), 1)
    bodies = [factory.request(factory.story(100), kind).body for kind in (Kind.PLAIN, Kind.JSON, Kind.TOOLS)]
    assert [(body["stream"], body["logprobs"]) for body in bodies] == [(True, True), (False, True), (False, True)]


@pytest.mark.parametrize(("move", "controls"), [(0.2, 10), (3.0, calibration.TO_SETTLE_A_DOUBT)])
def test_a_hit_that_stands_out_gets_enough_controls_to_settle_it(monkeypatch, move, controls):
    monkeypatch.setattr(calibration, "SHARE_OF_TIME", 0)
    monkeypatch.setattr(calibration, "largest_move", lambda *_: move)
    client = Client(target_of(("--noise", 1))[0], logprobs=True, top_logprobs=10)
    factory, sender = PromptFactory(client, 1), Controls(client)
    scale = calibration.Calibration(sender, TimeBudget(36_000), noisy=True)
    for _ in range(10):
        scale.add_reference(reference := sender.reference(factory.request(factory.story(100))))
    scale.add_comparison(client.send(reference.request), reference, 1)
    scale.top_up()
    assert scale._controlled.total() in range(controls, controls + 3)
