import pytest

import receipt
from tests import support
from tests.drafts import CHAT, Draft, found, whole
from tests.recordings import Recording, record
from tests.servers import Scripted, simulator

pytestmark = pytest.mark.slow


def replay(folder, bundle, url, *options, status=0):
    done = support.receipt("replay", bundle, "--upstream", url, "-o", "again", *options, cwd=folder)
    assert done.returncode == status, done.stderr
    return Recording(folder / "again", done)


def test_order_overlap_labels_and_dropped_streams_are_kept(tmp_path):
    with simulator("--decode-ms", 5) as url:
        first = record(
            tmp_path,
            "receipt mark --mode on\nreceipt probe cancel\nreceipt probe needle --depths 50",
            "--upstream",
            url,
        )
    with simulator("--decode-ms", 5) as url:
        again = replay(tmp_path, first.path, url)
    columns = ("request_key", "outcome", "mode", "workload", "trial", "expected", "fingerprint")
    assert [[row[name] for name in columns] for row in again.rows] == [
        [row[name] for name in columns] for row in first.rows
    ]
    # A close has no kernel stamp, so on a busy machine the dropped stream can seem to outlast the start of its resend.
    assert max(row["live"] for row in again.rows) in (4, 5)
    assert [row["cached_tokens"] > 0 for row in again.rows[-4:]] == [False, False, True, False]
    assert (again.predicate["run"]["replay_of"], again.audit.counts["cancelled"]) == (first.audit.bundle, 1)
    assert support.receipt("diff", first.path, again.path).returncode == 0


def test_a_cold_replay_gives_references_to_a_suite_that_had_none(tmp_path):
    with simulator() as url:
        warm = record(tmp_path, "receipt probe dialog", "--upstream", url)
        cold = replay(tmp_path, warm.path, url, "--cold")
    assert (warm.audit.verdict, {row["cached_tokens"] for row in cold.rows}) == ("inconclusive", {0})
    audit = receipt.audit(warm.path, references=cold.path)
    assert (audit.verdict, audit.counts["exact"], audit.counts["cache_hits"]) == ("pass", 12, 9)
    with pytest.raises(receipt.ReceiptError, match="itself"):
        receipt.audit(warm.path, references=warm.path)


def test_a_cold_replay_that_was_not_cold_says_so(tmp_path):
    with simulator("--without", "switch") as url:
        cold = replay(tmp_path, Draft().pair().write(tmp_path / "first"), url, "--cold", status=1)
    assert ("answered from its cache" in cold.done.stderr, "fail:coldness" in found(cold.audit)) == (True, True)


def test_only_generation_routes_of_the_named_server_are_reached(tmp_path):
    with Scripted() as named, Scripted() as other:
        draft = Draft()
        for target in (
            f"{other.url}{CHAT}",
            f"//127.0.0.1:{other.port}{CHAT}",
            f"/../admin{CHAT}",
            "/admin/delete",
            CHAT,
        ):
            draft.exchange(target, {}, whole(), headers=[("Host", "elsewhere"), ("Authorization", "theirs")])
        draft.exchanges[-1]["address"] = f"127.0.0.1:{other.port}"
        replay(tmp_path, draft.write(policy="[record.pin_commands]\nx = 'touch ran'"), named.url)
    assert ([(r.target, r.headers["Authorization"]) for r in named.posts], other.requests) == ([(CHAT, None)], [])
    assert not (tmp_path / "ran").exists()


def test_a_request_that_lost_a_secret_is_left_out(tmp_path):
    draft = Draft()
    draft.ask(prompt="My key is REDACTED_SECRET_1_abcdef")
    draft.ask()
    with Scripted() as server:
        again = replay(tmp_path, draft.write(), server.url)
    assert (len(server.posts), "left out exchange 1" in again.done.stderr) == (1, True)


def test_a_replay_may_not_be_written_into_its_source(tmp_path):
    Draft().pair().write(tmp_path)
    assert "would spoil it" in replay(tmp_path, tmp_path, "http://127.0.0.1:1", status=2).done.stderr


def test_controls_give_a_verdict_on_a_suite_that_had_no_references_or_logprobs(tmp_path):
    with simulator("--noise", 1) as url:
        first = record(tmp_path, "receipt mark --mode on\nreceipt probe dialog --no-logprobs", "--upstream", url)
        again = replay(tmp_path, first.path, url, "--controls")
    candidates = [row["request_key"] for row in again.rows if row["workload"] == "dialog-256"]
    assert candidates == [row["request_key"] for row in first.rows]
    assert (first.audit.verdict != "pass", again.audit.verdict, again.audit.counts["controls"]) == (True, "pass", 16)


def test_controls_are_refused_at_once_where_they_cannot_work(tmp_path):
    bundle = Draft().pair().write(tmp_path / "first")
    with simulator("--without", "logprobs") as url:
        assert "leave out --cold" in replay(tmp_path, bundle, url, "--controls", "--cold", status=2).done.stderr
        again = replay(tmp_path, bundle, url, "--controls", status=1)
    assert ("needs the logprobs" in again.done.stderr, len(again.rows)) == (True, 1)
