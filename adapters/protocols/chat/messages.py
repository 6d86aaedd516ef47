"""Reads chat messages into typed ones, and writes them back."""

from collections.abc import Sequence
from typing import Any

from tailrace.adapters.protocols.chat.calls import signature_in
from tailrace.adapters.protocols.chat.fields import (
    REASONING_FIELDS,
    text_of_details,
    without_stale_details,
)
from tailrace.adapters.protocols.codec import Originals, RequestCodec, read_role
from tailrace.adapters.protocols.fields import (
    ShapeError,
    as_text,
    get_object,
    get_objects,
    get_text,
    lookup,
    merged,
    require_object,
    without,
)
from tailrace.adapters.protocols.openai_common import file_name
from tailrace.adapters.protocols.parts import (
    CALL_PARTS,
    REASONING_PARTS,
    UNREADABLE,
    arguments_text,
    as_json_text,
    by_media_type,
    call_from_text,
    data_url,
    file_as_text,
    from_url,
    plain_text,
    read_arguments,
    read_or_carry,
    thought_in,
)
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
from tailrace.pipeline.profile import Profile

#: Fields that stand in for an assistant message's content.
CONTENT_STAND_INS = ("function_call", "audio", "refusal")
STAND_INS = (*CONTENT_STAND_INS, "prefix", "partial")
_REASONING = frozenset((*REASONING_FIELDS, "reasoning_details"))
# The fields that SDKs dump though a reply did not set them, and what they hold if not null.
_UNSET: Json = dict.fromkeys((*CONTENT_STAND_INS, *REASONING_FIELDS, "tool_calls"))
_UNSET["annotations"] = []
_AUDIO = {"audio/wav": "wav", "audio/x-wav": "wav", "audio/mpeg": "mp3", "audio/mp3": "mp3"}
_SEPARATORS = {"system": "\n\n", "developer": "\n\n"}


def read(item: Json) -> Message:
    role, content, wire = read_role(item), item.get("content"), Wire("chat", item)
    blocks = (Text(content),) if type(content) is str else _read_content(content)
    if role == "tool":
        call_id, name = str(item.get("tool_call_id") or ""), str(item.get("name") or "")
        return Message(role, (ToolResult(call_id, blocks, False, name, wire),))
    if len(item) > 2 or not blocks:
        blocks = (*blocks, *map(_read_call, get_objects(item, "tool_calls")))
        if not _REASONING.isdisjoint(item) and (thought := _read_reasoning(item)):
            blocks = (thought, *blocks) if role == "assistant" or thought.text else blocks
        for key in STAND_INS if role == "assistant" else ():
            if item.get(key):
                blocks += (Opaque(key, Wire("chat", {key: item[key]})),)
    return Message(role, blocks, wire=wire)


def read_plain(item: Json) -> Message | None:
    role, size = item.get("role"), len(item)
    content: Any = item.get("content", "")
    has_text = type(content) is str and content != "" and not content.isspace()
    if size == 2 and has_text and (role == "user" or role == "assistant"):
        return Message(role, (Text(content),))
    if role == "tool":
        if size != 3 or not has_text or type(call_id := item.get("tool_call_id")) is not str:
            return None
        return Message(role, (ToolResult(call_id, (Text(content),), False, "", Wire("chat", {})),))
    calls = item.get("tool_calls")
    if role != "assistant" or not (has_text or (calls and content is None)):
        return None
    blocks: list[Block] = [Text(content)] if has_text else []
    if calls and type(calls) is not list:
        return None
    for call in calls or ():
        if type(call) is not dict or len(call) != 3 or call.get("type") != "function":
            return None
        call_id, function = call.get("id"), call.get("function")
        if type(function) is not dict or len(function) != 2:
            return None
        name, raw = function.get("name"), function.get("arguments")
        if not (type(call_id) is type(name) is type(raw) is str and name):
            return None
        if (arguments := read_arguments(raw)) is None:
            return None
        blocks.append(ToolCall(call_id, name, arguments, raw))
    kept: Json = {}
    if size > 3 or not calls:
        for key, value in item.items():
            if key == "role" or key == "content" or (calls and key == "tool_calls"):
                continue
            if key in _UNSET and (value is None or value == _UNSET[key]):
                kept[key] = value
            elif key in REASONING_FIELDS and type(value) is str and value:
                if type(blocks[0]) is Thinking:
                    return None
                blocks.insert(0, Thinking(value, channel=key))
                if key != "reasoning_content":  # A rule may send it under that name as well.
                    kept[key] = value
            else:
                return None
    return Message(role, tuple(blocks), wire=Wire("chat", kept))


