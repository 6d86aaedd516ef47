"""The rules for faults that only the Responses form of a history can have.

Most concern the ids that link items. An item is a block of the model's or a tool's message, or a
whole message of the caller's.
"""

from collections.abc import Callable, Iterator
from copy import deepcopy
from functools import partial
from itertools import groupby
from operator import is_
from typing import Any

from msgspec.structs import replace

from tailrace.adapters.protocols.fields import lookup, without
from tailrace.adapters.protocols.parts import INTERRUPTED, arguments_text, has_part_of
from tailrace.adapters.protocols.repairs import (
    Messages,
    body_field,
    own_fields,
    with_fields,
    with_proper_role,
)
from tailrace.adapters.protocols.responses.items import is_commentary
from tailrace.adapters.protocols.responses.messages import (
    OUTPUTS,
    is_callers,
    is_parts,
    is_reference,
)
from tailrace.pipeline.history_rules import HistoryRule, Trait, WireRules
from tailrace.pipeline.messages import (
    Block,
    Json,
    Message,
    Opaque,
    Text,
    Thinking,
    ToolCall,
    ToolResult,
    Wire,
)
from tailrace.pipeline.turn import Turn

Item = Message | Block
_ITEM_ROLES = ("assistant", "tool")
_INPUT_PARTS = ("input_text", "text")
# The built-in tools that the caller runs, and how each reports a failure.
_BUILT_IN_FAILURES: dict[str, Json | None] = {
    "apply_patch_call": {"status": "failed", "output": INTERRUPTED},
    "shell_call": {
        "output": [
            {"stdout": "", "stderr": INTERRUPTED, "outcome": {"type": "exit", "exit_code": 130}}
        ]
    },
    "local_shell_call": None,
    "computer_call": None,
}


def _items_of(messages: Messages) -> list[Item]:
    return [
        item
        for message in messages
        for item in (message.blocks if message.role in _ITEM_ROLES else (message,))
    ]


def _edited(messages: Messages, edit: Callable[[Any], list[Any] | None], step: int = 1) -> Messages:
    """Put what `edit` returns, if not None, in each item's place. A `step` of -1 goes backwards."""
    edits = list(map(edit, _items_of(messages)[::step]))[::step]
    if edits.count(None) == len(edits):
        return messages
    edited: list[Message] = []
    left = iter(edits)
    for message in messages:
        items: list[Any] = []
        for item in _items_of([message]):
            items += [item] if (new := next(left)) is None else new
        if message.role not in _ITEM_ROLES:
            edited += items
        elif len(items) == len(message.blocks) and all(map(is_, items, message.blocks)):
            edited.append(message)
        elif items:
            edited.append(replace(message, blocks=tuple(items)))
    return edited


def _id_of(item: Item) -> str:
    wire = item.wire
    return str(wire.data.get("id") or "") if wire and wire.protocol == "responses" else ""


def _without_id(item: Item, turn: Turn) -> Item:
    return with_fields(item, without(own_fields(item, turn), "id"), turn)


def _is_the_models(item: Item) -> bool:
    if isinstance(item, Opaque):
        return not is_callers(item.kind)
    return not isinstance(item, Message | ToolResult)


def _respell(messages: Messages, turn: Turn) -> Messages:
    respelled = list(messages)
    for position, message in enumerate(messages):
        if message.role not in _ITEM_ROLES:
            if message.wire is not None and message.wire.data.get("role") != message.role:
                respelled[position] = with_proper_role(message, message.role, turn)
            continue
        for block in message.blocks:
            if block.wire is not None and not _is_proper(block.wire.data):
                blocks = [_respelled(block, turn) for block in message.blocks]
                if not all(map(is_, blocks, message.blocks)):
                    respelled[position] = replace(message, blocks=tuple(blocks))
                break
    return respelled


def _is_proper(item: Json) -> bool:
    """Recognise the usual items. For any other, `_respelled` decides."""
    kind = item.get("type")
    if kind == "function_call":
        return type(item.get("arguments")) is str
    if kind == "message" and item.get("role") == "assistant":
        return not has_part_of(item.get("content"), _INPUT_PARTS)
    return not item or kind == "reasoning" or type(item.get("output")) is str


