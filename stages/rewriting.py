"""Helpers that keep request stages pure: what is not changed keeps its identity."""

from collections.abc import Sequence
from operator import is_

from msgspec.structs import replace

from tailrace.pipeline.messages import Block, Message, Text, ToolResult
from tailrace.pipeline.request import Request

Messages = Sequence[Message]


def same(old: Sequence[object], new: Sequence[object]) -> bool:
    return old is new or (len(old) == len(new) and all(map(is_, old, new)))


def with_messages(request: Request, messages: Messages) -> Request:
    return (
        request if same(request.messages, messages) else replace(request, messages=tuple(messages))
    )


def with_blocks(message: Message, blocks: Sequence[Block]) -> Message:
    return message if same(message.blocks, blocks) else replace(message, blocks=tuple(blocks))


def has_results(message: Message) -> bool:
    return message.role == "tool" or any(type(block) is ToolResult for block in message.blocks)


def with_instruction(request: Request, instruction: str) -> Request:
    """Add to the user's last words. Many templates refuse a late system message."""
    messages = list(request.messages)
    if not messages or messages[-1].role != "user" or has_results(messages[-1]):
        return with_messages(request, [*messages, Message.user(instruction)])
    blocks = list(messages[-1].blocks)
    if blocks and isinstance(last := blocks[-1], Text):
        blocks[-1] = replace(last, text=f"{last.text}\n\n{instruction}")
    else:
        blocks.append(Text(instruction))
    return with_messages(request, [*messages[:-1], with_blocks(messages[-1], blocks)])
