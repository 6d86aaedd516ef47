"""What a door answers a request with, in no HTTP library's terms."""

from collections.abc import AsyncGenerator, AsyncIterator, Iterator
from typing import Any, NamedTuple

from tailrace.adapters.http.base import Response
from tailrace.pipeline.run.engine import Engine
from tailrace.pipeline.run.waiting import Runner, iterate, run_now

# The body is passed on decompressed, and perhaps rewritten.
_ABOUT_THE_BYTES = ("content-encoding", "content-length", "transfer-encoding")


class Body:
    """A stream's bytes, for sync or async code. Its turn ends when it is read out or closed."""

    def __init__(self, chunks: AsyncGenerator[bytes], engine: Engine, run: Runner) -> None:
        self.chunks = chunks
        self.engine = engine
        self.run = run

    def __aiter__(self) -> AsyncIterator[bytes]:
        return self.chunks

    def __iter__(self) -> Iterator[bytes]:
        return iterate(self.chunks, self.run)

    async def aclose(self) -> None:
        if self.chunks.ag_running:  # type: ignore[attr-defined]
            await self.engine.interrupt()
        else:
            await self.chunks.aclose()

    def close(self) -> None:
        if self.chunks.ag_running:  # type: ignore[attr-defined]
            run_now(self.engine.interrupt())
        else:
            self.run(self.chunks.aclose())


class HttpAnswer(NamedTuple):
    """A response. `extensions` are httpx's, and `error` is the failure that it reports."""

    status: int
    headers: list[tuple[str, str]]
    body: bytes | Body
    extensions: Any = None
    error: Exception | None = None


def passed_on(response: Response, body: bytes | Body, content_type: str = "") -> HttpAnswer:
    """Put the provider's status and headers around a body."""
    dropped = (*_ABOUT_THE_BYTES, "content-type") if content_type else _ABOUT_THE_BYTES
    given = getattr(response.headers, "multi_items", response.headers.items)()
    headers = [pair for pair in given if pair[0].lower() not in dropped]
    if content_type:
        headers.append(("content-type", content_type))
    return HttpAnswer(response.status, headers, body, getattr(response, "extensions", None))


def written(body: bytes | Body, content_type: str = "application/json") -> HttpAnswer:
    """Answer with a reply that was written here, and not passed on."""
    return HttpAnswer(200, [("content-type", content_type)], body)
