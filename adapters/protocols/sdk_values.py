"""The Python values that SDKs take in a message, as the JSON that they send for them."""

import re
from base64 import b64encode
from collections.abc import Mapping
from enum import Enum
from gc import get_referents
from typing import Any

from tailrace.pipeline.messages import Json

_JSON_TYPES = frozenset((dict, list, str, int, float, bool, type(None)))
# A message's fields, its parts, their fields, and what those hold. Below that is only data.
_LEVELS = 4
# In one level of a message. Each level of a cycle could be wider than the last.
_MOST_VALUES = 1000
_TEXT_FIELDS = ("text", "content", "output", "arguments", "url")
_BASE64 = re.compile(rb"[A-Za-z\d+/]+=*")


def holds_only_json(messages: list[Json]) -> bool:
    """Say whether messages can be read without `as_json`. It looks at a level at a time, in C."""
    return _last_level(messages) is not None


def is_small_json(fields: Json) -> bool:
    """Say whether fields hold JSON that is a few levels deep at most, and so has no cycle."""
    return (level := _last_level([fields])) is not None and not get_referents(*level)


def _last_level(messages: list[Json]) -> list[Any] | None:
    level: list[Any] = messages
    for _ in range(_LEVELS):
        if not (level := get_referents(*level)):
            break
        is_too_wide = len(level) > _MOST_VALUES * len(messages)
        if is_too_wide or not _JSON_TYPES.issuperset(map(type, level)):
            return None
    return level


def as_json(value: Any, field: object = None) -> Any:
    """Copy a field's value. What no SDK takes stays in it, since it may never be sent."""
    if type(value) is str:
        return value
    if hasattr(value, "model_dump"):
        # OpenAI's and Anthropic's models have `to_dict`, and may need a null, as in a citation.
        keeps_nulls = hasattr(value, "to_dict")
        return dump(value, exclude_unset=keeps_nulls, exclude_none=not keeps_nulls)
    if isinstance(value, Mapping):
        fields = {key: as_json(inner, key) for key, inner in value.items()}
        if value.get("type") == "base64" and isinstance(data := value.get("data"), bytes):
            return fields | {"data": data.decode()} if _BASE64.fullmatch(data) else fields
        return fields
    if isinstance(value, list | tuple):
        return [as_json(inner) for inner in value]
    if isinstance(value, Enum):
        return as_json(value.value)
    if isinstance(value, bytes):
        return (value if field in _TEXT_FIELDS else b64encode(value)).decode()
    return str.__str__(value) if isinstance(value, str) else value


def dump(model: Any, **options: Any) -> Any:
    """Dump a Pydantic model, without the fields that its SDK added for the caller."""
    if added := getattr(model, "__api_exclude__", None):
        options["exclude"] = added
    return model.model_dump(mode="json", by_alias=True, **options)
