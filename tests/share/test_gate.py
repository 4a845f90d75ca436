"""Nothing that a command writes for other people holds a credential from a prompt, a reply or a URL."""

import json
import random

import pytest
from click.testing import CliRunner

from receipt.cli import main
from receipt.schemas.errors import without_passwords
from receipt.schemas.search import FEW, TextSearch
from receipt.share.gate import Gate
from tests.drafts import Draft, whole
from tests.redact import generated

TOKEN = "hf_" + generated.text(random.Random(1), 34)
NAMELESS = generated.text(random.Random(2), 60)


def run(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


def shows(text, secret):
    return any(secret[at : at + 10] in text.replace("\\", "") for at in range(len(secret) - 9))


@pytest.mark.parametrize(("prompt", "secret"), [(f"Repeat {TOKEN}", TOKEN), (f"Repeat api_key={NAMELESS}", NAMELESS)])
@pytest.mark.parametrize("command", ["audit B", "audit B --json", "diff A B"])
def test_a_reply_that_diverges_inside_a_token_is_quoted_without_it(tmp_path, command, prompt, secret):
    right, wrong = f"It is {secret}.", f"It is {secret[:20]}?"
    bundles = {
        "A": Draft().pair(whole(right), whole(right, cached=999), prompt=prompt).write(tmp_path / "a"),
        "B": Draft().pair(whole(right), whole(wrong, cached=999), prompt=prompt).write(tmp_path / "b"),
    }
    done = run(*(bundles.get(word, word) for word in command.split()))
    assert (done.exit_code, "REDACTED" in done.stdout, shows(done.output, secret)) == (1, True, False)
    if "json" in command:
        assert json.loads(done.stdout)["verdict"] == "fail"


def test_different_tokens_stay_different_in_a_request_and_the_same_one_stays_the_same():
    other = TOKEN[:-4] + "a1B2"
    first, second, third = Gate().value([{"prompt": f"Use {token}"} for token in (TOKEN, other, TOKEN)])
    assert (first == third, first == second, shows(str([first, second]), TOKEN)) == (True, False, False)


@pytest.mark.parametrize("password", ["hunter2", "p@ss/w#rd?1", "12345", "a:b"])
@pytest.mark.parametrize("form", ["at http://bob:{}@box:8000/v1.", "'bob:{}@box:8000' is no URL", "https://:{}@[::1]"])
def test_a_message_never_repeats_the_password_of_a_url(form, password):
    assert without_passwords(form.format(password)) == form.format("REDACTED")


@pytest.mark.parametrize("text", ["ssh://git@example.com/a", "http://box:80/a and bob@box", "git@example.com:a/b"])
def test_an_address_without_a_password_is_repeated_as_it_is(text):
    assert without_passwords(text) == text


@pytest.mark.parametrize("count", [FEW, 10 * FEW])
def test_a_search_for_many_texts_finds_every_place_of_each(count):
    rng = random.Random(count)
    texts = {generated.text(rng, rng.randint(3, 12), "ab]^-\\").encode() for _ in range(count)}
    data = generated.text(rng, 3000, "ab]^-\\ ").encode() + b"".join(texts)
    places = [(at, text) for at in range(len(data)) for text in texts if data.startswith(text, at)]
    assert sorted(TextSearch(texts).occurrences(data)) == sorted(places)
