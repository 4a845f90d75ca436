"""A run against its baseline. The main cases run twice: with the baseline as a mode, and as a bundle of its own."""

import json
import shutil

import pytest

import receipt
from receipt.auditors import AllowedKey, audit_baseline, audit_bundle
from receipt.auditors.bundle import reader
from receipt.seal.signing import throwaway_key
from tests import support
from tests.drafts import ANSWER, PROMPT, Draft, finding, rules, scored, whole
from tests.sides import Sides, cold_then_warm, faults

WRONG, OTHER = "The mill stood by the sea.", "The barn stood by the river."
BOTH_WAYS = pytest.mark.parametrize("sides", ["mode", "bundle"], indirect=True)


@pytest.fixture
def sides(request):
    return Sides(getattr(request, "param", "mode"))


def send(*replies, **options):
    """A suite that sends one request for each reply."""
    return lambda draft: [draft.ask(reply, **options) for reply in replies]


def warm(text=ANSWER):
    return whole(text, cached=999)


def damaged_alike(reference, candidate):
    """A healthy baseline, and a reference and a candidate that give one wrong reply. The arguments are their builds."""
    draft = Draft().mark("base", "baseline")
    cold_then_warm(draft)
    send(whole(WRONG))(draft.server(binary=reference).off())
    send(whole(WRONG), warm(WRONG))(draft.server(binary=candidate).on())
    return draft


def counts(audit):
    return {name: number for name, number in audit.to_json()["baseline"]["counts"].items() if number}


@BOTH_WAYS
def test_an_identical_candidate_passes_on_the_baseline_alone(sides):
    audit = sides.run(send(warm()), send(warm())).audit()
    assert (faults(audit), audit.questions, audit.counts["exact"]) == ([], ["baseline"], 0)
    assert (audit.verdict, counts(audit)) == ("pass", {"compared": 1, "exact": 1, "cache_hits": 1})


def test_cold_runs_show_that_two_boxes_compute_one_model(sides):
    assert sides.run(send(whole()), send(whole())).audit().verdict == "pass"


def test_two_bundles_of_references_alone_are_compared():
    old, same, other = Draft().off(), Draft().off().off(), Draft().off()
    for draft, text in ((old, ANSWER), (same, ANSWER), (other, WRONG)):
        draft.ask(whole(text))
    assert [draft.audit(baseline=old.write()).verdict for draft in (same, other)] == ["pass", "fail"]


@pytest.mark.parametrize("replies", [(whole(), warm(WRONG)), (whole(WRONG), warm(WRONG)), (whole(WRONG), warm())])
@BOTH_WAYS
def test_a_different_reply_fails(sides, replies):
    audit = sides.run(cold_then_warm, send(*replies)).audit()
    assert (audit.verdict, finding(audit, "baseline").rule) == ("fail", "differs-from-baseline")


def test_other_token_counts_are_a_difference(sides):
    assert faults(sides.run(send(warm()), send(whole(cached=999, completion=8))).audit()) == ["fail:baseline"]


@BOTH_WAYS
def test_the_policys_tolerance_and_evidence_apply(sides):
    sides.run(send(scored(("a", -0.6, {"b": -0.7}))), send(scored(("b", -0.6, {"a": -0.7}))))
    assert counts(sides.audit("[exactness]\ntolerance = 0.2"))["within_tolerance"] == 1
    assert [sides.audit(f"[exactness]\ntolerance = {nats}").verdict for nats in (0.2, 0.05)] == ["pass", "fail"]
    weak = Sides(sides.way).run(send(warm()), send(warm())).audit('[exactness]\nevidence = "tokens"')
    assert faults(weak) == ["inconclusive:baseline"]


