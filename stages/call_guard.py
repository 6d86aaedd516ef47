"""Keeps cut arguments from a runtime that would close their braces and run the call."""

from collections.abc import Iterable, Iterator

from tailrace.pipeline import events as ev
from tailrace.pipeline.arguments import parse_arguments
from tailrace.pipeline.errors import MalformedStream, TruncatedStream
from tailrace.pipeline.jsontext import dumps
from tailrace.pipeline.reindex import Reindexer
from tailrace.pipeline.stage import Processor
from tailrace.pipeline.turn import Turn


class HoldCalls(Processor):
    """Releases a call only once it is complete, with deltas that spell its arguments.

    Events that come while a call is open wait too, so that a healthy stream keeps its order.
    """

    idle = True

    def __init__(self, turn: Turn) -> None:
        super().__init__(turn)
        self._indexes = Reindexer()
        self._held: list[ev.Event] = []
        self._open = 0

    def push_deltas(self, deltas: list[ev.BlockDelta]) -> list[ev.BlockDelta]:
        if not self._open:
            return self._indexes.forward_deltas(deltas)
        self._held += deltas
        return []

    def push(self, event: ev.Event) -> Iterable[ev.Event]:
        self._open += (type(event) is ev.ToolCallStart) - (type(event) is ev.ToolCallEnd)
        self._held.append(event)
        events = [] if self._open else list(self.finish())
        self.idle = not (self._open or self._indexes.shifted)
        return events

    def finish(self) -> Iterator[ev.Event]:
        held, self._held, self._open = self._held, [], 0
        texts: dict[int, list[str]] = {e.index: [] for e in held if type(e) is ev.ToolCallStart}
        complete: dict[int, ev.ToolCallEnd] = {}
        for event in held:
            if type(event) is ev.ToolCallDelta:
                texts[event.index].append(event.text)
            elif type(event) is ev.ToolCallEnd and event.arguments is not None:
                complete[event.index] = event
        respelled = {index for index, end in complete.items() if not _spells(texts[index], end)}
        for event in held:
            if isinstance(event, ev.ToolCallStart | ev.ToolCallDelta | ev.ToolCallEnd):
                if event.index not in complete:
                    continue
                if event.index in respelled and isinstance(event, ev.ToolCallDelta):
                    continue
                if event.index in respelled and isinstance(event, ev.ToolCallEnd):
                    text = dumps(event.arguments).decode()
                    yield self._indexes.forward(ev.ToolCallDelta(event.index, text))
            yield self._indexes.forward(event)


class RefuseCutCalls(Processor):
    """Lets arguments stream, and raises if they then turn out not to be the call's."""

    def __init__(self, turn: Turn) -> None:
        super().__init__(turn)
        self._texts: dict[int, list[str]] = {}

    def push(self, event: ev.Event) -> Iterable[ev.Event]:
        if isinstance(event, ev.ToolCallDelta):
            self._texts.setdefault(event.index, []).append(event.text)
        elif isinstance(event, ev.ToolCallEnd):
            pieces = self._texts.pop(event.index, [])
            if event.arguments is None:
                raise TruncatedStream("a tool call's arguments were cut")
            if not _spells(pieces, event):
                raise MalformedStream("a tool call's arguments were garbled", ("".join(pieces),))
        return (event,)


def _spells(pieces: list[str], end: ev.ToolCallEnd) -> bool:
    return parse_arguments("".join(pieces) or "{}") == end.arguments
