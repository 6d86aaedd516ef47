"""The event grammar, as a check."""

from collections.abc import Iterable

from tailrace.pipeline import events as ev
from tailrace.pipeline.accumulator import Accumulator
from tailrace.pipeline.messages import Message

_FOLLOWERS: dict[type, tuple[type, ...]] = {
    ev.TextStart: (ev.TextDelta, ev.TextEnd),
    ev.ThinkingStart: (ev.ThinkingDelta, ev.ThinkingEnd),
    ev.ToolCallStart: (ev.ToolCallDelta, ev.ToolCallEnd),
    ev.OpaqueStart: (ev.OpaqueEnd,),
}


class GrammarError(AssertionError):
    """A sequence of events breaks the grammar."""


def check_grammar(events: Iterable[ev.Event], *, complete: bool = True) -> Message:
    """Raise `GrammarError` at the first fault, or return the message that the events make.

    Pass `complete=False` for a stream that raised or was left early, which may lack its `Done`.
    """
    accumulator = Accumulator()
    open_blocks: dict[int, type] = {}
    started, done = 0, False
    for position, event in enumerate(events):
        fault = ""
        if done:
            fault = "comes after Done"
        elif type(event) in _FOLLOWERS and isinstance(event, ev.BlockStart):
            fault = "" if event.index == started else f"should have index {started}"
            open_blocks[event.index] = type(event)
            started += 1
        elif isinstance(event, ev.BlockDelta | ev.BlockEnd):
            if event.index not in open_blocks:
                fault = "is for a block that is not open"
            elif type(event) not in _FOLLOWERS[open_blocks[event.index]]:
                fault = f"is for a block opened by {open_blocks[event.index].__name__}"
            elif isinstance(event, ev.BlockEnd):
                del open_blocks[event.index]
        elif isinstance(event, ev.Done):
            fault = f"leaves blocks {sorted(open_blocks)} open" if open_blocks else ""
            done = True
        elif not isinstance(event, ev.Metadata):
            fault = "is not an event"
        if fault:
            raise GrammarError(f"event {position}, {event!r}, {fault}")
        accumulator.add([event])
    if complete and not done:
        raise GrammarError("the events end without a Done")
    return accumulator.message
