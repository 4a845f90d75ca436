"""A stranger's bundle: altered, malformed, self-contradictory or hostile."""

import json
import os
import shutil
import stat
import subprocess
import zipfile

import pytest
from hypothesis import given
from hypothesis import strategies as st

import receipt
from receipt.auditors.bundle.reader import open_bundle
from receipt.auditors.bundle.text import strict_json
from receipt.auditors.findings import Rejected
from receipt.schemas import limits
from receipt.schemas.compression import zstd
from receipt.seal.writer import sign_manifest, write_manifest
from tests import support
from tests.auditors.test_dialects import JSON, places
from tests.drafts import KEY, Draft, claim, found

FILES = [
    "manifest.json",
    "manifest.json.sig",
    "exchanges.jsonl.zst",
    "events.jsonl.zst",
    "logs/server.log",
    "policy.toml",
    ".gitattributes",
    ".gitignore",
]


def good():
    draft = Draft().pair()
    draft.log("one\ntwo\n")
    return draft


@pytest.fixture
def bundle(tmp_path):
    return good().write(tmp_path / "bundle", policy="title = 'A run'\n")


def refusal(path):
    audit = receipt.audit(path)
    assert (audit.verdict, audit.exit_code, audit.case) == ("rejected", 3, None)
    return f"{audit.findings[0].check}: {audit.findings[0].message}"


def reseal(bundle, name, data):
    (bundle / name).write_bytes(data)
    write_manifest(bundle, json.loads((bundle / "manifest.json").read_bytes())["predicate"])
    sign_manifest(bundle, KEY)
    return bundle


