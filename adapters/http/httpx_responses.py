"""Reads an httpx or httpx2 response within its deadlines: blocking, on asyncio and on trio."""

import asyncio
import socket
from collections.abc import AsyncIterable, AsyncIterator, Generator, Iterator
from contextlib import suppress
from functools import partial
from itertools import chain
from typing import Any

import anyio

from tailrace.adapters.http import timer_thread
from tailrace.adapters.http.arrived import joined_chunks
from tailrace.adapters.http.base import (
    DRAIN_SECONDS,
    INFLATED_BYTES,
    READ_BYTES,
    Response,
    close_iterator,
    split,
)
from tailrace.adapters.http.deadline_timer import Abortable, DeadlineTimer
from tailrace.pipeline.errors import Error, MalformedStream, StreamTimeout
from tailrace.pipeline.run.deadlines import Watch, clients_timeout

#: httpx inflates all that it is given in one go, and gzip can multiply it by a thousand.
_COMPRESSED_BYTES = 1024


def timeout_error(watch: Watch) -> StreamTimeout:
    """Say whose timeout httpx has raised: one of the watch's deadlines, or the client's own."""
    if watch.left() <= 0.05:
        return watch.error()
    return clients_timeout("the HTTP client's read timeout passed")


class _HttpxResponse(Response):
    def __init__(self, response: Any, watch: Watch, library: Any) -> None:
        self.status = response.status_code
        self.headers = response.headers
        self.extensions = response.extensions
        self._response = response
        self._watch = watch
        self._library = library
        self._encoding = response.headers.get("content-encoding", "")
        self._read_bytes = INFLATED_BYTES if self._encoding else READ_BYTES
        #: What the next read must raise. Layers of compression would multiply without bound.
        self._error: Error | None = None
        if "," in self._encoding:
            self._error = MalformedStream("the reply is compressed more than once")

    def _decompressor(self, compressed: object) -> Any:
        """Return a response that httpx decodes as it would this one, from other chunks."""
        headers = {"content-encoding": self._encoding}
        return self._library.Response(200, headers=headers, content=compressed)

    def _raise_if_aborted(self) -> None:
        if self._error is not None:
            raise self._error from None

    def explain(self, cause: Exception) -> Error:
        error = super().explain(cause)
        if self._error is not None:
            error = self._error
        elif isinstance(cause, self._library.TimeoutException):
            error = timeout_error(self._watch)
        elif isinstance(cause, self._library.DecodingError):
            error = MalformedStream("the reply cannot be decompressed")
        error.__cause__ = None if error is cause else cause
        return error


class BlockingResponse(_HttpxResponse):
    """Reads in the caller's thread. A timer ends an overdue read by shutting down its socket.

    With no such socket, or no thread for the timer, the request's read timeout ends that read.
    """

    def __init__(self, response: Any, watch: Watch, library: Any) -> None:
        super().__init__(response, watch, library)
        self._socket = _own_socket(response)
        self._chunks = self._read_all()
        self._timer = _thread_timer(watch, self)

    async def read(self) -> bytes:
        return next(self._chunks, b"")

    def _body(self) -> Any:
        response = self._response
        if response.is_stream_consumed:
            return [response.content]
        if not self._encoding:  # httpx's own layers of generators would have nothing to do.
            return joined_chunks(response.stream)
        pieces = chain.from_iterable(split(chunk, _COMPRESSED_BYTES) for chunk in response.stream)
        return self._decompressor(pieces).iter_bytes()

    def _read_all(self) -> Generator[bytes]:
        self._raise_if_aborted()
        try:
            for chunk in self._body():
                if 0 < len(chunk) <= self._read_bytes and self._error is None:
                    yield chunk
                    continue
                for piece in split(chunk, self._read_bytes):
                    self._raise_if_aborted()
                    yield piece
        except self._library.TransportError:
            self._raise_if_aborted()
            raise
        self._raise_if_aborted()  # A socket that was shut down can look like the body's end.

    def is_reading(self) -> bool:
        return bool(self._chunks.gi_running)  # type: ignore[attr-defined]

    def abort(self, error: Error) -> None:
        self._error = error
        _shut_down(self._socket)

    async def aclose(self, finished: bool = False) -> None:
        if self._timer is not None:
            self._timer.cancel()
        try:
            if self.is_reading():  # In another thread, which closing alone would not wake.
                _shut_down(self._socket)
            elif finished and self._socket is not None:
                with suppress(Exception):
                    self._drain()
        finally:
            self._socket = None  # The connection may go to another request now.
            self._response.close()

    def _drain(self) -> None:
        """Read the end of the body, without which the connection cannot be used again."""
        timer = timer_thread.call_later(DRAIN_SECONDS, partial(_shut_down, self._socket))
        try:
            next(self._chunks, None)
        finally:
            timer.cancel()


