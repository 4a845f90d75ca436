"""`make fuzz`: coverage-guided fuzzing of the readers of replies, reported lines, bundles and baselines.

No input may raise. Random bytes never get past a signature, so the `records` target signs whatever it is given.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["receipt", "zipfile"]):
    import receipt
    from receipt.auditors import Exchange
    from receipt.auditors.bundle import long_json
    from receipt.auditors.bundle.text import engine_json
    from receipt.auditors.dialects import DIALECTS, read_reply
    from receipt.auditors.run.from_exchange import read_generation
    from receipt.auditors.run.logprobs import read_logprobs
    from receipt.capture.relay.framing import RequestFramer
    from receipt.report.content.sections import build_report
    from receipt.report.render import markdown, page, terminal
    from receipt.schemas import limits
    from receipt.schemas.compression import zstd
    from receipt.schemas.validation import violation
    from receipt.seal.writer import sign_manifest, write_manifest

from tests.auditors.test_dialects import CAPTURED, captured
from tests.auditors.test_reader import zipped
from tests.drafts import KEY
from tests.noisy import ROUTES, Experiment
from tests.reported import OFF, ON, SCORED, as_lines, line, sealed_lines
from tests.test_challenge import POLICY, rich_draft

SECONDS = int(os.environ.get("FUZZ_SECONDS", "120"))  # for each target
TARGETS = ("streams", "pieces", "pairs", "lines", "archive", "records")
SEPARATOR = b"\n=====\n"
PATHS = (*ROUTES.values(), "/v1/messages", "/v1/responses", "/api/chat", "/generate", "/v1/embeddings", "/v1/rerank")
NAMES = ("exchanges.jsonl.zst", "events.jsonl.zst", "policy.toml", "files/unit.json", "manifest.json")


def streams(data):
    for dialect in DIALECTS:
        reply = read_reply(dialect, data)
        reply.fingerprint(), reply.all_token_ids(), reply.remainder.digests()
        read_logprobs(reply, reply.token_ids(), "")
    framer = RequestFramer()
    assert b"".join(part for _, part in framer.feed(data)) + framer.held == data


def pieces(data):
    """A text that is read in pieces has the value that it has when read whole, or is refused as it is then."""
    long_json.PIECE_BYTES = 1 + len(data) % 97

    def outcome(parse):
        try:
            # One piece with a NaN makes only that piece keep an integer past 64 bits exact.
            return json.dumps(json.loads(json.dumps(parse(data), default=list), parse_int=float))
        except (ValueError, RecursionError):
            return None

    if data.count(b"[") + data.count(b"{") < limits.NESTING:
        assert outcome(long_json.parse_in_pieces) == outcome(engine_json)


def pairs(data):
    """Two replies to one request, beside controls. Each is the reference of the other, and its baseline."""
    route, first, second = [*data.split(SEPARATOR), b"", b""][:3]
    bundles = []
    for name, replies in {"run": (first, second), "baseline": (second, first)}.items():
        experiment = Experiment(reply_tokens=2).run(range(1), hit=None)
        for enter, reply in zip((experiment.draft.off, experiment.draft.on), replies, strict=True):
            path = PATHS[sum(route) % len(PATHS)]
            enter().exchange(path, {"prompt": "Once", "temperature": 0, "options": {"temperature": 0}}, reply)
        bundles.append(experiment.draft.write(SCRATCH / name, policy="[exactness]\ntolerance = 0.1\n"))
    rendered(receipt.audit(bundles[0], baseline=bundles[1]))


def rendered(audit):
    if audit.case:
        report = build_report(audit, "")
        texts = [json.dumps(audit.to_json()), *terminal.render(audit), markdown.render(report), page.render(report)]
        "".join(texts).encode()


def lines(data):
    """The file $RECEIPT_GENERATIONS, through sealing to the auditor. Every line must become a generation."""
    sealed = sealed_lines(data, SCRATCH)
    assert len(sealed) == sum(bool(line.strip()) for line in data.split(b"\n"))
    for record in sealed:
        assert violation("exchange", record) is None
        assert read_generation(Exchange(record)).reported.line


def archive(data):
    (target := SCRATCH / "fuzzed.zip").write_bytes(data)
    receipt.audit(target)


def records(data):
    *parts, predicate = [*data.split(SEPARATOR), *[b"{}"] * len(NAMES)][: len(NAMES)]
    for name, part in zip(NAMES, parts, strict=False):
        (BUNDLE / name).write_bytes(zstd.compress(part) if name.endswith(".zst") else part)
    try:
        write_manifest(BUNDLE, json.loads(predicate))
    except (ValueError, RecursionError):
        return
    sign_manifest(BUNDLE, KEY)
    rendered(receipt.audit(BUNDLE))
    rendered(receipt.audit(SOUND, baseline=BUNDLE))


def sample_replies():
    """The path and body of real replies, of replies with logprobs in each shape, and of embeddings and scores."""
    exchanges = [captured(name).exchanges[0] for name in CAPTURED]
    for route in ROUTES:
        exchanges += Experiment(route, reply_tokens=2).run(range(1)).draft.exchanges[:1]
    found = [(exchange["request"]["target"], exchange["response"]["body"].encode()) for exchange in exchanges]
    return [
        *found,
        ("/v1/embeddings", b'{"data":[{"index":0,"embedding":[0.1,0.2]},{"index":1,"embedding":"zczMPQ=="}],"x":[{}]}'),
        ("/v1/rerank", b'{"results":[{"index":1,"relevance_score":0.9,"document":{"text":"a"}}],"usage":{}}'),
    ]


def seeds(target):
    if target in ("streams", "pieces"):
        return [body for _, body in sample_replies()]
    if target == "pairs":
        known = [(bytes([PATHS.index(path)]), body) for path, body in sample_replies() if path in PATHS]
        return [SEPARATOR.join([route, body, body.replace(b"3", b"4", 9)]) for route, body in known]
    if target == "lines":
        return [as_lines(SCORED | OFF, SCORED | ON), as_lines(line(**OFF), line(**ON))]
    if target == "archive":
        return [zipped(BUNDLE, top).read_bytes() for top in ("", "run/")]
    *parts, manifest = [
        (zstd.decompress if name.endswith(".zst") else bytes)((BUNDLE / name).read_bytes()) for name in NAMES
    ]
    return [SEPARATOR.join([*parts, json.dumps(json.loads(manifest)["predicate"]).encode()])]


if len(sys.argv) == 1:
    sys.exit(max(subprocess.call([sys.executable, "-m", "tests.fuzz", name]) for name in TARGETS))
with tempfile.TemporaryDirectory() as folder:
    SCRATCH = Path(folder)
    BUNDLE = rich_draft().write(SCRATCH / "bundle", policy=POLICY)
    SOUND = rich_draft().write(SCRATCH / "sound")
    (corpus := SCRATCH / "corpus").mkdir()
    for number, seed in enumerate(seeds(sys.argv[1])):
        (corpus / str(number)).write_bytes(seed)
    Path("out").mkdir(exist_ok=True)
    options = [
        f"-max_total_time={SECONDS}",
        "-artifact_prefix=out/",
        "-verbosity=0",
        "-print_final_stats=1",
        "-timeout=20",
    ]
    atheris.Setup([sys.argv[0], str(corpus), *options], globals()[sys.argv[1]])
    atheris.Fuzz()
