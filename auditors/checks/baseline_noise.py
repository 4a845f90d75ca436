"""The noise test between two runs: did replies move further from the baseline's than arithmetic moves them?"""

from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean

from receipt.auditors.checks.noise import judge
from receipt.auditors.checks.noise_evidence import HOW_TO_SEND, wildness
from receipt.auditors.checks.reasons import inconclusive
from receipt.auditors.judge.baseline import Match
from receipt.auditors.judge.distances import Distance, Distances, measure
from receipt.auditors.judge.judgement import Judgement
from receipt.auditors.run.run import Run


def judge_matches(matches: list[Match], ours: Run, theirs: Run) -> Judgement:
    """Judge the replies by the controls of the noisier side, since a difference may come from either's arithmetic.

    A noisy candidate can't buy itself much room in that way. Its controls have a ceiling, and the test must still be
    able to catch the baseline's canaries.
    """
    measured = measure((match.comparison.sides for match in matches), [ours, theirs])
    # The two sides are meant to be different builds, so a control of either may speak for a pair.
    pairs, controls, canaries = ([d._replace(setup=d.setup[1:]) for d in part] for part in measured)
    our_controls, their_controls = _sent_by(ours, controls), _sent_by(theirs, controls)
    # Wild controls of the candidate's must not keep a reply from failing.
    options = [their_controls] if their_controls and wildness(our_controls) else [our_controls, their_controls]
    chosen = max(options, key=lambda side: (bool(wildness(side)), fmean([d.nats for d in side] or [-1.0])))
    found = judge(Distances(pairs, chosen, _sent_by(theirs, canaries) or canaries), 0, "replies", "baseline")
    excused = [pair.generation for pair in pairs if found.excuses(pair.generation)]
    if excused and (doubt := _doubt("candidate", our_controls) or _doubt("baseline", their_controls)):
        reasons = [*found.reasons, inconclusive(doubt, excused)]
        return replace(found, reasons=reasons, undecided=found.undecided | set(excused))
    return found


def _sent_by(run: Run, distances: Sequence[Distance]) -> list[Distance]:
    own = {request.generation for request in run.cold_requests}
    return [distance for distance in distances if distance.generation in own]


def _doubt(side: str, controls: list[Distance]) -> str | None:
    if not controls:
        return f"Replies differ from the baseline's, and the {side} has no controls to show its noise. {HOW_TO_SEND}"
    if wild := wildness(controls):
        return f"Replies differ from the baseline's, and the {side}'s controls can't excuse that. {wild}"
    return None
