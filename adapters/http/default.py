"""Chooses the HTTP library when the caller brings no client."""

import asyncio
import os
import threading
from contextlib import suppress
from importlib import import_module
from time import monotonic
from typing import Any
from urllib.request import getproxies

import anyio

from tailrace.adapters.http.base import (
    Outgoing,
    Response,
    Sender,
    client_closed,
    unusable_environment,
)
from tailrace.adapters.http.certificates import tls_context
from tailrace.adapters.http.loop_cleanup import LoopCleanup, close_abandoned_pools
from tailrace.adapters.http.over_httpx import HttpxSender, library_of, on_asyncio
from tailrace.adapters.http.preloading import preload
from tailrace.adapters.http.proxies import UnclearProxy, proxy_for
from tailrace.pipeline.run.deadlines import Watch


class DefaultSender(Sender):
    """Sends with aiohttp on asyncio, and httpx elsewhere.

    Each process and each loop has its own connections. Two that shared one could read each other's
    replies.
    """

    def __init__(self, blocking: bool = False, ca_bundle: str = "") -> None:
        self._ca_bundle = ca_bundle
        self._blocking = blocking
        self._closed_at = 0.0
        #: By `_owner`, and by the proxy for aiohttp or the library and the process for httpx.
        self._senders: dict[tuple[Any, Any], Sender] = {}
        self._proxies: dict[str, str] | None = None

    async def send(self, outgoing: Outgoing, watch: Watch) -> Response:
        self._check_open(watch.turn_started)  # Closing may be what broke its last attempt.
        # A signature may cover an offer of encodings that only httpx can read.
        is_signed = "accept-encoding" in outgoing.headers.get("authorization", "")
        needs_httpx = is_signed or _is_instrumented(outgoing.original)
        sender = None if needs_httpx else await self._aiohttp_sender(outgoing.url)
        sender = sender or await self._httpx_sender(outgoing.original)
        return await sender.send(outgoing, watch)

    async def forward(self, request: Any) -> Any:
        """Send an httpx request as it is, and return the response of its own library."""
        return await (await self._httpx_sender(request)).forward(request)

    def _check_open(self, since: float) -> None:
        if since < self._closed_at:
            raise client_closed()

    async def _aiohttp_sender(self, url: str) -> Sender | None:
        """Return None where aiohttp cannot serve."""
        if (loop := self._loop()) is None:
            return None
        if self._proxies is None:
            self._proxies = getproxies()
        try:
            proxy = proxy_for(url, self._proxies)
        except UnclearProxy:
            return None
        if (loop, proxy) not in self._senders:
            began = monotonic()
            await self._close_stale()
            await preload(import_module, "tailrace.adapters.http.over_aiohttp")
            self._check_open(began)
            from tailrace.adapters.http.aiohttp_check import body_reader_works
            from tailrace.adapters.http.over_aiohttp import AiohttpSender

            if not body_reader_works():
                return None
            if (loop, proxy) not in self._senders:  # Another task may have waited too.
                self._senders[loop, proxy] = AiohttpSender(proxy, self._ca_bundle)
        return self._senders[loop, proxy]

    async def _httpx_sender(self, request: Any) -> HttpxSender:
        """Return a plain client of the request's own library."""
        name = "httpx" if request is None else library_of(request).__name__
        loop, key = self._loop(), (self._owner(), (name, os.getpid()))
        if key not in self._senders:
            began = monotonic()
            if not self._blocking:
                await self._close_stale()
                await preload(_import_async_httpx, name, "asyncio" if loop else "trio")
            library = import_module(name)
            trusted = await tls_context(library, not self._blocking, self._ca_bundle)
            self._check_open(began)
        if key not in self._senders:  # Another task may have waited too.
            kind = library.Client if self._blocking else library.AsyncClient
            limits = library.Limits(max_connections=None, max_keepalive_connections=100)
            with unusable_environment():
                client = kind(limits=limits, verify=trusted)
            if loop is None:
                made = HttpxSender(client, owned=True, blocking=self._blocking)
            else:
                made = _AsyncioHttpxSender(client)
            self._senders.setdefault(key, made)
        sender = self._senders[key]
        assert isinstance(sender, HttpxSender)
        return sender

    def _loop(self) -> asyncio.AbstractEventLoop | None:
        return asyncio.get_running_loop() if not self._blocking and on_asyncio() else None

    def _owner(self) -> asyncio.AbstractEventLoop | threading.Thread | None:
        """Return asyncio's loop or trio's thread. Blocking connections serve any thread."""
        return None if self._blocking else self._loop() or threading.current_thread()

    async def _close_stale(self) -> None:
        """On the first use of a loop, let go of what belongs to loops that have ended."""
        owner, keys = self._owner(), list(self._senders)
        if owner is None or any(key[0] is owner for key in keys):
            return
        for key in keys:
            if not isinstance(key[0], threading.Thread):
                if key[0].is_closed():
                    self._senders.pop(key, None)
            elif isinstance(owner, threading.Thread) and not key[0].is_alive():
                await self._close(key)  # Any run of trio can close another's sockets.
        if self._loop() is not None:
            await close_abandoned_pools()

    async def _close(self, key: tuple[Any, Any]) -> None:
        if (sender := self._senders.pop(key, None)) is not None:
            await sender.aclose()

    async def aclose(self) -> None:
        owner, self._closed_at = self._owner(), monotonic()
        for key in [key for key in list(self._senders) if key[0] is owner]:
            await self._close(key)
        await self._close_stale()


def _import_async_httpx(name: str, backend: str) -> None:
    """Import httpx or httpx2, and what it leaves until its first connection."""
    import_module(name).AsyncHTTPTransport(verify=False)
    anyio.run(anyio.sleep, 0, backend=backend)


def _is_instrumented(request: Any) -> bool:
    """Say whether a tracer has wrapped the transport that would have sent a client's request."""
    if request is None:
        return False
    return hasattr(library_of(request).AsyncHTTPTransport.handle_async_request, "__wrapped__")


class _AsyncioHttpxSender(HttpxSender):
    """Owns an httpx client, and closes it with the loop that it was made on."""

    def __init__(self, client: Any) -> None:
        super().__init__(client, owned=True)
        self._sockets: dict[int, Any] = {}
        self._cleanup = LoopCleanup(client.aclose, self._sockets)

    async def forward(self, request: Any) -> Any:
        response = await super().forward(request)
        response.extensions["tailrace.cleanup"] = self._cleanup  # The client must outlive it.
        stream = response.extensions.get("network_stream")
        with suppress(OSError):  # It may be closed already.
            if stream is not None and (connection := stream.get_extra_info("socket")) is not None:
                self._sockets[connection.fileno()] = connection
        return response

    async def aclose(self) -> None:
        await self._cleanup.aclose()
