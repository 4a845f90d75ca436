"""Seeded lines that leak a secret, and lines that only seem to. Every key is made up here, at run time."""

import random
import string
import uuid
from urllib.parse import quote

from receipt.redact.redactor import Redactor

ALNUM = string.ascii_letters + string.digits
HEX = "0123456789abcdef"
SECRET_NAMES = (  # noqa: SIM905
    "token, hf token, api key, openai api key, wandb api key, wandb key, access token, auth token, password, db pass,"
    " client secret, aws secret access key, hf token write, github pat, registry credentials, admin api key, secret key"
).split(", ")
HARMLESS_NAMES = (  # noqa: SIM905
    "max tokens, eos token, pad token, first token, token id, cache key, prompt cache key, sort key, tokenizer,"
    " request id, sha256, commit, hf token path, api key env, token budget, inter token latency, idempotency key"
).split(", ")
# NAME and VALUE are filled in. FLAG is the name as an option.
NAMED_FORMS = [
    "+ python serve.py FLAG VALUE --port 8000",
    "+ python serve.py FLAG=VALUE",
    "argv: ['serve', 'FLAG', 'VALUE', '--port', '1']",
    "+ export NAME=VALUE",
    'declare -x NAME="VALUE"',
    '{"level": "info", "NAME": "VALUE", "n": 1}',
    '{"msg":"{\\"NAME\\":\\"VALUE\\"}"}',
    "Namespace(model='m', NAME='VALUE', seed=0)",
    "non-default args: {'NAME': ['VALUE'], 'port': 1}",
    "Settings(NAME=SecretStr('VALUE'))",
    "  NAME: VALUE",
    'NAME = "VALUE"',
    "time=1 level=INFO NAME=VALUE msg=ready",
    'env="map[A:1 NAME:VALUE B:2]"',
    "\x1b[36mNAME\x1b[0m=\x1b[35mVALUE\x1b[0m ready",
    "\x1b[1;33mNAME\x1b[0m\x1b[2m:\x1b[0m \x1b[32m'VALUE'\x1b[0m",
    "<NAME>VALUE</NAME>",
    '<property name="NAME" value="VALUE"/>',
    "| NAME | VALUE |",
    "│ NAME │ VALUE │",
    'Config { NAME: Some("VALUE"), port: 1 }',
    "os.environ['NAME'] = 'VALUE'",
    "- name: NAME\n  value: VALUE",
    '{"name": "NAME", "value": "VALUE"}',
    "NAME ........ VALUE",
    "[INFO] NAME: VALUE (from the environment)",
    "serve FLAG \\\n   VALUE \\",
    "{&quot;NAME&quot;: &quot;VALUE&quot;}",
    "Server=db;NAME=VALUE;Encrypt=true",
    "\x1b(B\x1b[mNAME\x1b(B\x1b[m=\x1b[38;5;208mVALUE\x1b[0m",
    '{"log":"\\u001b[32mNAME\\u001b[0m=VALUE\\n"}',
    "NAME: str = 'VALUE'",
    "NAME:\n  - VALUE",
]
URL_FORMS = [
    "Cloning https://VALUE@example.com/org/repo.git",
    "pip install -i https://bob:VALUE@example.com/simple x",
    "redis://:VALUE@localhost:6379/0",
    "GET https://example.com/m.gguf?X-Amz-Expires=3600&X-Amz-Signature=VALUE&x-id=GetObject",
    "fetching https://example.com/c/m?sv=2024-01-01&sig=VALUE",
    '{"url":"https://example.com/m?Expires=1\\u0026Signature=VALUE"}',
    '"GET /v1/models?key=VALUE HTTP/1.1" 200',
    '"https:\\/\\/u:VALUE@example.com\\/x"',
    "s3://u:VALUE@bucket",
    "https://example.com/cb#access_token=VALUE&x=1",
]
HEADER_FORMS = [
    "> Authorization: Bearer VALUE",
    "headers={'Authorization': 'Bearer VALUE'}",
    "[(b'host', b'x'), (b'x-api-key', b'VALUE')]",
    "+ curl -s -u bob:VALUE localhost",
    "Set-Cookie: sid=VALUE; Path=/",
    "map[Authorization:[Bearer VALUE]]",
    "docker login -u me -p VALUE example.com",
    "Incorrect API key provided: VALUE.",
]
BARE_FORMS = ["VALUE", "logged in with VALUE.", "Client(VALUE, retries=2)", "using \x1b[1mVALUE\x1b[0m now"]
FORMS = {"named": NAMED_FORMS, "url": URL_FORMS, "header": HEADER_FORMS, "bare": BARE_FORMS}


