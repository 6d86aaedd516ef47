"""The error for a block that a protocol has no form for."""

from collections.abc import Iterable, Iterator

from tailrace.pipeline.errors import InvalidRequest
from tailrace.pipeline.messages import Block, Media, ToolResult, type_name
from tailrace.pipeline.turn import Turn

#: The id of a message made from a parameter, which the caller does not count among its messages.
UNNUMBERED = "system="


class Unsendable(Exception):
    """The protocol has no form for a block."""

    def __init__(self, block: Block) -> None:
        self.block = block


def explain(culprit: Block, turn: Turn) -> InvalidRequest:
    """Make an error that names the block, and the sanitizer that would drop only such blocks."""
    kind, where, role = type_name(culprit), "a block", "user"
    found = [
        (path, message.role, block)
        for position, message in enumerate(m for m in turn.given if m.id != UNNUMBERED)
        for path, block in _walk(message.blocks, f"messages[{position}]")
    ]
    for path, its_role, block in found:
        if block == culprit:
            where, role = path, its_role
            break
    by_user = role in ("user", "tool")
    in_scope = {type_name(b) for _, r, b in found if r in ("user", "tool", role)}
    misplaced = () if role == "assistant" else ("tool_call", "reasoning")
    keep = sorted((in_scope | {"text"}) - {kind, "tool_result", *misplaced})
    roles = "" if by_user else f", roles={['user', role]}"
    detail = f" ({culprit.media_type})" if isinstance(culprit, Media) and culprit.media_type else ""
    advice = f"To drop such blocks, pass stages=[Sanitizer(keep_types={keep}{roles})]"
    if turn.caller_headers:  # A caller in another process cannot pass stages.
        advice = "Remove it, or ask for a model that takes it"
    return InvalidRequest(
        f"{where} is of type {kind!r}{detail}, which the {turn.target.protocol} protocol"
        f" cannot send there. {advice}"
    )


def _walk(blocks: Iterable[Block], path: str) -> Iterator[tuple[str, Block]]:
    for position, block in enumerate(blocks):
        yield f"{path}.blocks[{position}]", block
        if type(block) is ToolResult:
            yield from _walk(block.blocks, f"{path}.blocks[{position}]")
