"""How a turn waits.

The engine and the policies are written once, as coroutines that wait only through a `Host`.
`run.waiting` has the host that blocks instead, for sync callers.
"""

from collections.abc import Awaitable
from contextlib import AbstractContextManager, nullcontext
from inspect import isawaitable
from typing import TypeVar

import anyio

T = TypeVar("T")


class Host:
    """Waits on asyncio or trio."""

    def for_turn(self) -> "Host":
        """Return the host for a new turn."""
        return self

    async def sleep(self, seconds: float) -> None:
        await anyio.sleep(seconds)

    async def wait(self, awaitable: Awaitable[T]) -> T:
        """Wait for what a user's async stage or callback returned."""
        return await awaitable

    async def before_read(self) -> None:
        """Let other tasks run first, if a read would stop them."""

    def limit(self, seconds: float | None) -> AbstractContextManager[object]:
        """Return a scope that is left quietly when the time is up."""
        return nullcontext() if seconds is None else anyio.move_on_after(seconds)

    def shield(self) -> AbstractContextManager[object]:
        """Return a scope in which waiting works although the task is cancelled."""
        return anyio.CancelScope(shield=True)


async def awaited(result: Awaitable[T] | T) -> T:
    """Return the result of a call that may have been sync or async."""
    return await result if isawaitable(result) else result
