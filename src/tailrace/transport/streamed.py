"""Answers a request for a stream."""

from collections.abc import AsyncGenerator
from functools import partial

from tailrace.adapters.reader import Reader
from tailrace.adapters.relay.relay import Relay
from tailrace.adapters.relay.writer import Writer
from tailrace.adapters.upstream import HttpReply
from tailrace.pipeline.errors import Error
from tailrace.pipeline.events import Done, has_content
from tailrace.pipeline.run.chain import Chain
from tailrace.pipeline.run.engine import Engine
from tailrace.pipeline.turn import Turn
from tailrace.transport.answer import Body, HttpAnswer, passed_on, written
from tailrace.transport.early_relay import EarlyRelay
from tailrace.transport.exchange import Exchange


async def respond_streamed(exchange: Exchange) -> HttpAnswer:
    async def send(turn: Turn, chain: Chain) -> HttpReply:
        reply = await exchange.send(turn, chain)
        if exchange.relays:
            reply.reader.steps = []
        return reply

    engine = exchange.engine(send)
    chunks = _relayed(exchange, engine)
    try:
        await anext(chunks)
    except Exception as error:
        return exchange.failure_answer(error)
    run = exchange.settings.assembly.runner(engine.turn.host)
    body = Body(chunks, engine, run)
    if (reply := exchange.relayed(engine)) is None:
        return written(body, exchange.content_type())
    framer = reply.reader.framer
    content_type = framer.content_type if framer.is_json else ""
    return passed_on(reply.response, body, content_type)


async def _relayed(exchange: Exchange, engine: Engine) -> AsyncGenerator[bytes]:
    """Yield nothing once there is a response to pass on, and then its body."""
    settings, relay, has_responded = exchange.settings, None, False
    early: list[bytes] = []
    try:
        async with engine:
            while True:
                relay, early, unfolded = None, [], engine.transcript.events
                if not settings.assembly.driver.has_async_stages:  # They may never read.
                    await _open(engine)
                batches = await engine.batches()
                # Until it emits output, a user's stage can still refuse with a status.
                if not (has_responded or settings.vets_replies or exchange.waits_for_content):
                    has_responded = True
                    yield b""
                try:
                    async for batch in batches:
                        relay = relay or _relay_for(exchange, engine)
                        unfolded += batch
                        early.append(relay.write(batch))
                        if has_content(batch) or _speaks(exchange, engine):
                            break
                except Error as error:  # It may have come inside a call that was being held.
                    if not await engine.start_over(error):
                        raise
                else:
                    if not await engine.start_over(None):
                        break
            relay = relay or _relay_for(exchange, engine)
            data, early, write = b"".join(early), [], relay.write
            if not has_responded:
                has_responded = True
                yield b""
            if data:
                yield data
            async for batch in batches:
                unfolded += batch
                if data := write(batch):
                    yield data
    except Error as error:
        if not has_responded:
            if error.from_stage or not _came_under_200(error, engine):
                raise
            if exchange.waits_for_content and not _reported_finish(error, exchange, engine):
                raise
            yield b""
        relay = relay or _relay_for(exchange, engine)
        if reason := _reported_finish(error, exchange, engine):
            assert isinstance(relay, Relay)
            yield b"".join([*early, relay.finish_as(Done("other", reason))])
            return
        if data := b"".join([*early, relay.finish(error)]):
            yield data
        raise exchange.for_caller(error) from error.__cause__
    except Exception:
        if has_responded and isinstance(relay, Relay) and (data := relay.flush()):
            yield b"".join([*early, data])
        raise
    # SDKs stop reading at the last event, so the turn must have ended before it goes.
    yield relay.finish()


async def _open(engine: Engine) -> None:
    try:
        await engine.open()
    except Error as error:
        if not _came_under_200(error, engine):
            raise


def _speaks(exchange: Exchange, engine: Engine) -> bool:
    reply = exchange.relayed(engine)
    return reply is not None and reply.reader.decoder.speaks


def _came_under_200(error: Error, engine: Engine) -> bool:
    """Say whether a failure must surface from the body, as it would have without us."""
    return engine.reply is not None and error is engine.reply.chain.error


def _reported_finish(error: Error, exchange: Exchange, engine: Engine) -> str | None:
    """Return the finish reason that an error stands for. Runtimes know it, and may recover."""
    reply = exchange.relayed(engine)
    if reply is None or error.from_stage or not _came_under_200(error, engine):
        return None
    return reply.reader.decoder.failed_as


def _reader_of(exchange: Exchange, engine: Engine) -> Reader | None:
    return reply.reader if engine.is_open and (reply := exchange.relayed(engine)) else None


def _relay_for(exchange: Exchange, engine: Engine) -> Writer:
    if (reader := _reader_of(exchange, engine)) is None:
        if not exchange.relays:
            return exchange.new_writer()
        return EarlyRelay(exchange.new_encoder(), partial(_reader_of, exchange, engine))
    settings = exchange.settings
    assert reader.steps is not None
    encoder = exchange.protocol.encoder(exchange.turn, reader.framer, settings.reasoning_field)
    has_async_stages = settings.assembly.driver.has_async_stages
    return Relay(reader.steps, encoder, reader.decoder.positions, has_async_stages)
