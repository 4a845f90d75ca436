"""A server that agrees with itself may still be broken, and a healthy one may miss its cache."""

import json
import random
import re
import zlib
from itertools import count
from types import SimpleNamespace

import httpx
import pytest

from receipt.auditors import Finding
from receipt.qualify import early_stop, explore
from receipt.qualify.stage import Scene
from receipt.send.cold import Cold
from receipt.send.factory import Kind
from receipt.send.in_memory import InMemoryRun
from tests.qualify.rehearsed import Qualified
from tests.simulated import Simulator


class Edited(httpx.BaseTransport):
    """The simulator behind something that changes the messages of a request."""

    def __init__(self, edit, *options):
        self._edit, self._server = edit, Simulator(*options)

    def handle_request(self, request):
        if not request.url.path.endswith("/chat/completions"):
            return self._server.handle_request(request)
        body = json.loads(request.read())
        body["messages"] = self._edit(body)
        return self._server.handle_request(httpx.Request("POST", request.url, json=body))


class Router(httpx.BaseTransport):
    def __init__(self, replicas, way="in turn"):
        self._replicas, self._way, self._turns, self._chance = replicas, way, count(), random.Random(0)

    def handle_request(self, request):
        number = 0
        if request.url.path.endswith("completions"):
            body = json.loads(request.read())
            opening = json.dumps(body.get("messages") or body["prompt"])[:128].encode()
            ways = {"in turn": next(self._turns), "by first block": zlib.crc32(opening)}
            number = ways.get(self._way, self._chance.randrange(60))
        return self._replicas[number % len(self._replicas)].handle_request(request)


def with_first_text(body, text):
    return [body["messages"][0] | {"content": text}, *body["messages"][1:]]


def only_the_end(body):
    words = body["messages"][0]["content"].split(" ")
    return with_first_text(body, " ".join(words[-256:] if len(words) > 1000 else words))


def without_passkeys(body):
    """The key still sways the reply, as it would that of a weak model."""
    text = body["messages"][0]["content"]
    sway = f" {zlib.crc32(text.encode())}" if "asskey" in text else ""
    return with_first_text(body, re.sub(r"[Pp]asskey( is|:) \d+", "", text) + sway)


@pytest.fixture(autouse=True)
def only_the_opening(monkeypatch):
    monkeypatch.setattr(explore, "CORE", [])
    monkeypatch.setattr(explore.Yardstick, "send_if_due", lambda _: None)
    monkeypatch.setattr(explore.KnownAnswers, "ask_longest", lambda *_: None)


def outcome(run):
    return run.audit.verdict, {finding.rule for finding in run.audit.findings if finding.check == "known_answers"}


def test_a_server_that_reads_only_the_end_of_a_long_prompt():
    assert outcome(Qualified(server=Edited(only_the_end))) == ("inconclusive", {"prompt-unread"})


def test_a_model_that_recalls_nothing_passes_and_is_said_not_to_be_shown_working():
    assert outcome(Qualified(server=Edited(without_passkeys))) == ("pass", {"model-not-shown"})


def test_a_server_that_gives_one_reply_to_everything():
    salad = Edited(lambda body: [{"role": "user", "content": "salad " * 100}])
    assert outcome(Qualified(server=salad)) == ("inconclusive", {"model-not-shown", "prompt-unread"})


def test_one_wrong_cold_reply_is_an_unstable_engine():
    cold_requests = count()

    def wrong_once(body):
        is_reference = body.get("cache_prompt") is False and "stop" not in body
        if is_reference and next(cold_requests) == 2:
            return [*body["messages"][:-1], {"role": "user", "content": "Copy nothing here:"}]
        return body["messages"]

    audit = Qualified(server=Edited(wrong_once), finishes=True).audit
    assert {(f.level, f.rule) for f in audit.findings if f.level != "warning"} == {("inconclusive", "engine-unstable")}


@pytest.mark.parametrize(("replicas", "way"), [(2, "in turn"), (4, "in turn"), (2, "at random")])
@pytest.mark.slow
def test_healthy_replicas_pass_and_are_given_no_capacity(monkeypatch, replicas, way):
    monkeypatch.setattr(explore, "CORE", [Scene("churn")])
    servers = [Simulator("--context", 1024, "--entries", 1000) for _ in range(replicas)]
    run = Qualified(server=Router(servers, way))
    assert (run.audit.verdict, run.explorer.stage.capacity) == ("pass", None)
    assert way != "in turn" or run.explorer.stage.features.sendings == replicas


@pytest.mark.parametrize("way", ["in turn", "by first block"])
def test_one_replica_that_reads_only_the_end(way):
    run = Qualified(server=Router([Simulator(), Edited(only_the_end)], way))
    assert outcome(run) == ("inconclusive", {"prompt-unread"})


