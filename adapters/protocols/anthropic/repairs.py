"""The rules for faults that only the Anthropic form of a history can have."""

import re
from itertools import takewhile

from msgspec.structs import replace

from tailrace.adapters.protocols.anthropic.messages import has_settings, is_whole_reply
from tailrace.adapters.protocols.parts import INTERRUPTED
from tailrace.adapters.protocols.repairs import (
    Messages,
    each_message,
    move_system_to_its_field,
    open_with_user,
    own_fields,
    trim_prefill,
    with_fields,
    with_proper_role,
)
from tailrace.pipeline.history_rules import HistoryRule, Trait, WireRules
from tailrace.pipeline.messages import Json, Message, Opaque, ToolResult, Wire
from tailrace.pipeline.turn import Turn

_SERVER_CALLS = ("server_tool_use", "mcp_tool_use")


def _respell(message: Message, turn: Turn) -> Message:
    if message.wire is None:
        return message
    if is_whole_reply(own := own_fields(message, turn)):
        said = "left out a stored reply's own fields"
        if not turn.target.speaks(turn.request.wire) and turn.repair("wire_form", said):
            return with_fields(message, {"role": message.role, "content": own.get("content")}, turn)
    if message.wire.data.get("role") == message.role:
        return message
    return with_proper_role(message, message.role, turn)


def _note_running_calls(messages: Messages, turn: Turn) -> Messages:
    """Tell the pairing rule of the calls whose result says that more will follow."""
    turn.state[Trait.UNPAIRED_CALL] = {
        block.call_id
        for message in messages
        for block in message.blocks
        if type(block) is ToolResult and own_fields(block, turn).get("status") == "running"
    }
    return messages


def _drop_empty_system(messages: Messages, turn: Turn) -> Messages:
    return [
        message
        for message in messages
        if message.blocks
        or message.role != "system"
        or has_settings(own_fields(message, turn))
        or not turn.repair("empty_content", "dropped an empty message")
    ]


def _move_system(messages: Messages, turn: Turn) -> Messages:
    """Move the opening system messages to their field. It has no room for a message's settings."""
    opening = list(takewhile(lambda message: message.role == "system", messages))
    for position, message in enumerate(opening):
        if has_settings(own_fields(message, turn)):
            said = "moved a system message to the front, without its settings"
            if turn.profile.system_messages != "leading" or not turn.repair("system_moved", said):
                del opening[position:]
                break
            opening[position] = replace(message, wire=None)
    return [*move_system_to_its_field(opening, turn), *messages[len(opening) :]]


def _delay_system(messages: Messages, turn: Turn) -> Messages:
    """Put a later system message where it is taken: after the user's turn, before the reply."""
    if turn.profile.system_messages != "anywhere":
        return messages
    placed: list[Message] = []
    held: list[Message] = []
    last_role = ""
    for message in messages:
        if message.role == "system" and last_role and not own_fields(message, turn):
            held.append(message)
            continue
        if message.role in ("assistant", "system") and last_role != "assistant":
            placed += held
            held = []
        placed.append(message)
        last_role = last_role if message.role == "system" else message.role
    if held and last_role == "assistant":
        placed.append(Message.user("Continue."))
    placed += held
    said = "moved a system message behind the user's turn"
    return placed if placed != list(messages) and turn.repair("system_moved", said) else messages


def _answer_server_calls(messages: Messages, turn: Turn) -> Messages:
    """Close the server's own calls, which it finishes only until the user speaks again."""
    if turn.profile.unsigned_thinking:  # Only the server that checks signatures minds them.
        return messages
    fields = (own_fields(block, turn) for message in messages for block in message.blocks)
    answered = {str(own.get("tool_use_id")) for own in fields}
    last_prompt = max((n for n, message in enumerate(messages) if _is_prompt(message)), default=0)
    mended = list(messages)
    for position, message in enumerate(messages[:last_prompt]):
        blocks = message.blocks
        places = [n for n, b in enumerate(blocks) if type(b) is Opaque and b.kind in _SERVER_CALLS]
        calls = filter(None, (own_fields(blocks[place], turn) for place in places))
        results = [_failure(call) for call in calls if str(call.get("id")) not in answered]
        if results and message.role == "assistant":
            if turn.repair("call_unanswered", "answered a server-side call that had no result"):
                end = places[-1] + 1  # The caller's calls stay last, next to their results.
                mended[position] = replace(message, blocks=(*blocks[:end], *results, *blocks[end:]))
    return mended


def _is_prompt(message: Message) -> bool:
    return message.role == "user" and set(map(type, message.blocks)) != {ToolResult}


def _failure(call: Json) -> Opaque:
    result: Json = {"tool_use_id": call.get("id")}
    if call.get("type") == "mcp_tool_use":
        result |= {"type": "mcp_tool_result", "is_error": True, "content": INTERRUPTED}
    else:
        kind = re.sub("_tool_(regex|bm25)$", "", str(call.get("name"))) + "_tool_result"
        result |= {"type": kind, "content": {"type": f"{kind}_error", "error_code": "unavailable"}}
    return Opaque(result["type"], Wire("anthropic", result))


def _trim_prefill(messages: Messages, turn: Turn) -> Messages:
    is_taken = turn.profile.unsigned_thinking and turn.profile.space_after_prefill
    return messages if is_taken else trim_prefill(messages, turn)


RULES = WireRules(
    before=(
        each_message(_respell),
        HistoryRule(_drop_empty_system, Trait.BLANK),
        HistoryRule(_note_running_calls, Trait.UNPAIRED_CALL | Trait.UNUSUAL_BLOCK),
    ),
    after=(
        HistoryRule(_move_system, Trait.SYSTEM_MESSAGE),
        HistoryRule(_delay_system, Trait.SYSTEM_MESSAGE),
        HistoryRule(open_with_user, Trait.SYSTEM_MESSAGE),
        HistoryRule(_answer_server_calls, Trait.UNUSUAL_BLOCK),
        HistoryRule(_trim_prefill),
    ),
)
