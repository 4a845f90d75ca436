"""No reply says a text that was planted in another request's prompt. This is part of the check `expectations`."""

from collections.abc import Iterator

from receipt.auditors.case import Case
from receipt.auditors.findings import Reason, Rule
from receipt.auditors.run.generation import Generation, named, unescaped
from receipt.auditors.run.run import grouped
from receipt.schemas.search import TextSearch
from receipt.schemas.wording import counted, shortened

LEAK = Rule("prompt-leaked", "fail", "A reply holds a text that was planted only in another request's prompt.")

LEAK_CHARACTERS = 8  # a shorter text could turn up in a reply by chance
SHOWN = 10


def leaks(case: Case, owners: dict[str, list[Generation]]) -> Iterator[Reason]:
    """Fail each reply that holds a planted text which neither its own prompt nor its own conversation holds."""
    sources = {text: [g for g in generations if g.asked.expected_in_prompt] for text, generations in owners.items()}
    planted = [text for text in sources if sources[text] and len(text) >= LEAK_CHARACTERS]
    found = list(_not_their_own(case, dict(_suspects(case, planted)))) if planted else []
    for into, text in found[:SHOWN]:
        earlier = _sent_before(case, into, sources[text]) or sources[text]
        message = f"A leak: exchange {into.id} says {shortened(text, 60)!r},"
        message += f" which is in the prompt of {named(earlier)} and not in its own."
        yield LEAK.found(message, "", [into, *earlier, *sources[text]])
    if rest := found[SHOWN:]:
        yield LEAK.found(f"There are {counted(len(rest), 'more leak')}.", "", (into for into, _ in rest))


def _sent_before(case: Case, into: Generation, owners: list[Generation]) -> list[Generation]:
    """The requests equal to one of `owners` that began before the leaking reply ended.

    The owners declare the text as expected, but they may be references that were sent only after the leak.
    """
    keys = {owner.asked.key for owner in owners}
    return [g for g in case.run.generations if g.asked.key in keys and g.start_s < into.end_s]


def _suspects(case: Case, planted: list[str]) -> Iterator[tuple[Generation, list[str]]]:
    """The replies that hold a planted text other than the one that they expect."""
    spelled = {text.encode(errors="replace"): text for text in planted}
    search = TextSearch(spelled)
    for g in case.run.judged:
        said = "\0".join(g.answer.searchable_texts).encode(errors="replace")
        held = {spelled[text] for text in search.held_by(said)}
        if others := sorted(text for text in held if text not in (g.asked.expected or "")):
            yield g, others


def _not_their_own(case: Case, suspects: dict[Generation, list[str]]) -> Iterator[tuple[Generation, str]]:
    by_name = grouped(case.run.generations, lambda generation: generation.answer.name)
    by_thread = grouped(case.run.generations, lambda generation: generation.asked.follows)

    def conversation(last: Generation) -> set[int]:
        """A request, and the earlier ones whose history the server adds to its prompt."""
        turns, waiting = {last.id}, [last]
        while waiting:
            turn = waiting.pop()
            if name := turn.asked.follows:  # it names one reply, or else a conversation that several requests join
                earlier = [g for g in by_name[name] or by_thread[name] if g.id < turn.id and g.id not in turns]
                turns.update(g.id for g in earlier)
                waiting += earlier if by_name[name] else ()
        return turns

    turns = {suspect: conversation(suspect) for suspect in suspects}
    asked = grouped(((number, g) for g in turns for number in turns[g]), lambda both: both[0])
    own: set[tuple[Generation, str]] = set()
    for number, request in case.run.requests(asked.keys()):
        prompt = request.prompt()
        prompt += unescaped(prompt)
        unreadable = any(isinstance(part, list) for part in request.prompts)  # token IDs may spell anything
        own.update((g, t) for _, g in asked[number] for t in suspects[g] if unreadable or t in prompt)
    return ((g, text) for g, texts in suspects.items() for text in texts if (g, text) not in own)
