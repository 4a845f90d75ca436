"""A reply holds the text that its request expects, and not another request's."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator

from receipt.auditors.case import Case, ids, named, sentence
from receipt.auditors.dialects.request import read_request
from receipt.auditors.findings import Finding, counted, shortened
from receipt.auditors.generations import Generation

LEAK_CHARACTERS = 8
SHOWN = 10
JSON_ESCAPES = re.compile(r'(?:\\u[0-9a-fA-F]{4}|\\["\\/bfnrt])+')


def check(case: Case) -> Iterator[Finding]:
    wanted = {g.request_key: g.expected for g in reversed(case.run.generations) if g.expected}

    def lacks(generation: Generation) -> bool:
        expected = generation.expected or wanted.get(generation.request_key)  # a reference may lack the header
        return bool(expected) and not _holds(generation, expected or "")

    if not wanted:
        return
    blamed, excused = ([g for g in found if g.expected] for found in case.split_by_blame(lacks))
    # Where there is a reference, `responses` judges an empty reply.
    empty = [g for g in case.judged if g.expected and g.outcome == "empty" and g.role == "candidate"]
    blamed += [g for g in empty if set(case.pairs.group_of[g.id].references) <= {g}]
    owners: dict[str, list[Generation]] = defaultdict(list)
    for generation in case.run.generations:
        if generation.expected:
            owners[generation.expected].append(generation)
    for generation in blamed[:SHOWN]:
        mixed = next((others for text, others in owners.items() if _holds(generation, text)), [])
        message = f"Exchange {generation.id} lacks its expected text {shortened(generation.expected or '', 60)!r}."
        message += f" It has that of {named(mixed)} instead." * bool(mixed)
        if set(case.pairs.group_of[generation.id].good_references) <= {generation}:
            message += " Send it again cold, to see whether the model misses it too."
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
    yield from _leaks(case, owners)


def _holds(generation: Generation, text: str) -> bool:
    return any(text in channel for channel in _channels(generation))


def _channels(generation: Generation) -> list[str]:
    return [*generation.texts, *(_unescaped(text) for text in generation.texts[2:] if "\\" in text)]


def _unescaped(text: str) -> str:
    """Tool arguments are JSON, which may spell ü as \\u00fc."""
    return JSON_ESCAPES.sub(lambda match: json.loads(f'"{match[0]}"'), text)


def _leaks(case: Case, owners: dict[str, list[Generation]]) -> Iterator[Finding]:
    planted: dict[str, list[str]] = defaultdict(list)  # by opening, so that a reply is scanned once
    for text, generations in owners.items():
        if len(text) >= LEAK_CHARACTERS and any(generation.expected_in_prompt for generation in generations):
            planted[text[:LEAK_CHARACTERS]].append(text)
    suspects = {}
    for g in case.judged if planted else ():
        openings = planted.keys() & (
            text[at : at + LEAK_CHARACTERS] for text in _channels(g) for at in range(len(text))
        )
        if others := [
            text for o in sorted(openings) for text in planted[o] if _holds(g, text) and text not in (g.expected or "")
        ]:
            suspects[g.id] = others
    leaks = []
    for exchange in case.run.exchanges(suspects.keys()):
        prompt = read_request(exchange).prompt()
        prompt += _unescaped(prompt)
        leaks += [(exchange.id, text) for text in suspects[exchange.id] if text not in prompt]
    for into, text in leaks[:SHOWN]:
        sources = [generation for generation in owners[text] if generation.expected_in_prompt]
        message = (
            f"A leak: exchange {into} says {shortened(text, 60)!r}, which is in the prompt of {named(sources)} and not"
            " in its own."
        )
        yield Finding("expectations", "fail", message, tuple(sorted((into, *ids(sources)))))
    if rest := leaks[SHOWN:]:
        yield Finding(
            "expectations",
            "fail",
            f"There are {counted(len(rest), 'more leak')}.",
            tuple(sorted({into for into, _ in rest})),
        )
