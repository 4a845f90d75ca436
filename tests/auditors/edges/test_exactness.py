import pytest

from receipt.auditors.checks.exactness import TWO_ENGINES
from tests.auditors.edges.test_baseline import embedding
from tests.auditors.test_baseline import WRONG, send, warm
from tests.auditors.test_baseline_noise import box
from tests.auditors.test_exactness import LEVEL, TIPPED
from tests.drafts import ANSWER, PROMPT, Draft, delta, scored, sse, whole
from tests.noisy import Experiment
from tests.reported import OFF, ON, line, reporting
from tests.sides import Sides

ABOUT = {"exactness"}
WARM_UP = {"Workload": "_warm-up"}
SAMPLED = {"temperature": 1}
IDS_SHA = "59ce3a8d28d4"  # of the token IDs below


def one(logprob, cached=0):
    return scored(("a", logprob, {}), cached=cached)


def test_output_that_no_dialect_reads_does_not_hide_a_missing_text(reads):
    reads(Draft().pair(whole(audio="a"), whole("", 999, audio="a")).audit(), "fail")
    reads(Draft().pair(whole("", audio="a"), whole(cached=999, audio="a")).audit(), "fail")


def test_vectors_of_two_lengths(reads):
    draft = Draft().off()
    embedding(1.0, 0.0)(draft)
    embedding(1.0, 0.0, 0.0)(draft.on())
    reads(draft.audit(), "fail")


def test_only_the_first_divergences_are_located():
    draft = Draft().pair()
    send(*[warm(WRONG)] * 22)(draft)
    *located, rest = draft.audit().findings
    assert (len(located), rest.level, rest.exchanges) == (20, "fail", (23, 24))


def test_a_wide_gap_has_one_finding_whether_or_not_the_noise_test_saw_it(reads):
    experiment = Experiment().run()
    experiment.hit(0, steps=[[(token, value - 2) for token, value in step] for step in experiment.replies[0]])
    reads(experiment.audit(), "fail")


def test_a_near_tie_does_not_excuse_a_wide_gap_in_the_prompts_logprobs(reads):
    experiment = Experiment().run()
    for steps, cached, logprob in ((LEVEL, 0, -1.0), (TIPPED, 119, -5.0)):
        reply = scored(*steps, cached=cached) | {"prompt_logprobs": [None, logprob]}
        reply["usage"]["prompt_tokens"] = 120
        experiment.draft.ask(reply)
    reads(experiment.audit(), "fail")


def test_a_small_gap_is_mentioned_only_if_nothing_says_more(reads):
    draft = Draft().pair(one(-0.1), one(-0.2, 999))
    reads(draft.audit(), "pass")
    reads(draft.pair(whole(), warm(WRONG), prompt="Another").audit(), "fail")
    reads(Experiment().run(range(1), control={"cached": 100}, canary=None, hit={"times": 0.5}).audit(), "inconclusive")


@pytest.mark.parametrize(("stated", "verdict"), [(IDS_SHA, "pass"), (IDS_SHA[:-1], "fail"), ("0" * 12, "fail")])
def test_an_engines_fingerprint_must_be_that_of_its_ids(reads, stated, verdict):
    own = {"tensorfold": {"token_sha": stated, "token_ids": [1, 23, 456, 4294967295]}}
    reads(Draft().pair(whole(completion=4) | own, whole(cached=999, completion=4) | own).audit(), verdict)


VARYING = {
    "texts": ([{"reply": whole(cached=3)}, {"reply": whole(WRONG, 3)}], "inconclusive"),
    "logprobs": ([{"reply": one(-0.1, 3)}, {"reply": one(-2.0, 3)}], "inconclusive"),
    "sampled texts": ([{"reply": whole(text, 3), "fields": SAMPLED} for text in (ANSWER, WRONG)], "pass"),
    "warm-ups": ([{"reply": whole(text, 3), "labels": WARM_UP} for text in (ANSWER, WRONG)], "pass"),
    "a warm-up and a request": (
        [{"reply": whole(cached=3), "labels": WARM_UP}, {"reply": whole(WRONG, 3)}],
        "inconclusive",
    ),
    "a reply and an error": (
        [{"reply": whole(cached=3)}, {"reply": whole(WRONG, 3, completion=3, finish="abort")}],
        "pass",
    ),
}


