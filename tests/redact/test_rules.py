"""What counts as a secret, and what must not."""

import json
import random
import re
from pathlib import Path

import pytest

from receipt.redact.names import Hint, hint
from receipt.redact.redactor import Redactor
from receipt.redact.secrets import header_secrets, process_secrets
from receipt.share.scan import credentials_in
from tests.redact import generated
from tests.redact.generated import redacted

REAL_LOGS = sorted(Path(__file__).with_name("logs").glob("*.txt"))
X = generated.text(random.Random(0), 24)
SHA, SHA_256 = (generated.text(random.Random(length), length, generated.HEX) for length in (40, 64))


@pytest.mark.parametrize("name", ["--hf_token", "HF-TOKEN", "hfToken", "hftoken", "hf.token", "PGPASSWORD", "APIKey2"])
def test_separators_and_case_do_not_matter(name):
    assert hint(name) == Hint.CERTAIN


@pytest.mark.parametrize(
    "name", ["max_tokens", "eosToken", "HF_TOKEN_PATH", "--api-key-env", "--cache-key", "monkey", "bypass", "extra_key"]
)
def test_a_name_of_another_kind(name):
    assert hint(name) == Hint.NONE


def test_generated_leaks_go():
    assert list(generated.survivors(generated.leaks(seed=101, count=1500))) == []


def test_generated_evidence_stays():
    assert generated.damaged(generated.harmless(seed=102, count=1500)) == []


@pytest.mark.parametrize("path", REAL_LOGS, ids=lambda path: path.name)
def test_a_real_log_comes_through_unchanged(path):
    log = path.read_bytes()
    (taught := Redactor()).learn_from(log)
    assert (taught.log(log) == log, list(credentials_in(log))) == (True, [])


@pytest.mark.parametrize(
    "line",
    [
        "----Inter-token Latency----",
        "max_tokens=128 eos_token='</s>' bos_token='<|begin_of_text|>' token='<|im_end|>'",
        f"sha256={'9f' * 32} key={'3a7c' * 16} request_id=chatcmpl-{X} key=cmpl-{X}",
        '{"token": "internationalization", "logprob": -0.1}, {"token": "token_id:50256"}, {"token": "\\u4e2d\\u6587"}',
        "Time to first token: 123.45ms, per-token=17.2ms, next token: 28345",
        "key=qwen2.attention.head_count key=tokenizer.ggml.add_bos_token",
        "api_key=None, hf_token=True, api_key='EMPTY', token=os.environ['HF_TOKEN'], api_key=args.api_key)",
        "--api-key KEY  API key to use. error: argument --api-key: expected one argument",
        f"token_sha={'7e' * 8} token_digest={'1c' * 32}",
        "password: authentication failed",
        "api_keys: ****1234",
        "OLLAMA_API_KEY: OLLAMA_HOST:localhost:11434 api_key= model=qwen3-8b",
        "tests/test_api_key.py::test_wrong_password PASSED",
        "git clone ssh://git@example.com/a https://example.com/@me",
        "google-auth 2.23.4.post1",
        '"redacted": {"secret": 12345}',
        "PASS tests/kv/Cache2Block16.test.ts\n--- PASS: TestKV8Block16Reuse (0.12s)",
        "model_key=meta-llama/Llama-3.1-8B-Instruct lora_key=sql-lora-v2 run_key=2026-12-25_run3",
        f"name,api_key,created_at_2,token,logprob_top5\ntoken,{'9f' * 32}\napi_key,required",
        "GET /status?code=404 /error?code=rate_limit_exceeded exit code=0x80004005deadbeef",
        f'cache.get(key="{SHA_256}") redis-cli -p 6379 https://github.com/ggml-org/llama.cpp/commit/{SHA}',
        f"name,sha,seconds\nbefore,{SHA},1.5\nafter,{SHA[::-1]},1.2\n",
        f"{SHA_256}  models/m.gguf\nHEAD is at commit {SHA}, SHA256:{X}",
        f"The hash of the prompt is {SHA}. block_hashes=['{SHA_256}', '{SHA_256[::-1]}']",
        f"request_id={X}\nfinished {X}",
        "cuda 10.1.0.243, TensorRT version: 10.3.0.26, nvidia-curand-cu12   10.3.9.90",
        "created 1.7981979225626357e+09 Qwen/Qwen2-VL-72B-Instruct-GPTQ-Int4 DeepseekV3ForCausalLM AVX512_VPOPCNTDQ",
        "at server.cpp:1234 from https://huggingface.co/org/m, host=localhost /scratch/models/m git@github.com:a/b",
        "docker login registry-mirror-of-the-team; unset HF_TOKEN;run-suite-2",
    ],
)
def test_evidence_stays(line):
    assert redacted(line) == line