def test_a_run_ends_soon_after_it_has_failed(monkeypatch):
    monkeypatch.setattr(early_stop, "AUDITED_AFTER_S", (0,))
    healthy, faulty = (Qualified(*fault, stops_at_failure=True) for fault in ((), ("--fault", "stale-block")))
    workloads = [{answer.request.label.workload for answer in run.client.answers} for run in (healthy, faulty)]
    assert (faulty.audit.verdict, ["dialog" in sent for sent in workloads]) == ("fail", [True, False])


@pytest.mark.slow
@pytest.mark.parametrize(("fault", "verdict"), [((), "pass"), (("--fault", "branch-overwrites"), "fail")])
def test_a_small_cache_with_no_switch_is_made_cold_by_other_prompts(fault, verdict):
    bare = [word for feature in ("name", "switch", "salt", "flush") for word in ("--without", feature)]
    run = Qualified(*bare, "--entries", 10, "--min-tokens", 1, *fault)
    assert (run.explorer.stage.features.cold, run.audit.verdict) == (Cold.DISPLACEMENT, verdict)


class StockSGLang(httpx.BaseTransport):
    """The simulator, changed as SGLang's source says that it answers without a cache report or a tool-call parser."""

    def __init__(self):
        self._server = Simulator(
            "--fault", "tools-unparsed", "--without", "switch", "--without", "metrics", "--context", 1024
        )

    def handle_request(self, request):
        response = self._server.handle_request(request)
        text = response.read().decode().replace("receipt-simulator", "sglang")
        asked = b'"return_cached_tokens_details":true' in request.read()
        lines = []
        for line in text.split("\n"):
            if '"cached_tokens"' in line:
                event = json.loads(line.removeprefix("data: "))
                cached = event["usage"].pop("prompt_tokens_details")["cached_tokens"]
                if cached and asked:
                    event["sglext"] = {"cached_tokens_details": {"device": cached, "host": 0}}
                line = line[: line.index("{")] + json.dumps(event)
            lines.append(line)
        kind = {"Content-Type": response.headers.get("Content-Type", "application/json")}
        return httpx.Response(response.status_code, headers=kind, stream=httpx.ByteStream("\n".join(lines).encode()))


def test_sglang_at_its_default_flags(monkeypatch):
    monkeypatch.setattr(explore, "CORE", [Scene("twins", Kind.TOOLS)] * 3)
    audit = Qualified(server=StockSGLang(), may_flush=False).audit
    advice = " ".join(finding.advice for finding in audit.findings)
    assert (audit.verdict, "--tool-call-parser" in advice) == ("pass", True)


class OldMlx(httpx.BaseTransport):
    """The simulator as mlx-lm 0.28 answers: it keeps one prompt, and counts only the tokens that it computed."""

    def __init__(self, *options):
        lacking = [word for feature in ("name", "switch", "salt", "flush") for word in ("--without", feature)]
        self._server = Simulator(*lacking, "--entries", 1, "--min-tokens", 1, "--context", 1024, *options)

    def handle_request(self, request):
        response = self._server.handle_request(request)
        if not request.url.path.endswith("completions") or json.loads(request.read()).get("stream"):
            return response
        reply = json.loads(response.read()) | {"system_fingerprint": "0.28.0-0.29.1-Linux-6.1"}
        for token in (reply["choices"][0].get("logprobs") or {}).get("content", ()):
            token["top_logprobs"] = []
        usage = reply["usage"]
        usage["prompt_tokens"] -= usage.pop("prompt_tokens_details")["cached_tokens"]
        usage["total_tokens"] = usage["prompt_tokens"] + usage["completion_tokens"]
        return httpx.Response(200, headers=response.headers, stream=httpx.ByteStream(json.dumps(reply).encode()))


@pytest.mark.parametrize(("fault", "verdict"), [((), "pass"), (("--fault", "stale-block"), "fail")])
def test_an_engine_that_counts_only_what_it_computed(monkeypatch, fault, verdict):
    monkeypatch.setattr(explore, "CORE", [Scene("cancel-extend")])
    monkeypatch.setattr(explore.KnownAnswers, "ask_long", lambda *_: None)
    run = Qualified(server=OldMlx(*fault))
    assert (run.audit.verdict, {hit.cached.source for hit in run.audit.case.hits}) == (verdict, {"shortfall"})
    assert any(answer.request.drop for answer in run.client.answers)  # although its streams lack logprobs


@pytest.mark.parametrize(("check", "stops"), [("exactness", True), ("drift", False)])
def test_a_run_ends_early_only_on_a_failure_that_the_machines_load_cannot_excuse(monkeypatch, check, stops):
    audit = SimpleNamespace(case=None, findings=[Finding(check, "a-rule", "fail", "It failed.")])
    monkeypatch.setattr(InMemoryRun, "audit", lambda _: audit)
    client = SimpleNamespace(target=SimpleNamespace(transport=InMemoryRun()))
    assert early_stop.EarlyStop(client, SimpleNamespace(seconds=60, elapsed_s=11)).has_failed() == stops
