import pytest

from tests.auditors.test_baseline import OTHER, WRONG, counts, damaged_alike, prompts, send, warm
from tests.auditors.test_baseline_noise import box
from tests.drafts import ANSWER, PROMPT, Draft, delta, finding, scored, sse, whole
from tests.reported import OFF, line, reporting
from tests.sides import Sides, cold_then_warm, faults

ABOUT = {"baseline", "expectations"}
SAMPLED = {"temperature": 1}
WARM_UP = {"Workload": "_warm-up"}


def both(*suites):
    return lambda draft: [suite(draft) for suite in suites]


def against(base, new, policy=None, way="mode", **options):
    return Sides(way).run(base, new, **options).audit(policy)


def embedding(*vector):
    reply = {"embedding": vector, "usage": {"prompt_tokens": 9, "prompt_tokens_details": {"cached_tokens": 0}}}
    return lambda draft: draft.exchange("/v1/embeddings", {"input": PROMPT}, reply)


def test_another_bundles_exchanges_are_named_as_such(reads):
    reads(against(both(prompts([7]), send(warm())), both(send(warm(WRONG)), prompts([7])), way="bundle"), "fail")


def test_controls_are_not_advised_where_they_cannot_help():
    strict = against(send(warm()), send(warm(WRONG)), "[exactness]\nnoise = false")
    old, new = (reporting(line(content=text, cached_tokens=0)) for text in (ANSWER, WRONG))
    with_controls = against(both(box("a"), send(warm())), both(box("a"), send(warm(WRONG))))
    for audit in (strict, new.audit(baseline=old.write()), with_controls):
        assert finding(audit, "baseline").rule == "differs-from-baseline"
        assert "--controls" not in finding(audit, "baseline").advice


def test_only_the_first_differences_are_located_and_the_advice_is_given_once():
    audit = against(send(*[warm()] * 22), send(*[warm(WRONG)] * 22))
    findings = [finding for finding in audit.findings if finding.check == "baseline"]
    assert ["--controls" in finding.message for finding in findings] == [True] + [False] * 20
    assert (findings[-1].level, findings[-1].exchanges) == ("fail", (43, 44))


def test_two_empty_runs_are_not_called_one_recording(reads):
    old = Draft().server()
    reads(Draft().audit(baseline=old.write()), "inconclusive")


def third(reply, **options):
    return send(reply, prompt=f"3 {PROMPT}", **options)


ERROR, BUSY = third({"error": "boom"}, status=500), third({"error": "busy"}, status=503)
DROPPED = third(sse(delta(content="The"), done=False), ended_by="client")
GARBLED = third('{"choices": [{"', reply_headers=[("Content-Length", "15")])
BROKEN = {
    "an error": (prompts([3]), ERROR, "fail"),
    "an error where the baseline once was busy": (both(prompts([3]), BUSY), ERROR, "fail"),
    "an error where the baseline never answered": (BUSY, ERROR, "pass"),
    "an error that the baseline has too": (both(prompts([3]), ERROR), both(prompts([3]), ERROR), "pass"),
    "an error with a cold reference": (prompts([3]), both(prompts([3], cached=0), ERROR), "fail"),
    "a stream that the client dropped": (prompts([3]), DROPPED, "pass"),
    "an unreadable reply": (prompts([3]), GARBLED, "inconclusive"),
    "a refusal that a retry made up for": (prompts([3]), both(BUSY, prompts([3])), "pass"),
    "an empty greedy reply": (prompts([3]), third(warm("")), "fail"),
    "an empty sampled reply": (third(warm(), fields=SAMPLED), third(warm(""), fields=SAMPLED), "pass"),
    "an error on a sampled request": (third(warm(), fields=SAMPLED), third("", status=500, fields=SAMPLED), "fail"),
}


@pytest.mark.parametrize("name", BROKEN)
def test_the_candidate_gives(reads, name):
    base, new, verdict = BROKEN[name]
    reads(against(both(prompts([1, 2]), base), both(prompts([1, 2]), new)), verdict)


