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
)
from tailrace.pipeline.turn import Turn
from tailrace.stages.rejoiner import by_same_model
from tailrace.stages.rewriting import Messages, same, with_blocks


def drop_unusable(messages: Messages, turn: Turn) -> Messages:
    kept = list(messages)
    wrote = turn.target.wrote
    for position, message in enumerate(messages):
        if message.role != "assistant":
            continue
        if not wrote(message):
            kept[position] = _portable(message, turn)
        elif len(message.blocks) != 1 or type(message.blocks[0]) is not Text:
            kept[position] = _usable(message, turn)
    return kept


def _portable(message: Message, turn: Turn) -> Message:
    """Another model's turn, reduced to what any model can read."""
    blocks: list[Block] = []
    placeholder = turn.profile.call_signature_placeholder
    for is_text, run in groupby(message.blocks, lambda block: type(block) is Text):
        for block in _joined(list(run)) if is_text else run:
            if isinstance(block, Text | ToolCall):
                signed = block.signature not in ("", placeholder)
                if signed and not turn.repair("reasoning_dropped", "dropped a foreign signature"):
                    blocks.append(block)
                elif signed or block.wire:
                    blocks.append(replace(block, signature="", wire=None))
                else:
                    blocks.append(block)
            elif isinstance(block, Thinking):
                own_tags = block.tags and by_same_model(message, turn)
                if own_tags or not turn.repair("reasoning_dropped", "dropped foreign reasoning"):
                    blocks.append(block)
            elif not turn.repair("block_dropped", "dropped a block that only its author can read"):
                blocks.append(block)
    if message.wire is None and same(message.blocks, blocks):
        return message
    return replace(message, blocks=tuple(blocks), wire=None)


def _joined(texts: list[Block]) -> list[Block]:
    """Cited or signed text comes in pieces, some of which may be blank."""
    if len(texts) == 1:
        return texts
    return [Text("".join(block.text for block in texts if isinstance(block, Text)))]


def _usable(message: Message, turn: Turn) -> Message:
    target = turn.target
    blocks: list[Block] = []
    for block in message.blocks:
        if type(block) is Thinking:
            refused = not (block.signature or block.tags or target.profile.unsigned_thinking)
            if refused and turn.repair("reasoning_dropped", "dropped unsigned reasoning"):
                continue
        elif type(block) is Opaque and block.wire.protocol != (
            target.protocol or block.wire.protocol
        ):
            if turn.repair("block_dropped", "dropped a block that the target cannot read"):
                continue
        blocks.append(block)
    if message.origin is not None and message.finish in (None, "error", "length"):
        # A server-side call whose result never came would be rejected.
        said = "dropped a provider's block at the end of an unfinished turn"
        while blocks and _may_dangle(blocks[-1]) and turn.repair("block_dropped", said):
            blocks.pop()
    return with_blocks(message, blocks)


def _may_dangle(block: Block) -> bool:
    return type(block) is Opaque and not block.call_id and not block.kind.endswith("result")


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
