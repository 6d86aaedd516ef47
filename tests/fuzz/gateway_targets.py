"""Targets for what a gateway reads: its file, its clients' requests, and replies to translate."""

import json
import sys
import tempfile
from base64 import b64encode
from contextlib import suppress
from functools import cache
from pathlib import Path
from pkgutil import resolve_name
from unittest.mock import patch

import tailrace
from tailrace import Message, Text, Thinking, ToolCall
from tailrace.adapters.protocols.body import ParsedBody, serialize
from tailrace.adapters.protocols.registry import find_route
from tailrace.adapters.reader import Reader
from tailrace.adapters.translation.capsules import pack
from tailrace.gateway.access import Access
from tailrace.gateway.backend import Backend
from tailrace.gateway.config import read_plan
from tailrace.gateway.direct import DirectExchange
from tailrace.gateway.incoming import Incoming
from tailrace.gateway.lookups import estimate
from tailrace.gateway.translated import TranslatedExchange
from tailrace.pipeline.jsontext import dumps
from tailrace.pipeline.messages import Opaque, Origin, Wire
from tailrace.pipeline.run.deadlines import Watch
from tailrace.pipeline.run.driver import Driver
from tailrace.pipeline.run.waiting import run_now
from tailrace.transport.responding import read_json
from tests.fuzz.samples import GATEWAY_FILE, MODELS, REPLIES, REQUESTS, SEARCHED
from tests.gateway.asking import CLIENTS, request
from tests.helpers import PROTOCOLS, decoded, sse

_HOST = "127.0.0.1:1"  # Nothing is sent.


@cache
def _backend(protocol):
    profile = {"web_search": True}
    url = f"http://{_HOST}"
    return Backend(MODELS[protocol], {}, base_url=url, protocol=protocol, profile=profile)


def _exchange(client, upstream, content):
    route = find_route(request(client)[0].partition("?")[0])
    incoming = Incoming(route, {}, {"alt": "sse"}, content, read_json(content))
    kind = DirectExchange if client == upstream else TranslatedExchange
    return kind(_backend(upstream), incoming)


def _pair(byte):
    """Choose a client's protocol and an upstream's."""
    return CLIENTS[byte % len(CLIENTS)], PROTOCOLS[byte // len(CLIENTS) % len(PROTOCOLS)]


def _first_byte(client, upstream):
    return bytes([CLIENTS.index(client) + PROTOCOLS.index(upstream) * len(CLIENTS)])


def _send(client, upstream, content):
    with suppress(tailrace.Error):
        exchange = _exchange(client, upstream, content)
        exchange.owner(exchange.turn)
        run_now(Driver(exchange.stages()).prepare(exchange.turn))
        body = exchange.address(exchange.turn).body
        assert isinstance(body, bytes) or serialize(body)
        codec = exchange.incoming.route.protocol.codec
        estimate(ParsedBody(codec, exchange.incoming.body).request)


def requests(data):
    """A client's request, up to the bytes that an upstream would be sent."""
    _send(*_pair(data[0]), data[1:])


def capsules(data):
    """A capsule's JSON. It is encoded here, since few mutations of base64 stay JSON."""
    client, upstream = _pair(data[0])
    capsule = "tailrace" + b64encode(data[1:]).decode()
    _send(client, upstream, json.dumps(REQUESTS[client]).replace("CAPSULE", capsule).encode())


def replies(data):
    """An upstream's reply, written for a client. A stream that ends well must be one it reads."""
    client, upstream = _pair(data[0])
    if client == upstream:
        return
    exchange = _exchange(client, upstream, dumps(REQUESTS[client]))
    turn, writer = exchange.turn, exchange.new_writer()
    chain = Driver(exchange.stages()).chain(turn)
    reader = Reader(exchange.protocol, turn, chain, Watch(turn))
    batches = [[] if chain.over else reader.feed(piece) for piece in (data[1:], b"")]
    try:
        written = b"".join(map(writer.write, batches))
    except tailrace.Error as error:
        assert writer.finish(error)
        return
    written += writer.finish(chain.error)
    message = decoded(data[1:], upstream).message
    # A call with no name is passed on as it came, and not every protocol can read one.
    if chain.error is None and all(call.name for call in message.tool_calls):
        assert decoded(written, client, defaults=False).error is None
    with suppress(tailrace.Error):
        dumps(exchange.whole_body(message))


def _harmless(name):
    """A file may name any function to be called, and a fuzzer must not."""
    if name not in ("tailrace:Redact", "tailrace:Retry", "tailrace:LoopGuard"):
        raise ImportError(name)
    return resolve_name(name)


def files(data):
    """A gateway's TOML file."""
    with (
        tempfile.TemporaryDirectory() as folder,
        patch("tailrace.gateway.config.resolve_name", _harmless),
        patch("sys.path", [*sys.path]),
        suppress(tailrace.Error),
    ):
        (path := Path(folder, "gateway.toml")).write_bytes(data)
        plan = read_plan(path)
        Access(plan.server.host, ["key"], plan.server.allowed_hosts)
        for name in plan.routes.names:
            plan.routes.find(name)
        for backend in plan.routes.backends:
            backend.complaint()


def seeds():
    yield files, GATEWAY_FILE.encode()
    for upstream in PROTOCOLS:
        origin = Origin(upstream, _HOST, MODELS[upstream])
        wire = Wire(upstream, {"type": "x", "id": "i", "content": [{"type": "y", "text": "z"}]})
        call = ToolCall("c", "f", {}, signature="c2ln", wire=wire)
        blocks = Thinking("t", "c2ln", wire=wire), Opaque("x", wire), Text("a", "", wire), call
        piece = Message("assistant", blocks, origin, wire=wire)
        streams = [b"".join(reply.frames(upstream)) for reply in REPLIES]
        streams += [sse(*SEARCHED[upstream])] if upstream in SEARCHED else []
        for client in CLIENTS:
            first, body = _first_byte(client, upstream), json.dumps(REQUESTS[client])
            yield requests, first + body.replace("CAPSULE", pack(origin, blocks)).encode()
            yield capsules, first + dumps(piece)
            yield from ((replies, first + stream) for stream in streams)
