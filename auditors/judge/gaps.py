"""Measures how far apart the numbers of two replies are, where their tokens and text are the same."""

import math
from array import array
from collections.abc import Iterable, Iterator, Sequence
from enum import Enum
from itertools import pairwise
from operator import sub
from typing import NamedTuple

from receipt.auditors.dialects.reply import Reply
from receipt.auditors.dialects.request import digest
from receipt.auditors.dialects.tokens import ROW_LOGPROB
from receipt.auditors.run.generation import Generation
from receipt.auditors.run.run import Run

FLOAT_SLACK = 1e-9
NEARLY_EQUAL = 1e-4  # nats
LEAST_SCORE = 0.1  # a score is measured against the largest in its reply, or against this, as its rounding is


class Measure(Enum):
    """What a gap is between. The value is how a message names it."""

    LOGPROBS = "logprobs"
    PROMPT_LOGPROBS = "prompt logprobs"
    SCORES = "numbers"


# No rounding explains a gap this large between replies whose tokens are equal. Healthy llama.cpp stays under 0.4 nats.
WIDEST_GAPS = {Measure.LOGPROBS: 1.0, Measure.PROMPT_LOGPROBS: 1.0, Measure.SCORES: 0.02}


class Gap(NamedTuple):
    """The largest difference of one kind between two replies."""

    size: float  # in nats; for scores, as a share of their size. Infinite where only one side has a number.
    measure: Measure
    where: str

    @property
    def is_wide(self) -> bool:
        """Whether no rounding explains it."""
        return self.size >= WIDEST_GAPS[self.measure] - FLOAT_SLACK

    def __str__(self) -> str:
        if math.isinf(self.size):
            return f"only one of them has real {self.measure.value} at {self.where}"
        amount = f"{self.size:.2%} of their size" if self.measure is Measure.SCORES else f"{self.size:.3g} nats"
        return f"their {self.measure.value} differ by up to {amount}, at {self.where}"


def gaps_between(reference: Generation, candidate: Generation) -> Iterator[Gap]:
    """The largest gap of each kind between two replies that agree in everything else."""
    first, second = reference.answer, candidate.answer
    sides = first.logprobs.measured, second.logprobs.measured
    # An engine that wasn't asked for logprobs may fill their place with nulls.
    if reference.asked.reporting == candidate.asked.reporting or all(any(map(math.isfinite, side)) for side in sides):
        yield from _logprob_gap(*sides, Measure.LOGPROBS, "token")
    yield from prompt_gaps(reference, candidate)
    if first.vectors != second.vectors:
        scale = max([LEAST_SCORE, *(abs(numbers[0]) for numbers in first.vectors.values() if len(numbers) == 1)])
        size, name = max((_apart(ours, second.vectors[name], scale), name) for name, ours in first.vectors.items())
        yield Gap(size, Measure.SCORES, name)


def prompt_gaps(reference: Generation, candidate: Generation) -> Iterator[Gap]:
    """The largest gap between the logprobs of their prompts' own tokens, if there is one."""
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


def may_hide_a_gap(first: Generation, second: Generation, gaps: Iterable[Gap]) -> bool:
    """A confident token's own logprob hardly moves, so where those are nearly equal the alternatives matter too."""
    digests = {first.answer.logprobs.alternatives_sha256, second.answer.logprobs.alternatives_sha256}
    differ = len(digests - {None}) == 2 and first.asked.reporting == second.asked.reporting
    return differ and all(gap.size < NEARLY_EQUAL for gap in gaps)


def alternatives_gaps(pairs: Sequence[tuple[Generation, Generation]], runs: Iterable[Run]) -> Iterator[Gap | None]:
    """The largest gap between the alternatives of each pair. Too many to keep, those are read again."""
    wanted = {side for pair in pairs for side in pair}
    listed: dict[Generation, _Alternatives] = {}
    for run in runs:
        listed |= run.from_replies(wanted, _Alternatives)
    for first, second in pairs:
        sizes = map(_alternatives_gap, listed[first], listed[second])
        yield next(_largest(sizes, Measure.LOGPROBS, "an alternative to token"), None)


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
