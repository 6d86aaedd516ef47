"""What the protocols' own rules of history repair share.

A message that a rule replaces is written from its typed fields, in the protocol's proper form. So
a rule for a wrong spelling has only to take that spelling out of the message's `wire`.
"""

from collections.abc import Callable, Sequence
from typing import TypeVar

from msgspec.structs import replace

from tailrace.adapters.protocols.parts import SystemField
from tailrace.pipeline.history_rules import HistoryRule, Trait
from tailrace.pipeline.messages import Block, Json, Message, Text, Wire
from tailrace.pipeline.turn import Turn

Messages = Sequence[Message]
Holder = TypeVar("Holder", bound=Message | Block)


def each_message(mend: Callable[[Message, Turn], Message]) -> HistoryRule:
    """Make a rule of a function that mends how one message is spelled."""

    def mend_each(messages: Messages, turn: Turn) -> Messages:
        mended = list(messages)
        for position, message in enumerate(messages):
            if (wire := message.wire) is not None:
                if "role" not in wire.data and "parts" not in wire.data:
                    continue  # It has some fields, but no spelling of its own.
            elif len(message.blocks) == 1 and not ((wire := message.blocks[0].wire) and wire.data):
                continue
            mended[position] = mend(message, turn)
        return mended

    return HistoryRule(mend_each, Trait.WIRE_FIELDS)


def own_fields(holder: Message | Block, turn: Turn) -> Json:
    """Return the fields of a message or a block, if they are in the target's protocol."""
    wire = holder.wire
    return wire.data if wire is not None and wire.protocol == turn.target.protocol else {}


def with_fields(holder: Holder, fields: Json, turn: Turn) -> Holder:
    return replace(holder, wire=Wire(turn.target.protocol, fields))


def with_proper_role(holder: Holder, role: str, turn: Turn) -> Holder:
    """Respell the role in the fields of a message, or of a block that is an item of its own."""
    own = own_fields(holder, turn)
    if own.get("role", role) == role or not turn.repair("wire_form", "respelled a role"):
        return holder
    return with_fields(holder, {**own, "role": role}, turn)


def move_system_to_its_field(messages: Messages, turn: Turn) -> Messages:
    """Mend a system message that opens the history of a protocol with a field for it."""
    for position, message in enumerate(messages[:2]):
        if message.role != "system":
            break
        own = own_fields(message, turn)
        if own and not isinstance(own, SystemField):
            if turn.repair("system_moved", "moved the system prompt to its own field"):
                return [
                    *messages[:position],
                    replace(message, wire=None),
                    *messages[position + 1 :],
                ]
    return messages


def open_with_user(messages: Messages, turn: Turn) -> Messages:
    """Give a history of nothing but system messages something to answer."""
    if messages and all(message.role == "system" for message in messages):
        if turn.repair("role_order", "opened with a user turn"):
            return [*messages, Message.user("Continue.")]
    return messages


def trim_refused_prefill(messages: Messages, turn: Turn) -> Messages:
    """Trim a prefill, unless the model takes one that ends in whitespace."""
    return messages if turn.profile.space_after_prefill else trim_prefill(messages, turn)


def trim_prefill(messages: Messages, turn: Turn) -> Messages:
    if not messages or messages[-1].role != "assistant":
        return messages
    blocks, is_trimmed = list(messages[-1].blocks), False
    while blocks and type(last := blocks[-1]) is Text and last.text[-1:].isspace():
        blocks[-1:] = [replace(last, text=text)] if (text := last.text.rstrip()) else []
        is_trimmed = True
    if not is_trimmed or not turn.repair("wire_form", "trimmed the end of a prefill"):
        return messages
    return [*messages[:-1], replace(messages[-1], blocks=tuple(blocks))]


def body_field(key: str, turn: Turn, default: object = None) -> object:
    """Return a field that has no typed home, as the request will have it."""
    request = turn.request
    if request.extra and key in request.extra:
        return request.extra[key]
    is_own = request.wire is not None and request.wire.protocol == turn.target.protocol
    return request.wire.data.get(key) if is_own and request.wire else default
