"""The streams that callers iterate."""

from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Iterator
from typing import Self

from tailrace.pipeline.errors import TruncatedStream
from tailrace.pipeline.events import Event
from tailrace.pipeline.messages import Message
from tailrace.pipeline.notices import Notice
from tailrace.pipeline.outcome import Stats
from tailrace.pipeline.run.engine import Engine
from tailrace.pipeline.run.waiting import Runner, run_now

_FOLD_AFTER = 256


class _Progress:
    """How a stream has fared. Its generator holds this, since holding the stream is a cycle."""

    #: False when nobody will look at single events.
    wants_events = True
    #: The events stopped short of both `Done` and an error.
    abandoned = False
    error: Exception | None = None


async def _deliver(engine: Engine, progress: _Progress) -> AsyncGenerator[Event]:
    try:
        async with engine:
            batches = await engine.batches()
            transcript = engine.transcript  # Until now, a fallback could change it.
            unfolded = transcript.events
            async for batch in batches:
                if len(unfolded) > _FOLD_AFTER:
                    transcript.fold()
                unfolded += batch
                if progress.wants_events:
                    transcript.undelivered = undelivered = iter(batch)
                    for event in undelivered:
                        yield event
    except Exception as error:
        progress.error = error
        raise
    finally:
        progress.abandoned = progress.error is None and engine.transcript.message.finish is None


class _BaseStream:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._progress = _Progress()
        self._events = _deliver(engine, self._progress)

    @property
    def message(self) -> Message:
        """The fold of the events delivered so far."""
        return self._engine.transcript.message

    @property
    def turn_id(self) -> str:
        return self._engine.turn.id

    @property
    def notices(self) -> list[Notice]:
        return list(self._engine.turn.notices)

    @property
    def stats(self) -> Stats:
        return self._engine.turn.stats(self.message)

    def _leave(self) -> None:
        self._progress.abandoned = self._progress.error is None and self.message.finish is None

    def _truncated(self) -> TruncatedStream:
        error = TruncatedStream("the stream was closed, or a read of it cancelled, before its end")
        self._engine.transcript.fail()
        self._engine.turn.note_failure(error)
        self._progress.abandoned, self._progress.error, error.partial = False, error, self.message
        return error

    def _final_message(self) -> Message:
        if self._progress.error is not None:
            raise self._progress.error
        return self.message


class Stream(_BaseStream):
    """The events of one turn. The request is sent at the first iteration.

    Nothing is read ahead of the consumer. Leaving `async with` closes the connection.
    """

    def __aiter__(self) -> AsyncIterator[Event]:
        return self

    def __anext__(self) -> Awaitable[Event]:
        if self._progress.abandoned:
            return self._refuse()
        return anext(self._events)

    async def _refuse(self) -> Event:
        await self._events.aclose()
        raise self._truncated()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    async def aclose(self) -> None:
        """End the turn. If another task is reading, its read raises."""
        self._leave()
        if self._events.ag_running:  # type: ignore[attr-defined]
            await self._engine.interrupt()
        else:
            await self._events.aclose()

    async def collect(self) -> Message:
        """Read to the end, close, and return the final message."""
        self._progress.wants_events = False
        async with self:
            async for _ in self:
                pass
        return self._final_message()


class SyncStream(_BaseStream):
    """A `Stream` for sync code: a context manager and an iterator."""

    def __init__(self, engine: Engine, run: Runner) -> None:
        super().__init__(engine)
        self._run = run

    def __iter__(self) -> Iterator[Event]:
        return self

    def __next__(self) -> Event:
        if self._progress.abandoned:
            raise self._truncated()
        # The rest of a read is handed out here, which is cheaper than resuming the generator.
        event = next(self._engine.transcript.undelivered, None)
        try:
            return event or self._run(self._events.__anext__())
        except StopAsyncIteration:
            raise StopIteration from None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """End the turn. If another thread is reading, its read raises."""
        self._leave()
        if self._events.ag_running:  # type: ignore[attr-defined]
            run_now(self._engine.interrupt())
        else:
            self._run(self._events.aclose())

    def collect(self) -> Message:
        """Read to the end, close, and return the final message."""
        self._progress.wants_events = False
        with self:
            for _ in self:
                pass
        return self._final_message()
