"""The rules for faults that only the Gemini form of a history can have."""

from itertools import groupby

from msgspec.structs import replace

from tailrace.adapters.protocols.gemini.parts import field, spelling
from tailrace.adapters.protocols.repairs import (
    Messages,
    each_message,
    move_system_to_its_field,
    own_fields,
    with_fields,
    with_proper_role,
)
from tailrace.pipeline.history_rules import HistoryRule, Trait, WireRules
from tailrace.pipeline.messages import Block, Message, ToolResult
from tailrace.pipeline.turn import Turn

_PROPER_ROLES = (None, "", "user", "model", "function", "tool", "system", "developer")


def _respell(message: Message, turn: Turn) -> Message:
    if message.wire and message.wire.data.get("role") not in _PROPER_ROLES:
        role = "model" if message.role == "assistant" else message.role
        message = with_proper_role(message, role, turn)
    if message.role == "assistant" or not _has_results(message):
        return message
    blocks = tuple([_with_object_response(block, turn) for block in message.blocks])
    return message if blocks == message.blocks else replace(message, blocks=blocks)


def _with_object_response(block: Block, turn: Turn) -> Block:
    own = own_fields(block, turn)
    result = field(own, "functionResponse") if type(block) is ToolResult else None
    if not isinstance(result, dict) or isinstance(result.get("response"), dict | None):
        return block
    if not turn.repair("wire_form", "wrapped a tool's response in an object"):
        return block
    wrapped = {**result, "response": {"output": result["response"]}}
    return with_fields(block, {**own, spelling(own, "functionResponse"): wrapped}, turn)


def _has_results(message: Message) -> bool:
    return ToolResult in map(type, message.blocks)


# Messages without fields of their own are written with a step's results in one turn, by themselves.


def _join_results(messages: Messages, turn: Turn) -> Messages:
    if turn.profile.split_results:
        return messages
    joined: list[Message] = []
    for has_results, group in groupby(messages, _has_results):
        run = list(group)
        is_split = has_results and len(run) > 1 and any(own_fields(m, turn) for m in run)
        if is_split and turn.repair("result_moved", "put one step's results in one turn"):
            run = [replace(message, wire=None) for message in run]
        joined += run
    return joined


def _separate_last_text(messages: Messages, turn: Turn) -> Messages:
    if turn.profile.text_after_results or not messages or not _has_results(last := messages[-1]):
        return messages
    parts = own_fields(last, turn).get("parts")
    ends_in_text = type(parts) is list and parts and type(parts[-1]) is dict and "text" in parts[-1]
    said = "gave the text after a tool's result a turn of its own"
    if not ends_in_text or not turn.repair("role_order", said):
        return messages
    return [*messages[:-1], replace(last, wire=None)]


RULES = WireRules(
    before=(each_message(_respell),),
    after=(
        HistoryRule(move_system_to_its_field, Trait.SYSTEM_MESSAGE),
        HistoryRule(_join_results, Trait.WIRE_FIELDS),
        HistoryRule(_separate_last_text, Trait.WIRE_FIELDS),
    ),
)
