"""One request through a transport, from the SDK's bytes to the response that it gets."""

import logging
from collections.abc import AsyncGenerator, AsyncIterator, Iterator, Mapping
from contextlib import aclosing
from functools import cache, partial
from typing import Any, NamedTuple

from tailrace.adapters.body import WireBody, serialize
from tailrace.adapters.endpoints import secrets_in, token_headers
from tailrace.adapters.http.base import Outgoing, Response, Sender
from tailrace.adapters.http.over_httpx import library_of, settled
from tailrace.adapters.protocols import decoder_for, writer_for
from tailrace.adapters.reader import Reader
from tailrace.adapters.relay import Relay
from tailrace.adapters.reply import Reply, refusal
from tailrace.adapters.routes import Route
from tailrace.assembly import Assembly
from tailrace.pipeline.accumulator import Accumulator
from tailrace.pipeline.attempts import attempt_until_done
from tailrace.pipeline.errors import (
    ConnectionFailed,
    Error,
    InvalidRequest,
    MalformedStream,
    ProviderError,
    StreamTimeout,
)
from tailrace.pipeline.events import Event
from tailrace.pipeline.host import run_now
from tailrace.pipeline.jsontext import dumps
from tailrace.pipeline.log import log
from tailrace.pipeline.messages import Message, ToolCall
from tailrace.pipeline.stage import Processor
from tailrace.pipeline.stats import end_turn
from tailrace.pipeline.stream import open_stream
from tailrace.pipeline.turn import Turn
from tailrace.pipeline.watch import Watch
from tailrace.stages.answers.enforcement import Enforcement
from tailrace.stages.call_guard import HoldCalls
from tailrace.stages.memory import Conversation, ReasoningStore
from tailrace.stages.retry import RetryPolicy, is_transient
from tailrace.stages.rewriting import with_messages
from tailrace.transport.failures import NO_RETRY, RecentFailures, for_library, stand_in

_BODY_HEADERS = ("content-encoding", "content-length", "transfer-encoding")
_KEY_HEADERS = ("authorization", "x-api-key", "x-goog-api-key", "api-key")
_ACCOUNT_HEADERS = ("openai-organization", "openai-project", "x-goog-user-project")


class Shared(NamedTuple):
    assembly: Assembly
    sender: Sender
    store: ReasoningStore | None
    call_guard: type[Processor]
    reasoning_field: str
    recent_failures: RecentFailures


class _RelayedReply(Reply):
    def _has_output(self, events: list[Event]) -> bool:
        """A call that is being held counts, or the SDK would wait for its headers until the end."""
        return self.reader.watch.answering


