"""`receipt step --reply` and $RECEIPT_GENERATIONS, from a suite to its audit."""

import json
import os
import subprocess
import sys

import pytest

import receipt
from receipt.schemas.compression import zstd
from tests import support
from tests.drafts import finding, found, rows
from tests.reported import line

MARK_OFF, MARK_ON = "receipt mark --mode off --reference", "receipt mark --mode on"
COUNTS = "[[log]]\ntable = 'cache'\npattern = '(?P<cold>no cache)|reused (?P<cached>\\d+) of (?P<prompt>\\d+)'\n"


def record(folder, *commands, env=None):
    return support.receipt("record", "--", "sh", "-c", "\n".join(commands), cwd=folder, env=env)


def append(**fields):
    return f"echo '{json.dumps(line(**fields))}' >> \"$RECEIPT_GENERATIONS\""


def step(text, log, name="capital"):
    """With one place for both streams, as at a terminal."""
    return f"receipt step {name} --reply -- sh -c 'printf \"{text}\"; echo {log} >&2' 2>&1"


def audit(folder, policy=None):
    if policy:
        (folder / "policy.toml").write_text(policy)
    return receipt.audit(folder / "bundle", policy=policy and folder / "policy.toml")


@pytest.fixture(scope="module")
def equal_steps(tmp_path_factory):
    folder = tmp_path_factory.mktemp("steps")
    done = record(folder, MARK_OFF, step("Paris", "no cache"), MARK_ON, step("Paris", "reused 4 of 5"))
    assert (done.returncode, done.stdout.count("Paris")) == (0, 2)
    return folder


def test_equal_steps_are_inconclusive_until_a_pattern_supplies_their_counts(equal_steps):
    without = audit(equal_steps)
    assert (without.verdict, without.counts["exact"]) == ("inconclusive", 1)
    assert "[[log]]" in finding(without, "coverage").message
    counted = audit(equal_steps, COUNTS)
    assert found(counted) == ["warning:reported"]
    seen = [(row["mode"], row["content"], row["cached_tokens"], row["cached_source"]) for row in rows(counted)]
    assert seen == [("off", "Paris", 0, "log"), ("on", "Paris", 4, "log")]
    assert all(row["wall_s"] > 0 for row in rows(counted))


@pytest.mark.parametrize(
    ("policy", "reason"),
    [
        (COUNTS.replace("no cache", "never logged"), "inconclusive:coldness"),
        (COUNTS + "files = 'serve-*'\n", "inconclusive:coverage"),
        (COUNTS + "[[log]]\ntable = 'other'\npattern = 'of (?P<cached>\\d+)'\n", "inconclusive:coverage"),
    ],
    ids=["no match is not zero", "another file", "two different counts"],
)
def test_a_count_that_the_log_doesnt_settle_stays_unknown(equal_steps, policy, reason):
    assert reason in found(audit(equal_steps, policy))


@pytest.mark.parametrize("command", ["show", "show 2", "show --json", "report", "report --format html", "diff bundle"])
def test_the_reviewers_commands_read_them(equal_steps, command):
    name, *options = command.split()
    done = support.in_process(name, "bundle", *options, cwd=equal_steps)
    assert done.returncode == 0, done.stderr
    assert {"show": "Paris", "report": "The suite reported 2 replies itself", "diff": "2"}[name] in done.stdout


def test_replay_says_that_it_cannot_send_them(equal_steps):
    url = f"http://127.0.0.1:{support.free_port()}"
    done = support.in_process("replay", "bundle", "--upstream", url, "-o", "again", cwd=equal_steps)
    assert done.returncode == 2
    assert "no HTTP request to send" in done.stderr


def test_steps_without_marks_or_counts_can_fail_but_never_pass(tmp_path):
    differing = step("a\\377", "-", "bytes"), step("a\\376", "-", "bytes")
    record(tmp_path, *differing, step("Paris", "-"), step("Paris", "reused 4 of 5"))
    result = audit(tmp_path, COUNTS)
    assert [row["comparison"] for row in rows(result)] == ["reference", "diverged", "reference", "exact"]
    assert finding(result, "exactness").exchanges == (1, 2)
    assert finding(result, "reported").level == "inconclusive"
    assert finding(result, "reported").exchanges == (1, 3)
    url = f"http://127.0.0.1:{support.free_port()}"
    assert (
        "no HTTP request"
        in support.in_process("shrink", "bundle", "--upstream", url, "-o", "less", cwd=tmp_path).stderr
    )


