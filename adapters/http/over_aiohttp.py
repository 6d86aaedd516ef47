"""Sends on asyncio with aiohttp, read directly, since each layer above it costs CPU per token."""

import asyncio
import socket
import ssl
from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache, partial
from io import BytesIO
from math import inf
from types import ModuleType
from weakref import WeakSet

import aiohttp
from yarl import URL

from tailrace.adapters.http.aiohttp_body import SESSION_BUFFER_BYTES, BodyReader
from tailrace.adapters.http.base import (
    DRAIN_SECONDS,
    Outgoing,
    Response,
    Sender,
    client_closed,
    client_timeouts,
    connect_timeout,
    connection_failed,
)
from tailrace.adapters.http.certificates import tls_context
from tailrace.adapters.http.deadline_timer import DeadlineTimer
from tailrace.adapters.http.inflater import ENCODINGS, Inflater
from tailrace.adapters.http.loop_cleanup import LoopCleanup
from tailrace.adapters.http.over_httpx import library_of
from tailrace.pipeline.errors import Error, TruncatedStream
from tailrace.pipeline.run.deadlines import Watch

_HANG_UPS = (
    aiohttp.ServerDisconnectedError,
    aiohttp.ClientOSError,
    aiohttp.ClientResponseError,
    ConnectionResetError,
)
_HEADER_BYTES = 64 * 1024

# asyncio allocates 256 KiB for every read. glibc maps and unmaps such a buffer each time, at three
# system calls a token, until the process has freed a larger one.
bytearray(512 * 1024)


class AiohttpSender(Sender):
    """Sends on the event loop that it was made on."""

    def __init__(self, proxy: str | None, ca_bundle: str = "") -> None:
        self.responses: WeakSet[_AiohttpResponse] = WeakSet()
        self._proxy = proxy
        self._ca_bundle = ca_bundle
        self._tls: dict[ModuleType | None, ssl.SSLContext] = {}
        sockets: dict[int, socket.socket] = {}
        self._session = aiohttp.ClientSession(
            # A limit on connections would queue streams silently.
            connector=aiohttp.TCPConnector(limit=0, socket_factory=partial(_new_socket, sockets)),
            cookie_jar=aiohttp.DummyCookieJar(),
            read_bufsize=SESSION_BUFFER_BYTES,
            auto_decompress=False,
            max_line_size=_HEADER_BYTES,
            max_field_size=_HEADER_BYTES,
        )
        self._cleanup = LoopCleanup(self._session.close, sockets)

    async def send(self, outgoing: Outgoing, watch: Watch) -> Response:
        library = None if outgoing.original is None else library_of(outgoing.original)
        if library not in self._tls and "https:" in (outgoing.url[:6], (self._proxy or "")[:6]):
            self._tls[library] = await tls_context(library, on_loop=True, bundle=self._ca_bundle)
            if self._session.closed:
                raise client_closed()
        timeouts = client_timeouts(outgoing)
        watch.extend_defaults(timeouts.get("read"))
        watch.silence = timeouts.get("read") or watch.silence
        connect = connect_timeout(outgoing, watch, timeouts.get("connect"))
        left = watch.left()
        try:
            async with asyncio.timeout(None if left == inf else left) as deadline:
                response = await self._session.post(
                    _url(outgoing.url),
                    data=_payload(outgoing.content),
                    headers=_headers(outgoing),
                    allow_redirects=False,
                    proxy=self._proxy,
                    ssl=self._tls.get(library, True),
                    timeout=_connect_timeout(connect),
                )
        except (aiohttp.ClientError, OSError) as error:
            failure = watch.error() if deadline.expired() else _connection_failed(outgoing, error)
        else:
            return _AiohttpResponse(response, watch, self)
        raise failure  # Out here it is not chained to aiohttp's error, which carries the key.

    async def aclose(self) -> None:
        for response in list(self.responses):  # Closing the session would not wake their readers.
            response.abort(client_closed())
        await self._cleanup.aclose()


def _new_socket(sockets: dict[int, socket.socket], address: aiohttp.AddrInfoType) -> socket.socket:
    made = socket.socket(*address[:3])
    sockets[made.fileno()] = made
    return made