@BOTH_WAYS
class TestWithReferences:
    def test_a_divergence_that_the_baseline_has_too_is_inherited(self, sides):
        audit = sides.run(send(warm(WRONG)), send(warm(WRONG)), reference=send(whole())).audit()
        assert (audit.verdict, audit.questions) == ("pass", ["reference", "baseline"])
        assert [audit.counts[name] for name in ("compared", "exact", "diverged", "inherited")] == [1, 0, 0, 1]
        assert "baseline-shares-fault" in rules(audit)

    @pytest.mark.parametrize("base", [ANSWER, OTHER])
    def test_a_divergence_that_is_new_or_not_identical_fails(self, sides, base):
        audit = sides.run(send(warm(base)), send(warm(WRONG)), reference=send(whole())).audit()
        assert ({"fail:baseline", "fail:exactness"} <= {*faults(audit)}, audit.counts["inherited"]) == (True, 0)

    def test_a_divergence_that_became_more_frequent_is_not_inherited(self, sides):
        audit = sides.run(send(warm(WRONG), *[warm()] * 3), send(*[warm(WRONG)] * 4), reference=send(whole())).audit()
        assert (audit.verdict, audit.counts["inherited"], audit.counts["diverged"]) == ("fail", 1, 3)

    def test_a_divergence_from_another_reference_is_not_inherited(self, sides):
        audit = sides.run(send(whole(WRONG), warm(WRONG)), send(whole(), warm(WRONG))).audit()
        assert (audit.verdict, audit.counts["inherited"]) == ("fail", 0)

    def test_a_cold_reply_of_the_baselines_excuses_no_warm_one(self, sides):
        audit = sides.run(send(whole(WRONG)), send(warm(WRONG)), reference=send(whole())).audit()
        assert (audit.verdict, audit.counts["inherited"]) == ("fail", 0)

    def test_the_baselines_own_divergence_does_not_fail_the_candidate(self, sides):
        audit = sides.run(send(warm(WRONG)), send(warm()), reference=send(whole())).audit()
        assert (audit.verdict, counts(audit)["fixed"]) == ("pass", 1)
        assert "baseline-shares-fault" in rules(audit)

    def test_a_cache_off_mode_must_still_be_met(self, sides):
        audit = sides.run(send(warm()), send(warm()), reference=send(whole(), prompt="Another.")).audit()
        assert "inconclusive:coverage" in faults(audit)


@pytest.mark.parametrize(("binary", "verdict"), [("d", "fail"), ("b", "inconclusive")])
def test_a_reference_that_is_damaged_like_the_candidate_makes_no_fix(binary, verdict):
    assert damaged_alike(binary, binary).audit().verdict == verdict


def test_each_server_keeps_the_references_that_were_sent_to_it():
    draft = Draft()
    for mode, role, text in (("base", "baseline", ANSWER), ("new", None, WRONG)):
        draft.server().mark(mode, role).ask(whole(text), labels={"Mode": "cold", "Role": "reference"})
        draft.ask(warm(text))
    assert (faults(draft.audit()), counts(draft.audit())["different"]) == (["fail:baseline"], 2)


@pytest.mark.parametrize("replies", [(warm(), warm(OTHER)), (whole(), whole(OTHER))])
def test_repeats_may_vary_just_as_the_baselines_do(sides, replies):
    assert sides.run(send(*replies), send(*replies)).audit().verdict == "pass"


@pytest.mark.parametrize(("base", "verdict"), [(WRONG, "pass"), (ANSWER, "fail")])
def test_a_missed_expectation_is_inherited_only_with_the_very_reply(sides, base, verdict):
    audit = sides.run(send(warm(base), expect="river"), send(warm(WRONG), expect="river")).audit()
    assert (audit.verdict, finding(audit, "expectations").level == "fail") == (verdict, verdict == "fail")


@pytest.mark.parametrize(
    ("logprob", "rule"), [(-0.4, "not-bit-equal"), (-0.8, "baseline-unsettled"), (-2.0, "differs-from-baseline")]
)
def test_equal_tokens_with_other_logprobs(sides, logprob, rule):
    audit = sides.run(send(scored(("a", -0.1, {}))), send(scored(("a", logprob, {})))).audit()
    assert rules(audit) == [rule]


