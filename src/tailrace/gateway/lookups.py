"""Answers the requests that are not for a model's reply: lists of models and counts of tokens."""

import asyncio
import re
from collections.abc import Iterable
from contextlib import suppress

from tailrace.adapters.protocols.body import ParsedBody
from tailrace.adapters.protocols.registry import Route, find_route
from tailrace.adapters.providers.serving import SERVING, Counting, counting_url
from tailrace.adapters.translation.capsules import MARK
from tailrace.gateway.backend import Backend
from tailrace.gateway.incoming import Incoming
from tailrace.gateway.routes import Routes
from tailrace.gateway.unread import forward
from tailrace.pipeline.errors import Error
from tailrace.pipeline.jsontext import dumps
from tailrace.pipeline.messages import Block, Json, Media, Text, Thinking, ToolCall, ToolResult
from tailrace.pipeline.request import Request
from tailrace.transport.responding import read_json

_MODELS = re.compile(r"(?:/v1\w*)?(?:/openai)?/models(?:/|/(?:models/)?(?P<name>.+))?")
_COUNT_SECONDS = 10
_BYTES_A_TOKEN = 4
_TOKENS_A_MESSAGE = 4
_TOKENS_AN_IMAGE = 1500


def listing(routes: Routes, protocol: str, path: str) -> Json | None:
    """Describe the models, or one of them. Returns None for any other path."""
    if not (found := _MODELS.fullmatch(path)):
        return None
    serving = SERVING[protocol]
    if name := found["name"]:
        routes.find(name)
        return serving.model(name)
    return serving.models(list(map(serving.model, routes.names)))


def counting_route(path: str) -> Route | None:
    """If the path asks for a count of tokens, return the route of the request to be counted."""
    for name, serving in SERVING.items():
        if (counting := serving.counting) and path.endswith(counting.suffix):
            route = find_route(path.removesuffix(counting.suffix) + counting.model_suffix)
            if route is not None and route.protocol.name == name:
                return route
    return None


async def count(backend: Backend, incoming: Incoming) -> Json:
    """Return the upstream's own count if it can give one, or else an estimate."""
    protocol = incoming.route.protocol
    counting = SERVING[protocol.name].counting
    assert counting is not None
    # A user's stage may be there to keep a prompt from the provider.
    may_ask = (
        backend.endpoint.protocol is protocol and not backend.settings.assembly.guards_requests
    )
    if may_ask and MARK.encode() not in incoming.content:  # A capsule is another model's.
        with suppress(Error, TimeoutError):
            async with asyncio.timeout(_COUNT_SECONDS):
                if counting.key in (counted := await _ask(backend, incoming, counting)):
                    return counted
    wrapped = incoming.body.get(counting.wrapper)
    body = wrapped if type(wrapped) is dict else incoming.body
    return {**counting.fields, counting.key: estimate(ParsedBody(protocol.codec, body).request)}


async def _ask(backend: Backend, incoming: Incoming, counting: Counting) -> Json:
    turn, name = backend.new_turn(Request()), f"models/{backend.endpoint.model}"
    wrapped = incoming.body.get(counting.wrapper)
    if type(wrapped) is dict and wrapped.get("model", name) != name:
        body = {**incoming.body, counting.wrapper: {**wrapped, "model": name}}
        incoming = incoming._replace(body=body, content=dumps(body))
    reply = await forward(backend, incoming, turn, lambda url: counting_url(url, counting))
    try:
        return read_json(await reply.response.read_error(turn.settings.limits.error_bytes))
    finally:
        await reply.aclose()


def estimate(request: Request) -> int:
    """Guess a request's tokens from its size."""
    tools = [(tool.name, tool.description, tool.parameters) for tool in request.tools]
    size = len(dumps([tools, request.native_tools]))
    size += sum(_size(message.blocks) for message in request.messages)
    return size // _BYTES_A_TOKEN + _TOKENS_A_MESSAGE * len(request.messages)


def _size(blocks: Iterable[Block]) -> int:
    size = 0
    for block in blocks:
        if isinstance(block, Media):
            size += _TOKENS_AN_IMAGE * _BYTES_A_TOKEN
        elif isinstance(block, ToolResult):
            size += _size(block.blocks)
        elif isinstance(block, ToolCall):
            size += len(dumps([block.name, block.arguments]))
        else:
            size += len(dumps(block.text if isinstance(block, Text | Thinking) else block.wire))
    return size
