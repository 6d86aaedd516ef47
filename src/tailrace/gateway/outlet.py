"""Writes an answer to its client, and keeps a silent stream alive."""

import asyncio
import socket
import struct
from contextlib import aclosing, suppress
from time import monotonic

from aiohttp import HttpVersion11, web

from tailrace.adapters.providers.client_quirks import first_keep_alive, needs_error_status
from tailrace.adapters.providers.serving import SERVING
from tailrace.adapters.upstream import Refusal
from tailrace.gateway.errors import ReportedInStream, answer_for, event_for, with_wait
from tailrace.gateway.incoming import Incoming
from tailrace.gateway.late_retry import STATUS_IS_SPENT
from tailrace.pipeline.errors import Error, ProviderError
from tailrace.pipeline.turn import Turn
from tailrace.transport.answer import Body, HttpAnswer, written

#: While a refused request is being retried, its status is worth this many keep-alives' wait.
_PATIENCE_FOR_A_STATUS = 3
#: For a client that needs each error's status. By default this is under a proxy's usual 60 s.
_PATIENCE_FOR_ANY_ERROR = 5
# These are about the upstream's connection or site, or would open the gateway to web pages.
_NOT_PASSED_ON = (
    *("connection", "keep-alive", "te", "trailer", "upgrade", "proxy-", "alt-svc", "set-cookie"),
    *("strict-transport-security", "access-control-", "location"),
)
_UNBUFFERED = ("x-accel-buffering", "no")  # For nginx in front.


