"""The noise test: did replies move further from their references than the engine's own arithmetic moves them?

For each mode, in this order:

1. A group of replies fails if a permutation test shows that they moved further than the controls.
2. One reply fails if it lies far outside all that the controls reached.
3. Either is only a doubt if the controls could not have moved where those replies did.
4. Replies that moved enough to matter are cleared only by enough hits, enough controls, and canaries that would fail.

`noise_limits.py` gives every limit and its reason.
"""

from collections.abc import Container, Sequence
from dataclasses import replace
from math import log

from receipt.auditors.findings import Rule
from receipt.auditors.judge.distances import Distance, Distances, measure, replies_of
from receipt.auditors.judge.judgement import Judgement
from receipt.auditors.judge.noise import VIEWS, Noise, usual_nats, wildness
from receipt.auditors.judge.noise_evidence import FEW_CONTROLS, HOW_TO_SEND, Evidence
from receipt.auditors.judge.noise_limits import FLOOR_NATS, GROSS_NATS, NOISIER_LIMIT, TAIL
from receipt.auditors.judge.question import Question
from receipt.auditors.run.generation import Generation, named
from receipt.auditors.run.run import Run, grouped
from receipt.schemas.wording import counted, sentence

BEYOND_NOISE = Rule("beyond-noise", "fail", "A reply's logprobs, or a group's, moved further than controls explain.")
IN_DOUBT = Rule("noise-in-doubt", "inconclusive", "Replies moved further than the controls, but not surely too far.")
NOISIER = Rule("noisier-than-baseline", "inconclusive", "The candidate's controls moved far more than the baseline's.")


def judge_noise(
    question: Question,
    sides: Sequence[tuple[Generation, Generation]],
    runs: Sequence[Run],
    hit_share: float,
    set_aside: Container[Generation] = (),
    baseline: Noise | None = None,
) -> Judgement:
    """The noise test of each (reference, candidate) pair. The first of `runs` holds the candidates.

    The candidates that are `set_aside` are measured, but are not held against the run. The `baseline`'s noise can
    turn a failure into a doubt, but excuses nothing.
    """
    measured = measure(sides, runs)
    if question is Question.BASELINE:
        return _judge_beside_baseline(measured, runs[0])
    judged = measured._replace(pairs=[pair for pair in measured.pairs if pair.generation not in set_aside])
    found = _Test(question, judged, runs[0], hit_share if question is Question.REFERENCE else 0, baseline).run()
    return replace(found, distances=measured)


def _judge_beside_baseline(measured: Distances, ours: Run) -> Judgement:
    """A difference may come from either side's arithmetic, so the noisier side's controls set the scale."""
    # The two sides are meant to be different builds, so a control of either may speak for a pair.
    pairs, controls, canaries = ([d._replace(setup=d.setup[1:]) for d in part] for part in measured)
    own = {request.generation for request in ours.cold_requests}
    is_ours = grouped(controls, lambda control: control.generation in own)
    our_controls, their_controls = is_ours[True], is_ours[False]
    our_nats, their_nats = usual_nats(our_controls), usual_nats(their_controls)
    # A candidate can't buy itself room by being noisy, nor keep a reply from failing with wild controls.
    too_noisy = bool(their_controls) and our_nats > max(FLOOR_NATS, NOISIER_LIMIT * their_nats)
    is_wild = bool(their_controls and wildness(our_controls))
    chosen = our_controls if our_nats > their_nats and not is_wild else their_controls
    their_canaries = [canary for canary in canaries if canary.generation not in own]
    found = _Test(Question.BASELINE, Distances(pairs, chosen, their_canaries or canaries), ours, 0).run()

    excused = [pair.generation for pair in pairs if found.excuses(pair.generation)]
    if too_noisy or is_wild:
        cause = f"The candidate's controls moved by {our_nats:.2g} nats, and the baseline's by only {their_nats:.2g}."
        found.reasons.append(NOISIER.found(cause, "Look for a loss of precision in the candidate's kernels.", excused))
    elif excused and not (our_controls and their_controls):
        side = "baseline" if our_controls else "candidate"
        cause = f"Replies differ from the baseline's, and the {side} has no controls to show its noise."
        found.reasons.append(FEW_CONTROLS.found(cause, HOW_TO_SEND, excused))
    else:
        return found
    found.undecided.update(excused)
    return found


