"""What the sync and async transports share, which is everything but how they wait."""

import re
from collections.abc import Callable, Iterable
from typing import Any, ClassVar, Unpack

from tailrace.adapters.body import WireBody
from tailrace.adapters.catalogue import GOOGLE
from tailrace.adapters.google import GoogleCredentials
from tailrace.adapters.http.default import DefaultSender
from tailrace.adapters.http.over_httpx import HttpxSender, library_of
from tailrace.adapters.protocols import dialect_for
from tailrace.adapters.routes import find_route
from tailrace.assembly import Assembly, Options
from tailrace.pipeline.credentials import CredentialSource
from tailrace.pipeline.errors import Error
from tailrace.pipeline.host import BlockingHost, Host
from tailrace.pipeline.jsontext import loads
from tailrace.pipeline.request import Request
from tailrace.pipeline.turn import Turn
from tailrace.stages.auth.tokens import TokenFunction, as_source
from tailrace.stages.call_guard import HoldCalls, RefuseCutCalls
from tailrace.stages.memory import MemoryStore, ReasoningStore
from tailrace.transport.exchange import Exchange, Shared
from tailrace.transport.failures import RecentFailures

SCOPE_HEADER = "x-tailrace-scope"


class TransportCore:
    """`inner` does the HTTP, and is closed with this transport. By default Tailrace does it.

    With `credentials`, requests get their bearer from the auth pump. It goes only to
    `credential_hosts`; without those, a Google token goes to Google's model hosts, and any other
    to the first host used.

    `store` keeps reasoning for runtimes that drop it; None turns that off. `scope` separates users
    who share a key, as does a request's `x-tailrace-scope` header, which is not sent on.
    `stream_calls` passes a call's arguments on as they come, and then a cut call raises.
    """

    _host: ClassVar[Host]

    def __init__(
        self,
        inner: Any = None,
        *,
        credentials: CredentialSource | TokenFunction | None = None,
        credential_hosts: Iterable[str] = (),
        store: ReasoningStore | bool | None = True,
        scope: str | Callable[[], str] = "",
        stream_calls: bool = False,
        reasoning_field: str = "reasoning_content",
        **options: Unpack[Options],
    ) -> None:
        blocking = isinstance(self._host, BlockingHost)
        self._sender = (
            DefaultSender(blocking)
            if inner is None
            else HttpxSender(inner, owned=True, blocking=blocking)
        )
        self._assembly = Assembly(**options)
        self._credentials = None if credentials is None else as_source(credentials)
        named = [credential_hosts] if isinstance(credential_hosts, str) else credential_hosts
        self._credential_hosts = {host.lower() for host in named}
        self._scope = scope
        self._shared = Shared(
            self._assembly,
            self._sender,
            MemoryStore() if store is True else None if store is False else store,
            RefuseCutCalls if stream_calls else HoldCalls,
            reasoning_field,
            RecentFailures(),
        )

    async def _handle(self, request: Any) -> Any:
        scope = (
            self._scope() if callable(self._scope) else self._scope,
            request.headers.get(SCOPE_HEADER),
        )
        exchange = await self._exchange(request, scope)
        if exchange is not None:
            return await exchange.respond()
        if SCOPE_HEADER in request.headers:
            headers = [
                pair for pair in request.headers.raw if pair[0].lower() != SCOPE_HEADER.encode()
            ]
            request = library_of(request).Request(
                request.method,
                request.url,
                headers=headers,
                stream=request.stream,
                extensions=request.extensions,
            )
        sender = self._sender
        return await (
            sender.stock(request) if isinstance(sender, DefaultSender) else sender
        ).forward(request)

    async def _exchange(self, request: Any, scope: object) -> Exchange | None:
        """None for a request that is not ours to read."""
        url = request.url
        route = find_route(url.path) if request.method == "POST" else None
        if route is None or (route.path_streams and url.params.get("alt") != "sse"):
            return None
        content = request.read() if isinstance(self._host, BlockingHost) else await request.aread()
        try:
            body = loads(content)
            if not isinstance(body, dict):
                return None
            target = self._assembly.target(
                route.protocol, url.netloc.decode().lower(), route.model(body)
            )
            turn = Turn(Request(), target, self._assembly.settings, self._host)
            wire = WireBody(dialect_for(route.protocol), body, turn)
        except (ValueError, Error):
            return None
        if self._may_have_token(url):
            turn.credentials = self._credentials
        headers = request.headers.copy()
        headers.pop(SCOPE_HEADER, None)
        return Exchange(self._shared, request, headers, route, wire, turn, scope)

    def _may_have_token(self, url: Any) -> bool:
        if self._credentials is None:
            return False
        hosts = self._credential_hosts
        if isinstance(self._credentials, GoogleCredentials):
            if url.scheme == "https" and re.fullmatch(GOOGLE, url.host):
                return True
        elif not hosts:
            hosts.add(url.netloc.decode().lower())
        return not hosts.isdisjoint((url.host, url.netloc.decode().lower()))
