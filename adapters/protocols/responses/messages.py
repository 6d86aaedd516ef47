"""Reads Responses items into typed messages, and writes them back."""

from collections.abc import Sequence
from itertools import groupby
from typing import Any

from tailrace.adapters.protocols.codec import Originals, RequestCodec, read_role
from tailrace.adapters.protocols.fields import ShapeError, as_object, get_text, present, without
from tailrace.adapters.protocols.openai_common import file_name
from tailrace.adapters.protocols.parts import (
    CALL_PARTS,
    REASONING_PARTS,
    UNREADABLE,
    SystemField,
    arguments_text,
    as_json_text,
    by_media_type,
    call_from_object,
    call_from_text,
    data_url,
    file_as_text,
    from_url,
    plain_text,
    read_arguments,
    read_or_carry,
)
from tailrace.adapters.protocols.responses.items import item_text, opaque_item, with_text
from tailrace.adapters.protocols.unsendable import Unsendable
from tailrace.pipeline.messages import (
    Block,
    File,
    Image,
    Json,
    Message,
    Opaque,
    Text,
    Thinking,
    ToolCall,
    ToolResult,
    Wire,
)

OUTPUTS = ("function_call_output", "custom_tool_call_output")


def is_callers(kind: str) -> bool:
    """Whether items of this type are written by the caller, in answer to the model."""
    return kind.endswith(("_output", "_response")) and kind != "program_output"


def is_parts(content: Any) -> bool:
    """Tell a list of content parts from a tool's own list, of search hits say."""
    return type(content) is list and all(type(p) is dict and "type" in p for p in content)


def is_reference(item: Json) -> bool:
    return item.get("type") == "item_reference" or (len(item) == 1 and "id" in item)


def read(items: list[Json]) -> list[Message]:
    """Read a history. A run of the model's items is one message, with a block for each."""
    messages: list[Message] = []
    said: list[Block] = []
    for item in items:
        parsed = read_item(item if type(item) is dict else as_object(item, "an item"))
        if not isinstance(parsed, Message):
            said.append(parsed)
            continue
        if said:
            messages.append(Message("assistant", tuple(said)))
            said = []
        messages.append(parsed)
    return [*messages, Message("assistant", tuple(said))] if said else messages


def read_item(item: Json) -> Message | Block:
    """Read one of the caller's items as a message, and one of the model's as a block."""
    kind, wire = get_text(item, "type"), Wire("responses", item)
    is_message = (kind == "message" or not kind) and "role" in item
    if is_message and item["role"] != "assistant" and (role := read_role(item)) != "assistant":
        content = item.get("content")
        blocks = map(_read_part, content) if type(content) is list else _read_content(content)
        return Message(role, tuple(blocks), wire=wire)
    call_id = str(item.get("call_id") or "")
    if kind in OUTPUTS:
        output = _read_content(item.get("output"))
        return Message("tool", (ToolResult(call_id, output, False, "", wire),))
    try:
        if is_message:
            return Text(item_text(item), "", wire)
        if kind == "function_call":
            raw = as_json_text(item.get("arguments") or "")
            return call_from_text(call_id, get_text(item, "name"), raw, wire)
        if kind == "reasoning":
            return Thinking(item_text(item), get_text(item, "encrypted_content"), wire=wire)
        block = opaque_item(item)
    except ShapeError:
        return Opaque(UNREADABLE, wire, call_id)
    return Message("tool", (block,)) if is_callers(block.kind) else block


def read_plain(item: Json) -> Message | None:
    kind, size, call_id = item.get("type"), len(item), item.get("call_id")
    if kind == "message" and size == 3 and type(text := item.get("content")) is str:
        if (role := item.get("role")) in ("user", "assistant") and text.strip():
            return Message(role, (Text(text),))
    elif type(call_id) is not str:
        return None
    elif kind == OUTPUTS[0] and size == 3 and type(text := item.get("output")) is str:
        result = ToolResult(call_id, (Text(text),), False, "", Wire("responses", {}))
        return Message("tool", (result,))
    elif kind == "function_call" and size == 4:
        name, raw = item.get("name"), item.get("arguments")
        if type(name) is type(raw) is str and (arguments := read_arguments(raw)) is not None:
            call = ToolCall(call_id, name, arguments, raw, True, "", Wire("responses", {}))
            return Message("assistant", (call,))
    return None


def _read_content(content: Any) -> tuple[Block, ...]:
    if type(content) is str:
        return (Text(content),)
    if is_parts(content):
        return tuple(map(_read_part, content))
    return () if content is None else (Text(as_json_text(content)),)


def _read_part(part: Any) -> Block:
    return read_or_carry("responses", _read_typed_part, part)


def _read_typed_part(part: Json) -> Block:
    kind, wire = get_text(part, "type"), Wire("responses", part)
    if kind in ("input_text", "output_text", "text") or (not kind and "text" in part):
        return Text(get_text(part, "text"), wire=wire)
    if kind == "input_image":
        return Image(*from_url(get_text(part, "image_url")), wire=wire)
    if kind == "input_file":
        source = from_url(get_text(part, "file_data") or get_text(part, "file_url"))
        return File(*source, get_text(part, "filename"), wire)
    if kind in REASONING_PARTS:
        return Thinking("", wire=wire)
    if kind in (*CALL_PARTS, "function_call"):
        return call_from_object(get_text(part, "id"), get_text(part, "name"), {}, wire)
    return Opaque(UNREADABLE if kind in ("", "message") else kind, wire)