def _own_socket(response: Any) -> Any:
    """Return the response's socket, unless it has none or may share it with other requests."""
    stream = response.extensions.get("network_stream")
    if stream is None or response.is_closed or not response.http_version.startswith("HTTP/1"):
        return None
    return stream.get_extra_info("socket")


def _shut_down(connection: Any) -> None:
    """End a socket's reads, from any thread."""
    with suppress(OSError):
        if isinstance(connection, socket.socket):  # SSLSocket's method drops its state mid-read.
            socket.socket.shutdown(connection, socket.SHUT_RDWR)
        elif connection is not None:
            connection.shutdown(socket.SHUT_RDWR)


def _thread_timer(watch: Watch, response: Abortable) -> DeadlineTimer | None:
    """Return None where no thread can be started."""
    try:
        return DeadlineTimer(watch, response, timer_thread.call_later)
    except RuntimeError:
        return None


class _AsyncResponse(_HttpxResponse):
    def __init__(self, response: Any, watch: Watch, library: Any) -> None:
        super().__init__(response, watch, library)
        consumed = response.is_stream_consumed
        self._raw = aiter(response.aiter_bytes() if consumed else response.stream)
        self._chunks: AsyncIterator[bytes] = self._raw
        if self._encoding and not consumed:
            self._chunks = self._decompressor(_small_pieces(self._raw)).aiter_bytes()
        self._pieces: Iterator[bytes] = iter(())
        #: Bytes to go until other tasks get a turn. The source may never have to wait.
        self._allowance = self._read_bytes

    async def _next_chunk(self) -> bytes:
        if self._allowance < 0:
            await anyio.lowlevel.checkpoint()
            if piece := next(self._pieces, b""):
                return piece
            self._allowance = self._read_bytes
        async for chunk in self._chunks:
            self._allowance -= (size := len(chunk))
            if size > self._read_bytes:
                self._pieces = split(chunk, self._read_bytes)
                return next(self._pieces)
            if size:
                return chunk
        return b""

    async def aclose(self, finished: bool = False) -> None:
        try:
            if finished:
                with anyio.move_on_after(DRAIN_SECONDS), suppress(Exception):
                    await anext(self._chunks, None)
        finally:
            with anyio.CancelScope(shield=True):
                await close_iterator(self._chunks)
                await close_iterator(self._raw)
                await self._response.aclose()


async def _small_pieces(chunks: AsyncIterable[bytes]) -> AsyncIterator[bytes]:
    async for chunk in chunks:
        for piece in split(chunk, _COMPRESSED_BYTES):
            yield piece


class TrioResponse(_AsyncResponse):
    """Ends an overdue read as `BlockingResponse` does, or failing that with a cancel scope.

    A scope for each read costs about as much as all the rest of it.
    """

    def __init__(self, response: Any, watch: Watch, library: Any) -> None:
        super().__init__(response, watch, library)
        self._socket = _own_socket(response)
        self._is_reading = False
        self._event_seen = watch.event_at
        self._timer = None if self._socket is None else _thread_timer(watch, self)
        self.read = self._read_in_scope if self._timer is None else self._read

    def is_reading(self) -> bool:
        return self._is_reading

    def abort(self, error: Error) -> None:
        self._error = error
        _shut_down(self._socket)

    async def _read(self) -> bytes:
        self._is_reading = True
        try:
            if self._error is None and (chunk := await self._next_chunk()):
                return chunk
        except self._library.TransportError:
            self._raise_if_aborted()
            raise
        finally:
            self._is_reading = False
        self._raise_if_aborted()
        return b""

    async def _read_in_scope(self) -> bytes:
        watch = self._watch
        self._raise_if_aborted()
        if watch.event_at != self._event_seen:
            watch.restart_stall()
            self._event_seen = watch.event_at
        if (left := watch.left()) > 0:
            with anyio.move_on_after(left):
                return await self._next_chunk()
        raise watch.error()

    async def aclose(self, finished: bool = False) -> None:
        if self._timer is not None:
            self._timer.cancel()
        await super().aclose(finished)


class AsyncioResponse(_AsyncResponse):
    """Ends an overdue read by cancelling its task, as `asyncio.timeout` does."""

    def __init__(self, response: Any, watch: Watch, library: Any) -> None:
        super().__init__(response, watch, library)
        self._loop = asyncio.get_running_loop()
        self._reader: asyncio.Task[Any] | None = None
        self._timer = DeadlineTimer(watch, self, self._loop.call_later)

    def is_reading(self) -> bool:
        return self._reader is not None

    def abort(self, error: Error) -> None:
        self._error = error
        if self._reader is not None:
            self._reader.cancel()

    async def read(self) -> bytes:
        if self._error is not None:
            raise self._error
        task = self._reader = asyncio.current_task(self._loop)
        try:
            return await self._next_chunk()
        except asyncio.CancelledError:
            if self._error is not None and task is not None and not task.uncancel():
                raise self._error from None
            raise
        finally:
            self._reader = None

    async def aclose(self, finished: bool = False) -> None:
        self._timer.cancel()
        await super().aclose(finished)
