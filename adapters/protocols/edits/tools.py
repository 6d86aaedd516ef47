"""Edits of a body's tools: their schemas, their names and their repeats."""

import re
from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import Any

from tailrace.adapters.protocols.codec import SCHEMA_KEYS, RequestCodec
from tailrace.adapters.protocols.edits.paths import edit_at, values_at
from tailrace.adapters.protocols.fields import without
from tailrace.pipeline.adaptation.tools import (
    adapted_tool,
    can_close,
    strict_tool,
    with_maps_as_text,
)
from tailrace.pipeline.errors import LimitExceeded
from tailrace.pipeline.jsontext import dumps, loads
from tailrace.pipeline.media import digest
from tailrace.pipeline.messages import Json
from tailrace.pipeline.profile import SchemaRule
from tailrace.pipeline.turn import Turn

_LONGEST_ALIAS = 64
_DEEPEST_SCHEMA = 100


def functions_in(body: Json, codec: RequestCodec) -> Iterator[Json]:
    """Yield the object that declares each function."""
    for path in codec.tool_lists:
        for entries in values_at(body, path, codec):
            plain = map(codec.plain_tool, entries if type(entries) is list else ())
            yield from filter(None, map(_function_of, plain))


def schema_key(function: Json) -> str:
    return next((key for key in SCHEMA_KEYS if isinstance(function.get(key), dict)), "")


def _function_of(entry: Any) -> Json | None:
    function = entry.get("function", entry) if isinstance(entry, dict) else None
    return function if isinstance(function, dict) and "name" in function else None


def _with_tool_lists(body: Json, codec: RequestCodec, edit: Callable[[list[Any]], Any]) -> Json:
    def edited(holder: Json, key: str) -> Json:
        given = list(map(codec.plain_tool, holder[key])) if isinstance(holder[key], list) else []
        if (new := edit(given)) == given:
            return holder
        new = list(map(codec.own_tool, new))
        return {**holder, key: new} if new or "type" in holder else without(holder, key)

    for path in codec.tool_lists:
        body = edit_at(body, path, codec, edited)
    return body


def without_duplicates(body: Json, codec: RequestCodec, turn: Turn) -> Json:
    """Declare a tool once. Two that differ under one name are the caller's to choose between."""
    first: dict[str, Any] = {}

    def is_repeat(entry: Any) -> bool:
        if (function := _function_of(entry)) is None:
            return False
        if (name := str(function["name"])) not in first:
            first[name] = entry
            return False
        said = "declared a repeated tool once"
        return first[name] == entry and turn.repair("tool_name_mended", said)

    new = _with_tool_lists(body, codec, lambda tools: [t for t in tools if not is_repeat(t)])
    if new is body or not isinstance(new.get("tools"), list):
        return new
    return {**new, "tools": [entry for entry in new["tools"] if entry != {}]}


def with_schemas_adapted(
    body: Json, codec: RequestCodec, turn: Turn, nullable: dict[str, Json]
) -> Json:
    """Adapt each schema. `nullable` gets those whose calls will spell a missing value as null."""
    rules, refused = turn.profile.schema_rules, turn.profile.refused_keywords
    # An object that comes as text is read back as a near miss.
    reads_text = turn.allows("call_arguments_mended") and not turn.streams_arguments
    reads_text = reads_text and "near_misses" not in turn.settings.disabled

    def adapted(function: Json) -> Json:
        if "json_schema_field" in rules:
            function = codec.with_json_schema(function)
        if not (key := schema_key(function)):
            return function
        given, is_strict = function[key], function.get("strict") is True
        schema, adds_nulls = _adapted_schema(dumps(given), rules, refused, is_strict, reads_text)
        if adds_nulls:
            nullable[str(function["name"])] = given
        if schema is None:
            return function
        if "filled_objects" in rules and schema.keys() <= {"description", "title"}:
            return without(function, key)
        return {**function, key: schema}

    def edited(entry: Any) -> Any:
        if (function := _function_of(entry)) is None or (new := adapted(function)) is function:
            return entry
        if not turn.repair("schema_adapted", "adapted tools' schemas to what the endpoint takes"):
            nullable.clear()
            return entry
        return new if function is entry else {**entry, "function": new}

    return _with_tool_lists(body, codec, lambda tools: list(map(edited, tools)))


@lru_cache(maxsize=512)  # An agent sends the same tools on every turn.
def _adapted_schema(
    text: bytes,
    rules: tuple[SchemaRule, ...],
    refused: tuple[str, ...],
    is_strict: bool,
    reads_text: bool,
) -> tuple[Json | None, bool]:
    """Return the new schema, or None if it needs no edit, and whether nulls were added to it."""
    try:
        given = loads(text, _DEEPEST_SCHEMA)
        closed = schema = adapted_tool(given, rules, refused)
        if is_strict and ("closed_objects" in rules or "all_required" in rules):
            closed = strict_tool(schema, requires_all=False)
            if reads_text and (as_text := with_maps_as_text(schema)) != schema:
                closed = strict_tool(as_text, requires_all=False) if can_close(as_text) else closed
            schema = strict_tool(closed, requires_all="all_required" in rules)
    except (LimitExceeded, RecursionError):
        return None, False
    return None if schema is given else schema, schema is not closed


def with_aliases(body: Json, codec: RequestCodec, turn: Turn, names: dict[str, str]) -> Json:
    """Respell the names that the endpoint refuses. `names` gets the caller's name for each."""
    patterns = turn.profile.tool_name_patterns

    def respelled(name: Any) -> Any:
        if isinstance(name, list):
            return list(map(respelled, name))
        if not isinstance(name, str) or (alias := alias_for(name, patterns)) == name:
            return name
        if not turn.repair(
            "tool_name_mended", "sent tools' names in a form that the endpoint takes"
        ):
            return name
        names[alias] = name
        return alias

    def edited(holder: Json, key: str) -> Json:
        return holder if (new := respelled(holder[key])) == holder[key] else {**holder, key: new}

    for path in codec.tool_names:
        body = edit_at(body, path, codec, edited)
    return body


@lru_cache(maxsize=4096)
def alias_for(name: str, patterns: tuple[str, ...]) -> str:
    """Spell a name so that it fits. It depends on no other name, so it is the same on each turn."""

    def fits(spelling: str) -> bool:
        return all(re.fullmatch(pattern, spelling) for pattern in patterns)

    if fits(name):
        return name
    stem, mark = re.sub(r"[^A-Za-z0-9]+", "_", name).strip("_"), digest(name)[:8]
    stem = stem if stem[:1].isalpha() else f"tool_{stem}"
    for room in range(_LONGEST_ALIAS - len(mark) - 1, 1, -1):
        # A long name starts with its server's and ends with its own, which says more.
        short = stem if len(stem) <= room else stem[: room // 2] + stem[room // 2 - room :]
        if fits(alias := f"{short}_{mark}"):
            return alias
    return name