def test_steps_pair_only_on_the_same_weights_and_a_crash_is_no_reply(tmp_path):
    for name in "ab":
        (tmp_path / f"{name}.gguf").write_text(name)
    run = "receipt step one --reply -- cat {}.gguf".format
    record(tmp_path, run("a"), run("b"), "receipt step one --reply -- cat a.gguf missing", "true")
    result = audit(tmp_path)
    assert [(row["outcome"], row["comparison"]) for row in rows(result)] == [
        *[("complete", "reference")] * 2,
        ("error", None),
    ]


WRITERS = """
import multiprocessing, subprocess, receipt

def write(worker, cached):
    for case in range(20):
        text = " ".join(f"{worker}.{case}.{word}" for word in range(2000))
        receipt.report_generation({"case": [worker, case]}, content=text, prompt_tokens=100, cached_tokens=cached)

for mark, cached in (("--mode off --reference", 0), ("--mode on", 99)):
    subprocess.run(["receipt", "mark", *mark.split()])
    with multiprocessing.get_context("fork").Pool(6) as pool:
        pool.starmap(write, [(worker, cached) for worker in range(6)])
"""


def test_many_processes_write_long_lines_at_once(tmp_path):
    (tmp_path / "writers.py").write_text(WRITERS)
    assert record(tmp_path, "python writers.py").returncode == 0
    result = audit(tmp_path)
    assert (result.verdict, result.counts["generations"], result.counts["exact"]) == ("pass", 240, 120)


def test_outside_a_recording_nothing_is_written_and_a_step_just_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("RECEIPT_GENERATIONS", raising=False)
    receipt.report_generation({"prompt": object()}, content="a")
    assert support.receipt("step", "a", "--reply", "--", "echo", "hello").stdout == "hello\n"
    assert os.listdir() == []


def test_the_helper_takes_arrays_and_turns_a_mistake_into_a_bad_line(tmp_path):
    calls = "r({}, token_ids=array.array('i', [1, 2])); r({}, content=object()); r({}, txet='a')"
    done = record(tmp_path, f'python -c "import array; from receipt import report_generation as r; {calls}"')
    assert done.returncode == 0
    assert "line 2 of $RECEIPT_GENERATIONS is bad" in done.stderr
    assert "line 3 of $RECEIPT_GENERATIONS is bad: it has the unknown field 'txet'" in done.stderr
    assert [row["outcome"] for row in rows(audit(tmp_path))] == ["complete", "unparsed", "unparsed"]


def test_overwriting_the_file_is_reported(tmp_path):
    lost = append(content="This one differs.", cached_tokens=99)
    done = record(tmp_path, lost, append(cached_tokens=0).replace(">>", ">"), append(cached_tokens=99))
    assert "may be lost" in done.stderr
    assert found(audit(tmp_path)) == ["inconclusive:reported", "warning:reported"]


def test_secrets_and_the_home_folder_are_taken_out(tmp_path):
    secret, home = "sk-" + "k3Zp9Qw7Lm2Xv8Rt5Yb1Nc4H", str(tmp_path / "someone")
    spelled = {"content": secret, "token_ids": [31337, 31338], "logprobs": [{"token": secret[:14], "logprob": -1}] * 2}
    whole = append(request={"prompt": secret, "weights": f"{home}/m.bin"}, **spelled)
    commands = whole, whole.replace("}' >>", "' >>"), step(f"{secret} {home}/m.bin", "-")
    (tmp_path / "suite").write_text("\n".join(commands))
    record(tmp_path, "sh ./suite", env={"HOME": home, "OPENAI_API_KEY": secret})
    stored = zstd.decompress((tmp_path / "bundle/exchanges.jsonl.zst").read_bytes()).decode()
    assert stored.count("\n") == 3
    assert [part for part in (secret[:14], home, "31337") if part in stored] == []


def test_lines_and_steps_outlive_the_recorder(tmp_path):
    before = MARK_OFF, append(cached_tokens=0), step("Paris", "-"), "receipt mark --workload last"
    after = "kill -9 $PPID", MARK_ON, append(cached_tokens=99), "touch done"
    subprocess.run(
        [sys.executable, "-m", "receipt", "record", "--", "sh", "-c", "\n".join([*before, *after])],
        cwd=tmp_path,
        capture_output=True,
    )
    subprocess.run(["sh", "-c", "until [ -e done ]; do sleep 0.1; done"], cwd=tmp_path, timeout=120)
    assert support.in_process("seal", "bundle", cwd=tmp_path).returncode == 0
    result = audit(tmp_path)
    assert result.verdict == "inconclusive"
    assert [(row["mode"], row["outcome"]) for row in rows(result)] == [
        *[("off", "complete")] * 2,
        ("(unknown)", "complete"),
    ]
