"""No reply collapses into a long run of a few characters."""

from collections.abc import Iterator
from typing import NamedTuple

from receipt.auditors.bundle.text import shared_length
from receipt.auditors.case import Case
from receipt.auditors.findings import Reason, Rule
from receipt.auditors.judge.question import Grade
from receipt.auditors.run.generation import Generation, named

LONGEST_PERIOD = 8  # characters in the repeated unit
WINDOW, STRIDE = 16, 64  # a text is searched in windows of this length, this far apart
NATURAL_ENDS = ("stop", "tool_calls")
# A run counts as a loop from this many characters on.
RUN_INSIDE = 100  # where the reply goes on afterwards
RUN_AT_END, REPEATS_AT_END = 32, 12  # where a limit or a disconnect cut the reply; it must also repeat this often
RUN_ALONE = 16  # where it is the whole reply
# Rules, table borders, padding and rows of zeros are long by design, so they get more room.
RULE_CHARACTERS = frozenset("-=_*#~|+:.·•─━═┄┈│┼╌—–/\\ \t\n")  # noqa: RUF001
ZEROS = frozenset("0,. \n")
BARS = frozenset("^▬█░▒▓")  # these count as a rule only where the reply goes on afterwards
RULE_INSIDE, RULE_AT_END = 1000, 400
RULE_MOSTLY, MOSTLY = 128, 0.8  # where a rule at the end is also this share of the reply
# A longer word or special token is a loop if the reply ends in this many repeats of it.
LONGEST_WORD, WORD_REPEATS = 24, 32

COLLAPSED = Rule("loop", "fail", "A reply collapsed into a loop that neither its request nor the model explains.")
MODELS_OWN = Rule("loop-of-the-model", "warning", "A reply repeats a word, and the cache is not what makes it do so.")


class Loop(NamedTuple):
    """A run of one repeated text."""

    unit: str
    length: int  # in characters

    @property
    def is_of_words(self) -> bool:
        """A weak model repeats words. Broken arithmetic picks one fixed token, such as `!`, `G` or `<unk>`."""
        return " " in self.unit and self.unit.replace(" ", "").isalpha()


def check(case: Case) -> Iterator[Reason]:
    """Fail a loop in any channel of any reply, whether it is a reference or a candidate."""
    loops = {generation: loop for generation in case.run.judged if (loop := _loop(generation))}
    for generation in list(_asked_for(case, loops)):
        del loops[generation]
    model_loops = any(loop.is_of_words and _is_cold(generation) for generation, loop in loops.items())
    collapsed, own = {}, {}
    for generation, loop in loops.items():
        if loop.is_of_words and (model_loops or _agrees_with_reference(case, generation)):
            own[generation] = loop
        else:
            collapsed[generation] = loop
    if collapsed:
        yield COLLAPSED.found(_describe(case, collapsed), generations=collapsed)
    if own:
        yield MODELS_OWN.found(_describe(case, own), "A weak model does this with or without a cache.", own)


def _describe(case: Case, loops: dict[Generation, Loop]) -> str:
    first, (unit, length) = next(iter(loops.items()))
    repeats = [generation for generation in case.run.judged if generation.asked.key == first.asked.key]
    return (
        f"{len(loops):,} of {len(case.run.judged):,} replies collapsed into a loop: {named(loops)}."
        f" Exchange {first.id} repeats {unit!r} for {length:,} characters, and"
        f" {sum(g in loops for g in repeats):,} of {len(repeats):,} replies to that request loop."
    )


def _is_cold(generation: Generation) -> bool:
    return generation.labels.role == "reference" or generation.cached.tokens == 0


def _agrees_with_reference(case: Case, generation: Generation) -> bool:
    """A reply that parts from its reference at a near tie goes its own way from there, perhaps into a loop."""
    return case.compared.grade_of(generation) in (Grade.WITHIN_NOISE, Grade.WITHIN_TOLERANCE)


def _asked_for(case: Case, loops: dict[Generation, Loop]) -> Iterator[Generation]:
    """The loops that copy a run from the prompt, or that the request forced, unless its references do without one."""
    by_id = {generation.id: generation for generation in loops}
    for number, request in case.run.requests(by_id.keys()):
        generation = by_id[number]
        unit, length = loops[generation]
        copied = unit * (min(length, RUN_INSIDE) // len(unit) - 1) in request.prompt()
        # A model that may not stop loops once it has said its piece. Broken arithmetic loops from the first token.
        spoke_first = length < sum(map(len, generation.answer.texts)) - RUN_ALONE
        outlasted = request.may_not_stop and (spoke_first or loops[generation].is_of_words)
        references = case.pairs.group_of[generation.id].good_references
        contradicted = references and not any(map(_loop, references)) and not _agrees_with_reference(case, generation)
        if (copied or outlasted or request.forces_text) and not contradicted:
            yield generation


def _loop(generation: Generation) -> Loop | None:
    cut = generation.answer.finish_reason not in NATURAL_ENDS
    return next(filter(None, (collapse(text, cut) for text in generation.answer.texts)), None)


def collapse(text: str, cut: bool) -> Loop | None:
    """The repeated unit and the length of its run, if the text loops. `cut` says that it didn't end by itself."""
    found = _short_loop(text.rstrip(), cut) or _repeated_word(text.rstrip())
    return found or (_short_loop(text, cut) if text[-RULE_MOSTLY:].isspace() else None)


def _short_loop(text: str, cut: bool) -> Loop | None:
    """Only windows are tried, because any run that is long enough to count must cover one of them."""
    covered = 0
    last = len(text) - WINDOW
    for start in [*range(0, last, STRIDE), last] if last >= 0 else ():
        period = text.find(text[start : start + LONGEST_PERIOD], start + 1, start + WINDOW) - start
        if period < 1 or start + WINDOW <= covered:
            continue
        covered = start + period + _matching(text, start, period)
        before = text[max(0, start - STRIDE - WINDOW) : start + period][::-1]
        length = covered - start + _matching(before, 0, period)
        unit = text[start : start + period]
        closed = "," in unit and any(bracket in text[covered : covered + period] for bracket in "])}")
        if length >= _longest_healthy(unit, length / len(text), at_end=cut and covered == len(text), closed=closed):
            return Loop(unit, length)
    return None


def _repeated_word(text: str) -> Loop | None:
    """Small models repeat whole phrases when healthy, so a unit with spaces, or outside ASCII, doesn't count."""
    last = text[-LONGEST_WORD * WORD_REPEATS :]
    period = len(last) - LONGEST_WORD - last.rfind(last[-LONGEST_WORD:], 0, -1)
    unit = last[-period:]
    if LONGEST_PERIOD < period <= LONGEST_WORD and unit.isascii() and unit.split() == [unit]:
        length = period + _matching(text[::-1], 0, period)
        return Loop(unit, length) if length >= period * WORD_REPEATS else None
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


def _longest_healthy(unit: str, share: float, at_end: bool, closed: bool) -> int:
    """`share` is the run's part of the reply, and `closed` says that a bracket ends it, as it does a list."""
    alone = share == 1
    rule = closed or RULE_CHARACTERS.issuperset(unit) or (not alone and ("|" in unit or ZEROS.issuperset(unit)))
    if not (at_end or alone):
        return RULE_INSIDE if rule or BARS.issuperset(unit) else RUN_INSIDE
    if rule:
        return RULE_MOSTLY if share > MOSTLY else RULE_AT_END
    return max(RUN_ALONE if alone else RUN_AT_END, REPEATS_AT_END * len(unit))
