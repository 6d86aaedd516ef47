"""Runs processors as one synchronous function, so that a stage costs no async hop."""

from collections.abc import Iterable
from typing import Any

from tailrace.pipeline.errors import Error
from tailrace.pipeline.events import Done, Event
from tailrace.pipeline.stage import Processor


class Chain:
    """Errors are kept in `error`, not raised, so the events before one are still delivered."""

    __slots__ = ("_processors", "error", "over")

    def __init__(self, processors: Iterable[Processor]) -> None:
        self._processors = tuple(processors)
        self.error: Error | None = None
        self.over = False

    def feed_deltas(self, events: list[Any]) -> list[Event]:
        """`feed` for a run that holds nothing but deltas."""
        for processor in self._processors:
            if not processor.idle:
                passed = processor.push_deltas(events)
                if passed is None:
                    return self.feed(events, None, self._processors.index(processor))
                events = passed
        return events

    def feed(self, events: list[Event], error: Error | None = None, first: int = 0) -> list[Event]:
        """Push events through. `error` is the failure that follows them, if any."""
        for processor in self._processors[first:]:
            out: list[Event] = []
            push = processor.push
            try:
                for event in events:
                    if type(event) is Done:
                        processor.ending = event.finish
                        out += processor.finish()
                    out += push(event)
                if error is not None:
                    processor.ending = "error"
                    out += processor.finish()
            except Error as raised:
                error = raised
            events = out
        if error is not None:
            self.error, self.over = error, True
        elif events and type(events[-1]) is Done:
            self.over = True
        return events