def _read_reasoning(item: Json) -> Thinking | None:
    blank = None
    for field in REASONING_FIELDS:
        if type(text := item.get(field)) is str:
            if text:
                return Thinking(text, channel=field)
            blank = blank or Thinking("", channel=field)
    if blank or not item.get("reasoning_details"):
        return blank
    return Thinking(text_of_details(item), channel="reasoning_details")


def _read_content(content: Any) -> tuple[Block, ...]:
    if type(content) is list:
        return tuple(map(read_part, content))
    return () if content is None else (Text(as_json_text(content)),)


def read_part(part: Any) -> Block:
    return read_or_carry("chat", _read_typed_part, part)


def _read_typed_part(part: Json) -> Block:
    kind, wire = get_text(part, "type"), Wire("chat", part)
    if kind in ("text", "input_text", "output_text") or (not kind and "text" in part):
        return Text(get_text(part, "text"), wire=wire)
    if kind == "image_url":
        image = part.get("image_url")
        if type(url := image if type(image) is str else lookup(image, "url")) is not str:
            raise ShapeError("an image has no url")
        return Image(*from_url(url), wire=wire)
    if kind == "file" and type(file := part.get("file")) is dict:
        return File(*from_url(get_text(file, "file_data")), get_text(file, "filename"), wire)
    if kind == "input_audio":
        audio = require_object(part, "input_audio")
        return File(get_text(audio, "data"), f"audio/{audio.get('format')}", wire=wire)
    if kind in REASONING_PARTS:
        return Thinking(thought_in(part), channel="content", wire=wire)
    if kind in CALL_PARTS:
        call_id = as_text(part.get("id") or part.get("toolCallId"), "id")
        name = as_text(part.get("name") or part.get("toolName"), "name")
        given = part.get("input") or part.get("args") or part.get("arguments") or {}
        return call_from_text(call_id, name, as_json_text(given), wire)
    if kind == "tool_result":
        call_id, content = str(part.get("tool_use_id") or ""), part.get("content") or ""
        return ToolResult(call_id, _read_content(content), bool(part.get("is_error")), wire=wire)
    return Opaque(kind, wire)


def _read_call(call: Json) -> Block:
    call_id, wire, function = str(call.get("id") or ""), Wire("chat", call), call.get("function")
    if type(function) is not dict or not isinstance(name := function.get("name"), str | None):
        return Opaque("custom" if function is None else UNREADABLE, wire, call_id, True)
    given = function.get("arguments")
    raw = given if type(given) is str else "" if given is None else as_json_text(given)
    signature = signature_in(call) if "extra_content" in call else ""
    return call_from_text(call_id, name or "", raw, wire, signature)


def write(
    messages: Sequence[Message], originals: Originals, codec: RequestCodec, profile: Profile
) -> list[Json]:
    items: list[Json] = []
    for message in messages:
        role, blocks = message.role, message.blocks
        only = blocks[0] if len(blocks) == 1 and message.wire is None else None
        if originals and id(message) in originals:
            items += originals[id(message)]
        elif type(only) is Text and only.wire is None and role != "tool":
            items.append({"role": role, "content": only.text})
        elif role == "assistant":
            items.append(_write_assistant(message, codec, profile))
        elif type(only) is ToolResult:
            items.append(_write_result(only, codec))
        else:
            items += _write_callers(message, codec)
    return items


def _write_callers(message: Message, codec: RequestCodec) -> list[Json]:
    """Write a user's or a tool's message, with each result as a message of its own."""
    role, blocks = message.role, message.blocks
    items = [_write_result(block, codec) for block in blocks if type(block) is ToolResult]
    rest = [block for block in blocks if type(block) is not ToolResult]
    if rest or not items:
        own = without(codec.own(message.wire), *_REASONING, "tool_calls")
        content = _write_content(rest, _SEPARATORS.get(role), codec)
        items.append({**own, "role": "user" if role == "tool" else role, "content": content})
    return items


def _write_result(result: ToolResult, codec: RequestCodec) -> Json:
    content = _write_content(result.blocks, "\n", codec)
    item = {"role": "tool", "tool_call_id": result.call_id, "content": content}
    own = (wire := result.wire) and wire.data and codec.own(wire)
    return {**own, **item} if own and own.get("type") != "tool_result" else item