class Outlet:
    """One client's response. `tick` is called often, by one timer that all outlets share."""

    def __init__(self, request: web.BaseRequest, incoming: Incoming) -> None:
        self._request = request
        self._incoming = incoming
        self._protocol = incoming.route.protocol
        self._user_agent = incoming.headers.get("user-agent", "")
        self._turn: Turn | None = None
        self._response: web.StreamResponse | None = None
        #: Takes a chunked body, once that has begun. aiohttp's writer costs three calls a token.
        self._direct: asyncio.Transport | None = None
        #: The keep-alive that is being written. The loop holds a task only weakly.
        self._keep_alive_task: asyncio.Task[None] | None = None
        self._takes_keep_alives = incoming.streams and all(
            incoming.query.get(name) == value for name, value in self._protocol.stream_query
        )
        #: A flag costs less than the time, for each token. `tick` turns it into one.
        self._has_written = self._has_events = False
        self._heard_at = monotonic()
        self._unsent = 0

    def follow(self, turn: Turn) -> None:
        self._turn = turn
        if self.has_begun:  # During the turn of a model before this one.
            turn.state[STATUS_IS_SPENT] = True

    def close(self) -> None:
        self._takes_keep_alives = False

    def tick(self, now: float, keep_alive: float, send_timeout: float) -> None:
        transport, silence = self._request.transport, now - self._heard_at
        was_unsent = self._unsent
        self._unsent = transport.get_write_buffer_size() if transport else 0
        if self._has_written:
            self._has_written, self._has_events, self._heard_at = False, True, now
        elif transport is not None and self._unsent:
            if self._unsent != was_unsent:
                self._heard_at = now
            elif silence > send_timeout:  # The client has stopped reading.
                transport.abort()
        elif self._takes_keep_alives and silence >= keep_alive * self._patience():
            self._heard_at = now
            self._keep_alive_task = asyncio.create_task(self._keep_alive())

    async def send(self, answer: HttpAnswer) -> web.StreamResponse:
        """Write the answer. A slow client makes this wait, and so slows the upstream."""
        if isinstance(answer.body, Body):
            return await self._stream(answer, answer.body)
        if answer.error is not None and 300 <= answer.status < 400:  # It is not theirs to follow.
            answer = answer_for(self._protocol, answer.error, 502)
        if self._response is None:
            return await self._whole(with_wait(answer, self._user_agent))
        return await self.fail(answer.error or ProviderError("", status=answer.status))

    async def fail(self, error: Exception, is_reported: bool = False) -> web.StreamResponse:
        """End a stream that has begun, in a way that no client takes for a success."""
        assert self._response is not None
        self._takes_keep_alives = False
        if not is_reported:
            await self._response.write(event_for(self._protocol, error, self._user_agent))
        if SERVING[self._protocol.name].reads_error_events:
            self._reset_on_close(False)
        elif (transport := self._request.transport) is not None:
            transport.close()
        return self._response

    @property
    def has_begun(self) -> bool:
        return self._response is not None

    async def _stream(self, answer: HttpAnswer, body: Body) -> web.StreamResponse:
        turn, reply = body.engine.turn, body.engine.reply
        is_read = turn is self._turn
        self._takes_keep_alives &= is_read  # Bytes that no stage reads may stop inside an event.
        if is_read:  # It gets frames whatever came, even if that was a web page.
            answer = _labelled(answer, self._protocol.framer.content_type)
        # Each write is a system call, so the last bytes go with the body's end, and a reply that
        # has all come already goes with its headers too.
        last, connection = b"", self._request.protocol
        async with aclosing(body.chunks) as chunks:
            if reply is None or not reply.chain.over:
                await self._begin(answer)
            try:
                async for chunk in chunks:
                    if is_read and turn.ended_at is not None:
                        last += chunk
                        continue
                    if (direct := self._direct) and chunk and not direct.is_closing():
                        direct.write(b"%x\r\n%b\r\n" % (len(chunk), chunk))
                        if connection.writing_paused:
                            await self._request.writer.drain()
                    else:
                        await (await self._begin(answer)).write(chunk)
                    self._has_written = True
            except Error as error:
                await (await self._begin(answer)).write(last)
                is_passed_on = isinstance(error, ProviderError) and error.body is not None
                return await self.fail(error, is_passed_on or type(error) is ReportedInStream)
        if self._response is None:
            return await self._whole(answer._replace(body=last))
        self._takes_keep_alives = False
        await self._response.write_eof(last)
        self._reset_on_close(False)
        return self._response

    async def _whole(self, answer: HttpAnswer) -> web.Response:
        """Write it now, while the request still counts as open for a drain and for `tick`."""
        self._takes_keep_alives = False
        response = whole_response(answer)
        await response.prepare(self._request)
        await response.write_eof()
        return response

    async def _begin(self, answer: HttpAnswer) -> web.StreamResponse:
        """Send the status and the headers, unless some have gone."""
        if self._response is None:
            headers = [*_headers(answer), _UNBUFFERED]
            self._response = web.StreamResponse(status=answer.status, headers=headers)
            if self._request.version < HttpVersion11:
                self._response.force_close()
                self._reset_on_close(True)
            await self._response.prepare(self._request)
            if self._response.headers.get("transfer-encoding") == "chunked":
                self._direct = self._request.transport
        return self._response

    def _patience(self) -> int:
        """Say how many keep-alives' wait to let pass before the next.

        The first one sends the status 200, and clients handle a refusal best by its own status.
        """
        if self._response is not None or self._turn is None:
            return 1
        if needs_error_status(self._user_agent):
            return _PATIENCE_FOR_ANY_ERROR
        refusal = self._turn.state.get(Refusal)
        return _PATIENCE_FOR_A_STATUS if refusal and refusal.error.transient else 1

    async def _keep_alive(self) -> None:
        if not self._takes_keep_alives:  # The answer has come since the tick.
            return
        name, user_agent = self._protocol.name, self._user_agent
        data = SERVING[name].keep_alive if self._has_events else first_keep_alive(name, user_agent)
        head = written(b"", self._protocol.framer.content_type)
        if self._turn is not None and not self.has_begun:
            self._turn.state[STATUS_IS_SPENT] = True
        with suppress(ConnectionError):
            await (await self._begin(head)).write(data)

    def _reset_on_close(self, resets: bool) -> None:
        """Choose how HTTP/1.0's connection closes. Only a reset shows that its stream is cut."""
        if self._request.version < HttpVersion11 and (transport := self._request.transport):
            linger = struct.pack("ii", resets, 0)
            transport.get_extra_info("socket").setsockopt(
                socket.SOL_SOCKET, socket.SO_LINGER, linger
            )


def whole_response(answer: HttpAnswer) -> web.Response:
    assert isinstance(answer.body, bytes)
    return web.Response(status=answer.status, headers=_headers(answer), body=answer.body)


def _labelled(answer: HttpAnswer, content_type: str) -> HttpAnswer:
    if any(n.lower() == "content-type" and content_type in value for n, value in answer.headers):
        return answer
    kept = [pair for pair in answer.headers if pair[0].lower() != "content-type"]
    return answer._replace(headers=[*kept, ("content-type", content_type)])


def _headers(answer: HttpAnswer) -> list[tuple[str, str]]:
    # aiohttp would hang up on the client rather than write a control character.
    return [
        (name, value)
        for name, value in answer.headers
        if value.isprintable() and not name.lower().startswith(_NOT_PASSED_ON)
    ]
