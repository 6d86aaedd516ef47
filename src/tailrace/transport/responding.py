"""The steps of every door that takes a body which someone else built."""

import logging
from codecs import BOM_UTF8
from collections.abc import Mapping

from tailrace.adapters.protocols.body import ParsedBody
from tailrace.adapters.protocols.registry import Route
from tailrace.adapters.providers.receipts import missing_receipt
from tailrace.assembly import Assembly
from tailrace.pipeline.errors import InvalidRequest, LimitExceeded
from tailrace.pipeline.host import Host
from tailrace.pipeline.jsontext import loads
from tailrace.pipeline.messages import Json
from tailrace.pipeline.profile import Target
from tailrace.pipeline.request import Request
from tailrace.pipeline.run.engine import Engine
from tailrace.transport.answer import HttpAnswer
from tailrace.transport.exchange import Exchange
from tailrace.transport.streamed import respond_streamed
from tailrace.transport.whole import respond_whole


def read_json(content: bytes) -> Json:
    """Read a request's body. The text of what it raises quotes none of it."""
    try:
        body = loads(content.removeprefix(BOM_UTF8))
    except (ValueError, LimitExceeded) as error:
        raise InvalidRequest("the body is not JSON, or is nested too deeply") from error
    if not isinstance(body, dict):
        raise InvalidRequest("the body is not a JSON object")
    return body


def parse(route: Route, query: Mapping[str, str], body: Json) -> ParsedBody:
    """Read a request for the stages. Raises `InvalidRequest` if they cannot serve it."""
    check_query(route, query)
    return ParsedBody(route.protocol.codec, body)


def check_query(route: Route, query: Mapping[str, str]) -> None:
    for name, value in route.protocol.stream_query if route.path_streams else ():
        if query.get(name) != value:
            raise InvalidRequest(f"a stream can be read only with {name}={value}")


async def respond(exchange: Exchange) -> HttpAnswer:
    """Run a turn until there is a response. A streamed one's body must be read or closed."""
    try:
        exchange.check()
    except InvalidRequest as error:
        return exchange.refuse(error)
    answer = await (respond_streamed if exchange.streams else respond_whole)(exchange)
    answer.headers.extend(missing_receipt(exchange.turn.attempt, answer.headers))
    return answer


async def admit_unread(assembly: Assembly, target: Target, host: Host, error: Exception) -> None:
    """Report a model request that no stage can read. Raises if one of the user's must see it."""
    turn = assembly.turn(Request(), target, host)
    fate = "refused" if assembly.guards_requests else "sent as it came"
    turn.notify("request_unread", f"{error}; the request was {fate}", logging.WARNING)
    await turn.run_callbacks()
    # The hooks still run, since one may hold a budget. No stage will see the reply.
    async with Engine(turn, assembly.driver, None, sends=False):
        if assembly.guards_requests:
            raise InvalidRequest(f"{error}. The request stages cannot read it, so it was not sent")