def _write_assistant(message: Message, codec: RequestCodec, profile: Profile) -> Json:
    content: list[Block] = []
    thoughts: list[str] = []
    field = ""
    calls: list[Json] = []
    stand_ins: Json = {}
    for block in message.blocks:
        if type(block) is Text:
            content.append(block)
        elif type(block) is ToolCall:
            calls.append(write_call(block, codec.own(block.wire)))
        elif type(block) is Thinking:
            if its_field := reasoning_field(block, message, profile):
                thoughts.append(block.text)
                field = field or its_field
            else:
                content.append(block)
        elif type(block) is Opaque and block.needs_result:
            calls.append({**codec.verbatim(block), "id": block.call_id})
        elif type(block) is Opaque and block.kind in STAND_INS and "type" not in block.wire.data:
            stand_ins |= codec.verbatim(block)
        else:
            codec.verbatim(block)  # Only a part that came in this protocol can stand here.
            content.append(block)

    item: Json = {"role": "assistant", "content": None if calls or stand_ins else ""}
    if own := codec.own(message.wire):
        item = own | item
        item.pop("tool_calls", None)
        if any(own.values()):
            item = _without_stale_fields(item, message, "".join(thoughts) if field else None)
        if own.get("content") == "":
            item["content"] = ""
    if content:
        item["content"] = _write_content(content, "", codec)
    if field in REASONING_FIELDS:
        item[field] = "".join(thoughts)
    if calls:
        item["tool_calls"] = calls
    return item | stand_ins if stand_ins else item


def _without_stale_fields(item: Json, message: Message, thought: str | None) -> Json:
    """Drop the fields that a message's blocks stand for, and that a stage may have changed."""
    for key in STAND_INS if message.origin is None else ():
        if item.get(key):
            del item[key]
    if _REASONING.isdisjoint(item):
        return item
    stale = [field for field in REASONING_FIELDS if item.get(field) not in (None, "", thought)]
    item = without(item, *stale, *(("reasoning_details",) if thought is None else ()))
    if thought and "reasoning_details" in item and thought not in map(item.get, REASONING_FIELDS):
        return without_stale_details(item, thought)
    return item


def reasoning_field(block: Thinking, message: Message, profile: Profile) -> str:
    """Name the field in which thinking is sent. It is empty for thinking that is a content part."""
    # Thinking that came as a part, from the target or from the caller, goes back as one.
    if block.channel == "content" and (profile.thinking_parts or message.origin or block.wire):
        return ""
    return block.channel if block.channel in _REASONING else "reasoning_content"


def write_call(call: ToolCall, own: Json) -> Json:
    function = {"name": call.name, "arguments": arguments_text(call)}
    written = {"id": call.id, "type": "function", "function": function}
    if not (own or call.signature):
        return written
    if own.get("type") not in CALL_PARTS:
        written = {**own, **written, "function": {**get_object(own, "function"), **function}}
    if call.signature != (signature_in(written) if "extra_content" in written else ""):
        written.pop("extra_content", None)
        if call.signature:
            written["extra_content"] = {"google": {"thought_signature": call.signature}}
    return written


def _write_content(blocks: Sequence[Block], separator: str | None, codec: RequestCodec) -> Any:
    text = plain_text(blocks, separator)
    return [_write_part(block, codec) for block in blocks] if text is None else text


def _write_part(block: Block, codec: RequestCodec) -> Any:
    own = codec.own(block.wire)
    if type(block) is Text:
        return {**own, "type": "text", "text": block.text}
    if type(block) is not Opaque and own and read_part(own) == block:
        return own
    if type(block) is Thinking:
        return {"type": "thinking", "thinking": [{"type": "text", "text": block.text}]}
    if isinstance(block, Image | File):
        written = _write_media(block)
        return merged(own, written) if own.get("type") == written["type"] else written
    if type(block) is ToolCall:
        return {"type": "tool_use", "id": block.id, "name": block.name, "input": block.arguments}
    return codec.verbatim(block)


def _write_media(block: Image | File) -> Json:
    media = by_media_type(block)
    if type(media) is Image:
        return {"type": "image_url", "image_url": {"url": data_url(media)}}
    if (text := file_as_text(media)) is not None:
        return {"type": "text", "text": text}
    if media.data and media.media_type in _AUDIO:
        audio = {"data": media.data, "format": _AUDIO[media.media_type]}
        return {"type": "input_audio", "input_audio": audio}
    if not media.data or media.media_type.startswith(("audio/", "video/")):
        raise Unsendable(block)
    return {"type": "file", "file": {"filename": file_name(media), "file_data": data_url(media)}}
