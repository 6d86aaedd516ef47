"""One turn through each door, and how it ended."""

import json
from contextlib import suppress
from functools import partial
from inspect import iscoroutinefunction
from typing import NamedTuple

import anyio
import httpx
import pytest
from msgspec.structs import replace

import tailrace
from tailrace.adapters.protocols.registry import RECORDS, protocol_named
from tailrace.gateway.config import read_plan
from tailrace.gateway.server import Gateway
from tailrace.testing import Answer, Raw
from tests import helpers

PROTOCOLS = tuple(RECORDS)
each_protocol = pytest.mark.parametrize("protocol", PROTOCOLS)
KEY = "sk-test/0123456789abcdef"
PROMPT = "A private question."
RECEIPT = {"x-request-id": "req_1", "X-RateLimit-Remaining-Tokens": "99"}


class Ended(NamedTuple):
    turn: tailrace.Turn
    outcome: tailrace.Outcome
    #: What a transport or the gateway answered.
    response: httpx.Response | None


class Ends(tailrace.Stage):
    def __init__(self):
        self.seen = []

    def on_end(self, turn, outcome):
        self.seen.append((turn, outcome))


def request_for(protocol, stream=True):
    """A path and a body."""
    if protocol != "bedrock":
        return helpers.path_of(protocol, stream), helpers.request_body(protocol, stream, PROMPT)
    body = {"messages": [{"role": "user", "content": [{"text": PROMPT}]}]}
    return "/model/m/converse" + "-stream" * stream, body


def _post(http, url, protocol, stream, headers):
    path, body = request_for(protocol, stream)
    headers = {"authorization": f"Bearer {KEY}", **(headers or {})}
    return http.post(url + path, content=json.dumps(body), headers=headers)


async def _model(provider, protocol, stream, headers, **options):
    async with provider.model("m", protocol, api_key=KEY, **options) as model:
        await model.complete(PROMPT, headers=headers)


def _sync_model(provider, protocol, stream, headers, **options):
    with provider.sync_model("m", protocol, api_key=KEY, **options) as model:
        model.complete(PROMPT, headers=headers)


async def _async_transport(provider, protocol, stream, headers, **options):
    async with httpx.AsyncClient(transport=tailrace.AsyncTransport(**options)) as http:
        return await _post(http, provider.url, protocol, stream, headers)


def _transport(provider, protocol, stream, headers, **options):
    with httpx.Client(transport=tailrace.Transport(**options)) as http:
        return _post(http, provider.url, protocol, stream, headers)


async def _gateway(provider, protocol, stream, headers, stages, file=None, translates=False):
    upstream = {"base_url": provider.base_url(protocol), "protocol": protocol, "api_key": KEY}
    plan = read_plan(file, "m", upstream, stages)
    spoken = ("anthropic" if protocol == "chat" else "chat") if translates else protocol
    async with (
        Gateway(plan._replace(server=replace(plan.server, port=0))) as gateway,
        httpx.AsyncClient(verify=False) as http,
    ):
        return await _post(http, gateway.url, spoken, stream, headers)


class Door(NamedTuple):
    send: object
    streams: bool = True
    #: The caller wants one piece of JSON, though the provider is asked for a stream.
    gathers: bool = False

    @property
    def is_gateway(self):
        return getattr(self.send, "func", self.send) is _gateway

    def __call__(self, provider, protocol, *stages, headers=None, **options):
        if protocol == "bedrock" and self.send is _gateway:
            pytest.skip("the gateway's clients do not speak Converse")
        ends, response = Ends(), None
        options["stages"] = [*stages, ends]
        with suppress(tailrace.Error, httpx.HTTPError):
            send = partial(
                self.send, provider, protocol, self.streams and not self.gathers, headers, **options
            )
            response = anyio.run(send) if iscoroutinefunction(send) else send()
        ((turn, outcome),) = ends.seen
        return Ended(turn, outcome, response)

    def reply(self, protocol, *content, headers=RECEIPT):
        """A good reply, in the form that this door asks for."""
        answer = Answer(*content)
        if self.streams:
            kind = {"content-type": protocol_named(protocol).framer.content_type}
            return Raw(answer.frames(protocol, "m"), headers=kind | headers)
        return Raw.json(answer.body(protocol, "m"), headers=headers)


DOORS = {
    "Model": Door(_model),
    "SyncModel": Door(_sync_model),
    "AsyncTransport": Door(_async_transport),
    "AsyncTransport-whole": Door(_async_transport, False),
    "Transport": Door(_transport),
    "Transport-whole": Door(_transport, False),
    "gateway": Door(_gateway),
    "gateway-whole": Door(_gateway, False),
    "translated": Door(partial(_gateway, translates=True)),
    "translated-whole": Door(partial(_gateway, translates=True), gathers=True),
}
each_door = pytest.mark.parametrize("door", DOORS.values(), ids=DOORS)
MODEL = DOORS["Model"]