class _Test:
    def __init__(
        self, question: Question, distances: Distances, run: Run, hit_share: float, baseline: Noise | None = None
    ) -> None:
        self._question, self._distances, self._run, self._hit_share = question, distances, run, hit_share
        self._noise = Noise(distances.controls, baseline)
        self._modes = grouped(distances.pairs, lambda pair: pair.generation.labels.mode)
        hits = {mode: list(filter(self._is_hit, pairs)) for mode, pairs in self._modes.items()}
        self._found = Judgement(distances, self._noise, hits=hits)
        self._unreached: list[Distance] = []  # these stand out, but from controls that may be unable to move

    def run(self) -> Judgement:
        is_wild = bool(wildness(self._distances.controls))
        for mode, pairs in self._modes.items():
            hits, in_question = self._found.hits[mode], list(filter(_in_question, pairs))
            failed_before, self._unreached = len(self._found.beyond), []
            if not is_wild:
                self._test_groups(mode, hits, pairs)
                self._test_each(pairs)
            evidence = Evidence(hits, self._found, self._run)
            has_failed = len(self._found.beyond) > failed_before
            if in_question and not has_failed and (shortfall := evidence.shortfall(in_question, self._unreached)):
                self._found.reasons.append(shortfall)
                self._found.undecided.update(replies_of(in_question))
        return self._found

    def _is_hit(self, pair: Distance) -> bool:
        labels = pair.generation.labels  # A reference is in a pair only beside a baseline's, and is then no warm-up.
        counts = labels.role == "reference" or not labels.is_warm_up
        return counts and (pair.generation.cached.share or 0) >= self._hit_share

    def _test_groups(self, mode: str | None, hits: list[Distance], pairs: list[Distance]) -> None:
        """All of a mode's hits, and then the parts in which a fault could hide behind the healthy rest."""
        subject = "the cache hits" if self._question is Question.REFERENCE else "the replies"
        where = f" in the mode {mode}" if mode else ""
        if self._group_fails(subject + where, hits, self._found.tail):
            return
        parts = {"the warm-ups and the replies with little cached": [p for p in pairs if not self._is_hit(p)]}
        for describe in (_workload, _length, _reuse):
            if len(split := grouped(hits, describe)) > 1:
                parts |= {f"{subject} {name}": members for name, members in split.items()}
        for title, members in parts.items():
            self._group_fails(title + where, members, self._found.tail / len(parts))

    def _group_fails(self, title: str, members: list[Distance], tail: float) -> bool:
        for scale, alike in self._noise.by_scale(members).items():
            if not any(map(_in_question, alike)):
                continue
            failing = [excess for excess in scale.excesses(alike, tail) if excess.fails]
            # What would fail on the whole, if nothing else were tested, is a doubt.
            doubtful = [excess for excess in scale.excesses(alike, len(VIEWS) * TAIL)[:1] if excess.fails]
            if not (failing or doubtful):
                continue
            shown = (failing or doubtful)[0]
            far = list(filter(shown.includes, alike))
            if not any(map(scale.reaches, far)):
                self._unreached += far
                continue
            cause = (
                f"{sentence(shown.where)}, {title}{' that ran beside other requests' if far[0].concurrent else ''}"
                f" moved {shown.ratio.estimate:.2f} times as far from their {self._question.other_side} as the controls"
                f" did ({shown.nats:.2g} nats, over {counted(shown.prompts, 'prompt')})."
            )
            self._found.undecided.update(replies_of(filter(_in_question, alike)))
            if failing:
                self._found.beyond.update(replies_of(far))
                self._found.reasons.append(BEYOND_NOISE.found(cause, f"See {named(replies_of(far))}.", replies_of(far)))
                return True
            self._found.reasons.append(IN_DOUBT.found(cause, "Send more such prompts, with controls.", replies_of(far)))
        return False

    def _test_each(self, pairs: list[Distance]) -> None:
        far, doubtful = list[Distance](), list[Distance]()
        for pair in pairs:
            scale = self._noise.scale(pair)
            if scale.fails_alone(pair) if scale else pair.largest > GROSS_NATS:
                far.append(pair)
            elif scale and scale.stands_out(pair):
                (doubtful if scale.reaches(pair) else self._unreached).append(pair)
            else:
                continue
            self._found.outlying.add(pair.generation)
        if far:
            worst = max(far, key=lambda pair: pair.largest)
            # A baseline may be another bundle, whose exchange numbers mean nothing in this one.
            shown = replies_of(far) + ([worst.reference] if self._question is Question.REFERENCE else [])
            self._found.beyond.update(replies_of(far))
            self._found.reasons.append(BEYOND_NOISE.found(self._outlying(worst, far), generations=shown))
        elif doubtful := [pair for pair in doubtful if pair.generation not in self._found.beyond]:
            cause = self._outlying(max(doubtful, key=lambda pair: pair.largest), doubtful)
            advice = "A rare tie in the engine's arithmetic can do that too. Send more controls, to show if it has any."
            self._found.undecided.update(replies_of(doubtful))
            self._found.reasons.append(IN_DOUBT.found(cause, advice, replies_of(doubtful)))

    def _outlying(self, worst: Distance, far: list[Distance]) -> str:
        cause = (
            f"The logprobs of {worst.generation.title} are up to {worst.largest:.2g} nats from those of its"
            f" {self._question.other_side}, {worst.reference.title}"
        )
        if (scale := self._noise.scale(worst)) and worst.largest > scale.doubt_limit:
            cause += f", while no control moved further than {max(control.largest for control in scale.controls):.2g}"
        elif scale:
            cause += f", and most are over {scale.steady_limit:.2g}, while the controls usually moved {scale.nats:.2g}"
        others = [pair.generation for pair in far if pair is not worst]
        return f"{cause}. The same goes for {named(others)}." if others else f"{cause}."


def _in_question(pair: Distance) -> bool:
    """Whether the reply needs the noise as an excuse. A tie that a smaller move decided needs none."""
    return pair.largest > FLOOR_NATS


def _workload(pair: Distance) -> str:
    workload = pair.generation.labels.workload
    return f"of the workload {workload}" if workload else "with no workload"


def _length(pair: Distance) -> str:
    shortest = 4 ** int(log(pair.length, 4) + 1e-9)
    return f"with prompts of {shortest:,} to {4 * shortest - 1:,} tokens"


def _reuse(pair: Distance) -> str:
    return "that repeated a prompt" if pair.generation.history.shared_share == 1 else "that shared part of a prompt"
