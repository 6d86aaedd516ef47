"""The rules for faults that only the Converse form of a history can have."""

from collections.abc import Iterator
from itertools import groupby
from typing import Any

from msgspec.structs import replace

from tailrace.adapters.protocols.bedrock.content import (
    SERVER_CALL,
    SERVER_RESULT,
    document_name,
    kind_of_media,
)
from tailrace.adapters.protocols.fields import lookup
from tailrace.adapters.protocols.repairs import (
    Messages,
    each_message,
    move_system_to_its_field,
    open_with_user,
    own_fields,
    trim_refused_prefill,
    with_proper_role,
)
from tailrace.pipeline.history_rules import HistoryRule, Trait, WireRules
from tailrace.pipeline.jsontext import dumps
from tailrace.pipeline.media import with_media
from tailrace.pipeline.messages import (
    Block,
    File,
    Image,
    Message,
    Opaque,
    Text,
    Thinking,
    ToolCall,
    ToolResult,
)
from tailrace.pipeline.turn import Turn

_EMPTY = Text("(empty)")
_ATTACHED = Text("See the attached document.")
_BRIDGE = Message.assistant("I have the tool results.")
_ANY_MEDIA = Trait.MEDIA | Trait.UNUSUAL_BLOCK


def _with(message: Message, blocks: list[Block]) -> Message:
    return message if tuple(blocks) == message.blocks else replace(message, blocks=tuple(blocks))


def _respell(message: Message, turn: Turn) -> Message:
    own = own_fields(message, turn)
    if type(own.get("content", [])) is not list and message.blocks:
        if turn.repair("wire_form", "made a list of a message's content"):
            message = replace(message, wire=None)
    role = "user" if message.role == "tool" else message.role
    return with_proper_role(message, role, turn)


def _drop_empty(messages: Messages, turn: Turn) -> Messages:
    """Drop the empty messages that other protocols take: a prefill, or a system message."""
    return [
        message
        for message in messages
        if message.blocks
        or _is_from_user(message)
        or not turn.repair("empty_content", "dropped an empty message")
    ]


def _open_with_user(messages: Messages, turn: Turn) -> Messages:
    return messages if turn.request.continues else open_with_user(messages, turn)


def _mend_tool_blocks(messages: Messages, turn: Turn) -> Messages:
    """Mend what is inside calls and results."""

    def mended(block: Block) -> Block:
        if type(block) is ToolCall:
            return _mend_call(block, turn)
        return _mend_result(block, turn) if type(block) is ToolResult else block

    return [_with(message, list(map(mended, message.blocks))) for message in messages]


def _mend_call(call: ToolCall, turn: Turn) -> ToolCall:
    if b'"":' not in dumps(call.arguments) or (named := _named(call.arguments)) == call.arguments:
        return call
    is_mended = turn.repair("stored_call_mended", "named an argument that had a blank name")
    return replace(call, arguments=named, raw="") if is_mended else call


def _named(value: Any) -> Any:
    if isinstance(value, dict):
        return {key or "(blank)": _named(inner) for key, inner in value.items()}
    return list(map(_named, value)) if isinstance(value, list) else value


def _mend_result(result: ToolResult, turn: Turn) -> ToolResult:
    blocks: list[Block] = []
    for block in result.blocks:
        if type(block) is Text:
            if not block.text.strip() and turn.repair("empty_content", "dropped blank text"):
                continue
            value = own_fields(block, turn).get("json", {})
            if type(value) is not dict or ('"":' in block.text and _named(value) != value):
                if turn.repair("wire_form", "sent a result's JSON as text"):
                    block = Text(block.text)
        blocks.append(block)
    own = own_fields(result, turn)
    content = own.get("toolResult", {}).get("content", [])
    if not blocks and (content or not own) and not result.is_error:
        blocks = [_EMPTY] if turn.repair("empty_content", "filled an empty result") else blocks
    if type(content) is not list and turn.repair("wire_form", "made a list of a result's content"):
        return replace(result, blocks=tuple(blocks), wire=None)
    return result if tuple(blocks) == result.blocks else replace(result, blocks=tuple(blocks))


def _mend_replies(messages: Messages, turn: Turn) -> Messages:
    """Leave out of the model's turns what it will not take back."""
    return [
        _with(message, list(_taken_back(message, turn))) if message.role == "assistant" else message
        for message in messages
    ]


