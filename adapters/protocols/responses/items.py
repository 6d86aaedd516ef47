"""Reads Responses items, which have one form in replies and in requests."""

from tailrace.adapters.protocols.fields import get_objects, get_text, lookup
from tailrace.pipeline.messages import Json, Opaque, Text, Wire

_FIELDS = ("summary", "content")


def item_text(item: Json) -> str:
    """Return all the text of a message or reasoning item."""
    if type(content := item.get("content")) is str:
        return content
    summary = item.get("summary")
    if type(parts := content or summary) is list and len(parts) == 1 and not (content and summary):
        if type(part := parts[0]) is dict and type(text := part.get("text")) is str and text:
            return text
    return "".join(map(_text_of, [*get_objects(item, "summary"), *get_objects(item, "content")]))


def has_refusal(item: Json) -> bool:
    content = item.get("content")
    return type(content) is list and any(lookup(part, "refusal") for part in content)


def is_commentary(block: Text) -> bool:
    return block.wire is not None and block.wire.data.get("phase") == "commentary"


def with_text(item: Json, text: str) -> Json | None:
    """Give an item a new text, and keep the parts around the change. None if it has no parts."""
    if type(item.get("content")) is str or not (parts := _parts(item)):
        return None
    first, last = 0, len(parts) - 1
    while first < last and text.startswith(same := _text_of(parts[first][1])):
        first, text = first + 1, text.removeprefix(same)
    while first < last and text.endswith(same := _text_of(parts[last][1])):
        last, text = last - 1, text.removesuffix(same)
    field, part = parts[first]
    # Annotations and logprobs point into the old text.
    stale: Json = {key: [] for key in ("annotations", "logprobs") if key in part}
    key = "refusal" if "refusal" in part else "text"
    parts[first : last + 1] = [(field, {**part, **stale, key: text})]
    fields = [field for field in _FIELDS if item.get(field)]
    return item | {field: [part for f, part in parts if f == field] for field in fields}


def _parts(item: Json) -> list[tuple[str, Json]]:
    return [(field, part) for field in _FIELDS for part in get_objects(item, field)]


def _text_of(part: Json) -> str:
    return get_text(part, "text") or get_text(part, "refusal")


def opaque_item(item: Json) -> Opaque:
    kind = get_text(item, "type")
    call_id = get_text(item, "call_id") if kind.endswith("_call") else ""
    return Opaque(kind, Wire("responses", item), call_id, kind == "custom_tool_call")