def test_a_reference_settles_which_of_the_baselines_replies_may_become_more_frequent(reads):
    reads(against(send(warm(), warm(WRONG), warm(WRONG)), send(*[warm()] * 3), reference=send(whole())), "pass")


def test_a_reply_that_is_as_frequent_in_a_longer_run_is_no_surplus():
    audit = against(send(warm(), warm(WRONG)), send(warm(), warm(), warm(WRONG), warm(WRONG)))
    assert [match.surplus for match in audit.case.against.compared] == [False] * 4


def test_the_widest_gap_decides(reads):
    def suite(*logprobs):
        return lambda draft: [draft.ask(scored(("a", value, {})), str(at)) for at, value in enumerate(logprobs)]

    reads(against(suite(-0.25, -0.25), suite(-0.5, -0.75)), "inconclusive")


def test_demanding_bit_equality_holds_against_a_baseline(reads):
    base, new = (send(scored(("a", logprob, {}))) for logprob in (-0.25, -0.255))
    reads(against(base, new), "pass")
    reads(against(base, new, '[exactness]\nevidence = "logprobs"'), "fail")


@pytest.mark.parametrize(("run", "verdict"), [({"state": "interrupted"}, "inconclusive"), ({"exit_status": 1}, "fail")])
def test_an_unfinished_run_is_reported_once(reads, run, verdict):
    sides = Sides("mode").run(cold_then_warm, cold_then_warm)
    sides.new.run |= run
    reads(sides.audit(), verdict)
    sides = Sides("bundle").run(cold_then_warm, cold_then_warm)
    sides.old.run |= run
    reads(sides.audit(), "inconclusive")


def test_a_baseline_bundle_displaces_a_baseline_mode(reads):
    own, other = Sides("mode").run(send(warm(WRONG)), send(warm())).new, Draft()
    other.ask(warm())
    reads(own.audit(baseline=other.write()), "pass")


class TestWhatIsSetSideBySide:
    def test_a_reference_that_serves_both_sides_is_not_compared_with_itself(self):
        audit = against(send(warm()), send(warm()), reference=send(whole()))
        assert counts(audit) == {"compared": 1, "exact": 1, "cache_hits": 1}

    @pytest.mark.parametrize(("prompt", "compared"), [(PROMPT, 2), ("Another.", 1)])
    def test_a_warm_up_counts_only_as_the_reference_of_a_real_request(self, prompt, compared):
        cold = send(whole(), prompt=prompt, labels=WARM_UP)
        assert counts(against(send(warm()), send(warm()), way="bundle", reference=cold))["compared"] == compared

    def test_a_candidate_meets_a_candidate_rather_than_a_reference(self):
        old, new = Draft().off(), Draft().mark("new")
        old.ask(whole(WRONG))
        new.ask(whole(WRONG))
        assert counts(new.audit(baseline=old.write())) == {"compared": 1, "exact": 1}
        old.mark("base").ask()
        assert counts(new.audit(baseline=old.write())) == {"compared": 1, "different": 1}

    @pytest.mark.parametrize(("cached", "compared"), [(499, 0), (500, 1)])
    def test_half_a_prompt_makes_a_reply_warm(self, cached, compared):
        assert counts(against(send(warm()), send(whole(cached=cached)))).get("cache_hits", 0) == compared

    @pytest.mark.parametrize(("flushed", "different"), [(False, 0), (True, 1)])
    def test_without_counts_a_repeat_meets_a_repeat_unless_a_flush_came_between(self, flushed, different):
        def suite(flush):
            def sending(draft):
                draft.ask(whole(cached=None))
                if flush:
                    draft.exchange("/flush_cache", "", "")
                draft.ask(whole(WRONG, None))

            return sending

        assert counts(against(suite(False), suite(flushed))).get("different", 0) == different

    def test_without_counts_a_first_reply_is_not_excused_by_a_repeat(self):
        audit = against(send(whole(cached=None), whole(WRONG, None)), send(whole(WRONG, None)))
        assert counts(audit) == {"compared": 1, "different": 1}

    def test_with_a_hit_share_of_one_a_whole_repeat_still_counts(self):
        base, new = send(whole(cached=None), whole(WRONG, None)), send(whole(WRONG, None))
        assert against(base, new, "[coverage]\nhit_share = 1").verdict == "fail"

    def test_neither_errors_nor_warm_ups_count_towards_lost_hits(self, reads):
        busy = send({"error": "busy"}, status=503)
        reads(against(send(warm()), both(busy, send(warm()))), "pass")
        warm_ups = send(whole(cached=3), whole(cached=3), labels=WARM_UP)
        reads(against(send(warm()), both(warm_ups, send(warm())), reference=send(whole())), "pass")


