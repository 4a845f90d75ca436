"""A server beside its earlier self, and beside its own cold replies."""

import pytest

from tests.drafts import ANSWER, PROMPT, Draft, rules, whole

WRONG = "The mill stood by the sea."
YARDSTICK = {"Workload": "yardstick"}


def soak(*texts, cached=999, labels=YARDSTICK, **options):
    """One round for each text, half an hour apart, after a pair that makes the run pass."""
    draft = Draft().pair(prompt=f"Another {PROMPT}")
    for text in texts:
        draft.ask(whole(text, cached), labels=labels, **options)
        draft.tick(1800)
    return draft


@pytest.mark.parametrize("cached", [0, 3])
def test_replies_that_change_in_a_soak_fail_and_say_when(cached):
    audit = soak(ANSWER, ANSWER, ANSWER, WRONG, WRONG, cached=cached).audit()
    drift = audit.findings[0]
    assert (audit.verdict, drift.rule, drift.exchanges) == ("fail", "replies-drifted", (3, 6, 7))
    assert "1 h 30 min" in drift.cause
    assert "engine-unstable" not in rules(audit)


def test_steady_replies_are_exact():
    audit = soak(ANSWER, ANSWER, ANSWER, cached=0).audit()
    assert (rules(audit), [c.grade for c in audit.case.over_time]) == ([], ["exact", "exact"])


@pytest.mark.parametrize(
    "between",
    [
        lambda draft: draft.ask(whole(WRONG, 600), labels=YARDSTICK),
        lambda draft: draft.server().ask(whole(WRONG, 999), labels=YARDSTICK),
        lambda draft: draft.ask(whole(WRONG, 999)),
        lambda draft: [draft.ask(whole(WRONG, 999), labels=YARDSTICK, start=at) for at in [draft.tick()] * 2],
    ],
    ids=["another cached count", "another server", "no yardstick", "beside other requests"],
)
def test_only_replies_that_were_computed_alike_are_held_to_each_other(between):
    between(draft := soak(ANSWER))
    assert not draft.audit().case.over_time


def test_sampled_replies_may_change():
    assert not soak(ANSWER, WRONG, fields={"temperature": 1}).audit().case.over_time


def cold_and_warm(cold, warm):
    draft = Draft().pair(prompt=f"Another {PROMPT}")
    for text in cold:
        draft.off().ask(whole(text))
    for text in warm:
        draft.on().ask(whole(text, 999))
    return draft


@pytest.mark.parametrize("place", range(3))
def test_one_bad_cold_reply_is_the_engines_fault_and_not_the_caches(place):
    cold = [WRONG if at == place else ANSWER for at in range(3)]
    audit = cold_and_warm(cold, [ANSWER]).audit()
    assert (audit.verdict, rules(audit), audit.counts["diverged"]) == ("inconclusive", ["engine-unstable"], 0)
    assert f"cold reply in exchange {3 + place} " in audit.findings[0].cause


def test_no_cold_reply_is_singled_out_while_the_others_disagree_too():
    audit = cold_and_warm([WRONG, ANSWER], ["A third."]).audit()
    assert (rules(audit), "exchange" in audit.findings[0].cause) == (["engine-unstable"], False)


@pytest.mark.parametrize(("cold", "unconfirmed"), [([ANSWER], 1), ([ANSWER, ANSWER], 0)])
def test_a_divergence_is_unconfirmed_until_a_second_cold_reply_agrees(cold, unconfirmed):
    audit = cold_and_warm(cold, [WRONG]).audit()
    assert (rules(audit), len(audit.case.unconfirmed)) == (["reply-diverged"], unconfirmed)


@pytest.mark.parametrize(
    ("message", "alone", "expected"),
    [
        ("Context size has been exceeded.", False, "reply-incomplete"),
        ("Context size has been exceeded.", True, "reply-broken"),
        ("Compute error.", False, "reply-broken"),
    ],
)
def test_requests_that_do_not_fit_the_context_together_are_no_fault_of_the_cache(message, alone, expected):
    draft = Draft("llama.cpp").pair()
    start = draft.tick()
    draft.ask({"error": {"message": message}}, status=500, start=start, wall=1)
    draft.ask(cached=999, start=start + (2 if alone else 0.5), wall=1)
    assert [finding.rule for finding in draft.audit().findings if finding.check == "responses"] == [expected]


def test_a_request_that_was_just_hung_up_on_may_still_fill_the_context():
    draft = Draft("llama.cpp").pair()
    draft.ask("", status=None, prompt="Another", ended_by="client")
    draft.ask({"error": {"message": "Context size has been exceeded."}}, status=500)
    assert {finding.rule for finding in draft.audit().findings if finding.check == "responses"} == {"reply-incomplete"}
