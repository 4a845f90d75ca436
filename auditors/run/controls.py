"""Recognises controls and canaries by how their requests and replies relate to a reference's. No label is believed.

A control is a cold request that reaches a reference's positions by other arithmetic: either its prompt ends in the
reference's first tokens, or it is the same request sent beside other traffic. A canary is a cold request whose prompt
is a reference's with one stretch in the middle replaced. `judge/noise_test.py` uses them.
"""

from bisect import bisect_left
from collections.abc import Iterator
from typing import NamedTuple

from receipt.auditors.bundle.text import shared_length
from receipt.auditors.dialects.prompt_shape import Shape, shape_of, spelled
from receipt.auditors.run.cold_requests import ColdRequest, Kind, Lookalike, Objection
from receipt.auditors.run.generation import Generation
from receipt.auditors.run.run import Run, grouped

# A canary that replaces more than both of these would overstate how small a fault the run can catch.
MOST_REPLACED_TOKENS, MOST_REPLACED_SHARE = 48, 1 / 6
LEAST_TOKENS_AFTER = 4  # A change at the very end of a prompt moves the reply far more than one in the middle.
MOST_PROMPT_BYTES = 1 << 27  # of all the prompts that are held at once


class Sent(NamedTuple):
    """A generation that has top logprobs, with its request read again."""

    shape: Shape
    generation: Generation
    paired: bool  # its request was sent both as a reference and as a candidate
    meant_cold: bool  # it was no ordinary candidate that happened to miss the cache


def recognise(run: Run) -> tuple[list[ColdRequest], list[Lookalike]]:
    """The run's controls and canaries, and the requests that look like controls but can't serve as such."""
    sent = _read_again(run)
    references = _references(sent)
    continued, lookalikes = [], []
    for one, reference, moved in _continuations(sent, references):
        references.pop(one.shape, None)
        if objection := _objection(run, one.generation, reference, moved):
            lookalikes.append(Lookalike(one.generation, objection))
        else:
            continued.append(ColdRequest(Kind.CONTINUED, one.generation, reference, moved))
    batched = list(_batched(run, sent, references))
    in_use = {control.reference for control in (*continued, *batched)}
    paired = {one.shape for one in sent if one.paired}
    originals = {shape: g for shape, g in references.items() if g in in_use or shape in paired}
    unexplained = [one for one in sent if one.shape in references and one.shape not in originals]
    canaries = list(_canaries(run, unexplained, originals))
    # Ordinary suites also send cold requests at once, or cold prompts that differ in a few words.
    if continued or lookalikes or (batched and canaries):
        return sorted([*continued, *batched, *canaries], key=lambda found: found.generation.id), lookalikes
    return [], []


def _is_cold(generation: Generation) -> bool:
    return generation.cached.tokens == 0


def _could_be_reference(generation: Generation) -> bool:
    return _is_cold(generation) or (generation.cached.tokens is None and generation.labels.role == "reference")


def _read_again(run: Run) -> list[Sent]:
    scored = [g for g in run.judged if g.answer.logprobs.ranking and g.answer.outcome in ("complete", "empty")]
    paired, with_declared = set(), set()
    for key, members in grouped(run.judged, lambda generation: generation.asked.key).items():
        if any(member.labels.role == "reference" for member in members):
            with_declared.add(key)
        kinds = {(_could_be_reference(member), member.labels.role) for member in members if member.served}
        if len(kinds) > 1 and any(cold for cold, _ in kinds):
            paired.add(key)
    if all(generation.asked.key in paired for generation in scored):
        return []  # Most runs end here, and so don't pay for reading the bundle again.
    wanted, held_bytes = {}, 0
    for generation in scored:
        if _could_be_reference(generation) or generation.asked.key not in paired:
            held_bytes += generation.asked.prompt_bytes
            if held_bytes <= MOST_PROMPT_BYTES:
                wanted[generation.id] = generation
    sent = []
    for number, request in run.requests(wanted.keys()):
        g = wanted[number]
        switched = request.fields.get("cache_prompt") is False or bool(request.salt)
        meant_cold = switched or g.labels.role == "reference" or g.asked.key not in with_declared
        sent.append(Sent(shape_of(g.asked.path, request), g, g.asked.key in paired, meant_cold))
    return sent


def _references(sent: list[Sent]) -> dict[Shape, Generation]:
    """For each prompt that was sent cold, the generation that is most fit to be its reference."""

    def fitness(one: Sent) -> tuple[bool, bool, bool, int]:
        g = one.generation  # A control may go on where a shorter reply to the same prompt had ended.
        return g.history.alone, one.paired, g.labels.role == "reference", len(g.answer.logprobs.chosen)

    cold = grouped((one for one in sent if _could_be_reference(one.generation)), lambda one: one.shape)
    return {shape: max(options, key=fitness).generation for shape, options in cold.items()}


