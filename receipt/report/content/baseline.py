"""Words what an audit found against a baseline, for the first screen and for a section of the full report."""

from collections.abc import Iterator, Sequence

from receipt.auditors import FLOOR_NATS, Against, Case, Run, Server, Speed, counted
from receipt.report.content import equipment
from receipt.report.content.differences import between
from receipt.report.content.section import Section
from receipt.report.content.words import joined, quoted, verb

AGREEMENT_WORDS = {
    "within_noise": "within the noise that the two sides' controls show",
    "within_tolerance": "within the policy's tolerance",
    "fixed": "fixed, where only the baseline diverges from the reference",
    "unsettled": "unsettled",
    "different": "different",
}
RESULT_WORDS = {"within": "within the limit", "slower": "SLOWER", "unknown": "can't tell"}
NOT_INTERLEAVED = (
    "The two sides were not timed in turns, so a change in the machine's load would look like a change in speed."
)


def why_it_passes(case: Case, against: Against) -> str:
    """The answer to the baseline's question, and then what is known about the cache's own effect."""
    held = "is as good as the baseline" if against.counts.fixed else "matches the baseline"
    said = [f"The candidate {held}: {_tally(against)}."]
    if limit := case.policy.max_slowdown:
        said.append(f"No workload takes more than {limit:g} times as long.")
    return " ".join([*said, _against_references(case)])


def why_it_fails(against: Against) -> str:
    counts = against.counts
    replies = counted(counts.compared, "compared reply", "compared replies")
    differ = verb(counts.different, "differs", "differ")
    return f"The output is not the baseline's: {counts.different:,} of {replies} {differ}."


def why_it_is_too_slow(against: Against, limit: float) -> str:
    slower = [speed for speed in against.speeds if speed.result(limit) == "slower"]
    worst = max(slower, key=lambda speed: speed.ratio or 0)
    said = f"The candidate is slower than the baseline: the workload {quoted(worst.workload)} took {worst.ratio:.2f}"
    said += f" times as long, and the limit is {limit:g}."
    if others := len(slower) - 1:
        said += f" {counted(others, 'other workload is', 'other workloads are')} over the limit too."
    return said


def _against_references(case: Case) -> str:
    counts = case.counts
    if not counts.compared:
        return "No reply was compared with a cold reference, so this doesn't show that the cache is exact."
    said = f"Against cold references, {counts.exact:,} of {counts.compared:,} {verb(counts.exact, 'is', 'are')} exact"
    excused = {"noise": counts.within_noise, "the policy's tolerance": counts.within_tolerance}
    others = [f"{n:,} {verb(n, 'differs', 'differ')} within {what}" for what, n in excused.items() if n]
    if counts.inherited:
        others.append(f"{counts.inherited:,} {verb(counts.inherited, 'diverges', 'diverge')} as the baseline does")
    return f"{joined([said, *others])}."


def _tally(against: Against) -> str:
    counts = against.counts
    same = (
        f"{counts.exact:,} of {counted(counts.compared, 'reply', 'replies')} {verb(counts.exact, 'is', 'are')} the same"
    )
    numbers = {words: getattr(counts, key) for key, words in AGREEMENT_WORDS.items()}
    return "; ".join([same, *(f"{n:,} {verb(n, 'is', 'are')} {words}" for words, n in numbers.items() if n)])


def qualifications(case: Case) -> Iterator[str]:
    """What limits a comparison with the baseline."""
    if not case.against or not case.against.counts.compared:
        return
    counts = case.against.counts
    if not counts.cache_hits:
        yield "No cache hit was compared with the baseline."
    if gaps := [gap for gap in case.against.unmeasured_gaps.values() if gap.size > FLOOR_NATS]:
        replies = counted(len(gaps), "reply has", "replies have")
        yield f"{replies} the baseline's tokens, but {max(gaps, key=lambda gap: gap.size)}."
    if counts.not_compared:
        yield f"{counted(counts.not_compared, 'reply has', 'replies have')} no like reply in the baseline."


