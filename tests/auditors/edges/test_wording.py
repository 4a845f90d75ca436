"""The wording of the findings on comparisons. Each is held here once, and the other tests assert only on its rule."""

import pytest

from tests.auditors.edges import test_baseline as beside
from tests.auditors.edges.test_coldness import crossing
from tests.auditors.edges.test_coverage import sent
from tests.auditors.edges.test_exactness import one
from tests.auditors.edges.test_modes import with_idle_server
from tests.auditors.test_baseline import OTHER, WRONG, damaged_alike, prompts, send, warm
from tests.auditors.test_exactness import LEVEL, TIPPED, TOLERANCE
from tests.auditors.test_excuses import FAULTY, one_process
from tests.auditors.test_over_time import cold_and_warm, soak
from tests.drafts import ANSWER, Draft, scored, whole
from tests.sides import Sides, cold_then_warm


def against(base, new, **options):
    return Sides("mode").run(base, new, **options).new


def flushed(reply):
    draft = Draft().pair()
    draft.exchange("/flush_cache", "", reply)
    return sent({"cached": 999}, draft=draft)


def third_is(reply):
    return against(prompts([1, 2, 3]), beside.both(prompts([1, 2]), reply))


RUNS = {
    "reply-diverged": lambda: cold_and_warm([ANSWER, ANSWER], [WRONG]),
    "engine-unstable": lambda: cold_and_warm([ANSWER, WRONG], [OTHER]),
    "engine-unstable, by one reply": lambda: cold_and_warm([ANSWER, WRONG], [ANSWER]),
    "replies-drifted": lambda: soak(ANSWER, WRONG),
    "repeats-differ": lambda: sent({"reply": warm()}, {"reply": warm(WRONG)}),
    "not-bit-equal": lambda: Draft().pair(one(-0.1), one(-0.2, 999)),
    "negative-control-missed": lambda: Draft().pair().mark("broken", "negative_control"),
    "mode-has-two-roles": lambda: Draft().pair().mark("on", "baseline"),
    "too-little-in-common": lambda: against(prompts(range(5)), prompts([0])),
    "too-little-compared, beside a baseline": lambda: against(prompts([1], cached=0), prompts([1])),
    "too-little-compared, for lost hits": lambda: against(cold_then_warm, send(whole())),
    "hits-lost": lambda: against(send(warm(), warm()), send(warm(), whole())),
    "differs-from-baseline": lambda: against(send(warm()), send(whole(WRONG, 600))),
    "broken-beside-baseline": lambda: third_is(beside.ERROR),
    "unanswered-beside-baseline": lambda: third_is(beside.BUSY),
    "baseline-unsettled, by its repeats": lambda: against(send(warm(), warm(OTHER)), send(warm(WRONG))),
    "baseline-unsettled, when cold": lambda: damaged_alike("b", "b"),
    "baseline-shares-fault": lambda: against(FAULTY, FAULTY),
    "baseline-proves-less": lambda: one_process(cold_then_warm),
    "baseline-other-weights": lambda: against(cold_then_warm, cold_then_warm, models="cd"),
    "reference-was-warm": lambda: Draft().pair(warm()),
    "cache-not-cleared": lambda: flushed(""),
    "flush-failed": lambda: flushed({"success": False}),
    "salts-share-cache": lambda: crossing(Draft("vLLM"), "a", "b"),
    "modes-inferred": with_idle_server,
    "inferred-mode-untested": with_idle_server,
}


@pytest.mark.parametrize("name", RUNS)
def test_the_words_of(words, name):
    words(RUNS[name]().audit(), name.partition(",")[0])


def test_the_words_that_a_policy_brings(words):
    words(Draft().pair(scored(*LEVEL), scored(*TIPPED, cached=999)).audit(TOLERANCE.format(0.2)), "within-tolerance")
    words(Draft().pair().audit('[exactness]\nevidence = "tokens"'), "evidence-too-weak")
    words(Draft().pair().audit("[modes]\n'min=1' = 'low'"), "renamed-mode-unknown")
