"""Reading JSON Schemas, as far as typing a value needs."""

import json
import re
from contextlib import suppress
from typing import Any
from urllib.parse import unquote

from tailrace.pipeline.messages import Json

_TYPE_NAMES = {
    type(None): "null",
    bool: "boolean",
    int: "integer",
    float: "number",
    str: "string",
    list: "array",
    dict: "object",
}
_OBJECT_KEYWORDS = ("properties", "patternProperties", "additionalProperties")


def json_type(value: Any) -> str:
    return _TYPE_NAMES.get(type(value), "")


def resolve_ref(ref: Any, root: Json) -> Any:
    """Return what a reference within the same schema points to, or None."""
    if not isinstance(ref, str) or ref.partition("/")[0] != "#":
        return None
    target: Any = root
    for step in ref.split("/")[1:]:
        key = unquote(step).replace("~1", "/").replace("~0", "~")
        if isinstance(target, list):
            target = {str(position): item for position, item in enumerate(target)}
        target = target.get(key) if isinstance(target, dict) else None
    return target


def branches(schema: Any, root: Json) -> list[Json]:
    """Return the schema and every alternative or reference under it, each once."""
    found: dict[int, Json] = {}
    waiting = [schema]
    while waiting:
        node = waiting.pop()
        if isinstance(node, dict) and id(node) not in found:
            found[id(node)] = node
            waiting.append(resolve_ref(node.get("$ref"), root))
            for key in ("anyOf", "oneOf", "allOf"):
                waiting += _list(node, key)
    return list(found.values())


def own_types(node: Json) -> list[str]:
    """Return what `type` says. Schemas in OpenAPI's style say it in capitals."""
    named = node.get("type")
    return [n.lower() for n in (named if isinstance(named, list) else [named]) if type(n) is str]


def listed_values(node: Json) -> list[Any]:
    """Return the values of `const` or `enum`. Empty if the node has neither."""
    if "const" in node:
        return [node["const"]]
    return _list(node, "enum")


def allowed_types(schema: Any, root: Json) -> set[str]:
    """Return the JSON types that a schema names. Empty if it names none."""
    types: set[str] = set()
    for node in branches(schema, root):
        types.update(own_types(node), map(json_type, listed_values(node)))
        if node.get("nullable") is True:
            types.add("null")
    return types | {"integer"} if "number" in types else types


def forbids(kind: str, schema: Any, root: Json, above: frozenset[int] = frozenset()) -> bool:
    """Say whether a schema is sure to refuse every string, or every null."""
    if not isinstance(schema, dict) or id(schema) in above:
        return False
    if kind == "null" and schema.get("nullable") is True:
        return False
    for types in (own_types(schema), list(map(json_type, listed_values(schema)))):
        if types and kind not in types:
            return True

    def verdicts(parts: list[Any]) -> list[bool]:
        # A branch that says nothing of a property or an item stands here as None.
        return [forbids(kind, p, root, above | {id(schema)}) for p in parts if p is not None]

    alternatives = (verdicts(_list(schema, key)) for key in ("anyOf", "oneOf"))
    parts = [*_list(schema, "allOf"), resolve_ref(schema.get("$ref"), root)]
    return any(options and all(options) for options in alternatives) or any(verdicts(parts))


def property_schema(schema: Any, name: str, root: Json) -> Json:
    """All that an object's schema, in any of its branches, says of one property."""
    named, others = [], []
    for node in branches(schema, root):
        if name in (properties := _table(node, "properties")):
            named.append(properties[name])
        for pattern, option in _table(node, "patternProperties").items():
            with suppress(re.error):  # It is written for another engine.
                named += [option] if re.search(pattern, name) else []
        others.append(node.get("additionalProperties"))
    return {"anyOf": named or others}


def item_schema(schema: Any, position: int, root: Json) -> Json:
    """All that an array's schema, in any of its branches, says of one item."""
    options = []
    for node in branches(schema, root):
        first = node.get("prefixItems", node.get("items"))
        is_listed = isinstance(first, list) and position < len(first)
        options.append(first[position] if first and is_listed else node.get("items"))
    return {"anyOf": options}


def narrowed(schema: Any, written: Json, root: Json) -> Json:
    """An object's schema, without the alternatives that its keys and tags rule out.

    The values of `written` may still be the text that spells them.
    """
    kept: dict[int, Json] = {}
    waiting = [schema]
    while waiting:
        node = waiting.pop()
        if isinstance(node, dict) and id(node) not in kept:
            kept[id(node)] = {key: node[key] for key in _OBJECT_KEYWORDS if key in node}
            waiting += [resolve_ref(node.get("$ref"), root), *_list(node, "allOf")]
            for options in (_list(node, "anyOf"), _list(node, "oneOf")):
                waiting += [o for o in options if _may_fit(o, written, root)] or options
    return {"anyOf": list(kept.values())}


def _may_fit(option: Any, written: Json, root: Json) -> bool:
    if not isinstance(option, dict):
        return True
    node = resolve_ref(option.get("$ref"), root) or option
    if not isinstance(node, dict):
        return True
    properties = _table(node, "properties")
    if any(isinstance(key, str) and key not in written for key in _list(node, "required")):
        return False
    if node.get("additionalProperties") is False and "patternProperties" not in node:
        if written.keys() - properties.keys():
            return False
    for key in written.keys() & properties.keys():
        tags = listed_values(properties[key]) if isinstance(properties[key], dict) else []
        if tags and not any(written[key] in (tag, json.dumps(tag), str(tag)) for tag in tags):
            return False
    return True


def _table(node: Json, key: str) -> Json:
    return node[key] if isinstance(node.get(key), dict) else {}


def _list(node: Json, key: str) -> list[Any]:
    return node[key] if isinstance(node.get(key), list) else []