def write(messages: Sequence[Message], originals: Originals, codec: RequestCodec) -> list[Json]:
    items: list[Json] = []
    is_custom: dict[str, bool] = {}  # By call id. An output's type must match its call's.
    for message in messages:
        role, blocks = message.role, message.blocks
        only = blocks[0] if len(blocks) == 1 and message.wire is None else None
        if type(only) is Text and only.wire is None and role != "tool":
            item = {"role": role, "content": only.text}
            items.append({"type": "message", **item} if role == "assistant" else item)
            continue
        for block in blocks if role == "assistant" else ():
            if type(block) is Opaque:
                is_custom[block.call_id] = block.needs_result
            elif is_custom and type(block) is ToolCall:
                is_custom[block.id] = False
        if originals and id(message) in originals:
            items += originals[id(message)]
        elif role == "assistant":
            for block in blocks:
                items.append(write_item(block, codec.own(block.wire), codec))
        elif type(only) is ToolResult:
            items.append(_write_answer(only, is_custom, codec))
        else:
            items += _write_callers(message, is_custom, codec)
    return items


def _write_callers(message: Message, is_custom: dict[str, bool], codec: RequestCodec) -> list[Json]:
    items: list[Json] = []
    role = message.role if message.role in ("system", "developer") else "user"
    for is_item, run in groupby(message.blocks, _is_item):
        if is_item:
            items += (_write_answer(block, is_custom, codec) for block in run)
        else:
            content = _write_content(list(run), None, codec)
            own = codec.own(message.wire)
            item = {**own, "role": role, "content": content}
            items.append(SystemField(item) if isinstance(own, SystemField) else item)
    return items or [{"role": role, "content": ""}]


def _is_item(block: Block) -> bool:
    return type(block) is ToolResult or (type(block) is Opaque and is_callers(block.kind))


def _write_answer(block: Block, is_custom: dict[str, bool], codec: RequestCodec) -> Json:
    if type(block) is not ToolResult:
        return dict(codec.verbatim(block))
    # One that was read as a plain item had the first type.
    kind = OUTPUTS[is_custom.get(block.call_id, False) and block.wire != Wire("responses", {})]
    output = _write_content(block.blocks, "\n", codec)
    item = {"type": kind, "call_id": block.call_id, "output": output}
    if own := codec.own(block.wire):
        return own | item | {"type": own.get("type", kind)}
    return item


def write_item(block: Block, own: Json, codec: RequestCodec) -> Json:
    """Write one of the model's blocks. Its own item is reused while the text is the same."""
    if type(block) is Text:
        if own and item_text(own) == block.text:
            return own
        if "role" not in own:
            return {"type": "message", "role": "assistant", "content": block.text}
        part = {"type": "output_text", "text": block.text, "annotations": []}
        return with_text(own, block.text) or {**own, "content": [part]}
    if type(block) is ToolCall:
        arguments = arguments_text(block)
        call = {
            "type": "function_call",
            "call_id": block.id,
            "name": block.name,
            "arguments": arguments,
        }
        return own | call if own else call
    if type(block) is Thinking:
        item = {"type": "reasoning", "summary": [], **own}
        if item_text(item) != block.text:
            field = "summary" if block.signature else "content"
            kind = "summary_text" if block.signature else "reasoning_text"
            new = {**without(item, "content"), field: [{"type": kind, "text": block.text}]}
            item = with_text(item, block.text) or new
        return item | present(encrypted_content=block.signature)
    if type(block) is Opaque:
        return {**codec.verbatim(block), **present(call_id=block.call_id)}
    raise Unsendable(block)


def _write_content(blocks: Sequence[Block], separator: str | None, codec: RequestCodec) -> Any:
    text = plain_text(blocks, separator)
    return [_write_part(block, codec) for block in blocks] if text is None else text


def _write_part(block: Block, codec: RequestCodec) -> Any:
    own = codec.own(block.wire)
    if type(block) is Text:
        return {**(own if "text" in own else {}), "type": "input_text", "text": block.text}
    if type(block) is not Opaque and own and _read_part(own) == block:
        return own
    if isinstance(block, Image | File):
        written = _write_media(block)
        kept = {key: own[key] for key in ("detail",) if key in own and key in written}
        return written | kept
    if isinstance(block, Thinking | ToolCall):
        return write_item(block, own, codec)
    return codec.verbatim(block)


def _write_media(block: Image | File) -> Json:
    media = by_media_type(block)
    if type(media) is Image:
        return {"type": "input_image", "image_url": data_url(media), "detail": "auto"}
    if (text := file_as_text(media)) is not None:
        return {"type": "input_text", "text": text}
    if media.media_type.startswith(("audio/", "video/")):
        raise Unsendable(block)
    if media.data:
        return {"type": "input_file", "filename": file_name(media), "file_data": data_url(media)}
    return {"type": "input_file", "file_url": media.url}
