import random
from types import SimpleNamespace

import pytest

from receipt.auditors.facts.drift import slowdowns
from tests.drafts import PROMPT, Draft, finding, rules
from tests.generations import generation


def found(generations, load=None):
    samples = [{"t_s": 0, "load": load}]
    manifest = SimpleNamespace(environment={"cores": 2})
    run = SimpleNamespace(
        generations=generations, baseline_side=[], negative_controls=[], events={"sample": samples}, manifest=manifest
    )
    failed = [slow for slow in slowdowns(run) if not slow.crowded]
    return [(round(slow.generations[0].start_s), round(slow.slowness), slow.recovered) for slow in failed]


def in_turn(*phases):
    """Each phase is a number of requests, their time, and what else sets them apart."""
    generations, now = [], 0
    for requests, wall_s, options in phases:
        for _ in range(requests):
            generations.append(generation(now, wall_s, **options))
            now += wall_s + 0.001
    return generations


HIT, MISS = {"prompt_tokens": 4000, "cached": 3999}, {"prompt_tokens": 4000}


@pytest.mark.parametrize(
    ("phases", "expected"),
    [
        ([(40, 0.1, {}), (10, 1.5, {})], [(4, 15, False)]),
        ([(40, 0.1, {}), (10, 1.5, {}), (40, 0.1, {})], [(4, 15, True)]),
        ([(40, 0.1, {}), (40, 0.4, {})], []),
        ([(40, 0.1, {}), (10, 0.8, {}), (40, 0.1, {})], []),
        ([(40, 0.1, {}), (40, 0.8, {}), (40, 0.1, {})], [(4, 8, True)]),
        ([(40, 0.1, {}), (4, 9, {}), (40, 0.1, {})], []),
        ([(40, 0.1, {}), (9, 0.0001, {"key": 1, **HIT}), (99, 0.02, {"key": 1, **HIT})], []),
        ([(40, 1.5, {}), (40, 0.1, {})], []),
        ([(40, 0.1, HIT), (10, 1.5, MISS)], []),
        ([(40, 0.1, {}), (10, 1.5, {"reply_tokens": 120})], []),
        ([(40, 0.1, {}), (10, 1.5, {"workload": "from-disk"})], []),
        ([(5, 0.1 * 1.3**step, {}) for step in range(12)], [(9, 11, False)]),
    ],
    ids=[
        *("for good", "for a while", "a busy machine", "a burst of other work", "a long burst", "a few stalls"),
        *("jitter", "a slow start", "cold after warm", "longer replies", "another workload", "little by little"),
    ],
)
def test_like_requests_that_take_six_times_as_long(phases, expected):
    assert found(in_turn(*phases)) == expected


def test_a_heavier_load_is_no_slowdown_and_hides_none():
    def crowds(start_s, wall_s):
        return [generation(start_s + wave * (wall_s + 0.1), wall_s) for wave in range(3) for _ in range(16)]

    alone_then_crowded = in_turn((40, 0.1, {})) + crowds(10, 1.6)
    assert (found(alone_then_crowded), found(alone_then_crowded + crowds(20, 24))) == ([], [(20, 15, False)])


def test_the_back_of_a_queue_is_no_slowdown_and_hides_none():
    def queue(start_s, each_s):
        return [generation(start_s + place / 1000, each_s * (place + 1)) for place in range(32)]

    steady = queue(0, 2) + queue(100, 2) + queue(200, 2)
    assert (found(steady), [when_s for when_s, *_ in found(steady + queue(300, 30))]) == ([], [300])


def test_short_requests_that_wait_behind_long_ones_are_no_slowdown():
    generations = in_turn((40, 0.1, {}))
    for wave in range(10):
        generations += [generation(10 + 4 * wave, 3, prompt_tokens=30_000), generation(10.1 + 4 * wave, 3)]
    assert found(generations) == []


def test_a_kind_that_first_comes_after_the_slowdown_does_not_hide_it():
    new_and_old = [(1, 1.5, {"workload": "new"}), (1, 1.5, {"workload": "new", "key": 1}), (1, 1.5, {})]
    assert found(in_turn((40, 0.1, {}), *new_and_old[1:], *new_and_old * 6)) == [(6, 15, False)]


def test_requests_of_every_size_show_it():
    rng, generations, now = random.Random(0), [], 0
    for number in range(200):
        tokens = {"prompt_tokens": rng.randint(50, 2000), "reply_tokens": rng.randint(8, 64)}
        wall_s = (tokens["prompt_tokens"] / 10_000 + tokens["reply_tokens"] / 500) * (15 if number >= 150 else 1)
        generations.append(generation(now, wall_s, **tokens))
        now += wall_s + 0.001
    [(when_s, slowness, _)] = found(generations)
    assert (abs(when_s - generations[150].start_s) < 5, 13 <= slowness <= 17) == (True, True)


@pytest.mark.parametrize(
    ("rounds", "load", "expected"),
    [
        ([1] * 10 + [2] * 10, 1.0, [(600, 2, False)]),
        ([1] * 10 + [2] * 10, 5.0, []),
        ([1] * 10 + [4] * 10, 5.0, [(600, 4, False)]),
        ([1] * 3 + [2] * 3, 1.0, [(180, 2, False)]),
        ([1] * 10 + [1.4] * 10, 1.0, []),
        ([1] * 10 + [2, 2, 1] * 3, 1.0, []),
        ([1, 1.6, 1, 1, 1] * 2 + [2] * 10, 1.0, []),
        ([9] + [1] * 9 + [2] * 10, None, [(600, 2, False)]),
    ],
)
def test_the_yardstick_has_a_tighter_limit_unless_the_machine_is_crowded_or_unsteady(rounds, load, expected):
    generations = [
        generation(60 * number + 2 * key, slowness / 5, key=key, workload="yardstick", trial=number)
        for number, slowness in enumerate(rounds)
        for key in range(2)
    ]
    assert found(generations, load) == expected


def test_the_finding_says_when_and_a_restarted_server_starts_afresh():
    def audit(restart):
        draft = Draft().pair()
        draft.tick(120)
        for number in range(30):
            if number == 20 and restart:
                draft.server()
            draft.ask(prompt=f"{number} {PROMPT}", wall=0.1 if number < 20 else 1.5)
        return draft.audit()

    assert audit(restart=True).verdict == "pass"
    assert finding(audit(restart=False), "drift").cause == (
        "The server slowed down 2 min 2 s into the run, at exchange 23 (on): like requests took about 15 times as long"
        " from then on."
    )


@pytest.mark.parametrize(
    ("load", "late_s", "expected"),
    [(1, 0.8, ["slowed-down"]), (13, 0.8, ["slowed-while-crowded"]), (13, 1.5, ["slowed-down"]), (13, 0.1, [])],
)
def test_a_slowdown_that_a_crowded_machine_could_explain_is_still_remarked_on(load, late_s, expected):
    draft = Draft().pair()
    draft.predicate["environment"] = {"cores": 2}
    draft.event("sample", server=1, load=load)
    for number in range(30):
        draft.ask(prompt=f"{number} {PROMPT}", wall=0.1 if number < 20 else late_s)
    assert rules(draft.audit()) == expected
