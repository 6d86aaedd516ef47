"""What the sync and async transports share, which is everything but how they wait."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, ClassVar, Unpack

from tailrace.adapters.http.default import DefaultSender
from tailrace.adapters.http.over_httpx import HttpxSender, library_of
from tailrace.adapters.protocols.registry import Route, find_route
from tailrace.adapters.providers.catalogue import ANY_AZURE_HOST
from tailrace.assembly import Assembly, Options
from tailrace.credentials import Credentials
from tailrace.pipeline.errors import Error, InvalidRequest
from tailrace.pipeline.host import Host
from tailrace.pipeline.run.waiting import BlockingHost
from tailrace.pipeline.turn import Turn
from tailrace.stages.request.reasoning_store import ReasoningStore
from tailrace.transport.bearer import Bearer
from tailrace.transport.failures import refuse
from tailrace.transport.over_httpx import HttpxExchange, response_to
from tailrace.transport.owners import SCOPE_HEADER, account_of
from tailrace.transport.responding import admit_unread, parse, read_json, respond
from tailrace.transport.runtimes import habits_of
from tailrace.transport.settings import TransportSettings
from tailrace.transport.signed import has_other_proof, is_signed


class TransportCore:
    """Runs the pipeline on model requests. `inner` does the HTTP, if Tailrace is not to.

    `inner` is closed with this transport. With `credentials`, requests to `credential_hosts` get
    their bearer from the auth pump. A Google token also goes to Google's model hosts, and
    an Azure one goes to Azure's if none are named. `AwsCredentials` sign requests to Bedrock.

    `store` keeps reasoning for runtimes that drop it; None turns that off. `scope` separates users
    who share a key, as does a request's `x-tailrace-scope` header, which is not sent on.
    `stream_calls` passes a call's arguments on as they come, and then a cut call raises.
    `raise_cut_calls` says whether a cut call fails the turn, or arrives as an invalid call. By
    default it fails for the runtimes that may not notice an invalid one.
    `reasoning_field` is where a chat reply carries thinking that was lifted out of its text.
    """

    _host: ClassVar[Host]
    _inner_method: ClassVar[str]

    def __init__(
        self,
        inner: Any = None,
        *,
        credentials: Credentials | None = None,
        credential_hosts: Iterable[str] = (),
        store: ReasoningStore | bool | None = True,
        scope: str | Callable[[], str] = "",
        stream_calls: bool = False,
        raise_cut_calls: bool | None = None,
        reasoning_field: str = "reasoning_content",
        **options: Unpack[Options],
    ) -> None:
        if inner is not None and not hasattr(inner, self._inner_method):
            raise InvalidRequest(
                f"{type(self).__name__} needs an inner transport with {self._inner_method}(),"
                f" which {type(inner).__name__} lacks"
            )
        self._blocking = blocking = isinstance(self._host, BlockingHost)
        self._bearer = None if credentials is None else Bearer(credentials, credential_hosts)
        self._sender = (
            DefaultSender(blocking)
            if inner is None
            else HttpxSender(inner, owned=True, blocking=blocking)
        )
        self._settings = TransportSettings(
            Assembly(**options),
            self._sender,
            store,
            scope,
            stream_calls,
            raise_cut_calls,
            reasoning_field,
        )

    def learned_profile(self) -> str:
        """Return what refusals have taught so far, as the text of a profile file."""
        return self._settings.assembly.learned_profile()

    async def _handle(self, request: Any) -> Any:
        url, assembly = request.url, self._settings.assembly
        route = find_route(url.path) if request.method == "POST" else None
        if route is None:
            return await self._forward(request)
        content = request.read() if self._blocking else await request.aread()
        host = url.netloc.decode().lower()
        try:
            body = parse(route, url.params if url.query else {}, read_json(content))
        except InvalidRequest as error:
            return await self._handle_unread(request, route, host, error)
        rules_of = (
            ANY_AZURE_HOST
            if "/openai/deployments/" in route.resource and ".azure.com" not in host
            else None
        )
        target = assembly.target(route.protocol.name, host, route.model(body.body), rules_of)
        turn = assembly.turn(body.request, target, self._host)
        turn.account = partial(account_of, request, route)
        exchange = self._authorise(request, turn)(self._settings, request, route, body, turn)
        return response_to(request, await respond(exchange))

    def _authorise(self, request: Any, turn: Turn) -> type[HttpxExchange]:
        """Give a turn the credentials that its host may have, and choose who will send it."""
        bearer, authorization = self._bearer, request.headers.get("authorization", "")
        if bearer is not None and not bearer.may_go_to(request.url, authorization):
            bearer = None
        if bearer is not None and not bearer.signs:
            turn.credentials = bearer.source
        elif bearer or (authorization.startswith("AWS4-HMAC") and is_signed(request, turn)):
            if not has_other_proof(request):
                from tailrace.transport.sigv4 import SigV4Exchange

                turn.credentials = bearer.source if bearer else None
                return SigV4Exchange
        return HttpxExchange

    async def _handle_unread(self, request: Any, route: Route, host: str, error: Exception) -> Any:
        """Send on a model request that no stage can read, unless one of the user's must see it."""
        assembly = self._settings.assembly
        target = assembly.target(route.protocol.name, host, route.path_model)
        try:
            await admit_unread(assembly, target, self._host, error)
        except Error as refusal:
            habits = habits_of(request.headers.get("user-agent", ""))
            return response_to(request, refuse(refusal, habits))
        return await self._forward(request)

    async def _forward(self, request: Any) -> Any:
        if SCOPE_HEADER in request.headers:
            headers = request.headers.copy()
            del headers[SCOPE_HEADER]
            request = library_of(request).Request(
                request.method,
                request.url,
                headers=headers,
                stream=request.stream,
                extensions=request.extensions,
            )
        return await self._sender.forward(request)
