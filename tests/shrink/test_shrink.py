"""`shrink` finds the least that fails, and says so when nothing does."""

import json
import runpy
import subprocess
import sys
import threading
from dataclasses import replace
from itertools import count

import pytest

from receipt.auditors import Finding
from receipt.send import client
from receipt.send.in_memory import InMemoryRun
from receipt.send.operations import Label, Request
from receipt.send.settings import Settings
from receipt.send.steps import Step, StepReader
from receipt.send.target import ServerLost, Target
from receipt.send.watchdog import Watchdog
from receipt.shrink import trial
from receipt.shrink.guesses import overlap, without_give_ups
from receipt.shrink.handover import Handover
from receipt.shrink.reproducer import Reply, for_round
from receipt.shrink.script import run_script, script_text
from receipt.shrink.search import fewer_references, fewer_steps, one_at_a_time, shorter_steps
from receipt.shrink.shrinking import NotReproduced, Shrinker
from tests.drafts import CHAT, PROMPT, Draft, whole
from tests.qualify.rehearsed import Qualified, faulty, skip_to_the_scene_for
from tests.send.failing import Failing, after, be_impatient, never, over_http
from tests.simulated import Simulator

HOSTILE = "'''\nopen('escaped', 'w') # \\''' \"\"\" \\ é \u2028 " * 8


def step(number, text="", start_s=None, end_s=None):
    request = Request({"prompt": text, "max_tokens": 64}, Label("", 0))
    return Step(number, request, number if start_s is None else start_s, end_s or number + 0.5)


def shrinker_of(server, seconds=600, restart=None, may_flush=True):
    target = Target("http://127.0.0.1:1", None, None, 600, InMemoryRun(server), may_flush)
    return Shrinker(target, Settings(0, seconds, may_flush), lambda message: None, restart), target


def shrink(draft, *options, seconds=600):
    shrinker, target = shrinker_of(Simulator(*options), seconds)
    shrinker.shrink(draft.audit())
    return shrinker.found[-1], target


BLIND = {
    "start_s": 0,
    "end_s": 0,
    "delay_s": 0,
    "path": CHAT,
    "body": {"messages": [{"role": "user", "content": "Hi"}]},
    "request": 0,
}
BLIND |= dict.fromkeys(("cold", "must_miss", "must_hit"), False)
STALE = faulty("stale-block")
TOKEN = "hf_" + "kQzXwVbNmLpRtYsDfGhJcEaUiOoPqWeRtZ"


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


def test_a_request_that_was_given_up_on_waits_for_its_reply():
    def dropped(number, after_s, workload=""):
        return replace(step(number), request=Request({}, Label(workload, 0), drop_after_s=after_s))

    kept = without_give_ups([dropped(1, 0.3), dropped(2, 19.9), dropped(3, 20.1, "_alive")], {2, 3})
    assert [(step.exchange, step.request.drop_after_s) for step in kept] == [(1, 0.3), (2, None)]


def test_the_script_reads_logprobs_that_come_as_pairs():
    cold, warm = (Reply(200, json.dumps({"top_logprobs": [[[7, logprob]]]})) for logprob in (-1.0, -1.5))
    assert warm.moved_from(cold) == (0.5, False)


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


def handed_over(draft, server, folder):
    with over_http(server) as http, Handover(http.url, None, None, Settings(0, 600), lambda message: None) as handover:
        return handover.shrink(draft.audit(), folder / "small.py"), folder / "small.py"


def status(script, server):
    with over_http(server) as http:
        return run_script(script, http.url, None).returncode


@pytest.mark.parametrize("lacking", [(), ("switch",), ("switch", "salt", "flush")])
def test_the_script_tells_a_fresh_faulty_server_from_a_healthy_one(tmp_path, lacking):
    options = [word for feature in lacking for word in ("--without", feature)]
    case, script = handed_over(two_servers(others=2), Simulator(*STALE, *options), tmp_path)
    assert (len(case.steps), len(case.steps[0].request.body["messages"][0]["content"]) < len(PROMPT)) == (2, True)
    assert [status(script, Simulator(*fault, *options)) for fault in (STALE, ())] == [1, 0]


def test_the_script_cannot_tell_where_a_step_gets_no_answer(tmp_path):
    _, script = handed_over(two_servers(others=0), Simulator(*STALE), tmp_path)
    assert [status(script, Failing(state, after(2), *STALE)) for state in (429, 401, 500, "dead")] == [2] * 4


def test_a_script_that_does_not_show_the_fault_is_not_handed_over(tmp_path, monkeypatch):
    monkeypatch.setattr("receipt.shrink.script._describe", lambda case, place, target: BLIND | {"number": place})
    monkeypatch.setattr("receipt.shrink.script._moves", lambda answers: [])
    case, script = handed_over(two_servers(others=0), Simulator(*STALE), tmp_path)
    assert (len(case.steps), script.exists()) == (2, False)


