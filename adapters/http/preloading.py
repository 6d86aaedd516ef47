"""Does the slow work of a process's first request in a thread, so that the event loop runs on."""

import asyncio
import threading
from collections.abc import Callable, Hashable
from contextlib import suppress
from functools import partial

import anyio

from tailrace.adapters.http.over_httpx import on_asyncio

_done: set[Hashable] = set()
_running: dict[Hashable, asyncio.Future[None]] = {}
_one_at_a_time = threading.Lock()


async def preload(work: Callable[..., object], *arguments: Hashable) -> None:
    """Call something that caches its result, such as an import, once for these arguments.

    The caller then makes the same call itself, which is quick, and raises any error.
    """
    if (job := (work, arguments)) in _done:
        return
    if not on_asyncio():
        with suppress(RuntimeError):  # No thread can start.
            await anyio.to_thread.run_sync(
                _in_turn, partial(work, *arguments), abandon_on_cancel=True
            )
        _done.add(job)
        return
    loop = asyncio.get_running_loop()
    if (loop, job) not in _running:
        try:
            future = loop.run_in_executor(None, _quietly, partial(work, *arguments))
        except RuntimeError:  # No thread can start, as at interpreter exit.
            return
        _running[loop, job] = future
        future.add_done_callback(lambda _: _running.pop((loop, job)))
    await asyncio.shield(_running[loop, job])
    _done.add(job)


def _in_turn(work: Callable[[], object]) -> None:
    """Each of trio's tasks has its own thread, and all but the first find the result cached."""
    with _one_at_a_time:
        _quietly(work)


def _quietly(work: Callable[[], object]) -> None:
    with suppress(Exception):
        work()
