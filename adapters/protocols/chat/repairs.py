"""The rules for faults that only the chat form of a history can have."""

from msgspec.structs import replace

from tailrace.adapters.protocols.chat.fields import REASONING_FIELDS
from tailrace.adapters.protocols.chat.messages import CONTENT_STAND_INS, reasoning_field
from tailrace.adapters.protocols.chat.request import CODEC
from tailrace.adapters.protocols.fields import lookup, merged, without
from tailrace.adapters.protocols.parts import CALL_PARTS, arguments_text
from tailrace.adapters.protocols.repairs import (
    Messages,
    body_field,
    each_message,
    own_fields,
    trim_refused_prefill,
    with_fields,
    with_proper_role,
)
from tailrace.pipeline.history_rules import HistoryRule, Trait, WireRules
from tailrace.pipeline.messages import Block, Message, Opaque, Text, Thinking, ToolCall, ToolResult
from tailrace.pipeline.turn import Turn

_NOT_TEXT = frozenset((dict, int, float, bool))


def _allow_continuing(messages: Messages, turn: Turn) -> Messages:
    """Take a request to continue the last message as proof that this server takes a prefill."""
    if not turn.profile.prefill and body_field("continue_final_message", turn) is True:
        turn.profile = replace(turn.profile, prefill=True, empty_content=True)
    return messages


def _stays(is_taken: bool, turn: Turn) -> bool:
    """Say whether a doubtful form is left alone. A request composed here takes the safe one."""
    return is_taken and turn.target.speaks(turn.request.wire)


def _takes_null(turn: Turn) -> bool:
    return _stays(turn.profile.null_content and turn.profile.empty_content, turn)


def _respell(message: Message, turn: Turn) -> Message:
    """Put calls, results and reasoning where they belong, and make text of what should be text."""
    if message.wire is None:
        return _respell_result(message, turn) if len(message.blocks) == 1 else message
    own = own_fields(message, turn)
    content = own.get("content")
    if own.get("role") != message.role:
        message = with_proper_role(message, message.role, turn)
    if type(content) is str and content and len(own) == 2:
        return message
    if type(content) is list:
        if message.role == "assistant":
            message = _without_foreign_parts(message, turn)
        elif any(own_fields(b, turn).get("type") == "tool_result" for b in message.blocks):
            if turn.repair("wire_form", "moved results out of a user message's content"):
                blocks = (
                    replace(b, wire=None) if type(b) is ToolResult else b for b in message.blocks
                )
                message = replace(message, blocks=tuple(blocks))
    elif type(content) in _NOT_TEXT and turn.repair("wire_form", "made content text"):
        message = with_fields(message, own_fields(message, turn) | {"content": message.text}, turn)
    if not content and own.get("refusal") and not turn.profile.empty_content:
        message = _with_refusal_as_content(message, turn)
    if own.get("tool_calls") and not _stays(turn.profile.object_arguments, turn):
        return _with_text_arguments(message, turn)
    return message


def _respell_result(message: Message, turn: Turn) -> Message:
    """Respell a tool's message, whose fields are its result's."""
    result = message.blocks[0]
    if type(result) is not ToolResult or "role" not in (own := own_fields(result, turn)):
        return message
    content = own.get("content")
    if type(content) is str and own["role"] == "tool":
        return message
    mended = with_proper_role(result, "tool", turn)
    is_refused = content is None and not _takes_null(turn)
    is_null = is_refused and turn.repair("empty_content", "replaced null content")
    if is_null or (type(content) in _NOT_TEXT and turn.repair("wire_form", "made content text")):
        mended = with_fields(mended, own_fields(mended, turn) | {"content": result.text}, turn)
    return message if mended is result else replace(message, blocks=(mended,))


def _without_foreign_parts(message: Message, turn: Turn) -> Message:
    def is_foreign(block: Block) -> bool:
        kind = own_fields(block, turn).get("type")
        if type(block) is Thinking:
            is_native = kind == "thinking" and turn.profile.thinking_parts
            return not (kind is None or is_native or _stays(turn.profile.foreign_parts, turn))
        return type(block) is ToolCall and kind in CALL_PARTS

    moved = list(filter(is_foreign, message.blocks))
    said = "moved reasoning and calls out of an assistant message's content"
    if not moved or not turn.repair("wire_form", said):
        return message
    kept = [block for block in message.blocks if not is_foreign(block)]
    thought = "".join(block.text for block in moved if type(block) is Thinking)
    if thought and not any(type(b) is Thinking and b.text and not b.wire for b in kept):
        kept = [b for b in kept if type(b) is not Thinking or b.wire]
        kept.insert(0, Thinking(thought, channel="reasoning_content"))
    ids = {block.id for block in kept if type(block) is ToolCall}
    kept += [replace(b, wire=None) for b in moved if type(b) is ToolCall and b.id not in ids]
    return replace(message, blocks=tuple(kept))


