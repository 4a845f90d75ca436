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


def test_the_message_counts_the_repeats_of_that_request(reads):
    draft = Draft().pair().pair(prompt="Another")
    draft.ask(whole("!" * 200, 999))
    reads(draft.audit(), "fail")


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


def test_a_forced_loop_is_excused_only_if_every_reference_loops():
    draft, text = Draft().pair(), PROSE + "!" * 200
    for reply in (whole(text), whole()):
        draft.off().ask(reply, "Another", fields={"ignore_eos": True, "temperature": 1})
    assert draft.audit().verdict == "fail"
