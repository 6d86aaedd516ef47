"""Makes the roles, and their order, acceptable."""

from collections.abc import Iterator
from itertools import groupby

from msgspec.structs import replace

from tailrace.pipeline.messages import (
    SYSTEM_ROLES,
    Block,
    Message,
    Text,
    Thinking,
    ToolCall,
    ToolResult,
    system_prompt_length,
)
from tailrace.pipeline.turn import Turn
from tailrace.stages.rewriting import Messages, has_results, with_blocks

_OPENING = Message.user("(The earlier conversation is omitted.)")
_BRIDGE = Message.assistant("I have the tool results.")
_CONTINUE = Message.user("Continue.")


def move_misplaced_blocks(messages: Messages, turn: Turn) -> Messages:
    """Move or drop blocks that no provider takes under their message's role."""
    placed: list[Message] = []
    for message in messages:
        if message.role in SYSTEM_ROLES:
            said = "dropped reasoning or a call from a system message"
            kept = [b for b in message.blocks if not isinstance(b, Thinking | ToolCall)]
            if len(kept) < len(message.blocks) and turn.repair("block_dropped", said):
                message = with_blocks(message, kept)
        if message.role in ("user", "tool") or ToolResult not in map(type, message.blocks):
            placed.append(message)
        elif turn.repair("result_moved", "gave a result a message of its own"):
            placed += _split_at_results(message)
        else:
            placed.append(message)
    return placed


def _split_at_results(message: Message) -> Iterator[Message]:
    """Take results out of an assistant's message, where some runtimes store them."""
    for is_result, run in groupby(message.blocks, lambda block: type(block) is ToolResult):
        blocks = tuple(run)
        yield Message("tool", blocks) if is_result else replace(message, blocks=blocks)


def place_system_messages(messages: Messages, turn: Turn) -> Messages:
    profile = turn.profile
    positions = [n for n, message in enumerate(messages) if message.role in SYSTEM_ROLES]
    placed = list(messages)
    is_callers = turn.target.speaks(turn.request.wire)
    keeps_developer = is_callers if profile.developer_role is None else profile.developer_role
    for position in positions:
        message = placed[position]
        if profile.system_messages == "none":
            if turn.repair("system_moved", "sent a system message as the user's"):
                placed[position] = replace(message, role="user")
        elif message.role == "developer" and not keeps_developer:
            if turn.repair("developer_role", "sent a developer message as a system message"):
                placed[position] = replace(message, role="system")

    if profile.system_messages in ("anywhere", "none"):
        return placed
    lead = next((n for n, position in enumerate(positions) if n != position), len(positions))
    late = set(positions[lead:])
    if profile.system_messages == "as_given":
        late = {position for position in late if not turn.target.speaks(placed[position].wire)}
    elif profile.system_messages == "after_user":
        for position in positions[lead:]:
            before = placed[position - 1]
            if before.role != "assistant" and not has_results(before) and position - 1 not in late:
                late.remove(position)
    merge = profile.system_messages == "single" and len(positions) > 1
    if not (late or merge) or not turn.repair("system_moved", "moved system messages to the front"):
        return placed
    front = [*placed[:lead], *(placed[position] for position in sorted(late))]
    rest = [message for n, message in enumerate(placed) if n >= lead and n not in late]
    return [_merged(front, turn), *rest] if merge else [*front, *rest]


def _merged(messages: list[Message], turn: Turn) -> Message:
    first = messages[0]
    if len(messages) == 1:
        return first
    cache = next((message.cache for message in reversed(messages) if message.cache), None)
    if first.role != "assistant":
        return replace(first, blocks=tuple(b for m in messages for b in m.blocks), cache=cache)
    blocks: list[Block] = []
    for message in messages:
        # The pieces of one reply are sent run together, so those of two need a gap.
        if message.text and Text in map(type, blocks[-1:]):
            blocks.append(Text("\n\n"))
        blocks += message.blocks
    # Whoever wrote them, what is left of these turns is valid for the target.
    return Message(
        first.role, tuple(blocks), turn.target.origin, "stop", wire=first.wire, cache=cache
    )


