"""`shrink` finds the least that fails, and says so when nothing does."""

import json
import subprocess
import sys
from dataclasses import replace
from itertools import count

import pytest

from receipt.send.operations import Label, Request
from receipt.send.settings import Settings
from receipt.send.steps import Step
from receipt.shrink.guesses import overlap
from receipt.shrink.reproducer import for_round
from receipt.shrink.script import write_script
from receipt.shrink.search import fewer_references, fewer_steps, one_at_a_time, shorter_steps
from receipt.shrink.shrinking import NotReproduced, Shrinker
from tests.drafts import PROMPT, Draft, whole
from tests.qualify.rehearsed import Qualified, faulty, target_of

HOSTILE = "'''\nopen('escaped', 'w') # \\''' \"\"\" \\ é \u2028 " * 8


def step(number, text="", start_s=None, end_s=None):
    request = Request({"prompt": text, "max_tokens": 64}, Label("", 0))
    return Step(number, request, number if start_s is None else start_s, end_s or number + 0.5)


def shrink(draft, *options, seconds=600):
    target, memory = target_of(options)
    audit = draft.audit()
    return Shrinker(target, memory, Settings(0, seconds), lambda message: None).shrink(audit), target


def two_servers(prompt=PROMPT, others=10):
    """A failure as a suite of the user's own records it: its references came from another server."""
    draft, prompts = Draft(), [f"Request {number} is about something else. " * 6 for number in range(others)]
    draft.off()
    for text in (*prompts, prompt):
        draft.ask(prompt=text)
    draft.server().on()
    for text in (prompt, *prompts):
        draft.ask(prompt=text)
    draft.ask(whole("Something else.", cached=999), prompt=prompt)
    return draft


def test_only_the_steps_that_are_needed_stay():
    steps = [step(number) for number in range(100)]
    left = fewer_steps(steps, lambda trial: {3, 41, 42, 97} <= {step.exchange for step in trial})
    assert [step.exchange for step in left] == [3, 41, 42, 97]


def test_texts_shrink_alike_in_every_request_and_keep_what_the_fault_needs():
    text = " ".join(f"word{number}" for number in range(400))
    left = shorter_steps([step(1, text), step(2, f"{text} more")], lambda s: "word250 " in s[0].request.body["prompt"])
    first, second = (step.request.body for step in left)
    assert ("word250" in first["prompt"], len(first["prompt"].split()) < 30, first["max_tokens"]) == (True, True, 8)
    assert second["prompt"] == f"{first['prompt']} more"


def test_steps_in_turn_keep_the_order_in_which_they_ended():
    steps = [step(1, end_s=10), step(2, end_s=2.5), step(12)]
    in_turn = one_at_a_time(steps)
    assert ([step.exchange for step in in_turn], overlap(steps), overlap(in_turn)) == ([2, 1, 12], True, False)


def test_only_the_reference_that_is_needed_stays():
    steps = [replace(step(number), cold=number >= 20) for number in range(40)]
    left = fewer_references(steps, lambda trial: steps[33] in trial)
    assert left == [*steps[:20], steps[33]]


def test_a_failure_that_needs_no_concurrency_loses_it():
    draft = two_servers(others=0)
    draft.exchanges[-1]["start_s"] = draft.exchanges[-2]["start_s"] + 0.05
    draft.exchanges[-1]["end_s"] += 1
    draft.tick(2)
    shrunk, _ = shrink(draft, *faulty("stale-block"), "--without", "switch")
    assert not overlap(shrunk.steps)


def test_a_round_keeps_shared_openings_shared_and_shares_none_with_another_round():
    def opening(text, mark):
        return for_round({"messages": [{"role": "user", "content": text}]}, mark, None)["messages"][0]["content"]

    assert opening("Notes on rivers", "a")[:9] == opening("Notes on hills", "a")[:9]
    assert len({opening(text, mark)[:6] for text in ("Notes on", "Letters on") for mark in "ab"}) == 4


@pytest.mark.slow
@pytest.mark.parametrize("lacking", [(), ("switch",), ("switch", "salt", "flush")])
def test_a_suites_own_failure_shrinks_however_the_server_is_made_cold(lacking):
    options = [word for feature in lacking for word in ("--without", feature)]
    shrunk, _ = shrink(two_servers(), *faulty("stale-block"), *options)
    assert len(shrunk.steps) == 2
    assert len(shrunk.steps[0].request.body["messages"][0]["content"]) < len(PROMPT)


def test_an_intermittent_fault_gets_several_rounds(monkeypatch):
    import kv  # the simulator's

    hits, spoil = count(), kv.Sequence.spoil
    monkeypatch.setattr(kv.Sequence, "spoil", lambda *given: None if next(hits) % 3 else spoil(*given))
    shrunk, _ = shrink(two_servers(others=0), *faulty("stale-block"))
    assert (len(shrunk.steps), shrunk.rounds >= 3) == (2, True)


def test_it_says_so_when_the_failure_does_not_come_back():
    with pytest.raises(NotReproduced, match="didn't come back"):
        shrink(two_servers(others=0))


def test_it_keeps_to_its_time():
    with pytest.raises(NotReproduced) as refusal:
        shrink(two_servers(others=0), *faulty("stale-block"), "--decode-ms", 50, seconds=0.01)
    assert "time ran out" in refusal.value.advice


def test_a_requests_text_stays_data_in_the_script(tmp_path):
    shrunk, target = shrink(two_servers(HOSTILE, others=0), *faulty("stale-block"))
    write_script(tmp_path / "small.py", shrunk, target.engine, target.model)
    show = "import json, small; print(json.dumps(small.CASE['steps'][0]['body']))"
    loaded = subprocess.check_output([sys.executable, "-c", show], cwd=tmp_path)
    assert (json.loads(loaded), (tmp_path / "escaped").exists()) == (shrunk.steps[0].request.body, False)
    assert "'''" in shrunk.steps[0].request.body["messages"][0]["content"]


@pytest.mark.slow
@pytest.mark.parametrize("fault", ["stale-after-cancel", "session-leak", "flush-ignored", "tools-unparsed"])
def test_a_whole_run_shrinks_to_five_requests_or_fewer(fault):
    assert len(Qualified(*faulty(fault), "--context", 1024).shrunk().steps) <= 5
