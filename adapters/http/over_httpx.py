"""Sends through httpx or httpx2: for a caller's client or transport, trio, and sync code."""

import asyncio
import sys
from math import inf
from types import ModuleType
from typing import Any

import anyio

from tailrace.adapters.http.base import (
    Outgoing,
    Response,
    Sender,
    client_closed,
    client_timeouts,
    connect_timeout,
    connection_failed,
)
from tailrace.adapters.http.httpx_responses import (
    AsyncioResponse,
    BlockingResponse,
    TrioResponse,
    timeout_error,
)
from tailrace.pipeline.host import awaited
from tailrace.pipeline.run.deadlines import Watch

_HTTPX_DEFAULT_TIMEOUT = 5.0


def library_of(instance: object) -> ModuleType:
    """Return the module that made this, httpx or httpx2. Their objects do not mix."""
    for kind in type(instance).__mro__:
        if (name := kind.__module__.partition(".")[0]) in ("httpx", "httpx2"):
            return sys.modules[name]
    raise TypeError(f"expected an httpx or httpx2 object, not {type(instance).__name__}")


def on_asyncio() -> bool:
    try:
        return asyncio.current_task() is not None
    except RuntimeError:
        return False


class HttpxSender(Sender):
    """Sends through `carrier`, a client or a transport. It closes that only if `owned`."""

    def __init__(self, carrier: Any, *, owned: bool, blocking: bool = False) -> None:
        self._carrier = carrier
        self._owned = owned
        self._blocking = blocking

    def own_headers(self) -> dict[str, str]:
        if self._owned:
            return {}
        jar = "; ".join(f"{cookie.name}={cookie.value}" for cookie in self._carrier.cookies.jar)
        return {"cookie": jar, **self._carrier.headers}

    async def forward(self, request: Any) -> Any:
        """Send an httpx request as it is, and return the response of its own library."""
        carrier = self._carrier
        if hasattr(carrier, "build_request"):
            return await awaited(carrier.send(request, stream=True, follow_redirects=False))
        if self._blocking:
            return carrier.handle_request(request)
        return await carrier.handle_async_request(request)

    async def send(self, outgoing: Outgoing, watch: Watch) -> Response:
        if getattr(self._carrier, "is_closed", False):
            raise client_closed()
        library = library_of(outgoing.original or self._carrier)
        watch.extend_defaults(client_timeouts(outgoing).get("read"))
        request = self._request(outgoing, library, watch)
        try:
            if self._blocking:
                return await self._send_blocking(request, watch, library)
            kind = AsyncioResponse if on_asyncio() else TrioResponse
            with anyio.move_on_after(watch.left()):
                return kind(await self.forward(request), watch, library)
        except library.TransportError as error:
            overdue = isinstance(error, library.TimeoutException) and watch.left() <= 0
            if overdue or isinstance(error, library.ReadTimeout):
                raise timeout_error(watch) from error
            hang_ups = (library.RemoteProtocolError, library.ReadError, library.WriteError)
            failure = connection_failed(outgoing.url, error, isinstance(error, hang_ups))
            # These are the client's own doing, and would only happen again.
            own = (library.UnsupportedProtocol, library.LocalProtocolError, library.PoolTimeout)
            failure.transient &= not isinstance(error, own)
            raise failure from error
        raise watch.error()

    async def _send_blocking(self, request: Any, watch: Watch, library: Any) -> Response:
        """Send with httpx's timeouts cut to the deadlines, since nothing else can interrupt it."""
        timeouts, left = request.extensions["timeout"], watch.left()
        if left <= 0:
            raise watch.error()
        read_timeout = timeouts.get("read")
        for phase in ("pool", "connect", "write", "read"):
            timeouts[phase] = _shorter(timeouts.get(phase), left)
        response = await self.forward(request)
        timeouts["read"] = _shorter(read_timeout, watch.longest_wait())  # Now for the body.
        return BlockingResponse(response, watch, library)

    def _request(self, outgoing: Outgoing, library: Any, watch: Watch) -> Any:
        url, headers, content = outgoing[:3]
        timeouts = self._timeouts(outgoing, library)
        timeouts["connect"] = connect_timeout(outgoing, watch, timeouts.get("connect"))
        if (original := outgoing.original) is None:
            return self._carrier.build_request(
                "POST", url, headers=headers, content=content, extensions={"timeout": timeouts}
            )
        extensions = {**original.extensions, "timeout": timeouts}
        return library.Request(
            "POST", original.url, headers=headers, content=content, extensions=extensions
        )

    def _timeouts(self, outgoing: Outgoing, library: Any) -> dict[str, float | None]:
        """Return a copy of the timeouts that the caller's client has."""
        if outgoing.original is not None:
            return dict(client_timeouts(outgoing))
        timeout = self._carrier.timeout
        # A model may think for longer than httpx's default. The watch keeps the deadlines.
        if self._owned or timeout == library.Timeout(_HTTPX_DEFAULT_TIMEOUT):
            timeout = library.Timeout(None)
        return dict(timeout.as_dict())

    async def aclose(self) -> None:
        if self._owned:
            await awaited(self._carrier.close() if self._blocking else self._carrier.aclose())


def _shorter(timeout: float | None, limit: float) -> float | None:
    if limit == inf or (timeout is not None and timeout < limit):
        return timeout
    return max(limit, 0.001)  # Zero would make the socket non-blocking.