class Exchange:
    def __init__(
        self,
        shared: Shared,
        request: Any,
        headers: Any,
        route: Route,
        wire: WireBody,
        turn: Turn,
        scope: object,
    ) -> None:
        self._shared = shared
        self._request = request
        self._headers = headers
        self._library = library_of(request)
        self._route = route
        self._wire = wire
        self._turn = turn
        self._scope = scope
        self._streams = route.streams(wire.body)
        self._enforcement = None if self._streams else Enforcement.of(turn, wire.body)
        before = [self._enforcement] if self._enforcement else []
        self._driver = shared.assembly.wire_driver(
            before, [shared.call_guard if self._streams else HoldCalls]
        )
        self._policies = self._driver.policies(turn)
        if request.headers.get("x-stainless-retry-count", "0") != "0" or shared.recent_failures.has(
            request
        ):
            self._policies = [
                policy for policy in self._policies if not isinstance(policy, RetryPolicy)
            ]
        self._conversation: Conversation | None = None
        #: The last attempt's response, with its body if it was refused and its reply if not.
        self._response: Response | None = None
        self._refusal: bytes | None = None
        self._reply: Reply | None = None

    async def respond(self) -> Any:
        try:
            response = await (self._respond_streamed() if self._streams else self._respond_whole())
        except Error as error:
            end_turn(self._turn, self._policies, error.partial or Message("assistant"), error)
            return self._failed(error)
        self._shared.recent_failures.discard(self._request)
        return response

    async def _open(self) -> Reply:
        return await attempt_until_done(self._turn, self._policies, self._attempt)

    async def _attempt(self) -> Reply:
        turn, driver = self._turn, self._driver
        self._response = self._refusal = self._reply = None
        headers = self._outgoing_headers()
        secrets = [*secrets_in(headers), *self._request.url.params.get_list("key")]
        if self._conversation is None and self._shared.store is not None:
            await self._restore(self._shared.store, headers, secrets)
        content = self._content()
        timeouts = self._request.extensions.get("timeout", {})
        outgoing = Outgoing(
            str(self._request.url), headers, content, timeouts.get("connect"), self._request
        )
        decoder, chain = decoder_for(self._route.protocol)(turn, secrets), driver.chain(turn)
        watch = Watch(turn, timeouts.get("read"))
        turn.attempts += 1
        response = self._response = await self._shared.sender.send(outgoing, watch)
        if not 200 <= response.status < 300:
            error, self._refusal = await refusal(response, turn, secrets)
            raise error
        if self._streams:
            relay = Relay(decoder, chain, watch, self._shared.reasoning_field, driver.has_hops)
            self._reply = _RelayedReply(response, relay)
        else:
            self._reply = Reply(response, Reader(decoder, chain, watch))
        await self._reply.read_to_content()
        return self._reply

    def _outgoing_headers(self) -> Any:
        headers, token = self._headers.copy(), self._turn.token
        for name in ("content-length", "transfer-encoding", *(_KEY_HEADERS if token else ())):
            headers.pop(name, None)
        if token is not None:
            headers.update(token_headers(token))
        return headers

    def _content(self) -> bytes:
        turn, wire = self._turn, self._wire
        self._driver.prepare(turn)
        try:
            body = wire.rebuilt(turn)
        except InvalidRequest:
            if turn.request is not wire.request:
                raise  # Sending the original would undo a stage's work, such as a redaction.
            body = wire.body
        return self._request.content if body is wire.body else serialize(body, turn)

    async def _restore(self, store: ReasoningStore, headers: Any, secrets: list[str]) -> None:
        turn, body, token = self._turn, self._wire.body, self._turn.token
        owner = [
            [token.identity or token.value] if token else sorted(secrets),
            [headers.get(name) for name in _ACCOUNT_HEADERS],
            self._scope,
            [turn.target.endpoint, self._route.resource, turn.target.model],
            [
                body.get(key)
                for key in (*self._wire.dialect.context_keys, "user", "safety_identifier")
            ],
        ]
        conversation = self._conversation = Conversation(turn.source.messages, owner, turn)
        if conversation.keys:
            try:
                messages = conversation.restored(await settled(store.get(conversation.keys)))
            except Exception as error:  # A store that is down must not take the turn with it.
                turn.notify(
                    "reasoning_missing", f"the store raised {type(error).__name__}", logging.WARNING
                )
            else:
                turn.source = with_messages(turn.source, messages)

    async def _remember(self, reply: Message) -> None:
        store, conversation = self._shared.store, self._conversation
        if store is not None and conversation is not None and (entry := conversation.entry(reply)):
            try:
                await settled(store.set(*entry))
            except Exception as error:
                log(logging.WARNING, "reasoning_not_stored", error=type(error).__name__)

    # Streamed replies

    async def _respond_streamed(self) -> Any:
        try:
            reply = await self._open()
        except Error as error:
            if self._reply is None or error is not self._reply.reader.error:
                raise
            self._note_exhausted(error)
            reply = self._reply  # It was a 200, so its failure surfaces from the body.
        assert isinstance(reply.reader, Relay)
        headers = _forwardable(
            reply.response.headers, "text/event-stream" if reply.reader.framer.is_json else None
        )
        stream = _byte_stream(self._library)(self._relayed(reply, reply.reader), reply)
        return self._library.Response(reply.response.status, headers=headers, stream=stream)

    async def _relayed(self, reply: Reply, relay: Relay) -> AsyncGenerator[bytes]:
        tally = relay.tally
        tally.ended = partial(end_turn, self._turn, self._policies)
        try:
            if self._driver.has_hops:
                async with aclosing(self._driver.hops(_events(reply), self._turn)) as events:
                    async for event in events:
                        relay.gave([event])
                        if not relay.over and (data := relay.take()):
                            yield data
            while not relay.over:
                if data := relay.take():
                    yield data
                try:
                    chunk = await reply.read()
                except Exception as cause:
                    reply.broke(cause)
                else:
                    relay.feed(chunk)
            if relay.error is not None and tally.message.finish is None:
                raise relay.error
        except Error as error:
            await reply.aclose()
            relay.fail(error)
            tally.end(error)
            if data := relay.take():
                yield data
            raise for_library(error, self._library) from error.__cause__
        # SDKs stop reading at the last event, so everything must be settled before it goes.
        await self._remember(tally.message)
        tally.end(None)
        yield relay.take()

    # Whole replies

    async def _respond_whole(self) -> Any:
        turn, enforcement = self._turn, self._enforcement
        last: tuple[Reply, Message] | None = None

        async def attempt() -> tuple[Reply, Message]:
            nonlocal last
            stream = open_stream(turn, self._driver, self._open)
            try:
                message = await stream.collect()
            except MalformedStream as error:
                if enforcement is None or not error.is_about_calls:
                    raise
                message = stream.message
            assert self._reply is not None
            last = self._reply, message
            return self._reply, enforcement.apply(message, turn) if enforcement else message

        as_it_was = False
        try:
            reply, message = await attempt_until_done(
                turn, [enforcement.ask_again(turn)] if enforcement else [], attempt
            )
        except Error as error:
            if last is None:
                raise
            reply, message = last
            as_it_was = all(
                b.complete for b in _decoded(reply.reader).blocks if isinstance(b, ToolCall)
            )
            if message.finish == "error" and not as_it_was:
                raise reply.reader.error or error from None
        reader = reply.reader
        if reader.whole is not None and (as_it_was or self._is_unchanged(reader, message)):
            content = bytes(reader.framer.rest)
        else:
            writer = writer_for(self._route.protocol)(
                reader.decoder, message.blocks.__getitem__, self._shared.reasoning_field
            )
            content = dumps(writer.whole(reader.whole, message))
        await self._remember(message)
        end_turn(turn, self._policies, message, None)
        headers = _forwardable(
            reply.response.headers, None if reader.framer.is_json else "application/json"
        )
        return self._library.Response(reply.response.status, headers=headers, content=content)

    @staticmethod
    def _is_unchanged(reader: Reader, message: Message) -> bool:
        decoded = _decoded(reader)
        return not reader.decoder.mended and (decoded.blocks, decoded.finish) == (
            message.blocks,
            message.finish,
        )

    # Failures

    def _note_exhausted(self, error: Error) -> None:
        if is_transient(error):
            self._shared.recent_failures.add(self._request)

    def _failed(self, error: Error) -> Any:
        """SDKs retry what is raised, and blame the network. So they get a response if possible."""
        self._note_exhausted(error)
        response, retried = (
            self._response,
            any(isinstance(p, RetryPolicy) and p.used for p in self._policies),
        )
        if isinstance(error, ConnectionFailed | StreamTimeout):
            raise for_library(error, self._library) from error.__cause__
        if response is not None and self._refusal is not None:
            headers = _forwardable(response.headers, None)
            if retried or (isinstance(error, ProviderError) and error.quota_exhausted):
                headers = [*(pair for pair in headers if pair[0].lower() != NO_RETRY[0]), NO_RETRY]
            return self._library.Response(response.status, headers=headers, content=self._refusal)
        status, content = stand_in(error)
        return self._library.Response(
            status, headers=[("content-type", "application/json"), NO_RETRY], content=content
        )


