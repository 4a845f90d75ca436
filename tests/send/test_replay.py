import pytest

import receipt
from receipt.replay.replaying import Replay, selection
from receipt.schemas.engines import engines
from receipt.send.client import Client
from receipt.send.in_memory import InMemoryRun
from receipt.send.steps import StepReader
from receipt.send.target import SendError, Target
from tests import support
from tests.drafts import CHAT, PROMPT, Draft, whole
from tests.recordings import Recording, record
from tests.send.failing import Failing, never
from tests.servers import Scripted, simulator


class Replayed:
    """A draft, replayed to the simulator in this process."""

    def __init__(self, draft, *options, may_flush=False, engine=None):
        self.server, self.said, self.run = Failing(None, never, *options), [], draft.audit().case.run
        self.draft = draft  # which owns the folder of its bundle
        self.memory = InMemoryRun(self.server)
        self.target = Target("http://127.0.0.1:1", None, None, 60, self.memory, may_flush)
        self.target.engine = engine or self.target.engine
        reader = StepReader(self.run, self.target, None, may_flush)
        self.replay = Replay(Client(self.target, logprobs=False), reader, self.said.append)
        self.chosen = selection(self.run, None, False)

    def as_recorded(self):
        self.replay.as_recorded(self.chosen)
        return self


def replay(folder, bundle, url, *options, status=0):
    done = support.receipt("replay", bundle, "--upstream", url, "-o", "again", *options, cwd=folder)
    assert done.returncode == status, done.stderr
    return Recording(folder / "again", done)


def flushing():
    draft = Draft("simulator")
    draft.ask()
    draft.exchange("/flush_cache", {}, {"success": True})
    draft.ask(fields={"keep_alive": 0})
    draft.ask(fields={"adapters": "/some/file"})
    return draft


@pytest.mark.slow
def test_order_overlap_labels_and_dropped_streams_are_kept(tmp_path):
    with simulator("--decode-ms", 5) as url:
        suite = "receipt mark --mode on\nreceipt probe cancel\nreceipt probe needle --depths 50"
        first = record(tmp_path, suite, "--upstream", url)
    with simulator("--decode-ms", 5) as url:
        again = replay(tmp_path, first.path, url)
    columns = ("request_key", "outcome", "mode", "workload", "trial", "expected", "fingerprint")
    assert [[row[name] for name in columns] for row in again.rows] == [
        [row[name] for name in columns] for row in first.rows
    ]
    # A close has no kernel stamp, so on a busy machine the dropped stream can seem to outlast the start of its resend.
    assert max(row["live"] for row in again.rows) in (4, 5)
    assert [row["cached_tokens"] > 0 for row in again.rows[-4:]] == [False, False, True, False]
    assert len(again.audit.case.run.flushes) == 3  # The user's own key signed the first bundle.
    assert (again.predicate["run"]["replay_of"], again.audit.counts["cancelled"]) == (first.audit.bundle, 1)
    assert support.receipt("diff", first.path, again.path).returncode == 0


@pytest.mark.slow
def test_a_cold_replay_gives_references_to_a_suite_that_had_none(tmp_path):
    with simulator() as url:
        warm = record(tmp_path, "receipt probe dialog", "--upstream", url)
        cold = replay(tmp_path, warm.path, url, "--cold")
    assert (warm.audit.verdict, {row["cached_tokens"] for row in cold.rows}) == ("inconclusive", {0})
    audit = receipt.audit(warm.path, references=cold.path)
    assert (audit.verdict, audit.counts["exact"], audit.counts["cache_hits"]) == ("pass", 12, 9)
    with pytest.raises(receipt.ReceiptError, match="itself"):
        receipt.audit(warm.path, references=warm.path)


