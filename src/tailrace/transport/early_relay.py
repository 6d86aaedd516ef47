"""A relay for an async stage that emits before it reads, or never reads."""

from collections.abc import Callable

from tailrace.adapters.protocols.encoder import Encoder
from tailrace.adapters.reader import Reader
from tailrace.adapters.relay.relay import Relay
from tailrace.pipeline.events import Done, Event, Metadata


class EarlyRelay(Relay):
    """Begins with no reply to follow, and follows the one that `find_reader` comes to return."""

    def __init__(self, encoder: Encoder, find_reader: Callable[[], Reader | None]) -> None:
        super().__init__([], encoder, {}, True)
        self._find_reader = find_reader
        #: Events that wait for the reply's id. None once they have gone, or if they need not wait.
        self._unnamed: list[Event] | None = [] if encoder.needs_id else None

    def write(self, events: list[Event]) -> bytes:
        if (reader := self._find_reader()) and reader.steps is not None:
            self._steps, self._positions = reader.steps, reader.decoder.positions
        if self._unnamed is not None:
            self._unnamed += events
            if not (events and self._steps) and not any(map(_settles_id, events)):
                return b""
            events, self._unnamed = self._unnamed, None
        return super().write(events)

    def flush(self) -> bytes:
        events, self._unnamed = self._unnamed, None
        return (self.write(events) if events else b"") + super().flush()


def _settles_id(event: Event) -> bool:
    return type(event) is Done or (type(event) is Metadata and bool(event.id))
