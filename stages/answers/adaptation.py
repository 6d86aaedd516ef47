"""Rewrites a schema into what a provider takes. Answers are checked against the original."""

from typing import Any

from tailrace.pipeline.jsontext import dumps
from tailrace.pipeline.messages import Json
from tailrace.pipeline.schemas import allowed_types, branches, property_schema, resolve_ref

WRAPPER = "value"
_COMMON = {
    "type",
    "properties",
    "required",
    "items",
    "enum",
    "anyOf",
    "$ref",
    "$defs",
    "definitions",
}
_COMMON |= {"title", "description", "additionalProperties"}
_BOUNDS = {"minimum", "maximum", "minItems", "maxItems"}
_KEYWORDS = {
    "strict": _COMMON
    | _BOUNDS
    | {"const", "pattern", "format", "exclusiveMinimum", "exclusiveMaximum"},
    "closed": _COMMON | {"const", "format"},
    "subset": _COMMON | _BOUNDS | {"format", "prefixItems"},
}
_FORMATS = {"date-time", "time", "date", "duration", "email", "hostname", "ipv4", "ipv6", "uuid"}
_NOT_WORTH_SAYING = {"$schema", "$id", "$comment", "discriminator"}


class Inexpressible(Exception):
    """The dialect could only express this schema by ruling out valid answers."""


def needs_wrapper(schema: Json) -> bool:
    return schema.get("type") != "object" or "anyOf" in schema or "oneOf" in schema


def wrapped(schema: Json) -> Json:
    """An object with the schema as its one property, for where the root must be an object."""
    shared = {key: schema[key] for key in ("$defs", "definitions") if key in schema}
    inner = _repointed({key: value for key, value in schema.items() if key not in shared})
    return {
        "type": "object",
        "properties": {WRAPPER: inner},
        "required": [WRAPPER],
        **_repointed(shared),
    }


def _repointed(node: Any) -> Any:
    if isinstance(node, list):
        return list(map(_repointed, node))
    if not isinstance(node, dict):
        return node
    moved = {key: _repointed(value) for key, value in node.items()}
    ref = node.get("$ref")
    if (
        isinstance(ref, str)
        and ref[:1] == "#"
        and not ref.startswith(("#/$defs/", "#/definitions/"))
    ):
        moved["$ref"] = f"#/properties/{WRAPPER}{ref[1:]}"
    return moved


def adapted(schema: Json, dialect: str) -> Json:
    if dialect == "plain":
        return schema
    if dialect == "closed" and _is_recursive(schema, schema, set(), set()):
        raise Inexpressible
    return _adapt(schema, dialect, schema)


def _adapt(node: Any, dialect: str, root: Json) -> Json:
    closed = dialect != "subset"
    node = _normalised(node if isinstance(node, dict) else {}, dialect, root)
    if "$ref" in node:
        return {"$ref": node["$ref"]} | _definitions(node, dialect, root)
    kept = {key: value for key, value in node.items() if key in _KEYWORDS[dialect]}
    if closed and kept.get("format") not in _FORMATS:
        kept.pop("format", None)
    # The model can still read a constraint that the provider cannot enforce.
    if rest := {k: v for k, v in node.items() if k not in kept and k not in _NOT_WORTH_SAYING}:
        kept["description"] = f"{kept.get('description', '')} {dumps(rest).decode()}".strip()
    if closed and (not kept.keys() & {"type", "anyOf", "enum", "const"} or "prefixItems" in node):
        raise Inexpressible
    kept |= _definitions(node, dialect, root)
    if "properties" in kept:
        kept["properties"] = {k: _adapt(v, dialect, root) for k, v in kept["properties"].items()}
    for key in ("anyOf", "prefixItems"):
        if key in kept:
            kept[key] = [_adapt(option, dialect, root) for option in kept[key]]
    if "items" in kept or (closed and "array" in _own_types(node)):
        kept["items"] = _adapt(kept.get("items"), dialect, root)
    if closed and "object" in _own_types(node):
        _close(kept, node, dialect, root)
    elif isinstance(kept.get("additionalProperties"), dict):
        kept["additionalProperties"] = _adapt(kept["additionalProperties"], dialect, root)
    return kept


def _normalised(node: Json, dialect: str, root: Json) -> Json:
    node = dict(node)
    if "oneOf" in node:
        node["anyOf"] = node.pop("oneOf")
    for part in node.pop("allOf", ()):
        part = _normalised(part, dialect, root) if isinstance(part, dict) else {}
        if "$ref" in part and node.keys() & {"properties", "$ref"}:
            raise Inexpressible
        joined = {"properties": {**part.get("properties", {}), **node.get("properties", {})}}
        joined["required"] = [
            *dict.fromkeys([*part.get("required", ()), *node.get("required", ())])
        ]  # type: ignore[assignment]
        node = {**part, **node, **{key: value for key, value in joined.items() if value}}
    if "$ref" in node and "properties" in node:
        raise Inexpressible
    if "const" in node and dialect == "subset":
        node["enum"] = [node.pop("const")]
    if "type" not in node and "properties" in node:
        node["type"] = "object"
    elif "type" not in node and node.keys() & {"enum", "const"}:
        types = sorted(allowed_types(node, root))
        node["type"] = types[0] if len(types) == 1 else types
    return node


def _own_types(node: Json) -> list[str]:
    named = node.get("type", [])
    return named if isinstance(named, list) else [named]


def _definitions(node: Json, dialect: str, root: Json) -> Json:
    keys = node.keys() & {"$defs", "definitions"}
    return {key: {k: _adapt(v, dialect, root) for k, v in node[key].items()} for key in keys}


def _close(kept: Json, node: Json, dialect: str, root: Json) -> None:
    extra = node.get("additionalProperties")
    if extra or "patternProperties" in node or ("properties" not in node and extra is None):
        raise Inexpressible
    properties = kept.setdefault("properties", {})
    if not set(node.get("required", ())) <= properties.keys():
        raise Inexpressible
    kept["additionalProperties"] = False
    if dialect == "strict":
        for name, schema in properties.items():
            if name not in node.get("required", ()) and "null" not in allowed_types(schema, root):
                properties[name] = {"anyOf": [schema, {"type": "null"}]}
        kept["required"] = list(properties)


def _is_recursive(node: Any, root: Json, above: set[int], cleared: set[int]) -> bool:
    if not isinstance(node, dict | list) or id(node) in cleared:
        return False
    if id(node) in above:
        return True
    children = (
        node if isinstance(node, list) else [*node.values(), resolve_ref(node.get("$ref"), root)]
    )
    if any(_is_recursive(child, root, above | {id(node)}, cleared) for child in children):
        return True
    cleared.add(id(node))
    return False


def without_added_nulls(value: Any, schema: Any, root: Json) -> Any:
    """The strict dialect spells a missing optional property as null. This takes that back."""
    nodes = branches(schema, root)
    if isinstance(value, list):
        items = {"anyOf": [node.get("items") for node in nodes]}
        return [without_added_nulls(item, items, root) for item in value]
    if not isinstance(value, dict):
        return value
    kept = {}
    for name, item in value.items():
        inner = property_schema(schema, name, root)
        types = allowed_types(inner, root)
        if item is not None or not types or "null" in types:
            kept[name] = without_added_nulls(item, inner, root)
    return kept
