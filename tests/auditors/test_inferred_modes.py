"""A suite that names no modes gets one for each configuration of its servers."""

from unittest import mock

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.drafts import PROMPT, Draft, claim, finding, found, rows, whole

OFF = "llama-server --no-cache-prompt"


def start(draft, command, port=8080, variables=None, pins=(), **options):
    draft.server("llama.cpp", command=command.split(), **options)
    draft.servers[-1] |= {"address": f"127.0.0.1:{port}", "variables": variables or {}}
    number = len(draft.servers)
    draft.pins += [{"kind": kind, "name": name, "sha256": digit * 64, "server": number} for kind, name, digit in pins]
    return draft


def unlabelled(*servers):
    """Each server is asked one prompt twice, and has a hit unless its cache is off."""
    draft = Draft()
    for server in servers:
        options = {"command": server} if isinstance(server, str) else server
        start(draft, **options).ask()
        draft.ask(cached=0 if "--no-cache" in options["command"] else 999)
    return draft


def modes(*servers):
    return [row["inferred_mode"] for row in unlabelled(*servers).rows()[::2]]


@pytest.mark.parametrize(
    ("servers", "names"),
    [
        (["s --min 4096", "s --min 2048", "s --min 4096"], ["min=4096", "min=2048", "min=4096"]),
        (["s -c 9 --min=1", "s --min 2 -c 9"], ["min=1", "min=2"]),
        (["s", "s --swa-full"], ["default", "swa-full"]),
        (["s -ngl -1", "s -ngl 0"], ["ngl=-1", "ngl=0"]),
        (["s --max-logprobs 5", "s --max-logprobs 9"], ["max-logprobs=5", "max-logprobs=9"]),
        (["s --host-cache-gb 5", "s --host-cache-gb 9"], ["host-cache-gb=5", "host-cache-gb=9"]),
        (["s -c 8080", "s -c 4096"], ["c=8080", "c=4096"]),
        (["s fast", "s slow"], ["fast", "slow"]),
        (["s", {"command": "s", "binary": "d"}], ["engine@bbbbbbbb", "engine@dddddddd"]),
        (["s", {"command": "s", "model": "d"}], ["model.gguf@cccccccc", "model.gguf@dddddddd"]),
        (["s", {"command": "s", "variables": {"VLLM_USE_X": "1"}}], ["default", "VLLM_USE_X=1"]),
        (["s -c 9 -n 1", {"command": "", "binary": None}, "s -c 9"], ["n=1", "unidentified", "default"]),
        (["s -c 9", {"command": "", "binary": None}], [None, None]),
        (
            [{"command": f"python -u /{n}.py 8080", "pins": [("script", f"/{n}.py", n)]} for n in "ef"],
            ["e.py", "f.py"],
        ),
        (
            [{"command": "s", "pins": [("library", "/lib/libllama.so", n)]} for n in "ef"],
            ["libllama.so@eeeeeeee", "libllama.so@ffffffff"],
        ),
        (
            [{"command": "s --config /c.toml", "pins": [("file", "/c.toml", n)]} for n in "ef"],
            ["config=c.toml@eeeeeeee", "config=c.toml@ffffffff"],
        ),
    ],
)
def test_modes_are_named_by_what_differs(servers, names):
    assert modes(*servers) == names


@pytest.mark.parametrize(
    "template",
    [
        "s --port {n}",
        "s --port={n} --metrics-port 1{n}",
        "s -p {n}",
        "s {n}",
        "s --url http://127.0.0.1:{n}",
        "s --log-file out-{n}.txt --pidfile run{n}",
        "s --trace server-{n}.log",
        "s --slot-save-path /tmp/tmp.{n}",
        "/builds/{n}/s -m /copies/{n}/model.gguf",
    ],
)
def test_places_are_no_difference(template):
    assert modes(*({"command": template.format(n=port), "port": port} for port in (8001, 8002))) == [None, None]


def test_a_library_that_only_one_server_had_loaded_is_no_difference():
    assert modes("s", {"command": "s", "pins": [("library", "/lib/late.so", "e")]}) == [None, None]


def test_a_suite_that_names_any_mode_gets_none():
    draft = unlabelled("s --min 1", "s --min 2")
    draft.on().ask(cached=999)
    assert {row["inferred_mode"] for row in draft.rows()} == {None}


def test_the_audit_says_what_it_inferred():
    audit = unlabelled(OFF, "llama-server").audit()
    assert (audit.verdict, found(audit)) == ("pass", ["warning:modes"])
    assert "'no-cache-prompt' (server 2; a reference" in finding(audit, "modes").message


@pytest.mark.parametrize(
    ("server", "verdict"),
    [
        (OFF, "fail"),
        ({"command": "llama-server", "variables": {"LLAMA_ARG_CACHE_PROMPT": "false"}}, "fail"),
        (f"{OFF} --cache-prompt", "inconclusive"),
        ("llama-server --cache-ram 0", "inconclusive"),
    ],
)
def test_only_a_server_with_its_cache_off_decides_between_cold_replies(server, verdict):
    draft = start(Draft(), **({"command": server} if isinstance(server, str) else server))
    draft.ask()
    start(draft, "llama-server -ctk q4_0").ask(whole("Another answer."))
    draft.ask(whole("Another answer.", cached=999))
    audit = draft.audit()
    assert audit.verdict == verdict
    diverged = [comparison.candidate.labels.mode for comparison in audit.case.compared.graded("diverged")]
    assert diverged == ["ctk=q4_0"] * 2 * (verdict == "fail")


