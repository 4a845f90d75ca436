"""Compares two replies to one request: whether they differ, in what, and how strong the evidence is."""

from enum import Enum, IntEnum

from receipt.auditors.run.generation import Generation

SHORT_FINGERPRINT = 12  # the hex digits that every engine with a fingerprint of its own sends


class Aspect(Enum):
    """Something in which two replies can differ. The value is how a message names it."""

    TEXT = "text"
    TOKEN_IDS = "token IDs"
    SOME_TOKEN_IDS = "the token IDs that both have"
    ENGINE_FINGERPRINT = "engine fingerprint"
    FULL_ENGINE_FINGERPRINT = "full engine fingerprint"
    COMPLETION_TOKENS = "completion tokens"
    PROMPT_TOKENS = "prompt tokens"
    SCORED_TOKENS = "the tokens that their logprobs belong to"
    PROMPT_POSITIONS = "how many of the prompt's tokens have a logprob"
    SCORE_SHAPES = "the number of scores, or the length of the vectors"
    LOGPROBS = "logprobs"
    PROMPT_LOGPROBS = "prompt logprobs"
    SCORES = "their numbers"
    OTHER_FIELD = "another field"


class Strength(IntEnum):
    """How much it proves that two replies agree, from least to most."""

    TEXT, ENGINE_FINGERPRINT, TOKEN_IDS, LOGPROBS = range(4)

    @property
    def label(self) -> str:
        """Its name in the JSON result and in the tables."""
        return ("text", "engine fingerprint", "token IDs", "logprobs")[self]


STRENGTHS = {Aspect.ENGINE_FINGERPRINT: Strength.ENGINE_FINGERPRINT, Aspect.TOKEN_IDS: Strength.TOKEN_IDS}


def aspects(generation: Generation, bit_exact: bool) -> dict[tuple[Aspect, object], object]:
    """What a reply offers for comparison. Two values are compared only if their keys are equal."""
    answer, own = generation.answer, generation.answer.engine_fingerprint or ""
    # Engines count a batch in different ways when it is streamed and when it is whole.
    counted = generation.asked.stream if answer.parts > 1 else None
    offered: dict[tuple[Aspect, object], object] = {
        (Aspect.TEXT, None): None if answer.vectors else answer.fingerprint,
        (Aspect.TOKEN_IDS, None): answer.ids_sha256,
        # A list of IDs with gaps adds no strength, but two such lists of one length must still agree.
        (Aspect.SOME_TOKEN_IDS, answer.ids_seen): answer.seen_ids_sha256,
        (Aspect.ENGINE_FINGERPRINT, None): own[:SHORT_FINGERPRINT] or None,
        (Aspect.FULL_ENGINE_FINGERPRINT, None): own if len(own) > SHORT_FINGERPRINT else None,
        (Aspect.COMPLETION_TOKENS, counted): answer.completion_tokens,
        (Aspect.PROMPT_TOKENS, counted): generation.cached.prompt_tokens,
        (Aspect.LOGPROBS, None): answer.logprobs_sha256 if bit_exact and answer.all_logprobs else None,
        (Aspect.SCORED_TOKENS, generation.asked.reporting): answer.logprobs.tokens_sha256,
        (Aspect.PROMPT_POSITIONS, generation.asked.reporting): len(answer.logprobs.prompt),
        (Aspect.SCORE_SHAPES, None): {path: len(numbers) for path, numbers in answer.vectors.items()} or None,
    }
    if bit_exact:
        offered[Aspect.PROMPT_LOGPROBS, None] = repr(answer.logprobs.prompt) if answer.logprobs.prompt else None
        offered[Aspect.SCORES, None] = answer.vectors or None
    return {key: value for key, value in offered.items() if value is not None}


def difference(first: Generation, second: Generation, bit_exact: bool = False) -> tuple[Aspect | None, Strength]:
    """The first aspect that both replies have and that differs. If there is none, how much their agreement proves."""
    ours, theirs = aspects(first, bit_exact), aspects(second, bit_exact)
    shared = [key for key in ours if key in theirs]
    for key in shared:
        if ours[key] != theirs[key]:
            return key[0], Strength.TEXT
    if differing_fields(second, first):
        return Aspect.OTHER_FIELD, Strength.TEXT
    if not shared:  # one has text and the other has scores
        return Aspect.TEXT, Strength.TEXT
    if _bit_equal(second, first):
        return None, Strength.LOGPROBS
    return None, max(STRENGTHS.get(aspect, Strength.TEXT) for aspect, _ in shared)


def differ(first: Generation, second: Generation) -> bool:
    """Whether the outputs of two replies differ in anything but their numbers."""
    return difference(first, second)[0] is not None


def differing_fields(first: Generation, second: Generation) -> list[str]:
    """The fields that no dialect reads and in which two replies differ.

    A field that only one has is a difference too, unless it stands outside the output and the other request didn't
    ask for the same reporting, or its stream stopped before its last event.
    """
    ours, theirs = first.answer.remainder, second.answer.remainder
    alike = first.asked.reporting == second.asked.reporting
    differing = []
    for path, kept in {**ours, **theirs}.items():
        if path in ours and path in theirs:
            differs = not kept.equals(ours[path])
        else:
            lacking = second if path in ours else first
            differs = kept.is_output or (alike and lacking.answer.ended)
        if differs:
            differing.append(path)
    return differing


def _bit_equal(first: Generation, second: Generation) -> bool:
    """Whether the whole output comes with numbers, and every one of them is the same."""
    ours, theirs = first.answer, second.answer
    if ours.vectors:
        return ours.vectors == theirs.vectors
    alike = first.asked.reporting == second.asked.reporting
    if alike and ours.logprobs.alternatives_sha256 != theirs.logprobs.alternatives_sha256:
        return False
    if ours.logprobs.prompt and theirs.logprobs.prompt:
        if repr(ours.logprobs.prompt) != repr(theirs.logprobs.prompt):  # as text, so that NaN equals NaN
            return False
        if not any(ours.texts):
            return True
    return ours.all_logprobs and theirs.all_logprobs and ours.logprobs_sha256 == theirs.logprobs_sha256
