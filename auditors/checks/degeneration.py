"""No reply collapses into a long run of a few characters."""

from collections.abc import Iterator

from receipt.auditors.case import Case, ids, named
from receipt.auditors.findings import Finding
from receipt.auditors.text import shared_length

LONGEST_PERIOD = 8
WINDOW = 16
STRIDE = 64
RUN_INSIDE = 100  # characters, where the reply goes on afterwards
RUN_AT_END, REPEATS_AT_END = 32, 12  # where a limit or a disconnect cut the reply
NATURAL_ENDS = ("stop", "tool_calls")
ZEROS = frozenset("0,. \n")
RUN_ALONE = 16  # where it is the whole reply
RULE_CHARACTERS = frozenset("-=_*#~|+:.·•─━═┄┈│┼╌—–/\\ \t\n")  # noqa: RUF001
RULE_INSIDE, RULE_AT_END = 1000, 400  # rules, tables, padding and rows of zeros are long by design


def check(case: Case) -> Iterator[Finding]:
    collapsed = {
        g: run
        for g in case.judged
        if (
            run := next(
                filter(None, (collapse(text, cut=g.finish_reason not in NATURAL_ENDS) for text in g.texts)), None
            )
        )
    }
    if collapsed:
        first, (unit, length) = next(iter(collapsed.items()))
        repeats = [g for g in case.judged if g.request_key == first.request_key]
        message = (
            f"{len(collapsed):,} of {len(case.judged):,} replies collapsed into a loop: {named(collapsed)}."
            f" Exchange {first.id} repeats {unit!r} for {length:,} characters;"
            f" {sum(g in collapsed for g in repeats):,} of {len(repeats):,} replies to that request loop."
        )
        yield Finding("degeneration", "fail", message, ids(collapsed))


def collapse(text: str, cut: bool) -> tuple[str, int] | None:
    """The repeated unit and the run's length. A run long enough to count must cover one of the windows tried."""
    text, covered = text if text[-RULE_AT_END:].isspace() else text.rstrip(), 0
    last = len(text) - WINDOW
    for start in [*range(0, last, STRIDE), last] if last >= 0 else ():
        period = text.find(text[start : start + LONGEST_PERIOD], start + 1, start + WINDOW) - start
        if period < 1 or start + WINDOW <= covered:
            continue
        covered = start + period + _matching(text, start, period)
        before = text[max(0, start - STRIDE - WINDOW) : start + period][::-1]
        length = covered - start + _matching(before, 0, period)
        unit = text[start : start + period]
        if length >= _longest_healthy(unit, at_end=cut and covered == len(text), alone=length == len(text)):
            return unit, length
    return None


def _matching(text: str, start: int, period: int) -> int:
    """For how long the text from `start` equals itself one period on."""
    length = 0
    while True:
        here = start + length
        step = shared_length(text[here : here + STRIDE], text[here + period : here + period + STRIDE])
        length += step
        if step < STRIDE:
            return length


def _longest_healthy(unit: str, at_end: bool, alone: bool) -> int:
    if RULE_CHARACTERS.issuperset(unit) or (not alone and ("|" in unit or ZEROS.issuperset(unit))):
        return RULE_AT_END if at_end or alone else RULE_INSIDE
    if not (at_end or alone):
        return RUN_INSIDE
    return max(RUN_ALONE if alone else RUN_AT_END, REPEATS_AT_END * len(unit))
