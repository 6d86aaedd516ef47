"""Unfolds a finished block into its events."""

from collections.abc import Iterator

from tailrace.pipeline import events as ev
from tailrace.pipeline.jsontext import dumps
from tailrace.pipeline.messages import Block, Text, Thinking, ToolCall


def block_events(index: int, block: Block, size: int | None = None) -> Iterator[ev.Event]:
    """Yield a block's events. Its text is cut into deltas of `size` characters, or is one."""

    def deltas(kind: type[ev.BlockDelta], text: str) -> Iterator[ev.Event]:
        step = size or len(text) or 1
        return (kind(index, text[start : start + step]) for start in range(0, len(text), step))

    if isinstance(block, Text):
        yield ev.TextStart(index)
        yield from deltas(ev.TextDelta, block.text)
        yield ev.TextEnd(index, block.signature, block.wire)
    elif isinstance(block, Thinking):
        yield ev.ThinkingStart(index, block.channel, block.tags)
        yield from deltas(ev.ThinkingDelta, block.text)
        yield ev.ThinkingEnd(index, block.signature, block.wire, block.redacted)
    elif isinstance(block, ToolCall):
        yield ev.ToolCallStart(index, block.id, block.name)
        yield from deltas(ev.ToolCallDelta, block.raw or dumps(block.arguments).decode())
        arguments = block.arguments if block.complete else None
        yield ev.ToolCallEnd(index, arguments, block.signature, block.wire)
    else:
        yield ev.OpaqueStart(index, getattr(block, "kind", "media"))
        yield ev.OpaqueEnd(index, block)  # type: ignore[arg-type]
