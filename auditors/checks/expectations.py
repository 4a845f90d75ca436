"""A reply holds the text that its request expects, and not another request's."""

from collections import defaultdict
from collections.abc import Iterator

from receipt.auditors.case import Case, ids, named, sentence
from receipt.auditors.dialects.request import read_request
from receipt.auditors.findings import Finding, counted, shortened
from receipt.auditors.generations import Generation

LEAK_CHARACTERS = 8
SHOWN = 10


def check(case: Case) -> Iterator[Finding]:
    wanted = {group: next(filter(None, (g.expected for g in group.members)), None) for group in case.pairs.groups}

    def lacks(generation: Generation) -> bool:
        # A reference may have been sent without the header.
        group = None if generation.foreign else case.pairs.group_of[generation.id]
        expected = generation.expected or (wanted[group] if group else None)
        return bool(expected) and not _holds(generation, expected or "")

    if not any(wanted.values()):
        return
    blamed, excused = ([g for g in found if g.expected] for found in case.split_by_blame(lacks))
    owners = {g.expected: g for g in reversed(case.run.generations) if g.expected}
    for generation in blamed[:SHOWN]:
        mixed = [owner for text, owner in owners.items() if _holds(generation, text)][:1]
        message = f"Exchange {generation.id} lacks its expected text {shortened(generation.expected or '', 60)!r}."
        message += "".join(f" It has that of exchange {owner.id} instead." for owner in mixed)
        yield Finding("expectations", "fail", message, ids([generation, *mixed]))
    if rest := blamed[SHOWN:]:
        yield Finding(
            "expectations",
            "fail",
            f"{counted(len(rest), 'more reply', 'more replies')} lack their expected text: {named(rest)}.",
            ids(rest),
        )
    if excused:
        message = (
            f"{sentence(named(excused))} missed the expected text, as the reference does:"
            " the model's miss, not the cache's."
        )
        yield Finding("expectations", "warning", message, ids(excused))
    yield from _leaks(case)


def _holds(generation: Generation, text: str) -> bool:
    return any(text in channel for channel in generation.texts)


def _leaks(case: Case) -> Iterator[Finding]:
    planted: dict[str, dict[str, Generation]] = defaultdict(dict)  # by opening, so that a reply is scanned once
    for g in case.run.generations:
        if g.expected and g.expected_in_prompt and len(g.expected) >= LEAK_CHARACTERS:
            planted[g.expected[:LEAK_CHARACTERS]].setdefault(g.expected, g)
    suspects = {}
    for g in case.judged if planted else ():
        openings = {
            o for text in g.texts for at in range(len(text)) if (o := text[at : at + LEAK_CHARACTERS]) in planted
        }
        found = {text: owner for o in openings for text, owner in planted[o].items() if _holds(g, text)}
        if others := {text: owner for text, owner in found.items() if text not in (g.expected or "")}:
            suspects[g.id] = others
    leaks = []
    for exchange in case.run.exchanges(suspects.keys()):
        prompt = read_request(exchange).prompt()
        leaks += [(exchange.id, owner.id, text) for text, owner in suspects[exchange.id].items() if text not in prompt]
    for into, source, text in leaks[:SHOWN]:
        message = (
            f"A leak: exchange {into} says {shortened(text, 60)!r}, which is in the prompt of exchange {source} and"
            " not in its own."
        )
        yield Finding("expectations", "fail", message, tuple(sorted((into, source))))
    if rest := leaks[SHOWN:]:
        yield Finding(
            "expectations",
            "fail",
            f"There are {counted(len(rest), 'more leak')}.",
            tuple(sorted({into for into, _, _ in rest})),
        )