@pytest.mark.parametrize("name", VARYING)
def test_repeats_with_no_reference_that_are(reads, name):
    draft, (asks, verdict) = Draft().pair(), VARYING[name]
    for options in asks:
        draft.ask(prompt="Another", **options)
    reads(draft.audit(), verdict)


def test_varying_repeats_are_inherited_only_if_each_is(reads):
    reads(Sides("mode").run(send(warm()), send(warm(), warm(WRONG))).audit(), "fail")


def test_varying_repeats_may_be_within_the_noise_of_the_baselines(reads):
    def suite(*replies):
        def sending(draft):
            box("a")(draft)
            for steps in replies:
                reply = scored(*steps, cached=119)
                reply["usage"]["prompt_tokens"] = 120
                draft.ask(reply)

        return sending

    reads(Sides("mode").run(suite(LEVEL, LEVEL), suite(LEVEL, TIPPED)).audit(), "pass")


@pytest.mark.parametrize(
    ("references", "fields", "verdict"),
    [([ANSWER], SAMPLED, "pass"), ([ANSWER, WRONG], {}, "inconclusive"), ([], {}, "pass")],
    ids=["sampled", "unstable", "none"],
)
def test_a_dropped_stream_is_not_held_to_a_reference_that_is(reads, references, fields, verdict):
    draft = Draft().pair(prompt=f"Another {PROMPT}")
    send(*map(whole, references), fields=fields)(draft)
    draft.ask(sse(delta(content="Astray"), done=False), ended_by="client", fields=fields)
    reads(draft.audit(), verdict)


def cold_on(*servers):
    """Each server is given as its options, and then the texts of its cold replies."""
    draft = Draft().pair(prompt="Another")
    for options, *texts in servers:
        if options is not None:
            draft.server(**options)
        for text in texts:
            draft.off().ask(whole(text))
    draft.on().ask(warm())
    return draft


OTHER_FLAG, UNSEEN = {"command": ["engine", "-x"]}, {"command": []}
UNSTABLE = {
    "one server": ([(None, ANSWER, WRONG)], False),
    "two starts of one server": ([(None, ANSWER), ({}, WRONG)], False),
    "two settings": ([(None, ANSWER), (OTHER_FLAG, WRONG)], True),
    "two builds": ([(None, ANSWER), ({"binary": "e"}, WRONG)], True),
    "two servers whose commands are unknown": ([(UNSEEN, ANSWER), (UNSEEN, WRONG)], True),
    "two settings, of which one varies": ([(None, ANSWER), (OTHER_FLAG, WRONG, ANSWER)], False),
}


def blames_two_engines(audit):
    assert (audit.verdict, audit.findings[0].rule) == ("inconclusive", "engine-unstable")
    return audit.findings[0].advice.startswith(TWO_ENGINES)


@pytest.mark.parametrize("name", UNSTABLE)
def test_references_that_disagree_on(name):
    servers, two_engines = UNSTABLE[name]
    assert blames_two_engines(cold_on(*servers).audit()) == two_engines


def test_references_that_disagree_across_bundles():
    other = Draft()
    other.ask(whole(WRONG))
    assert blames_two_engines(cold_on((None, ANSWER)).audit(references=other.write()))
    other.server(**OTHER_FLAG).server(**OTHER_FLAG).ask()
    assert blames_two_engines(cold_on().audit(references=other.write()))


def test_reported_references_that_disagree(reads):
    reads(reporting(line(**OFF), line(**OFF, content=WRONG), line(**ON)).audit(), "inconclusive")


def test_a_negative_control_that_an_interrupted_run_never_reached(reads):
    draft = Draft().pair().mark("broken", "negative_control")
    draft.run["state"] = "interrupted"
    reads(draft.audit(), "inconclusive")