def test_no_credential_reaches_the_server_or_the_script(tmp_path):
    server = Failing(None, never, *STALE)
    _, script = handed_over(two_servers(f"Use HF_TOKEN={TOKEN} here. {PROMPT}", others=0), server, tmp_path)
    assert (TOKEN in script.read_text(), TOKEN in str(server.bodies)) == (False, False)


def test_ctrl_c_keeps_the_smallest_case_so_far(tmp_path, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr("receipt.shrink.shrinking.fewer_references", interrupt)
    _, script = handed_over(two_servers(others=0), Simulator(*STALE), tmp_path)
    assert status(script, Simulator(*STALE)) == 1


@pytest.mark.parametrize("answered", [0, 20])
@pytest.mark.parametrize(
    ("state", "said"), [("dead", "died"), ("stuck", "stuck"), (429, "limits our rate"), (401, "not authorised")]
)
def test_the_state_of_a_server_that_cannot_tell_is_named(monkeypatch, state, said, answered):
    be_impatient(monkeypatch)
    monkeypatch.setattr(trial, "BACK_OFF_S", (0,))
    monkeypatch.setattr("receipt.shrink.shrinking.LONGEST_GREETING_S", 0)
    audit, never_heard = two_servers(others=0), state == "stuck" and not answered
    shrinker, _ = shrinker_of(Failing(state, after(answered)), seconds=0.3 if never_heard else 600)
    with pytest.raises(ServerLost, match=said):
        shrinker.shrink(audit.audit())


def lost_run():
    draft = Draft().on()
    for text in ("One thing. " * 9, "The poison. " * 9, "Another thing. " * 9, "The last thing. " * 9):
        draft.ask(prompt=text)
    audit = draft.audit()
    audit.findings = [Finding("responses", "server-crashed", "fail", "It crashed.", exchanges=(4,))]
    return draft, audit


def poisoned(bodies):
    return "poison" in str(bodies[:-1]) and "last thing" in str(bodies[-1])


@pytest.mark.parametrize("state", ["dead", "stuck"])
def test_a_crash_or_a_hang_shrinks_to_the_requests_that_cause_it(monkeypatch, tmp_path, state):
    be_impatient(monkeypatch)
    (_draft, audit), server = lost_run(), Failing(state, poisoned)
    shrinker, target = shrinker_of(server, restart=server.restart)
    shrinker.shrink(audit)
    first, second = (step.request.body for step in shrinker.found[-1].steps)
    assert poisoned([first, second])
    (script := tmp_path / "small.py").write_text(script_text(shrinker.found[-1], target))
    assert [status(script, server) for server in (Failing("dead", poisoned), Simulator())] == [1, 0]


def test_a_crash_that_needs_the_very_prompts_comes_back(tmp_path):
    def is_unchanged(bodies):
        return "'The last thing. The last thing." in str(bodies[-1])

    (_draft, audit), server = lost_run(), Failing("dead", is_unchanged)
    shrinker, target = shrinker_of(server, restart=server.restart)
    shrinker.shrink(audit)
    (script := tmp_path / "small.py").write_text(script_text(shrinker.found[-1], target))
    assert [status(script, server) for server in (Failing("dead", is_unchanged), Simulator())] == [1, 0]


def test_a_server_that_dies_at_its_second_request_is_restarted_before_the_search():
    (_draft, audit), server = lost_run(), Failing("dead", after(1))
    shrinker, _ = shrinker_of(server, restart=server.restart)
    shrinker.shrink(audit)
    assert len(shrinker.found[-1].steps) == 1


def test_the_script_waits_as_long_as_the_run_did_and_the_search_for_a_part_of_that(monkeypatch, tmp_path):
    limits_s = []
    monkeypatch.setattr(client, "Watchdog", lambda give_up, most_s: limits_s.append(most_s) or Watchdog(give_up))
    (draft, _), server = lost_run(), Failing("dead", poisoned)
    draft.exchanges[-1]["end_s"] = draft.exchanges[-1]["start_s"] + 100
    draft.tick(200)
    audit = draft.audit()
    audit.findings = [Finding("responses", "server-stuck", "fail", "It hung.", exchanges=(4,))]
    shrinker, target = shrinker_of(server, restart=server.restart)
    shrinker.shrink(audit)
    (script := tmp_path / "small.py").write_text(script_text(shrinker.found[-1], target))
    assert (runpy.run_path(script)["CASE"]["patience_s"], limits_s[-1]) == pytest.approx((100, 20))


@pytest.mark.parametrize(("second_start_s", "rounds"), [(1.2, 100), (2, 12)])
def test_the_script_tries_a_race_many_times(tmp_path, second_start_s, rounds):
    steps = [step(1), step(2, start_s=second_start_s)]
    case = trial.FailingCase(steps, [], 1, trial.Failure([trial.LOST], "", None), steps[0].request, 0.05)
    (script := tmp_path / "small.py").write_text(script_text(case, shrinker_of(Simulator())[1]))
    assert runpy.run_path(script)["CASE"]["rounds"] == rounds


def test_a_limit_on_the_patience_overrules_what_the_speed_predicts():
    gave_up, request = threading.Event(), step(1).request
    watchdog = Watchdog(lambda silent_s: gave_up.set(), most_s=0)
    watchdog._reply_token_s = 1000
    with watchdog.watching(request):
        assert gave_up.wait(60)


def test_a_crash_does_not_end_the_search_for_a_wrong_reply():
    sent = count()
    server = Failing("dead", lambda bodies: PROMPT[20:60] in str(bodies[-1]) and next(sent) == 0, *STALE)
    draft, said = two_servers(), []
    target = Target("http://127.0.0.1:1", None, None, 600, InMemoryRun(server), True)
    (shrinker := Shrinker(target, Settings(0, 600, True), said.append, server.restart)).shrink(draft.audit())
    assert (len(shrinker.found[-1].steps), "met another fault" in said[-1]) == (2, True)


def test_a_request_that_came_during_another_ones_prompt_keeps_its_distance():
    draft = Draft().on()
    draft.ask(), draft.ask()
    draft.exchanges[-1]["start_s"] = draft.exchanges[-2]["start_s"] + 0.004
    run = draft.audit().case.run
    steps = StepReader(run, shrinker_of(Simulator())[1]).steps(run.generations)
    assert [step.delay_s for step in steps] == [0, pytest.approx(0.004)]


def test_a_crash_of_a_server_that_is_not_ours_ends_the_search_with_that_case():
    (_draft, audit), (shrinker, _) = lost_run(), shrinker_of(Failing("dead", poisoned))
    with pytest.raises(ServerLost, match="came back"):
        shrinker.shrink(audit)
    assert len(shrinker.found) == 1


def test_nothing_is_flushed_without_leave():
    server = Failing(None, never, *STALE, "--without", "switch", "--without", "salt")
    draft = two_servers(others=0)
    draft.servers[-1]["engine"] = "simulator"
    draft.exchange("/flush_cache", {}, {"success": True})
    draft.ask()
    draft.ask(whole("Something else.", cached=999))
    shrinker_of(server, may_flush=False)[0].shrink(draft.audit())
    assert "/flush_cache" not in server.paths


@pytest.mark.slow
def test_an_intermittent_fault_gets_several_rounds(monkeypatch):
    import kv  # the simulator's

    hits, spoil = count(), kv.Sequence.spoil
    monkeypatch.setattr(kv.Sequence, "spoil", lambda *given: None if next(hits) % 3 else spoil(*given))
    shrunk, _ = shrink(two_servers(others=0), *faulty("stale-block"))
    assert (len(shrunk.steps), shrunk.rounds >= 3) == (2, True)


def test_it_says_so_when_the_failure_does_not_come_back(monkeypatch):
    monkeypatch.setattr("receipt.shrink.shrinking.ROUNDS", (1,))
    with pytest.raises(NotReproduced, match="didn't come back"):
        shrink(two_servers(others=0))


def test_it_keeps_to_its_time():
    with pytest.raises(NotReproduced) as refusal:
        shrink(two_servers(others=0), *faulty("stale-block"), "--decode-ms", 50, seconds=0.01)
    assert "time ran out" in refusal.value.advice


def test_a_requests_text_stays_data_in_the_script(tmp_path):
    shrunk, target = shrink(two_servers(HOSTILE, others=0), *faulty("stale-block"))
    (tmp_path / "small.py").write_text(script_text(shrunk, target))
    show = "import json, small; print(json.dumps(small.CASE['steps'][0]['body']))"
    loaded = subprocess.check_output([sys.executable, "-c", show], cwd=tmp_path)
    assert (json.loads(loaded), (tmp_path / "escaped").exists()) == (shrunk.steps[0].request.body, False)
    assert "'''" in shrunk.steps[0].request.body["messages"][0]["content"]


@pytest.mark.slow
@pytest.mark.parametrize("fault", ["stale-after-cancel", "session-leak", "flush-ignored", "tools-unparsed"])
def test_a_whole_run_shrinks_to_five_requests_or_fewer(monkeypatch, fault):
    if fault != "stale-after-cancel":  # One run of every scene shows that the search copes with its length.
        skip_to_the_scene_for(monkeypatch, fault)
    assert len(Qualified(*faulty(fault), "--context", 1024).shrunk().steps) <= 5
