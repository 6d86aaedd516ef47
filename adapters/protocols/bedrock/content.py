"""Reads Converse's content blocks into typed ones, and writes them back.

A block is an object with one key, which names its kind. Its `wire` is that whole object.
"""

import re
from base64 import b64encode
from collections.abc import Iterable
from typing import Any

from tailrace.adapters.protocols.codec import RequestCodec
from tailrace.adapters.protocols.fields import (
    get_object,
    get_objects,
    get_text,
    lookup,
    present,
    require_object,
    without,
)
from tailrace.adapters.protocols.parts import (
    as_json_text,
    by_media_type,
    call_from_object,
    read_or_carry,
    text_in_file,
)
from tailrace.adapters.protocols.unsendable import Unsendable
from tailrace.pipeline.messages import (
    Block,
    File,
    Image,
    Json,
    Opaque,
    Text,
    Thinking,
    ToolCall,
    ToolResult,
    Wire,
)

CACHE_POINT = "cachePoint"
SERVER_CALL = "server_tool_use"
SERVER_RESULT = "server_tool_result"
_OFFICE = "application/vnd.openxmlformats-officedocument"
#: For each kind of media, the media type of each format.
_FORMATS = {
    "image": {name: f"image/{name}" for name in ("png", "jpeg", "gif", "webp")},
    "document": {
        "pdf": "application/pdf",
        "csv": "text/csv",
        "doc": "application/msword",
        "docx": f"{_OFFICE}.wordprocessingml.document",
        "xls": "application/vnd.ms-excel",
        "xlsx": f"{_OFFICE}.spreadsheetml.sheet",
        "html": "text/html",
        "txt": "text/plain",
        "md": "text/markdown",
    },
    "video": {
        **{name: f"video/{name}" for name in ("mp4", "webm", "mpeg", "mpg")},
        "mkv": "video/x-matroska",
        "mov": "video/quicktime",
        "flv": "video/x-flv",
        "wmv": "video/x-ms-wmv",
        "three_gp": "video/3gpp",
    },
    "audio": {
        "mp3": "audio/mpeg",
        "mka": "audio/x-matroska",
        **{name: f"audio/{name}" for name in ("opus", "wav", "aac", "flac", "mp4", "ogg")},
        **{name: f"audio/{name}" for name in ("x-aac", "m4a", "mpga", "pcm", "webm")},
    },
}
_BY_TYPE = {
    **{media: (kind, name) for kind, names in _FORMATS.items() for name, media in names.items()},
    "image/jpg": ("image", "jpeg"),
    "audio/mp3": ("audio", "mp3"),
    "audio/x-wav": ("audio", "wav"),
}
#: The kinds of block that no other protocol spells in this way.
OWN_KINDS = frozenset(
    ("toolUse", "toolResult", "reasoningContent", "citationsContent", "guardContent", "cachePoint")
).union(_FORMATS, ("text", "searchResult", "toolAddition", "toolRemoval"))
_LONGEST_NAME = 200


def read_blocks(content: Any) -> list[Block]:
    """Read a message's content. A cache point goes in the `wire` of the block that it follows."""
    parts: list[Any] = []
    for part in content if type(content) is list else [content]:
        # Blank text is going to be dropped, and must not take the point with it.
        at = -2 if is_cache_point(part) and len(parts) > 1 and _is_blank(parts[-1]) else -1
        last = parts[at] if parts else None
        if is_cache_point(part) and type(last) is dict and last and CACHE_POINT not in last:
            parts[at] = last | part
        else:
            parts.append(part)
    return list(map(read_block, parts))


def _is_blank(part: Any) -> bool:
    return type(text := lookup(part, "text")) is str and len(part) == 1 and not text.strip()


def is_cache_point(part: Any) -> bool:
    return type(part) is dict and len(part) == 1 and type(part.get(CACHE_POINT)) is dict


def read_block(block: Any) -> Block:
    return read_or_carry("bedrock", _read_typed_block, block)


def _read_typed_block(block: Json) -> Block:
    wire = Wire("bedrock", block)
    if "text" in block:
        return Text(get_text(block, "text"), "", wire)
    if "json" in block:
        return Text(as_json_text(block["json"]), "", wire)
    if "toolUse" in block:
        call = require_object(block, "toolUse")
        if call.get("type") == SERVER_CALL:
            return Opaque(SERVER_CALL, wire)
        call_id, name = str(call.get("toolUseId") or ""), get_text(call, "name")
        return call_from_object(call_id, name, call.get("input"), wire)
    if "toolResult" in block:
        result = require_object(block, "toolResult")
        call_id, content = str(result.get("toolUseId") or ""), result.get("content") or []
        blocks = tuple(map(read_block, content if type(content) is list else [content]))
        return ToolResult(call_id, blocks, result.get("status") == "error", "", wire)
    if "reasoningContent" in block:
        reasoning = require_object(block, "reasoningContent")
        if hidden := _base64_in(reasoning, "redactedContent"):
            return Thinking("", hidden, True, wire=wire)
        thought = get_object(reasoning, "reasoningText")
        return Thinking(get_text(thought, "text"), get_text(thought, "signature"), wire=wire)
    if "citationsContent" in block:
        parts = get_objects(require_object(block, "citationsContent"), "content")
        return Text("".join(get_text(part, "text") for part in parts), "", wire)
    if guarded := get_object(get_object(block, "guardContent"), "text"):
        return Text(get_text(guarded, "text"), "", wire)
    if kind := next((kind for kind in _FORMATS if kind in block), ""):
        return _read_media(kind, require_object(block, kind), wire)
    return Opaque(next(iter(block), ""), wire)


