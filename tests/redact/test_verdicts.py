"""A run has the same verdict, counts and claims whether or not it is redacted."""

import json
import random

import pytest

import receipt
from receipt.journal import frames
from receipt.journal import notes as kinds
from receipt.journal.folder import NOTES, REPORTED, REPORTED_OPENING, RUN, TRAFFIC, journal_folder
from receipt.redact.redactor import Redactor
from receipt.seal.bundle import seal
from tests.drafts import CHAT, KEY, claim, whole
from tests.redact import generated
from tests.reported import as_lines
from tests.servers import reply

HOME, HOST, SECRET = "/home/alice", "mistral", "sk-" + generated.text(random.Random(0), 30)
HASH = "5d" * 32
# Each pair differs only in what a redactor might take out.
LOOKALIKES = [
    ("/Users/alice/notes.txt", "/Users/bob/notes.txt"),
    (f"{HOME}/a", "/home/bob/a"),
    (f"{HOME}/a", "/REDACTED_HOME/a"),
    ("/scratch/alice/a", "/scratch/bob/a"),
    ("10.1.0.243", "10.1.0.244"),
    ("alice@example.com", "bob@example.com"),
    (HOST, "alice"),
    ("password=abc12", "password=abc13"),
    (SECRET, SECRET[:-1] + "x"),
    tuple(generated.text(random.Random(seed), 32) for seed in (1, 2)),
    tuple(generated.text(random.Random(seed), 40, generated.HEX) for seed in (3, 4)),
]


class Journal:
    """What the recorder would have left of a run on Alice's machine."""

    def __init__(self):
        self.notes = [
            kinds.RunStart(["suite"], "2026-01-01T00:00:00Z"),
            kinds.Identity(HOME, "alice", HOST),
            kinds.Secrets([SECRET]),
        ]
        self.files, self.lines, self.posts, self.policy = {}, [], [], ""

    def pair(self, prompts, replies, over_http=False, expect=None):
        modes = [{"mode": "off", "role": "reference"}, {"mode": "on"}]
        for prompt, text, labels, cached in zip(prompts, replies, modes, (0, 999), strict=True):
            labels |= {"expect": expect} if expect else {}
            if over_http:
                self.posts.append((prompt, whole(text, cached), labels))
            else:
                line = {"request": {"prompt": prompt}, "content": text, "prompt_tokens": 1000, "cached_tokens": cached}
                self.lines.append(line | labels)
        return self

    def step(self, log="", command=("true",), observed=None):
        self.files["logs/step-s.log"] = log
        if observed:
            row = {"check": "same", "actual": observed[0], "expected": observed[1], "passed": True}
            self.files["files/observed.json"] = json.dumps({"observations": [row]})
        self.notes.append(kinds.StepBegin("s", list(command), 0, "logs/step-s.log"))
        self.notes.append(kinds.StepEnd("logs/step-s.log", 0, [], observed and "files/observed.json"))
        return self

    def pin(self, name, glob):
        self.notes += [kinds.Pin("file", name, size=1, identity="i"), kinds.Hash("i", HASH, True)]
        self.policy += f"[[pin]]\nname = '{glob}'\nsha256 = '{HASH}'\n"
        return self

    def _write_traffic(self, path):
        traffic = frames.FrameWriter(path)
        for leg, (prompt, answer, labels) in enumerate(self.posts, start=1):
            body = json.dumps({"messages": [{"role": "user", "content": prompt}], "temperature": 0})
            head = "".join(f"X-Receipt-{name}: {value}\r\n" for name, value in labels.items())
            parts = {
                frames.OPEN: b'["proxy", "127.0.0.1:1"]',
                frames.CONNECTED: b"",
                frames.HEAD: f"POST {CHAT} HTTP/1.1\r\n{head}Content-Length: {len(body)}\r\n\r\n".encode(),
                frames.BODY: body.encode(),
                frames.REPLY: reply(answer),
            }
            for kind, payload in parts.items():
                traffic.write(kind, leg, (10 * leg + kind) * 10**6, payload)
        traffic.flush()

    def sealed(self, bundle):
        folder, reported = journal_folder(bundle) / RUN, REPORTED_OPENING + as_lines(*self.lines)
        ending = [kinds.ReportedLength(len(reported)), kinds.SuiteExit(0), kinds.RunFinish("complete")]
        notes = as_lines(*(note.to_json() | {"t_s": 1.0} for note in [*self.notes, *ending]))
        files = {name: text.encode() for name, text in (self.files | {"policy.toml": self.policy}).items()}
        for name, data in (files | {NOTES: notes, REPORTED: reported}).items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(data)
        self._write_traffic(folder / TRAFFIC)
        seal(bundle, KEY)
        return bundle


def healthy():
    return Journal().pair(["Hello"] * 2, ["Hi"] * 2)


def log_table(pattern):
    return f"[[log]]\ntable = 'seen'\npattern = '{pattern}'\n"


