"""The exchange of a transport, whose requests and responses are httpx's or httpx2's."""

from functools import cache
from typing import Any

from tailrace.adapters.http.over_httpx import library_of
from tailrace.adapters.protocols.body import ParsedBody
from tailrace.adapters.protocols.registry import Route
from tailrace.adapters.providers.endpoints import (
    KEY_HEADERS,
    Address,
    secret_of,
    secrets_in,
    token_headers,
)
from tailrace.adapters.providers.sdks import retries_any_exception
from tailrace.pipeline.errors import Error
from tailrace.pipeline.messages import Json
from tailrace.pipeline.turn import Turn
from tailrace.transport import failures
from tailrace.transport.answer import Body, HttpAnswer
from tailrace.transport.exchange import Exchange
from tailrace.transport.owners import SCOPE_HEADER, owner_of
from tailrace.transport.settings import TransportSettings
from tailrace.transport.signed import SignedTurn, is_signed, signs_header

_NOT_SENT_ON = ("content-length", "transfer-encoding", SCOPE_HEADER)
_REPLACED_BY_A_TOKEN = ("authorization", *KEY_HEADERS)


class HttpxExchange(Exchange):
    def __init__(
        self, settings: TransportSettings, request: Any, route: Route, body: ParsedBody, turn: Turn
    ) -> None:
        if not isinstance(turn, SignedTurn) and is_signed(request, turn):
            turn = SignedTurn(turn, settings.assembly.guards_requests)
        user_agent = request.headers.get("user-agent", "")
        super().__init__(settings, route.protocol, turn, route.streams(body.body), user_agent)
        self._request = request
        self._route = route
        self._body = body

    def address(self, turn: Turn) -> Address:
        return self._address_of(self._body.write(turn))

    def _address_of(self, body: Json) -> Address:
        request, headers, turn = self._request, self._headers(), self.turn
        if isinstance(turn, SignedTurn) and body != self._body.body:
            raise turn.refuse_edit()
        secret = secret_of(turn.token) if turn.token else None
        secrets = secrets_in(headers)
        secrets += request.url.params.get_list("key") if request.url.query else ()
        is_as_given = body is self._body.body or isinstance(turn, SignedTurn)
        content = request.content if is_as_given else body
        secrets += [secret.value] if secret else ()
        return Address(str(request.url), headers, content, secret, secrets, request)

    def owner(self, turn: Turn) -> object:
        request = self._request
        # An httpx header is found by a search through them all, so they are read once.
        headers = dict((self._headers() if turn.token else request.headers).items())
        query = request.url.params.multi_items() if request.url.query else ()
        scopes = self.settings.scope(), request.headers.get(SCOPE_HEADER)
        return owner_of(headers, query, self._route, self._body.body, turn, *scopes)

    def identity(self) -> int:
        return hash((str(self._request.url), self._request.content))

    def is_retry(self) -> bool:
        return failures.says_retry(self._request.headers) or super().is_retry()

    def for_caller(self, error: Error) -> Exception:
        return failures.for_library(error, library_of(self._request))

    def retries_any_exception(self) -> bool:
        return retries_any_exception(self._request.headers)

    def refuse(self, error: Exception) -> HttpAnswer:
        return failures.refuse(error, self.habits)

    def _headers(self) -> Any:
        headers, token = self._request.headers.copy(), self.turn.token
        for name in (*_NOT_SENT_ON, *(_REPLACED_BY_A_TOKEN if token else ())):
            if name != SCOPE_HEADER or (name in headers and not signs_header(self._request, name)):
                headers.pop(name, None)
        if token is not None:
            headers.update(token_headers(token))
        return headers


def response_to(request: Any, answer: HttpAnswer) -> Any:
    """Make a response with the library that the request came from."""
    library, body, extensions = library_of(request), answer.body, answer.extensions
    headers = [(_encoded(name), _encoded(value)) for name, value in answer.headers]
    if isinstance(body, bytes):
        return library.Response(answer.status, headers=headers, extensions=extensions, content=body)
    stream = _body_class(library)(body.chunks, body.engine, body.run)
    return library.Response(answer.status, headers=headers, extensions=extensions, stream=stream)


def _encoded(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


@cache
def _body_class(library: Any) -> Any:
    """Make the body's class, since a client takes only its own library's streams."""
    return type("Body", (Body, library.SyncByteStream, library.AsyncByteStream), {})