def unlabelled(base, new, policy=None):
    old, own = Draft().server(), Draft()
    base(old)
    new(own)
    return own.audit(policy, baseline=old.write())


def unreported(*numbers):
    return prompts(numbers, cached=None)


def sampled(*numbers):
    return lambda draft: [draft.ask(warm(), f"{number} {PROMPT}", fields=SAMPLED) for number in numbers]


def failing(*numbers):
    return lambda draft: [draft.ask(whole(finish="abort"), f"{number} {PROMPT}") for number in numbers]


COLD = {"cached": 0}
ANY_SHARE = "[coverage]\ncompared_share = 0"
SHARES = {
    "half of the requests in common": (prompts([1]), prompts([1, 2]), "pass"),
    "a third of the replies compared": (
        both(prompts([1]), prompts([2, 3], **COLD)),
        prompts([1, 2, 3]),
        "inconclusive",
    ),
    "hits that only a reference met": (
        prompts([1, 2], **COLD),
        both(prompts([1, 2], **COLD), *[prompts([1, 2])] * 2),
        "pass",
    ),
    "misses that only a reference met": (
        prompts([1], **COLD),
        both(prompts([1], **COLD), *[unreported(1)] * 2),
        "inconclusive",
    ),
    "half of the counts unknown": (both(prompts([1]), unreported(2)), both(prompts([1]), unreported(2)), "pass"),
    "a quarter of the counts known": (*[both(prompts([1]), unreported(2, 3, 4))] * 2, "inconclusive"),
    "half of the replies broken": (*[both(sampled(1), failing(2), sampled(2), failing(1))] * 2, "inconclusive"),
    "a sampled request and an unlike one": (
        both(sampled(1), prompts([2], **COLD)),
        both(sampled(1), prompts([2])),
        "inconclusive",
    ),
    "numbers and no text": (embedding(1.0), embedding(1.0), "pass"),
    "half of the hits lost": (
        both(prompts([1, 2], **COLD), prompts([1, 2])),
        both(*[prompts([1, 2], **COLD)], prompts([1]), prompts([2], **COLD)),
        "pass",
    ),
}


@pytest.mark.parametrize("name", SHARES)
def test_coverage_with(reads, name):
    base, new, verdict = SHARES[name]
    reads(unlabelled(base, new), verdict)


@pytest.mark.parametrize(
    ("base", "new"),
    [(prompts([1], **COLD), prompts([1])), (unreported(1), unreported(1)), (cold_then_warm, send(whole()))],
    ids=["nothing compared", "no count known", "every hit lost"],
)
def test_no_policy_lets_a_baseline_pass_on(reads, base, new):
    reads(against(base, new, ANY_SHARE), "inconclusive")


def test_a_mode_that_was_sent_nothing_or_only_dropped_streams(reads):
    sides = Sides("mode").run(prompts([1, 3]), prompts([1, 3]))
    sides.new.mark("idle")
    reads(sides.audit(), "inconclusive")
    DROPPED(sides.new)
    reads(sides.audit(), "inconclusive")


def in_mode(name, role, suite):
    return lambda draft: suite(draft.mark(name, role))


