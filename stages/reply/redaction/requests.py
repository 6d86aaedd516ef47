"""Masks a request, in such a way that its provider still accepts it."""

import base64
import re
from typing import Any, TypeVar
from urllib.parse import unquote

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
    Wire,
)
from tailrace.pipeline.request import Request, Tool
from tailrace.pipeline.turn import Turn
from tailrace.stages.reply.redaction.masker import Masker, signs_its_text
from tailrace.stages.rewriting import same

T = TypeVar("T")
V = TypeVar("V", bound=Value)
_BINARY = re.compile(r"image/(?!svg)|audio/|video/|application/pdf")
_NOTE = "[Media left out: its URL held text that is masked]"


def masked_request(request: Request, masker: Masker, turn: Turn) -> Request:
    output, user, stop = request.output, request.user, request.stop
    try:
        messages = [_masked_message(message, masker, turn) for message in request.messages]
        return edited(
            request,
            messages=_kept(request.messages, messages),
            tools=_kept(request.tools, [_masked_tool(tool, masker) for tool in request.tools]),
            native_tools=tuple(masker.settings(request.native_tools)),
            stop=_kept(stop, [text if masker.value(text) is text else None for text in stop]),
            user=user and masker.plain(user),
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
        # A repeated key hides its first value from `arguments`.
        if arguments is not block.arguments or not block.complete or masker.plain(raw) is not raw:
            raw = masker.arguments(raw)
        return edited(block, arguments=arguments, raw=raw, wire=wire)
    if isinstance(block, ToolResult):
        blocks = [_sendable(inner, masker) for inner in block.blocks]
        return edited(block, blocks=_kept(block.blocks, blocks), wire=wire)
    if isinstance(block, Opaque):
        return edited(block, wire=wire)
    data, url = _masked_data(block, masker), block.url
    url = masker.plain(url) if "://" in url[:16] else url  # Anything else is an id or the media.
    return edited(block, data=data, url=url, name=masker.plain(block.name), wire=wire)


def _sendable(block: Block, masker: Masker) -> Block:
    """Mask a request's block. Media whose URL is masked could not be fetched, so become a note."""
    new = masked_block(block, masker)
    if isinstance(block, Media) and "://" in block.url[:16]:
        spellings = [block.url, unquote(block.url)]
        return new if masker.fields(spellings) is spellings else Text(_NOTE)
    is_link = isinstance(block, Opaque) and block.kind.endswith("_url")
    return Text(_NOTE) if is_link and new is not block else new


def edited(value: V, **fields: Any) -> V:
    """Replace fields, or return the same object if none is new."""
    for name, new in fields.items():
        if new is not getattr(value, name):
            return replace(value, **fields)
    return value


def _masked_message(message: Message, masker: Masker, turn: Turn) -> Message | None:
    blocks: list[Block | None] = []
    for block in message.blocks:
        new = _sendable(block, masker)
        if isinstance(new, Text | Thinking) and isinstance(block, Text | Thinking):
            if new.text is not block.text and new.signature and signs_its_text(new.wire):
                if isinstance(new, Thinking):
                    turn.notify_once("redacted", "left out signed thinking that held a match")
                    continue
                new = replace(new, signature="")
        blocks.append(new)
    if message.blocks and not blocks:
        return None
    wire = masker.wire(message.wire)
    if wire and message.role != "tool":  # A speaker's name may not have a mask's brackets.
        if masker.fields(name := wire.data.get("name")) is not name:
            wire = Wire(wire.protocol, {k: v for k, v in wire.data.items() if k != "name"})
    return edited(message, blocks=_kept(message.blocks, blocks), wire=wire)


def _masked_tool(tool: Tool, masker: Masker) -> Tool:
    return edited(
        tool,
        description=masker.text(tool.description),
        parameters=masker.settings(tool.parameters),
        wire=masker.wire(tool.wire, only_prose=True),
    )


def _masked_data(media: Media, masker: Masker) -> str:
    """Mask what a text file says. Other media cannot be read."""
    if _BINARY.match(media.media_type):
        return media.data
    errors = "surrogateescape" if media.media_type.startswith("text/") else "strict"
    try:
        text = base64.b64decode(media.data).decode(errors=errors)
    except ValueError:
        return media.data
    if (masked := masker.text(text)) is text:
        return media.data
    return base64.b64encode(masked.encode(errors="surrogateescape")).decode()


def _kept(old: tuple[T, ...], new: list[Any]) -> tuple[T, ...]:
    return old if same(old, new) else tuple(item for item in new if item is not None)
