"""Rewrites a schema into what a provider takes. Answers are checked against the original."""

from typing import Any, NamedTuple

from tailrace.pipeline.adaptation.nodes import DEFINITIONS, all_required, with_note
from tailrace.pipeline.messages import Json
from tailrace.pipeline.schemas import allowed_types, own_types, resolve_ref

WRAPPER = "value"
_ABOUT_THE_DOCUMENT = ("$schema", "$id")
_COMMON = frozenset(
    {"type", "enum", "anyOf", "$ref", "title", "description", "items", "format", *DEFINITIONS}
    | {"properties", "required", "additionalProperties"}
)
_KEYWORD_TYPES: dict[str, type] = {
    **dict.fromkeys(("properties", *DEFINITIONS), dict),
    **dict.fromkeys(("allOf", "anyOf", "oneOf", "prefixItems", "enum", "required"), list),
    **dict.fromkeys(("$ref", "format"), str),
}
_BOUNDS = {"minimum", "maximum", "minItems", "maxItems"}
_FORMATS = frozenset(
    {"date-time", "time", "date", "duration", "email", "hostname", "ipv4", "ipv6", "uuid"}
)


class Dialect(NamedTuple):
    """The part of JSON Schema that a provider enforces. Profiles name one in `schema_dialect`."""

    keywords: frozenset[str]
    formats: frozenset[str]
    enum_types: tuple[type, ...] = (str, int, float, bool, type(None))
    #: Every value needs a type, and every object a fixed set of properties.
    closed: bool = True
    #: The root is an object and every property is required, so an optional one becomes nullable.
    strict: bool = False
    recursion: bool = True
    described_refs: bool = False


DIALECTS = {
    "strict": Dialect(
        _COMMON | _BOUNDS | {"const", "pattern", "exclusiveMinimum", "exclusiveMaximum"},
        _FORMATS,
        strict=True,
    ),
    "closed": Dialect(
        _COMMON | {"const"}, _FORMATS | {"uri"}, recursion=False, described_refs=True
    ),
    "subset": Dialect(
        _COMMON | _BOUNDS | {"prefixItems"}, _FORMATS, enum_types=(str, int, float), closed=False
    ),
}


class Inexpressible(Exception):
    """The dialect could only express this schema by ruling out valid answers."""


# Roots that are not objects


def needs_wrapper(schema: Json) -> bool:
    return schema.get("type") != "object" or "anyOf" in schema or "oneOf" in schema


def wrapped(schema: Json) -> Json:
    """An object with the schema as its one property, for where the root must be an object."""
    inner = _repointed(schema)
    outer = {key: inner.pop(key) for key in (*_ABOUT_THE_DOCUMENT, *DEFINITIONS) if key in inner}
    return {"type": "object", "properties": {WRAPPER: inner}, "required": [WRAPPER], **outer}


def _repointed(node: Any) -> Any:
    if isinstance(node, list):
        return list(map(_repointed, node))
    if not isinstance(node, dict):
        return node
    moved = {key: _repointed(value) for key, value in node.items()}
    ref = node.get("$ref")
    if isinstance(ref, str) and ref.partition("/")[0] == "#" and not _is_definition(ref):
        moved["$ref"] = f"#/properties/{WRAPPER}{ref[1:]}"
    return moved


def _is_definition(ref: str) -> bool:
    return ref.startswith(tuple(f"#/{key}/" for key in DEFINITIONS))


# Dialects


def adapted(schema: Json, dialect: Dialect) -> Json:
    """Rewrite a schema for a dialect.

    Raises `Inexpressible`. A constraint that the dialect lacks goes into the description.
    """
    if not dialect.recursion and _is_recursive(schema, schema, set(), set()):
        raise Inexpressible
    return _Adapter(dialect, schema).adapt(schema)