def _respelled(item: Block, turn: Turn) -> Block:
    own = own_fields(item, turn)
    if type(item) is ToolCall:
        if own.get("type") == "function_call" and type(own.get("arguments")) is not str:
            if turn.repair("stored_call_mended", "wrote a call's arguments as JSON text"):
                return with_fields(item, {**own, "arguments": arguments_text(item)}, turn)
    elif type(item) is ToolResult and own.get("type") in OUTPUTS:
        if type(output := own.get("output")) is not str and not is_parts(output):
            if turn.repair("wire_form", "wrote a tool's output as text"):
                return with_fields(item, {**own, "output": item.text}, turn)
    elif type(item) is Text:
        item = with_proper_role(item, "assistant", turn)
        if "type" not in own and "role" in own and not turn.profile.untyped_items:
            if turn.repair("wire_form", "gave an assistant's item its type"):
                item = with_fields(item, {"type": "message", **own_fields(item, turn)}, turn)
        if turn.profile.foreign_parts and turn.target.speaks(turn.request.wire):
            return item
        parts = content if type(content := own.get("content")) is list else []
        if any(map(_is_input, parts)) and turn.repair("wire_form", "retyped an assistant's parts"):
            parts = [{**part, "type": "output_text"} if _is_input(part) else part for part in parts]
            return with_fields(item, own_fields(item, turn) | {"content": parts}, turn)
    return item


def _is_input(part: Any) -> bool:
    return lookup(part, "type") in _INPUT_PARTS


def _drop_repeats(messages: Messages, turn: Turn, *, paired: bool) -> Messages:
    """Send an item that was stored twice once, and a different one under the same id without it.

    Once calls have been `paired` with outputs, each of them has to stay.
    """
    if not turn.profile.checks_item_ids:
        return messages
    ids = list(filter(None, map(_id_of, _items_of(messages))))
    if len(set(ids)) == len(ids):
        return messages
    seen: dict[str, Item] = {}

    def edit(item: Item) -> list[Item] | None:
        item_id = _id_of(item)
        if item_id not in seen or not turn.repair("wire_form", "two items had the same id"):
            seen.update({item_id: item} if item_id else {})
            return None
        must_stay = paired and (type(item) is ToolCall or bool(getattr(item, "call_id", "")))
        is_repeat = item == seen[item_id] or is_reference(own_fields(item, turn))
        return [] if is_repeat and not must_stay else [_without_id(item, turn)]

    return _edited(messages, edit)


def _note_open_calls(messages: Messages, turn: Turn) -> Messages:
    """Tell the pairing rule of async calls, and of those whose output may be a stored item."""
    open_ids: set[str] = set()
    may_be_answered = False
    for item in reversed(_items_of(messages)):
        own = own_fields(item, turn)
        if is_reference(own):
            may_be_answered |= not _id_of(item).startswith(("rs_", "msg_"))
        elif own.get("call_id") and (may_be_answered or own.get("async") is True):
            open_ids.add(str(own["call_id"]))
    turn.state[Trait.UNPAIRED_CALL] = open_ids
    return messages


def _gather_calls(messages: Messages, turn: Turn) -> Messages:
    """Put what the model said between two calls of one step before the first of them."""
    if turn.profile.interleaved_calls:
        return messages
    gathered: list[Message] = []
    for role, group in groupby(messages, lambda message: message.role):
        run = list(group)
        blocks = [block for message in run for block in message.blocks if role == "assistant"]
        calls = [n for n, block in enumerate(blocks) if _is_call(block)]
        span = slice(calls[0], calls[-1]) if calls else slice(0)
        said = "moved a message from between two calls to before them"
        if Text in map(type, blocks[span]) and turn.repair("role_order", said):
            blocks[span] = sorted(blocks[span], key=_is_call)
            run = [replace(run[0], blocks=tuple(blocks))]
        gathered += run
    return gathered


def _is_call(item: Item) -> bool:
    return type(item) is ToolCall or (type(item) is Opaque and bool(item.call_id))


