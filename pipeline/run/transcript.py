"""The events that a turn's caller has been given, and the message that they make."""

from collections.abc import Iterator
from operator import length_hint

from msgspec.structs import replace

from tailrace.pipeline.accumulator import Accumulator
from tailrace.pipeline.attempt import Attempt
from tailrace.pipeline.events import Event
from tailrace.pipeline.messages import Message, Origin


class Transcript:
    """Takes events by the batch and folds them late, so that it costs nothing a token."""

    def __init__(self, origin: Origin) -> None:
        self._accumulator = Accumulator(origin)
        self._message: Message | None = None
        #: The attempt whose response the events are of.
        self.attempt: Attempt | None = None
        #: Events not yet folded. The last of them may still be waiting in `undelivered`.
        self.events: list[Event] = []
        self.undelivered: Iterator[Event] = iter(())

    def fold(self) -> None:
        delivered = len(self.events) - length_hint(self.undelivered)
        if delivered:
            self._accumulator.add(self.events[:delivered])
            del self.events[:delivered]
            self._message = None

    def fail(self) -> None:
        self.fold()
        self._accumulator.fail()
        self._message = None

    @property
    def message(self) -> Message:
        self.fold()
        if self._message is None:
            message, of = self._accumulator.message, self.attempt
            if of is not None and (of.request_id or of.rate_limits):
                message = replace(message, request_id=of.request_id, rate_limits=of.rate_limits)
            self._message = message
        return self._message

    @message.setter
    def message(self, message: Message) -> None:
        """Replace the reply, for a door that hands over something other than the last one."""
        self.fold()
        self._message = message
