"""What a baseline may excuse, and what two sides must have in common."""

import pytest

from receipt.auditors.judge import agreement
from tests.auditors.test_baseline import WRONG, prompts, send, warm
from tests.auditors.test_baseline_noise import box
from tests.drafts import PROMPT, Draft, rules, whole
from tests.sides import Sides, cold_then_warm

FAULTY = send(whole(), warm(WRONG))
STRICT = "[exactness]\nnoise = false"


def one_process(suite, reference=None):
    draft = Draft()
    if reference:
        reference(draft.off())
    suite(draft.mark("base", "baseline"))
    suite(draft.mark("new"))
    return draft


class TestAServerIsNotItsOwnBaseline:
    @pytest.mark.parametrize("reference", [None, send(whole())])
    def test_it_inherits_no_divergence(self, reference):
        audit = one_process(FAULTY, reference).audit()
        assert (audit.verdict, audit.counts["inherited"]) == ("fail", 0)

    def test_it_inherits_no_missed_expectation(self):
        def suite(draft):
            cold_then_warm(draft)
            draft.ask(warm(), f"Another {PROMPT}", expect="zebra")

        assert (Sides("mode").run(suite, suite).audit().verdict, one_process(suite).audit().verdict) == ("pass", "fail")

    def test_a_fault_that_showed_only_while_it_was_called_the_baseline_is_no_fix(self):
        draft = Draft()
        FAULTY(draft.mark("base", "baseline"))
        cold_then_warm(draft.mark("new"))
        assert (draft.audit().verdict, "baseline-unsettled" in rules(draft.audit())) == ("inconclusive", True)

    def test_its_agreement_with_itself_proves_nothing(self):
        assert rules(one_process(send(warm(WRONG))).audit()) == ["baseline-proves-less", "too-little-compared"]

    def test_it_can_still_pass_on_its_references(self):
        audit = one_process(cold_then_warm).audit()
        assert (audit.verdict, rules(audit)) == ("pass", ["baseline-proves-less"])

    def test_another_build_with_the_same_fault_passes_as_inherited(self):
        draft = Draft()
        FAULTY(draft.mark("base", "baseline"))
        FAULTY(draft.server(binary="e").mark("new"))
        assert (draft.audit().verdict, draft.audit().counts["inherited"]) == ("pass", 1)


@pytest.mark.parametrize("way", ["mode", "bundle"])
def test_a_policy_that_demands_exactness_inherits_nothing(way):
    faulty, healthy = (Sides(way).run(suite, suite).audit(STRICT) for suite in (FAULTY, cold_then_warm))
    assert (faulty.verdict, faulty.counts["inherited"], healthy.verdict) == ("fail", 0, "pass")


def resends(count, cached=999):
    def suite(draft):
        for number in range(count):
            draft.ask(prompt=f"{number} {PROMPT}", labels={"Workload": "_reference"})
            draft.ask(prompt=f"{number} {PROMPT}", cached=cached, labels={"Workload": "untimed"})

    return suite


def test_a_cache_that_was_turned_on_passes_beside_a_baseline_that_has_none():
    assert Sides("mode").run(resends(2, cached=0), resends(2)).audit().verdict == "pass"


@pytest.mark.parametrize(("resent", "verdict"), [(7, "inconclusive"), (8, "pass")])
def test_enough_resends_stand_in_for_sampled_requests(resent, verdict):
    def suite(draft):
        resends(resent)(draft)
        for number in range(20):
            draft.ask(warm(str(draft.now)), f"Sampled {number} {PROMPT}", fields={"temperature": 1})

    assert Sides("mode").run(suite, suite).audit().verdict == verdict


@pytest.mark.parametrize(
    ("controls", "policy", "verdict"), [(True, None, "pass"), (False, None, "fail"), (True, STRICT, "fail")]
)
def test_they_stand_in_for_greedy_ones_without_logprobs_only_where_noise_is_tested(controls, policy, verdict):
    def suite(*replies):
        def sending(draft):
            box("a", cold=0, hit=0, control=controls)(draft)
            resends(8)(draft)
            send(*replies)(draft)

        return sending

    audit = Sides("mode").run(suite(warm()), suite(warm(WRONG))).audit(policy)
    assert (audit.verdict, "uncompared-difference" in rules(audit)) == (verdict, verdict == "pass")


@pytest.mark.parametrize(("workload", "verdict"), [("yardstick", "pass"), ("other", "inconclusive")])
def test_two_boxes_need_only_their_yardstick_in_common(workload, verdict):
    def suite(explored):
        def sending(draft):
            draft.ask(warm(), labels={"Workload": workload})
            prompts(explored)(draft)

        return sending

    assert Sides("bundle").run(suite(range(5)), suite(range(5, 20))).audit().verdict == verdict


def test_one_prompt_repeated_costs_a_few_comparisons_for_each_reply(monkeypatch):
    suite, calls, aspects = send(*[whole()] * 100, *[warm(WRONG)] * 100), [], agreement.aspects
    monkeypatch.setattr(agreement, "aspects", lambda *given: calls.append(1) or aspects(*given))
    assert Sides("bundle").run(suite, suite).audit().counts["inherited"] == 100
    assert len(calls) < 10 * 400
