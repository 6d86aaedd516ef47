"""The one loop that reads a reply."""

from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, AsyncIterable, Awaitable, Callable
from typing import Any

from tailrace.pipeline.errors import Error, TruncatedStream
from tailrace.pipeline.events import Event, Metadata, has_content
from tailrace.pipeline.run.chain import Chain
from tailrace.pipeline.turn import Turn

#: The events of each read, after the stages. A batch may be empty.
Batches = AsyncGenerator[list[Event]]


class Reply(ABC):
    """One attempt's reply, not yet read."""

    #: The stages that its events go through.
    chain: Chain
    #: Waits for the next piece of input.
    read: Callable[[], Awaitable[Any]]
    #: Returns what the chain makes of a piece.
    feed: Callable[[Any], list[Event]]

    @abstractmethod
    def broke(self, cause: Exception) -> list[Event]:
        """Return the last events, after `read` raised."""

    @abstractmethod
    async def aclose(self) -> None:
        """Let go of the input. A read that another task is waiting for then raises."""

    def has_output(self, events: list[Event]) -> bool:
        """Say whether the caller must be shown these, after which there is no other attempt."""
        return has_content(events)


class EventReply(Reply):
    """A reply that is made of events already, such as an async stage's output."""

    def __init__(self, events: AsyncIterable[Event], chain: Chain) -> None:
        self._events: Any = aiter(events)
        self.chain = chain
        self.read = self._events.__anext__
        self.feed = lambda event: chain.feed([event])

    def broke(self, cause: Exception) -> list[Event]:
        if isinstance(cause, StopAsyncIteration):
            cause = TruncatedStream("the events ended without a Done")
        return self.chain.feed([], cause)

    async def aclose(self) -> None:
        if hasattr(self._events, "aclose") and not getattr(self._events, "ag_running", False):
            await self._events.aclose()


async def read_reply(
    reply: Reply, turn: Turn, has_output: Callable[[list[Event]], bool] | None = None
) -> Batches:
    """Yield a reply's events, then raise its error if it has one. Closes the reply.

    With `has_output`, events are held until it is true of a batch, and the first batch is an empty
    one that marks that moment. An error before it is raised with nothing shown.
    """
    chain, read, feed, callbacks = reply.chain, reply.read, reply.feed, turn.callbacks
    held: list[Event] = []
    try:
        while not chain.over:
            try:
                piece = await read()
            except Exception as cause:
                events = reply.broke(cause)
            else:
                events = feed(piece)
            if callbacks:
                await turn.run_callbacks()
            if has_output is not None:
                held += events
                if not (has_output(events) or (chain.over and chain.error is None)):
                    continue
                has_output, events, held = None, held, []
                yield []
            yield events
    finally:
        await reply.aclose()
    if chain.error is not None:
        if has_output is not None and isinstance(chain.error, Error):
            chain.error.preamble = tuple(event for event in held if type(event) is Metadata)
        raise chain.error
