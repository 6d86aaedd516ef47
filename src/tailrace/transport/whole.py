"""Answers a request for one JSON reply, and holds it to the request's schema."""

from typing import NamedTuple

from msgspec.structs import replace

from tailrace.adapters.protocols.vetting import is_changed
from tailrace.adapters.reader import Reader
from tailrace.adapters.upstream import HttpReply, Refusal
from tailrace.pipeline.accumulator import Accumulator
from tailrace.pipeline.errors import Error
from tailrace.pipeline.jsontext import dumps
from tailrace.pipeline.messages import Message, ToolCall
from tailrace.pipeline.run.engine import Engine
from tailrace.pipeline.stage import Policy
from tailrace.stages.answers.enforcement import Enforcement
from tailrace.transport.answer import HttpAnswer, passed_on, written
from tailrace.transport.exchange import Exchange
from tailrace.transport.questions import RecentQuestions


class _WholeReply(NamedTuple):
    """A reply, and what the stages made of it. `error` is for one that held only broken calls."""

    #: None if a stage answered in the provider's place.
    reply: HttpReply | None
    message: Message
    error: Error | None


async def respond_whole(exchange: Exchange) -> HttpAnswer:
    turn = exchange.turn
    enforcement = Enforcement.of(turn) if turn.source.choices in (None, 1) else None
    engine = exchange.engine(exchange.send, *filter(None, [enforcement]))
    try:
        async with engine:
            last, is_valid = await _ask(engine, enforcement, exchange.settings.recent_questions)
            engine.transcript.message = message = last.message
            if last.reply is None or not exchange.relays:
                if last.error is not None and last.reply is not None:
                    raise last.error
                return written(dumps(exchange.whole_body(message)))
            reader = last.reply.reader
            # The provider itself may have said that the call failed, in a way that runtimes know.
            is_reported = last.error is not None and not reader.decoder.done
            as_it_came = (is_reported or not is_valid) and _may_skip_the_stages(exchange, reader)
            if last.error is not None and not as_it_came:
                raise last.error
            if as_it_came:
                message = replace(_as_decoded(reader), usage=message.usage)
            if is_reported or _is_unchanged(reader, message, as_it_came):
                content = bytes(reader.framer.rest)
            else:
                content = dumps(exchange.new_encoder().encode_whole(message, reader.whole))
    except Exception as error:
        return exchange.failure_answer(error)
    content_type = "" if reader.framer.is_json else "application/json"
    return passed_on(last.reply.response, content, content_type)


async def _ask(
    engine: Engine, enforcement: Enforcement | None, recent: RecentQuestions
) -> tuple[_WholeReply, bool]:
    """Return the first reply that is valid and True, or else the last one and False."""
    turn = engine.turn
    question = turn.source
    replies: list[_WholeReply] = []

    def read(message: Message, error: Error | None) -> _WholeReply:
        assert isinstance(engine.reply, HttpReply | None)
        replies.append(whole := _WholeReply(engine.reply, message, error))
        return whole._replace(message=enforcement.apply(message, turn)) if enforcement else whole

    may_ask_again = enforcement is not None and not recent.is_follow_up(question, turn.target)
    again = enforcement.ask_again(turn) if enforcement and may_ask_again else Policy(turn)
    try:
        valid = await engine.answer(read, again)
    except Error as error:
        if not replies or error.from_stage:
            raise
        if enforcement and enforcement.moved_format:  # The provider has not held it to the schema.
            refusal: Refusal | None = turn.state.get(Refusal)
            raise (refusal.error if refusal else error) from None
        recent.add(question, turn.target, was_answered=False)
        return replies[-1], False
    if len(replies) > 1:
        recent.add(question, turn.target, was_answered=True)
    return valid, True


def _as_decoded(reader: Reader) -> Message:
    """Return a JSON reply as it was before the stages."""
    accumulator = Accumulator()
    accumulator.add(reader.decoder.blocks.events)
    return accumulator.message


def _is_unchanged(reader: Reader, message: Message, as_it_came: bool) -> bool:
    if reader.whole is None or (reader.decoder.blocks.mended and not as_it_came):
        return False
    if is_changed(reader.decoder.turn):
        return False
    was = _as_decoded(reader)
    return (was.blocks, was.finish, was.usage) == (message.blocks, message.finish, message.usage)


def _may_skip_the_stages(exchange: Exchange, reader: Reader) -> bool:
    """Say no if that would hand over a cut call, or undo a user's stage, such as a redaction."""
    if reader.whole is None or exchange.settings.vets_replies:
        return False
    if (sent := exchange.turn.written) and (sent.names or sent.nullable):
        return False  # The reply is in terms of tools that the runtime did not declare.
    return all(b.complete for b in _as_decoded(reader).blocks if isinstance(b, ToolCall))
