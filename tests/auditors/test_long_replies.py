"""A long reply is read in pieces, gives the result that it gives when read whole, and takes little memory."""

import json
import tracemalloc

import pytest

import receipt
from receipt.auditors.bundle import long_json
from receipt.auditors.bundle.text import engine_json
from receipt.auditors.findings import Rejected
from receipt.auditors.for_senders import read_reply
from receipt.auditors.judge import distances
from receipt.auditors.run.run import Run
from receipt.schemas import limits
from receipt.schemas.compression import zstd
from tests.auditors.test_reader import refusal, reseal
from tests.bench.long_replies import parting_late, reply_parts
from tests.drafts import Draft, finding, scored, sse, whole
from tests.noisy import Experiment

TEXTS = [
    b'\xef\xbb\xbf { "a" : [ 1 , {"b": "],}\\"", "c": [ ]}, [[[[[[[[[2]]]]]]]]] ] , "" : { } , "a\\n": null } ',
    b'{"logprobs": {"content": [{"logprob": NaN}, {"logprob": -Infinity, "token": "\\ud83d \xff"}, null]}}',
    b'"only a string"',
]
BROKEN = [b"[1,]", b"[1, ,2]", b"[1 2]", b'{"a":1, }', b'{"a" 1}', b"[1}", b"[[1]", b'["a', b"[1] 2", b'{"data":[1, ]}']


@pytest.fixture
def short_pieces(monkeypatch):
    monkeypatch.setattr(long_json, "PIECE_BYTES", 3000)
    monkeypatch.setattr(limits, "RECORD_VALUES", 5000)


@pytest.mark.parametrize("size", [1, 5, 20, 1000])
def test_pieces_of_any_size_give_the_same_value(monkeypatch, size):
    monkeypatch.setattr(long_json, "PIECE_BYTES", size)
    for text in TEXTS:
        assert json.dumps(long_json.parse_in_pieces(text), default=list) == json.dumps(engine_json(text))
    for text in BROKEN:
        with pytest.raises(ValueError, match=r"."):
            json.dumps(long_json.parse_in_pieces(text), default=list)


@pytest.mark.parametrize("stream", [True, False])
def test_a_late_divergence_is_found_alike_in_pieces(request, stream):
    bundle = (draft := parting_late(100, stream)).write()
    at_once = receipt.audit(bundle)
    assert "at token 99" in finding(at_once, "exactness").message
    request.getfixturevalue("short_pieces")
    assert draft.audit().findings == at_once.findings


@pytest.mark.parametrize("stream", [True, False])
def test_two_long_replies_are_compared_in_four_times_the_size_of_one(tmp_path, monkeypatch, stream):
    monkeypatch.setattr(limits, "RECORD_VALUES", 100_000)
    monkeypatch.setattr(long_json, "PIECE_BYTES", 20_000)
    monkeypatch.setattr("receipt.auditors.bundle.reader.BLOCK_BYTES", 20_000)
    monkeypatch.setattr("receipt.auditors.dialects.streams.SPLIT_AT_ONCE_BYTES", 0)
    monkeypatch.setattr("receipt.auditors.run.logprobs.HASHED_AT_ONCE", 10)
    parting_late(2, stream).audit()  # so that the imports aren't counted
    bundle = parting_late(1000, stream).write(tmp_path)
    tracemalloc.start()
    try:
        verdict, (_, peak) = receipt.audit(bundle).verdict, tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert (verdict, peak < 4 * sum(map(len, reply_parts(1000, stream)))) == ("fail", True)


@pytest.mark.parametrize("entry", [-0.5, {"token": "a", "logprob": -0.5}])
def test_a_long_bare_list_of_logprobs_is_read(short_pieces, entry):
    for reply in (whole(choice={"logprobs": [entry] * 2000}), whole() | {"logprobs": [entry] * 2000}):
        tokens = read_reply("chat", json.dumps(reply).encode()).real_logprobs()
        assert [token.logprob for token in tokens] == [-0.5] * 2000


