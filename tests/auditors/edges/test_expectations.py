import pytest

from receipt.schemas import PROBE_AGENT
from tests.auditors import test_blame
from tests.drafts import CHAT, Draft, found, whole

ABOUT = {"expectations", "formats"}
turn = test_blame.TestConversations.turn


def planted(word="marmalade"):
    draft = Draft().pair()
    draft.ask(whole(word), f"Remember {word}.", expect=word)
    return draft


@pytest.mark.parametrize(("word", "verdict"), [("seventh", "pass"), ("eighteen", "fail")])
def test_a_leak_has_at_least_eight_characters(word, verdict):
    draft = planted(word)
    draft.ask(whole(word), "What was it?")
    assert draft.audit().verdict == verdict


def test_a_leak_names_the_request_that_came_before_it(reads):
    draft = Draft().pair()
    draft.ask(whole("marmalade"), "Remember marmalade.")
    draft.ask(whole("marmalade"), "What was it?")
    draft.ask(whole("marmalade"), "Remember marmalade.", expect="marmalade")
    reads(draft.audit(), "fail")
    draft.exchanges[2]["request"]["body"] = "{}"
    reads(draft.audit(), "fail")


def test_only_the_first_leaks_and_misses_are_spelled_out():
    draft = planted()
    for number in range(11):
        draft.ask(whole("marmalade"), f"What was {number}?", expect="zebra")
    rest = [(found.level, found.exchanges) for found in draft.audit().findings if "1 more" in found.message]
    assert rest == [("fail", (14,))] * 2


def test_a_prompt_of_token_ids_may_spell_anything():
    draft = planted()
    draft.exchange(
        "/v1/completions", {"prompt": [1, 2, 3]}, {"choices": [{"text": "marmalade", "finish_reason": "stop"}]}
    )
    assert found(draft.audit()) == []


def test_a_later_turn_of_a_conversation_does_not_explain_an_earlier_leak():
    draft = planted()
    turn(draft, "What was it?", "marmalade", "first", conversation="ours")
    turn(draft, "It was marmalade.", "Yes.", "second", conversation="ours")
    assert found(draft.audit()) == ["fail:expectations"]


def test_each_reply_is_held_to_its_own_expectation(reads):
    draft = Draft().off()
    draft.ask(expect="mill")
    draft.on().ask(cached=999, expect="zebra")
    draft.ask(whole(""), "Nothing is expected of this.")
    reads(draft.audit(), "fail")


def test_a_probes_miss_fails_where_its_reference_found_the_text(reads):
    draft, request = Draft().off(), {"messages": [], "temperature": 1}
    headers = [("User-Agent", PROBE_AGENT), ("X-Receipt-Expect", "4711")]
    draft.exchange(CHAT, request, whole("4711"), headers=headers)
    draft.on().exchange(CHAT, request, whole(cached=999), headers=headers)
    reads(draft.audit(), "fail")


@pytest.mark.parametrize(("temperature", "verdict"), [(0, "fail"), (1, "pass")])
def test_broken_json_beside_one_whole_reference_and_one_broken(reads, temperature, verdict):
    draft, fields = Draft().pair(), {"response_format": {"type": "json_object"}, "temperature": temperature}
    for text in ("{}", "{"):
        draft.off().ask(whole(text), fields=fields)
    draft.on().ask(whole("{", 999), fields=fields)
    reads(draft.audit(), verdict)


@pytest.mark.parametrize(("mode", "verdict"), [("off", "pass"), ("on", "fail")])
def test_a_lone_miss_is_excused_only_in_a_reference_mode(reads, mode, verdict):
    draft = Draft().pair()
    getattr(draft, mode)().ask(prompt="Another", expect="zebra")
    reads(draft.audit(), verdict)


@pytest.mark.parametrize(("temperature", "verdict"), [(0, "fail"), (1, "pass")])
def test_one_missing_reference_of_two_excuses_only_a_sampled_miss(temperature, verdict):
    draft, options = Draft().pair(), {"prompt": "Another", "expect": "zebra", "fields": {"temperature": temperature}}
    for text in ("A zebra.", "A horse."):
        draft.off().ask(whole(text), **options)
    draft.on().ask(whole("A horse."), **options)
    assert draft.audit().verdict == verdict


def test_repeats_with_no_reference_do_not_excuse_each_other():
    draft = Draft().pair()
    for _ in range(2):
        draft.ask(prompt="Another", expect="zebra", cached=3)
    assert draft.audit().verdict == "fail"
