"""Reading JSON Schemas, as far as typing a value needs."""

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


def json_type(value: Any) -> str:
    return _TYPE_NAMES.get(type(value), "")


def resolve_ref(ref: Any, root: Json) -> Any:
    """What a reference within the same schema points to, or None."""
    if not isinstance(ref, str) or ref.partition("/")[0] != "#":
        return None
    target: Any = root
    for step in ref.split("/")[1:]:
        key = unquote(step).replace("~1", "/").replace("~0", "~")
        target = target.get(key) if isinstance(target, dict) else None
    return target


def branches(schema: Any, root: Json) -> list[Json]:
    """The schema and every alternative or reference under it, each once."""
    found: dict[int, Json] = {}
    waiting = [schema]
    while waiting:
        node = waiting.pop()
        if isinstance(node, dict) and id(node) not in found:
            found[id(node)] = node
            waiting.append(resolve_ref(node.get("$ref"), root))
            for key in ("anyOf", "oneOf", "allOf"):
                waiting += node[key] if isinstance(node.get(key), list) else ()
    return list(found.values())


def own_types(node: Json) -> list[str]:
    """What `type` says. Schemas in OpenAPI's style say it in capitals."""
    named = node.get("type")
    return [n.lower() for n in (named if isinstance(named, list) else [named]) if type(n) is str]


def allowed_types(schema: Any, root: Json) -> set[str]:
    """The JSON types that a schema names. Empty if it names none."""
    types: set[str] = set()
    for node in branches(schema, root):
        types.update(own_types(node))
        if node.get("nullable") is True:
            types.add("null")
        types.update(map(json_type, node["enum"] if isinstance(node.get("enum"), list) else ()))
        if "const" in node:
            types.add(json_type(node["const"]))
    return types | {"integer"} if "number" in types else types


def property_schema(schema: Any, name: str, root: Json) -> Json:
    """All that an object's schema, in any of its branches, says of one property."""
    options = []
    for node in branches(schema, root):
        properties = node.get("properties")
        known = isinstance(properties, dict) and name in properties
        options.append(node["properties"][name] if known else node.get("additionalProperties"))
    return {"anyOf": options}
