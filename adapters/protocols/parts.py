"""Reads and writes the content parts that several protocols have in common."""

import base64
import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from msgspec.json import Decoder

from tailrace.adapters.protocols.fields import (
    ShapeError,
    as_text,
    get_objects,
    get_text,
    lookup,
    without,
)
from tailrace.adapters.protocols.sdk_values import as_json, is_small_json
from tailrace.adapters.protocols.unsendable import Unsendable
from tailrace.pipeline.jsontext import dumps
from tailrace.pipeline.messages import (
    Block,
    File,
    Image,
    Json,
    Media,
    Message,
    Opaque,
    Text,
    ToolCall,
    ToolResult,
    Wire,
)

#: The types of parts that other protocols and runtimes leave in stored histories.
REASONING_PARTS = ("thinking", "redacted_thinking", "reasoning")
CALL_PARTS = ("tool_use", "tool-call", "tool_call", "toolCall")
#: The kind of a block whose shape is wrong for its type.
UNREADABLE = "unreadable"
#: What a message in Responses can be for.
PHASES = ("commentary", "final_answer")
INTERRUPTED = "The call was interrupted."
# The fields by which a message shows a protocol's form. An id may be a store's own.
_KNOWN_FIELDS = frozenset(
    (
        *("id", "type", "parts", "phase", "clear_at", "output_config", "name", "cache_control"),
        *("tool_calls", "tool_call_id", "function_call", "refusal", "annotations", "audio"),
        *("reasoning", "reasoning_content", "reasoning_text", "reasoning_details"),
        *("prefix", "partial", "extra_content"),
    )
)
_CONVERTED = _KNOWN_FIELDS | {"role", "content", "tools"}
# Parts that chat servers and frameworks make, or copy from other providers' replies.
_OTHERS_KIND = re.compile(
    r".*[-A-Z].*|(.*_)?(url|call|call_output|call_chunk)|text|refusal|thinking|reasoning(_.*)?"
    r"|reference|source|audio|video|media|non_standard|server_tool_result"
    r"|executable_code|code_execution_result"
)
_decode_object = Decoder(Json).decode


class SystemField(dict[str, Any]):
    """An item that stands for the body's own field for the system prompt."""


def unreadable(protocol: str, part: Any) -> Opaque:
    """Carry a part as it came. One that is no object is kept under the key `UNREADABLE`."""
    return Opaque(
        UNREADABLE, Wire(protocol, part if isinstance(part, dict) else {UNREADABLE: part})
    )


def read_or_carry(protocol: str, read: Callable[[Json], Block], part: Any) -> Block:
    """Read a string or an object as a content part, and carry one whose shape is wrong."""
    try:
        if isinstance(part, dict):
            return read(part)
        return Text(part) if type(part) is str else unreadable(protocol, part)
    except ShapeError:
        return unreadable(protocol, part)


def count_unreadable(holders: Iterable[Message | ToolResult]) -> int:
    blocks = [block for holder in holders for block in holder.blocks]
    results = [block for block in blocks if type(block) is ToolResult]
    inside = count_unreadable(results) if results else 0
    return inside + sum(type(block) is Opaque and block.kind == UNREADABLE for block in blocks)


def has_part_of(content: Any, kinds: Sequence[str]) -> bool:
    """Say whether a message's content has a part of one of these types."""
    for part in content if type(content) is list else ():
        if isinstance(part, dict) and part.get("type") in kinds:
            return True
    return False


def known_fields(item: Json) -> frozenset[str]:
    """Name a message's fields that some protocol has, beside its role and its content."""
    return _KNOWN_FIELDS.intersection(item)


def shows_no_protocol(item: Json) -> bool:
    """Say whether a message's fields are only its role, its content and unknown ones.

    A value that is not JSON, such as a date or a row, shows that the fields are a store's own.
    """
    if "content" not in item or known_fields(item):
        return False
    return is_small_json(without(item, "content"))


