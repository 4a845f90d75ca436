"""Compares two replies to one request: whether they differ, in what, and how strong the evidence is."""

from enum import Enum, IntEnum
from typing import NamedTuple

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


class Comparison(NamedTuple):
    """A candidate beside one reference."""

    candidate: Generation
    reference: Generation
    differs_in: Aspect | None  # the first aspect that both have and that differs
    strength: Strength = Strength.TEXT

    @property
    def sides(self) -> tuple[Generation, Generation]:
        """The reference and the candidate."""
        return self.reference, self.candidate


def aspects(generation: Generation, with_logprobs: bool) -> dict[tuple[Aspect, object], object]:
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
        (Aspect.LOGPROBS, None): answer.logprobs_sha256 if with_logprobs and answer.all_logprobs else None,
        (Aspect.SCORED_TOKENS, generation.asked.reporting): answer.logprobs.tokens_sha256,
        (Aspect.PROMPT_POSITIONS, generation.asked.reporting): len(answer.logprobs.prompt),
        (Aspect.SCORE_SHAPES, None): {path: len(numbers) for path, numbers in answer.vectors.items()} or None,
    }
    if with_logprobs:
        offered[Aspect.PROMPT_LOGPROBS, None] = repr(answer.logprobs.prompt) if answer.logprobs.prompt else None
        offered[Aspect.SCORES, None] = answer.vectors or None
    return {key: value for key, value in offered.items() if value is not None}


def compare_pair(candidate: Generation, reference: Generation, with_logprobs: bool = False) -> Comparison:
    """Compare whatever both replies have. With `with_logprobs`, any difference in a logprob or a score counts too."""
    ours, theirs = aspects(candidate, with_logprobs), aspects(reference, with_logprobs)
    shared = [key for key in ours if key in theirs]
    if differing := [key for key in shared if ours[key] != theirs[key]]:
        return Comparison(candidate, reference, differing[0][0])
    if differing_fields(candidate, reference):
        return Comparison(candidate, reference, Aspect.OTHER_FIELD)
    if not shared:  # one has text and the other has scores
        return Comparison(candidate, reference, Aspect.TEXT)
    if _bit_equal(candidate, reference):
        return Comparison(candidate, reference, None, Strength.LOGPROBS)
    return Comparison(candidate, reference, None, max(STRENGTHS.get(aspect, Strength.TEXT) for aspect, _ in shared))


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
