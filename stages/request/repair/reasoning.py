"""Sends reasoning, signatures and providers' own blocks only to where they are valid."""

from itertools import groupby

from msgspec.structs import replace

from tailrace.pipeline.messages import (
    Block,
    Message,
    Opaque,
    Text,
    Thinking,
    ToolCall,
    ToolResult,
    Wire,
)
from tailrace.pipeline.profile import Target
from tailrace.pipeline.turn import Turn
from tailrace.stages.request.authorship import by_same_model, has_same_signer, is_own
from tailrace.stages.request.repair.content import is_foreign_block
from tailrace.stages.rewriting import Messages, with_blocks

_FIELDS = "dropped fields that only their author can read"


def drop_unusable(messages: Messages, turn: Turn) -> Messages:
    kept = list(messages)
    for position, message in enumerate(messages):
        if message.role == "assistant":
            reduced = _usable if is_own(message, turn.target) else _portable
            kept[position] = reduced(message, turn)
    return kept


def _portable(message: Message, turn: Turn) -> Message:
    """Reduce another model's turn to what the target can read."""
    origin, target = message.origin, turn.target
    same_api = origin is not None and (origin.protocol, origin.endpoint) == (
        target.protocol,
        target.endpoint,
    )
    same_signer = has_same_signer(message, target)
    blocks: list[Block] = []
    for block in message.blocks:
        if isinstance(block, Text | ToolCall):
            signed = block.signature not in ("", turn.profile.call_signature_placeholder)
            if signed and turn.repair("reasoning_dropped", "dropped a foreign signature"):
                block = replace(block, signature="")
            if (wire := _portable_wire(block.wire, same_api, turn)) is not block.wire:
                block = replace(block, wire=wire)
        elif isinstance(block, Thinking) and block.signature and same_signer:
            pass
        elif isinstance(block, Thinking):
            own_tags = block.tags and by_same_model(message, target)
            is_filler = block == Thinking(
                turn.profile.reasoning_filler or "", channel=block.channel
            )
            if is_filler and block.channel and turn.profile.reasoning_filler is not None:
                pass  # An earlier repair supplied it.
            elif not own_tags and turn.repair("reasoning_dropped", "dropped foreign reasoning"):
                continue
        elif same_api and isinstance(block, Opaque) and block.call_id:
            if (wire := _portable_wire(block.wire, same_api, turn)) and wire is not block.wire:
                block = replace(block, wire=wire)
        elif not isinstance(block, ToolResult):
            if turn.repair("block_dropped", "dropped a block that only its author can read"):
                continue
        blocks.append(block)
    if (wire := _portable_wire(message.wire, False, turn)) is not message.wire:
        message = replace(message, wire=wire)
    # A caller's own parts stay apart, since each may have a cache marker.
    is_cut_up = origin is not None or any(type(b) is Text and not b.text.strip() for b in blocks)
    is_joined = is_cut_up and not same_api
    return with_blocks(message, _with_whole_texts(blocks, turn) if is_joined else blocks)


def _portable_wire(wire: Wire | None, same_api: bool, turn: Turn) -> Wire | None:
    """Drop a foreign author's fields. Another protocol's are never written, so they may stay."""
    if wire is None or wire.protocol != turn.target.protocol:
        return wire
    portable = wire.unlinked() if same_api else None
    return portable if portable != wire and turn.repair("block_dropped", _FIELDS) else wire


def _with_whole_texts(blocks: list[Block], turn: Turn) -> list[Block]:
    """Join cited or signed text, which comes in pieces, some of which may be blank."""
    joined: list[Block] = []
    for is_text, group in groupby(blocks, lambda b: type(b) is Text and not b.signature):
        run = list(group)
        if is_text and len(run) > 1 and turn.repair("wire_form", "joined another model's text"):
            run = [Text("".join(block.text for block in run if isinstance(block, Text)))]
        joined += run
    return joined


def _usable(message: Message, turn: Turn) -> Message:
    target = turn.target
    blocks: list[Block] = []
    for block in message.blocks:
        if type(block) is Thinking:
            if not _takes_thinking(block, message, target) and turn.repair(
                "reasoning_dropped", "dropped unsigned reasoning"
            ):
                continue
        elif is_foreign_block(block, turn):
            if turn.repair("block_dropped", "dropped a block that the target cannot read"):
                continue
        blocks.append(block)
    return with_blocks(message, blocks)


def _takes_thinking(block: Thinking, message: Message, target: Target) -> bool:
    """Say whether the target takes a block of a turn whose signatures are valid there."""
    if block.tags:
        return by_same_model(message, target)
    if block.signature:
        return True
    # A signature comes last, so a cut block lacks one even where the target would insist on it.
    was_cut = message.origin is not None and message.finish in (None, "error")
    may_be_unsigned = bool(block.channel) or not (was_cut and block is message.blocks[-1])
    return target.profile.unsigned_thinking and may_be_unsigned


def sign_calls(messages: Messages, turn: Turn) -> Messages:
    """Give each step's first call the placeholder signature if it has none."""
    profile = turn.profile
    if not profile.call_signature_placeholder:
        return messages
    signed = list(messages)
    current = max((n for n, message in enumerate(messages) if _is_prompt(message)), default=0)
    step_has_call = False
    for position, message in enumerate(messages):
        step_has_call &= message.role == "assistant" and profile.joins_turns
        calls = [n for n, block in enumerate(message.blocks) if type(block) is ToolCall]
        if message.role != "assistant" or not calls or step_has_call:
            continue
        step_has_call = True
        blocks = list(message.blocks)
        first = blocks[calls[0]]
        # Only the current turn is checked. A caller's earlier turns are healthy, and stay as they
        # are; ours are always signed, so that they read the same in every later request.
        needed = position >= current or message.wire is None or message.origin is not None
        said = "supplied the placeholder for a missing call signature"
        if isinstance(first, ToolCall) and needed and not first.signature:
            if turn.repair("reasoning_supplied", said):
                blocks[calls[0]] = replace(first, signature=profile.call_signature_placeholder)
                signed[position] = with_blocks(message, blocks)
    return signed


def _is_prompt(message: Message) -> bool:
    return message.role == "user" and any(type(b) is not ToolResult for b in message.blocks)