def _taken_back(message: Message, turn: Turn) -> Iterator[Block]:
    taken, request = turn.profile.stored_reasoning, turn.request
    has_tools = request.tools or request.native_tools or not turn.profile.calls_need_tools
    for block in message.blocks:
        if type(block) is Thinking and not block.tags and taken != "any":
            if taken == "none" or block.redacted or (block.signature and not block.text.strip()):
                if turn.repair("reasoning_dropped", "dropped reasoning that the model refuses"):
                    continue
            elif _has_signature(block, turn):
                if turn.repair("reasoning_dropped", "dropped a signature"):
                    block = Thinking(block.text)
        elif isinstance(block, Image | File):
            if turn.repair("block_dropped", "dropped media from the model's own turn"):
                continue
        elif type(block) is Opaque and block.kind in (SERVER_CALL, SERVER_RESULT) and not has_tools:
            if turn.repair("block_dropped", "dropped the work of a tool that is not declared"):
                continue
        yield block


def _has_signature(block: Thinking, turn: Turn) -> bool:
    """The field itself is refused, so an empty one counts."""
    given = lookup(own_fields(block, turn), "reasoningContent", "reasoningText", "signature")
    return bool(block.signature) or given is not None


def _join_whitespace(messages: Messages, turn: Turn) -> Messages:
    """Add text that is only whitespace to the text before it, or else drop it."""
    mended = []
    for message in messages:
        blocks: list[Block] = []
        for block in message.blocks:
            is_blank = type(block) is Text and block.text.isspace()
            if not is_blank or not turn.repair("empty_content", "dropped blank text"):
                blocks.append(block)
            elif blocks and type(last := blocks[-1]) is Text and type(block) is Text:
                blocks[-1] = replace(last, text=last.text + block.text)
        mended.append(_with(message, blocks))
    return mended


def _is_from_user(message: Message) -> bool:
    return message.role in ("user", "tool")


def _gather_results(messages: Messages, turn: Turn) -> Messages:
    """Mark a caller's second message of results as ours, so that it is written into the first."""
    gathered = list(messages)
    for position, message in enumerate(messages[1:], 1):
        if message.wire and _is_from_user(messages[position - 1]) and own_fields(message, turn):
            if ToolResult in map(type, message.blocks):
                if turn.repair("result_moved", "put results beside their calls"):
                    gathered[position] = replace(message, wire=None)
    return gathered


def _kinds_of_media(run: list[Message]) -> set[str]:
    blocks = (block for message in run for block in message.blocks)
    return {kind_of_media(block)[0] for block in blocks if isinstance(block, File)}


def _place_files(messages: Messages, turn: Turn) -> Messages:
    """Give a document the text that must be beside it, and part files from results if need be."""
    placed: list[Message] = []
    for is_users, group in groupby(messages, _is_from_user):
        run = list(group)
        kinds = _kinds_of_media(run) if is_users else set()
        if kinds & {"document", "video"} and not turn.profile.files_after_results:
            results = tuple(b for m in run for b in m.blocks if type(b) is ToolResult)
            said = "put an assistant turn between a tool's result and the user's files"
            if results and turn.repair("role_order", said):
                placed += (Message("tool", results), _BRIDGE)
                run = [_with(m, [b for b in m.blocks if type(b) is not ToolResult]) for m in run]
                run = [message for message in run if message.blocks]
        if "document" in kinds and not any(type(b) is Text for m in run for b in m.blocks):
            if turn.repair("empty_content", "put text beside a document"):
                run[-1] = _with(run[-1], [*run[-1].blocks, _ATTACHED])
        placed += run
    return placed


def _name_documents(messages: Messages, turn: Turn) -> Messages:
    """Give each document a name that is allowed, and that no earlier one has."""
    #: The names so far, each with the last number that a repeat of it was given.
    taken: dict[str, int] = {}

    def named(media: Image | File) -> Block:
        if kind_of_media(media)[0] != "document":
            return media
        name = base = document_name(media.name)
        while name in taken:
            taken[base] += 1
            name = f"{base[:180].rstrip()} ({taken[base]})"
        taken[name] = 1
        sent = media.name if own_fields(media, turn) else base
        is_mended = name != sent and turn.repair("wire_form", "renamed a document")
        return replace(media, name=name) if is_mended else media

    return with_media(messages, named)


RULES = WireRules(
    before=(
        each_message(_respell),
        HistoryRule(_mend_replies, Trait.THINKING | Trait.UNUSUAL_BLOCK),
        HistoryRule(_drop_empty, Trait.BLANK),
    ),
    after=(
        HistoryRule(_drop_empty, Trait.BLANK),
        HistoryRule(_open_with_user, Trait.SYSTEM_MESSAGE),
        HistoryRule(move_system_to_its_field, Trait.SYSTEM_MESSAGE),
        HistoryRule(_mend_tool_blocks),
        HistoryRule(_join_whitespace, Trait.BLANK),
        HistoryRule(_gather_results, Trait.WIRE_FIELDS),
        HistoryRule(_place_files, _ANY_MEDIA),
        HistoryRule(_name_documents, _ANY_MEDIA),
        HistoryRule(trim_refused_prefill),
    ),
)
