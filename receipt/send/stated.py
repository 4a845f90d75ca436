"""What a server states about itself in its list of models and on its pages of settings."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import httpx

from receipt.send.target import Target

CONTEXT_KEYS = ("n_ctx", "max_model_len", "context_length", "max_context_length", "context_window")
SLOT_KEYS = ("total_slots", "max_num_seqs", "max_running_requests", "max_batch_size", "slots")
REPLICA_KEYS = ("dp_size", "data_parallel_size")
DEEPEST = 6


class Stated(NamedTuple):
    """Each is None where the server doesn't say."""

    context: int | None
    slots: int | None
    takes_images: bool | None
    replicas: int | None = None


def read_stated(target: Target) -> Stated:
    pages: list[Any] = [model for model in target.listed if model["id"] == target.model]
    for route in target.engine.info_routes:
        with suppress(httpx.HTTPError, ValueError):
            pages.append(target.http.get(route).json())
    values = dict(reversed(list(_leaves(pages))))

    def number(keys: tuple[str, ...]) -> int | None:
        return next((values[key] for key in keys if type(values.get(key)) is int and values[key] > 0), None)

    vision = values.get("vision")
    takes_images = vision if isinstance(vision, bool) else None
    return Stated(number(CONTEXT_KEYS), number(SLOT_KEYS), takes_images, number(REPLICA_KEYS))


def read_weights(target: Target) -> list[dict[str, Any]]:
    """The request fields that choose the bare model, and those that choose each of its adapters."""
    if route := target.engine.adapters_route:
        with suppress(httpx.HTTPError, ValueError, LookupError, TypeError):
            numbers = [adapter["id"] for adapter in target.http.get(route).json()]
            choices = [[{"id": number, "scale": 1}] for number in numbers]
            return [{"lora": choice} for choice in ([{"id": numbers[0], "scale": 0}], *choices)]
    adapters = [model["id"] for model in target.listed if model.get("parent") == target.model]
    return [{"model": name} for name in (target.model, *adapters)]


def _leaves(value: Any, name: str = "", depth: int = 0) -> Iterator[tuple[str, Any]]:
    if depth > DEEPEST:
        return
    if isinstance(value, dict):
        for key, inner in value.items():
            yield from _leaves(inner, key, depth + 1)
    elif isinstance(value, list):
        for inner in value:
            yield from _leaves(inner, name, depth + 1)
    else:
        yield name, value