@pytest.mark.slow
def test_a_strangers_bundle_reaches_only_the_generation_routes_of_the_named_server(tmp_path):
    with Scripted() as named, Scripted() as other:
        draft = Draft("simulator")
        draft.exchange("/flush_cache", {}, {"success": True})
        unsafe = f"{other.url}{CHAT}", f"//127.0.0.1:{other.port}{CHAT}", f"/../admin{CHAT}", "/admin/delete"
        for target in (CHAT, *unsafe):
            draft.exchange(target, {}, whole(), headers=[("Host", "elsewhere"), ("Authorization", "theirs")])
        draft.exchanges[1]["address"] = f"127.0.0.1:{other.port}"
        again = replay(tmp_path, draft.write(policy="[record.pin_commands]\nx = 'touch ran'"), named.url)
    assert ([(r.target, r.headers["Authorization"]) for r in named.posts], other.requests) == ([(CHAT, None)], [])
    assert ((tmp_path / "ran").exists(), "give --allow-flush" in again.done.stderr) == (False, True)


@pytest.mark.parametrize("allowed", [False, True])
def test_nothing_is_flushed_loaded_or_unloaded_without_leave(allowed):
    server = Replayed(flushing(), may_flush=allowed).as_recorded().server
    changes = "/flush_cache" in server.paths, "keep_alive" in str(server.bodies), "adapters" in str(server.bodies)
    assert (changes, server.bodies[1].get("cache_prompt")) == ((allowed,) * 3, None if allowed else False)


def test_a_body_is_sent_byte_for_byte():
    draft, body = Draft(), '{ "messages": [{"role": "user", "content": "\\u0041"}], "temperature": 0.00 }'
    draft.exchange(CHAT, body, whole())
    memory = Replayed(draft).as_recorded().memory
    assert memory.taped[-1].record(1, 0)["request"]["body"] == body


def test_a_request_that_lost_a_secret_is_left_out():
    draft = Draft()
    draft.ask(prompt="My key is REDACTED_SECRET_1_abcdef")
    draft.ask()
    again = Replayed(draft).as_recorded()
    assert (len(again.server.bodies), "left out exchange 1" in again.said[0]) == (1, True)


def test_a_cold_replay_whose_switch_does_nothing_says_so():
    again = Replayed(Draft().pair(), "--without", "switch")
    with pytest.raises(SendError, match="meant to be cold"):
        again.replay.cold(again.chosen)
    assert again.memory.audit().verdict == "fail"


def test_a_route_that_cannot_be_made_cold_does_not_fail_a_cold_replay():
    draft = Draft().pair()
    body = {"messages": [{"role": "user", "content": PROMPT}], "max_tokens": 8, "temperature": 0}
    draft.exchange("/v1/messages", body, whole())
    again = Replayed(draft, may_flush=True, engine=engines()["llama.cpp"])
    again.replay.cold(again.chosen)
    assert ("no way to answer exchange 3 cold" in again.said[0], again.memory.audit().verdict != "fail") == (True, True)


def test_controls_give_a_verdict_on_a_suite_that_had_no_references_or_logprobs():
    draft = Draft().on()
    for _ in range(2):
        draft.ask(fields={"max_tokens": 12})
    again = Replayed(draft, "--noise", 1)
    again.replay.with_controls(again.run, again.chosen)
    audit = again.memory.audit()
    assert (audit.verdict, audit.counts["controls"] >= 16) == ("pass", True)
    assert again.run.generations[0].asked.key in {hit.asked.key for hit in audit.case.hits}


def test_controls_are_refused_at_once_where_they_cannot_work():
    again = Replayed(Draft().pair(), "--without", "logprobs")
    with pytest.raises(SendError, match="needs the logprobs"):
        again.replay.with_controls(again.run, again.chosen)
    assert len(again.server.bodies) == 1


@pytest.mark.parametrize(("options", "said"), [([], "would spoil it"), (["--controls", "--cold"], "leave out --cold")])
def test_a_replay_that_cannot_work_is_refused(tmp_path, options, said):
    Draft().pair().write(tmp_path)
    assert said in replay(tmp_path, tmp_path, "http://127.0.0.1:1", *options, status=2).done.stderr