def _with_refusal_as_content(message: Message, turn: Turn) -> Message:
    own = own_fields(message, turn)
    said = "sent a refusal as its message's content"
    if type(own["refusal"]) is not str or not turn.repair("empty_content", said):
        return message
    kept = [b for b in message.blocks if not (type(b) is Opaque and b.kind == "refusal")]
    blocks = (*(block for block in kept if type(block) is not Text), Text(own["refusal"]))
    return with_fields(replace(message, blocks=blocks), without(own, "refusal"), turn)


def _with_text_arguments(message: Message, turn: Turn) -> Message:
    blocks = list(message.blocks)
    for position, call in enumerate(blocks):
        if type(call) is ToolCall and "function" in (own := own_fields(call, turn)):
            if type(lookup(own, "function", "arguments")) is not str:
                if turn.repair("stored_call_mended", "wrote a call's arguments as JSON text"):
                    fields = merged(own, {"function": {"arguments": arguments_text(call)}})
                    blocks[position] = with_fields(call, fields, turn)
                    message = replace(message, blocks=tuple(blocks))
    return message


def _with_content_or_calls(message: Message, turn: Turn) -> Message:
    own = own_fields(message, turn)
    if own.get("tool_calls") or "role" not in own:
        return message
    if own.get("tool_calls") == [] and not _stays(turn.profile.empty_calls, turn):
        if turn.repair("wire_form", "removed an empty list of calls"):
            message = with_fields(message, own := without(own, "tool_calls"), turn)
    if own.get("content") is None and not any(map(own.get, CONTENT_STAND_INS)):
        # A system message may carry something else, such as tools.
        is_taken = _takes_null(turn) or (message.role == "system" and turn.profile.null_content)
        if not is_taken and turn.repair("empty_content", "replaced null content"):
            message = with_fields(message, {**own, "content": ""}, turn)
    return message


def _drop_refused_fields(messages: Messages, turn: Turn) -> Messages:
    if not turn.profile.refused_fields:
        return messages
    return [_without_refused_fields(message, turn) for message in messages]


def _without_refused_fields(message: Message, turn: Turn) -> Message:
    own = own_fields(message, turn)
    for field in turn.profile.refused_fields:
        carried = [b for b in message.blocks if _field_of(b, message, turn) == field]
        said = f"the target refuses {field}"
        if not (field in own or carried) or not turn.repair("reasoning_dropped", said):
            continue
        if field in own:
            message = with_fields(message, own := without(own, field), turn)
        # Reasoning that the message has under another name too stays under that one.
        other = next((name for name in REASONING_FIELDS if own.get(name)), None)
        kept = [replace(b, channel=other) for b in carried] if other else []
        rest = [b for b in message.blocks if _field_of(b, message, turn) != field]
        message = replace(message, blocks=(*kept, *rest))
    return message


def _field_of(block: Block, message: Message, turn: Turn) -> str:
    """Name the field in which a block of thinking will go. Tags go back into the content."""
    if type(block) is not Thinking or (block.tags and turn.allows("think_tag_rejoined")):
        return ""
    return reasoning_field(block, message, turn.profile)


def _supply_reasoning(messages: Messages, turn: Turn) -> Messages:
    filler = turn.profile.reasoning_filler
    if filler is None or not _thinks(turn):
        return messages
    # Call turns are known to need it. A client that dropped it there drops it everywhere.
    on_every_turn = turn.source.wire is None
    supplied = list(messages)
    for position, message in enumerate(messages):
        if message.role != "assistant":
            continue
        has_calls = any(type(b) is ToolCall or getattr(b, "call_id", "") for b in message.blocks)
        thoughts = [
            b for b in message.blocks if type(b) is Thinking and _field_of(b, message, turn)
        ]
        text = "".join([block.text for block in thoughts])
        is_there = thoughts and _field_of(thoughts[0], message, turn) == "reasoning_content"
        if not (has_calls or on_every_turn) or (is_there and (text or not (has_calls and filler))):
            continue
        if turn.repair("reasoning_supplied", "supplied reasoning_content"):
            on_every_turn = True
            rest = (block for block in message.blocks if not _field_of(block, message, turn))
            thought = Thinking(text or filler, channel="reasoning_content")
            supplied[position] = replace(message, blocks=(thought, *rest))
    return supplied


def _thinks(turn: Turn) -> bool:
    request, profile = turn.request, turn.profile
    own = request.wire.data if request.wire and request.wire.protocol == "chat" else {}
    body = merged(own, request.extra or {})
    if profile.thinking_style == "switch":  # These vendors ignore the other spellings.
        body = {"thinking": body.get("thinking")}
    if (switch := CODEC.thinking_switch(body)) is not None:
        return switch
    is_set_here = request.thinking is not None and request.wire is None
    is_controlled = is_set_here and profile.thinking_style != "none"
    return request.thinking != "off" if is_controlled else profile.thinks_by_default


RULES = WireRules(
    before=(
        HistoryRule(_allow_continuing),
        each_message(_respell),
        HistoryRule(_drop_refused_fields, Trait.WIRE_FIELDS | Trait.THINKING),
    ),
    after=(
        each_message(_with_content_or_calls),
        HistoryRule(_supply_reasoning),
        HistoryRule(trim_refused_prefill),
    ),
)
