"""The stage contract.

A list of stages may hold, in any order:

- a `Stage`: immutable configuration, which may edit the request, read the reply, or ask for
  another attempt;
- a `Processor` subclass, when reading the reply is all there is to it;
- a function from an async iterator of events to another, such as an async generator.

Whatever a stage emits must obey the grammar in `events`, and it must not mutate what it is given.
"""

from collections.abc import AsyncIterable, AsyncIterator, Callable, Iterable

from tailrace.pipeline.errors import Error
from tailrace.pipeline.events import BlockDelta, Event
from tailrace.pipeline.messages import Finish
from tailrace.pipeline.request import Request
from tailrace.pipeline.turn import Turn


class Processor:
    """Reads one reply, synchronously. Each attempt gets a new one, so state lives on `self`."""

    #: Set while every delta would pass untouched, and the driver may skip this processor for
    #: deltas. It must still handle them in `push`, since they can come mixed with other events.
    idle = False
    #: How the stream is ending, "error" included. The driver sets it before calling `finish`.
    ending: Finish | None = None

    def __init__(self, turn: Turn) -> None:
        self.turn = turn

    def push(self, event: Event) -> Iterable[Event]:
        """Return or yield what should stand in this event's place.

        To release held events unchanged, emit the same objects: a transport then forwards the
        provider's own frames. Raising a `tailrace.Error` ends the stream with it.
        """
        return (event,)

    def finish(self) -> Iterable[Event]:
        """Release what is held. Called once: before `Done` is pushed, or before an error."""
        return ()

    def push_deltas(self, deltas: list[BlockDelta]) -> list[BlockDelta] | None:
        """An optional shortcut for a run of nothing but deltas.

        Return deltas only, and the same list if nothing changes. Return None, with no state
        changed, to have each of them pushed instead.
        """
        return None


class Policy:
    """One reason to send a request again. Each turn gets a new one.

    It is consulted only while the caller has seen no output. It waits through `turn.sleep` and
    `turn.host`, never through an event loop directly, so that it serves sync clients too.
    """

    def __init__(self, turn: Turn) -> None:
        self.turn = turn

    async def before(self) -> None:
        """Runs ahead of each attempt. An `Error` raised here counts as that attempt's failure."""

    async def retry(self, error: Error) -> bool:
        """Return True, after any wait, to try again. False asks the next policy."""
        return False

    def opened(self) -> None:
        """An attempt got through, and its output is about to be shown."""

    def ended(self, error: Error | None) -> None:
        """The whole turn is over. Not called if it was cancelled or left early."""


class Stage:
    """Override any of the three hooks. `name` is what `disable=` knows it by."""

    name = ""

    def prepare(self, request: Request, turn: Turn) -> Request:
        """Edit the request, purely. Return the same object if there is nothing to do."""
        return request

    def processor(self, turn: Turn) -> Processor | None:
        return None

    def policy(self, turn: Turn) -> Policy | None:
        return None


class RequestStage(Stage):
    """Makes a stage of a function from request to request. Usable as a decorator."""

    def __init__(self, function: Callable[[Request], Request]) -> None:
        self._function = function

    def prepare(self, request: Request, turn: Turn) -> Request:
        return self._function(request)


AsyncStage = Callable[[AsyncIterator[Event]], AsyncIterable[Event]]
AnyStage = Stage | type[Processor] | AsyncStage
