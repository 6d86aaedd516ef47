"""Finds a history's traits in one pass, so that the rules they do not concern can be skipped.

It decides nothing about what is a fault. It runs on every message of every request, which is why
the usual cases are spelled out inline.
"""

from tailrace.pipeline.history_rules import Trait
from tailrace.pipeline.jsontext import has_lone_surrogates
from tailrace.pipeline.messages import File, Image, Message, Text, Thinking, ToolCall, ToolResult
from tailrace.pipeline.turn import Turn
from tailrace.stages.request.authorship import goes_on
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
    profile, takes_unsigned = turn.profile, turn.target.profile.unsigned_thinking
    waiting: set[object] = set()  # The ids of calls. One that has none goes by its name.
    call_ids: list[str] = []
    unchecked: list[object] = [call_ids]  # What could hold half of a surrogate pair.
    fields: list[object] = []  # The same, with a store's own objects, which may never be sent.
    last_reply: Message | None = None  # The message before, if it is the model's.
    ends_in_thinking = 0
    for message in messages:
        role, blocks, wire = message.role, message.blocks, message.wire
        if wire is not None:
            if wire.protocol != protocol and role == "assistant":
                found |= _FOREIGN
            if wire.data:
                found |= _WIRE
                if wire.protocol == protocol:  # Another's fields are not sent.
                    fields.append(wire.data)
            else:
                wire = None
        if not blocks:
            found |= _BLANK | (_UNPAIRED if waiting else 0)
        if role == "assistant":
            if last_reply is not None:
                found |= _IN_A_ROW
            if last_reply is not None and profile.joins_turns and goes_on(last_reply, message):
                if last_reply.blocks and type(last_reply.blocks[-1]) is Thinking:
                    ends_in_thinking -= 1
            elif waiting:
                found |= _UNPAIRED
            last_reply = message
            if message.origin is not None and message.origin != own_origin:
                found |= _FOREIGN
            for block in blocks:
                if block.wire is not None:
                    if block.wire.protocol != protocol:
                        found |= _FOREIGN
                    if wire is None and block.wire.data:
                        found |= _WIRE
                        fields.append(block.wire.data)
                if type(block) is Text:
                    if not (text := block.text) or text.isspace():
                        found |= _BLANK
                    elif not text.isascii():
                        unchecked.append(text)
                elif type(block) is ToolCall:
                    if not (block.complete and block.name and block.name.isascii()):
                        found |= _BROKEN
                        unchecked.append(block)
                    if (key := block.id or (block.name,)) in waiting:
                        found |= _UNPAIRED
                    waiting.add(key)
                    call_ids.append(block.id)
                    unchecked.append(block.arguments)
                elif type(block) is Thinking:
                    found |= _THINKING
                    ends_in_thinking += block is blocks[-1]
                    if block.tags or not (block.signature or (block.channel and takes_unsigned)):
                        found |= _UNSIGNED
                    unchecked.append(block)
                else:
                    found |= _UNUSUAL
                    unchecked.append(block)
            continue
        last_reply = None
        if role != "user" and role != "tool":
            found |= _SYSTEM if all(type(block) is Text for block in blocks) else _SYSTEM | _UNUSUAL
        for block in blocks:
            if wire is None and block.wire is not None and block.wire.data:
                found |= _WIRE
                fields.append(block.wire.data)
            if type(block) is ToolResult:
                if (key := block.call_id or (block.name,)) in waiting:
                    waiting.remove(key)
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
    lacks_ids = profile.call_ids != "optional" and "" in call_ids
    if waiting or lacks_ids or not CallIds(profile).accept(call_ids):
        found |= _UNPAIRED
    found |= _BLANK if ends_in_thinking else 0
    has_half = has_lone_surrogates(unchecked) or has_lone_surrogates(fields, skips_objects=True)
    return found | (_SURROGATE if has_half else 0)


def _traits_of_result(result: ToolResult) -> int:
    if any(type(block) is not Text for block in result.blocks):
        return _UNUSUAL
    is_blank = not result.blocks or any(
        not b.text.strip() for b in result.blocks if type(b) is Text
    )
    return _BLANK if is_blank else 0