@pytest.mark.parametrize(
    ("base", "new", "verdict"),
    [
        (prompts([1]), in_mode("off", "reference", prompts([1], **COLD)), "inconclusive"),
        (cold_then_warm, in_mode("off", "reference", send(whole())), "inconclusive"),
        (*[in_mode("off", "reference", unreported(1))] * 2, "inconclusive"),
        (
            both(prompts([1], **COLD), prompts([1, 2, 3])),
            both(in_mode("off", "reference", prompts([1, 2, 3], **COLD)), in_mode("on", None, prompts([1, 2, 3]))),
            "inconclusive",
        ),
    ],
    ids=["alone and unmatched", "alone, beside hits", "without counts", "matched in small part"],
)
def test_a_reference_mode_that_is(reads, base, new, verdict):
    reads(unlabelled(base, new), verdict)


def test_varying_replies_of_the_baselines_do_not_excuse_a_wide_gap(reads):
    base = send(scored(("a", -0.1, {}), cached=999), scored(("b", -0.1, {}), cached=999))
    reads(against(base, send(scored(("a", -3.0, {}), cached=999))), "fail")


def a_or_b(token, logprob, cached=999, prompt=-1.0):
    return scored((token, logprob, {}), cached=cached) | {"prompt_logprobs": [None, prompt]}


@pytest.mark.parametrize(
    ("base", "new", "inherited"),
    [
        (a_or_b("b", -0.1), a_or_b("b", -0.105), 1),
        (a_or_b("a", -3.0), a_or_b("a", -3.0), 1),
        (a_or_b("a", -3.0), a_or_b("a", -3.005), 0),
        (a_or_b("b", -0.1, prompt=-5.0), a_or_b("b", -0.105, prompt=-5.0), 0),
    ],
)
def test_where_numbers_count_against_a_reply_it_is_inherited_only_with_the_same_numbers(base, new, inherited):
    assert against(send(base), send(new), reference=send(a_or_b("a", -0.1, 0))).counts["inherited"] == inherited


def test_a_divergence_is_not_inherited_from_a_baseline_whose_references_vary():
    audit = against(send(whole(), whole(OTHER), warm(WRONG)), send(whole(), warm(WRONG)))
    assert (audit.verdict, audit.counts["inherited"]) == ("fail", 0)


@pytest.mark.parametrize(
    ("reference", "candidate", "verdict"),
    [("d", "d", "fail"), ("e", "d", "inconclusive"), (None, "d", "inconclusive"), ("d", None, "fail")],
)
def test_only_a_reference_of_the_candidates_own_build_cannot_excuse_a_cold_difference(reference, candidate, verdict):
    assert damaged_alike(reference, candidate).audit().verdict == verdict


def test_a_cold_difference_stays_unsettled_where_no_server_is_known():
    base = [line(mode="base", role="baseline", cached_tokens=0)]
    audit = reporting(*base, line(**OFF, content=WRONG), line(mode="new", cached_tokens=0, content=WRONG)).audit()
    assert counts(audit)["unsettled"] == 1


@pytest.mark.parametrize(("binary", "verdict"), [("d", "fail"), ("b", "inconclusive")])
def test_the_same_holds_for_a_reference_from_another_bundle(binary, verdict):
    draft, other = Draft().mark("base", "baseline"), Draft().server().server(binary=binary).off()
    cold_then_warm(draft)
    send(whole(WRONG), warm(WRONG))(draft.server(binary=binary).on())
    other.ask(whole(WRONG))
    assert draft.audit(references=other.write()).verdict == verdict


def test_a_flaw_that_the_baseline_shares_is_said_to_be_shared(reads):
    reads(against(send(warm(), expect="zebra"), send(warm(), expect="zebra")), "pass")


def test_replies_with_different_cached_counts_are_not_expected_to_agree(reads):
    reads(against(send(warm(), whole(WRONG, 600)), send(warm(), warm())), "pass")


def test_a_bundle_of_references_does_not_speak_for_the_runs_own():
    draft, other = damaged_alike("d", "d"), Draft().server()
    other.ask(prompt="Another")
    assert "fail:baseline" in faults(draft.audit(references=other.write()))