def zipped(bundle, top="", extra=(), method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(target := bundle.with_suffix(".zip"), "w", method) as archive:
        for path in sorted(bundle.rglob("*")):
            archive.write(path, top + str(path.relative_to(bundle)))
        for name, data in extra:
            archive.writestr(name, data)
    return target


@pytest.mark.parametrize("name", FILES)
def test_any_byte_changed_in_any_file_is_rejected_by_name(bundle, name):
    original = (bundle / name).read_bytes()
    for at in range(0, len(original), 1 if name.endswith(".sig") else 1 + len(original) // 40):
        (bundle / name).write_bytes(original[:at] + bytes([original[at] ^ 1]) + original[at + 1 :])
        assert name in refusal(bundle)


@pytest.mark.parametrize("name", FILES)
def test_a_missing_file(bundle, name):
    (bundle / name).unlink()
    assert name in refusal(bundle)


@pytest.mark.parametrize(
    "make", [lambda path: path.symlink_to("server.log"), lambda path: path.symlink_to("."), os.mkfifo]
)
def test_links_and_devices(bundle, make):
    make(bundle / "logs" / ".DS_Store")
    assert "link or a device" in refusal(bundle)


def test_a_file_swapped_after_it_was_checked(bundle):
    opened = open_bundle(bundle)
    (bundle / "logs/server.log").write_text("one\n2wo\n")
    with pytest.raises(Rejected, match="changed while"):
        opened.read("logs/server.log", "RESULT_BYTES")


def test_a_zip_from_finder_or_explorer(bundle):
    litter = [("__MACOSX/My run/._manifest.json", "x"), ("My run/.DS_Store", "x")]
    audit = receipt.audit(zipped(bundle, "My run/", litter))
    assert (audit.verdict, found(audit), audit.bundle) == ("pass", ["warning:integrity"], receipt.audit(bundle).bundle)
    assert receipt.audit(zipped(bundle, "run\\")).verdict == "pass"
    for extra in ("My run/extra.json", "extra.json"):
        assert "extra.json" in refusal(zipped(bundle, "My run/", [(extra, "{}")]))


def link_member():
    member = zipfile.ZipInfo("link")
    member.external_attr = (stat.S_IFLNK | 0o777) << 16
    return member


@pytest.mark.filterwarnings("ignore:Duplicate name")
@pytest.mark.parametrize(
    ("name", "said"),
    [
        ("../escape", "leaves"),
        ("/absolute", "leaves"),
        ("logs\\..\\..\\escape", "leaves"),
        ("policy.toml", "twice"),
        (link_member(), "link"),
    ],
)
def test_a_hostile_zip_member(bundle, name, said):
    assert said in refusal(zipped(bundle, extra=[(name, "x")]))


def test_a_zip_that_cannot_be_bounded_or_read(bundle):
    assert "not stored or deflated" in refusal(zipped(bundle, method=zipfile.ZIP_BZIP2))
    (target := zipped(bundle)).write_bytes(target.read_bytes()[:-30])
    assert "can't be read as a zip" in refusal(target)


def test_a_manifest_that_names_a_file_outside(bundle):
    manifest = json.loads((bundle / "manifest.json").read_bytes())
    manifest["subject"][0]["name"] = "../outside"
    (bundle / "manifest.json").write_text(json.dumps(manifest))
    sign_manifest(bundle, KEY)
    assert "no bundle may hold" in refusal(bundle)


def test_committed_under_autocrlf_and_cloned(bundle, tmp_path):
    def clone(name):
        git = ["git", "-c", "core.autocrlf=true", "-c", "user.name=t", "-c", "user.email=t@example.com"]
        for step in (["init"], ["add", "-A"], ["commit", "-m", name], ["clone", ".", f"../{name}"]):
            subprocess.run([*git, *step], cwd=repository, check=True, capture_output=True)
        return tmp_path / name / "bundle"

    shutil.copytree(bundle, (repository := tmp_path / "repository") / "bundle")
    (repository / ".gitignore").write_text("*.log\n*.zst\n")
    assert receipt.audit(clone("kept")).verdict == "pass"
    (repository / "bundle/.gitattributes").unlink()
    assert "line endings" in refusal(clone("converted"))
    (bundle / "logs/server.log").write_bytes(b"one\r\ntwo\r\n")
    assert "line endings" in refusal(bundle)


CONTRADICTIONS = {
    "a repeated id": lambda d: d.exchanges[1].update(id=1),
    "a reversed time": lambda d: d.exchanges[1].update(end_s=0.0),
    "starts out of order": lambda d: d.exchanges[1].update(start_s=0.0),
    "a time after the run": lambda d: d.run.update(duration_s=0.1),
    "a negative read": lambda d: d.exchanges[0]["response"].update(read_us=[-1]),
    "reads that don't add up": lambda d: d.exchanges[0]["response"].update(read_bytes=[1]),
    "bad base64": lambda d: d.exchanges[0]["request"].update(base64=True),
    "an unknown server": lambda d: d.exchanges[0].update(server=2),
    "a complete exchange without a reply": lambda d: d.exchanges[0].update(response=None),
    "a conclusion": lambda d: d.exchanges[0].update(fingerprint="trust me"),
    "events out of order": lambda d: d.events.reverse(),
    "a log longer than its file": lambda d: d.events[-1].update(end=99),
    "a log that isn't there": lambda d: d.servers[0].update(logs=["logs/other"]),
    "another binary": lambda d: d.pins[0].update(sha256="a" * 64),
    "a wrong count": lambda d: d.predicate.update(counts={"exchanges": 3, "events": 4}),
    "a complete run without a status": lambda d: d.run.update(exit_status=None),
}


@pytest.mark.parametrize("contradiction", CONTRADICTIONS)
def test_a_signed_bundle_that_contradicts_itself(contradiction):
    CONTRADICTIONS[contradiction](draft := good())
    assert found(draft.audit()) == ["rejected:schema"]


@pytest.mark.parametrize(
    ("change", "said"),
    [
        (lambda text: text.replace(b'"id":1,', b'"id":1,"id":1,'), "repeated"),
        (lambda text: text.replace(b'"end_s":', b'"end_s":NaN,"x":'), "NaN"),
        (
            lambda text: text.replace(b'"way":', b'"start_s":1e999,"way":').replace(b',"start_s":0.', b',"x":0.'),
            "schema",
        ),
        (lambda text: text.replace(b'"POST"', b'"\\ud800"'), "schema"),
        (lambda text: b"[" * 100_000, "NESTING"),
        (lambda text: b"[" + b"[]," * limits.RECORD_VALUES + b"[]]", "RECORD_VALUES"),
        (lambda text: b"\xff\n", "not valid JSON"),
    ],
)
def test_a_malformed_record(bundle, change, said):
    text = change(zstd.decompress((bundle / "exchanges.jsonl.zst").read_bytes()))
    assert said in refusal(reseal(bundle, "exchanges.jsonl.zst", zstd.compress(text)))


@pytest.mark.parametrize(("number", "kind"), [(2**64 - 1, int), (2**64, float), (-(2**63), int), (-(2**63) - 1, float)])
def test_an_integer_beyond_64_bits_is_read_as_other_readers_read_it(number, kind):
    assert type(strict_json(b'{"a":[%d]}' % number)["a"][0]) is kind


def test_damaged_or_greedy_compression(bundle):
    packed = (bundle / "events.jsonl.zst").read_bytes()
    assert "cut short" in refusal(reseal(bundle, "events.jsonl.zst", packed[:-3]))
    assert "damaged" in refusal(reseal(bundle, "events.jsonl.zst", packed + b"trailing"))
    wide = zstd.ZstdCompressor(options={zstd.CompressionParameter.window_log: 30})
    assert "WINDOW_LOG" in refusal(reseal(bundle, "events.jsonl.zst", wide.compress(b"{}\n") + wide.flush()))


@pytest.mark.parametrize(
    "limit",
    [
        "FILES",
        "UNPACKED_BYTES",
        "MANIFEST_BYTES",
        "SIGNATURE_BYTES",
        "POLICY_BYTES",
        "RECORD_BYTES",
        "EXCHANGES",
        "EVENTS",
        "KEPT_BYTES",
        "ZIP_DIRECTORY_BYTES",
    ],
)
def test_each_limit_is_enforced_by_name(bundle, monkeypatch, limit):
    monkeypatch.setattr(limits, limit, 1)
    assert f"limit {limit} " in refusal(zipped(bundle))


@pytest.mark.slow
def test_a_bomb_is_refused_under_a_memory_cap(bundle):
    packer = zstd.ZstdCompressor()
    bomb = b"".join(packer.compress(b" " * (1 << 24)) for _ in range(256)) + packer.flush()
    reseal(bundle, "exchanges.jsonl.zst", bomb)
    done = subprocess.run(
        ["sh", "-c", 'ulimit -d 600000; exec receipt audit "$0"', bundle], capture_output=True, text=True
    )
    assert (done.returncode, "past the limit" in " ".join(done.stdout.split())) == (3, True)


def test_a_newer_format_asks_for_an_upgrade():
    assert "Upgrade receipt" in refusal(
        (draft := good()).write(edit=lambda predicate: predicate.update(format=99, new=1))
    )
    assert draft.audit().verdict == "pass"


def test_a_path_that_is_no_bundle_is_a_usage_error(tmp_path):
    done = support.receipt("audit", tmp_path / "nothing")
    assert (done.returncode, done.stdout, "There is no bundle" in done.stderr) == (2, "", True)


@pytest.mark.slow
@given(
    st.data(),
    JSON.filter(lambda value: "1" * 15 not in repr(value)) | st.sampled_from([0, 1, 2, 1.0, 2**53 - 1, "", []]),
)
def test_any_value_anywhere_in_the_records_gives_a_verdict(data, value):
    draft = good()
    draft.scrape(total=1)
    draft.step(observations={"observations": []})
    container, key = data.draw(
        st.sampled_from(list(places([draft.exchanges[1], draft.events, draft.servers, draft.pins, draft.run])))
    )
    container[key] = value
    try:
        path = draft.write(policy=claim("SELECT count(*) FROM blocks, pins, counters, steps, generations", at_least=0))
    except TypeError:  # our writer can't write it
        return
    assert receipt.audit(path).verdict in ("pass", "fail", "rejected", "inconclusive")


@pytest.mark.slow
@given(st.data())
def test_a_damaged_zip_is_rejected_or_reads_the_same(data):
    draft = good()
    target = zipped(draft.write())
    expected, packed = receipt.audit(target).to_json(), bytearray(target.read_bytes())
    packed[data.draw(st.integers(0, len(packed) - 1))] ^= data.draw(st.integers(1, 255))
    target.write_bytes(packed)
    audit = receipt.audit(target)
    assert audit.verdict == "rejected" or audit.counts == expected["counts"]