class _Adapter(NamedTuple):
    dialect: Dialect
    root: Json

    def adapt(self, given: Any) -> Json:
        node = self._simplified(given)
        kept = {key: value for key, value in node.items() if self._takes(key, value, node)}
        kept = with_note(kept, {key: value for key, value in node.items() if key not in kept})
        self._adapt_children(kept)
        if "$ref" in kept:
            return self._reference(kept)
        if self.dialect.closed:
            self._close(kept, node)
        return kept

    def _simplified(self, given: Any) -> Json:
        """Return the node with fewer ways of saying the same thing."""
        node = dict(given) if isinstance(given, dict) else {}
        if not _is_well_formed(node):
            raise Inexpressible
        if "oneOf" in node:
            node["anyOf"] = node.pop("oneOf")
        for part in node.pop("allOf", ()):
            node = _merged(node, self._simplified(part))
        if "$ref" in node and "properties" in node:
            raise Inexpressible
        if "const" in node and "const" not in self.dialect.keywords:
            node["enum"] = [node.pop("const")]
        if "type" not in node and "properties" in node:
            node["type"] = "object"
        elif "type" not in node and node.keys() & {"enum", "const"}:
            types = sorted(allowed_types(node, self.root))
            node["type"] = types[0] if len(types) == 1 else types
        return node

    def _takes(self, key: str, value: Any, node: Json) -> bool:
        if key not in self.dialect.keywords:
            return False
        if "$ref" in node:
            return key in ("$ref", "description", *DEFINITIONS)
        if key in ("enum", "const"):
            options = value if key == "enum" else [value]
            return all(type(option) in self.dialect.enum_types for option in options)
        return key != "format" or value in self.dialect.formats

    def _adapt_children(self, kept: Json) -> None:
        for key in kept.keys() & {"properties", *DEFINITIONS}:
            kept[key] = {name: self.adapt(child) for name, child in kept[key].items()}
        for key in kept.keys() & {"anyOf", "prefixItems"}:
            kept[key] = list(map(self.adapt, kept[key]))
        for key in kept.keys() & {"items", "additionalProperties"}:
            if not isinstance(kept[key], bool):
                kept[key] = self.adapt(kept[key])

    def _reference(self, kept: Json) -> Json:
        """Rewrite a reference.

        Only the root and its definitions stay in place, so only they can be pointed at.
        """
        ref = kept["$ref"]
        if ref != "#" and not (_is_definition(ref) and ref.count("/") == 2):
            raise Inexpressible
        if "description" in kept and not self.dialect.described_refs:
            kept["anyOf"] = [{"$ref": kept.pop("$ref")}]
        return kept

    def _close(self, kept: Json, node: Json) -> None:
        types = own_types(node)
        is_open_array = "array" in types and not isinstance(kept.get("items"), dict)
        if is_open_array or "prefixItems" in node or not (types or "anyOf" in kept):
            raise Inexpressible
        if "object" not in types:
            return
        properties, required = kept.setdefault("properties", {}), node.get("required", ())
        takes_any_key = node.get("additionalProperties", not properties) is not False
        if takes_any_key or node.keys() & {"patternProperties", "anyOf"}:
            raise Inexpressible
        if not set(required) <= properties.keys():
            raise Inexpressible
        kept["additionalProperties"] = False
        if self.dialect.strict:
            kept.update(all_required(kept, self.root))


def _is_well_formed(node: Json) -> bool:
    """Say whether the keywords that are rewritten have their types. A client's may not."""
    if not all(isinstance(node[key], _KEYWORD_TYPES[key]) for key in node.keys() & _KEYWORD_TYPES):
        return False
    return all(isinstance(name, str) for name in node.get("required", ()))


def _merged(node: Json, part: Json) -> Json:
    """One node for a schema and a part of its `allOf`."""
    merged = {**part, **node}
    if "$ref" in node and "$ref" in part:
        raise Inexpressible
    if "properties" in merged:
        merged["properties"] = {**part.get("properties", {}), **node.get("properties", {})}
    if "required" in merged:
        merged["required"] = [
            *dict.fromkeys([*part.get("required", ()), *node.get("required", ())])
        ]
    return merged


def _is_recursive(node: Any, root: Json, above: set[int], cleared: set[int]) -> bool:
    if not isinstance(node, dict | list) or id(node) in cleared:
        return False
    if id(node) in above:
        return True
    if isinstance(node, list):
        children = node
    else:
        children = [*node.values(), resolve_ref(node.get("$ref"), root)]
    if any(_is_recursive(child, root, above | {id(node)}, cleared) for child in children):
        return True
    cleared.add(id(node))
    return False
