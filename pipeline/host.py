"""The two ways to wait.

Attempts and policies are written once, as coroutines that wait only through a `Host`. On
`BlockingHost` they never suspend, so `run_now` can run them with no event loop.
"""

import time
from collections.abc import Awaitable, Callable
from contextlib import AbstractContextManager, nullcontext
from typing import TypeVar

import anyio

from tailrace.pipeline.errors import InvalidRequest

T = TypeVar("T")


class Host:
    """Waits on asyncio or trio."""

    async def sleep(self, seconds: float) -> None:
        await anyio.sleep(seconds)

    async def run_blocking(self, function: Callable[[], T]) -> T:
        return await anyio.to_thread.run_sync(function, abandon_on_cancel=True)

    def limit(self, seconds: float | None) -> AbstractContextManager[object]:
        """A scope that is left quietly when the time is up."""
        return nullcontext() if seconds is None else anyio.move_on_after(seconds)

    def shield(self) -> AbstractContextManager[object]:
        return anyio.CancelScope(shield=True)


class BlockingHost(Host):
    """Waits by blocking the thread. It cannot interrupt a read; HTTP timeouts do that."""

    async def sleep(self, seconds: float) -> None:
        time.sleep(seconds)

    async def run_blocking(self, function: Callable[[], T]) -> T:
        return function()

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