def random_run(rng):
    def values():
        both = rng.choice(LOOKALIKES)
        return [rng.choice(both), rng.choice(both)]

    def part():
        value = rng.choice(
            [value for value in values() if not value.startswith(("sk-", "password", "/RED"))] or ["/home/"]
        )
        return rng.choice([value, value, value[: value.find("/", 1) + 1] or value])

    journal = Journal()
    for number in range(rng.randint(1, 3)):
        prompts = [f"{number} {value}" for value in (values() if rng.random() < 0.2 else values()[:1] * 2)]
        replies = values() if rng.random() < 0.3 else values()[:1] * 2
        expect = rng.choice([None, None, replies[0], replies[0].split("/")[-2:][0]])
        if "REDACTED" in replies[0]:
            expect = None
        journal.pair(prompts, [f"See {text} now." for text in replies], rng.random() < 0.4, expect)
    log = "".join(f"{rng.choice(['saw', 'other'])} {value} here\n" for value in values() + values())
    journal.step(log, ["tool", *values()], values() if rng.random() < 0.5 else None)
    folder = rng.choice([HOME, "/home/bob", "/scratch/alice", f"/models/{HOST}"])
    journal.pin(f"{folder}/{HOST}-7b.gguf", rng.choice([f"{HOST}-7b.gguf", f"{HOST}*", f"{folder}/*.gguf"]))
    journal.policy += log_table(rng.choice([r"saw (?P<v>\S+)", r"saw (?P<v>[0-9a-f.]+) ", r"(?P<v>saw) /home/"]))
    queries = [
        "SELECT count(DISTINCT v) FROM seen",
        f"SELECT count(*) FROM seen WHERE v LIKE '%{part()}%'",
        f"SELECT count(*) FROM generations WHERE content LIKE '%{part()}%'",
        f"SELECT count(*) FROM observations WHERE actual LIKE '%{part()}%'",
        f"SELECT count(*) FROM steps WHERE command LIKE '%{part()}%'",
        f"SELECT count(*) FROM pins WHERE name LIKE '%{part()}%'",
    ]
    for query in rng.sample(queries, 2):
        journal.policy += claim(query, at_most=rng.randint(0, 2))
    return journal


def outcome(bundle):
    audit = receipt.audit(bundle)
    findings = [(finding.rule, finding.exchanges) for finding in audit.findings if finding.level != "warning"]
    return audit.verdict, audit.counts, findings, [(each.result, each.measured) for each in audit.claims]


@pytest.mark.parametrize("seeds", [range(40), pytest.param(range(40, 240), marks=pytest.mark.slow)])
def test_any_run_is_audited_the_same_with_redaction_as_without(tmp_path, monkeypatch, seeds):
    verdicts = set()
    for seed in seeds:
        journal = random_run(random.Random(seed))
        redacted = outcome(journal.sealed(tmp_path / f"redacted-{seed}"))
        with monkeypatch.context() as patch:
            patch.setattr(Redactor, "_applied", lambda self, data, edits: data)
            assert redacted == outcome(journal.sealed(tmp_path / f"raw-{seed}")), seed
        verdicts.add(redacted[0])
    assert verdicts == {"pass", "fail", "inconclusive"}


def test_a_claim_that_no_key_is_logged_still_fails_and_the_key_still_goes(tmp_path):
    journal = healthy().step(f"using {SECRET}\n")
    journal.policy = log_table("(?P<key>sk-[A-Za-z0-9]{20,})") + claim("SELECT count(*) FROM seen", equals=0)
    bundle = journal.sealed(tmp_path / "bundle")
    assert (receipt.audit(bundle).verdict, SECRET[3:12] in (bundle / "logs/step-s.log").read_text()) == ("fail", False)


def test_a_line_that_a_claim_reads_keeps_only_what_the_pattern_captures(tmp_path):
    journal = healthy().step(f"peer 10.2.3.4 told ada@example.com of {HOME}/a\npeer-less 10.2.3.4\n")
    journal.policy = log_table(r"peer (?P<address>\S+) .*")
    assert (journal.sealed(tmp_path / "bundle") / "logs/step-s.log").read_text() == (
        "peer 10.2.3.4 told REDACTED_ACCOUNT_1 of /REDACTED_HOME/a\npeer-less REDACTED_ADDRESS_1\n"
    )


def test_a_pin_keeps_its_name_on_a_host_of_that_name_even_if_only_a_reviewer_asks_for_it(tmp_path):
    journal = healthy().pin(f"{HOME}/{HOST}/{HOST}-7b.gguf", f"{HOST}/{HOST}-7b.gguf")
    (tmp_path / "reviewers.toml").write_text(journal.policy)
    journal.step(f"{HOST} loads {HOST}-7b.gguf\n").policy = ""
    bundle = journal.sealed(tmp_path / "bundle")
    assert receipt.audit(bundle, policy=tmp_path / "reviewers.toml").verdict == "pass"
    assert (bundle / "logs/step-s.log").read_text() == f"REDACTED_HOST_1 loads {HOST}-7b.gguf\n"


def test_a_policy_loses_a_home_only_where_the_audit_does_not_read_it(tmp_path):
    journal = healthy()
    judged = claim("SELECT count(*) FROM generations WHERE content LIKE '%/home/bob%'", equals=0)
    journal.policy = f"[record]\npin = ['{HOME}/m.gguf']\n{judged}"
    stored = (journal.sealed(tmp_path / "bundle") / "policy.toml").read_text()
    assert stored == f"[record]\npin = ['/REDACTED_HOME/m.gguf']\n{judged}"
