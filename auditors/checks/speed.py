"""No workload takes more than `[baseline] max_slowdown` times as long as it does on the baseline."""

from collections.abc import Iterator

from receipt.auditors.case import Case
from receipt.auditors.checks.reasons import Reason, fail, inconclusive, warning
from receipt.auditors.judge.speed import LEAST_TRIALS, Speed
from receipt.auditors.judge.timings import UNLABELLED
from receipt.auditors.wording import counted, listed

NOT_INTERLEAVED = "The two sides were not timed in turns, so a change in the machine's load would look the same."


def check(case: Case) -> Iterator[Reason]:
    """Fail a workload whose whole interval is over the limit. One whose interval holds the limit is inconclusive."""
    limit, against = case.policy.max_slowdown, case.against
    if limit is None:
        return
    if not against:
        cause = "The policy sets max_slowdown, but there is no baseline to time the run against."
        yield inconclusive(f"{cause} Mark a mode with --baseline, or give `receipt audit` a --baseline bundle.")
        return
    shared, only_ours, only_theirs = against.workloads
    if not shared:
        cause = "The policy sets max_slowdown, but the candidate and the baseline have no workload in common."
        yield inconclusive(f"{cause} Run both on the same weights, with the same `receipt mark --workload` names.")
        return
    for speed in shared:
        if speed.result(limit) == "slower":
            caveat = [] if speed.interleaved else [NOT_INTERLEAVED]
            yield fail(" ".join([f"{_subject(speed)} is slower than the baseline.", _figures(speed, limit), *caveat]))
        elif speed.result(limit) == "unknown":
            yield inconclusive(_why_unknown(speed, limit))
    if only_theirs:
        cause = f"The candidate never ran the baseline's workload {listed(only_theirs)}, so its speed there is unknown."
        yield inconclusive(f"{cause} Run the same workloads on both sides.")
    if only_ours:
        yield warning(f"The baseline never ran the workload {listed(only_ours)}, so max_slowdown doesn't cover it.")


def _subject(speed: Speed) -> str:
    what = "The average request" if speed.workload == UNLABELLED else f"The workload {speed.workload}"
    return f"{what} in the mode {speed.mode}" if speed.mode else what


def _figures(speed: Speed, limit: float) -> str:
    return (
        f"It took {speed.ratio:.2f} times as long (between {speed.low:.2f} and {speed.high:.2f}, over"
        f" {counted(speed.trials, 'trial')} on each side), and the limit is {limit:g}."
    )


def _why_unknown(speed: Speed, limit: float) -> str:
    subject, needed = _subject(speed), speed.trials_needed(limit)
    if speed.obstacle == "failed trials":
        cause = f"{subject} can't be timed, because a request failed in over a tenth of one side's trials."
        return f"{cause} Find out why with `receipt show`, and run it again."
    if speed.obstacle == "unequal work":
        return (
            f"{subject} can't be timed, because the two sides did unequal work. Trials are paired only if they sent the"
            " same requests and got equally long replies. Use one seed, and start each side with an empty cache."
        )
    if speed.spread is None:
        cause = f"{subject} has too few trials to show its speed. It has {speed.trials} on each side,"
        return f"{cause} and an interval needs {LEAST_TRIALS}. Run about {needed} trials."
    advice = f"Run about {needed:,} trials on each side." if needed else "No number of such trials would settle it."
    if speed.drift:
        advice += (
            " The machine's speed drifted during the run, so time the two sides in turns, or on a quieter machine."
        )
    return f"{subject} is too noisy to tell whether it is slower. {_figures(speed, limit)} {advice}"
