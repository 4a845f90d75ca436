"""Works out from the recorded traffic which of the conditions that break caches a run has reached."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from enum import Enum
from typing import Any, NamedTuple

from receipt.auditors.run.generation import Generation
from receipt.auditors.run.run import Run

CROWD = 9  # requests in flight
LATE = 16  # other requests since the prompt was last sent
LONG_PROMPT, LONG_REPLY, TINY_REPLY = 2048, 48, 2
EDGE = 128  # Blocks, batches and windows nearly always end at a multiple of this.
BRANCH_SHARE = 0.25
SALTS = ("cache_salt", "extra_key")
SCHEMAS = ("response_format", "json_schema", "guided_json", "structured_outputs", "format")
IMAGE_PARTS = ("image_url", "image", "input_image")


class Condition(Enum):
    """Something about a request, or about what came before it. The value is how a report names it."""

    ALONE = "One request at a time"
    TOGETHER = f"2 to {CROWD - 1} requests in flight"
    CROWDED = f"{CROWD} or more requests in flight"
    REPEAT = "An exact repeat"
    FOLLOW_UP = "A later turn of a dialog"
    BRANCH = "An edit or a branch"
    REWIND = "A rewind after a long reply"
    EDGE = f"A length within 1 of a multiple of {EDGE}"
    LONG = f"A prompt of {LONG_PROMPT:,} tokens or more"
    LATE = f"A revisit after {LATE} or more requests"
    EVICTING = "A cache that has begun to evict"
    FACT = "A planted fact"
    CANCELLED_PREFILL = "After a cancel in prefill"
    CANCELLED_DECODE = "After a cancel in decode"
    STREAMED = "Streamed"
    WHOLE = "Not streamed"
    TINY_REPLY = f"A reply of at most {TINY_REPLY} tokens"
    THINKING = "Thinking"
    NESTED_TOOLS = "A nested tool schema"
    JSON_SCHEMA = "A JSON schema"
    SALT = "A cache salt"
    PROMPT_LOGPROBS = "Prompt logprobs"
    FLUSH = "A flush during the reply"
    ADAPTERS = "One prompt on two models or adapters"
    IMAGE = "An image"


class Reach(NamedTuple):
    """How far the requests under one condition got. Each number counts some of those before it."""

    condition: Condition
    sent: int
    answered: int
    compared: int
    counted: int  # their cached count is known
    hits: int


def conditions_reached(
    run: Run, candidates: list[Generation], compared: set[int], is_hit: Callable[[Generation], bool]
) -> list[Reach]:
    """One row for each condition. Warm-ups prove nothing, so they are left out."""
    wanted = {generation.id: generation for generation in candidates if not generation.labels.is_warm_up}
    found: dict[Condition, list[Generation]] = defaultdict(list)
    adapters: dict[int, object] = {}  # as llama.cpp's requests choose them
    for number, request in run.requests(wanted.keys()):
        generation = wanted[number]
        for condition in _of_request(generation, request.fields):
            found[condition].append(generation)
        adapters[number] = request.fields.get("lora")
    for server in run.serving:
        for generation, condition in _of_history(run, server.id, is_hit, adapters):
            if generation.id in wanted:
                found[condition].append(generation)

    def reach(condition: Condition) -> Reach:
        answered = [generation for generation in found[condition] if generation.complete]
        paired = [generation for generation in answered if generation.id in compared]
        counted = sum(generation.cached.share is not None for generation in paired)
        return Reach(condition, len(found[condition]), len(answered), len(paired), counted, sum(map(is_hit, paired)))

    return list(map(reach, Condition))


def _holding(tests: dict[Condition, object]) -> Iterator[Condition]:
    return (condition for condition, holds in tests.items() if holds)


def _of_request(generation: Generation, fields: dict[str, Any]) -> Iterator[Condition]:
    history, tokens = generation.history, generation.cached.prompt_tokens or 0
    messages = [message for message in _items(fields.get("messages")) if isinstance(message, dict)]
    parts = [part for message in messages for part in _items(message.get("content")) if isinstance(part, dict)]
    later_turn = any(message.get("role") == "assistant" for message in messages[:-1])
    alone = history.live == 1 and not history.overtaken
    return _holding(
        {
            Condition.ALONE: alone,
            Condition.TOGETHER: not alone and history.live < CROWD,
            Condition.CROWDED: history.live >= CROWD,
            Condition.REPEAT: history.shared_share == 1,
            Condition.FOLLOW_UP: later_turn,
            Condition.BRANCH: BRANCH_SHARE <= history.shared_share < 1 and not later_turn,
            Condition.EDGE: tokens > 1 and (tokens + 1) % EDGE <= 2,
            Condition.LONG: tokens >= LONG_PROMPT,
            Condition.STREAMED: generation.asked.stream,
            Condition.WHOLE: not generation.asked.stream,
            Condition.TINY_REPLY: 0 < (generation.answer.completion_tokens or 0) <= TINY_REPLY,
            Condition.THINKING: generation.answer.reasoning,
            Condition.NESTED_TOOLS: _object_depth(fields.get("tools")) > 1,
            Condition.JSON_SCHEMA: any(_object_depth(fields.get(name)) for name in SCHEMAS),
            Condition.SALT: any(map(fields.get, SALTS)),
            Condition.PROMPT_LOGPROBS: fields.get("prompt_logprobs") is not None or fields.get("echo"),
            Condition.IMAGE: any(part.get("type") in IMAGE_PARTS for part in parts),
        }
    )


def _of_history(
    run: Run, server: int, is_hit: Callable[[Generation], bool], adapters: dict[int, object]
) -> Iterator[tuple[Generation, Condition]]:
    generations = run.on_server[server]
    flushes = [flush for flush in run.flushes if flush.server == server and flush.succeeded]
    planted = {generation.asked.key for generation in generations if generation.asked.expected_in_prompt}
    earlier: dict[bytes, list[tuple[int, Generation]]] = defaultdict(list)  # by prompt, with each one's place
    evicting, flushed_at = False, -1
    for place, generation in enumerate(generations):
        same = earlier[generation.asked.prompt_digest]
        last_place, last = same[-1] if same else (place, None)
        recent = [other for _, other in same[-LATE:]]
        flushed_at = place if generation.history.after_flush else flushed_at
        overlaps_flush = generation.wall_s and any(generation.start_s < f.end_s < generation.end_s for f in flushes)
        chosen = [adapters[other.id] for other in (generation, *recent) if other.id in adapters]
        tests: dict[Condition, object] = {
            Condition.REWIND: last and (last.answer.completion_tokens or 0) >= LONG_REPLY,
            Condition.LATE: place - last_place > LATE,
            Condition.EVICTING: evicting,
            Condition.FACT: generation.asked.key in planted,
            Condition.CANCELLED_PREFILL: any(other.cancelled and not other.dropped for other in recent),
            Condition.CANCELLED_DECODE: any(other.dropped for other in recent),
            Condition.FLUSH: overlaps_flush,
            Condition.ADAPTERS: any(other.asked.model != generation.asked.model for other in recent)
            or any(adapter != chosen[0] for adapter in chosen),
        }
        yield from ((generation, condition) for condition in _holding(tests))
        # A candidate's prompt that was cached, and is now gone although nothing flushed it, has been evicted.
        if last and last.complete and last.asked.key == generation.asked.key and place - last_place > LATE // 4:
            missed = generation.cached.share is not None and not is_hit(generation)
            both_warm = last.labels.role == generation.labels.role == "candidate"
            evicting |= missed and both_warm and flushed_at <= last_place
        same.append((place, generation))


def _items(value: object) -> list[Any]:
    return value if isinstance(value, list) else []


def _object_depth(schema: object, levels: int = 24) -> int:
    """How deeply objects with properties are nested in a JSON schema, or in anything that holds one."""
    inner = list(schema.values()) if isinstance(schema, dict) else _items(schema)
    below = max((_object_depth(value, levels - 1) for value in inner), default=0) if levels else 0
    return below + (isinstance(schema, dict) and "properties" in schema)
