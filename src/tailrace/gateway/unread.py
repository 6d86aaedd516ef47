"""Sends on what the stages do not read: a count of tokens, or a body of a form they do not know."""

from collections.abc import AsyncGenerator, Callable, Collection

from tailrace.adapters.providers.endpoints import Address
from tailrace.adapters.upstream import HttpReply, Refusal, Upstream
from tailrace.gateway.backend import Backend
from tailrace.gateway.direct import address_of, body_for
from tailrace.gateway.errors import UnreadStreamFailed, answer_for
from tailrace.gateway.incoming import Incoming
from tailrace.pipeline.attempt import masked
from tailrace.pipeline.errors import Error
from tailrace.pipeline.run.chain import Chain
from tailrace.pipeline.run.driver import Driver
from tailrace.pipeline.run.engine import Engine
from tailrace.pipeline.run.waiting import run_now
from tailrace.pipeline.turn import Turn
from tailrace.stages.resend.auth import AuthPump
from tailrace.transport.answer import Body, HttpAnswer, passed_on
from tailrace.transport.responding import admit_unread

#: A shorter one may be a word that stands for having no key, which a model can say too.
_SHORTEST_KEY = 16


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
        return passed_on(refusal.response, refusal.content)._replace(error=error)
    await anext(chunks := _chunks(reply, turn.attempt.secrets))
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


async def _chunks(reply: HttpReply, secrets: Collection[str]) -> AsyncGenerator[bytes]:
    """Yield nothing at first, so that closing it closes the reply however early that is.

    The body may be an error that quotes a key, so what could be the start of one waits.
    """
    keys, held = [secret for secret in secrets if len(secret) >= _SHORTEST_KEY], b""
    try:
        yield b""
        while chunk := await reply.read():
            data = masked(held + chunk, keys)
            end = min((_unfinished(key.encode(), data) for key in keys), default=len(data))
            held = data[end:]
            if end:
                yield data[:end]
        if held:
            yield held
    except Exception as cause:
        raise UnreadStreamFailed from cause
    finally:
        await reply.aclose()


def _unfinished(key: bytes, data: bytes) -> int:
    """Return where the start of a key ends the data, or else the data's length."""
    first = max(data.rfind(b"\n") + 1, len(data) - len(key))
    return next(at for at in range(first, len(data) + 1) if key.startswith(data[at:]))
