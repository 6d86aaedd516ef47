"""The edits of a request's messages that only a refusal, or a profile, asks for."""

from msgspec.structs import replace

from tailrace.pipeline.jsontext import dumps
from tailrace.pipeline.media import true_type, with_media
from tailrace.pipeline.messages import (
    Block,
    File,
    Image,
    Message,
    Text,
    Thinking,
    ToolCall,
    ToolResult,
)
from tailrace.pipeline.request import Request
from tailrace.pipeline.signatures import reasoning_digests
from tailrace.pipeline.turn import Turn
from tailrace.stages.request.authorship import has_same_signer
from tailrace.stages.request.repair.steps import as_text
from tailrace.stages.rewriting import has_results, with_messages


def without_stale_reasoning(request: Request, turn: Turn) -> Request:
    stale = turn.profile.stale_reasoning
    messages = [
        message if stale.isdisjoint(reasoning_digests(message)) else _unsigned(message)
        for message in request.messages
    ]
    mended = with_messages(request, messages)
    said = "left out stored reasoning that the provider has rejected"
    return mended if mended is not request and turn.repair("stale_signature", said) else request


def _unsigned(message: Message) -> Message:
    """Return the message without anything that a provider must verify or look up."""
    blocks: list[Block] = []
    for block in message.blocks:
        if isinstance(block, Text | ToolCall):
            blocks.append(replace(block, signature="", wire=block.wire and block.wire.unlinked()))
        elif not isinstance(block, Thinking) or block.tags:
            blocks.append(block)
    return replace(message, blocks=tuple(blocks))


def without_late_thinking(request: Request, turn: Turn) -> Request:
    """Turn thinking off while an assistant's turn that began without any is still open."""
    opening = None
    for message in reversed(request.messages):
        if message.role == "assistant":
            opening = message
        elif message.role == "user" and not has_results(message):
            break
    if opening is None or request.thinking == "off":
        return request
    is_valid = turn.target.wrote(opening) or has_same_signer(opening, turn.target)
    if is_valid and any(reasoning_digests(opening)):
        return request
    said = "turned thinking off, since the open tool turn has none"
    return replace(request, thinking="off") if turn.repair("stale_signature", said) else request


def with_true_media_types(request: Request, turn: Turn) -> Request:
    def relabelled(media: Image | File) -> Block:
        actual = true_type(media)
        said = "gave an image the media type that its bytes have"
        if actual in ("", media.media_type) or not turn.repair("media_relabelled", said):
            return media
        return replace(media, media_type=actual)

    return with_messages(request, with_media(request.messages, relabelled))


def without_forbidden_tools(request: Request, turn: Turn) -> Request:
    """Declare no tools, where that is the only way to forbid calls."""
    if not (request.tools and request.tool_choice) or request.tool_choice.mode != "none":
        return request
    said = "left out the tools, since the model cannot be told to call none"
    if turn.target.speaks(request.wire) or not turn.repair("parameter_adjusted", said):
        return request
    return replace(request, tools=(), native_tools=(), tool_choice=None)


def with_calls_as_text(request: Request, turn: Turn) -> Request:
    """Quote stored calls where no tool is declared. Declaring one would let the model call it."""
    if request.tools or request.native_tools:
        return request
    mended = with_messages(request, list(map(_quoted, request.messages)))
    said = "sent stored calls and results as text, since no tool is declared"
    return mended if mended is not request and turn.repair("history_refused", said) else request


def _quoted(message: Message) -> Message:
    if not any(isinstance(block, ToolCall | ToolResult) for block in message.blocks):
        return message
    blocks: list[Block] = []
    for block in message.blocks:
        if isinstance(block, ToolCall) and message.role == "assistant":
            arguments = dumps(block.arguments).decode() if block.complete else block.raw
            gap = "\n" if blocks else ""
            blocks.append(Text(f"{gap}[Earlier tool call {block.name} {block.id}: {arguments}]"))
        else:
            blocks += as_text(block) if isinstance(block, ToolResult) else [block]
    role = "user" if message.role == "tool" else message.role
    is_same = tuple(blocks) == message.blocks
    return message if is_same else replace(message, role=role, blocks=tuple(blocks), wire=None)
