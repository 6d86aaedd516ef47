"""Faults inside one message: empty content, broken arguments, half characters."""

import re

from msgspec.structs import replace

from tailrace.pipeline.arguments import parse_arguments, untangle_arguments
from tailrace.pipeline.errors import LimitExceeded
from tailrace.pipeline.jsontext import dumps, without_lone_surrogates
from tailrace.pipeline.messages import Block, Message, Opaque, Text, Thinking, ToolCall, ToolResult
from tailrace.pipeline.profile import Profile
from tailrace.pipeline.turn import Turn
from tailrace.stages.request.authorship import goes_on
from tailrace.stages.request.repair.steps import as_text
from tailrace.stages.rewriting import Messages, same, with_blocks

_MEDIA = re.compile("image|audio|video|file")
_BASE64 = re.compile(r"[\w+/-]+", re.ASCII)
_ROLES = ("system", "developer", "user", "assistant", "tool")
_EMPTY = Text("(empty)")
_EMPTY_ERROR = Text("(the tool failed without output)")


def replace_lone_surrogates(messages: Messages, turn: Turn) -> Messages:
    mended = without_lone_surrogates(messages)
    said = "replaced half of a surrogate pair"
    return mended if mended is not messages and turn.repair("lone_surrogate", said) else messages


def mend_content(messages: Messages, turn: Turn) -> Messages:
    """Mend each message, from the last: a caller may spell one assistant turn as several."""
    kept: list[Message] = []
    if _ends_in_empty_prefill(messages, turn.profile):
        *messages, prefill = messages
        kept.append(prefill)
    for message in reversed(messages):
        if _is_usual(message):
            kept.append(message)
        elif mended := _mend(message, not goes_on(message, kept[-1] if kept else None), turn):
            kept.append(mended)
    kept.reverse()
    return kept


def _is_usual(message: Message) -> bool:
    """Recognise a message of nothing but text, whole calls and results. For others, `_mend`."""
    for block in message.blocks:
        if type(block) is ToolResult and len(block.blocks) == 1:
            block = block.blocks[0]
        elif type(block) is ToolCall and block.complete and block.name:
            continue
        if type(block) is not Text or not block.text or block.text.isspace():
            return False
    return bool(message.blocks)


def _ends_in_empty_prefill(messages: Messages, profile: Profile) -> bool:
    """Recognise the one empty message that is taken by a target which refuses all blank text."""
    if not (profile.prefill and profile.blank_text == "none" and len(messages) > 1):
        return False
    before, last = messages[-2:]
    is_empty = last.role == "assistant" and not last.blocks
    return is_empty and before.role == "user" and last.wire is not None and last.origin is None


def _mend(message: Message, ends_turn: bool, turn: Turn) -> Message | None:
    profile = turn.profile
    blocks: list[Block] = []
    for block in _without_blanks(message.blocks, turn):
        if type(block) is ToolCall and not (block.complete and block.name):
            block = _mend_call(block, message, turn)
        elif type(block) is ToolResult:
            block = _mend_result(block, turn)
        elif message.role != "assistant":
            block = _quoted_if_foreign(block, turn)
        blocks.append(block)
    if ends_turn and message.role == "assistant" and not profile.trailing_thinking:
        said = "dropped thinking that no answer followed"
        while blocks and _is_bare_thinking(blocks[-1]) and turn.repair("reasoning_dropped", said):
            blocks.pop()
    if not _is_empty(blocks, profile) or _may_be_empty(message, turn):
        return with_blocks(message, blocks)
    if message.role == "user":
        filled = turn.repair("empty_content", "filled an empty user message")
        return replace(message, blocks=(_EMPTY,)) if filled else message
    return None if turn.repair("empty_content", "dropped an empty message") else message


