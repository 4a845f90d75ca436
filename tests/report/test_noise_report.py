import math
from statistics import fmean

from receipt.report.content.charts import comparisons
from receipt.report.content.sections import build_report
from receipt.report.render import markdown, page
from tests.drafts import Draft
from tests.noisy import Experiment
from tests.report.test_baseline_report import headline


def test_the_headline_keeps_exact_and_within_noise_apart_and_states_its_reach():
    audit = (experiment := Experiment().run()).audit()
    said, counts, [pool] = headline(audit), audit.counts, audit.case.pools
    assert f"{counts['exact']} of {len(experiment.replies)} exact" in said
    assert f"{counts['within_noise']} within noise" in said
    assert f"{pool.ratio:.2f} times as far as the controls (99% interval {pool.low:.2f} to {pool.high:.2f})" in said
    assert (f"wrong by {math.ceil(100 * pool.limit_nats) / 100} nats" in said, "read back" in said) == (True, False)


def test_a_failure_names_the_logprobs_and_promises_no_reach():
    said = headline(Experiment().run(hit={"times": 3}).audit())
    assert ("as far from their reference as" in said, "would have" in said) == (True, False)


def test_controls_hits_and_canaries_share_one_axis():
    experiment = Experiment().run()  # Its bundle lasts as long as it does.
    audit = experiment.audit()
    [chart] = (chart for chart in comparisons(audit.case) if "Canaries" in chart.lanes)
    points, [limit] = chart.series[0].points, chart.limits
    controls, hits, canaries = (fmean(nats for nats, at in points if at == lane) for lane in range(3))
    assert max(controls, hits) < limit < canaries
    report = build_report(audit, "receipt audit bundle")
    assert (len(points), chart.title in page.render(report)) == (48, True)
    assert all(f"| {name} | 16 |" in markdown.render(report) for name in ("Controls", "Cache hits", "Canaries"))


def test_a_bit_exact_run_is_drawn_and_one_without_controls_is_not():
    exact, plain = Experiment(noise=0).run(range(2)), Draft().pair()
    assert "too little to matter" in page.render(build_report(exact.audit(), ""))
    assert "Noise" not in page.render(build_report(plain.audit(), ""))
