"""Reads Anthropic messages into typed ones, and writes them back."""

from base64 import b64encode
from collections.abc import Sequence
from functools import partial
from typing import Any

from tailrace.adapters.protocols.codec import Originals, RequestCodec, read_role
from tailrace.adapters.protocols.fields import get_object, get_text, present
from tailrace.adapters.protocols.parts import (
    CALL_PARTS,
    REASONING_PARTS,
    as_json_text,
    by_media_type,
    call_from_object,
    plain_text,
    read_or_carry,
    text_in_file,
    thought_in,
)
from tailrace.adapters.protocols.sdk_values import holds_only_json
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

_WIRE_ROLES = {"assistant": "assistant", "system": "system", "developer": "system"}
_IMAGE_TYPES = ("image/jpeg", "image/png", "image/gif", "image/webp")


def read(item: Json) -> Message:
    return Message(
        read_role(item), _read_content(item.get("content")), wire=Wire("anthropic", item)
    )


def read_plain(item: Json) -> Message | None:
    role, content = item.get("role"), item.get("content")
    if len(item) != 2 or not content or (role != "user" and role != "assistant"):
        return None
    if type(content) is str:
        return None if content.isspace() else Message(role, (Text(content),))
    if type(content) is not list:
        return None
    blocks: list[Block] = []
    is_ours = has_others = False
    for part in content:
        if type(part) is not dict:
            return None
        kind, size = part.get("type"), len(part)
        block: Block | None = None
        if kind == "text":
            is_ours |= "citations" in part
            if size == 2 and type(text := part.get("text")) is str and text.strip():
                block = Text(text, "", Wire("anthropic", {}))
        elif kind == "tool_use":
            is_ours = True
            call_id, name, given = part.get("id"), part.get("name"), part.get("input")
            if type(call_id) is type(name) is str and type(given) is dict:
                wire = None if size == 4 else Wire("anthropic", part)
                block = ToolCall(call_id, name, given, wire=wire)
        elif kind == "tool_result":
            is_ours = True
            call_id, text = part.get("tool_use_id"), part.get("content")
            if type(call_id) is type(text) is str and text:
                wire = Wire("anthropic", {} if size == 3 else part)
                block = ToolResult(call_id, (Text(text),), bool(part.get("is_error")), "", wire)
        elif kind == "thinking":
            text, signature = part.get("thinking"), part.get("signature")
            if size == 3 and type(text) is type(signature) is str and signature:
                block, is_ours = Thinking(text, signature, wire=Wire("anthropic", {})), True
        else:
            return None
        if block is None:
            if not holds_only_json([part]):
                return None
            block, has_others = _read_block(part), True
        blocks.append(block)
    if has_others and not is_ours:  # It may be another protocol's.
        return None
    return Message(role, tuple(blocks), wire=Wire("anthropic", {}))


def has_settings(item: Json) -> bool:
    """Say whether a message has fields of its own, such as `output_config` or `clear_at`."""
    return not item.keys() <= {"role", "content"}


def is_whole_reply(item: Json) -> bool:
    """Recognise a response's body, which has a message's two fields among its own."""
    return "usage" in item and item.get("type") == "message"


def _read_content(content: Any) -> tuple[Block, ...]:
    if type(content) is list:
        return tuple(map(_read_block, content))
    return () if content is None or content == "" else (Text(as_json_text(content)),)


def _read_typed_block(block: Json) -> Block:
    kind, wire = block.get("type"), Wire("anthropic", block)
    if kind == "text":
        return Text(get_text(block, "text"), "", wire)
    if kind in CALL_PARTS:
        call_id, name = str(block.get("id") or ""), get_text(block, "name")
        return call_from_object(call_id, name, block.get("input"), wire)
    if kind == "tool_result":
        call_id, content = str(block.get("tool_use_id") or ""), _read_content(block.get("content"))
        return ToolResult(call_id, content, bool(block.get("is_error")), "", wire)
    if kind in REASONING_PARTS:
        signature = get_text(block, "signature") or get_text(block, "data")
        return Thinking(thought_in(block), signature, kind == "redacted_thinking", wire=wire)
    if kind in ("image", "document"):
        source = get_object(block, "source")
        data = get_text(source, "data")
        if source.get("type") == "text":
            data = b64encode(data.encode(errors="replace")).decode()
        media_type, url = get_text(source, "media_type"), get_text(source, "url")
        media = Image if kind == "image" else File
        return media(data, media_type, url, get_text(block, "title"), wire)
    return Opaque(get_text(block, "type"), wire)


