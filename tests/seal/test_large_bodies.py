"""A large body is stored like any other, without being copied many times."""

import base64
import tracemalloc

import msgspec
import pytest

from receipt.schemas import limits
from receipt.schemas.compression import zstd
from receipt.seal import writer
from receipt.seal.bundle import seal
from receipt.seal.signing import throwaway_key
from tests.bench.long_replies import journal_of, reply_parts


def test_text_in_pieces_is_written_as_if_whole(tmp_path, monkeypatch):
    monkeypatch.setattr(writer, "PIECE_BYTES", 5)
    texts = {"request": 'a "中" \\ \n🙂' * 9, "short": "é", "response": "\0🙂" * 9}
    written = writer.write_records(
        tmp_path / "r", [{key: writer.as_text(text.encode()) for key, text in texts.items()}]
    )
    line = msgspec.json.encode(texts) + b"\n"
    assert (zstd.decompress((tmp_path / "r").read_bytes()), written.longest) == (line, len(line))
    for broken in (b"0123456789\xff0123", "0123456789中".encode()[:-1]):
        with pytest.raises(UnicodeDecodeError):
            writer.as_text(broken)
        assert "".join(writer.as_text(base64.b64encode(broken)).pieces()) == base64.b64encode(broken).decode()


@pytest.mark.parametrize("stream", [True, False])
def test_two_long_replies_are_sealed_in_four_times_the_size_of_one(tmp_path, stream):
    size = sum(map(len, reply_parts(8000, stream)))
    journal_of(tmp_path / "bundle", 8000, stream, replies=2)
    tracemalloc.start()
    try:
        seal(tmp_path / "bundle", throwaway_key())
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 4 * size
    for line in zstd.decompress((tmp_path / "bundle/exchanges.jsonl.zst").read_bytes()).splitlines():
        response = msgspec.json.decode(line)["response"]
        assert response["body"].count('"top_logprobs"') == 8000
        assert sum(response["read_bytes"]) == len(response["body"].encode())


@pytest.mark.parametrize("stream", [True, False])
def test_a_long_stream_of_small_events_needs_no_audit_to_be_within_the_limits(tmp_path, monkeypatch, stream):
    monkeypatch.setattr(limits, "RECORD_VALUES", 20_000)
    journal_of(tmp_path / "bundle", 500, stream)
    assert seal(tmp_path / "bundle", throwaway_key()).nears_a_limit == (not stream)