def _connection_failed(outgoing: Outgoing, error: Exception) -> Error:
    hung_up = isinstance(error, _HANG_UPS) and not isinstance(error, aiohttp.ClientConnectorError)
    failure = connection_failed(outgoing.url, error, hung_up)
    failure.__cause__ = error.__cause__ if isinstance(error.__cause__, OSError) else None
    return failure


def _headers(outgoing: Outgoing) -> Mapping[str, str] | list[tuple[str, str]]:
    """Offer only encodings that can be read here. An httpx client offers all that httpx reads."""
    headers = outgoing.headers
    if headers.get("accept-encoding") in ("identity", "gzip", "gzip, deflate"):
        return headers
    others = [pair for pair in headers.items() if pair[0].lower() != "accept-encoding"]
    return [*others, ("accept-encoding", "gzip, deflate")]


@lru_cache(maxsize=256)
def _url(url: str) -> URL:
    return URL(url, encoded=url.isascii())


@lru_cache(maxsize=16)
def _connect_timeout(seconds: float | None) -> aiohttp.ClientTimeout:
    return aiohttp.ClientTimeout(total=None, sock_connect=seconds)


def _payload(content: bytes) -> bytes | aiohttp.BytesIOPayload:
    # aiohttp warns of large bodies given as bytes, which it writes in one piece.
    return content if len(content) < 2**20 else aiohttp.BytesIOPayload(BytesIO(content))


class _AiohttpResponse(Response):
    def __init__(
        self, response: aiohttp.ClientResponse, watch: Watch, sender: AiohttpSender
    ) -> None:
        self.status = response.status
        self.headers = response.headers
        self._body = body = BodyReader.take_over(response.content)
        self.read = response.content.readany
        if (encoding := response.headers.get("content-encoding", "").lower()) in ENCODINGS:
            self._inflater = Inflater(encoding)
            self.read = self._read_compressed
        self._aborted: Error | None = None
        self._response = response
        self._sender = sender  # Its session must outlive this response.
        self._timer: DeadlineTimer | None = None
        self._closed: asyncio.Future[None] | None = None
        if body is not None and (encoding or not body.is_eof()):
            self._timer = DeadlineTimer(watch, self, asyncio.get_running_loop().call_later)
            sender.responses.add(self)
            self._closed = _closing_of(response)
            if self._closed is not None:
                self._closed.add_done_callback(body.connection_closed)

    async def _read_compressed(self) -> bytes:
        inflater = self._inflater
        while True:
            if inflater.has_more:
                await asyncio.sleep(0)  # A few kilobytes can inflate to many megabytes.
                if self._aborted is not None:
                    raise self._aborted
                data = b""
            elif not (data := await self._response.content.readany()):
                return b""
            if piece := inflater.inflate(data):
                return piece

    def is_reading(self) -> bool:
        return self._body is not None and self._body.is_reading()

    def abort(self, error: Error) -> None:
        self._aborted = error
        if self._body is not None:
            self._body.abort(error)
        self._response.close()

    async def aclose(self, finished: bool = False) -> None:
        response = self._response
        if self._timer is not None:
            self._timer.cancel()
            self._sender.responses.discard(self)
        if self._closed is not None and self._body is not None:
            self._closed.remove_done_callback(self._body.connection_closed)
        try:
            if finished and not response.content.is_eof():
                with suppress(Exception):
                    async with asyncio.timeout(DRAIN_SECONDS):
                        await response.content.readany()
        finally:
            if response.content.is_eof():
                response.release()
            elif self.is_reading():  # In another task.
                self.abort(TruncatedStream("the stream was closed before its end"))
            else:
                response.close()


def _closing_of(response: aiohttp.ClientResponse) -> asyncio.Future[None] | None:
    """Return a future that is done when the connection closes, or None if it has already."""
    connection = response.connection
    if connection is None or connection.protocol is None:
        return None
    if (closed := connection.protocol.closed) is not None:
        closed.remove_done_callback(_retrieve_error)  # Once for each connection is enough.
        closed.add_done_callback(_retrieve_error)
    return closed


def _retrieve_error(closed: asyncio.Future[None]) -> None:
    """Keep asyncio from logging an idle connection's reset as an error that nobody saw."""
    if not closed.cancelled():
        closed.exception()
