"""The prompts whose replies copy them."""

import pytest

from receipt.send import read_back
from receipt.send.operations import Label, Request


def request(tokens=200, **options):
    return Request({"messages": read_back.messages("one", tokens, "Notes.", **options)}, Label("test", 1))


def start_of_copy(request):
    """Where the line that the question names begins, as a share of the list."""
    text, *_, asked = (message["content"] for message in request.body["messages"])
    title = "\n" + asked.removeprefix(read_back.ASK)
    assert text.count(title) == 1
    return text.index(title) / len(text)


@pytest.mark.parametrize("tokens", [200, 8000])
@pytest.mark.parametrize("at", [0.2, 0.5, 0.9])
def test_the_copy_starts_just_before_the_point_that_it_is_aimed_at(tokens, at):
    assert at - 0.15 < start_of_copy(request(tokens, at=at)) < at + 0.03
    assert read_back.aimed(request(tokens), at) == request(tokens, at=at)


def test_a_list_grows_at_its_end_by_one_word_for_each_token():
    short, longer = (request(tokens).body["messages"][0]["content"].splitlines() for tokens in (203, 204))
    [(before, after)] = [lines for lines in zip(short, longer, strict=True) if lines[0] != lines[1]]
    assert (after.split()[:-1], before) == (before.split(), short[-1 - read_back.EXAMPLE_LINES])


def test_a_request_that_is_no_read_back_is_not_aimed():
    other = Request({"messages": [{"role": "user", "content": "Copy from Rome: the rest."}]}, Label("test", 1))
    assert read_back.aimed(other, 0.5) == other


def test_a_bare_prompt_ends_in_the_title_to_copy_from():
    *_, asked, cue = read_back.as_text(request().body["messages"]).splitlines()
    assert asked == read_back.ASK + cue
