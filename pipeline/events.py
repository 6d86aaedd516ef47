"""The events of a reply.

Each block has a start, deltas and an end. Indexes are dense from 0 in order of start, and blocks
may interleave. `Metadata` may come anywhere. A stream ends in one `Done` or one raised error;
only an error leaves blocks open. As JSON, an event has its class's name in `type`.
"""

from typing import TYPE_CHECKING

from tailrace.pipeline.messages import File, Finish, Image, Json, Opaque, Usage, Value, Wire


class BlockStart(Value, frozen=True, tag=True):
    index: int


class BlockDelta(Value, frozen=True, gc=False, tag=True):
    index: int
    text: str


class BlockEnd(Value, frozen=True, tag=True):
    index: int


class TextStart(BlockStart, frozen=True):
    pass


class TextDelta(BlockDelta, frozen=True):
    pass


class TextEnd(BlockEnd, frozen=True):
    signature: str = ""
    wire: Wire | None = None


class ThinkingStart(BlockStart, frozen=True):
    channel: str = ""
    tags: tuple[str, str] | None = None


class ThinkingDelta(BlockDelta, frozen=True):
    pass


class ThinkingEnd(BlockEnd, frozen=True):
    signature: str = ""
    wire: Wire | None = None
    redacted: bool = False
    #: Corrects the start's `tags`. With no closer, none came, and the text is the answer too.
    tags: tuple[str, str] | None = None


class ToolCallStart(BlockStart, frozen=True):
    id: str
    name: str


class ToolCallDelta(BlockDelta, frozen=True):
    """A piece of the argument text, for display. Run a call only from its `ToolCallEnd`."""


class ToolCallEnd(BlockEnd, frozen=True):
    """Ends a call. `arguments` is None when the call was cut or broken.

    `raw` replaces the text of its deltas, if a stage changed the arguments and not those.
    """

    arguments: Json | None
    signature: str = ""
    wire: Wire | None = None
    raw: str | None = None


class OpaqueStart(BlockStart, frozen=True):
    """Opens a block that has no deltas: a provider's own block, or a generated image or file."""

    kind: str


class OpaqueEnd(BlockEnd, frozen=True):
    block: Opaque | Image | File


class Metadata(Value, frozen=True, tag=True):
    """Facts about the whole reply. A field that is not None replaces the earlier value."""

    id: str | None = None
    model: str | None = None
    usage: Usage | None = None
    details: Json | None = None
    wire: Wire | None = None


class Done(Value, frozen=True, tag=True):
    finish: Finish
    raw_finish: str | None = None


BlockEvent = BlockStart | BlockDelta | BlockEnd
if TYPE_CHECKING:
    Event = BlockEvent | Metadata | Done
else:  # msgspec can decode only a union of the kinds themselves.
    Event = (
        (TextStart | TextDelta | TextEnd)
        | (ThinkingStart | ThinkingDelta | ThinkingEnd)
        | (ToolCallStart | ToolCallDelta | ToolCallEnd)
        | (OpaqueStart | OpaqueEnd)
        | (Metadata | Done)
    )

_PREAMBLE = (Metadata, TextStart, ThinkingStart)


def has_content(events: list[Event]) -> bool:
    """Say whether a caller who saw these events would notice the request being sent again."""
    return any(type(event) not in _PREAMBLE for event in events)
