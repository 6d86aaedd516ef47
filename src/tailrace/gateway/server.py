"""The HTTP server: it checks a request, reads it within limits, and hands it to its route."""

import asyncio
import logging
import os
from contextlib import nullcontext
from functools import lru_cache, partial
from time import monotonic

from aiohttp import HttpVersion11, StreamReader, web
from aiohttp.http import RawRequestMessage

from tailrace.adapters.protocols.record import Protocol
from tailrace.adapters.protocols.registry import Route, find_route, protocol_named
from tailrace.adapters.providers.serving import SERVING, protocol_of_client
from tailrace.failover import Failover
from tailrace.gateway import lookups
from tailrace.gateway.access import Access, Refused, reaches
from tailrace.gateway.backend import Backend
from tailrace.gateway.errors import UnreadStreamFailed, answer_for
from tailrace.gateway.incoming import Incoming
from tailrace.gateway.outlet import Outlet, whole_response
from tailrace.gateway.settings import Plan
from tailrace.gateway.turns import answer_from
from tailrace.pipeline.errors import Error, InvalidRequest
from tailrace.pipeline.jsontext import dumps
from tailrace.pipeline.log import log
from tailrace.pipeline.messages import Json
from tailrace.transport.answer import written
from tailrace.transport.responding import read_json

_BACKLOG = 4096
#: aiohttp decodes these, or says itself which package it lacks.
_ENCODINGS = ("", "identity", "gzip", "deflate", "br", "zstd")
_TICKS_A_KEEP_ALIVE = 8
#: For the turns that are cancelled at the end of a drain to run their hooks.
_LAST_SECONDS = 1


class _Connection(web.RequestHandler):
    """Fails a body whose chunks are broken. aiohttp's C parser leaves its reader waiting."""

    _body: StreamReader | None = None

    def data_received(self, data: bytes) -> None:
        super().data_received(data)
        for message, body in getattr(self, "_messages", ()):
            if isinstance(message, RawRequestMessage):
                self._body = body
            elif self._body is not None and not self._body.is_eof():
                self._body.set_exception(web.RequestPayloadError())


