"""No workload is surely slower than on the baseline by more than the limit."""

from collections.abc import Iterator

from receipt.auditors.case import Case
from receipt.auditors.facts.workloads import Speeds
from receipt.auditors.findings import Reason, Rule
from receipt.auditors.judge.speed import UNLABELLED, Speed
from receipt.auditors.judge.work import Edge
from receipt.schemas.wording import listed

SLOWER = Rule("slower", "fail", "A workload's total, tail or first token is surely slower than the limit allows.")
UNPROVEN = Rule("speed-unproven", "inconclusive", "The policy sets `max_slowdown`, and the run doesn't show it holds.")
UNKNOWN = Rule("speed-unknown", "warning", "A workload's speed is not settled, and no policy requires that it be.")

IN_TURNS = "time the two sides in turns, as `receipt compare` does"
TO_EVEN_OUT = {
    Edge.FAILED: "Find out why with `receipt show`, and run it again.",
    Edge.MISSING: "Send both sides the same requests.",
    Edge.SHORTER: "Use one seed, or have both sides run to `max_tokens`.",
    Edge.LIGHTER: "Send both sides as many requests at once.",
    Edge.WARMER: "Start each side with an empty cache, and warm both up alike.",
}


def check(case: Case) -> Iterator[Reason]:
    """What can't be told blocks a pass only if the policy asks for the gate. Otherwise it is a warning."""
    required = case.policy.max_slowdown is not None
    unsettled = UNPROVEN if required else UNKNOWN
    if not case.against or not case.against.workloads.shared:
        if required:
            yield _nothing_to_time(case)
        return
    speeds = case.against.workloads
    if (limit := speeds.limit(case.policy)) is None:
        return
    for speed in speeds.shared:
        if speed.result(limit) == "slower":
            cause = f"{_subject(speed)} is slower than the baseline: {speed.words}. The limit is {limit:g}."
            advice = "" if speed.interleaved else f"If the machine's load changed between the sides, {IN_TURNS}."
            yield SLOWER.found(cause, advice)
        elif speed.result(limit) == "unknown" and (required or _is_worth_a_remark(speed, limit)):
            rule = UNKNOWN if _is_incidental(speed, speeds, limit) else unsettled
            yield rule.found(*_why_unknown(speed, limit))
    if missing := speeds.only_theirs:
        cause = f"The candidate never ran the baseline's workload {listed(missing)}, so its speed there is unknown."
        yield unsettled.found(cause, "Run the same workloads on both sides.")
    if speeds.only_ours and required:
        cause = f"The baseline never ran the workload {listed(speeds.only_ours)}, so max_slowdown doesn't cover it."
        yield UNKNOWN.found(cause)


def _nothing_to_time(case: Case) -> Reason:
    if not case.against:
        cause = "The policy sets max_slowdown, but there is no baseline to time the run against."
        return UNPROVEN.found(cause, "Mark a mode with --baseline, or give `receipt audit` a --baseline bundle.")
    cause = "The policy sets max_slowdown, but the candidate and the baseline have no workload in common."
    return UNPROVEN.found(cause, "Run both on the same weights, with the same `receipt mark --workload` names.")


def _is_worth_a_remark(speed: Speed, limit: float) -> bool:
    """A request or two were never meant as a benchmark, and failed requests are another check's to report."""
    if not speed.total or Edge.FAILED in (speed.our_edge, speed.their_edge):
        return False
    return bool(speed.figures) or speed.total.value > limit


def _is_incidental(speed: Speed, speeds: Speeds, limit: float) -> bool:
    """A few unlabelled requests beside named workloads, such as a smoke test, matter only if they look slower."""
    beside_others = speed.workload == UNLABELLED and any(other.workload != UNLABELLED for other in speeds.shared)
    if not beside_others or not speed.total or speed.our_edge is Edge.MISSING:
        return False
    return speed.total.value <= (limit if speed.figures else 2 * limit)  # One or two requests vary a lot by chance.


def _subject(speed: Speed) -> str:
    what = "The unlabelled traffic" if speed.workload == UNLABELLED else f"The workload {speed.workload}"
    return f"{what} in the mode {speed.mode}" if speed.mode else what


def _why_unknown(speed: Speed, limit: float) -> tuple[str, str]:
    subject, needed = _subject(speed), speed.trials_needed(limit)
    if edge := speed.our_edge or speed.their_edge:
        side = "candidate" if speed.our_edge else "baseline"
        return f"{subject} can't be timed fairly, because the {side} had {edge}.", TO_EVEN_OUT[edge]
    if not speed.figures:
        return f"{subject} has too few trials to show its speed.", f"Run about {needed} on each side."
    doubts = "; ".join(f"{ratio.words} {name}" for name, ratio in speed.in_doubt(limit).items())
    cause = f"{subject} may or may not take over {limit:g} times as long as on the baseline: {doubts}."
    if not needed:
        return cause, "Use a quieter machine." if speed.interleaved else f"Use a quieter machine, or {IN_TURNS}."
    advice = f"Run about {needed:,} trials on each side instead of {speed.trials:,}"
    return cause, f"{advice}." if speed.interleaved else f"{advice}, and {IN_TURNS}."
