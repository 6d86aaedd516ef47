"""What a door needs of whatever makes a stream's bytes."""

from typing import Protocol

from tailrace.pipeline.errors import Error
from tailrace.pipeline.events import Event


class Writer(Protocol):
    def write(self, events: list[Event]) -> bytes:
        """Return the bytes for these events, but for those that end the stream."""

    def finish(self, error: Error | None = None) -> bytes:
        """Return the last bytes, once the turn has ended."""
