"""Prints the redactor's error rates: `python -m tests.redact.measure [SEED [LOG...]]`.

Each LOG is a real engine's log that holds no secret. Every line of it that changes is an error of one kind. For the
other kind, a made-up secret is put between two words of a line, with no name beside it. A secret counts as left if any
8 characters of it survive.

The generated lines are model-written imitations of logs. Don't tune the rules on those here, or on the logs that you
measure, or the rates will mean nothing.
"""

import random
import string
import sys
import uuid
from collections import Counter
from pathlib import Path

from tests.redact import generated

COUNT = 10_000
SECRET_NAMES = (  # noqa: SIM905
    "anthropic api key, ngc api key, together key, slack bot token, ci job token, mlflow tracking password, s3 "
    "secret key, azure openai key, service account token, redis pass, proxy auth, webhook secret, sas token, "
    "private token, master key, hugging face hub token, vault token, llama api key"
).split(", ")
HARMLESS_NAMES = (  # noqa: SIM905
    "bos token, stop token ids, num draft tokens, block hash, kv cache key, routing key, trace id, time per output "
    "token, token count, api key file, model digest, public key, key cache dtype, session id, last token, auth mode"
).split(", ")
FORMS = {
    "named": [
        "(APIServer pid=71) INFO 12-25 [utils.py:233] non-default args: {'model': 'm', 'NAME': 'VALUE'}",
        "ServerArgs(model_path='m', NAME='VALUE', tp_size=1)",
        "environ({'HOME': '/x', 'NAME': 'VALUE'})",
        "OrderedDict([('NAME', 'VALUE'), ('b', 1)])",
        "E       assert cfg.NAME == 'x'  where cfg = Cfg(NAME='VALUE')",
        "srun --export=ALL,NAME=VALUE python a.py",
        'Environment="NAME=VALUE"',
        "ENV NAME=VALUE",
        '$env:NAME = "VALUE"',
        '  env:\n    NAME: "VALUE"',
        "{ NAME: 'VALUE', stream: true }",
        "+ ssh gpu2 'NAME=VALUE ./serve'",
        "bob 4711 0.0 python -m server FLAG VALUE",
        '\x1b[2m2026-01-01\x1b[0m \x1b[32m INFO\x1b[0m Args { \x1b[3mNAME\x1b[0m\x1b[2m=\x1b[0m"VALUE" }',
        "make bench NAME=VALUE",
        '"Env": ["A=1", "NAME=VALUE"],',
        "[server]\nNAME=VALUE\n",
        "x.py ++client.NAME=VALUE",
        "| NAME               | VALUE    | str |",
        "NAME,VALUE",
        'args=["FLAG","VALUE"]',
        "git config --global NAME VALUE",
    ],
    "url": [
        "Looking in indexes: https://__token__:VALUE@example.com/simple",
        "mongodb+srv://app:VALUE@example.com/db?retryWrites=true",
        'HTTP Request: GET https://example.com/f?Expires=17&Policy=eyJ&Signature=VALUE&Key-Pair-Id=K2 "HTTP/1.1 200"',
        "ws://localhost:8888/api/kernels?token=VALUE",
        "sentry: https://VALUE@o1.example.com/12",
        "https://example.com/api/fn?code=VALUE",
        "https://example.com/o?AWSAccessKeyId=A&X-Amz-Security-Token=VALUE",
    ],
    "header": [
        "> x-goog-api-key: VALUE",
        "Headers({'host': 'a', 'authorization': 'Bearer VALUE'})",
        "<CIMultiDict('Api-Key': 'VALUE')>",
        '+ wget --header="PRIVATE-TOKEN: VALUE" x',
        "machine example.com login bob password VALUE",
    ],
    "bare": ["OpenAI(VALUE)", "| VALUE |", '["VALUE"]', "Invalid: VALUE, try again"],
}


def main(seed):
    sets = {
        "the forms of the tests": (generated.FORMS, generated.SECRET_NAMES, generated.HARMLESS_NAMES),
        "other forms": (FORMS, SECRET_NAMES, HARMLESS_NAMES),
    }
    for title, (forms, secret_names, harmless_names) in sets.items():
        left = list(generated.survivors(generated.leaks(seed, COUNT, forms, secret_names)))
        changed = generated.damaged(generated.harmless(seed, COUNT, forms["named"], harmless_names))
        print(f"{title} ({sum(map(len, forms.values()))}): {len(left)} of {COUNT} leaks left,", end=" ")
        print(f"{len(changed)} of {COUNT} harmless lines changed", *map(repr, left[:5] + changed[:5]), sep="\n  ")


NAMELESS = {
    "a provider's key": generated.provider_key,
    "32 to 64 hex digits": lambda rng: generated.text(rng, rng.choice([32, 40, 64]), generated.HEX),
    "a UUID": lambda rng: str(uuid.UUID(int=rng.getrandbits(128))),
    "40 of base64": lambda rng: generated.text(rng, 40, generated.ALNUM + "+/"),
    "43 of URL-safe base64": lambda rng: generated.text(rng, 43, generated.ALNUM + "_-"),
    "20 to 48 letters and digits": lambda rng: generated.text(rng, rng.randint(20, 48)),
    "12 to 19 letters and digits": lambda rng: generated.text(rng, rng.randint(12, 19)),
    "32 small letters and digits": lambda rng: generated.text(rng, 32, string.ascii_lowercase + string.digits),
}


def in_real_logs(seed, paths):
    rng, kinds_of_line = random.Random(seed), {}
    for path in paths:
        log = path.read_bytes().decode(errors="replace")
        lines, clean = log.split("\n"), generated.redacted(log).split("\n")
        changed = [after for before, after in zip(lines, clean, strict=True) if before != after]
        print(f"{path.name}: {len(changed)} of {len(lines)} lines changed", *map(repr, changed[:5]), sep="\n  ")
        kinds_of_line |= {line.translate(str.maketrans("", "", string.digits)): line for line in lines if " " in line}
    left, lines = Counter(), list(kinds_of_line.values())
    for shape, make in NAMELESS.items():
        for line in rng.choices(lines, k=COUNT // 10):
            words, value = line[:500].split(" "), make(rng)
            words.insert(rng.randint(0, len(words)), value)
            left[shape] += len(list(generated.survivors([(" ".join(words), value)])))
        print(f"{shape}: {left[shape]} of {COUNT // 10} left")


if __name__ == "__main__":
    seed, *logs = sys.argv[1:] or ["2000"]
    if logs:
        in_real_logs(int(seed), list(map(Path, logs)))
    else:
        main(int(seed))
