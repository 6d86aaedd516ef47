"""The one mechanism by which stages insert, drop and split blocks."""

from typing import TypeVar

from msgspec.structs import replace

from tailrace.pipeline.events import BlockDelta, BlockEnd, BlockStart, Event

E = TypeVar("E", bound=Event)


class Reindexer:
    """Numbers a stage's output densely, in order of start.

    Pass every event that you keep through `forward`. To drop a block, forward none of its events.
    To insert one, take its index from `insert`. To split one, do both.
    """

    __slots__ = ("_count", "_indexes", "shifted")

    def __init__(self) -> None:
        self._indexes: dict[int, int] = {}
        self._count = 0
        #: Whether any forwarded block has moved.
        self.shifted = False

    def insert(self) -> int:
        """Return the index for a block that the stage is starting itself."""
        self._count += 1
        return self._count - 1

    def forward(self, event: E) -> E:
        """Return the event with its new index: the same object if that has not changed."""
        if isinstance(event, (BlockDelta, BlockEnd)):
            old, new = event.index, self._indexes[event.index]
        elif isinstance(event, BlockStart):
            old, new = event.index, self.insert()
            self._indexes[old] = new
            self.shifted |= new != old
        else:
            return event
        return event if new == old else replace(event, index=new)

    def forward_deltas(self, deltas: list[BlockDelta]) -> list[BlockDelta]:
        """Forward the run of deltas that `Processor.push_deltas` was given."""
        if not self.shifted:
            return deltas
        indexes = self._indexes
        return [type(d)(indexes[d.index], d.text) for d in deltas]
