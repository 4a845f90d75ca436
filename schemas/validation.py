"""Checks a value against one of the JSON Schemas in this folder."""

import json
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import jsonschema_rs


class Violation(NamedTuple):
    path: tuple[str | int, ...]
    message: str

    def __str__(self) -> str:
        return f"{'.'.join(map(str, self.path))}: {self.message}" if self.path else self.message


def load_schema(name: str) -> dict[str, Any]:
    schema: dict[str, Any] = json.loads(Path(__file__).with_name(f"{name}.schema.json").read_bytes())
    return schema


@cache
def _validator(name: str) -> jsonschema_rs.Draft202012Validator:
    return jsonschema_rs.Draft202012Validator(load_schema(name))


def violation(name: str, value: Any) -> Violation | None:
    """The first way in which `value` breaks the named schema, if any."""
    try:
        _validator(name).validate(value)
    except jsonschema_rs.ValidationError as error:
        message = error.message
        # The message opens with the offending value, which may be a whole body.
        return Violation(tuple(error.instance_path), message if len(message) < 240 else f"…{message[-200:]}")
    except ValueError as error:  # a type or a string that JSON can't hold
        return Violation((), str(error))
    return None
