"""The noise test: did replies move further from their references than the engine's own arithmetic moves them?

`judge` is a pure function of three lists of distances. It tests each reply, each workload and each mode as a whole.
Each of those three families of tests shares one small chance of a false alarm, however many members it has.
docs/noise.md gives the method and its measured error rates.
"""

import math
from collections.abc import Container, Iterable, Iterator, Sequence
from dataclasses import replace
from statistics import fmean
from typing import NamedTuple

from receipt.auditors.findings import Level, Reason, ids
from receipt.auditors.judge.distances import Distance, Distances, measure
from receipt.auditors.judge.judgement import Judgement
from receipt.auditors.judge.noise import FLOOR_NATS, LEAST_MOVED, Noise, Scale, moved, t_quantile
from receipt.auditors.judge.noise_evidence import HOW_TO_SEND, Sensitivity, more_prompts, shortage, wildness
from receipt.auditors.judge.noise_limits import (
    GROSS_NATS,
    GROUP_LIMIT,
    LEAST_IN_DOUBT,
    POSITION_FACTOR,
    REPLY_LIMIT,
    TAIL,
    WILD_NATS,
)
from receipt.auditors.judge.question import Question
from receipt.auditors.run.generation import Generation, named
from receipt.auditors.run.run import Run, grouped
from receipt.auditors.wording import counted, listed, sentence

SHOWN_REPLIES = 5


def judge_noise(
    question: Question,
    sides: Sequence[tuple[Generation, Generation]],
    runs: Sequence[Run],
    hit_share: float,
    set_aside: Container[Generation] = (),
) -> Judgement:
    """The noise test of each (reference, candidate) pair. The first of `runs` holds the candidates.

    The candidates that are `set_aside` are measured, but are not held against the run.
    """
    if question is Question.BASELINE:
        return _judge_beside_baseline(sides, runs[0], runs[1])
    measured = measure(sides, runs)
    judged = measured._replace(pairs=[pair for pair in measured.pairs if pair.generation not in set_aside])
    if question is Question.EARLIER:
        return replace(judge(judged, 0, "replies", "earlier reply"), distances=measured)
    return replace(judge(judged, hit_share), distances=measured)


def _judge_beside_baseline(sides: Sequence[tuple[Generation, Generation]], ours: Run, theirs: Run) -> Judgement:
    """Judge the replies by the controls of the noisier side, since a difference may come from either's arithmetic.

    A noisy candidate can't buy itself much room in that way. Its controls have a ceiling, and the test must still be
    able to catch the baseline's canaries.
    """
    measured = measure(sides, [ours, theirs])
    # The two sides are meant to be different builds, so a control of either may speak for a pair.
    pairs, controls, canaries = ([d._replace(setup=d.setup[1:]) for d in part] for part in measured)
    our_controls, their_controls = _sent_by(ours, controls), _sent_by(theirs, controls)
    # Wild controls of the candidate's must not keep a reply from failing.
    options = [their_controls] if their_controls and wildness(our_controls) else [our_controls, their_controls]
    chosen = max(options, key=lambda side: (bool(wildness(side)), fmean([d.nats for d in side] or [-1.0])))
    found = judge(Distances(pairs, chosen, _sent_by(theirs, canaries) or canaries), 0, "replies", "baseline")
    excused = [pair.generation for pair in pairs if found.excuses(pair.generation)]
    if excused and (doubt := _doubt("candidate", our_controls) or _doubt("baseline", their_controls)):
        reasons = [*found.reasons, _reason("inconclusive", doubt, excused)]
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


def judge(
    distances: Distances, hit_share: float = 0.5, subject: str = "cache hits", against: str = "reference"
) -> Judgement:
    """Judge `distances.pairs`. Those with `hit_share` of their prompt cached are pooled, and are called `subject`.

    `against` is what the messages call the other reply of a pair.
    """
    tame = [control for control in distances.controls if control.nats <= WILD_NATS]
    test = _Test(distances, Noise(tame), hit_share, subject, against)
    return test.run()


class _Group(NamedTuple):
    title: str
    members: list[Distance]