@pytest.mark.parametrize(
    ("line", "clean"),
    [
        ("ServerArgs(api_key='abc12', port=1) abc12", "ServerArgs(api_key='REDACTED', port=1) abc12"),
        ("+ serve --api-key 12345 --port 12345", "+ serve --api-key REDACTED --port 12345"),
        ("\x1b[1mpassword\x1b[0m=\x1b[2mhunter2\x1b[0m", "\x1b[1mpassword\x1b[0m=\x1b[2mREDACTED\x1b[0m"),
        ("postgres://u:p@s5@db/x", "postgres://u:REDACTED@db/x"),
    ],
)
def test_a_short_secret_goes_where_its_name_gives_it_away(line, clean):
    assert redacted(line) == clean


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("api_key,", ",2026"),
        ('"hf_token","', '"'),
        ("password;", ";bob"),
        ("token,", ""),
        ("model_key=", ""),
        ("https://example.com/callback?code=", "&state=1"),
        ("/callback?state=1&amp;code=", ""),
        ("+ wandb login --relogin ", ""),
        ("get(url, auth=('bob', '", "'))"),
        ("password for bob: ", ""),
        ('{"Key": "api_key", "Value": "', '"}'),
    ],
)
def test_only_the_secret_goes(before, after):
    assert re.sub(r"REDACTED\w*", "?", redacted(before + X + after)) == f"{before}?{after}"


@pytest.mark.parametrize(
    ("form", "value"),
    [
        ("+ ./client {} --port 1", X),
        ("+ ./client {}", SHA),
        ("+ ./client {}", "xK9#mQ2$vL8@pR4z"),
        ('wandb.login(key="{}")', SHA),
        ("POST https://discord.com/{}", f"api/webhooks/123456789012345678/{X}_{X}-{X}"),
        ("POST https://example.com/hook/{}/run", "0b9e6f3a-51c7-4d28-9a6e-c2f41d7b8e05"),
        ("+ redis-cli -h localhost -a {} ping", "swordfish"),
        ("+ echo {}\n+ docker login -u me --password-stdin", "blue-falcon-17"),
        ("+ docker login -u me --password-stdin\n+ echo {}", "blue-falcon-17"),
        ('team,api_key,note\nred,{},"a, b"', "blue-falcon-17"),
        (f"sha256={SHA_256} {{}}", SHA),
        ('{{"out": "first\\n{}"}}', X),
        ("mail {} for help", "ada.lovelace@example.com"),
        ("+ ssh {} nvidia-smi", "ada@bigbox"),
        ("loading /scratch/{}/m.gguf", "jsmith"),
        ("loading /lustre/scratch/{}/m.gguf", "jsmith"),
        ("{}:4711:4712 [0] NCCL INFO Init COMPLETE", "andromeda"),
        ("{0}:1:2 [0] NCCL INFO Bootstrap\nlost {0} again", "dgx-07"),
        ("init_method=tcp://{}:29500", "head.cluster.example.edu"),
        ("connecting to {}:8000", "10.2.3.4"),
        ("cuda {}:8000", "10.2.3.4"),
    ],
)
def test_what_has_no_name_beside_it_goes_and_the_last_check_accepts_the_rest(form, value):
    clean = redacted(form.format(value))
    assert (re.sub(r"REDACTED\w*", "?", clean), list(credentials_in(clean.encode()))) == (form.format("?"), [])


def test_the_last_check_accepts_a_placeholder_that_is_glued_to_a_flag():
    clean = redacted(f"+ mysql -u root -p{X} customers_2026")
    assert (X in clean, list(credentials_in(clean.encode()))) == (False, [])


@pytest.mark.parametrize("known", [True, False])
@pytest.mark.parametrize("cut", [9, 16, 30])
def test_a_token_that_is_broken_over_two_lines(known, cut):
    token = generated.text(random.Random(cut), 40)
    (taught := Redactor()).learn_secrets([token] * known)
    clean = taught.log(f"using {token[:cut]}\n  {token[cut:]} now".encode()).decode()
    assert re.sub(r"REDACTED\w*", "?", clean) == "using ?\n  ? now"