_read_block = partial(read_or_carry, "anthropic", _read_typed_block)


def write(messages: Sequence[Message], originals: Originals, codec: RequestCodec) -> list[Json]:
    items: list[Json] = []
    results: list[Json] | None = None  # Some compatible servers want a step's in one message.
    for message in messages:
        role, blocks = message.role, message.blocks
        if originals and id(message) in originals:
            items += originals[id(message)]
            results = None
            continue
        if role == "tool":
            if results is None:
                items.append({"role": "user", "content": (results := [])})
            for block in blocks:
                results.append(write_block(block, codec))
            continue
        results = None
        if (message.wire is not None and message.wire.data) or role not in ("user", "assistant"):
            items.append(_write_message(message, codec))
        elif len(blocks) != 1:
            items.append({"role": role, "content": [write_block(b, codec) for b in blocks] or ""})
        elif type(block := blocks[0]) is Text and block.wire is None:
            items.append({"role": role, "content": block.text})
        else:
            items.append({"role": role, "content": [write_block(block, codec)]})
    return items


def _write_message(message: Message, codec: RequestCodec) -> Json:
    role, own = _WIRE_ROLES.get(message.role, "user"), codec.own(message.wire)
    if own and message.blocks and message.wire and message.wire.protocol != codec.protocol:
        # Another protocol marks a whole message for the cache, and this one its last block.
        *blocks, last = [write_block(block, codec) for block in message.blocks]
        return {"role": role, "content": [*blocks, own | last]}
    if role == "system" == own.get("role") and not (message.blocks or own.get("content")):
        return dict(own)  # It has only settings, and an empty string would be an empty text.
    content = _write_content(message.blocks, "\n\n" if role == "system" else None, codec)
    return {**own, "role": role, "content": content}


def _write_content(blocks: Sequence[Block], separator: str | None, codec: RequestCodec) -> Any:
    text = plain_text(blocks, separator)
    return [write_block(block, codec) for block in blocks] if text is None else text


def write_block(block: Block, codec: RequestCodec) -> Any:
    written: Json
    if type(block) is ToolCall:
        given = block.arguments if block.complete else block.raw
        written = {"type": "tool_use", "id": block.id, "name": block.name, "input": given}
    elif type(block) is ToolResult:
        written, inner = {"type": "tool_result", "tool_use_id": block.call_id}, block.blocks
        if len(inner) == 1 and type(only := inner[0]) is Text and only.wire is None:
            written["content"] = only.text
        elif inner:
            written["content"] = [write_block(part, codec) for part in inner]
        if block.is_error:
            written["is_error"] = True
        if (wire := block.wire) and wire.data:
            written = codec.own(wire) | written
            if not inner:
                written.pop("content", None)
            if written.get("is_error") and not block.is_error:
                del written["is_error"]
        return written
    elif type(block) is Text:
        written = {"type": "text", "text": block.text}
    elif type(block) is Thinking and block.redacted:
        written = {"type": "redacted_thinking", "data": block.signature}
    elif type(block) is Thinking:
        written = {"type": "thinking", "thinking": block.text, "signature": block.signature}
    elif isinstance(block, Image | File) and _read_block(codec.own(block.wire)) != block:
        written = _write_media(block)
    else:
        return codec.verbatim(block)
    return codec.own(wire) | written if (wire := block.wire) and wire.data else written


def _write_media(block: Image | File) -> Json:
    media = by_media_type(block)
    is_image = type(media) is Image
    text = None if is_image else text_in_file(media)
    if text is not None:
        source = {"type": "text", "media_type": "text/plain", "data": text}
    elif media.data and media.media_type in (_IMAGE_TYPES if is_image else ("application/pdf",)):
        source = {"type": "base64", "media_type": media.media_type, "data": media.data}
    elif media.url.startswith(("https://", "http://")):
        source = {"type": "url", "url": media.url}
    else:
        raise Unsendable(block)
    if is_image:
        return {"type": "image", "source": source}
    return {"type": "document", "source": source, **present(title=media.name)}