def _close_built_in_calls(messages: Messages, turn: Turn) -> Messages:
    """Answer a built-in tool's open call. One whose output cannot be an error is dropped."""
    answered = {*_answered_calls(messages, turn), *turn.state.get(Trait.UNPAIRED_CALL, ())}

    def edit(item: Item) -> list[Item] | None:
        if type(item) is not Opaque or item.kind not in _BUILT_IN_FAILURES:
            return None
        said = "closed a built-in tool's open call"
        if item.call_id in answered or not turn.repair("call_unanswered", said):
            return None
        if (failure := _BUILT_IN_FAILURES[item.kind]) is None:
            return []
        output = {"type": f"{item.kind}_output", "call_id": item.call_id, **deepcopy(failure)}
        return [item, Opaque(output["type"], Wire("responses", output))]

    return _edited(messages, edit)


def _answered_calls(messages: Messages, turn: Turn) -> Iterator[str]:
    for block in (block for message in messages for block in message.blocks):
        if type(block) is ToolResult:
            yield block.call_id
        elif type(block) is Opaque and is_callers(block.kind):
            own = own_fields(block, turn)
            yield str(own.get("call_id") or own.get("id"))


def _is_stored(turn: Turn) -> bool:
    return body_field("store", turn, default=False) is not False


def _drop_unreadable_reasoning(messages: Messages, turn: Turn) -> Messages:
    """Drop reasoning that the server cannot find, and the ids that would make it look."""
    if not turn.profile.checks_item_ids:
        return messages
    stored, unlinked = _is_stored(turn), False
    is_callers_body = turn.target.speaks(turn.request.wire)

    def edit(item: Item) -> list[Item] | None:
        nonlocal unlinked
        unlinked = unlinked and _is_the_models(item)
        if type(item) is Thinking and not item.tags:
            said = "dropped reasoning that was neither stored nor encrypted"
            # A caller's item without an id makes the server look for nothing.
            is_readable = item.signature or (stored if _id_of(item) else is_callers_body)
            unlinked = not is_readable and turn.repair("reasoning_dropped", said)
            return [] if unlinked else None
        is_suspect = unlinked or (type(item) is ToolCall and not _id_of(item).startswith("fc"))
        if is_suspect and isinstance(item, Text | ToolCall):
            if own_fields(item, turn).get("id") is not None:
                if unlinked or turn.repair("wire_form", "removed a call's foreign item id"):
                    return [_without_id(item, turn)]
        return None

    return _edited(messages, edit)


def _drop_dangling_reasoning(messages: Messages, turn: Turn) -> Messages:
    """Unlink or drop stored reasoning that has lost the item after it, which is known by its id."""
    if not turn.profile.checks_item_ids:
        return messages
    stored, is_ours = _is_stored(turn), turn.request.wire is None
    following: Item | None = None

    def edit(item: Item) -> list[Item] | None:
        nonlocal following
        if type(item) is Thinking and not item.tags and (is_ours or (stored and _id_of(item))):
            is_followed = following is not None and _is_the_models(following)
            has_link = following is not None and (_id_of(following) or not _id_of(item))
            said = "a reasoning item had lost the item that followed it"
            if not (is_followed and has_link) and turn.repair("reasoning_dropped", said):
                if not (is_followed and item.signature):
                    return []
                following = _without_id(item, turn)
                return [following]
        following = item
        return None

    return _edited(messages, edit, step=-1)


RULES = WireRules(
    is_commentary=is_commentary,
    before=(
        HistoryRule(_respell, Trait.WIRE_FIELDS),
        HistoryRule(partial(_drop_repeats, paired=False), Trait.WIRE_FIELDS),
        HistoryRule(_note_open_calls, Trait.UNPAIRED_CALL | Trait.UNUSUAL_BLOCK),
    ),
    after=(
        HistoryRule(_close_built_in_calls, Trait.UNUSUAL_BLOCK),
        HistoryRule(partial(_drop_repeats, paired=True), Trait.WIRE_FIELDS),
        HistoryRule(_drop_unreadable_reasoning, Trait.WIRE_FIELDS | Trait.THINKING),
        HistoryRule(_drop_dangling_reasoning, Trait.THINKING),
        HistoryRule(_gather_calls),
    ),
)
