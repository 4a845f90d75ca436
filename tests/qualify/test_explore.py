"""`qualify` finds out what a server can do, passes a healthy one and catches a faulty one."""

import json
from dataclasses import replace

import pytest

from receipt.auditors.for_reports import Condition
from receipt.qualify import explore
from receipt.qualify.churn import churn
from receipt.qualify.stage import Scene
from receipt.schemas.engines import engines
from receipt.send import calibration
from receipt.send.budget import TimeBudget
from receipt.send.client import Client
from receipt.send.cold import Cold
from receipt.send.factory import Kind, PromptFactory
from receipt.send.features import FeatureFinder
from receipt.send.own_traffic import answered_requests, greedy_requests
from receipt.send.settings import Settings
from receipt.send.steps import StepReader
from receipt.send.target import NoVerdict
from tests.drafts import Draft, found
from tests.qualify.rehearsed import PROMISES, Qualified, core_of, faulty, skip_to_the_scene_for
from tests.simulated import FAULTS, Simulator

SMALL = ("--context", 400)  # which keeps every prompt short, and the run quick


def without(*features):
    return [word for feature in features for word in ("--without", feature)]


def test_a_healthy_server_passes_under_every_condition():
    run = Qualified()
    # A healthy engine computes every position for prompt logprobs, so those requests never hit.
    missed = {reach.condition: reach.compared > 0 for reach in run.audit.case.conditions if not reach.hits}
    assert (run.audit.verdict, missed) == ("pass", {Condition.PROMPT_LOGPROBS: True})
    survived, evicted = run.explorer.stage.capacity
    assert survived <= 32 * run.explorer.stage.features.shortest <= evicted  # the simulator keeps 32 prompts


@pytest.mark.slow
@pytest.mark.parametrize("fault", FAULTS)
def test_each_fault_is_caught(monkeypatch, fault):
    skip_to_the_scene_for(monkeypatch, fault)
    assert Qualified(*faulty(fault), policy=PROMISES.get(fault, ""), until_caught=True).audit.verdict == "fail"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "cold"),
    [
        ([*without("name", "switch"), "--block-tokens", 16], Cold.SALT),
        (without("name", "switch", "salt"), Cold.FLUSH),
        ([*without("name", "switch", "salt", "flush"), "--min-tokens", 1], Cold.FIRST_SIGHT),
        (["--cache", "live"], Cold.SWITCH),
        (["--cache", "snapshots", "--min-tokens", 200], Cold.SWITCH),
    ],
)
def test_other_healthy_servers_pass(options, cold):
    run = Qualified(*options, "--context", 2048, most_requests=400)
    assert (run.audit.verdict, run.explorer.stage.features.cold) == ("pass", cold)


@pytest.mark.slow
def test_a_guest_on_a_bare_server_keeps_to_its_limits_and_still_catches_a_fault():
    bare = without("name", "switch", "salt", "logprobs", "tokenizer")
    run = Qualified(*bare, *SMALL, "--fault", "branch-overwrites", may_flush=False, most_in_flight=3)
    recorded = run.audit.case.run
    assert ("fail:exactness" in found(run.audit), recorded.flushes) == (True, [])
    assert max(generation.history.live for generation in recorded.generations) <= 3


@pytest.mark.slow
def test_counts_come_from_the_counters_where_replies_have_none():
    run = Qualified(*without("counts", "switch"), *SMALL, "--block-tokens", 128, may_flush=False)
    assert (run.audit.verdict, run.explorer.stage.features.block) == ("pass", 128)
    assert {hit.cached.source for hit in run.audit.case.hits} == {"counters"}


@pytest.mark.parametrize(
    ("options", "advice"),
    [
        (["--cache", "off"], "--cache prefix"),
        (without("name", "counts", "metrics"), "cached_tokens"),
        ([*without("name", "switch", "salt"), "--noise", 1], "--allow-flush"),
    ],
)
def test_it_stops_at_once_where_no_verdict_is_possible(options, advice):
    run = Qualified(*options, *SMALL, may_flush=False)
    assert (run.audit.verdict, advice in run.refusal.explain(), run.client.sent < 18) == ("inconclusive", True, True)


@pytest.mark.slow
def test_it_starts_from_recorded_requests():
    draft, prompt = Draft(), "Our own traffic asks about the harbour and its boats. " * 6
    draft.ask(prompt=prompt, fields={"temperature": 0.8, "max_tokens": 5000})
    draft.ask(prompt="The key is REDACTED_SECRET_1, " * 20)
    own = draft.audit().case.run
    recorded = greedy_requests(StepReader(own, Simulator().target()), answered_requests(own))
    assert [(request.body["temperature"], request.body["max_tokens"]) for request in recorded] == [(0, 64)]
    run = Qualified(*SMALL, recorded=recorded)
    ours = [answer for answer in run.client.answers if prompt in json.dumps(answer.request.body)]
    assert (run.audit.verdict, [answer.hit for answer in ours]) == ("pass", [False, True, False])


@pytest.mark.slow
def test_a_noisy_server_gets_controls_and_passes_while_a_stale_block_fails():
    healthy, stale = Qualified("--noise", 1), Qualified("--noise", 1, *faulty("stale-block"), until_caught=True)
    assert (healthy.audit.verdict, stale.audit.verdict) == ("pass", "fail")
    assert healthy.audit.counts["within_noise"] > 0


