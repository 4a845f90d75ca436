"""Two noisy boxes, each with its own controls, on the made-up engine of tests/noisy.py."""

import json
import random

import pytest

from tests.drafts import rules
from tests.noisy import Experiment
from tests.sides import Sides, faults

COLD = {"headers": [("X-Receipt-Mode", "cold"), ("X-Receipt-Role", "reference"), ("X-Receipt-Workload", "_cold")]}
both_ways = pytest.fixture(params=["mode", "bundle"], name="sides")(lambda request: Sides(request.param))


def box(arithmetic, cold=0.7, hit=0.7, control=1.0, canary=4.0, topics=range(16)):
    """A suite whose replies move by these multiples of the noise. Boxes with one `arithmetic` move alike."""

    def suite(draft):
        engine = Experiment()
        engine.draft = draft
        for topic in topics:
            engine._random = random.Random(f"{arithmetic}/{topic}")
            engine.replies[topic] = engine.steps(topic, cold * engine.noise)
            engine.send(engine.prompt(topic), engine.replies[topic], **COLD)
            engine.hit(topic, hit)
            if control:
                engine.control(topic, control, **COLD)
                engine.canary(topic, canary, **COLD)

    return suite


def test_another_box_passes_within_the_noise(sides):
    audit = sides.run(box("a"), box("b")).audit()
    counts = audit.case.against.counts
    assert (audit.verdict, counts.compared, counts.within_noise > 0) == ("pass", 32, True), audit.findings
    assert "fail:baseline" in faults(sides.audit("[exactness]\nnoise = false"))


def test_a_box_that_computes_another_model_fails_although_its_cache_is_healthy():
    def other_model(draft):
        box("b")(draft)
        for exchange in draft.exchanges:
            exchange["response"]["body"] = sharpened(exchange["response"]["body"])
            exchange["response"]["read_bytes"] = [len(exchange["response"]["body"])]

    sides = Sides("bundle").run(box("a"), other_model)
    assert (sides.new.audit().verdict, faults(sides.audit())) == ("pass", ["fail:baseline"])


def sharpened(body):
    """The same tokens in the same order, with logprobs that are a tenth larger."""
    return json.dumps(json.loads(body, parse_float=lambda text: 1.1 * float(text)))


@pytest.mark.parametrize(
    ("base", "new", "rule"),
    [
        (box("a", control=0), box("b"), "controls-lacking"),
        (box("a"), box("b", control=0), "controls-lacking"),
        (box("a", control=20), box("b"), "controls-wild"),
        (box("a"), box("b", control=20), "noisier-than-baseline"),
        (box("a"), box("b", control=2.8, canary=12), "canaries-lacking"),
        (box("a"), box("b", control=5, canary=20), "noisier-than-baseline"),
    ],
)
def test_missing_wild_or_padded_controls_excuse_nothing(sides, base, new, rule):
    audit = sides.run(base, new).audit()
    assert (audit.verdict != "pass", audit.case.against.counts.within_noise) == (True, 0)
    assert rule in rules(audit)


def still_box(hit):
    """Its cold arithmetic never varies, so only its hits move."""

    def suite(draft):
        engine = Experiment()
        engine.draft = draft
        for topic in range(16):
            engine.reference(topic, **COLD)
            engine.hit(topic, hit)
            engine.reference(shorter := f"shorter {topic}", 118, **COLD)
            engine.control(shorter, 0, 118, moved=2, **COLD)
            engine.canary(topic, **COLD)

    return suite


@pytest.mark.parametrize(
    ("base", "hit", "rule"), [(1, 0.7, "controls-still"), (1, 8, "beyond-noise"), (0.05, 0.7, "beyond-noise")]
)
def test_still_controls_fail_a_hit_unless_the_baselines_moved_as_far(sides, base, hit, rule):
    audit = sides.run(box("a", 0.7 * base, 0.7 * base, base), still_box(hit)).audit()
    assert {finding.rule for finding in audit.findings if finding.check == "exactness"} == {rule}
    assert audit.verdict == ("fail" if rule == "beyond-noise" else "inconclusive")


def test_wild_controls_do_not_keep_a_damaged_candidate_from_failing(sides):
    assert "fail:baseline" in faults(sides.run(box("a"), box("b", hit=5, control=20)).audit())


@pytest.mark.parametrize(("arithmetic", "verdict"), [("a", "pass"), ("b", "fail")])
def test_a_fault_beyond_the_noise_is_inherited_only_if_it_is_identical(sides, arithmetic, verdict):
    audit = sides.run(box("a", hit=4), box(arithmetic, hit=4)).audit()
    assert (audit.verdict, audit.counts["inherited"] > 0) == (verdict, verdict == "pass")


def test_a_candidate_that_mends_such_a_fault_passes(sides):
    audit = sides.run(box("a", hit=4), box("a")).audit()
    assert (audit.verdict, audit.case.against.counts.fixed > 8) == ("pass", True), audit.findings