def _read_media(kind: str, media: Json, wire: Wire) -> Image | File:
    source, name = get_object(media, "source"), get_text(media, "format")
    media_type = _FORMATS[kind].get(name, "text/plain" if kind == "document" else f"{kind}/{name}")
    data = _base64_in(source, "bytes")
    if "text" in source or "content" in source:
        parts = get_objects(source, "content") or [source]
        text = "\n".join(get_text(part, "text") for part in parts)
        data = b64encode(text.encode(errors="replace")).decode()
        media_type = media_type if media_type.startswith("text/") else "text/plain"
    url = get_text(get_object(source, "s3Location"), "uri")
    return (Image if kind == "image" else File)(
        data, media_type, url, get_text(media, "name"), wire
    )


def _base64_in(holder: Json, key: str) -> str:
    """Read a field of bytes, which is base64 in JSON and plain in the dicts that boto3 takes."""
    value = holder.get(key)
    return b64encode(value).decode() if isinstance(value, bytes) else get_text(holder, key)


def write_blocks(blocks: Iterable[Block], codec: RequestCodec) -> list[Any]:
    content: list[Any] = []
    for block in blocks:
        part = write_block(block, codec)
        if CACHE_POINT in (own := codec.own(block.wire)) and (
            len(part) > 1 or CACHE_POINT not in part
        ):
            content += (without(part, CACHE_POINT), {CACHE_POINT: own[CACHE_POINT]})
        else:
            content.append(part)
    return content


def write_block(block: Block, codec: RequestCodec) -> Any:
    own = codec.own(block.wire)
    if type(block) is ToolResult:
        result = without(get_object(own, "toolResult"), "content")
        if block.is_error or result.get("status") == "error":
            result["status"] = "error" if block.is_error else "success"
        content = [write_block(part, codec) for part in block.blocks]
        return {"toolResult": {**result, "toolUseId": block.call_id, "content": content}}
    if own and type(block) is not Opaque and read_block(own) == block:
        return own
    if type(block) is Text:
        if "citationsContent" in own:
            content = [{"text": block.text}] if block.text else []
            return {"citationsContent": {**get_object(own, "citationsContent"), "content": content}}
        if type(guarded := lookup(own, "guardContent", "text")) is dict:
            return {"guardContent": {"text": {**guarded, "text": block.text}}}
        return {"text": block.text}
    if type(block) is ToolCall:
        given = block.arguments if block.complete else block.raw
        fields = {"toolUseId": block.id, "name": block.name, "input": given}
        return {"toolUse": get_object(own, "toolUse") | fields}
    if type(block) is Thinking and block.redacted:
        return {"reasoningContent": {"redactedContent": block.signature}}
    if type(block) is Thinking:
        thought = {"text": block.text, **present(signature=block.signature)}
        return {"reasoningContent": {"reasoningText": thought}}
    if isinstance(block, Image | File):
        return _write_media(block, own)
    return codec.verbatim(block)


def kind_of_media(block: Image | File) -> tuple[str, str]:
    """Return the kind of block that media goes in, and its format. Both are empty if none fits."""
    try:
        media = by_media_type(block)
    except Unsendable:
        return "", ""
    if found := _BY_TYPE.get(media.media_type.partition(";")[0].lower()):
        return found
    return ("", "") if text_in_file(media) is None else ("document", "txt")


def document_name(name: str) -> str:
    """Spell a name with only what Converse allows in one."""
    words = re.sub(r"[^A-Za-z0-9_()\[\]-]+", " ", name)[:_LONGEST_NAME]
    return words.strip() or "document"


def _write_media(block: Image | File, own: Json) -> Json:
    was = read_block(own)
    if isinstance(was, Image | File) and was.media_type == block.media_type:
        if (was.data, was.url) == (block.data, block.url) and "document" in own:
            return {"document": own["document"] | {"name": document_name(block.name)}}
    (kind, name), media = kind_of_media(block), by_media_type(block)
    if not kind or not (media.data or media.url.startswith("s3://")):
        raise Unsendable(block)
    source: Json = {"bytes": media.data} if media.data else {"s3Location": {"uri": media.url}}
    fields = get_object(own, kind) | {"format": name, "source": source}
    return {kind: fields | {"name": document_name(media.name)} if kind == "document" else fields}
