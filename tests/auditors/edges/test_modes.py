import pytest

from tests.auditors.test_exactness import LEVEL
from tests.auditors.test_inferred_modes import OFF, start, unlabelled
from tests.auditors.test_pairing import BIT_EQUAL, ROUNDED
from tests.drafts import PROMPT, Draft, claim, scored, whole

ABOUT = {"modes"}
ONLY_CLAIMS = "[exactness]\nrequired = false\n" + claim("SELECT count(*) FROM generations", at_least=1)


def with_idle_server():
    draft = unlabelled(OFF, "s --min 1")
    start(draft, "s --min 2").ask(prompt="Another", cached=999)
    return draft


def test_what_is_said_of_inferred_modes(reads):
    reads(with_idle_server().audit(), "pass")
    reads(with_idle_server().audit(ONLY_CLAIMS + "[modes]\n'min=1' = 'low'"), "pass")
    reads(Draft().pair().audit("[modes]\n'min=1' = 'low'"), "pass")


def test_a_server_whose_cache_was_turned_back_on(reads):
    draft = unlabelled("llama-server", OFF)
    draft.ask(cached=999, fields={"cache_prompt": True})
    reads(draft.audit(), "pass")


def test_cache_off_servers_that_differ_in_rounding_still_decide():
    draft = Draft()
    for command, reply in ((OFF, scored(*LEVEL)), (OFF, scored(*ROUNDED)), ("llama-server", whole("Wrong."))):
        start(draft, command).ask(reply)
    assert [draft.audit(policy).verdict for policy in (None, BIT_EQUAL)] == ["fail", "inconclusive"]


def test_another_bundles_server_is_not_taken_for_the_cache_off_one_of_the_same_number():
    draft, other = unlabelled(OFF, "llama-server"), Draft()
    for text in ("One.", "Two."):
        start(other, "llama-server").ask(whole(text))
    assert not draft.audit(references=other.write()).case.compared


def test_two_modes_that_the_policy_gives_one_name_are_timed_as_one():
    audit = unlabelled("s --min 1", "s --min 2").audit("[modes]\n'min=1' = 'on'\n'min=2' = 'on'")
    assert [(timing.mode, timing.trials) for timing in audit.case.timings] == [("on", 4)]


@pytest.mark.parametrize(
    ("servers", "named", "against"),
    [
        (["s --min 1", OFF], None, "no-cache-prompt"),
        ([OFF, "s --min 1", "s --min 2"], None, "min=1"),
        ([OFF, "s --min 1", "s --min 2"], "mistyped", "min=1"),
    ],
)
def test_what_inferred_modes_are_timed_against(servers, named, against):
    servers = [server.replace("s --min", "llama-server --min") for server in servers]
    audit = unlabelled(*servers).audit(named and f"[timings]\nbaseline = '{named}'")
    assert {timing.baseline for timing in audit.case.timings} == {None, against}


@pytest.mark.parametrize(
    ("labels", "workloads"),
    [
        ({}, {"(each request)", "(under 256 tokens)", "(256 to 511 tokens)"}),
        ({"Workload": "w"}, {"w"}),
        ({"Workload": "w", "Trace": "t"}, {"w", "t"}),
    ],
)
def test_lengths_are_timed_apart_only_if_the_suite_named_no_workload(labels, workloads):
    draft = Draft()
    for command in ("s --min 1", "s --min 2"):
        start(draft, command).ask(whole(prompt=255), "Short")
        draft.ask(whole(prompt=256), PROMPT, labels=labels)
    assert {timing.workload for timing in draft.audit().case.timings} == workloads
