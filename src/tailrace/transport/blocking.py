"""How a sync client runs the stages that are written as async generators."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator
from contextlib import closing, contextmanager
from typing import Any

from tailrace.adapters.http.over_httpx import on_asyncio
from tailrace.pipeline.host import run_now

Run = Callable[[Awaitable[Any]], Any]


@contextmanager
def runner(has_async_stages: bool) -> Iterator[Run]:
    """Such stages may really wait, so they get an event loop. A thread can run only one."""
    if not has_async_stages or on_asyncio():
        yield run_now
        return
    with closing(asyncio.new_event_loop()) as loop:
        try:
            yield loop.run_until_complete
        finally:
            loop.run_until_complete(loop.shutdown_asyncgens())
