"""Responses items to and from typed messages."""

from collections.abc import Sequence
from itertools import groupby
from typing import Any

from tailrace.adapters.decoder import text_of
from tailrace.adapters.dialect import (
    Calls,
    Dialect,
    Unsendable,
    arguments_text,
    data_url,
    from_url,
    plain_text,
    present,
    spelled_call,
    stored_call,
)
from tailrace.adapters.openai_common import CALL_PARTS, REASONING_PARTS
from tailrace.adapters.responses.items import item_text, opaque_item
from tailrace.pipeline.jsontext import dumps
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


def parse(item: Json) -> Message:
    kind, wire = text_of(item.get("type")), Wire("responses", item)
    call_id = str(item.get("call_id") or "")
    block: Block
    if kind in ("", "message") and "role" in item:
        if item["role"] != "assistant":
            return Message(text_of(item["role"]), _parse_content(item.get("content")), wire=wire)
        block = Text(item_text(item), wire=wire)
    elif kind in OUTPUTS:
        return Message(
            "tool", (ToolResult(call_id, _parse_content(item.get("output")), wire=wire),)
        )
    elif kind == "reasoning":
        block = Thinking(item_text(item), text_of(item.get("encrypted_content")), wire=wire)
    elif kind == "function_call":
        name, given = text_of(item.get("name")), item.get("arguments") or ""
        block = spelled_call(
            call_id, name, given if type(given) is str else dumps(given).decode(), wire
        )
    else:
        return Message("tool" if is_callers(kind) else "assistant", (opaque_item(item),))
    return Message("assistant", (block,))


def _parse_content(content: Any) -> tuple[Block, ...]:
    if type(content) is list and all(type(p) is dict and "type" in p for p in content):
        return tuple(map(_parse_part, content))
    if content is None:
        return ()
    return (Text(content if type(content) is str else dumps(content).decode()),)


def _parse_part(part: Json) -> Block:
    kind, wire = text_of(part["type"]), Wire("responses", part)
    if kind in ("input_text", "output_text", "text"):
        return Text(text_of(part.get("text")), wire=wire)
    if kind == "input_image":
        return Image(*from_url(text_of(part.get("image_url"))), wire=wire)
    if kind == "input_file":
        source = from_url(text_of(part.get("file_data") or part.get("file_url")))
        return File(*source, text_of(part.get("filename")), wire)
    if kind in REASONING_PARTS:
        return Thinking("", wire=wire)
    if kind in (*CALL_PARTS, "function_call"):
        return stored_call(text_of(part.get("id")), text_of(part.get("name")), {}, wire)
    return Opaque(kind, wire)


def write(message: Message, calls: Calls, dialect: Dialect) -> list[Json]:
    if message.role == "assistant":
        return [write_item(block, dialect.own(block.wire), dialect) for block in message.blocks]
    items: list[Json] = []
    role = "user" if message.role == "tool" else message.role
    for is_item, run in groupby(message.blocks, _is_item):
        if is_item:
            items += (_write_answer(block, calls, dialect) for block in run)
        else:
            content = _write_content(list(run), None, dialect)
            items.append({**dialect.own(message.wire), "role": role, "content": content})
    return items or [{"role": role, "content": ""}]


def _is_item(block: Block) -> bool:
    return type(block) is ToolResult or (type(block) is Opaque and is_callers(block.kind))


def _write_answer(block: Block, calls: Calls, dialect: Dialect) -> Json:
    if not isinstance(block, ToolResult):
        return dialect.verbatim(block)
    call = calls.get(block.call_id)
    kind = OUTPUTS[type(call) is Opaque and call.needs_result]
    output = _write_content(block.blocks, "\n", dialect)
    return {"type": kind, **dialect.own(block.wire), "call_id": block.call_id, "output": output}


def write_item(block: Block, own: Json, dialect: Dialect) -> Json:
    """One of the model's blocks. Its own item is reused for as long as the text is the same."""
    if type(block) is Text:
        if own and item_text(own) == block.text:
            return own
        if "role" not in own:
            return {"role": "assistant", "content": block.text}
        return {**own, "content": [{"type": "output_text", "text": block.text, "annotations": []}]}
    if type(block) is ToolCall:
        call = {"call_id": block.id, "name": block.name, "arguments": arguments_text(block)}
        return {**own, "type": "function_call", **call}
    if type(block) is Thinking:
        item = {"type": "reasoning", "summary": [], **own}
        if item_text(item) != block.text:
            field = "summary" if block.signature or item["summary"] else "content"
            kind = "summary_text" if field == "summary" else "reasoning_text"
            item.pop("content", None)
            item[field] = [{"type": kind, "text": block.text}]
        return item | present(encrypted_content=block.signature)
    if type(block) is Opaque:
        return dialect.verbatim(block) | present(call_id=block.call_id)
    raise Unsendable(block)


def _write_content(blocks: Sequence[Block], separator: str | None, dialect: Dialect) -> Any:
    text = plain_text(blocks, separator)
    return [_write_part(block, dialect) for block in blocks] if text is None else text


def _write_part(block: Block, dialect: Dialect) -> Json:
    own = dialect.own(block.wire)
    if type(block) is Text:
        return {**(own if "text" in own else {}), "type": "input_text", "text": block.text}
    if own and _parse_part({"type": "", **own}) == block:
        return own
    if type(block) is Image and (url := data_url(block)):
        return {"type": "input_image", "image_url": url, "detail": "auto"}
    if type(block) is File and not block.media_type.startswith(("audio/", "video/")):
        if block.data:
            return {
                "type": "input_file",
                "filename": block.name or "file",
                "file_data": data_url(block),
            }
        if block.url:
            return {"type": "input_file", "file_url": block.url}
    if isinstance(block, Thinking | ToolCall):
        return write_item(block, own, dialect)
    return dialect.verbatim(block)
