"""Reads and edits JSON whose shape nobody has promised.

A field that is absent, null or empty counts as empty of its kind. Any other value of the wrong
type raises `ShapeError`, the only exception that a parser may be expected to raise.
"""

from typing import Any

from tailrace.pipeline.messages import Json
from tailrace.pipeline.schemas import json_type


class ShapeError(Exception):
    """Valid JSON has a shape that its protocol does not allow. The text quotes no value."""


def wrong_type(name: str, expected: str, value: Any) -> ShapeError:
    if value is None:
        return ShapeError(f"it has no {name!r}" if name.isidentifier() else f"{name} is null")
    return ShapeError(f"{name} is {json_type(value) or type(value).__name__}, not {expected}")


def as_text(value: Any, name: str) -> str:
    if type(value) is str:
        return value
    if value is None:
        return ""
    raise wrong_type(name, "a string", value)


def as_object(value: Any, name: str) -> Json:
    if not isinstance(value, dict):
        raise wrong_type(name, "an object", value)
    return value


def get_text(holder: Json, key: str) -> str:
    value = holder.get(key)
    return value if type(value) is str else as_text(value, key)


def get_object(holder: Json, key: str) -> Json:
    value = holder.get(key)
    return as_object(value, key) if value else {}


def require_object(holder: Json, key: str) -> Json:
    return as_object(holder.get(key), key)


def get_objects(holder: Json, key: str) -> list[Json]:
    values = holder.get(key)
    if not values:
        return []
    if type(values) is not list:
        raise wrong_type(key, "a list", values)
    for value in values:
        if not isinstance(value, dict):
            raise wrong_type(f"an entry of {key}", "an object", value)
    return values


def get_index(holder: Json, key: str, default: int | None = None) -> int:
    value = holder.get(key)
    if value is None and default is not None:
        return default
    if type(value) is not int:
        raise wrong_type(key, "an integer", value)
    return value


def lookup(holder: Any, *path: str) -> Any:
    """Follow a path of keys, and return None where it leads nowhere."""
    for key in path:
        holder = holder.get(key) if isinstance(holder, dict) else None
    return holder


def count(holder: Any, *path: str) -> int | None:
    value = lookup(holder, *path)
    return value if type(value) is int else None


def total(*counts: int | None) -> int | None:
    known = [number for number in counts if number is not None]
    return sum(known) if known else None


def without(data: Json, *keys: str) -> Json:
    rest = dict(data) if data else {}
    for key in keys:
        if key in rest:
            del rest[key]
    return rest


def present(**fields: Any) -> Json:
    """Return the fields that have a value. Zero and False are values."""
    return {key: value for key, value in fields.items() if value or isinstance(value, int | float)}


def merged(base: Json, extra: Json) -> Json:
    """Merge objects in depth. None removes a field."""
    result = dict(base)
    for key, value in extra.items():
        if value is None:
            result.pop(key, None)
        elif isinstance(value, dict) and isinstance(result.get(key), dict):
            result[key] = merged(result[key], value)
        else:
            result[key] = value
    return result