def test_latecomers_arrive_during_a_long_prefill(monkeypatch):
    core_of(monkeypatch, Scene("latecomers", tokens=3072))
    sent = sent_in("latecomers", Qualified("--prefill-us", 300))
    assert [answer.hit for answer in sent] == [False, False, False, False, True, True]
    for load, *late in (sent[:3], sent[3:]):
        assert all(load.prompt_tokens > 4 * a.prompt_tokens and a.start_s < load.start_s + load.wall_s for a in late)


def sent_in(workload, run):
    answers = [answer for answer in run.client.answers if answer.request.label.workload == workload]
    return sorted(answers, key=lambda answer: answer.start_s)


def test_a_flood_has_mixed_lengths_up_to_what_the_context_holds(monkeypatch):
    core_of(monkeypatch, Scene("flood", tokens=1 << 20, width=8))
    run = Qualified()
    lengths = [answer.prompt_tokens for answer in sent_in("flood", run)]
    room = run.explorer.planner.context / run.explorer.stage.features.stated.slots
    assert (len(lengths), 0.7 * room < max(lengths) < room, max(lengths) > 1.3 * min(lengths)) == (16, True, True)


def test_a_late_branch_comes_after_other_prompts(monkeypatch):
    core_of(monkeypatch, Scene("late-branch", tokens=512))
    hits = [answer.hit for answer in sent_in("late-branch", Qualified())]
    assert (hits.count(True), hits[-2:]) == (2, [False, True])


def test_bare_prompts_list_as_many_tokens_as_chats_so_that_one_canary_serves_both(monkeypatch):
    core_of(monkeypatch, Scene("repeat"), Scene("cut-back"))
    run = Qualified(*SMALL)
    asked = {a.request.path: a.request.body for a in sent_in("repeat", run) + sent_in("cut-back", run)}
    assert asked["/v1/completions"]["logprobs"] == asked["/v1/chat/completions"]["top_logprobs"]


def measured(run, kind):
    return getattr(run.audit.case.noise.distances, kind)


def test_on_a_noisy_server_each_adapter_gets_controls_of_its_own(monkeypatch):
    monkeypatch.setattr(explore, "CORE", [Scene("twins", Kind.ADAPTER)])
    monkeypatch.setattr(calibration, "SHARE_OF_TIME", 0)
    run = Qualified("--noise", 1, *SMALL)
    of_hits, of_controls = (
        {found.generation.asked.model for found in measured(run, kind)} for kind in ("pairs", "controls")
    )
    assert (len(of_hits) > 1, of_hits - of_controls) == (True, set())


@pytest.mark.parametrize(("noise", "verdict"), [(0.3, "pass"), (3, "inconclusive")])
def test_canaries_are_not_sent_without_end(monkeypatch, noise, verdict):
    monkeypatch.setattr(explore, "CORE", [Scene("repeat")] * 4)
    monkeypatch.setattr(calibration, "SHARE_OF_TIME", 0)
    run = Qualified("--noise", noise, *SMALL)
    assert (4 <= len(measured(run, "canaries")) < 12, run.audit.verdict) == (True, verdict)


def test_a_server_that_seems_too_slow_is_still_tried_with_a_prompt_longer_than_its_block():
    client = Client(Simulator(*SMALL, "--block-tokens", 128).target(), logprobs=True)
    features = FeatureFinder(client, PromptFactory(client, 0), TimeBudget(0), Settings(0, 0)).features()
    assert 128 < features.shortest < 256


def test_a_seed_whose_prompts_are_still_cached_gets_others():
    server = Simulator(*without("name", "switch", "salt"), *SMALL, "--entries", 1000)

    def look():
        client = Client(server.target(), logprobs=True)
        return FeatureFinder(client, PromptFactory(client, 7), TimeBudget(36_000), Settings(7, 36_000)).features()

    assert look().cold is look().cold is Cold.FIRST_SIGHT


@pytest.mark.parametrize("logged", ['msg="loading cache slot" id=0 cache=0 prompt=90 used=0', "listening"])
def test_counts_that_only_a_log_has_are_looked_for_there(tmp_path, logged):
    (log := tmp_path / "server.log").write_text(logged)
    client = Client(Simulator(*without("counts", "metrics"), *SMALL).target(), logprobs=True)
    client.target.engine = replace(engines()["Ollama"], flush=client.target.engine.flush)
    look = FeatureFinder(
        client, PromptFactory(client, 0), TimeBudget(36_000), Settings(0, 36_000, may_flush=True, logs=[str(log)])
    )
    if "used" in logged:
        assert (look.features().cold, look.features().has_counts) == (Cold.FLUSH, False)
    else:
        with pytest.raises(NoVerdict) as refusal:
            look.features()
        assert all(needed in refusal.value.explain() for needed in ("OLLAMA_DEBUG=1", "--log", "--allow-flush"))


def test_a_miss_after_less_traffic_than_a_prompt_has_survived_is_no_capacity(monkeypatch):
    monkeypatch.setattr(explore, "CORE", [])
    stage = Qualified().explorer.stage
    stage.capacity, scene = (10**6, None), Scene("churn", tokens=stage.features.shortest)
    churn(stage, scene, stage.new(scene))
    assert stage.capacity == (10**6, None)