def _continuations(sent: list[Sent], references: dict[Shape, Generation]) -> list[tuple[Sent, Generation, int]]:
    """Each request whose prompt is a reference's plus that reference's first tokens, and how many those are."""
    found = []
    openings: list[Shape] = []  # In sorted order, the prompts that begin another come just before it.
    for shape, alike in sorted(grouped(sent, lambda one: one.shape).items()):
        openings = [other for other in openings if other.frame == shape.frame and shape.text.startswith(other.text)]
        matches = ((references[o], _tokens_in(shape.text[len(o.text) :], references[o])) for o in openings)
        match = next(((reference, moved) for reference, moved in matches if moved), None)
        if match and not any(one.paired for one in alike):
            found += [(one, *match) for one in alike]
        elif shape in references:
            openings.append(shape)
    return found


def _tokens_in(addition: str, reference: Generation) -> int:
    """How many of the reference's first tokens the text consists of. 0 if it is other text, or the whole reply."""
    if not (ranking := reference.answer.logprobs.ranking):
        return 0
    if len(addition) < len(ranking.ids) and addition == spelled(ranking.ids[: len(addition)].tolist()):
        return len(addition)
    moved = bisect_left(ranking.ends, len(addition)) + 1
    fits = moved < len(ranking.ends) and addition == ranking.text[: ranking.ends[moved - 1]]
    return moved if fits else 0


def _objection(run: Run, generation: Generation, reference: Generation, moved: int | None) -> Objection | None:
    if generation.cached.tokens:
        return Objection.WARM
    if not (_is_cold(generation) and _is_cold(reference)):
        return Objection.NOT_SHOWN_COLD
    ours, theirs = (run.servers.get(g.server or 0) for g in (generation, reference))
    if ours and theirs and not (ours.same_build(theirs) and ours.command == theirs.command):
        return Objection.OTHER_SERVER
    lengths = generation.cached.prompt_tokens, reference.cached.prompt_tokens
    if moved is not None and lengths[0] and lengths[1] and lengths[0] != lengths[1] + moved:
        return Objection.OTHER_TOKENS
    return None


def _batched(run: Run, sent: list[Sent], references: dict[Shape, Generation]) -> Iterator[ColdRequest]:
    for shape, generation, _, meant_cold in sent:
        reference = references.get(shape)
        beside_others = reference and reference.history.alone and not generation.history.alone
        if reference and beside_others and meant_cold and not _objection(run, generation, reference, 0):
            yield ColdRequest(Kind.BATCHED, generation, reference)


def _canaries(run: Run, sent: list[Sent], originals: dict[Shape, Generation]) -> Iterator[ColdRequest]:
    forwards = sorted(originals)
    backwards = sorted(map(_reversed, originals))
    for shape, generation, _, _ in sent:
        # Its original shares the longest opening or the longest ending with it, so it is a neighbour in one order.
        near = [*_neighbours(forwards, shape), *map(_reversed, _neighbours(backwards, _reversed(shape)))]
        sizes = [(_replaced_tokens(shape.text, other.text, originals[other]), other) for other in near]
        size, original = min((found for found in sizes if found[0]), default=(0, shape))
        if size and not _objection(run, generation, originals[original], None):
            yield ColdRequest(Kind.CANARY, generation, originals[original], replaced_tokens=size)


def _reversed(shape: Shape) -> Shape:
    return Shape(shape.frame, shape.text[::-1])


def _neighbours(shapes: list[Shape], shape: Shape) -> list[Shape]:
    place = bisect_left(shapes, shape)
    return [other for other in shapes[max(0, place - 2) : place + 2] if other.frame == shape.frame]


def _replaced_tokens(text: str, original: str, reference: Generation) -> int:
    """About how many tokens of the original were replaced. 0 if that is not one modest stretch in its middle."""
    before = shared_length(text, original)
    after = shared_length(text[before:][::-1], original[before:][::-1])
    prompt_tokens = reference.cached.prompt_tokens or 0
    tokens_per_character = prompt_tokens / max(1, len(original))
    replaced = (max(len(text), len(original)) - before - after) * tokens_per_character
    modest = replaced <= max(MOST_REPLACED_TOKENS, MOST_REPLACED_SHARE * prompt_tokens)
    in_middle = before > 0 and after * tokens_per_character >= LEAST_TOKENS_AFTER
    return max(1, round(replaced)) if modest and in_middle and 3 * (before + after) >= len(original) else 0
