"""Reads Converse's messages into typed ones, and writes them back."""

from collections.abc import Sequence

from tailrace.adapters.protocols.bedrock.content import (
    SERVER_CALL,
    SERVER_RESULT,
    read_blocks,
    write_blocks,
)
from tailrace.adapters.protocols.codec import Originals, RequestCodec, read_role
from tailrace.adapters.protocols.fields import lookup
from tailrace.pipeline.messages import Block, Json, Message, Opaque, ToolResult, Wire

_WIRE_ROLES = {"assistant": "assistant", "system": "system", "developer": "system"}


def read(item: Json) -> Message:
    role, blocks = read_role(item), read_blocks(item.get("content") or [])
    if role == "assistant" and Opaque in map(type, blocks):
        blocks = _with_server_results(blocks)
    return Message(role, tuple(blocks), wire=Wire("bedrock", item))


def _with_server_results(blocks: list[Block]) -> list[Block]:
    """Tell the results of the server's own tools from the caller's, which look the same."""
    calls = {
        str(lookup(block.wire.data, "toolUse", "toolUseId")): position
        for position, block in enumerate(blocks)
        if type(block) is Opaque and block.kind == SERVER_CALL
    }
    for position, block in enumerate(blocks):
        if type(block) is ToolResult and block.wire and calls.pop(block.call_id, -1) >= 0:
            blocks[position] = Opaque(SERVER_RESULT, block.wire)
    for call_id, position in calls.items():  # Their results may be in the next message.
        if wire := blocks[position].wire:
            blocks[position] = Opaque(SERVER_CALL, wire, call_id)
    return blocks


def write(messages: Sequence[Message], originals: Originals, codec: RequestCodec) -> list[Json]:
    """Write a history. Neighbours of one role become one, unless the caller spelled them both."""
    items: list[Json] = []
    is_open = False
    for message in messages:
        own = codec.own(message.wire)
        if given := originals.get(id(message)):
            item = given[0]
        else:
            role = _WIRE_ROLES.get(message.role, "user")
            item = {**own, "role": role, "content": write_blocks(message.blocks, codec)}
        if items and (is_open or not own) and _can_join(items[-1], item):
            if not is_open:
                items[-1] = {**items[-1], "content": [*items[-1]["content"]]}
            items[-1]["content"] += item["content"]
            is_open = True
        else:
            items.append(item)
            is_open = not own
    return items


def _can_join(first: Json, second: Json) -> bool:
    has_lists = type(first.get("content")) is list and type(second.get("content")) is list
    return has_lists and first["role"] == second["role"]