def compared(case: Case) -> Iterator[str]:
    if not (against := case.against):
        return
    modes = [quoted(mode) for mode in dict.fromkeys(map(case.run.mode_of, against.agreements)) if mode]
    subject = f"{verb(len(modes), 'Mode', 'Modes')} {joined(modes)}" if modes else "This run"
    baseline = "the bundle given with --baseline"
    if against.baseline.is_mode:
        baseline = f"the baseline, mode {joined(map(quoted, against.baseline.modes))}"
    yield f"{subject} against {baseline}: cache hits with hits, and cold replies with cold ones."


def differences(case: Case) -> Iterator[str]:
    """What sets a baseline bundle apart. Baseline modes are among the run's own modes."""
    if not case.against or case.against.baseline.is_mode:
        return
    ours, theirs = case.run, case.against.baseline.case.run
    sides = {"this run": _servers(ours), "the baseline": _servers(theirs)}
    if all(sides.values()):
        yield from between(sides)
    if (machine := equipment.hardware(theirs.manifest.environment)) != equipment.hardware(ours.manifest.environment):
        yield f"The baseline ran on other hardware: {machine}."


def _servers(run: Run) -> list[Server]:
    """Those that took part in the comparison. A run's own baseline modes and negative controls did not."""
    used = {generation.server for generation in run.judged}
    return [server for server in run.serving if server.id in used]


def agreement(case: Case) -> Iterator[str]:
    if case.against and case.against.counts.compared:
        hits = counted(case.against.counts.cache_hits, "cache hit")
        yield f"Against the baseline: {_tally(case.against)}. They include {hits}."
        if pools := [pool for pool in case.against.noise.pools if pool.ratio]:
            pool = max(pools, key=lambda pool: pool.ratio)
            figures = f"{pool.ratio:.2f} times the noise (99% interval {pool.low:.2f} to {pool.high:.2f})"
            yield f"Their logprobs differ from the baseline's by {figures}."


def speed(case: Case) -> Iterator[str]:
    if not case.against or not (slowest := case.against.slowest):
        return
    limit, timed = case.policy.max_slowdown, len(case.against.speeds)
    which = f"The workload {quoted(slowest.workload)}"
    if timed > 1:
        which = f"The worst of {timed} workloads, {quoted(slowest.workload)},"
    gate = f"The limit is {limit:g}." if limit else "No max_slowdown is set, so speed doesn't affect the verdict."
    yield f"{which} took {slowest.ratio:.2f} times as long as on the baseline ({_interval(slowest)}). {gate}"
    if limit and not slowest.interleaved:
        yield NOT_INTERLEAVED


def _interval(speed: Speed) -> str:
    if speed.spread is None:
        return f"{counted(speed.trials, 'trial')}, too few for an interval"
    return f"between {speed.low:.2f} and {speed.high:.2f}, over {speed.trials:,} trials"


def section(case: Case) -> Section:
    if not (against := case.against):
        return Section("")
    lines = []
    if against.speeds:
        lines.append("Trials are paired by equal work. With 95% confidence, every interval holds its true ratio.")
    if not all(speed.interleaved for speed in against.speeds):
        lines.append(NOT_INTERLEAVED)
    limit = case.policy.max_slowdown
    columns = ("Workload", "Mode", "Trials", "Time over the baseline's", "Interval", "Result")
    rows: list[Sequence[object]] = [
        (
            speed.workload,
            speed.mode or "",
            speed.trials,
            speed.obstacle or f"{speed.ratio:.2f}",
            "" if speed.spread is None else f"{speed.low:.2f} to {speed.high:.2f}",
            RESULT_WORDS[speed.result(limit)] if limit else "no limit is set",
        )
        for speed in against.speeds
    ]
    return Section("Speed against the baseline", lines, columns, rows)