class Gateway:
    """Serves inside `async with`. Leaving it lets the open requests finish, within a bound."""

    url: str

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._settings = settings = plan.server
        self._access = Access(settings.host, plan.keys, settings.allowed_hosts)
        for backend in plan.routes.backends:
            if reaches(backend.endpoint.host, settings.host, settings.port):
                raise InvalidRequest(
                    f"{backend.name} is at {backend.endpoint.host}, which is this gateway. If a"
                    " variable such as OPENAI_BASE_URL points clients here, unset it in this shell"
                )
        self._outlets: set[Outlet] = set()
        self._handlers: dict[asyncio.Task[object], web.BaseRequest] = {}
        self._is_draining = False

    async def __aenter__(self) -> "Gateway":
        settings, loop = self._settings, asyncio.get_running_loop()
        quiet = logging.Logger("tailrace.http")  # A parser's complaints quote the request.
        quiet.disabled = True
        self._server = web.Server(self._handle, handler_cancellation=True)
        connect = partial(
            _Connection,
            self._server,
            loop=loop,
            access_log=None,  # type: ignore[arg-type]
            logger=quiet,
            keepalive_timeout=settings.idle_timeout,
            max_line_size=settings.max_header_bytes,
            max_field_size=settings.max_header_bytes,
            max_headers=settings.max_headers,
        )
        host, port = settings.host.strip("[]"), settings.port
        try:
            self._listener = await loop.create_server(connect, host, port, backlog=_BACKLOG)
        except OSError as error:
            why = os.strerror(error.errno) if error.errno and error.errno > 0 else error
            raise InvalidRequest(f"cannot listen with --host {host} --port {port}: {why}") from None
        host = f"[{host}]" if ":" in host else host
        self.url = f"http://{host}:{self._listener.sockets[0].getsockname()[1]}"
        self._ticker = loop.create_task(self._tick())
        return self

    async def __aexit__(self, *_: object) -> None:
        self._listener.close()
        self._is_draining = True
        busy = {request.protocol for request in self._handlers.values()}
        for connection in set(self._server.connections) - busy:
            connection.force_close()
        try:
            if self._handlers:
                await asyncio.wait(self._handlers, timeout=self._settings.drain_timeout)
        finally:
            self._ticker.cancel()
            self.stop_requests()
            await self._server.shutdown(_LAST_SECONDS)
            for backend in self._plan.routes.backends:
                await backend.aclose()
            if self._plan.shared_store is not None:
                await self._plan.shared_store.aclose()

    @property
    def open_requests(self) -> int:
        return len(self._handlers)

    def stop_requests(self) -> None:
        """Cut the requests that are still open."""
        for handler in self._handlers:
            handler.cancel()

    async def _tick(self) -> None:
        keep_alive, send_timeout = self._settings.keep_alive, self._settings.send_timeout
        while True:
            await asyncio.sleep(min(keep_alive, send_timeout) / _TICKS_A_KEEP_ALIVE)
            now = monotonic()
            for outlet in self._outlets:
                outlet.tick(now, keep_alive, send_timeout)

    async def _handle(self, request: web.BaseRequest) -> web.StreamResponse:
        path, headers = request.path, _headers_of(request)
        route = _model_route(path) or lookups.counting_route(path)
        protocol = route.protocol if route else protocol_named(protocol_of_client(path, headers))
        task = asyncio.current_task()
        assert task is not None
        self._handlers[task] = request
        try:
            return await self._respond(request, headers, route, protocol)
        except (Refused, Error) as error:
            status = error.status if isinstance(error, Refused) else None
            response = whole_response(answer_for(protocol, error, status))
            log(logging.WARNING, "request_refused", status=response.status, detail=str(error))
            if not request.content.is_eof():
                response.force_close()
            return response
        finally:
            del self._handlers[task]
            if self._is_draining:
                request.protocol.close()

    async def _respond(
        self,
        request: web.BaseRequest,
        headers: dict[str, str],
        route: Route | None,
        protocol: Protocol,
    ) -> web.StreamResponse:
        path, routes = request.path, self._plan.routes
        is_get = request.method in ("GET", "HEAD")
        is_probe = is_get and path == "/health"
        if "host" in headers or not is_probe:  # Balancers probe with no Host, as no page can.
            self._access.check_source(headers)
        if is_probe:
            return _json({"status": "ok"})
        self._access.check_key(headers, request.query)
        if headers.get("upgrade", "").lower() == "websocket":
            raise Refused(426, "WebSockets are not served; use HTTP")  # Clients then do, at once.
        if is_get and (listed := lookups.listing(routes, protocol.name, path)):
            return _json(listed)
        if route is None:
            raise Refused(404, "nothing is served at this path")
        if request.method != "POST":
            raise Refused(405, "this path takes only POST")
        content = await self._read(request, headers)
        incoming = Incoming(route, headers, request.query, content, read_json(content))
        models = routes.find(route.model(incoming.body))
        if _model_route(path) is None:
            return _json(await lookups.count(models.models[0], incoming))
        return await self._run_turn(request, incoming, models)

    async def _run_turn(
        self, request: web.BaseRequest, incoming: Incoming, models: Failover[Backend]
    ) -> web.StreamResponse:
        self._outlets.add(outlet := Outlet(request, incoming))
        try:
            return await outlet.send(await answer_from(models, incoming, outlet.follow))
        except (Error, UnreadStreamFailed):
            raise
        except Exception as cause:
            has_left = request.transport is None or request.transport.is_closing()
            if has_left and isinstance(cause, ConnectionError):
                raise
            # Its text may quote a prompt, so the log has only its type.
            log(logging.ERROR, "turn_crashed", error=type(cause).__name__)
            error = Refused(500, f"the turn failed with {type(cause).__name__}")
            if outlet.has_begun:
                return await outlet.fail(error)
            raise error from cause
        finally:
            outlet.close()
            self._outlets.discard(outlet)

    async def _read(self, request: web.BaseRequest, headers: dict[str, str]) -> bytes:
        settings, stream = self._settings, request.content
        size, pieces = 0, []
        if (request.content_length or 0) > settings.max_body_bytes:
            raise self._too_large()
        if headers.get("content-encoding", "").lower() not in _ENCODINGS:
            raise Refused(415, "the body's Content-Encoding is not known; use gzip or deflate")
        expects = headers.get("expect", "").lower() == "100-continue"
        if expects and request.version >= HttpVersion11 and request.transport:
            request.transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        try:
            async with nullcontext() if stream.is_eof() else asyncio.timeout(settings.body_timeout):
                while piece := await stream.readany():
                    pieces.append(piece)
                    if (size := size + len(piece)) > settings.max_body_bytes:
                        raise self._too_large()
        except TimeoutError:
            said = f"the body took over {settings.body_timeout:g} s (server.body_timeout)"
            raise Refused(408, said) from None
        except web.RequestPayloadError:
            raise Refused(400, "the body's encoding is broken") from None
        return b"".join(pieces)

    def _too_large(self) -> Refused:
        most = self._settings.max_body_bytes
        return Refused(413, f"the body is over {most} bytes (server.max_body_bytes)")


def _headers_of(request: web.BaseRequest) -> dict[str, str]:
    headers: dict[str, str] = {}
    for name, value in request.headers.items():
        name = name.lower()
        headers[name] = f"{headers[name]},{value}" if name in headers else value
    return headers


@lru_cache(maxsize=256)
def _model_route(path: str) -> Route | None:
    route = find_route(path)
    return route if route and route.protocol in map(protocol_named, SERVING) else None


def _json(body: Json) -> web.Response:
    return whole_response(written(dumps(body)))
