"""The client tells a server that is stuck or dead from one that is slow, and leaves the evidence."""

import threading
import time
from contextlib import suppress

import pytest

from receipt.send import watchdog
from receipt.send.client import Client, Stopped
from receipt.send.controlled import ControlledRun
from receipt.send.operations import Answer, Label, Request
from receipt.send.target import SendError, ServerLost
from tests.send.failing import Failing, after, be_impatient
from tests.servers import wait_until


@pytest.fixture
def impatient(monkeypatch):
    be_impatient(monkeypatch)


def ask(client, text="Hello there."):
    return client.chat([{"role": "user", "content": text}], 4, Label("w", 1))


def workloads(client):
    return [answer.request.label.workload for answer in client.answers]


def started(server):
    ask(client := Client(server.target(), logprobs=False))
    return client


@pytest.mark.parametrize(
    ("state", "said", "sent"),
    [("stuck", "stuck", 1), ("pinging", "stuck", 1), ("dead", "died", 1), (500, "fails even", 3)],
)
def test_a_lost_server_is_named_after_one_witness(impatient, state, said, sent):
    client = started(Failing(state, after(1)))
    with pytest.raises(ServerLost, match=said):
        [ask(client) for _ in range(5)]
    assert workloads(client)[1:] == ["w"] * sent + ["_alive"]


def test_a_request_that_hangs_once_is_sent_again(impatient):
    client = started(Failing("stuck", lambda bodies: len(bodies) == 2, lasts=False))
    assert (ask(client).complete, workloads(client)) == (True, ["w", "w", "_alive", "w"])


def test_a_request_that_hangs_twice_ends_the_run(impatient):
    client = started(Failing("stuck", lambda bodies: "poison" in str(bodies[-1]), lasts=False))
    with pytest.raises(ServerLost, match="hung twice"):
        ask(client, "poison")


@pytest.mark.parametrize("status", [400, 429])
def test_refusals_are_no_sign_of_a_lost_server(status):
    client = started(Failing(status, after(1)))
    assert [ask(client).status for _ in range(5)] == [status] * 5


@pytest.mark.parametrize(
    ("cached", "completion", "asked", "least_s"),
    [
        (0, 10, {"prompt": "word " * 20_000, "stream": True}, 10),  # a prompt that is ten times as long
        (1999, 10, {"prompt": "word " * 2000, "stream": True}, 1000),  # A hit says nothing of how fast a prefill is.
        (0, 10, {"prompt": "word", "max_tokens": 4000}, 400),  # A long reply that comes whole is silent throughout.
    ],
)
def test_a_quick_reply_does_not_make_it_impatient_with_more_work(cached, completion, asked, least_s):
    quick = Answer(Request({}, Label("", 0)), wall_s=1)
    quick.reply.ended, quick.reply.prompt_tokens = True, 2000
    quick.reply.cached_tokens, quick.reply.completion_tokens = cached, completion
    dog = watchdog.Watchdog(lambda silent_s: None)
    dog.learn(quick)
    assert least_s <= dog._cost_s(Request(asked, Label("", 0))) < 4 * least_s


@pytest.mark.parametrize("stuck", [True, False])
def test_at_the_deadline_only_a_stuck_server_is_lost(impatient, stuck):
    server = Failing("stuck", lambda bodies: stuck and len(bodies) > 1, "--decode-ms", 20)
    client = started(server)

    def keep_asking():
        with suppress(Stopped, ServerLost):
            for _ in range(1000):
                ask(client)
                time.sleep(0.001)

    threading.Thread(target=keep_asking, daemon=True).start()
    wait_until(lambda: len(server.bodies) > 1)
    client.stop_once_heard()
    assert bool(client.lost) == stuck


def test_references_that_are_refused_are_not_asked_for_without_end():
    refuses = Failing(400, lambda bodies: bodies[-1].get("cache_prompt") is False, lasts=False)
    client = Client(refuses.target(), logprobs=True)
    controlled = ControlledRun(client, 0)
    with pytest.raises(SendError, match="refused 8 cold references"):
        controlled.planner.send_new_prompts(50, 96)
    assert client.sent < 25
