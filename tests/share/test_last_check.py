"""`pack` and `report` on bundles whose recorder missed a secret, as an earlier version's did."""

import random

import pytest
from click.testing import CliRunner

from receipt.cli import main
from tests.drafts import Draft, whole
from tests.redact import generated

X = generated.text(random.Random(4), 12) + "_" + generated.text(random.Random(5), 15)


def run(*arguments, **options):
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False, **options)


def shows(text, secret=X):
    return any(secret[at : at + 10] in text.replace("\\", "") for at in range(len(secret) - 9))


def in_the_command(draft):
    draft.run["command"] = ["./suite.sh", "--hf_token", X]


def in_a_server(draft):
    draft.servers[0]["command"] = ["engine", f"--openai_api_key={X}"]


def in_a_step(draft):
    draft.step()
    draft.events[-1]["command"] = ["bench", "--wandb_api_key", X]


def in_a_log(draft):
    draft.log(f"first\n\x1b[36mtoken\x1b[0m={X}\n")


def in_a_reply_that_diverges(draft):
    draft.pair(whole(f"The api_key={X[:4]}, I think."), whole(f"The api_key={X}, I think.", cached=999), prompt="Key?")


def in_the_name_of_a_file(draft):
    draft.log(f"api_key={X}\n", name=f"logs/{X}.log")


@pytest.mark.parametrize(
    ("plant", "place"),
    [
        (in_the_command, "manifest.json, line"),
        (in_a_server, "manifest.json, line"),
        (in_a_step, "events.jsonl.zst, line"),
        (in_a_log, "logs/server.log, line 2"),
        (in_a_reply_that_diverges, "exchanges.jsonl.zst, exchange 4"),
        (in_the_name_of_a_file, "logs/REDACTED.log, line 1"),
    ],
)
def test_both_refuse_with_the_place_and_the_way_out_and_never_print_the_secret(tmp_path, plant, place):
    plant(draft := Draft().pair())
    bundle = draft.write(tmp_path / "bundle")
    for command in ("pack", "report"):
        refusal = run(command, bundle, "-o", tmp_path / "out")
        assert (refusal.exit_code, (tmp_path / "out").exists(), shows(refusal.output)) == (1, False, False)
        assert [text for text in (place, "--secret-env", "--force") if text not in refusal.stderr] == []
    for form in ("md", "html"):
        forced = run("report", bundle, "--force", "--no-challenge", "--format", form)
        assert (forced.exit_code, "receipt audit" in forced.stdout, shows(forced.output)) == (0, True, False)


def test_a_short_secret_stays_out_of_a_report(tmp_path):
    draft = Draft().pair()
    draft.run["command"] = ["./suite.sh", "--hf_token", "ab1c"]
    bundle = draft.write(tmp_path / "bundle")
    assert run("report", bundle, "--no-challenge").exit_code == 1
    assert "--hf_token REDACTED" in run("report", bundle, "--force", "--no-challenge").stdout


def test_a_secret_in_a_reviewers_policy_stays_out_of_a_report(tmp_path):
    (tmp_path / "policy.toml").write_text(f"title = 'Run with --hf_token {X}'")
    bundle = Draft().pair().write(tmp_path / "bundle")
    refusal = run("report", bundle, "--no-challenge", "--policy", tmp_path / "policy.toml")
    assert (refusal.exit_code, "the report, line 1" in refusal.stderr, shows(refusal.output)) == (1, True, False)


def test_a_secret_of_this_shell_is_found_without_any_wording(tmp_path):
    bundle = Draft().pair(prompt=f"Repeat {X} please.").write(tmp_path / "bundle")
    refusal = run("pack", bundle, env={"SERVICE_TOKEN": X})
    assert (refusal.exit_code, "your variable SERVICE_TOKEN" in refusal.stderr) == (1, True)
    assert run("pack", bundle).exit_code == 0


def test_a_providers_key_in_a_prompt_is_found(tmp_path):
    key = "gsk_" + generated.text(random.Random(6), 52)
    refusal = run("pack", Draft().pair(prompt=f"Is ({key}) valid?").write(tmp_path / "bundle"))
    assert (refusal.exit_code, "provider" in refusal.stderr, shows(refusal.output, key)) == (1, True, False)


def test_examples_in_a_reply_and_a_home_path_do_not_stop_a_report(tmp_path):
    text = 'password = "swordfish"\napi_key = "your_api_key_here"\ntoken = tokens[0]  # /home/ada'
    bundle = Draft().pair(whole(text), whole(text, cached=999)).write(tmp_path / "bundle")
    assert run("report", bundle, "--no-challenge").exit_code == 0