@pytest.mark.parametrize("colour", ["\x1b[1;31m", "\x1b(B", "\\u001b[0m", "\\x1B[K", "\\033[0m"])
def test_no_kind_of_colour_code_hides_a_secret(colour):
    (taught := Redactor()).learn_secrets([X])
    assert X[5:].encode() not in taught.log(f"\x1b[0m {X[:5]}{colour}{X[5:]}".encode())


def test_a_secret_goes_though_a_colour_starts_in_the_middle_of_it():
    (taught := Redactor()).learn_secrets([X])
    clean = taught.log(f"\x1b[1ma\x1b[0m {X[:5]}\x1b[31m{X[5:]}\x1b[0m b".encode()).decode()
    assert clean.startswith("\x1b[1ma\x1b[0m REDACTED_SECRET_1_")
    assert (clean.endswith("\x1b[0m b"), X[5:] in clean) == (True, False)


def test_hundreds_of_secrets_in_one_log_all_go():
    rng = random.Random(1)
    keys = [generated.provider_key(rng) for _ in range(220)]
    clean = redacted("\n".join([*keys, f"token={X}"]))
    assert [key for key in [*keys, X] if key in clean] == []


@pytest.mark.parametrize(
    ("name", "value", "is_secret"),
    [
        ("HF_TOKEN_WRITE", "planted-value-1", True),
        ("GH_TOKEN_2", "planted-value-1", True),
        ("MY_TOKEN_PROD", "planted-value-1", True),
        ("openaiApiKey", "planted-value-1", True),
        ("VLLM_KEY", "opensesame", True),
        ("VLLM_API_KEY", "abc123", True),
        ("EXTRA_ARGS", "--port 1 --hf_token planted-value-1", True),
        ("CACHE_KEY", "session-0001", False),
        ("PROMPT_CACHE_KEY", "shared-prefix-1", False),
        ("MODEL_KEY", "meta-llama/Llama-3.1-8B", False),
        ("REPORT_KEY", "runs/today.json", False),
        ("HF_TOKEN_PATH", "cache/token-2", False),
        ("TOKEN_BUDGET", "12345678", False),
        ("USE_AUTH", "optional", False),
    ],
)
def test_a_variable_that_the_suite_prints(name, value, is_secret):
    (taught := Redactor()).learn_secrets(process_secrets([], {name: value}, ()))
    printed = value.split()[-1].encode()
    assert (printed not in taught.log(b"using " + printed)) == is_secret


def test_a_secret_that_is_a_word_goes_only_as_a_whole_word():
    (taught := Redactor()).learn_secrets(["completion"])
    assert taught.log(b"completion_tokens completions completion").startswith(b"completion_tokens completions REDACTED")


@pytest.mark.parametrize(
    ("command", "clean"),
    [
        ("s --hf_token a --wandb_api_key b --openai_api_key=c", "s --hf_token ? --wandb_api_key ? --openai_api_key=?"),
        ("s -hft a --hfToken b HF_TOKEN=c", "s -hft ? --hfToken ? HF_TOKEN=?"),
        ("s --api-key a1 b2 org/model-7b --port 1", "s --api-key ? ? org/model-7b --port 1"),
        ("s --api-key --port 1 --max_tokens 8 --eos-token </s> --api-key-env NAME --no-auth model-1", None),
        (f"client {X} --revision {SHA} --run-id {X[::-1]}", f"client ? --revision {SHA} --run-id {X[::-1]}"),
        ("redis-cli -p 6379 -a abc12 ping", "redis-cli -p 6379 -a ? ping"),
        ("torchrun --master-addr gpu07 --mail ada@example.com", "torchrun --master-addr ? --mail ?"),
        ("s --ssl-key /etc/ssl/a.pem --cache-key abc123def456 --tokenizer gpt2", None),
    ],
)
def test_a_command_line(command, clean):
    assert re.sub(r"REDACTED\w*", "?", " ".join(Redactor().command(command.split()))) == (clean or command)


def test_a_header_of_another_kind_teaches_nothing():
    assert (header_secrets("Idempotency-Key", X), header_secrets("X-Goog-Api-Key", X)) == ([], [X])


def test_a_field_inside_a_conversation_teaches_nothing():
    call = {"type": "tool_use", "input": {"password": "part-of-the-prompt-1"}}
    body = json.dumps({"messages": [{"content": [call]}], "tools": [{"headers": {"X-Api-Key": X}}]}).encode()
    (taught := Redactor()).learn_from_body(body)
    assert (b"part-of-the-prompt-1" in taught.secrets(body), X.encode() in taught.secrets(body)) == (True, False)
