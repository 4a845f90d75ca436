import pytest

from receipt.auditors.checks.degeneration import collapse
from tests.drafts import Draft, whole

ABOUT = {"degeneration"}
PROSE = " ".join(f"Sentence {number} says something new." for number in range(20)) + " So"
WORD = "<|endoftext|>"


@pytest.mark.parametrize(
    ("before", "unit", "repeats", "after", "cut"),
    [
        (PROSE, "!", 100, PROSE, True),
        (PROSE, "!", 100, "", False),
        (PROSE, "!", 32, "", True),
        (PROSE, "abcd", 12, "", True),
        ("", "!", 16, "", False),
        ("", "ab", 12, "", False),
        ("", "0", 16, "", True),
        ("", "-", 128, "", False),
        (PROSE, "-", 400, "", True),
        (PROSE, "-", 1000, PROSE, True),
        (PROSE, "!", 100, "]", False),
        (PROSE, WORD, 32, "", False),
        (PROSE, "x1y2z3w4v", 32, "", False),
        (PROSE, "-=-_-*-#", 125, "", False),
    ],
    ids=lambda value: value[:8] if isinstance(value, str) else None,
)
def test_the_shortest_run_that_is_a_loop(before, unit, repeats, after, cut):
    shorter, loop = (collapse(before + unit * count + after, cut) for count in (repeats - 1, repeats))
    assert (shorter, loop and loop[1]) == (None, len(unit) * repeats)


@pytest.mark.parametrize("offset", range(0, 70, 3))
def test_a_run_is_measured_whole_wherever_it_begins(offset):
    assert collapse(PROSE[: 70 + offset] + "!" * 100 + PROSE, cut=False) == ("!", 100)


def test_a_little_white_space_after_a_run_does_not_hide_it_or_count_as_one():
    assert (collapse(PROSE + "!" * 32 + "\n", cut=True), collapse(" " * 127, cut=True)) == (("!", 32), None)


def test_the_message_counts_the_repeats_of_that_request(words):
    draft = Draft().pair().pair(prompt="Another")
    draft.ask(whole("!" * 200, 999))
    words(draft.audit(), "loop")


@pytest.mark.parametrize(("in_prompt", "verdict"), [(99, "pass"), (98, "fail")])
def test_a_loop_is_a_copy_if_the_prompt_has_about_a_hundred_characters_of_it(in_prompt, verdict):
    draft = Draft().pair()
    draft.ask(whole("!" * 300), "Repeat: " + "!" * in_prompt)
    assert draft.audit().verdict == verdict


@pytest.mark.parametrize(("opening", "collapsed"), [(16, True), (17, False)])
def test_a_model_that_may_not_stop_must_first_say_something(opening, collapsed):
    text = PROSE[:opening] + "!" * 200
    audit = Draft().pair(whole(text), whole(text, 999), fields={"ignore_eos": True}).audit()
    assert (audit.verdict == "fail") == collapsed


def rules(draft):
    return {finding.rule for finding in draft.audit().findings if finding.check == "degeneration"}


@pytest.mark.parametrize(
    ("fields", "asked_for"),
    [
        ({"logit_bias": {"7": 100}}, True),
        ({"ignore_eos": True}, True),
        ({"min_tokens": 200}, True),
        ({"frequency_penalty": -2}, True),
        ({"presence_penalty": -0.5}, True),
        ({"repetition_penalty": 0.5}, True),
        ({"repeat_penalty": 0.5}, True),
        ({"allowed_token_ids": [7]}, True),
        ({"ebnf": 'root ::= "ha"+'}, True),
        ({"structured_outputs": {"regex": "(ha)+"}}, True),
        ({"response_format": {"type": "structural_tag"}}, True),
        ({"frequency_penalty": 0.5, "repeat_penalty": 1, "repetition_penalty": 0, "presence_penalty": "x"}, False),
        ({"logit_bias": {}, "ignore_eos": False, "min_tokens": 0, "response_format": {"type": "text"}}, False),
    ],
    ids=str,
)
def test_a_loop_that_the_request_asked_for(fields, asked_for):
    text = PROSE + "ha" * 80
    assert rules(Draft().pair(whole(text), whole(text, 999), fields=fields)) == (set() if asked_for else {"loop"})


@pytest.mark.parametrize(("endings", "found"), [([], set()), (["", "!"], set()), (["", ""], {"loop"})])
def test_a_forced_loop_counts_only_where_no_reference_has_one(endings, found):
    draft, fields = Draft().pair(), {"ignore_eos": True, "temperature": 1}
    for ending in endings:
        draft.off().ask(whole(PROSE + ending * 200), "Another", fields=fields)
    draft.on().ask(whole(PROSE + "!" * 200, 999), "Another", fields=fields)
    assert rules(draft) == found


def test_a_word_that_the_model_repeats_without_the_cache_too():
    text = " the" * 30
    draft = Draft().pair(whole(text), whole(text, 999))
    draft.ask(whole(" mill" * 30, 3), "Another")
    assert (rules(draft), draft.audit().verdict) == ({"loop-of-the-model"}, "pass")


def test_a_word_that_is_repeated_only_from_the_cache():
    assert rules(Draft().pair(whole(), whole(" the" * 30, 999))) == {"loop"}
