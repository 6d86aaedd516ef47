"""Masks a request, in such a way that its provider still accepts it."""

import base64
import re
from typing import Any, TypeVar

from msgspec.structs import replace

from tailrace.pipeline.errors import InvalidRequest
from tailrace.pipeline.messages import (
    Block,
    Media,
    Message,
    Opaque,
    Text,
    Thinking,
    ToolCall,
    ToolResult,
    Value,
)
from tailrace.pipeline.request import Request, Tool
from tailrace.pipeline.turn import Turn
from tailrace.stages.reply.redaction.masker import Masker, signs_its_text
from tailrace.stages.rewriting import same

V = TypeVar("V", bound=Value)
_TEXT_FILE = re.compile(r"text/|application/(.*\+)?(json|xml|yaml|x-yaml|toml)")


def masked_request(request: Request, masker: Masker, turn: Turn) -> Request:
    output = request.output
    try:
        messages = [_masked_message(message, masker, turn) for message in request.messages]
        return edited(
            request,
            messages=_kept(request.messages, messages),
            tools=_kept(request.tools, [_masked_tool(tool, masker) for tool in request.tools]),
            native_tools=tuple(masker.settings(request.native_tools)),
            output=output and edited(output, schema=masker.settings(output.schema)),
            wire=masker.wire(request.wire, only_prose=True),
            extra=masker.settings(request.extra),
        )
    except RecursionError:
        raise InvalidRequest("the request is nested too deeply to be masked") from None


def masked_block(block: Block, masker: Masker) -> Block:
    wire = masker.wire(block.wire)
    if isinstance(block, Text | Thinking):
        return edited(block, text=masker.text(block.text), wire=wire)
    if isinstance(block, ToolCall):
        arguments, raw = masker.value(block.arguments), block.raw
        if arguments is not block.arguments or not block.complete:
            raw = masker.arguments(raw)
        return edited(block, arguments=arguments, raw=raw, wire=wire)
    if isinstance(block, ToolResult):
        blocks = [masked_block(inner, masker) for inner in block.blocks]
        return edited(block, blocks=_kept(block.blocks, blocks), wire=wire)
    if isinstance(block, Opaque):
        return edited(block, wire=wire)
    return edited(block, data=_masked_data(block, masker), name=masker.plain(block.name), wire=wire)


def edited(value: V, **fields: Any) -> V:
    """Replace fields, or return the same object if none is new."""
    for name, new in fields.items():
        if new is not getattr(value, name):
            return replace(value, **fields)
    return value


def _masked_message(message: Message, masker: Masker, turn: Turn) -> Message | None:
    blocks: list[Block | None] = []
    for block in message.blocks:
        new = masked_block(block, masker)
        if isinstance(new, Text | Thinking) and isinstance(block, Text | Thinking):
            if new.text is not block.text and new.signature and signs_its_text(new.wire):
                if isinstance(new, Thinking):
                    turn.notify_once("redacted", "left out signed thinking that held a match")
                    continue
                new = replace(new, signature="")
        blocks.append(new)
    if message.blocks and not blocks:
        return None
    return edited(message, blocks=_kept(message.blocks, blocks), wire=masker.wire(message.wire))


def _masked_tool(tool: Tool, masker: Masker) -> Tool:
    return edited(
        tool,
        description=masker.text(tool.description),
        parameters=masker.settings(tool.parameters),
        wire=masker.wire(tool.wire, only_prose=True),
    )


def _masked_data(media: Media, masker: Masker) -> str:
    """Mask what a text file says. Other media cannot be read."""
    if not _TEXT_FILE.match(media.media_type):
        return media.data
    try:
        text = base64.b64decode(media.data).decode(errors="surrogateescape")
    except ValueError:
        return media.data
    if (masked := masker.text(text)) is text:
        return media.data
    return base64.b64encode(masked.encode(errors="surrogateescape")).decode()


def _kept(old: tuple[V, ...], new: list[Any]) -> tuple[V, ...]:
    return old if same(old, new) else tuple(item for item in new if item is not None)
