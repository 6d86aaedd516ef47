"""Runs processors as one synchronous function, so that a stage costs no async hop."""

from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import Any

from tailrace.pipeline import events as ev
from tailrace.pipeline.errors import Error
from tailrace.pipeline.events import BlockDelta, Done, Event
from tailrace.pipeline.messages import Opaque, Value, Wire
from tailrace.pipeline.stage import Processor, is_built_in

_WORTH_GROUPING = 8
_PART = 32


class Chain:
    """Pushes events through processors, until it is `over`: with `Done`, or with an `error`.

    An error is kept and not raised, so that the events before it are still delivered.
    """

    __slots__ = ("_processors", "error", "over")

    def __init__(self, processors: Iterable[Processor]) -> None:
        self._processors = tuple(processors)
        self.error: Exception | None = None
        self.over = False

    def feed_deltas(self, events: list[Any]) -> list[Event]:
        """Feed a run that holds nothing but deltas. Untouched, it comes back as the same list."""
        for processor in self._processors:
            if processor.idle:
                continue
            out: list[Any] = []
            try:
                if (passed := processor.push_deltas(events)) is events:
                    continue
                if passed is not None:
                    out += passed
                elif len(events) > 1:
                    break
                elif (result := processor.push(events[0])) is events[0]:
                    continue
                else:
                    _emit(result, out)
            except Exception as error:
                return self.feed(out, _raised_by(processor, error), self._place(processor) + 1)
            if not out:
                return out
            if passed is None and not (len(out) == 1 and isinstance(out[0], BlockDelta)):
                return self.feed(out, None, self._place(processor) + 1)
            events = out
        else:
            return events
        return self.feed(events, None, self._place(processor))

    def _place(self, processor: Processor) -> int:
        """Find a processor by identity, since a user's two may be equal."""
        return list(map(id, self._processors)).index(id(processor))

    def feed(
        self, events: list[Event], error: Exception | None = None, first: int = 0
    ) -> list[Event]:
        """Push events through. `error` is the failure that follows them, if any."""
        items = events if len(events) < _WORTH_GROUPING else _grouped(events)
        has_runs = items is not events
        for processor in self._processors[first:]:
            kinds = processor.waits_for
            if kinds is not None and processor.idle and kinds.isdisjoint(map(type, items)):
                continue
            out: list[Any] = []
            try:
                if _push(processor, items, out):
                    error = None  # A stage ended the turn before the failure came.
                elif error is not None:
                    processor.ending = "error"
                    _emit(processor.finish(), out)
            except Exception as raised:
                error = _raised_by(processor, raised)
            if len(out) > len(items) + _WORTH_GROUPING:
                out, has_runs = _grouped(_flattened(out)), True
            items = out
        events = _flattened(items) if has_runs else items
        if error is not None:
            self.error, self.over = error, True
        elif events and type(events[-1]) is Done:
            self.over = True
        return events


class BlockCloser(Processor):
    """Follows a user's stage, and closes the blocks that are open when it emits `Done`."""

    idle = True

    def __init__(self) -> None:
        self._open: dict[int, ev.BlockStart] = {}

    def push(self, event: Event) -> Event:
        if isinstance(event, ev.BlockStart):
            self._open[event.index] = event
        elif isinstance(event, ev.BlockEnd):
            self._open.pop(event.index, None)
        return event

    def finish(self) -> Iterator[Event]:
        for index, start in () if self.ending == "error" else self._open.items():
            if isinstance(start, ev.ToolCallStart):
                yield ev.ToolCallEnd(index, None)
            elif isinstance(start, ev.OpaqueStart):
                yield ev.OpaqueEnd(index, Opaque(start.kind, Wire("", {})))
            else:
                yield ev.TextEnd(index) if type(start) is ev.TextStart else ev.ThinkingEnd(index)


def _raised_by(processor: Processor, error: Exception) -> Exception:
    if isinstance(error, Error):
        error.from_stage = not is_built_in(processor)
    return error


def _emit(result: Event | Iterable[Event] | None, out: list[Event]) -> None:
    if isinstance(result, Value):
        out.append(result)
    elif result is not None:
        out += result


def _grouped(events: list[Event]) -> list[Any]:
    """Put each run of deltas in a list, so that it goes from stage to stage as one item."""
    items: list[Any] = []
    for kind, group in groupby(events, type):
        if issubclass(kind, BlockDelta):
            items.append(list(group))
        else:
            items += group
    return items


def _flattened(items: list[Any]) -> list[Event]:
    events: list[Event] = []
    for item in items:
        if type(item) is list:
            events += item
        else:
            events.append(item)
    return events


def _push(processor: Processor, items: list[Any], out: list[Any]) -> bool:
    """Push events and runs until a `Done` goes in or comes out, and return whether one did."""
    for item in items:
        if type(item) is list:
            if processor.idle:
                out.append(item)
            elif _push_run(processor, item, out):
                return True
        elif type(item) is Done:
            processor.ending = item.finish
            if (held := processor.finish()) is not None:
                _emit(held, out)
            _emit(processor.push(item), out)
            return True
        elif (result := processor.push(item)) is item:
            out.append(item)
        else:
            if type(result) is tuple or type(result) is list:
                out += result
            else:
                _emit(result, out)
            if out and type(out[-1]) is Done:
                return True
    return False


def _push_run(processor: Processor, run: list[Any], out: list[Any]) -> bool:
    """Offer a run at once. One that is declined is often taken after its first deltas."""
    for step in (1, 4):
        if (passed := run if processor.idle else processor.push_deltas(run)) is not None:
            # A list of the processor's own is copied, since it may fill it again for the next run.
            if run := run if passed is run else list(passed):
                out.append(run)
            return False
        if _push(processor, run[:step], out):
            return True
        if not (run := run[step:]):
            return False
    if len(run) > _PART:  # What the processor must look at may be in just one part.
        run = [run[start : start + _PART] for start in range(0, len(run), _PART)]
    return _push(processor, run, out)