def _may_be_empty(message: Message, turn: Turn) -> bool:
    """Say whether a caller's message can stay empty. It may carry settings in place of content."""
    profile, speaks = turn.profile, turn.target.speaks
    if message.blocks or not speaks(message.wire):
        return False
    if message.role == "system" and profile.system_messages != "leading":
        return True
    takes_it = profile.empty_content and profile.null_content and speaks(turn.request.wire)
    return takes_it or message.role not in _ROLES


def _is_bare_thinking(block: Block) -> bool:
    return type(block) is Thinking and not block.tags


def _is_empty(blocks: list[Block], profile: Profile) -> bool:
    if profile.empty_content:
        return not blocks
    for block in blocks:
        if type(block) is Text:
            if block.text or block.signature:
                return False
        elif profile.joins_turns or not _is_bare_thinking(block):
            return False
    return True


def _without_blanks(blocks: tuple[Block, ...], turn: Turn) -> tuple[Block, ...]:
    allowed = turn.profile.blank_text
    if allowed == "any" or (allowed == "as_given" and turn.target.speaks(turn.request.wire)):
        return blocks
    texts = [block for block in blocks if type(block) is Text]
    if all(block.text[:1].strip() for block in texts):
        return blocks
    # Whitespace between two cited passages is part of a text, and is accepted.
    all_blank = allowed == "none" and not any(block.text.strip() for block in texts)
    kept = [b for b in blocks if type(b) is not Text or b.signature or (b.text and not all_blank)]
    if same(blocks, kept) or not turn.repair("empty_content", "dropped blank text"):
        return blocks
    return tuple(kept)


def is_foreign_block(block: Block, turn: Turn) -> bool:
    return type(block) is Opaque and block.wire.protocol != turn.target.protocol


def _quoted_if_foreign(block: Block, turn: Turn) -> Block:
    """Quote what a user or a tool said in a form that the target lacks. Media cannot be quoted."""
    if not (isinstance(block, Opaque) and is_foreign_block(block, turn)):
        return block
    quoted = dumps(block.wire.data).decode()
    is_media = _MEDIA.search(block.kind) or any(len(run) > 1000 for run in _BASE64.findall(quoted))
    said = "quoted a block that the target has no form for"
    return Text(quoted) if not is_media and turn.repair("wire_form", said) else block


def _mend_result(result: ToolResult, turn: Turn) -> ToolResult:
    blocks = tuple(_quoted_if_foreign(block, turn) for block in result.blocks)
    said = "kept a result that was inside another as text"
    if ToolResult in map(type, blocks) and turn.repair("result_orphaned", said):
        blocks = tuple(
            _quoted_if_foreign(b, turn)
            for inner in blocks
            for b in (as_text(inner) if type(inner) is ToolResult else [inner])
        )
    if turn.profile.blank_text == "none":
        # One bare text is sent as a string, which may be blank unless it is an error's.
        if len(blocks) > 1 or result.is_error or (blocks and blocks[0].wire):
            blocks = _without_blanks(blocks, turn)
        if result.is_error and not blocks and turn.repair("empty_content", "filled an empty error"):
            blocks = (_EMPTY_ERROR,)
    return result if same(result.blocks, blocks) else replace(result, blocks=blocks)


def _mend_call(call: ToolCall, message: Message, turn: Turn) -> ToolCall:
    if not call.name and turn.repair("stored_call_mended", "named a call that had no name"):
        call = replace(call, name="unknown_tool")
    # A caller's own spelling is left alone where the target takes it.
    tolerated = turn.profile.broken_arguments and message.origin is None and call.wire is not None
    if call.complete or tolerated:
        return call
    if not turn.repair("stored_call_mended", "a stored call's arguments were not an object"):
        return call
    try:
        arguments = parse_arguments(call.raw or "{}")
        if arguments is None:
            arguments = untangle_arguments([call.raw])
    except LimitExceeded:
        arguments = None
    # The text is kept as it is. Closing its braces would invent a call that was never made.
    arguments = {"invalid_arguments": call.raw} if arguments is None else arguments
    return replace(call, arguments=without_lone_surrogates(arguments), raw="", complete=True)