def with_json_fields(item: Json) -> Json:
    """Turn the values of a protocol's fields into JSON. A store's own fields stay as they are."""
    is_message = "role" in item or "parts" in item
    return {
        key: value if is_message and key not in _CONVERTED else as_json(value, key)
        for key, value in item.items()
    }


def has_new_part(item: Json) -> bool:
    """Say whether a message has a part that is not chat's, and that a provider may have added."""
    parts = content if type(content := item.get("content")) is list else ()
    kinds = (kind for part in parts if type(kind := lookup(part, "type")) is str and kind)
    return not all(map(_OTHERS_KIND.fullmatch, kinds)) and shows_no_protocol(item)


def thought_in(part: Json) -> str:
    """Return the text of a thinking part, which Mistral nests in parts of its own."""
    key = "thinking" if part.get("thinking") else "text"
    if type(part.get(key)) is list:
        return "".join(get_text(inner, "text") for inner in get_objects(part, key))
    return as_text(part.get(key), key)


def as_json_text(value: Any) -> str:
    return value if type(value) is str else dumps(value).decode()


def call_from_object(
    call_id: str, name: str, given: Any, wire: Wire, signature: str = ""
) -> ToolCall:
    """Read a call in a protocol whose arguments should be an object."""
    if type(given) is dict:
        return ToolCall(call_id, name, given, "", True, signature, wire)
    return ToolCall(call_id, name, {}, as_json_text(given), False, signature, wire)


def call_from_text(call_id: str, name: str, raw: str, wire: Wire, signature: str = "") -> ToolCall:
    """Read a call in a protocol whose arguments should be JSON text."""
    arguments = read_arguments(raw) if raw else {}
    return ToolCall(call_id, name, arguments or {}, raw, arguments is not None, signature, wire)


def arguments_text(call: ToolCall) -> str:
    """Write a call's arguments: in the model's own spelling while that holds, for prompt caches."""
    if not call.complete or (call.raw and read_arguments(call.raw) == call.arguments):
        return call.raw
    return dumps(call.arguments).decode()


def read_arguments(raw: str) -> Json | None:
    """Parse as strictly as a server does: a line break inside a string, say, is not JSON."""
    try:
        return _decode_object(raw)
    except (ValueError, RecursionError):
        return None


def by_media_type(media: Image | File) -> Image | File:
    """Make an image or a file of media, whichever it was called, with a data URL unpacked."""
    data, media_type, url = from_url(media.url) if media.url else ("", "", "")
    media_type = media_type or media.media_type
    if not (media_type if media.data else media.url):
        raise Unsendable(media)
    is_image = media_type.startswith("image/") if media_type else type(media) is Image
    return (Image if is_image else File)(media.data or data, media_type, url, media.name)


def data_url(media: Media) -> str:
    return f"data:{media.media_type};base64,{media.data}" if media.data else media.url


def from_url(url: str) -> tuple[str, str, str]:
    """Return the `data`, `media_type` and `url` of a block."""
    match = re.match(r"data:([^,]*);base64,", url)
    return (url[match.end() :], match[1], "") if match else ("", "", url)


def text_in_file(media: Media) -> str | None:
    """Return a text file's content, for protocols whose file parts take only documents."""
    if not media.data or not re.match("text/|application/(json|xml|yaml)", media.media_type):
        return None
    try:
        return base64.b64decode(media.data).decode("utf-8-sig")
    except ValueError:
        return None


def file_as_text(file: Media) -> str | None:
    """Return a text file's content under its name."""
    text = text_in_file(file)
    return f"{file.name}:\n{text}" if file.name and text is not None else text


def plain_text(blocks: Sequence[Block], separator: str | None) -> str | None:
    """Join blocks that are only bare text. With no separator, there may be only one."""
    if len(blocks) == 1:
        block = blocks[0]
        return block.text if type(block) is Text and block.wire is None else None
    texts = [block.text for block in blocks if type(block) is Text and block.wire is None]
    if len(texts) < len(blocks) or (texts and separator is None):
        return None
    return (separator or "").join(texts)