class TestFaultsThatAlwaysFail:
    def test_a_loop_that_the_baseline_shares(self, sides):
        loop = send(whole("!" * 200, cached=999, finish="length"))
        assert "fail:degeneration" in faults(sides.run(loop, loop).audit())

    def test_a_leak_that_the_baseline_shares(self, sides):
        def leaky(draft):
            draft.ask(warm("It is swordfish."), "The passkey is swordfish.", expect="swordfish")
            draft.ask(warm("It is swordfish."), "What is mine?")

        assert "fail:expectations" in faults(sides.run(leaky, leaky).audit())

    @pytest.mark.parametrize(("status", "level"), [(500, "fail"), (503, "inconclusive")])
    def test_an_error_where_the_baseline_answered(self, sides, status, level):
        def breaks(draft):
            prompts([1, 2])(draft)
            draft.ask({"error": "boom"}, f"3 {PROMPT}", status=status)

        assert f"{level}:baseline" in faults(sides.run(prompts([1, 2, 3]), breaks).audit())


def prompts(numbers, cached=999):
    return lambda draft: [draft.ask(prompt=f"{number} {PROMPT}", cached=cached) for number in numbers]


SAMPLED = send(warm(), fields={"temperature": 1})
BLANK = send(warm(" "))
WARM_UP = send(warm(), labels={"Workload": "_warm-up"})
UNREPORTED = send(whole(cached=None), whole(cached=None))


@pytest.mark.parametrize(
    ("base", "new", "rule"),
    [
        (prompts([1]), prompts([2]), "too-little-in-common"),
        (prompts(range(5)), prompts([0]), "too-little-in-common"),
        (prompts([0]), prompts(range(5)), "too-little-in-common"),
        (prompts([]), prompts([1]), "too-little-in-common"),
        (WARM_UP, WARM_UP, "too-little-in-common"),
        (prompts([1], cached=0), prompts([1]), "too-little-compared"),
        (prompts([1]), prompts([1], cached=0), "too-little-compared"),
        (prompts([1]), prompts([1], cached=None), "too-little-compared"),
        (cold_then_warm, send(whole(), whole()), "too-little-compared"),
        (cold_then_warm, send(whole()), "too-little-compared"),
        (send(whole(), *[warm()] * 5), send(whole(), warm(), *[whole()] * 4), "too-little-compared"),
        (SAMPLED, SAMPLED, "too-little-compared"),
        (BLANK, BLANK, "too-little-compared"),
        (UNREPORTED, UNREPORTED, "too-little-compared"),
        (send(warm(), warm(OTHER)), send(warm(WRONG)), "baseline-unsettled"),
        (send(warm(), warm(), warm(WRONG)), send(*[warm(WRONG)] * 3), "baseline-unsettled"),
    ],
)
def test_it_never_passes_on_nothing(base, new, rule):
    audit = Sides("mode").run(base, new).audit()
    assert (audit.verdict, finding(audit, "baseline").rule) == ("inconclusive", rule), audit.findings


def test_a_few_lost_hits_are_a_warning(sides):
    audit = sides.run(send(whole(), *[warm()] * 4), send(whole(), *[warm()] * 3, whole())).audit()
    assert (audit.verdict, rules(audit)) == ("pass", ["hits-lost"])


def test_every_candidate_mode_must_be_compared(sides):
    sides.run(send(warm()), send(warm())).new.mark("idle")
    assert "idle" in finding(sides.audit(), "baseline").message
    sides.new.ask(whole(cached=None))
    assert sides.audit().verdict == "inconclusive"


@pytest.mark.parametrize(
    ("models", "rule"),
    [
        ("cd", "baseline-other-weights"),
        (("c", None), "baseline-other-weights"),
        ((None, "c"), "baseline-other-weights"),
        ((None, None), "baseline-proves-less"),
    ],
)
def test_weights(sides, models, rule):
    assert finding(sides.run(cold_then_warm, cold_then_warm, models=models).audit(), "baseline").rule == rule


def test_weights_named_with_pin_count():
    sides = Sides("bundle").run(cold_then_warm, cold_then_warm, models=(None, None))
    for draft, digit in ((sides.old, "c"), (sides.new, "d")):
        draft.pins.append({"kind": "file", "name": "model.gguf", "sha256": digit * 64})
    assert finding(sides.audit(), "baseline").rule == "baseline-other-weights"


