import pytest

from receipt.auditors.facts.timings import cached_share
from tests.auditors.test_timings import timed
from tests.drafts import Draft, delta, sse, usage, whole
from tests.reported import as_lines, line, reporting, with_lines


def cells(draft):
    return [(timing.workload, timing.mode, timing.trials, timing.baseline) for timing in draft.audit().case.timings]


@pytest.mark.parametrize(
    ("times", "noise_s"), [([3], None), ([1, 2, 3, 9], 8), ([1, 2, 3, 4, 9], 1.58 * (4 - 2) / 5**0.5)]
)
def test_the_spread_of_a_cell(times, noise_s):
    [timing] = timed(on=times).audit().case.timings
    assert (timing.min_s, timing.max_s, timing.noise_s) == (min(times), max(times), pytest.approx(noise_s))


@pytest.mark.parametrize(("good", "reduction"), [(10, 50), (9, None)])
def test_a_tenth_of_the_trials_may_have_hung(good, reduction):
    draft = timed(base=[2] * 4, new=[1] * good)
    draft.mark(workload="w").ask("", status=None, ended_by="client", wall=60)
    assert draft.audit().case.timings[1].reduction_pct == reduction


def test_a_baseline_that_took_no_time_gives_no_reduction():
    draft = reporting(line(mode="base", wall_s=0), line(mode="new", wall_s=1))
    assert [timing.reduction_pct for timing in draft.audit().case.timings] == [None, None]


@pytest.mark.parametrize(("counts", "share"), [((0, 500), 0.25), ((None, 500), None)])
def test_one_unknown_count_makes_the_cached_share_unknown(counts, share):
    draft = Draft().mark("on", workload="w")
    for cached in counts:
        draft.ask(whole(cached=cached))
    assert draft.audit().case.timings[0].cached_share == share


def test_rates_are_medians_over_streams():
    draft = Draft().mark("on", workload="w")
    for first_s in (1, 2, 4):
        reads = [(first_s, sse(delta(content="The"), done=False)), (first_s + 2, sse(delta("stop"), usage()))]
        draft.ask(reads, fields={"stream": True})
    [timing] = draft.audit().case.timings
    assert (timing.ttft_s, timing.prefill_tps, timing.decode_tps) == (2, 500, 3)


def test_a_trial_ends_with_the_reply_that_ends_last():
    draft = Draft().mark("on", workload="w")
    draft.ask(start=1, wall=1)
    draft.ask(start=1.5, wall=3)
    assert [trial.wall_s for trial in draft.audit().case.trials] == [3.5]


def test_a_trial_with_one_untimed_line_is_not_timed():
    draft = reporting(line(workload="w", trial=1, wall_s=1), line(workload="w", trial=1))
    assert [trial.timed for trial in draft.audit().case.trials] == [False]


def test_a_trial_that_is_partly_reported_runs_by_the_recorders_clock():
    draft = Draft().mark("on", workload="w")
    draft.predicate["format"] = 2
    draft.ask(start=1, wall=1)
    [trial] = with_lines(draft, as_lines(line(wall_s=50))).audit().case.trials
    assert trial.wall_s == pytest.approx(1.01)


class TestWhatIsTimed:
    def test_once_there_are_workloads_nothing_outside_them(self):
        draft = Draft()
        draft.ask()
        draft.mark(workload="w").ask(prompt="Another")
        draft.mark(workload="_warm-up").ask()
        assert cells(draft) == [("w", "(none)", 1, None)]

    def test_once_there_are_modes_nothing_outside_them(self):
        draft = Draft()
        draft.ask()
        draft.on().ask()
        assert cells(draft) == [("(each request)", "on", 1, None)]

    def test_with_no_labels_hits_beside_their_references(self):
        draft = Draft()
        for cached in (0, 999):
            draft.ask(cached=cached)
        draft.ask(prompt="Another")
        assert cells(draft) == [("(each request)", "(cold)", 1, None), ("(each request)", "(warm)", 1, "(cold)")]

    @pytest.mark.parametrize(("roles", "against"), [((None, "reference"), "b"), ((None, "reference", "baseline"), "c")])
    def test_against_a_baseline_or_else_a_reference_wherever_it_ran(self, roles, against):
        draft = Draft()
        for mode, role in zip("abc", roles, strict=False):
            draft.mark(mode, role).ask()
        assert {mode: baseline for _, mode, _, baseline in cells(draft) if baseline != against} == {against: None}


def streamed(tokens=100, cached=99, ttft_s=0.5):
    return [(ttft_s, sse(delta("stop", content="Yes."), usage(cached, tokens, 1)))]


def first_tokens(draft, **options):
    case = draft.audit(**options).case
    return [(row.shortest, row.longest, row.prompts) for row in case.first_tokens]


STREAM = {"fields": {"stream": True}}


def test_first_token_times_are_banded_at_80_tokens_and_its_doubles():
    draft = Draft()
    for tokens in (80, 159, 160):
        draft.pair(streamed(tokens, 0), streamed(tokens, tokens - 1), prompt=str(tokens), **STREAM)
    assert first_tokens(draft) == [(80, 159, 2), (160, 160, 1)]


@pytest.mark.parametrize(
    "hit",
    [
        {"reply": streamed(cached=3), **STREAM},
        {"reply": streamed(), "labels": {"Workload": "_warm-up"}, **STREAM},
        {"reply": streamed(ttft_s=0), **STREAM},
        {"reply": whole("Yes.", 99, 100, 1)},
        {"reply": streamed(), "start": 9.5, **STREAM},
    ],
    ids=["a miss", "a warm-up", "no time", "a whole reply", "beside an earlier request"],
)
def test_no_first_token_time_comes_from(hit):
    draft = Draft().off()
    draft.ask(streamed(cached=0), **STREAM)
    draft.on().ask(prompt="Another", start=9, wall=1)
    draft.ask(**hit)
    assert (draft.audit().counts["compared"], first_tokens(draft)) == (1, [])


def test_nor_from_a_reference_of_another_bundle():
    warm, cold = Draft(), Draft()
    warm.ask(streamed(), **STREAM)
    cold.ask(streamed(cached=0), **STREAM)
    assert first_tokens(warm, references=cold.write()) == []


def test_no_reply_gives_no_cached_share():
    assert cached_share([]) is None
