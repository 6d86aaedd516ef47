"""Runs a turn for a sync caller.

On a `BlockingHost` the engine never suspends, so it needs no event loop. Users' async code may
really wait, and gets one that belongs to the calling thread.
"""

import asyncio
import threading
import time
import weakref
from collections.abc import AsyncGenerator, Awaitable, Generator
from contextlib import AbstractContextManager, nullcontext
from contextvars import Context, copy_context
from typing import Protocol, TypeVar

from tailrace.pipeline.errors import InvalidRequest
from tailrace.pipeline.host import Host

T = TypeVar("T")
_thread = threading.local()
# An event takes a few rounds of the loop to pass through a stage's queue.
_QUIET_ROUNDS = 12


class Runner(Protocol):
    """Runs an awaitable to its end from sync code, as `run_now` does."""

    def __call__(self, awaitable: Awaitable[T], /) -> T: ...


class BlockingHost(Host):
    """Waits by blocking the thread. It cannot interrupt a read; HTTP timeouts do that."""

    #: All of a turn's async code shares its context variables, as it would in one task.
    _context: Context | None = None

    def for_turn(self) -> Host:
        host = BlockingHost()
        host._context = _thread.context if _is_on_own_loop() else None
        return host

    def run_on_loop(self, awaitable: Awaitable[T]) -> T:
        """Run something that may wait, on this thread's loop. A running loop allows no second."""
        # The collector may close a forgotten stream just as this thread's loop starts or stops.
        if _running_loop() is not None or _is_on_own_loop():
            return run_now(awaitable)
        if not hasattr(_thread, "loop"):
            # It outlives the turn, because a stage's own connections belong to it.
            _thread.loop = asyncio.new_event_loop()
            weakref.finalize(threading.current_thread(), _thread.loop.close)
        if self._context is None:
            self._context = copy_context()
        _thread.context = self._context
        task = _thread.step = _thread.loop.create_task(_awaited(awaitable), context=self._context)
        result: T = _thread.loop.run_until_complete(task)
        return result

    async def sleep(self, seconds: float) -> None:
        time.sleep(seconds)

    async def wait(self, awaitable: Awaitable[T]) -> T:
        return await awaitable if _is_on_own_loop() else self.run_on_loop(awaitable)

    async def before_read(self) -> None:
        """In a stage's own task, wait until the caller has taken all that is ready for it."""
        quiet = 0
        while quiet < _QUIET_ROUNDS and _is_on_own_loop():
            if (step := _thread.step) is asyncio.current_task():
                return
            await asyncio.sleep(0)
            quiet = quiet + 1 if step is _thread.step else 0

    def limit(self, seconds: float | None) -> AbstractContextManager[object]:
        return nullcontext()

    def shield(self) -> AbstractContextManager[object]:
        return nullcontext()


def run_now(awaitable: Awaitable[T]) -> T:
    """Run something that never suspends."""
    steps = awaitable.__await__()
    try:
        steps.send(None)
    except StopIteration as stop:
        result: T = stop.value
        return result
    steps.close()
    raise InvalidRequest("a stage or callback waited on an event loop, which needs an async client")


def iterate(items: AsyncGenerator[T], run: Runner) -> Generator[T]:
    """Iterate an async generator from sync code, and close it afterwards."""
    step = items.__anext__
    try:
        while True:
            yield run(step())
    except StopAsyncIteration:
        return
    finally:
        run(items.aclose())


async def _awaited(awaitable: Awaitable[T]) -> T:
    return await awaitable


def _is_on_own_loop() -> bool:
    return hasattr(_thread, "loop") and _thread.loop.is_running()


def _running_loop() -> asyncio.AbstractEventLoop | None:
    try:
        return asyncio.get_running_loop()
    except RuntimeError:
        return None
