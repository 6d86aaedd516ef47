"""Every kind of client behind one blocking interface, and requests in each protocol."""

import json
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import NamedTuple

import httpx
import httpx2
import pytest
from anyio.from_thread import start_blocking_portal

import tailrace
from tests.helpers import FAST_RETRY, WEATHER, decoded, request_body


class Kind(NamedTuple):
    library: object
    mode: str
    inner: str

    def __str__(self):
        return f"{self.library.__name__}-{self.mode}-{self.inner}"


KINDS = [
    Kind(library, mode, inner)
    for library in (httpx, httpx2)
    for mode in ("sync", "asyncio", "trio")
    for inner in ("default", "given")
]
SYNC, ASYNC = Kind(httpx2, "sync", "given"), Kind(httpx2, "asyncio", "default")

every_client = pytest.mark.parametrize("kind", KINDS, ids=str)
both_transports = pytest.mark.parametrize("kind", [SYNC, ASYNC], ids=str)
streamed_and_whole = pytest.mark.parametrize("stream", [True, False], ids=["streamed", "whole"])


class Result(NamedTuple):
    """What a runtime got: `content` is as much of the body as came before any `error`."""

    status: int | None
    headers: object
    content: bytes
    error: Exception | None

    @property
    def json(self):
        return json.loads(self.content)

    def message(self, protocol="chat"):
        """The body as it stands, with no stage's help."""
        outcome = decoded(self.content, protocol, defaults=False)
        assert (outcome.error is None) == (self.error is None)
        assert not outcome.notices
        return outcome.message


class Client:
    def __init__(self, kind, stack, inner=None, **options):
        library, self.is_sync = kind.library, kind.mode == "sync"
        if inner is None and kind.inner == "given":
            given = library.HTTPTransport if self.is_sync else library.AsyncHTTPTransport
            inner = given(verify=False)  # Loading certificates would be most of a test's time.
        self.notices = []
        options["stages"] = [*options.get("stages", ()), FAST_RETRY]
        options.setdefault("on_notice", self.notices.append)
        if self.is_sync:
            self.http = library.Client(transport=tailrace.Transport(inner, **options))
        else:
            self._portal = stack.enter_context(start_blocking_portal(kind.mode))
            self.http = library.AsyncClient(transport=tailrace.AsyncTransport(inner, **options))
        stack.callback(self.close)

    @property
    def kinds(self):
        return [notice.kind for notice in self.notices]

    def close(self):
        self.http.close() if self.is_sync else self._portal.call(self.http.aclose)

    def send(self, url, body=None, method="POST", on_chunk=lambda received: None, **options):
        """`on_chunk` sees the body so far, and returns True to leave early."""
        if body is not None:
            options["content" if isinstance(body, bytes) else "json"] = body
        opened = partial(self.http.stream, method, url, **options)
        responses, received = [], bytearray()

        def took(chunk):
            received.extend(chunk)
            return on_chunk(bytes(received))

        def read():
            with opened() as response:
                responses.append(response)
                any(map(took, response.iter_bytes()))

        async def aread():
            async with opened() as response:
                responses.append(response)
                chunks = response.aiter_bytes()
                async for chunk in chunks:
                    if took(chunk):
                        break

        error = None
        try:
            read() if self.is_sync else self._portal.call(aread)
        except Exception as raised:
            error = raised
        status, headers = (
            (responses[0].status_code, responses[0].headers) if responses else (None, {})
        )
        return Result(status, headers, bytes(received), error)

    def ask(self, provider, protocol="chat", stream=True, fields=None, model="m", **options):
        url, body = request_for(protocol, stream, model)
        return self.send(provider.url + url, body | (fields or {}), **options)


@contextmanager
def connected():
    """Gives a function that makes clients, and closes them all at the end."""
    with ExitStack() as stack:
        yield lambda kind=SYNC, inner=None, **options: Client(kind, stack, inner, **options)


def request_for(protocol, stream, model="m"):
    """A path, and a healthy body that declares the weather tool."""
    function = {"name": WEATHER.name, "parameters": WEATHER.parameters}
    question = [{"role": "user", "content": "Weather?"}]
    common = {"model": model, "stream": stream}
    if protocol == "chat":
        tools = [{"type": "function", "function": function}]
        return "/v1/chat/completions", {**common, "messages": question, "tools": tools}
    if protocol == "responses":
        tools = [{"type": "function", **function}]
        return "/v1/responses", {**common, "input": question, "tools": tools}
    if protocol == "anthropic":
        tools = [{"name": WEATHER.name, "input_schema": WEATHER.parameters}]
        return "/v1/messages", {**common, "max_tokens": 99, "messages": question, "tools": tools}
    if protocol == "bedrock":
        spec = {"name": WEATHER.name, "inputSchema": {"json": WEATHER.parameters}}
        body = {
            **request_body(protocol, text="Weather?"),
            "toolConfig": {"tools": [{"toolSpec": spec}]},
        }
        return f"/model/{model}/converse" + "-stream" * stream, body
    method = "streamGenerateContent?alt=sse" if stream else "generateContent"
    contents = [{"role": "user", "parts": [{"text": "Weather?"}]}]
    tools = [{"functionDeclarations": [function]}]
    return f"/v1beta/models/{model}:{method}", {"contents": contents, "tools": tools}


def replaying(content, library=httpx2, seen=None):
    """An inner transport that answers every request with these bytes."""

    def answer(request):
        if seen is not None:
            seen.append(request)
        return library.Response(200, content=content, headers={"content-type": "text/event-stream"})

    return library.MockTransport(answer)


def calls_of(message):
    return [(call.name, call.arguments) for call in message.tool_calls]