class TestTheBaselineMode:
    @pytest.mark.parametrize("by_header", [False, True])
    def test_it_cannot_be_named_afterwards(self, by_header):
        draft = Draft().pair(candidate=warm(WRONG))
        if by_header:
            draft.ask(warm(WRONG), labels={"Role": "baseline"})
        else:
            draft.mark("on", "baseline")
        draft.mark("new").ask(warm(WRONG))
        audit = draft.audit()
        assert (audit.verdict, audit.counts["inherited"], audit.case.against) == ("fail", 0, None)
        assert "mode-has-two-roles" in rules(audit)

    def test_a_header_names_it(self):
        draft = Draft()
        draft.ask(warm(), labels={"Mode": "base", "Role": "baseline"})
        draft.server().ask(warm(), labels={"Mode": "new"})
        assert (draft.audit().verdict, [row["role"] for row in draft.rows()]) == ("pass", ["baseline", "candidate"])

    def test_alone_it_proves_nothing_but_can_serve_another_bundle(self):
        old, new = Draft().mark("base", "baseline"), Draft().server().on()
        cold_then_warm(old)
        cold_then_warm(new)
        assert (old.audit().verdict, new.audit(baseline=old.write()).verdict) == ("inconclusive", "pass")

    def test_timings_are_measured_against_it(self):
        case = Sides("mode").run(cold_then_warm, cold_then_warm, reference=send(whole())).audit().case
        assert {timing.baseline for timing in case.timings} == {"base", None}


class TestTheBaselineBundle:
    @pytest.fixture
    def pair(self):
        return Sides("bundle").run(cold_then_warm, cold_then_warm)

    def test_an_altered_one_is_rejected(self, pair):
        (old := pair.old.write()).joinpath("extra").write_text("")
        audit = pair.new.audit(baseline=old)
        assert (audit.verdict, "--baseline" in audit.findings[0].message) == ("rejected", True)

    def test_it_needs_a_trusted_signer_too(self, pair):
        new, old = pair.new.write(), pair.old.write(key=throwaway_key())
        keys = [reader.open_bundle(path).signature.key for path in (new, old)]
        signers = [AllowedKey(key, "known") for key in keys]
        assert [audit_bundle(new, s, baseline=old).verdict for s in (signers[:1], signers)] == ["rejected", "pass"]

    @pytest.mark.parametrize("run", [{"state": "interrupted"}, {"state": "recovered"}, {"exit_status": 1}])
    def test_an_unfinished_one_is_inconclusive(self, pair, run):
        pair.old.run |= run
        assert faults(pair.audit()) == ["inconclusive:baseline"]

    def test_the_bundle_itself_proves_nothing_even_if_signed_again(self, pair):
        for old in (pair.new.write(), pair.new.write(key=throwaway_key(), policy="title = 'another'")):
            assert faults(pair.new.audit(baseline=old)) == ["inconclusive:baseline"]

    def test_modes_of_one_name_are_compared(self):
        def suite(draft, texts):
            for mode, text in zip(("2k", "4k"), texts, strict=True):
                draft.mark(mode).ask(warm(text))
            return draft

        old = suite(Draft(), (ANSWER, OTHER))
        assert suite(Draft(), (OTHER, ANSWER)).audit(baseline=old.write()).verdict == "fail"

    def test_so_are_modes_that_were_inferred_from_the_servers(self):
        def suite(draft, texts):
            for size, text in zip(("2048", "4096"), texts, strict=True):
                draft.server(command=("engine", "--cache", size)).ask(warm(text))
            return draft

        old = suite(Draft().server(), (ANSWER, OTHER))
        orders = (ANSWER, OTHER), (OTHER, ANSWER)
        assert [suite(Draft(), texts).audit(baseline=old.write()).verdict for texts in orders] == ["pass", "fail"]

    def test_one_audit_of_it_serves_many_bundles(self, pair):
        baseline = audit_baseline(old := pair.old.write())
        shutil.rmtree(old)
        assert [audit_bundle(pair.new.write(), baseline=baseline).verdict for _ in range(2)] == ["pass"] * 2

    def test_from_the_command_line(self, pair):
        new, old = pair.new.write(), pair.old.write()
        done = support.receipt("audit", new, "--baseline", old, "--json")
        assert (done.returncode, json.loads(done.stdout)["baseline"]["bundle"]) == (0, receipt.audit(old).bundle)
        assert support.receipt("audit", new, "--baseline", old / "missing").returncode == 2