@pytest.mark.parametrize("cached", [999, None])
def test_a_request_can_turn_the_cache_back_on(cached):
    draft = unlabelled("llama-server", OFF)
    draft.ask(whole(cached=cached), fields={"cache_prompt": True})
    audit = draft.audit()
    assert (audit.verdict, rows(audit)[-1]["cached_tokens"]) == ("pass", cached)
    assert not any(mode.is_reference for mode in audit.case.run.inferred.values())


def test_an_inferred_mode_without_a_hit_leaves_a_pass_as_it_was():
    draft = unlabelled(OFF, "llama-server --min 1")
    start(draft, "llama-server --min 9999").ask()
    start(draft, OFF).ask(prompt="Only the reference was asked this.")
    for policy in (None, "[modes]\n'min=9999' = 'never'"):
        audit = draft.audit(policy)
        assert audit.verdict == "pass"
        assert any(each.message.startswith("No cache hit was compared in") for each in audit.findings)


@pytest.mark.parametrize(
    ("query", "value"),
    [
        ("SELECT count(*) FROM generations WHERE mode = 'no-cache-prompt' AND role = 'reference'", 2),
        ("SELECT count(*) FROM blocks WHERE mode = inferred_mode AND role = 'candidate'", 2),
        ("SELECT count(*) FROM pins WHERE mode = 'min=1'", 2),
        ("SELECT count(*) FROM generations WHERE comparison = 'exact'", 2),
        ("SELECT group_concat(DISTINCT mode) FROM timings", "no-cache-prompt,min=1,min=2"),
        ("SELECT count(*) FROM blocks WHERE inferred_mode = 'min=1'", 1),
    ],
)
def test_claims_read_the_inferred_modes(query, value):
    assert unlabelled(OFF, "s --min 1", "s --min 2").audit(claim(query, equals=value)).verdict == "pass"


REQUESTS = st.fixed_dictionaries(
    {
        "prompt": st.sampled_from([PROMPT, "Another prompt"]),
        "reply": st.sampled_from([whole(cached=0), whole(cached=999), whole(cached=None), whole("Other."), ""]),
    }
)


@settings(max_examples=25)
@given(
    st.lists(
        st.tuples(st.sampled_from([OFF, "s", "s --min 2"]), st.lists(REQUESTS, min_size=1, max_size=2)), max_size=3
    )
)
def test_inferring_modes_changes_nothing_about_a_pass(servers):
    draft = unlabelled("s --min 1")
    for command, requests in servers:
        start(draft, command)
        for request in requests:
            draft.ask(**request)
    with mock.patch("receipt.auditors.audit.with_inferred_modes", lambda run, _: run):
        before = draft.audit()
    after = draft.audit()
    assert after.verdict == "pass" or before.verdict != "pass"
    if before.verdict == "pass":
        assert after.counts | {"not_compared": 0} == before.counts | {"not_compared": 0}


def test_a_policy_renames_them_for_reports_claims_and_pins():
    policy = "[modes]\n'no-cache-prompt' = 'off'\n'min=1' = 'low'\n[timings]\nbaseline = 'off'\n"
    policy += claim("SELECT count(*) FROM generations WHERE mode = 'off' AND role = 'reference'", equals=2)
    policy += claim("SELECT count(*) FROM timings WHERE mode = 'low' AND baseline = 'off'", name="timed", equals=1)
    policy += f"[[pin]]\nname = 'engine'\nmode = 'low'\nsha256 = '{'b' * 64}'\n"
    audit = unlabelled(OFF, "s --min 1", "s --min 2").audit(policy)
    assert (audit.verdict, [timing.mode for timing in audit.case.timings]) == ("pass", ["off", "low", "min=2"])


def test_a_name_that_fits_no_mode_is_pointed_out():
    audit = unlabelled("s --min 1", "s --min 2").audit("[modes]\n'min=3' = 'high'")
    assert "The inferred modes are 'min=1', 'min=2'" in finding(audit, "modes").message


def test_timings_compare_the_settings_for_each_length_of_prompt():
    draft = unlabelled(OFF)
    for least in (4096, 2048):
        start(draft, f"s --min {least}")
        for tokens in (2048, 8192) * 5:
            hit = tokens >= least
            draft.ask(whole(cached=hit * 2000, prompt=tokens), f"{tokens} {PROMPT}", wall=0.1 if hit else 0.4)
    changes = {t.workload: (t.baseline, t.change) for t in draft.audit().case.timings if t.mode == "min=2048"}
    assert changes["(2,048 to 4,095 tokens)"] == ("min=4096", "faster")
    assert changes["(8,192 to 16,383 tokens)"] == ("min=4096", "no change")
