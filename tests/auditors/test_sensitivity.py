"""What a pass says it would have caught is planted, and what it says was read back is counted."""

import pytest

from tests.drafts import rules
from tests.noisy import Experiment, spell


@pytest.mark.parametrize("position", [0, 9, 23])
@pytest.mark.parametrize("noise", [0.05, 0.001])
def test_one_token_that_is_wrong_by_the_stated_amount_never_passes(position, noise):
    experiment = Experiment(noise=noise, reply_tokens=24).run(range(10), canary={"times": 0.3 / noise})
    audit = experiment.audit()
    [pool] = audit.case.pools
    steps = list(experiment.replies[0])
    steps[position] = [(token, logprob - pool.limit_nats) for token, logprob in steps[position]]
    experiment.hit(0, steps=steps)
    assert (audit.verdict, experiment.audit().verdict != "pass") == ("pass", True)


def test_a_fault_of_the_stated_multiple_in_every_hit_fails_19_runs_in_20():
    [pool] = Experiment().run(range(12)).audit().case.pools
    planted = [Experiment(seed=seed).run(range(12), hit={"times": pool.catches}, canary=None) for seed in range(1, 21)]
    assert pool.catches < 2.6
    assert sum("beyond-noise" in rules(experiment.audit()) for experiment in planted) >= 19


def copying(experiment, topic, places, parts_at=None, cached=119):
    """A reference and a hit whose replies are sure of the prompt's tokens at these places."""
    prompt = experiment.prompt(topic)
    for nats, tokens in ((0, 0), (0.06, cached)):
        steps = [[(prompt[place], -0.001), (7, -9.0 - nats)] for place in places]
        if parts_at is not None:
            steps[parts_at] = [(8, -0.6), (9, -0.65)] if tokens else [(9, -0.6), (8, -0.65)]
        experiment.send(prompt, steps, cached=tokens, text=spell(step[0][0] for step in steps))
    return experiment


@pytest.mark.parametrize(
    ("places", "options", "tokens"),
    [
        (range(40, 70), {}, 30),
        ([*range(40, 50)] * 3, {}, 10),
        ([*range(40, 50), 99, 3, *range(80, 88)], {}, 18),
        (range(10, 100, 3), {}, 0),
        (range(40, 70), {"parts_at": 12}, 12),
        (range(60, 90), {"cached": 70}, 10),
    ],
    ids=["all", "in a loop", "with slips", "no copy", "until the replies part", "past the cached part"],
)
def test_the_share_that_was_read_back_counts_what_was_really_copied(places, options, tokens):
    experiment = copying(Experiment(), 0, places, **options)
    assert experiment.audit().case.read_back_share * options.get("cached", 119) == pytest.approx(tokens, abs=1.5)


@pytest.mark.parametrize(("step", "expected"), [(1, []), (3, ["too-few-hits"])])
def test_replies_that_are_sure_of_every_token_are_evidence_only_if_they_copy(step, expected):
    experiment = Experiment().run(hit=None)
    for topic in range(20, 28):
        copying(experiment, topic, range(40, 40 + 8 * step, step))
    assert rules(experiment.audit()) == expected