class _Test:
    def __init__(self, distances: Distances, noise: Noise, hit_share: float, subject: str, against: str) -> None:
        self._distances, self._noise, self._hit_share, self._subject = distances, noise, hit_share, subject
        self._against = against
        self._modes = grouped(distances.pairs, lambda pair: pair.generation.labels.mode)
        self._tail = TAIL / max(1, len(self._modes))
        self._wild = wildness(distances.controls)
        self._found = Judgement(distances, noise)

    def run(self) -> Judgement:
        pools = {mode: self._pool_of(mode) for mode in self._modes}
        failed = {mode for mode, pool in pools.items() if self._fails(pool, self._tail)}
        parts = [part for mode in self._modes if mode not in failed for part in self._parts(mode)]
        for part in parts:
            self._fails(part, TAIL / len(parts))
        self._single_replies()
        for mode, pairs in self._modes.items():
            in_question = [pair for pair in pairs if _in_question(pair)]
            if doubt := in_question and mode not in failed and self._doubt(pools[mode], in_question):
                self._found.reasons.append(_reason("inconclusive", doubt, _replies(in_question)))
                self._found.undecided.update(_replies(in_question))
        if self._wild and not any(map(_in_question, self._distances.pairs)):
            self._found.reasons.append(
                _reason("warning", f"{self._wild} No candidate moved, so the verdict doesn't rest on them.")
            )
        summaries = [summary for mode, pool in pools.items() if (summary := self._sensitivity(pool).pool(mode))]
        return replace(self._found, pools=summaries)

    def _is_hit(self, pair: Distance) -> bool:
        labels = pair.generation.labels  # A reference is in a pair only beside a baseline's, and is then no warm-up.
        counts = labels.role == "reference" or not labels.is_warm_up
        return counts and (pair.generation.cached.share or 0) >= self._hit_share

    def _pool_of(self, mode: str | None) -> _Group:
        where = f" of the mode {mode}" if mode else ""
        return _Group(f"the {self._subject}{where}", list(filter(self._is_hit, self._modes[mode])))

    def _parts(self, mode: str | None) -> Iterator[_Group]:
        """The groups in which a fault could hide behind the healthy rest of its mode."""
        pool, where = self._pool_of(mode), f" in the mode {mode}" if mode else ""
        for describe in (_workload, _length, _reuse, _traffic):
            parts = grouped(pool.members, describe)
            if len(parts) > 1:
                yield from (_Group(f"the {self._subject} {name}{where}", parts[name]) for name in parts)
        if others := [pair for pair in self._modes[mode] if not self._is_hit(pair)]:
            yield _Group(f"the warm-ups and the replies with little or nothing cached{where}", others)

    def _is_too_far(self, pair: Distance) -> bool:
        scale = self._noise.scale(pair)
        if pair.largest > POSITION_FACTOR * self._limit(scale):
            return True
        return pair.nats > self._limit(scale, scale.widening(pair) if scale else 1.0)

    def _limit(self, scale: Scale | None, widening: float = 1.0) -> float:
        """For one reply, in nats. It rises with the number of replies, and where the controls are few or vary."""
        if not scale:
            return GROSS_NATS
        if scale.all_prompts < LEAST_MOVED:
            return max(GROSS_NATS, REPLY_LIMIT * scale.nats)
        deviation = scale.log_spread * math.sqrt(widening**2 + 1 / scale.prompts)
        quantile = t_quantile(TAIL / len(self._distances.pairs), scale.all_prompts - 1)
        return max(REPLY_LIMIT * scale.nats, min(scale.nats * math.exp(min(50.0, quantile * deviation)), GROSS_NATS))

    def _single_replies(self) -> None:
        if self._wild:  # The controls give no scale, and they may be as far out.
            return
        far = [pair for pair in self._distances.pairs if pair.largest > FLOOR_NATS and self._is_too_far(pair)]
        self._found.beyond.update(_replies(far))
        for pair in far[:SHOWN_REPLIES]:
            scale = self._noise.scale(pair)
            message = (
                f"{sentence(pair.generation.title)} is further from its {self._against}, {pair.reference.title}, than"
                f" noise can explain. Its logprobs moved by {pair.nats:.2g} nats on average and by"
                f" {pair.largest:.2g} at most"
                + (f", while the controls moved by {_noise_words(scale.nats)}." if scale else ".")
            )
            # A baseline may be another bundle, whose exchange numbers mean nothing in this one.
            shown = (pair.reference, pair.generation) if self._against == "reference" else (pair.generation,)
            self._found.reasons.append(_reason("fail", message, shown))
        if rest := _replies(far[SHOWN_REPLIES:]):
            self._found.reasons.append(_reason("fail", f"The logprobs also moved that far in {named(rest)}.", rest))

    def _fails(self, group: _Group, tail: float) -> bool:
        """Record a failure if the group is surely over the limit, and a doubt if it only seems to be."""
        members = list(filter(moved, group.members))
        ratio = self._noise.ratio(members)
        if not ratio or ratio.control_prompts < LEAST_MOVED or self._wild:
            return False
        low, high = ratio.interval(tail)
        seems_over = ratio.estimate > GROUP_LIMIT and low > 1 and ratio.prompts >= LEAST_IN_DOUBT
        if low <= GROUP_LIMIT and not seems_over:
            return False
        figures = (
            f"They moved {ratio.estimate:.2f} times as far as the controls (between {low:.2f} and {high:.2f} times,"
            f" over {counted(ratio.prompts, 'prompt')}), and the limit is {GROUP_LIMIT} times."
        )
        self._found.undecided.update(_replies(filter(_in_question, group.members)))
        if low <= GROUP_LIMIT:
            more = more_prompts(ratio, tail)
            advice = (
                f"Send about {more} more such prompts with controls." if more else "Look at these requests closely."
            )
            message = (
                f"{sentence(group.title)} moved more than noise, but not surely over the limit. {figures} {advice}"
            )
            self._found.reasons.append(_reason("inconclusive", message, _replies(members)))
            return False
        far = _replies(pair for pair in members if (self._noise.times_noise(pair) or 0) > GROUP_LIMIT)
        self._found.beyond.update(far)
        cause = f"The logprobs of {group.title} are further from their {self._against}s than"
        cause += " the engine's noise can explain."
        message = f"{cause} {figures} See {named(far)}."
        if any((scale := self._noise.scale(pair)) and pair.concurrent and not scale.concurrent for pair in members):
            message += " Some ran beside other requests. To measure what batching does, send them at once and cold too."
        self._found.reasons.append(_reason("fail", message, far))
        return True

    def _doubt(self, pool: _Group, in_question: list[Distance]) -> str | None:
        """Why the test can't clear a mode, if it can't. The first reason that applies is the one to act on."""
        if self._wild:
            return (
                f"{self._wild} Either the engine's decoding disagrees with its prefill, or these are not true controls."
            )
        if alone := [pair for pair in in_question if not self._noise.scale(pair)]:
            lengths = listed(sorted({pair.reference.cached.prompt_tokens or 0 for pair in alone}))
            return (
                f"The logprobs of {named(_replies(alone))} moved, and no control shows how much of that is noise. A"
                f" control must come from the same build and model, have a prompt of a similar length ({lengths}"
                f" tokens), and run alone if the candidate did. {HOW_TO_SEND}"
            )
        setups = {pair.setup for pair in in_question}
        controls = [control for control in self._distances.controls if control.setup in setups]
        for name, measured in ((self._subject, pool.members), ("controls", controls)):
            if too_little := shortage(name, measured):
                return f"{too_little} {HOW_TO_SEND}"
        return self._sensitivity(pool).shortfall()

    def _sensitivity(self, pool: _Group) -> Sensitivity:
        return Sensitivity(pool.members, self._distances.canaries, self._noise, self._tail)


def _in_question(pair: Distance) -> bool:
    """Whether the reply needs the noise as an excuse."""
    return moved(pair) or pair.logprobs_explain


def _replies(distances: Iterable[Distance]) -> list[Generation]:
    return [distance.generation for distance in distances]


def _noise_words(nats: float) -> str:
    return f"{nats:.2g}" if nats > FLOOR_NATS else f"{FLOOR_NATS} or less"


def _workload(pair: Distance) -> str:
    workload = pair.generation.labels.workload
    return f"of the workload {workload}" if workload else "with no workload"


def _length(pair: Distance) -> str:
    shortest = 4 ** int(math.log(max(1, pair.reference.cached.prompt_tokens or 1), 4) + 1e-9)
    return f"with prompts of {shortest:,} to {4 * shortest - 1:,} tokens"


def _reuse(pair: Distance) -> str:
    return "that repeated a prompt" if pair.generation.history.shared_share == 1 else "that shared part of a prompt"


def _traffic(pair: Distance) -> str:
    return "that ran beside other requests" if pair.concurrent else "that ran alone"


def _reason(level: Level, message: str, generations: Iterable[Generation] = ()) -> Reason:
    return Reason(level, message, ids(generations))
