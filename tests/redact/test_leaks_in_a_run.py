"""Secrets in a recorded run reach neither its bundle nor its report."""

import json
import random
import shlex

from tests import support
from tests.drafts import CHAT, whole
from tests.recordings import curl, record
from tests.redact import generated
from tests.servers import Scripted, posts_only, reply

EVIDENCE = f"----Inter-token Latency---- max_tokens=128 eos_token='</s>' {'5d' * 32} id=chatcmpl-8Zk2LmQ9xW4tRv7B\n"


def test_commands_variables_and_logs(tmp_path):
    rng = random.Random(3)
    hf, wandb, openai, variable, *logged = keys = [generated.text(rng, 20) for _ in range(9)]
    forms = [
        '{{"token": "{}"}}',
        "Namespace(token='{}')",
        "\x1b[36mapi_key\x1b[0m=\x1b[35m{}\x1b[0m",
        "https://{}@example.com/a.git",
        "https://example.com/m?X-Amz-Expires=60&X-Amz-Signature={}",
    ]
    lines = [form.format(key) + "\n" for form, key in zip(forms, logged, strict=True)]
    (tmp_path / "printed").write_text("".join([*lines, EVIDENCE]))
    with Scripted() as server:
        script = f"""
            echo $HF_TOKEN_WRITE; cat printed
            receipt step s -- true --hf_token {hf} --wandb_api_key {wandb} --openai_api_key={openai}
            {curl(server.url)}
        """
        run = record(tmp_path, script, env={"HF_TOKEN_WRITE": variable})
    report = support.receipt("report", run.path)
    assert (report.returncode, "--hf_token REDACTED" in report.stdout) == (0, True), report.stderr
    assert [key for key in keys if key.encode() in run.everything or key in report.stdout] == []
    assert run.log("suite.stdout.log").endswith(EVIDENCE.encode())
    assert support.receipt("pack", run.path).returncode == 0


def test_a_log_that_echoes_a_prompt_does_not_get_the_prompt_rewritten(tmp_path):
    prompt, answer = "Fix this: api_key='quoted-in-prompt-1'. Mine is printed-key-22", "Try token=made-up-by-model-3"
    body = shlex.quote(json.dumps({"messages": [{"role": "user", "content": prompt}]}))
    with Scripted(posts_only(lambda request: request.send(reply(whole(answer))))) as server:
        run = record(tmp_path, f"echo api_key=printed-key-22; echo {body}; curl -sSf {server.url}{CHAT} -d {body}")
    assert (run.rows[0]["content"], "quoted-in-prompt-1" in run.exchanges[0]["request"]["body"]) == (answer, True)
    assert b"printed-key-22" not in run.everything
    refusal = support.receipt("pack", run.path)
    assert (refusal.returncode, "exchange 1: looks like a credential" in refusal.stderr) == (1, True)


def test_reported_generations_lose_their_credentials_and_keep_their_prompts(tmp_path):
    rng = random.Random(4)
    in_argv, in_command, in_reply, in_broken, in_prompt = keys = [generated.text(rng, 20) for _ in range(5)]
    lines = [
        json.dumps({"request": {"argv": ["run", "--hf_token", in_argv]}, "content": "a"}),
        json.dumps({"request": {"command": f"run --api-key {in_command}", "prompt": f"token={in_prompt}"}}),
        json.dumps({"request": {}, "content": "a", "api_key": in_reply}),
        f'{{"request": {{"api_key": "{in_broken}", and so on',
    ]
    (tmp_path / "lines").write_text("\n".join(lines))
    run = record(tmp_path, 'cat lines >> "$RECEIPT_GENERATIONS"')
    assert [key for key in keys if key.encode() in run.everything] == [in_prompt]