def _decoded(reader: Reader) -> Message:
    """A whole reply as it was before the stages."""
    accumulator = Accumulator()
    accumulator.add(reader.decoder.out if reader.whole is not None else ())
    return accumulator.message


async def _events(reply: Reply) -> AsyncIterator[Event]:
    events = reply.first
    while True:
        for event in events:
            yield event
        if reply.reader.over:
            break
        events = await reply.pull()
    if reply.reader.error is not None:
        raise reply.reader.error


def _forwardable(headers: Mapping[str, str], content_type: str | None) -> list[tuple[str, str]]:
    """The body is passed on decompressed, and perhaps rewritten."""
    pairs = getattr(headers, "multi_items", headers.items)()
    dropped = (*_BODY_HEADERS, "content-type") if content_type else _BODY_HEADERS
    kept = [
        (name, value) for name, value in pairs if name.lower() not in dropped and value.isascii()
    ]
    return [*kept, ("content-type", content_type)] if content_type else kept


@cache
def _byte_stream(library: Any) -> Any:
    class Body(library.SyncByteStream, library.AsyncByteStream):  # type: ignore[misc]
        def __init__(self, chunks: AsyncGenerator[bytes], reply: Reply) -> None:
            self._chunks = chunks
            self._reply = reply

        def __aiter__(self) -> AsyncIterator[bytes]:
            return self._chunks

        def __iter__(self) -> Iterator[bytes]:
            while (chunk := run_now(anext(self._chunks, None))) is not None:
                yield chunk

        async def aclose(self) -> None:
            try:
                await self._reply.aclose()
            finally:
                if not self._chunks.ag_running:  # type: ignore[attr-defined]
                    await self._chunks.aclose()

        def close(self) -> None:
            run_now(self.aclose())

    return Body