def repeat_resumptions(messages: Messages, turn: Turn) -> Messages:
    """Put back the request to continue that stood between two replies in a row."""
    if turn.profile.prefill:
        return messages
    resumed: list[Message] = []
    for message in messages:
        if message.role == "assistant" and message.origin is not None:
            resumed += _resumption(resumed, turn)
        resumed.append(message)
    return resumed


def _resumption(messages: Messages, turn: Turn) -> Messages:
    """Return the request to continue that the last reply needs. A paused one needs none."""
    if not messages or messages[-1].role != "assistant":
        return ()
    last = messages[-1]
    is_prose = all(isinstance(block, Text | Thinking) for block in last.blocks)
    is_paused = not is_prose and (last.origin is None or last.finish == "other")
    said = "asked the model to continue, as it takes no prefill"
    return (_CONTINUE,) if not is_paused and turn.repair("role_order", said) else ()


def order_roles(messages: Messages, turn: Turn) -> Messages:
    profile = turn.profile
    if profile.user_turn != "optional" or profile.alternating_roles:
        messages = _with_opening(messages, turn)
    if not profile.user_after_result:
        messages = _with_bridges(messages, turn)
    if profile.alternating_roles:
        messages = _alternating(messages, turn)
    if not profile.prefill and (resumption := _resumption(messages, turn)):
        messages = [*messages, *resumption]
    if _has_no_turn(messages, turn) and turn.repair("role_order", "opened with a user turn"):
        messages = [*messages, _CONTINUE]
    return messages


def _has_no_turn(messages: Messages, turn: Turn) -> bool:
    """Say whether there is nothing to answer. System messages that must lead do not count."""
    if not messages:
        return bool(turn.request.messages) and not turn.request.continues
    leading = turn.profile.system_messages == "leading"
    return leading and all(message.role in SYSTEM_ROLES for message in messages)


def _with_opening(messages: Messages, turn: Turn) -> Messages:
    start = system_prompt_length(messages)
    end = next((n for n in range(start, len(messages)) if messages[n].role != "assistant"), None)
    opening = messages[start:end]
    if turn.profile.alternating_roles or turn.profile.user_turn == "first":
        lacking = bool(opening)
    elif turn.profile.user_turn == "required":
        lacking = not any(message.role == "user" for message in messages)
    else:
        lacking = any(type(block) is ToolCall for message in opening for block in message.blocks)
    if (
        lacking
        and not turn.request.continues
        and turn.repair("role_order", "opened with a user turn")
    ):
        return [*messages[:start], _OPENING, *messages[start:]]
    return messages


def _with_bridges(messages: Messages, turn: Turn) -> Messages:
    said = "put an assistant turn between a tool's result and the user's message"
    bridged: list[Message] = []
    for message in messages:
        if message.role == "user" and has_results(message):
            rest = tuple(block for block in message.blocks if type(block) is not ToolResult)
            if rest and turn.repair("role_order", said):
                results = tuple(block for block in message.blocks if type(block) is ToolResult)
                bridged += (Message("tool", results), _BRIDGE)
                message = replace(message, blocks=rest)
        elif message.role == "user" and bridged and has_results(bridged[-1]):
            if turn.repair("role_order", said):
                bridged.append(_BRIDGE)
        bridged.append(message)
    return bridged


def _alternating(messages: Messages, turn: Turn) -> Messages:
    joined: list[Message] = []
    for role, group in groupby(messages, lambda message: message.role):
        run = list(group)
        merge = role in ("user", "assistant") and len(run) > 1
        said = "merged neighbouring messages of one role"
        joined += [_merged(run, turn)] if merge and turn.repair("role_order", said) else run
    return joined
