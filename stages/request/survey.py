"""Finds a history's traits in one pass, so that the rules they do not concern can be skipped.

It decides nothing about what is a fault. It runs on every message of every request, which is why
the usual cases are spelled out inline.
"""

from tailrace.pipeline.history_rules import Trait
from tailrace.pipeline.jsontext import has_lone_surrogates
from tailrace.pipeline.messages import File, Image, Message, Text, Thinking, ToolCall, ToolResult
from tailrace.pipeline.turn import Turn
from tailrace.stages.request.call_ids import CallIds

# As plain numbers, since combining flags is slow.
_WIRE = Trait.WIRE_FIELDS.value
_FOREIGN = Trait.FOREIGN_REPLY.value
_THINKING = Trait.THINKING.value
_UNSIGNED = Trait.UNSIGNED_THINKING.value
_MEDIA = Trait.MEDIA.value
_UNUSUAL = Trait.UNUSUAL_BLOCK.value
_SYSTEM = Trait.SYSTEM_MESSAGE.value
_BLANK = Trait.BLANK.value
_BROKEN = Trait.BROKEN_CALL.value
_UNPAIRED = Trait.UNPAIRED_CALL.value
_IN_A_ROW = Trait.REPLIES_IN_A_ROW.value
_SURROGATE = Trait.LONE_SURROGATE.value


def traits_of(messages: tuple[Message, ...], turn: Turn) -> Trait:
    """Survey a history. Several stages ask about the same one, which is looked at once."""
    latest: tuple[object, Trait] | None = turn.state.get(traits_of)
    if latest is None or latest[0] is not messages:
        latest = turn.state[traits_of] = messages, Trait(_survey(messages, turn))
    return latest[1]


def _survey(messages: tuple[Message, ...], turn: Turn) -> int:
    found = 0
    own_origin, protocol = turn.target.origin, turn.target.protocol
    takes_unsigned = turn.target.profile.unsigned_thinking
    waiting: set[str] = set()
    call_ids: list[str] = []
    unchecked: list[object] = [call_ids]  # What could hold half of a surrogate pair.
    after_reply = False
    for message in messages:
        role, blocks, wire = message.role, message.blocks, message.wire
        if wire is not None:
            if wire.protocol != protocol and role == "assistant":
                found |= _FOREIGN
            if wire.data:
                found |= _WIRE
                unchecked.append(wire.data)
            else:
                wire = None
        if not blocks:
            found |= _BLANK | (_UNPAIRED if waiting else 0)
        if role == "assistant":
            if waiting or after_reply:
                found |= (_UNPAIRED if waiting else 0) | (_IN_A_ROW if after_reply else 0)
            after_reply = True
            if message.origin is not None and message.origin != own_origin:
                found |= _FOREIGN
            for block in blocks:
                if block.wire is not None:
                    if block.wire.protocol != protocol:
                        found |= _FOREIGN
                    if wire is None and block.wire.data:
                        found |= _WIRE
                        unchecked.append(block.wire.data)
                if type(block) is Text:
                    if not (text := block.text) or text.isspace():
                        found |= _BLANK
                    elif not text.isascii():
                        unchecked.append(text)
                elif type(block) is ToolCall:
                    if not (block.complete and block.name and block.name.isascii()):
                        found |= _BROKEN
                        unchecked.append(block)
                    if (call_id := block.id) in waiting:
                        found |= _UNPAIRED
                    waiting.add(call_id)
                    call_ids.append(call_id)
                    unchecked.append(block.arguments)
                elif type(block) is Thinking:
                    found |= _THINKING | _BLANK if block is blocks[-1] else _THINKING
                    if block.tags or not (block.signature or (block.channel and takes_unsigned)):
                        found |= _UNSIGNED
                    unchecked.append(block)
                else:
                    found |= _UNUSUAL
                    unchecked.append(block)
            continue
        after_reply = False
        if role != "user" and role != "tool":
            found |= _SYSTEM if all(type(block) is Text for block in blocks) else _SYSTEM | _UNUSUAL
        for block in blocks:
            if wire is None and block.wire is not None and block.wire.data:
                found |= _WIRE
                unchecked.append(block.wire.data)
            if type(block) is ToolResult:
                if block.call_id in waiting:
                    waiting.remove(block.call_id)
                else:
                    found |= _UNPAIRED
                    unchecked.append(block.call_id)
                if len(block.blocks) != 1 or type(only := block.blocks[0]) is not Text:
                    found |= _traits_of_result(block)
                    unchecked.append(block.blocks)
                    continue
                text = only.text
            else:
                if waiting:
                    found |= _UNPAIRED
                if type(block) is not Text:
                    found |= _MEDIA if isinstance(block, Image | File) else _UNUSUAL
                    unchecked.append(block)
                    continue
                text = block.text
            if not text or text.isspace():
                found |= _BLANK
            elif not text.isascii():
                unchecked.append(text)
    if waiting or "" in call_ids or not CallIds(turn.profile).accept(call_ids):
        found |= _UNPAIRED
    return found | (_SURROGATE if has_lone_surrogates(unchecked) else 0)


def _traits_of_result(result: ToolResult) -> int:
    if any(type(block) is not Text for block in result.blocks):
        return _UNUSUAL
    is_blank = not result.blocks or any(
        not b.text.strip() for b in result.blocks if type(b) is Text
    )
    return _BLANK if is_blank else 0
