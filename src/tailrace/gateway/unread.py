"""Sends on what the stages do not read: a count of tokens, or a body of a form they do not know."""

from collections.abc import AsyncGenerator, Callable

from tailrace.adapters.providers.endpoints import Address
from tailrace.adapters.upstream import HttpReply, Refusal, Upstream
from tailrace.gateway.backend import Backend
from tailrace.gateway.direct import address_of, body_for, without_keys
from tailrace.gateway.errors import answer_for
from tailrace.gateway.incoming import Incoming
from tailrace.pipeline.errors import Error
from tailrace.pipeline.run.chain import Chain
from tailrace.pipeline.run.driver import Driver
from tailrace.pipeline.run.engine import Engine
from tailrace.pipeline.run.waiting import run_now
from tailrace.pipeline.turn import Turn
from tailrace.stages.resend.auth import AuthPump
from tailrace.transport.answer import Body, HttpAnswer, passed_on
from tailrace.transport.responding import admit_unread


async def send_unread(
    backend: Backend, incoming: Incoming, turn: Turn, cause: Exception
) -> HttpAnswer:
    """Pass on a request that the provider may still accept, unless a user's stage must see it."""
    try:
        await admit_unread(backend.settings.assembly, backend.target, turn.host, cause)
        reply = await forward(backend, incoming, turn, lambda url: _in_same_framing(url, incoming))
    except Error as error:
        if (refusal := turn.state.get(Refusal)) is None:
            return answer_for(incoming.route.protocol, error)
        return without_keys(passed_on(refusal.response, refusal.content), turn)._replace(
            error=error
        )
    await anext(chunks := _chunks(reply))
    return passed_on(reply.response, Body(chunks, Engine(turn, Driver([]), None), run_now))


async def forward(
    backend: Backend, incoming: Incoming, turn: Turn, move: Callable[[str], str]
) -> HttpReply:
    """Send a body once, with the backend's credentials, to the URL that `move` makes of its own."""

    def address(turn: Turn) -> Address:
        usual = address_of(body_for(backend, incoming), backend, incoming, turn)
        return usual._replace(url=move(usual.url))

    if pump := AuthPump().policy(turn):
        await pump.before()
    upstream = Upstream(backend.endpoint.protocol, backend.settings.sender, address)
    return await upstream.send(turn, Chain(()))


def _in_same_framing(url: str, incoming: Incoming) -> str:
    """Take out the query that asks for a framing, if the client did not ask for it."""
    path, _, query = url.partition("?")
    asked = incoming.route.protocol.stream_query
    unasked = {f"{name}={value}" for name, value in asked if incoming.query.get(name) != value}
    kept = "&".join(pair for pair in query.split("&") if pair not in unasked)
    return f"{path}?{kept}" if kept else path


async def _chunks(reply: HttpReply) -> AsyncGenerator[bytes]:
    """Yield nothing at first, so that closing it closes the reply however early that is."""
    try:
        yield b""
        while chunk := await reply.read():
            yield chunk
    except Exception as cause:
        raise ConnectionAbortedError from cause  # Its framing is not known, so it can only be cut.
    finally:
        await reply.aclose()