def test_a_long_batch_of_embeddings_is_read(short_pieces):
    body = json.dumps({"data": [{"index": n, "embedding": [n / 7] * 100} for n in range(100)]}).encode()
    assert [numbers[-1] for numbers in read_reply("scores", body).vectors.values()] == [n / 7 for n in range(100)]


@pytest.mark.parametrize("name", ["novel", "completion_probabilities"])
def test_other_long_lists_are_held_to_the_limit_on_values(short_pieces, name):
    with pytest.raises(Rejected, match="RECORD_VALUES"):
        read_reply("chat", json.dumps(whole() | {name: [[]] * 6000}).encode())


@pytest.mark.parametrize(
    ("limit", "event"),
    [
        ("REPLY_CHOICES", lambda n: {"choices": [{"index": n}]}),
        ("RECORD_VALUES", lambda n: {"x": [n] * 9, "choices": []}),
    ],
)
def test_small_events_cannot_add_up_past_a_limit(monkeypatch, limit, event):
    monkeypatch.setattr(limits, limit, 50)
    assert read_reply("chat", sse(*map(event, range(5))).encode()).unreadable is None
    assert limit in read_reply("chat", sse(*map(event, range(51))).encode()).unreadable


def test_a_reply_with_too_many_tokens_is_left_unread(monkeypatch):
    monkeypatch.setattr(limits, "REPLY_TOKENS", 2)
    audit = Draft().pair(scored(*[("a", -1.0, {})] * 2), scored(*[("a", -1.0, {})] * 3, cached=999)).audit()
    answer = audit.case.run.generations[1].answer
    assert (answer.outcome, "REPLY_TOKENS" in answer.problem) == ("unparsed", True)
    assert audit.verdict in ("fail", "inconclusive")


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [(b'"body"', b'"b\\u006fdy"', "escapes"), (b'"body"', b'"body":"","body"', "repeated"), (b"mill", b"\\x", "JSON")],
)
def test_a_long_line_must_mean_the_same_to_every_reader(tmp_path, short_pieces, old, new, said):
    bundle = Draft().pair(prompt="A mill. " * 1000).write(tmp_path)
    text = zstd.decompress((bundle / "exchanges.jsonl.zst").read_bytes()).replace(old, new, 1)
    assert said in refusal(reseal(bundle, "exchanges.jsonl.zst", zstd.compress(text)))


@pytest.mark.parametrize("route", ["chat", "text"])
def test_the_runner_up_gives_the_distances_that_reading_again_gives(monkeypatch, route):
    bundle = (experiment := Experiment(route, reply_tokens=40)).run(range(12), canary=None).draft.write()
    read_again, from_replies = [], Run.from_replies

    def counting(run, wanted, reduce):
        read_again[-1] += len(wanted)
        return from_replies(run, wanted, reduce)

    def largest():
        read_again.append(0)
        found = distances.measure([comparison.sides for comparison in case.compared], [case.run]).pairs
        return [distance.largest if distance.logprobs_explain else None for distance in found]

    case = receipt.audit(bundle).case
    assert len(case.compared) == len(experiment.replies)
    monkeypatch.setattr(Run, "from_replies", counting)
    quick = largest()
    monkeypatch.setattr(distances, "_top_two", lambda *_: None)
    assert quick == pytest.approx(largest(), abs=1e-6)
    assert read_again[0] < read_again[1]


@pytest.mark.parametrize(("rival", "verdict"), [(-9.0, "pass"), (-12.0, "fail")])
def test_an_alternative_that_moves_late_in_a_reply_is_seen(rival, verdict):
    steps = [(f" w{number}", -0.01, {" x": -9.0}) for number in range(40)]
    draft = Draft().pair(scored(*steps), scored(*steps[:-1], (" w39", -0.01, {" x": rival}), cached=999))
    assert (draft.audit().verdict, "logprobs" in draft.audit().strengths) == (verdict, verdict == "pass")


def test_a_noisy_run_that_passes_reads_no_reply_twice(monkeypatch):
    experiment = Experiment(reply_tokens=40).run(range(16))
    monkeypatch.setattr("receipt.auditors.run.run.read_exchange", None)
    audit = experiment.audit()
    assert (audit.verdict, audit.counts["within_noise"] > 0) == ("pass", True)
