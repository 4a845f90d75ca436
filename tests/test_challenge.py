import pytest
from click.testing import CliRunner

import receipt
from receipt.auditors import checks
from receipt.challenge import challenge
from receipt.challenge.copies import Copy, unpack
from receipt.challenge.edits import rewrite_text, set_cached, set_completion
from receipt.challenge.kinds import KINDS
from receipt.cli import main
from tests import support
from tests.auditors.samples import SAMPLES
from tests.auditors.test_dialects import CAPTURED, captured
from tests.drafts import Draft, claim, rows, scored, usage, whole

POLICY = "".join(
    [
        f"[[pin]]\nname = 'engine'\nsha256 = '{'b' * 64}'\n",
        "[[log]]\ntable = 'cache'\npattern = 'held (?P<held>\\d+) of (?P<cap>\\d+)'\n",
        claim("SELECT held - cap FROM cache", at_most=0),
        claim("SELECT cached_tokens FROM generations WHERE mode = 'on' AND after_flush IS NULL", at_least=900),
        claim("SELECT completion_tokens FROM generations WHERE path != '/v1/embeddings'", at_most=100),
        claim("SELECT cancelled FROM blocks", equals=0),
        claim("SELECT swap_bytes FROM samples", equals=0),
    ]
)
# The kinds that need controls or a baseline are in test_challenge_noise.py and report/test_baseline_report.py.
TESTED_ELSEWHERE = {kind.name for kind in KINDS if kind.corrupt.__module__.endswith(("of_noise", "of_baseline"))}


def rich_draft():
    """A bundle to which every kind applies."""
    options = {"expect": "mill", "fields": {"tools": [{"name": "f"}], "cache_salt": "a"}}
    draft = Draft("vLLM").pair(**options)
    json_reply = [scored(("{", -0.1, {}), ("}", -0.2, {}), cached=cached) for cached in (0, 999)]
    draft.pair(*json_reply, prompt="In JSON", fields={"response_format": {"type": "json_object"}})
    for mode, cached in ((draft.off, 0), (draft.on, 999)):
        mode().exchange("/v1/embeddings", {"input": "a"}, {"data": [{"embedding": [0.6, 0.8]}], **usage(cached)})
    draft.exchange("/flush_cache", "", "")
    draft.ask(**options)
    draft.mark("broken", "negative_control").ask(whole("Wrong."), **options)
    draft.log("held 5 of 9\n")
    draft.event("sample", server=1, swap_bytes=0)
    for _ in range(2):
        draft.event("sensors", devices={"memory": {"uncorrected_errors": 0}})
    draft.event("server_exit", server=1, exit_status=0)
    draft.step(observations={"observations": [{"check": "c", "actual": 1, "expected": 1, "passed": True}]})
    return draft


@pytest.fixture
def rich(tmp_path):
    return rich_draft().write(tmp_path / "bundle", policy=POLICY)


def test_every_kind_is_refused_by_its_own_check(rich):
    before = {path: path.read_bytes() for path in rich.rglob("*") if path.is_file()}
    outcomes = [outcome for outcome in challenge(receipt.audit(rich)) if outcome.kind not in TESTED_ELSEWHERE]
    assert ([outcome for outcome in outcomes if outcome.result != "refused"], len(outcomes) >= 20) == ([], True)
    assert {path: path.read_bytes() for path in before} == before


@pytest.mark.slow
@pytest.mark.parametrize(
    "check", sorted({k.check for k in KINDS if k.name not in TESTED_ELSEWHERE} & checks.CHECKS.keys())
)
def test_it_fails_when_a_check_is_disabled(rich, monkeypatch, check):
    monkeypatch.setitem(checks.CHECKS, check, lambda case: [])
    result = CliRunner().invoke(main, ["challenge", str(rich)])
    assert (
        result.exit_code,
        {line.split("SURVIVED")[1].split()[0] for line in result.output.splitlines() if "SURVIVED" in line},
    ) == (1, {check})


def test_kinds_that_do_not_apply_are_listed_as_such():
    draft = Draft().pair()
    done = support.receipt("challenge", draft.write())
    assert (done.returncode, "not applicable" in done.stdout, "SURVIVED" in done.stdout) == (0, True, False)


def test_the_original_must_pass():
    draft = Draft()
    done = support.receipt("challenge", draft.write())
    assert (done.returncode, "must pass" in done.stderr, "Corruption" in done.stdout) == (4, True, False)


@pytest.mark.parametrize("name", [name for name, row in CAPTURED.items() if row[0] == "complete"])
def test_replies_can_be_edited_in_every_real_dialect(name, tmp_path):
    draft = captured(name)
    case = draft.audit().case
    unpack(case.run.bundle, tmp_path / "original")
    (before,) = case.run.generations

    def edited(label, edit):
        (copy := Copy(case.run.bundle, tmp_path / "original", tmp_path / label)).edit_replies([before], edit)
        copy.seal_again()
        return rows(receipt.audit(copy.folder))[0]

    assert edited("text", rewrite_text("~{}".format))["fingerprint"] not in (None, before.answer.fingerprint)
    assert edited("count", set_completion(99))["completion_tokens"] == (before.answer.completion_tokens and 99)
    if before.cached.tokens is not None:
        row = edited("cached", set_cached(1))
        assert (row["cached_tokens"], row["prompt_tokens"], row["fingerprint"]) == (
            1,
            before.cached.prompt_tokens,
            before.answer.fingerprint,
        )


def healthy_but_awkward(name):
    call = {"finish": "tool_calls", "tool_calls": [{"function": {"name": "f", "arguments": '"mill"'}}]}
    tools = {"fields": {"tools": [{"name": "f"}]}}
    if name == "the only hit shows that a zero was left out":
        draft = Draft("vLLM")
        draft.ask(whole(cached=None))
        draft.ask(cached=999)
        return draft
    if name == "the expected text is in a call too":
        return Draft().pair(whole(**call), whole(cached=999, **call), expect="mill", **tools)
    return Draft().pair(whole("[TOOL_CALLS]"), whole("[TOOL_CALLS]", 999), **tools)


@pytest.mark.parametrize(
    "name",
    ["the only hit shows that a zero was left out", "the expected text is in a call too", "the reference has markup"],
)
def test_a_corruption_that_would_be_no_fault_does_not_survive(name):
    draft = healthy_but_awkward(name)
    draft.log("used 10\n")
    policy = "[[log]]\ntable = 'c'\npattern = 'used (?P<used>\\d{1,4})'\n" + claim("SELECT used FROM c", at_most=5000)
    assert [outcome.kind for outcome in challenge(draft.audit(policy)) if outcome.result == "survived"] == []


@pytest.mark.parametrize("name", ["ollama", "embeddings", "rerank", "forced", "broken JSON"])
def test_nothing_survives_in_a_healthy_bundle_of_another_shape(name):
    if name in SAMPLES:
        (route, sample), draft = SAMPLES[name], Draft()
        for mode, cached in ((draft.off, 0), (draft.on, 99)):
            mode().exchange(route, {"prompt": "a", "options": {"temperature": 0}}, sample(cached)[0])
    else:
        fields = {"grammar": "g"} if name == "forced" else {"response_format": {"type": "json_object"}}
        draft = Draft().pair(whole('{"a":}'), whole('{"a":}', 999), fields=fields)
    assert [outcome.kind for outcome in challenge(draft.audit()) if outcome.result == "survived"] == []