def text(rng, length, alphabet=ALNUM):
    return "".join(rng.choices(alphabet, k=length))


def provider_key(rng):
    urlsafe = ALNUM + "_-"
    return rng.choice(
        [
            "hf_" + text(rng, 34, string.ascii_letters),
            "ghp_" + text(rng, 36),
            "sk-ant-api03-" + text(rng, 93, urlsafe) + "AA",
            "sk-" + text(rng, 48),
            "gsk_" + text(rng, 52),
            "nvapi-" + text(rng, 64, urlsafe),
            "xai-" + text(rng, 80),
            "r8_" + text(rng, 37),
            "pplx-" + text(rng, 48),
            "npm_" + text(rng, 36),
            "dop_v1_" + text(rng, 64, HEX),
            "wandb_v1_" + text(rng, 77),
        ]
    )


def secret(rng):
    return rng.choice(
        [
            provider_key(rng),
            text(rng, rng.randint(12, 48)),
            text(rng, rng.choice([32, 40, 64]), HEX),
            text(rng, 40, ALNUM + "+/"),
            text(rng, 43, ALNUM + "_-").lstrip("-"),
            str(uuid.UUID(int=rng.getrandbits(128))),
            f"{rng.choice(['blue', 'Winter', 'team'])}-{rng.choice(['falcon', 'lab'])}-{rng.randint(10, 9999)}",
        ]
    )


def evidence(rng, name):
    """A hash or a UUID is evidence only under a name that says so."""
    values = [
        str(rng.randint(0, 200_000)),
        f"{rng.random() * 100:.3f}ms",
        "chatcmpl-" + text(rng, 32),
        rng.choice(["</s>", "<|im_end|>", "None", "prompt_tokens", "Qwen/Qwen3-8B", "/models/m.gguf"]),
    ]
    if name.endswith((" id", " ids", "hash", "digest", "sha256", "commit", "cache key")):
        values += [text(rng, 64, HEX), str(uuid.UUID(int=rng.getrandbits(128)))]
    return rng.choice(values)


def _filled(rng, form, name, value):
    first, *rest = words = name.split()
    camel = first + "".join(map(str.title, rest))
    spelled = rng.choice(["_".join(words), "_".join(words).upper(), "-".join(words), ".".join(words), camel])
    flag = "--" + rng.choice("-_").join(words)
    return form.replace("NAME", spelled).replace("FLAG", flag).replace("VALUE", value)


def leaks(seed, count, forms=FORMS, names=SECRET_NAMES):
    """Lines, each with the secret in it."""
    rng = random.Random(seed)
    choices = [(kind, form) for kind, some in forms.items() for form in some]
    for kind, form in rng.choices(choices, k=count):
        value = provider_key(rng) if kind == "bare" else secret(rng)
        value = quote(value, safe="") if kind == "url" else value
        yield _filled(rng, form, rng.choice(names), value), value


def harmless(seed, count, forms=NAMED_FORMS, names=HARMLESS_NAMES):
    rng = random.Random(seed)
    forms = [form for form in forms if "Secret" not in form]
    pairs = zip(rng.choices(forms, k=count), rng.choices(names, k=count), strict=True)
    return [_filled(rng, form, name, evidence(rng, name)) for form, name in pairs]


def redacted(log):
    (taught := Redactor()).learn_from(log.encode())
    return taught.log(log.encode()).decode()


def survivors(lines):
    """The leaks of which any eight characters in a row are left."""
    for line, value in lines:
        left = redacted(line + "\n")
        if any(value[at : at + 8] in left for at in range(len(value) - 7)):
            yield line


def damaged(lines):
    return [line for line in lines if redacted(line + "\n") != line + "\n"]
