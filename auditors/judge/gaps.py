"""Measures how far apart the numbers of two replies are, where their tokens and text are the same."""

import math
from array import array
from collections.abc import Collection, Iterable, Iterator, Sequence
from enum import Enum
from itertools import pairwise
from operator import sub
from typing import NamedTuple

from receipt.auditors.dialects.reply import Reply
from receipt.auditors.dialects.request import digest
from receipt.auditors.dialects.tokens import ROW_LOGPROB
from receipt.auditors.judge.agreement import Comparison
from receipt.auditors.run.generation import Generation
from receipt.auditors.run.run import Run

NEARLY_EQUAL = 1e-4  # nats
LEAST_SCORE = 0.1  # a score is measured against the largest in its reply, or against this, as its rounding is


class Measure(Enum):
    """What a gap is between. The value is how a message names it."""

    LOGPROBS = "logprobs"
    PROMPT_LOGPROBS = "prompt logprobs"
    SCORES = "numbers"


class Gap(NamedTuple):
    """The largest difference of one kind between two replies."""

    size: float  # in nats; for scores, as a share of their size. Infinite where only one side has a number.
    measure: Measure
    where: str

    def __str__(self) -> str:
        if math.isinf(self.size):
            return f"only one of them has real {self.measure.value} at {self.where}"
        amount = f"{self.size:.2%} of their size" if self.measure is Measure.SCORES else f"{self.size:.3g} nats"
        return f"their {self.measure.value} differ by up to {amount}, at {self.where}"


Gaps = dict[int, list[Gap]]  # by the candidate's id; only for those that have any


def measure_gaps(comparisons: Collection[Comparison], runs: Sequence[Run]) -> Gaps:
    """The gaps in each comparison. Where the outputs differ, only the prompts' logprobs can be set side by side."""
    agreeing = [comparison for comparison in comparisons if not comparison.differs_in]
    gaps = {comparison.candidate.id: list(gaps_between(*comparison.sides)) for comparison in agreeing}
    gaps |= {c.candidate.id: list(_prompt_gap(*c.sides)) for c in comparisons if c.differs_in}
    # A confident token's own logprob hardly moves, so where those are nearly equal the alternatives are looked at too.
    unsure = [
        c
        for c in agreeing
        if _alternatives_differ(*c.sides) and all(gap.size < NEARLY_EQUAL for gap in gaps[c.candidate.id])
    ]
    sides = {side for comparison in unsure for side in comparison.sides}
    tokens = {side: listed for run in runs for side, listed in run.from_replies(sides, _Alternatives).items()}
    for comparison in unsure:
        sizes = map(_alternatives_gap, *(tokens[side] for side in comparison.sides))
        found = [*gaps[comparison.candidate.id], *_largest(sizes, Measure.LOGPROBS, "an alternative to token")]
        gaps[comparison.candidate.id] = [max(found, key=lambda gap: gap.size)] if found else []
    return {number: found for number, found in gaps.items() if found}


def gaps_between(reference: Generation, candidate: Generation) -> Iterator[Gap]:
    """The largest gap of each kind between two replies that agree in everything else."""
    first, second = reference.answer, candidate.answer
    sides = first.logprobs.measured, second.logprobs.measured
    # An engine that wasn't asked for logprobs may fill their place with nulls.
    if reference.asked.reporting == candidate.asked.reporting or all(any(map(math.isfinite, side)) for side in sides):
        yield from _logprob_gap(*sides, Measure.LOGPROBS, "token")
    yield from _prompt_gap(reference, candidate)
    if first.vectors != second.vectors:
        scale = max([LEAST_SCORE, *(abs(numbers[0]) for numbers in first.vectors.values() if len(numbers) == 1)])
        size, name = max((_apart(ours, second.vectors[name], scale), name) for name, ours in first.vectors.items())
        yield Gap(size, Measure.SCORES, name)


def _prompt_gap(reference: Generation, candidate: Generation) -> Iterator[Gap]:
    both = reference.answer.logprobs.prompt, candidate.answer.logprobs.prompt
    return _logprob_gap(*both, Measure.PROMPT_LOGPROBS, "prompt token")


def _logprob_gap(first: Sequence[float], second: Sequence[float], measure: Measure, noun: str) -> Iterator[Gap]:
    if len(first) == len(second) and first != second:
        yield from _largest(map(sub, first, second), measure, noun)


def _largest(differences: Iterable[float], measure: Measure, noun: str) -> Iterator[Gap]:
    """NaN, which stands for a position that wasn't measured, is never the largest."""
    sizes = list(map(abs, differences))
    if size := max([0.0, *sizes]):
        yield Gap(size, measure, f"{noun} {sizes.index(size)}")


def _apart(first: Sequence[float], second: Sequence[float], scale: float) -> float:
    size = max(math.hypot(*first), math.hypot(*second), scale if len(first) == 1 else 0)
    return math.dist(first, second) / size if size else 0.0


def _alternatives_differ(first: Generation, second: Generation) -> bool:
    digests = {first.answer.logprobs.alternatives_sha256, second.answer.logprobs.alternatives_sha256}
    return len(digests - {None}) == 2 and first.asked.reporting == second.asked.reporting


class _Alternatives:
    """The logprobs of a reply's alternatives at each position. Arrays hold them in an eighth of the memory of dicts."""

    def __init__(self, _: Generation, reply: Reply) -> None:
        self._names, self._logprobs, self._ends = array("Q"), array("d"), [0]
        for token in (token for choice in reply.ordered() for token in (*choice.tokens, *choice.prompt)):
            for row in sorted(token.rivals(), key=ROW_LOGPROB):
                self._names.append(int.from_bytes(digest(str(row.get("id", row.get("token"))))[:8]))
                self._logprobs.append(row["logprob"])
            self._ends.append(len(self._names))

    def __iter__(self) -> Iterator[dict[int, float]]:
        for start, end in pairwise(self._ends):
            yield dict(zip(self._names[start:end], self._logprobs[start:end], strict=True))


def _alternatives_gap(first: dict[int, float], second: dict[int, float]) -> float:
    """A token that only one side lists was, on the other side, at most as likely as the last one listed there."""
    if not (any(first.values()) and any(second.values())):  # a lone 0 is a placeholder
        return 0.0
    return max(
        logprob - theirs.get(name, min(theirs.values()))
        for ours, theirs in ((first, second), (second, first))
        for name, logprob in ours.items()
    )
